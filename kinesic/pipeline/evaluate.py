"""Scores a run, or any tool's predictions, and writes the report."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kinesic.data.files import write_text
from kinesic.data.formats.annotations import write_predictions
from kinesic.data.kinds import refuse_other_kind
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.outputs import Outputs, refuse_inputs
from kinesic.data.provenance import proposal_notes
from kinesic.data.runs.records import FoldResult, RecordingResult
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.types import BACKGROUND, Task
from kinesic.errors import KinesicError, command, counted, listing, unknown
from kinesic.evaluate.agreement import agreement_lines
from kinesic.evaluate.external import external_results
from kinesic.evaluate.metrics import TITLES, all_metrics, class_names, headline
from kinesic.evaluate.text_table import text_table
from kinesic.evaluate.tiers import check_tiers, pooled, tier_metrics, tier_notes
from kinesic.pipeline.coders import are_coders, coder_results

FEW_UNITS = 5
NO_SUBJECTS = (
    "Not every recording has a subject, so the same people may be on both sides, in training and in the "
    "test, and new people may score lower. To test on new people, fill in a subject column."
)


@dataclass(frozen=True)
class Evaluation:
    """The scores of a run or of a table of predictions. Print it for a short summary.

    Attributes:
        metrics: The contents of `metrics.json`. The main scores are percentages at its top level, as in
            `metrics["accuracy"]`.
        metrics_path: The path of `metrics.json`.
        predictions_path: The table of predictions that was scored.
        report_path: The path of `report.html`.
    """

    metrics: dict[str, Any] = field(repr=False)
    metrics_path: Path
    predictions_path: Path
    report_path: Path

    def __str__(self) -> str:
        bounds = self.metrics["intervals"]["bounds"]
        intervals = {name: f"({low:.1f} to {high:.1f})" for name, (low, high) in bounds.items()}
        scores = headline(self.metrics).items()
        rows = [[TITLES.get(name, name), value, intervals.get(name, "")] for name, value in scores]
        lines = [f"  {line}" for line in text_table([""] * 3, rows)]
        first, *notes = self.metrics["notes"]
        return "\n".join(
            [first, *lines, *notes, *agreement_lines(self.metrics), f"Report: {self.report_path}"]
        )


def evaluate(
    target: str | Path,
    *,
    predictions: str | Path | None = None,
    output: str | Path | None = None,
    ignore: Sequence[str] | None = None,
    overwrite: bool = False,
) -> Evaluation:
    """Score a run on its test recordings, or compare any predictions or a second coder with a manifest.

    Args:
        target: A run folder. With `predictions`, it is the ground truth instead: a manifest, class folders,
            or the first coder's annotations.
        predictions: A table of `id,start,end,label`, with an optional `confidence`. It can also be a second
            coder's annotations, ELAN file or manifest.
        output: The folder for the scores and the report. The default is the run folder, so it is required
            with `predictions`.
        ignore: The classes that are not gestures. The default is the run's setting, or else `background`.
        overwrite: Replace files that this function did not write, or that have been edited since.

    Returns:
        The scores, and the paths of the files that were written.

    Raises:
        KinesicError: If the run has no test recordings, or the predictions do not match the manifest.
    """
    target = Path(target)
    if predictions is None:
        return _evaluate_run(target, Path(output or target), ignore, overwrite)
    if RunDir(target).exists:
        raise KinesicError(f"{target} is a run, with its own predictions. Give a manifest, or the run alone.")
    if output is None:
        raise KinesicError("Name a folder for the scores and the report, with -o DIR.")
    folder, source = Path(output), Path(predictions)
    refuse_run(folder)
    if coders := are_coders(target, source):
        task, tiers, results, notes = coder_results(target, source, folder)
    elif (manifest := read_manifest(target, sources=False)).task:
        task, tiers = manifest.task, manifest.tiers
        results, notes = external_results(manifest, source, folder)
    else:
        raise KinesicError(f"{target} has no truth to score against. Give it a label or annotations column.")
    check_tiers(source, {each.tier for result in results for each in result.predicted}, tiers)
    ignore = [BACKGROUND] if ignore is None else _known(ignore, results)
    return write_evaluation(
        folder,
        task,
        [results],
        ignore=ignore,
        notes=notes,
        source=source,
        coders=coders,
        tiers=tiers,
        overwrite=overwrite,
    )


def refuse_run(folder: Path) -> None:
    """Refuse to write other scores into a run."""
    if RunDir(folder).exists:
        raise KinesicError(f"{folder} is a run, whose own scores would be replaced. Choose another folder.")


def _evaluate_run(target: Path, folder: Path, ignore: Sequence[str] | None, overwrite: bool) -> Evaluation:
    if target.is_file():
        refuse_other_kind(target, "a run")
        example = command("evaluate", target, "--predictions", "CSV", "-o", "DIR")
        raise KinesicError(f"{target} is not a run. To score predictions against a manifest, use: {example}")
    run = RunDir(target).read()
    results = RunDir(target).results()
    tested = [each for result in results for each in result.outcomes]
    ignore = run.ignore if ignore is None else _known(ignore, tested, run.classes)
    if folder.resolve() != target.resolve():
        refuse_run(folder)
        results = [result.moved(target, folder) for result in results]
    unseen = sorted(class_names(each.truth for each in tested) - {*run.classes, BACKGROUND})
    notes = [f"The model never learned {listing(map(repr, unseen))}, which the truth has."] if unseen else []
    notes += proposal_notes(run.proposed, (each.id for each in tested))
    folds = [result.outcomes for result in results]
    return write_evaluation(
        folder,
        run.task,
        folds,
        ignore=ignore,
        trained=results,
        notes=notes,
        tiers=run.tiers,
        runs=[target],
        overwrite=overwrite,
    )


def _own_scores(trained: Sequence[FoldResult]) -> dict[str, float]:
    """Pool over folds the scores that training computed itself, for masks or re-identification."""
    scored = [fold.scores for fold in trained if fold.scores]
    totals = {name: sum(each[name] for each in scored) for name in (scored[0] if scored else ())}
    return {name: round(n) if name == "queries" else n / len(scored) for name, n in totals.items()}


def _known(ignore: Sequence[str], results: list[RecordingResult], classes: Sequence[str] = ()) -> list[str]:
    """Return the classes to ignore, after refusing any that does not occur."""
    names = [ignore] if isinstance(ignore, str) else list(ignore)
    known = {BACKGROUND, *classes, *class_names((*each.truth, *each.predicted) for each in results)}
    for name in set(names) - known:
        raise unknown("class to ignore", name, sorted(known))
    return names


def write_evaluation(
    folder: Path,
    task: Task,
    folds: Sequence[Sequence[RecordingResult]],
    *,
    ignore: Sequence[str] = (),
    trained: Sequence[FoldResult] = (),
    notes: Sequence[str] = (),
    source: Path | None = None,
    coders: bool = False,
    tiers: Sequence[str] = (),
    runs: Sequence[str | Path] = (),
    overwrite: bool = False,
) -> Evaluation:
    """Write predictions.csv, metrics.json and report.html. Each recording's media is relative to `folder`.

    Args:
        trained: How each fold was trained, if the predictions are those of one run.
        notes: Sentences to print with the scores.
        source: The table that the predictions came from. It is left as it is, and no other is written.
        coders: The predictions are a second coder's, so nothing was trained.
        tiers: If there are several, each is also scored alone.
        runs: The runs that the predictions come from. Their reports supply the frames of absent videos.
    """
    from kinesic.evaluate.report.report import write_report  # It imports matplotlib, which is slow.

    predictions = {result.id: result.predicted for fold in folds for result in fold}
    own_scores, per_tier = _own_scores(trained), {}
    if len(tiers) > 1:
        per_tier, folds, trained = tier_metrics(folds, tiers, ignore), pooled(folds, tiers), ()
        notes = [*tier_notes(per_tier), *notes]
    if not predictions and not own_scores:
        raise KinesicError(
            f"{folder} has no test recordings, so there is nothing to score. Mark some as test in the "
            "manifest's split column, or train with --folds. The model is ready for `kinesic predict`."
        )
    metrics = all_metrics(task, folds, ignore=ignore, trained=trained)
    protocol = list(_protocol(metrics, sum(map(len, folds)))) if predictions else ["Scores, in percent."]
    if not coders and not all(result.subject for fold in folds for result in fold):
        protocol.append(NO_SUBJECTS)
    metrics |= {**own_scores, "notes": [*protocol, *notes]} | ({"per_tier": per_tier} if per_tier else {})
    scores, table, report = folder / "metrics.json", folder / "predictions.csv", folder / "report.html"
    refuse_inputs([scores, report], [source] if source else [])
    with Outputs("evaluate", folder, overwrite=overwrite, reserved=RunDir(folder).exists).writing():
        if source is None:
            write_predictions(table, predictions)
        write_text(scores, json.dumps(metrics, indent=2, ensure_ascii=False) + "\n")
        title, earlier = (source or folder).resolve().name, [Path(run, report.name) for run in runs]
        write_report(report, folds, metrics, title=title, trained=trained, earlier=earlier)
    return Evaluation(metrics, scores, source or table, report)


def _protocol(metrics: dict[str, Any], total: int) -> Iterator[str]:
    """Say what the scores are of, and how far to trust them."""
    noun, interval = "clip" if metrics["task"] == "classify" else "recording", metrics["intervals"]
    subjects, folds = len(metrics["per_subject"]), len(metrics["per_fold"])
    of_subjects = f" of {counted(subjects, 'subject')}" if subjects else ""
    in_folds = f" in {folds} folds" if folds > 1 else ""
    ignoring = "" if noun == "clip" else f", ignoring {listing(metrics['ignored']) or 'no class'}"
    yield f"Scores over {counted(metrics['recordings'], noun)}{of_subjects}{in_folds}{ignoring}."
    if interval["bounds"]:
        few = ", so few that the true intervals are wider" if interval["units"] < FEW_UNITS else ""
        yield f"The 95% bootstrap intervals resample {interval['units']:,} {interval['resampled']}{few}."
    if folds > 1:
        means = (f"{TITLES[name]} {value:.1f}" for name, value in list(metrics["fold_mean"].items())[:3])
        yield f"Mean over folds: {', '.join(means)}."
    if total > metrics["recordings"]:
        yield f"Left out as wholly marked ?: {counted(total - metrics['recordings'], noun)}."

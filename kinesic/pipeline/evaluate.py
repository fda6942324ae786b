"""Scores a run, or any tool's predictions, and writes the report."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kinesic.data.files import write_text
from kinesic.data.formats.annotations import write_predictions
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.outputs import Outputs, refuse_inputs
from kinesic.data.runs.records import FoldResult, RecordingResult
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.types import BACKGROUND, Task
from kinesic.errors import KinesicError, command, counted, listing, unknown
from kinesic.evaluate.external import external_results
from kinesic.evaluate.metrics import TITLES, all_metrics, headline
from kinesic.evaluate.statistics import class_names
from kinesic.evaluate.text_table import text_table

FEW_UNITS = 5
NO_SUBJECTS = (
    "Not every recording has a subject, so the same people may be on both sides, in training and in the "
    "test, and new people may score lower. To test on new people, fill in a subject column."
)


@dataclass(frozen=True)
class Evaluation:
    """Scores, and the files that hold them. Printed, it is a short summary.

    Attributes:
        metrics: What metrics.json holds. The scores are at its top level, in percent.
    """

    metrics: dict[str, Any] = field(repr=False)
    metrics_path: Path
    predictions_path: Path
    report_path: Path

    def __str__(self) -> str:
        scores, bounds = headline(self.metrics), self.metrics["intervals"]["bounds"]
        rows = [
            [
                TITLES.get(name, name),
                value,
                "({:.1f} to {:.1f})".format(*bounds[name]) if name in bounds else "",
            ]
            for name, value in scores.items()
        ]
        lines = [f"  {line}" for line in text_table([""] * 3, rows)]
        first, *notes = self.metrics["notes"]
        return "\n".join([first, *lines, *notes, f"Report: {self.report_path}"])


def evaluate(
    target: str | Path,
    *,
    predictions: str | Path | None = None,
    output: str | Path | None = None,
    ignore: Sequence[str] | None = None,
    overwrite: bool = False,
) -> Evaluation:
    """Score a run on its held-out recordings, or any tool's predictions against a manifest.

    Args:
        target: A run. With `predictions`, a manifest or class folders.
        predictions: A table of `id,start,end,label`, and optionally `confidence`.
        output: The folder to write to. By default, the run.
        ignore: Classes that are no gestures. By default, the run's setting, or else `background`.
        overwrite: Replace files that this command did not write, or that have been changed since.
    """
    target = Path(target)
    if predictions is None:
        return _evaluate_run(target, Path(output or target), ignore, overwrite)
    if RunDir(target).exists:
        raise KinesicError(
            f"{target} is a run, which has its own predictions. Give a manifest, or the run alone."
        )
    if output is None:
        raise KinesicError("Name a folder for the scores and the report, with -o DIR.")
    folder, source = Path(output), Path(predictions)
    refuse_run(folder)
    manifest = read_manifest(target, sources=False)
    if manifest.task is None:
        raise KinesicError(
            f"{target} has no truth to score against. Give it a label or an annotations column."
        )
    outcomes, notes = external_results(manifest, source, folder)
    results = [FoldResult(rule="", epoch=0, seed=0, history=(), outcomes=tuple(outcomes))]
    ignore = [BACKGROUND] if ignore is None else _known(ignore, outcomes)
    return write_evaluation(
        folder, manifest.task, results, ignore=ignore, notes=notes, source=source, overwrite=overwrite
    )


def refuse_run(folder: Path) -> None:
    """Refuse to write other scores into a run."""
    if RunDir(folder).exists:
        raise KinesicError(f"{folder} is a run, whose own scores would be replaced. Choose another folder.")


def _evaluate_run(target: Path, folder: Path, ignore: Sequence[str] | None, overwrite: bool) -> Evaluation:
    if target.is_file():
        example = command("evaluate", target, "--predictions", "CSV", "-o", "DIR")
        raise KinesicError(f"{target} is not a run. To score predictions against a manifest, use: {example}")
    run = RunDir(target).read()
    results = RunDir(target).results()
    outcomes = [outcome for result in results for outcome in result.outcomes]
    ignore = run.ignore if ignore is None else _known(ignore, outcomes, run.classes)
    if folder.resolve() != target.resolve():
        refuse_run(folder)
        results = [result.moved(target, folder) for result in results]
    unseen = sorted(class_names(outcome.truth for outcome in outcomes) - {*run.classes, BACKGROUND})
    notes = [f"The model never learned {listing(map(repr, unseen))}, which the truth has."] if unseen else []
    return write_evaluation(
        folder,
        run.task,
        results,
        ignore=ignore,
        notes=notes,
        extra_metrics=_own_scores(results),
        overwrite=overwrite,
    )


def _own_scores(results: Sequence[FoldResult]) -> dict[str, Any]:
    """Pool over folds what a network scored for itself: masks, or re-identification."""
    scored = [result.scores for result in results if result.scores]
    totals = {name: sum(each[name] for each in scored) for name in (scored[0] if scored else ())}
    return {
        name: round(total) if name == "queries" else total / len(scored) for name, total in totals.items()
    }


def _known(
    ignore: Sequence[str], outcomes: Sequence[RecordingResult], classes: Sequence[str] = ()
) -> list[str]:
    names = [ignore] if isinstance(ignore, str) else list(ignore)
    known = {BACKGROUND, *classes, *class_names((*each.truth, *each.predicted) for each in outcomes)}
    for name in set(names) - known:
        raise unknown("class to ignore", name, sorted(known))
    return names


def write_evaluation(
    folder: Path,
    task: Task,
    results: Sequence[FoldResult],
    *,
    ignore: Sequence[str],
    extra_metrics: Mapping[str, Any] | None = None,
    notes: Sequence[str] = (),
    source: Path | None = None,
    overwrite: bool = False,
) -> Evaluation:
    """Write predictions.csv, metrics.json and report.html. Each outcome's media is relative to `folder`.

    Args:
        extra_metrics: Added to the top level of metrics.json. Its floats are shown as scores.
        notes: Sentences to print with the scores.
        source: The table that the predictions came from. It is left as it is, and no other is written.
    """
    predictions = {outcome.id: outcome.predicted for result in results for outcome in result.outcomes}
    if not predictions and not extra_metrics:
        raise KinesicError(
            f"{folder} has no test recordings, so there is nothing to score. Mark some as test in the "
            "manifest's split column, or train with --folds. The model is ready for `kinesic predict`."
        )
    metrics = all_metrics(task, results, ignore=ignore)
    protocol = list(_protocol(metrics, len(predictions))) if predictions else ["Scores, in percent."]
    if not all(outcome.subject for result in results for outcome in result.outcomes):
        protocol.append(NO_SUBJECTS)
    metrics |= {**(extra_metrics or {}), "notes": [*protocol, *notes]}
    result = Evaluation(
        metrics,
        folder / "metrics.json",
        source or folder / "predictions.csv",
        folder / "report.html",
    )
    from kinesic.evaluate.report.report import write_report

    refuse_inputs([result.metrics_path, result.report_path], [source] if source else [])
    with Outputs("evaluate", folder, overwrite=overwrite, reserved=RunDir(folder).exists).writing():
        if source is None:
            write_predictions(result.predictions_path, predictions)
        write_text(result.metrics_path, json.dumps(metrics, indent=2, ensure_ascii=False) + "\n")
        write_report(result.report_path, results, metrics, title=(source or folder).resolve().name)
    return result


def _protocol(metrics: dict[str, Any], total: int) -> Iterator[str]:
    """Say what the scores are of, and how far to trust them."""
    noun, interval = "clip" if metrics["task"] == "classify" else "recording", metrics["intervals"]
    subjects, folds = len(metrics["per_subject"]), len(metrics["per_fold"])
    yield (
        f"Scores over {counted(metrics['recordings'], noun)}"
        + (f" of {counted(subjects, 'subject')}" if subjects else "")
        + (f" in {folds} folds" if folds > 1 else "")
        + (
            f", ignoring {listing(metrics['ignored']) or 'no class'}."
            if metrics["task"] == "segment"
            else "."
        )
    )
    if interval["bounds"]:
        doubt = ", so few that the true intervals are wider" if interval["units"] < FEW_UNITS else ""
        yield f"The 95% intervals come from resampling {interval['units']:,} {interval['resampled']}{doubt}."
    if folds > 1:
        means = (f"{TITLES[name]} {value:.1f}" for name, value in list(metrics["fold_mean"].items())[:3])
        yield f"Mean over folds: {', '.join(means)}."
    if total > metrics["recordings"]:
        yield f"Left out as wholly marked ?: {counted(total - metrics['recordings'], noun)}."

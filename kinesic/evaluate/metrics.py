"""Turns counts into scores: overall, for any group of recordings, and with intervals. All are percentages."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from kinesic.data.runs.records import FoldResult, RecordingResult
from kinesic.data.types import BACKGROUND, Task
from kinesic.evaluate.reid import RANKS
from kinesic.evaluate.statistics import COLUMNS, OVERLAPS, Counts, count, margins

K = TypeVar("K", bound=Hashable)

RESAMPLES = 1000
TITLES = {
    "accuracy": "accuracy",
    "edit": "edit",
    **{f"f1@{overlap}": f"F1@{overlap}" for overlap in OVERLAPS},
    "mean_jaccard": "mean Jaccard",
    "mean_jaccard_with_background": "Jaccard with background",
    "levenshtein_accuracy": "Levenshtein accuracy",
    "top5": "top-5",
    "macro_f1": "macro F1",
    **{f"rank{rank}": f"rank-{rank}" for rank in RANKS},
    "map": "mAP",
}


def score(
    task: Task, outcomes: Sequence[RecordingResult], *, ignore: Sequence[str] = (BACKGROUND,)
) -> dict[str, float]:
    """Return the task's scores over all `outcomes`.

    Args:
        ignore: Classes that are no gestures. They count in `accuracy` and `mean_jaccard_with_background`
            alone. Clips ignore no class.
    """
    return scores_of(count(task, outcomes, ignore))


def scores_of(
    counts: Counts, rows: Sequence[int] | None = None, *, weights: np.ndarray | None = None
) -> dict[str, float]:
    """Score some recordings, or all, each counted `weights` times. With nothing to score, all is 0."""
    chosen = slice(None) if rows is None else list(rows)
    table = counts.table[chosen]
    weights = np.ones(len(table)) if weights is None else weights
    total = dict(zip(COLUMNS[counts.task], (weights @ table).tolist(), strict=True))
    shares = {"accuracy": total["right"] / max(1, total["scored"])}
    if counts.task == "classify":
        shares["top5"] = total["top5"] / max(1, total["scored"])
        shares["macro_f1"] = _macro_f1(counts.pairs[chosen], weights * table[:, 0], weights * table[:, 1])
    else:
        recordings, segments = max(1, total["recordings"]), total["segments"]
        shares["edit"] = total["edit"] / recordings
        shares |= {f"f1@{k}": 2 * total[f"hits@{k}"] / segments if segments else 1 for k in OVERLAPS}
        shares["mean_jaccard"] = total["jaccard"] / recordings
        shares["mean_jaccard_with_background"] = total["jaccard_with_background"] / recordings
        shares["levenshtein_accuracy"] = 1 - total["distance"] / max(1, total["gestures"])
    return {name: 100.0 * share if total["scored"] else 0.0 for name, share in shares.items()}


def _macro_f1(pairs: np.ndarray, scored: np.ndarray, right: np.ndarray) -> float:
    """Average F1 over the classes that are true or predicted at least once."""
    classes = pairs.max(initial=0) + 1
    met = np.bincount(pairs[:, 0], scored, classes) + np.bincount(pairs[:, 1], scored, classes)
    hits = np.bincount(pairs[:, 0], right, classes)
    return float(np.mean(2 * hits[met > 0] / met[met > 0])) if met.any() else 0.0


def intervals(counts: Counts, subjects: Sequence[str | None]) -> dict[str, Any]:
    """Return 95% percentile intervals from resampling subjects, or recordings if subjects are under two.

    A recording with no subject stands for itself. With one unit to draw from there are no bounds.
    """
    scored = np.flatnonzero(counts.column("scored")).tolist()
    by_subject = len({subjects[row] for row in scored} - {None}) >= 2
    units: dict[str | int, int] = {}
    unit_of = np.zeros(len(subjects), int)
    for row in scored:
        unit_of[row] = units.setdefault((by_subject and subjects[row]) or row, len(units))
    bounds = {}
    if len(units) >= 2:
        random = np.random.default_rng(0)
        draws = (random.integers(len(units), size=len(units)) for _ in range(RESAMPLES))
        samples = [
            scores_of(counts, weights=np.bincount(draw, minlength=len(units))[unit_of]) for draw in draws
        ]
        bounds = {
            name: np.percentile([s[name] for s in samples], [2.5, 97.5]).tolist() for name in samples[0]
        }
        # Resampling finds no doubt where every answer is right, so Wilson's interval steps in.
        clips, scores = counts.task == "classify", scores_of(counts)
        trials = len(scored) if clips else max(len(scored), int(counts.column("gestures").sum()))
        for name, (low, high) in bounds.items():
            if (clips or math.isclose(low, high)) and 0 <= scores[name] <= 100:
                least, most = wilson(scores[name] / 100, trials)
                bounds[name] = [min(low, 100 * least), max(high, 100 * most)]
    return {"resampled": "subjects" if by_subject else "recordings", "units": len(units), "bounds": bounds}


def wilson(share: float, trials: float) -> tuple[float, float]:
    """Return Wilson's 95% score interval for a proportion."""
    pull = 1.96**2 / trials
    middle, half = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max(0.0, float(middle - half) / (1 + pull)), min(1.0, float(middle + half) / (1 + pull))


def calibration(counts: Counts) -> dict[str, Any] | None:
    """Return the expected calibration error and its bins, or None if no prediction has a confidence."""
    scored, right, confidence = counts.bins
    if not scored.any():
        return None
    bins = [
        {"confidence": 100 * summed / size, "accuracy": 100 * hits / size, "count": int(size)}
        for size, hits, summed in counts.bins.T.tolist()
        if size
    ]
    return {"expected_error": float(100 * np.abs(right - confidence).sum() / scored.sum()), "bins": bins}


def class_scores(counts: Counts) -> dict[str, dict[str, float]]:
    """Return precision, recall and F1 over frames or clips, for each class that was true or predicted."""
    true, predicted = margins(counts.confusion)
    return {
        name: {
            "precision": 100 * counts.confusion[code, code] / max(1, predicted[code]),
            "recall": 100 * counts.confusion[code, code] / max(1, true[code]),
            "f1": 200 * counts.confusion[code, code] / (true[code] + predicted[code]),
            "true": true[code],
            "predicted": predicted[code],
        }
        for name, code in sorted(counts.codes.items())
        if true[code] or predicted[code]
    }


def rows_by(keys: Iterable[K]) -> dict[K, list[int]]:
    """Return the positions of each key."""
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return rows


def all_metrics(task: Task, results: Sequence[FoldResult], *, ignore: Sequence[str]) -> dict[str, Any]:
    """Return what metrics.json holds: the scores over all folds, and the detail below them."""
    outcomes = [outcome for result in results for outcome in result.outcomes]
    counts = count(task, outcomes, ignore)
    scored, names = counts.column("scored"), list(counts.codes)

    def group(rows: Sequence[int]) -> dict[str, Any]:
        found = int(np.count_nonzero(scored[list(rows)]))
        return {**(scores_of(counts, rows) if found else {}), "recordings": found}

    def recording(row: int) -> dict[str, Any]:
        if task == "segment":
            return {**scores_of(counts, [row]), "frames": int(scored[row])}
        truth, predicted = outcomes[row].truth[0].label, outcomes[row].predicted[0].label
        return {"accuracy": 100.0 * (truth == predicted), "truth": truth, "predicted": predicted}

    overall = scores_of(counts)
    fold_rows = rows_by(fold for fold, result in enumerate(results) for _ in result.outcomes)
    folds = [group(fold_rows[fold]) for fold in range(len(results))]
    for fold, result in zip(folds, results, strict=True):
        if result.rule:  # Another tool's predictions come with none.
            fold |= {"rule": result.rule, "epoch": result.epoch, "seed": result.seed}
    scored_folds = [fold for fold in folds if fold["recordings"]] or [overall]
    subjects = [outcome.subject for outcome in outcomes]
    subject_rows = rows_by(subjects)
    confusion: dict[str, dict[str, int]] = defaultdict(dict)
    for (true, predicted), times in counts.confusion.items():
        confusion[names[true]][names[predicted]] = times
    return {
        **overall,
        "task": task,
        "recordings": int(np.count_nonzero(scored)),
        "ignored": list(ignore) if task == "segment" else [],
        "intervals": intervals(counts, subjects),
        "fold_mean": {name: float(np.mean([fold[name] for fold in scored_folds])) for name in overall},
        "calibration": calibration(counts),
        "per_fold": folds,
        "per_subject": {name: group(subject_rows[name]) for name in sorted(filter(None, subject_rows))},
        "per_class": class_scores(counts),
        "confusion": dict(confusion),
        "per_recording": {outcomes[row].id: recording(row) for row in np.flatnonzero(scored).tolist()},
    }


def headline(metrics: dict[str, Any]) -> dict[str, float]:
    """Return the top-level percentages of `all_metrics`, less those for which nothing was scored."""
    empty = () if metrics["recordings"] else metrics["fold_mean"]
    return {name: value for name, value in metrics.items() if isinstance(value, float) and name not in empty}

"""Scores predictions, in percent. Counts are taken for each recording, and scores come from their sums."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, islice, pairwise
from typing import Any

import numpy as np

from kinesic.data.runs.records import FoldResult, RecordingResult
from kinesic.data.types import BACKGROUND, UNLABELLED, Segment, Task, runs_of, segment_at
from kinesic.evaluate.agreement import agreement, margins
from kinesic.evaluate.reid import RANKS

OVERLAPS = (10, 25, 50)
CONFIDENCE_BINS = 10
RESAMPLES = 1000
COLUMNS = {
    "classify": ("scored", "right", "top5"),
    "segment": (
        *("scored", "right", "recordings", "edit", "jaccard", "jaccard_with_background"),
        *("distance", "gestures", "segments", *(f"hits@{overlap}" for overlap in OVERLAPS)),
    ),
}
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


class Counts:
    """The counts of some recordings. The unit that is scored is a frame, or a whole clip.

    Args:
        ignore: The classes that are not gestures. It has no effect on clips.

    Attributes:
        table: (recordings, columns), named by `COLUMNS`. A recording with nothing to score has zeros.
        pairs: (recordings, 2), the codes of each clip's true and predicted class.
        codes: A number for each class name met.
        confusion: How often each (true, predicted) pair of codes came up.
        bins: (3, bins) by confidence: how many were scored, how many were right, and their summed confidence.
    """

    def __init__(self, task: Task, results: Sequence[RecordingResult], ignore: Sequence[str]) -> None:
        self.task = task
        self.table = np.zeros((len(results), len(COLUMNS[task])))
        self.pairs = np.zeros((len(results), 2), int)
        self.codes: dict[str, int] = {}
        self.confusion: Counter[tuple[int, int]] = Counter()
        self.bins = np.zeros((3, CONFIDENCE_BINS))
        if task == "classify":
            self._count_clips(results)
        else:
            ignored = set(self._encode(ignore))
            for row, result in enumerate(results):
                self._count_frames(row, result, ignored)

    def column(self, name: str) -> np.ndarray:
        return self.table[:, COLUMNS[self.task].index(name)]

    def _encode(self, labels: Iterable[str]) -> list[int]:
        return [self.codes.setdefault(label, len(self.codes)) for label in labels]

    def _count_clips(self, results: Sequence[RecordingResult]) -> None:
        confidences = np.full(len(results), np.nan)
        for row, result in enumerate(results):
            truth, predicted = result.truth[0].label, result.predicted[0]
            if truth != UNLABELLED:
                right = truth == predicted.label
                self.table[row] = 1, right, right or truth in islice(result.probabilities, 5)
                self.pairs[row] = true, guess = self._encode([truth, predicted.label])
                self.confusion[true, guess] += 1
                confidences[row] = predicted.confidence  # None becomes NaN.
        self._bin(confidences, self.column("right"))

    def _count_frames(self, row: int, result: RecordingResult, ignored: set[int]) -> None:
        times, labels = result.extent.centres(), labels_of(result.truth)
        true_index = segment_at(result.truth, times)
        known = (np.array(labels) != UNLABELLED)[true_index]
        if not known.any():
            return
        true_index, predicted_index = true_index[known], segment_at(result.predicted, times[known])
        truth = np.array(self._encode(labels))[true_index]
        predicted = np.array(self._encode(labels_of(result.predicted)))[predicted_index]
        confidences = np.array([*(segment.confidence for segment in result.predicted), None], float)
        self._bin(confidences[predicted_index], truth == predicted)

        def gestures(frames: np.ndarray, cut_by: np.ndarray) -> list[int]:
            return [code for code in frames[runs_of(cut_by)[0]].tolist() if code not in ignored]

        true_runs, predicted_runs = gestures(truth, truth), gestures(predicted, predicted)
        annotated = gestures(truth, true_index)
        confusion = _confusion(truth, predicted)
        self.confusion.update(confusion)
        self.table[row] = [
            len(truth),
            int(np.count_nonzero(truth == predicted)),
            1,
            1 - levenshtein(true_runs, predicted_runs) / max(1, len(true_runs), len(predicted_runs)),
            _jaccard(confusion, ignored),
            _jaccard(confusion, set()),
            levenshtein(annotated, gestures(predicted, predicted_index)),
            len(annotated),
            len(true_runs) + len(predicted_runs),
            *_hits(truth, predicted, ignored),
        ]

    def _bin(self, confidences: np.ndarray, right: np.ndarray) -> None:
        given = ~np.isnan(confidences)
        bins = (confidences[given] * CONFIDENCE_BINS).astype(int).clip(0, CONFIDENCE_BINS - 1)
        for row, weights in enumerate((None, right[given], confidences[given])):
            self.bins[row] += np.bincount(bins, weights, CONFIDENCE_BINS)


def labels_of(segments: Sequence[Segment]) -> list[str]:
    """Return the segments' labels and then background, so that the index -1 of a gap gives background."""
    return [*(segment.label for segment in segments), BACKGROUND]


def class_names(tracks: Iterable[Sequence[Segment]]) -> set[str]:
    """Return the classes in some lists of segments."""
    return {segment.label for segments in tracks for segment in segments} - {UNLABELLED}


def levenshtein(first: Sequence[int], second: Sequence[int]) -> int:
    """Return the fewest insertions, deletions and substitutions that turn one sequence into the other."""
    short, long = map(np.array, sorted((first, second), key=len))
    row = steps = np.arange(len(long) + 1)
    for item in short:
        row = np.concatenate([row[:1] + 1, np.minimum(row[1:] + 1, row[:-1] + (long != item))])
        row = np.minimum.accumulate(row - steps) + steps  # Insertions, which chain along the row.
    return int(row[-1])


def _confusion(truth: np.ndarray, predicted: np.ndarray) -> Counter[tuple[int, int]]:
    width = int(predicted.max()) + 1
    cells, frames = np.unique(truth * width + predicted, return_counts=True)
    return Counter({divmod(cell, width): n for cell, n in zip(cells.tolist(), frames.tolist(), strict=True)})


def _jaccard(confusion: Counter[tuple[int, int]], ignored: set[int]) -> float:
    true, predicted = margins(confusion)
    classes = true.keys() - ignored
    if not classes:
        return float(predicted.keys() <= ignored)
    ious = (confusion[c, c] / (true[c] + predicted[c] - confusion[c, c]) for c in classes)
    return sum(ious) / len(classes)


def _hits(truth: np.ndarray, predicted: np.ndarray, ignored: set[int]) -> list[int]:
    """Count the true segments that are a predicted one's best match, at each IoU of `OVERLAPS`."""
    (true_starts, true_ends), (starts, ends) = runs_of(truth), runs_of(predicted)
    # A stretch in which neither side changes is the whole intersection of two segments.
    cuts = np.union1d(true_starts, starts)
    cuts = cuts[truth[cuts] == predicted[cuts]]
    true_at, guess_at = true_ends.searchsorted(cuts, "right"), ends.searchsorted(cuts, "right")
    best: dict[int, tuple[float, int]] = {}
    for cut, true, guess in zip(cuts, true_at, guess_at, strict=True):
        union = max(true_ends[true], ends[guess]) - min(true_starts[true], starts[guess])
        iou = (min(true_ends[true], ends[guess]) - cut) / union
        if truth[cut] not in ignored and iou > best.get(guess, (0, 0))[0]:
            best[guess] = iou, true
    return [len({true for iou, true in best.values() if iou >= overlap / 100}) for overlap in OVERLAPS]


def score(
    task: Task, results: Sequence[RecordingResult], *, ignore: Sequence[str] = (BACKGROUND,)
) -> dict[str, float]:
    """Return the task's scores. Segments in `ignore` count only in accuracy and Jaccard with background."""
    return _scores(Counts(task, results, ignore))


def _scores(
    counts: Counts, rows: list[int] | None = None, weights: np.ndarray | None = None
) -> dict[str, float]:
    """Score some recordings, or all, each counted `weights` times. With nothing to score, all is 0."""
    chosen = slice(None) if rows is None else rows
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


def _bootstrap(counts: Counts, subjects: Sequence[str | None]) -> dict[str, Any]:
    """Return 95% percentile intervals from resampling subjects, or recordings if there are not two.

    A recording with no subject counts as its own subject. With only one unit there are no bounds.
    """
    scored = np.flatnonzero(counts.column("scored")).tolist()
    by_subject = len({subjects[row] for row in scored} - {None}) >= 2
    units: dict[str | int, int] = {}
    unit_of = np.zeros(len(subjects), int)
    for row in scored:
        unit_of[row] = units.setdefault((by_subject and subjects[row]) or row, len(units))
    size, bounds = len(units), {}
    if size >= 2:
        rng = np.random.default_rng(0)
        draws = (np.bincount(rng.integers(size, size=size), minlength=size) for _ in range(RESAMPLES))
        samples = [_scores(counts, weights=draw[unit_of]) for draw in draws]
        clips = counts.task == "classify"
        trials = len(scored) if clips else max(len(scored), int(counts.column("gestures").sum()))
        for name, value in _scores(counts).items():
            low, high = np.percentile([sample[name] for sample in samples], [2.5, 97.5]).tolist()
            # The bootstrap finds no variance where every answer is right, so Wilson's interval widens it.
            if (clips or math.isclose(low, high)) and 0 <= value <= 100:
                lower, upper = _wilson(value / 100, trials)
                low, high = min(low, 100 * lower), max(high, 100 * upper)
            bounds[name] = [low, high]
    return {"resampled": "subjects" if by_subject else "recordings", "units": size, "bounds": bounds}


def _wilson(share: float, trials: int) -> tuple[float, float]:
    """Return Wilson's 95% score interval for a proportion."""
    pull = 1.96**2 / trials
    middle, half = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max(0.0, (middle - half) / (1 + pull)), min(1.0, (middle + half) / (1 + pull))


def _calibration(counts: Counts) -> dict[str, Any] | None:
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


def _class_scores(counts: Counts) -> dict[str, dict[str, float]]:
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


def all_metrics(
    task: Task,
    folds: Sequence[Sequence[RecordingResult]],
    *,
    ignore: Sequence[str],
    trained: Sequence[FoldResult] = (),
) -> dict[str, Any]:
    """Return what metrics.json holds. `trained` has one result for each fold, or none."""
    results = list(chain.from_iterable(folds))
    counts = Counts(task, results, ignore)
    scored, names = counts.column("scored"), list(counts.codes)

    def group(rows: list[int]) -> dict[str, Any]:
        found = int(np.count_nonzero(scored[rows]))
        return {**(_scores(counts, rows) if found else {}), "recordings": found}

    def recording(row: int) -> dict[str, Any]:
        if task == "segment":
            return {**_scores(counts, [row]), "frames": int(scored[row])}
        truth, predicted = results[row].truth[0].label, results[row].predicted[0].label
        return {"accuracy": 100.0 * (truth == predicted), "truth": truth, "predicted": predicted}

    overall = _scores(counts)
    edges = accumulate(map(len, folds), initial=0)
    per_fold = [group(list(range(start, stop))) for start, stop in pairwise(edges)]
    for fold, training in zip(per_fold, trained, strict=False):
        fold |= {"rule": training.rule, "epoch": training.epoch, "seed": training.seed}
    scored_folds = [fold for fold in per_fold if fold["recordings"]] or [overall]
    subject_rows = defaultdict(list)
    for row, result in enumerate(results):
        subject_rows[result.subject].append(row)
    confusion: dict[str, dict[str, int]] = defaultdict(dict)
    for (true, predicted), times in counts.confusion.items():
        confusion[names[true]][names[predicted]] = times
    return {
        **overall,
        "task": task,
        "recordings": int(np.count_nonzero(scored)),
        "ignored": list(ignore) if task == "segment" else [],
        "intervals": _bootstrap(counts, [result.subject for result in results]),
        "fold_mean": {name: float(np.mean([fold[name] for fold in scored_folds])) for name in overall},
        "calibration": _calibration(counts),
        "agreement": agreement(task, results, counts.confusion, ignore),
        "per_fold": per_fold,
        "per_subject": {name: group(subject_rows[name]) for name in sorted(filter(None, subject_rows))},
        "per_class": _class_scores(counts),
        "confusion": dict(confusion),
        "per_recording": {results[row].id: recording(row) for row in np.flatnonzero(scored).tolist()},
    }


def headline(metrics: dict[str, Any]) -> dict[str, float]:
    """Return the top-level percentages of `all_metrics`, without those for which nothing was scored."""
    empty = () if metrics["recordings"] else metrics["fold_mean"]
    return {name: value for name, value in metrics.items() if isinstance(value, float) and name not in empty}

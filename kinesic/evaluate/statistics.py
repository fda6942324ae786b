"""Counts what went right and wrong in each recording. Every score is a function of sums of these counts."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from kinesic.data.runs.records import RecordingResult
from kinesic.data.types import BACKGROUND, UNLABELLED, Segment, Task, runs_of, segment_at

OVERLAPS = (10, 25, 50)
CONFIDENCE_BINS = 10
COLUMNS = {
    "classify": ("scored", "right", "top5"),
    "segment": (
        *("scored", "right", "recordings", "edit", "jaccard", "jaccard_with_background"),
        *("distance", "gestures", "segments", *(f"hits@{overlap}" for overlap in OVERLAPS)),
    ),
}


@dataclass
class Counts:
    """The counts of a list of outcomes. What is scored is a frame, or a whole clip.

    Attributes:
        table: (recordings, columns), named by `COLUMNS`. A recording with nothing to score has zeros.
        pairs: (recordings, 2), the codes of each clip's true and predicted class.
        codes: A number for each class name met.
        confusion: How often each (true, predicted) pair of codes came up.
        bins: (3, bins) by confidence: how many were scored, how many were right, and their summed confidence.
    """

    task: Task
    table: np.ndarray
    pairs: np.ndarray
    codes: dict[str, int] = field(default_factory=dict)
    confusion: Counter[tuple[int, int]] = field(default_factory=Counter)
    bins: np.ndarray = field(default_factory=lambda: np.zeros((3, CONFIDENCE_BINS)))

    def code(self, label: str) -> int:
        return self.codes.setdefault(label, len(self.codes))

    def column(self, name: str) -> np.ndarray:
        return self.table[:, COLUMNS[self.task].index(name)]


def count(task: Task, outcomes: Sequence[RecordingResult], ignore: Sequence[str]) -> Counts:
    """Count every outcome. The classes in `ignore` are no gestures; clips have none such."""
    counts = Counts(task, np.zeros((len(outcomes), len(COLUMNS[task]))), np.zeros((len(outcomes), 2), int))
    if task == "classify":
        _count_clips(counts, outcomes)
    else:
        ignored = {counts.code(label) for label in ignore}
        for row, outcome in enumerate(outcomes):
            counts.table[row] = _count_frames(counts, outcome, ignored)
    return counts


def scored_frames(outcome: RecordingResult) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the true and of the predicted segment, or -1, at each frame that is not `?`."""
    times = outcome.extent.centres()
    truth = segment_at(outcome.truth, times)
    known = np.array([label != UNLABELLED for label in labels_of(outcome.truth)])[truth]
    return truth[known], segment_at(outcome.predicted, times[known])


def labels_of(segments: Sequence[Segment]) -> list[str]:
    """Return each segment's label, then background, which index -1 finds."""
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


def _count_clips(counts: Counts, outcomes: Sequence[RecordingResult]) -> None:
    confidences = np.full(len(outcomes), np.nan)
    for row, outcome in enumerate(outcomes):
        truth, predicted = outcome.truth[0].label, outcome.predicted[0]
        if truth != UNLABELLED:
            right = truth == predicted.label
            counts.table[row] = 1, right, right or truth in islice(outcome.probabilities, 5)
            counts.pairs[row] = pair = counts.code(truth), counts.code(predicted.label)
            counts.confusion[pair] += 1
            confidences[row] = predicted.confidence  # None becomes NaN.
    _bin(counts, confidences, counts.column("right"))


def _count_frames(counts: Counts, outcome: RecordingResult, ignored: set[int]) -> Sequence[float]:
    true_index, predicted_index = scored_frames(outcome)
    if not len(true_index):
        return [0] * len(COLUMNS["segment"])
    truth = np.array([counts.code(label) for label in labels_of(outcome.truth)])[true_index]
    predicted = np.array([counts.code(label) for label in labels_of(outcome.predicted)])[predicted_index]
    confidences = np.array([*(segment.confidence for segment in outcome.predicted), None], float)
    _bin(counts, confidences[predicted_index], truth == predicted)

    def gestures(frames: np.ndarray, cut_by: np.ndarray) -> list[int]:
        return [code for code in frames[runs_of(cut_by)[0]].tolist() if code not in ignored]

    true_runs, predicted_runs = gestures(truth, truth), gestures(predicted, predicted)
    annotated, announced = gestures(truth, true_index), gestures(predicted, predicted_index)
    confusion = _confusion(truth, predicted)
    counts.confusion.update(confusion)
    return [
        len(truth),
        int(np.count_nonzero(truth == predicted)),
        1,
        1 - levenshtein(true_runs, predicted_runs) / max(1, len(true_runs), len(predicted_runs)),
        _jaccard(confusion, ignored),
        _jaccard(confusion, set()),
        levenshtein(annotated, announced),
        len(annotated),
        len(true_runs) + len(predicted_runs),
        *_hits(truth, predicted, ignored),
    ]


def _bin(counts: Counts, confidences: np.ndarray, right: np.ndarray) -> None:
    given = ~np.isnan(confidences)
    bins = (confidences[given] * CONFIDENCE_BINS).astype(int).clip(0, CONFIDENCE_BINS - 1)
    for row, weights in enumerate((None, right[given], confidences[given])):
        counts.bins[row] += np.bincount(bins, weights, CONFIDENCE_BINS)


def _confusion(truth: np.ndarray, predicted: np.ndarray) -> Counter[tuple[int, int]]:
    width = int(predicted.max()) + 1
    cells, frames = np.unique(truth * width + predicted, return_counts=True)
    return Counter({divmod(cell, width): n for cell, n in zip(cells.tolist(), frames.tolist(), strict=True)})


def margins(confusion: Counter[tuple[int, int]]) -> tuple[Counter[int], Counter[int]]:
    """Return how often each class was true, and how often it was predicted."""
    true: Counter[int] = Counter()
    predicted: Counter[int] = Counter()
    for (row, column), frames in confusion.items():
        true[row] += frames
        predicted[column] += frames
    return true, predicted


def _jaccard(confusion: Counter[tuple[int, int]], ignored: set[int]) -> float:
    true, predicted = margins(confusion)
    classes = true.keys() - ignored
    if not classes:
        return float(predicted.keys() <= ignored)
    overlaps = [
        confusion[code, code] / (true[code] + predicted[code] - confusion[code, code]) for code in classes
    ]
    return sum(overlaps) / len(classes)


def _hits(truth: np.ndarray, predicted: np.ndarray, ignored: set[int]) -> list[int]:
    """Count the true segments that a predicted one claims, at each of `OVERLAPS`."""
    (true_starts, true_ends), (starts, ends) = runs_of(truth), runs_of(predicted)
    # A stretch in which neither side changes is the whole intersection of two segments.
    cuts = np.union1d(true_starts, starts)
    cuts = cuts[truth[cuts] == predicted[cuts]]
    best: dict[int, tuple[float, int]] = {}
    for cut, true, guess in zip(
        cuts, np.searchsorted(true_ends, cuts, "right"), np.searchsorted(ends, cuts, "right"), strict=True
    ):
        union = max(true_ends[true], ends[guess]) - min(true_starts[true], starts[guess])
        iou = (min(true_ends[true], ends[guess]) - cut) / union
        if truth[cut] not in ignored and iou > best.get(guess, (0, 0))[0]:
            best[guess] = iou, true
    return [len({true for iou, true in best.values() if iou >= overlap / 100}) for overlap in OVERLAPS]

"""Compares gestures between truth and prediction: their counts, lengths and boundaries, and Cohen's kappa."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kinesic.data.runs.records import RecordingResult
from kinesic.data.types import UNLABELLED, Segment, Task
from kinesic.evaluate.text_table import text_table

MIN_IOU = 0.1
# A count or a mean length gets a warning if it is off by this share, over at least this many gestures.
LARGE_GAP, MIN_GESTURES = 0.2, 3
MAX_REMARKS, PRINTED_CLASSES = 5, 12
COLUMNS = {
    "true_count": "true count",
    "predicted_count": "predicted count",
    "true_mean_seconds": "true mean (s)",
    "predicted_mean_seconds": "predicted mean (s)",
    "boundary_error_seconds": "boundary error (s)",
}


def margins(confusion: Mapping[tuple[int, int], int]) -> tuple[Counter[int], Counter[int]]:
    """Return how often each class was true, and how often it was predicted."""
    true, predicted = Counter[int](), Counter[int]()
    for (row, column), count in confusion.items():
        true[row] += count
        predicted[column] += count
    return true, predicted


def cohens_kappa(confusion: Mapping[tuple[int, int], int]) -> float | None:
    """Return agreement beyond chance, or None if both sides have only the same one class."""
    true, predicted = margins(confusion)
    total, agreed = true.total(), sum(confusion.get((code, code), 0) for code in true)
    chance = sum(count * predicted[code] for code, count in true.items())
    return (total * agreed - chance) / (total**2 - chance) if chance < total**2 else None


def agreement(
    task: Task,
    results: Sequence[RecordingResult],
    confusion: Mapping[tuple[int, int], int],
    ignore: Sequence[str],
) -> dict[str, Any]:
    """Return what metrics.json holds under `agreement`, given the confusion of frames or clips."""
    lengths: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    errors: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for result in results:
        if task == "segment":
            sides = [[*_gestures(result, side, ignore)] for side in (result.truth, result.predicted)]
            for true, guess in _matches(*sides):
                errors[true.label].append((abs(guess.start - true.start), abs(guess.end - true.end)))
        else:
            sides = [[*result.truth], [*result.predicted]] if result.truth[0].label != UNLABELLED else []
        for index, side in enumerate(sides):
            for each in side:
                lengths[each.label][index].append(each.end - each.start)
    classes = {}
    for name, (true_lengths, guessed) in sorted(lengths.items()):
        timed = [_mean(true_lengths), _mean(guessed), _mean(errors[name])] if task == "segment" else []
        classes[name] = dict(zip(COLUMNS, [len(true_lengths), len(guessed), *timed], strict=False))
    pairs = np.array([pair for own in errors.values() for pair in own]).reshape(-1, 2)
    boundaries = {"matched": len(pairs), "mean_seconds": _mean(pairs)}
    boundaries |= {"onset_seconds": _mean(pairs[:, 0]), "offset_seconds": _mean(pairs[:, 1])}
    return {
        "kappa": cohens_kappa(confusion),
        "boundary_error": boundaries if task == "segment" else None,
        "per_class": classes,
        "remarks": _remarks(classes),
    }


def _mean(values: Any) -> float | None:
    return float(np.mean(values)) if len(values) else None


def unmatched(result: RecordingResult, ignore: Sequence[str]) -> list[list[Segment]]:
    """Return the true gestures that were not found, and the predicted ones that match none."""
    sides = [_gestures(result, side, ignore) for side in (result.truth, result.predicted)]
    for true, guess in _matches([*sides[0]], [*sides[1]]):
        del sides[0][true], sides[1][guess]
    return [[*side.values()] for side in sides]


def _gestures(
    result: RecordingResult, side: Sequence[Segment], ignore: Sequence[str]
) -> dict[Segment, Segment]:
    """Return one side's gestures, each under a copy that is timed as if the unscored time were cut out."""
    extent, kept = result.extent, [each for each in side if each.label not in (*ignore, UNLABELLED)]
    gaps = (time for each in result.truth if each.label == UNLABELLED for time in (each.start, each.end))
    edges = np.clip([extent.start, *gaps, extent.end], extent.start, extent.end)
    clock = np.r_[0, np.cumsum(np.diff(edges) * (np.arange(len(edges) - 1) % 2 == 0))]
    spans = np.interp([(each.start, each.end) for each in kept], edges, clock).tolist()
    timed = {Segment(start, end, each.label): each for (start, end), each in zip(spans, kept, strict=True)}
    return {copy: each for copy, each in timed.items() if (copy.end - copy.start) * extent.rate > 0.5}


def _matches(truth: Sequence[Segment], predicted: Sequence[Segment]) -> Iterator[tuple[Segment, Segment]]:
    """Pair gestures of one class, the highest IoU first, and each gesture at most once."""
    candidates, left, right = [], 0, 0
    while left < len(truth) and right < len(predicted):
        true, guess = truth[left], predicted[right]
        shared = min(true.end, guess.end) - max(true.start, guess.start)
        iou = shared / (max(true.end, guess.end) - min(true.start, guess.start))
        if true.label == guess.label and iou >= MIN_IOU:
            candidates.append((-iou, left, right))
        left, right = (left + 1, right) if true.end < guess.end else (left, right + 1)
    lefts, rights = set(), set()
    for _, left, right in sorted(candidates):
        if left not in lefts and right not in rights:
            lefts.add(left)
            rights.add(right)
            yield truth[left], predicted[right]


def _remarks(classes: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Name the classes whose count or mean length is far from the truth, with the most gestures first."""
    found = []
    for name, row in sorted(classes.items(), key=lambda item: -_size(item[1])):
        true, predicted = row["true_count"], row["predicted_count"]
        length, guessed = row.get("true_mean_seconds"), row.get("predicted_mean_seconds")
        miscounted = abs(predicted - true) >= max(MIN_GESTURES, LARGE_GAP * true)
        enough = min(true, predicted) >= MIN_GESTURES
        mistimed = length and enough and abs(guessed - length) >= LARGE_GAP * length
        if miscounted or mistimed:
            what = " and ".join(["count"] * miscounted + ["mean length"] * bool(mistimed))
            one, other = (
                f"{n:,} of {s:.2f} s" if s else f"{n:,}" for n, s in ((predicted, guessed), (true, length))
            )
            found.append(f"Do not trust the {what} of {name!r}: {one} predicted, against {other} true.")
    more = len(found) - MAX_REMARKS
    return found[:MAX_REMARKS] + [f"The same holds for {more:,} more of the classes."] * (more > 0)


def _size(row: Mapping[str, Any]) -> int:
    return int(max(row["true_count"], row["predicted_count"]))


def overview(found: Mapping[str, Any], tier: str = "") -> str:
    """Put the kappa and the boundary error of `agreement` into words."""
    kappa, error = found["kappa"], found["boundary_error"]
    value = "undefined, as there is only one class" if kappa is None else f"{kappa:.2f}"
    text = f"Cohen's kappa over {'frames' if error else 'clips'} is {value}."
    if error and error["matched"]:
        true = sum(row["true_count"] for row in found["per_class"].values())
        text += (
            f" The mean boundary error is {error['onset_seconds']:.2f} s at the onset and "
            f"{error['offset_seconds']:.2f} s at the offset, in the {error['matched']:,} of {true:,} true "
            "gestures that were found."
        )
    return f"Tier {tier}. {text}" if tier else text


def class_table(found: Mapping[str, Any], limit: int) -> tuple[list[str], list[list[Any]]]:
    """Return the header and the rows of the commonest classes of `agreement`."""
    classes = sorted(found["per_class"].items(), key=lambda item: -_size(item[1]))[:limit]
    keys = list(COLUMNS)[: None if found["boundary_error"] else 2]
    return ["class", *map(COLUMNS.__getitem__, keys)], [[name, *map(row.get, keys)] for name, row in classes]


def tier_agreements(metrics: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the agreements to show. Tiers stay apart, since one's errors could hide another's."""
    parts = metrics.get("per_tier", {"": metrics})
    return {tier: own["agreement"] for tier, own in parts.items() if own["agreement"]["per_class"]}


def agreement_lines(metrics: Mapping[str, Any]) -> Iterator[str]:
    """Yield the agreement for the terminal. Many classes are left to the report."""
    for tier, found in tier_agreements(metrics).items():
        yield overview(found, tier)
        if len(found["per_class"]) <= PRINTED_CLASSES:
            yield from (f"  {line}" for line in text_table(*class_table(found, PRINTED_CLASSES), decimals=2))
        yield from found["remarks"]

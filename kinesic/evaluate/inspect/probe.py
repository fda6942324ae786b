"""Asks what a store's features hold, from a sample of fixed size: a projection, and a linear probe."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from kinesic.data.store import BLOCK_BYTES, Store
from kinesic.data.types import UNLABELLED, Recording, segment_at
from kinesic.evaluate.statistics import labels_of

T = TypeVar("T")

MAX_POINTS = 2000
MAX_CHANNELS = 4096
ROWS_PER_CLIP = 16
FOLDS = 5


@dataclass(frozen=True)
class ProbeSample:
    """Moments, or whole clips: `values` is (points, channels), with each point's label and recording."""

    values: np.ndarray
    labels: list[str]
    recordings: list[Recording]


def some(items: Sequence[T], most: int) -> list[T]:
    """Choose at most so many items, in order, the same ones every time."""
    return [items[index] for index in np.sort(np.random.default_rng(0).permutation(len(items))[:most])]


def spread_rows(store: Store, id: str, most: int, channels: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the times and values of a recording's evenly spread rows. Non-finite values become 0."""
    times = store.times(id)
    count = min(most, len(times))
    rows = ((np.arange(count) + 0.5) * len(times) / count).astype(int)
    if len(times) * store.width * store.dtype.itemsize <= BLOCK_BYTES:
        values = store.read(id).values[rows]
    else:
        values = np.stack(
            [store.read(id, start=t, end=np.nextafter(t, np.inf)).values[0] for t in times[rows]]
        )
    return times[rows], np.nan_to_num(values[:, channels].astype(np.float32), posinf=0, neginf=0)


def draw_sample(store: Store, recordings: Sequence[Recording]) -> ProbeSample:
    """Sample rows of the recordings, all of which are in the store. A clip is the mean of its rows."""
    chosen, channels = some(recordings, MAX_POINTS), some(range(store.width), MAX_CHANNELS)
    values, labels, owners = [], [], []
    for recording in chosen:
        if recording.label is not None:
            rows = spread_rows(store, recording.id, ROWS_PER_CLIP, channels)[1].mean(0, keepdims=True)
            labels.append(recording.label)
        else:
            times, rows = spread_rows(store, recording.id, MAX_POINTS // len(chosen), channels)
            names = [UNLABELLED] if recording.segments is None else labels_of(recording.segments)
            centres = times + 0.5 / store.extent(recording.id).rate
            labels += [names[index] for index in segment_at(recording.segments or (), centres)]
        values.append(rows)
        owners += [recording] * len(rows)
    return ProbeSample(np.concatenate(values), labels, owners)


def standard_scores(values: np.ndarray, *, among: np.ndarray | None = None) -> np.ndarray:
    """Scale each channel to mean 0 and spread 1 over some rows, or all. A constant one is only centred."""
    known = values if among is None else values[among]
    mean, std = known.mean(0, np.float64), known.std(0, np.float64)
    return ((values - mean) / np.where(std > 0, std, 1)).astype(np.float32)


def project(values: np.ndarray) -> np.ndarray:
    """Return (points, 2): the first two principal components, found by subspace iteration."""
    scores = standard_scores(values)
    basis = np.random.default_rng(0).standard_normal((scores.shape[1], 10), np.float32)
    for _ in range(8):
        basis = np.linalg.qr(scores.T @ (scores @ basis))[0]
    directions, sizes, _ = np.linalg.svd(scores @ basis, full_matrices=False)
    points = (directions * sizes)[:, :2] / np.sqrt(scores.shape[1])
    return np.pad(points, [(0, 0), (0, 2 - points.shape[1])])


def probe(sample: ProbeSample) -> dict[str, Any] | None:
    """Cross-validate ridge regression on the labelled points that are not in a test recording.

    Subjects are held apart, or recordings if there are fewer than two. Returns None if too little is left.
    """
    pairs = enumerate(zip(sample.labels, sample.recordings, strict=True))
    usable = [point for point, (label, owner) in pairs if label != UNLABELLED and owner.split != "test"]
    owners = [sample.recordings[point] for point in usable]
    by_subject = len({owner.subject for owner in owners} - {None}) >= 2
    groups = np.unique([(by_subject and owner.subject) or owner.id for owner in owners], return_inverse=True)[
        1
    ]
    classes, truth = np.unique([sample.labels[point] for point in usable], return_inverse=True)
    if len(classes) < 2 or not groups.any():
        return None
    values, right, commonest = sample.values[usable], 0, 0
    for fold in np.unique(groups % FOLDS):
        known = groups % FOLDS != fold
        scores = standard_scores(values, among=known)
        targets = np.eye(len(classes))[truth[known]]
        prior = targets.mean(0)
        # The dual form costs little however wide the features are.
        kernel = scores[known] @ scores[known].T + scores.shape[1] * np.eye(len(targets))
        weights = scores[known].T @ np.linalg.solve(kernel, targets - prior)
        right += int(np.sum((scores[~known] @ weights + prior).argmax(1) == truth[~known]))
        commonest += int(np.sum(prior.argmax() == truth[~known]))
    return {
        "accuracy": 100 * right / len(usable),
        "commonest_class": 100 * commonest / len(usable),
        "points": len(usable),
        "held_apart": "subjects" if by_subject else "recordings",
    }

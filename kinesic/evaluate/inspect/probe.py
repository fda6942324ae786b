"""Examines a fixed-size sample of a store's features, by PCA and by a linear probe."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kinesic.data.store import BLOCK_BYTES, Store
from kinesic.data.types import UNLABELLED, Recording, segment_at
from kinesic.evaluate.metrics import labels_of

T = TypeVar("T")

MAX_POINTS = 2000
MAX_CHANNELS = 4096
ROWS_PER_CLIP = 16
FOLDS = 5


class ProbeSample(NamedTuple):
    """Moments, or whole clips: `values` is (points, channels), with each point's label and recording."""

    values: np.ndarray
    labels: list[str]
    recordings: list[Recording]


def subsample(items: Sequence[T], limit: int) -> list[T]:
    """Choose at most `limit` items, in order, the same ones every time."""
    return [items[index] for index in np.sort(np.random.default_rng(0).permutation(len(items))[:limit])]


def even_rows(store: Store, id: str, limit: int, channels: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the times and values of evenly spaced rows. Absent rows stay NaN; other bad values become 0."""
    times = store.times(id)
    count = min(limit, len(times))
    rows = ((np.arange(count) + 0.5) * len(times) / count).astype(int)
    if len(times) * store.width * store.dtype.itemsize <= BLOCK_BYTES:
        values = store.read(id).values[rows]
    else:
        values = np.concatenate([store.block(row, row + 1) for row in store.rows(id)[0] + rows])
    finite = np.nan_to_num(values[:, channels].astype(np.float32), posinf=0, neginf=0)
    finite[np.isnan(values).all(1)] = np.nan
    return times[rows], finite


def draw_sample(store: Store, recordings: Sequence[Recording]) -> ProbeSample:
    """Sample the rows of recordings in the store, skipping absent rows. A clip is the mean of its rows."""
    chosen, channels = subsample(recordings, MAX_POINTS), subsample(range(store.width), MAX_CHANNELS)
    values, labels, owners = [], [], []
    for recording in chosen:
        limit = ROWS_PER_CLIP if recording.label else MAX_POINTS // len(chosen)
        times, rows = even_rows(store, recording.id, limit, channels)
        present = ~np.isnan(rows[:, 0])
        times, rows = times[present], rows[present]
        if recording.label and len(rows):
            rows = rows.mean(0, keepdims=True)
            labels.append(recording.label)
        else:
            names = [UNLABELLED] if recording.segments is None else labels_of(recording.segments)
            centres = times + 0.5 / store.extent(recording.id).rate
            labels += [names[index] for index in segment_at(recording.segments or (), centres)]
        values.append(rows)
        owners += [recording] * len(rows)
    return ProbeSample(np.concatenate(values), labels, owners)


def standardise(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return z-scores, by each channel's mean and standard deviation in `reference`, or 1 if that is 0."""
    mean, std = reference.mean(0, np.float64), reference.std(0, np.float64)
    return ((values - mean) / np.where(std > 0, std, 1)).astype(np.float32)


def pca(values: np.ndarray) -> np.ndarray:
    """Return (points, 2): the first two principal components, found by subspace iteration."""
    scores = standardise(values, values)
    basis = np.random.default_rng(0).standard_normal((scores.shape[1], 10), np.float32)
    for _ in range(8):
        basis = np.linalg.qr(scores.T @ (scores @ basis))[0]
    directions, sizes, _ = np.linalg.svd(scores @ basis, full_matrices=False)
    points = (directions * sizes)[:, :2] / np.sqrt(scores.shape[1])
    return np.pad(points, [(0, 0), (0, 2 - points.shape[1])])


def linear_probe(sample: ProbeSample) -> dict[str, Any] | None:
    """Cross-validate ridge regression on the labelled points that are not in a test recording.

    Subjects are held apart, or recordings if there are fewer than two. Returns None if too little is left.
    """
    pairs = enumerate(zip(sample.labels, sample.recordings, strict=True))
    usable = [point for point, (label, owner) in pairs if label != UNLABELLED and owner.split != "test"]
    owners = [sample.recordings[point] for point in usable]
    by_subject = len({owner.subject for owner in owners} - {None}) >= 2
    units = [(by_subject and owner.subject) or owner.id for owner in owners]
    folds = np.unique(units, return_inverse=True)[1] % FOLDS
    classes, truth = np.unique([sample.labels[point] for point in usable], return_inverse=True)
    if len(classes) < 2 or not folds.any():
        return None
    values, right, commonest = sample.values[usable], 0, 0
    for fold in np.unique(folds):
        known = folds != fold
        scores = standardise(values, values[known])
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

"""Turns stored features into descriptors, whose Euclidean distance says how alike two moments are."""

import numpy as np

from kinesic.data.recipe import Recipe
from kinesic.data.store import Store
from kinesic.data.types import runs_of
from kinesic.evaluate.search.landmarks import HAND_WIDTH, fill_landmarks
from kinesic.evaluate.search.steps import Description, Steps
from kinesic.evaluate.search.stretches import evenly

# An encoder's channels repeat each other, so this many of them will do.
PICTURE_CHANNELS = 256
# This share of a recording's mean features is subtracted, as it mostly describes the room.
ROOM_SHARE = 0.8
# Means and spreads are taken from about this many steps.
SAMPLE_STEPS = 10_000
SMOOTHING_SECONDS = 0.3
# Movement must be this many times as fast as rest. Otherwise the threshold would only be splitting noise.
MIN_CONTRAST = 1.5


def preference(recipe: Recipe) -> int:
    """Rank a store by how little its features depend on the person and the room: 0 is best."""
    kinds = recipe.view == "landmarks", bool(recipe.keypoints), recipe.is_signal, True
    return kinds.index(True)


def describe(stores: list[Store], steps: Steps) -> Description:
    """Describe stores of one `preference`, side by side."""
    edges = np.cumsum([0, *map(_width, stores)])
    values = np.zeros((len(steps.owners), edges[-1]), np.float32)
    is_landmarks = stores[0].recipe.view == "landmarks"
    fill = fill_landmarks if is_landmarks else _fill
    flags = [
        fill(own, store, steps) for own, store in zip(np.split(values, edges[1:-1], 1), stores, strict=True)
    ]
    present, active = np.any(flags, axis=0)
    order = np.arange(edges[-1])
    mirror = order.reshape(-1, 2, HAND_WIDTH)[:, ::-1].ravel() if is_landmarks else order
    return Description(values, present, active, mirror)


def _stride(store: Store) -> int:
    return max(1, store.width // PICTURE_CHANNELS) if store.recipe.encoder else 1


def _width(store: Store) -> int:
    if store.recipe.view == "landmarks":
        return 2 * HAND_WIDTH
    if layout := store.recipe.keypoints:
        return 2 * store.width // len(layout) * len(layout.rstrip("c"))
    return 2 * store.width if store.recipe.is_signal else len(range(0, store.width, _stride(store)))


def _fill(values: np.ndarray, store: Store, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
    """Fill `values` for any store but landmarks, and return which steps are present, and which active.

    Flow is taken as it is, and pictures as standard scores. Signals and keypoints gain velocities.
    """
    recipe, present = store.recipe, np.zeros(len(values), bool)
    parts = np.split(values, 2, axis=1) if recipe.is_signal or recipe.keypoints else [values]
    rows = np.zeros((len(values), store.width), np.float32) if recipe.keypoints else parts[0]
    for numbers, block in steps.read(store, slice(None, None, _stride(store))):
        rows[numbers], present[numbers] = block, True
    sample = evenly(np.flatnonzero(present), SAMPLE_STEPS)
    if not len(sample):
        return present, present
    if recipe.keypoints:
        parts[0][:], parts[1][:] = _poses(rows, recipe.keypoints, steps, present)
        parts[0] -= parts[0][sample].mean(axis=0)
        speeds = _compress(parts[1])
    elif recipe.view == "flow" and not recipe.encoder:
        speeds = _compress(rows)
    else:
        if not recipe.is_signal:
            for own in map(slice, steps.firsts.tolist(), steps.stops.tolist()):
                count = max(1, int(np.count_nonzero(present[own])))
                rows[own] -= rows[own].sum(axis=0) * (ROOM_SHARE / count)
        seen = rows[sample].astype(float)
        rows -= seen.mean(axis=0).astype(np.float32)
        rows /= np.where(spreads := seen.std(axis=0), spreads, 1).astype(np.float32)
        if recipe.is_signal:
            parts[1][:] = steps.velocities(rows, present)
            speeds = _compress(parts[1])
        else:  # A few channels tell whether a picture changes.
            speeds = _lengths(steps.velocities(rows[:, :: 1 + rows.shape[1] // 32], present))
    for part in parts:
        part /= np.sqrt(part[sample].var(axis=0).sum()) or 1
    values[~present] = 0
    return present, _moving(speeds, sample, steps) & present


def _poses(rows: np.ndarray, layout: str, steps: Steps, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return centred keypoints and their velocities, both divided by the recording's mean body size."""
    points = rows.reshape(len(rows), -1, len(layout))
    found = points[..., -1] > 0 if "c" in layout else np.repeat(present[:, None], points.shape[1], 1)
    points, numbers = points[..., : len(layout.rstrip("c"))], np.flatnonzero(present)
    for point in np.flatnonzero(~found[numbers].all(axis=0)):
        nearest, found[numbers, point] = steps.nearest(numbers, found[numbers, point])
        points[numbers, point] = points[numbers[nearest], point]
    weights = found.astype(np.float32)
    centres = weights[:, None] @ points / np.maximum(1, weights.sum(axis=1))[:, None, None]
    poses = ((points - centres) * weights[..., None]).reshape(len(rows), -1)
    totals, counts = (np.bincount(steps.owners + 1, each) for each in (_lengths(poses), present))
    sizes = np.where(totals > 0, totals / np.maximum(1, counts), 1).astype(np.float32)[steps.owners + 1, None]
    return poses / sizes, steps.velocities(points, found).reshape(len(rows), -1) / sizes


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def _compress(rows: np.ndarray) -> np.ndarray:
    """Scale rows to the root of their length, so that direction counts most. Return the old lengths."""
    lengths = _lengths(rows)
    rows /= np.sqrt(np.maximum(lengths, 1e-30))[:, None]
    return lengths


def _moving(speeds: np.ndarray, sample: np.ndarray, steps: Steps) -> np.ndarray:
    """Split the steps into slow and fast by Otsu's method, on the square root of their speed.

    The threshold has hysteresis: a movement that reaches it lasts while it is over halfway there from rest.
    """
    reach = min(len(speeds) - 1, round(SMOOTHING_SECONDS * steps.rate)) // 2 * 2 + 1
    levels = np.convolve(np.sqrt(speeds), np.ones(reach) / reach, "same")
    ordered, counts = np.sort(levels[sample]), np.arange(1, len(sample))
    slow, fast = np.cumsum(ordered)[:-1] / counts, np.cumsum(ordered[::-1])[-2::-1] / counts[::-1]
    if len(counts):
        best = np.argmax(counts * counts[::-1] * (fast - slow) ** 2)
        if fast[best] ** 2 > MIN_CONTRAST * slow[best] ** 2:
            firsts, stops = runs_of(levels > (slow[best] + ordered[best]) / 2)
            return np.repeat(np.maximum.reduceat(levels, firsts) > ordered[best], stops - firsts)
    return np.zeros(len(speeds), bool)

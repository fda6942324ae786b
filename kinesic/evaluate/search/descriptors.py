"""Describes the steps of any stores, so that Euclidean distance says how alike two moments are."""

import numpy as np

from kinesic.data.recipe import Recipe
from kinesic.data.store import Store
from kinesic.data.types import runs_of
from kinesic.evaluate.search.landmarks import describe_landmarks
from kinesic.evaluate.search.steps import Description, Steps
from kinesic.evaluate.search.stretches import evenly

# An encoder's channels repeat each other, so this many of them will do.
PICTURE_CHANNELS = 256
# Means and spreads are taken from about this many steps.
SAMPLE_STEPS = 10_000
SMOOTHING_SECONDS = 0.3
# Movement is at least this many times as fast as rest. Otherwise the two are only halves of one noise.
MIN_CONTRAST = 1.5


def preference(recipe: Recipe) -> int:
    """Rank a store by how little it says of the person and the room: 0 is best."""
    kinds = recipe.view == "landmarks", bool(recipe.keypoints), recipe.is_signal, True
    return kinds.index(True)


def describe(stores: list[Store], steps: Steps) -> Description:
    """Describe each store, and put the descriptions side by side."""
    parts = [
        (describe_landmarks if store.recipe.view == "landmarks" else _describe_rows)(store, steps)
        for store in stores
    ]
    if len(parts) == 1:
        return parts[0]
    values, present, active, mirrors = zip(*parts, strict=True)
    firsts = np.cumsum([0, *map(len, mirrors[:-1])])
    mirror = np.concatenate([first + order for first, order in zip(firsts, mirrors, strict=True)])
    return Description(np.hstack(values), np.any(present, axis=0), np.any(active, axis=0), mirror)


def _describe_rows(store: Store, steps: Steps) -> Description:
    """Describe flow as it is, pictures by standard scores, and signals and keypoints with velocities too."""
    recipe = store.recipe
    stride = max(1, store.width // PICTURE_CHANNELS) if recipe.encoder and not recipe.keypoints else 1
    rows = np.zeros((len(steps.owners), len(range(0, store.width, stride))), np.float32)
    present = np.zeros(len(rows), bool)
    for numbers, block in steps.read(store, slice(None, None, stride)):
        rows[numbers], present[numbers] = block, True
    sample = evenly(np.flatnonzero(present), SAMPLE_STEPS)
    if not len(sample):
        return Description(rows, present, present, np.arange(rows.shape[1]))
    if recipe.keypoints:
        rows, velocities = _poses(rows, recipe.keypoints, steps, present)
        rows -= rows[sample].mean(axis=0)
        parts, speeds = [rows, _compressed(velocities)], _lengths(velocities) ** 2
    elif recipe.view == "flow" and not recipe.encoder:
        parts, speeds = [_compressed(rows)], _lengths(rows) ** 2
    else:
        seen = rows[sample].astype(float)
        rows -= seen.mean(axis=0).astype(np.float32)
        rows /= np.where(spreads := seen.std(axis=0), spreads, 1).astype(np.float32)
        velocities = steps.velocities(rows if recipe.is_signal else rows[:, ::8], present)
        speeds = _lengths(velocities)
        parts = [rows, _compressed(velocities)] if recipe.is_signal else [rows]
    for part in parts:
        part /= np.sqrt(part[sample].var(axis=0).sum()) or 1
    values = np.hstack(parts) if len(parts) > 1 else parts[0]
    values[~present] = 0
    return Description(values, present, _moving(speeds, sample, steps) & present, np.arange(values.shape[1]))


def _poses(rows: np.ndarray, layout: str, steps: Steps, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return keypoints from their centre, and their velocities, both in units of the recording's body."""
    points = rows.reshape(len(rows), -1, len(layout))
    found = points[..., -1] > 0 if "c" in layout else np.repeat(present[:, None], points.shape[1], 1)
    points, numbers = points[..., : len(layout.rstrip("c"))], np.arange(len(rows))
    for point in np.flatnonzero(~found[present].all(axis=0)):
        nearest, found[:, point] = steps.nearest(numbers, found[:, point], np.inf)
        points[:, point] = points[nearest, point]
    weights = (found & present[:, None]).astype(np.float32)
    centres = weights[:, None] @ points / np.maximum(1, weights.sum(axis=1))[:, None, None]
    poses = ((points - centres) * weights[..., None]).reshape(len(rows), -1)
    velocities = steps.velocities(points * weights[..., None], present).reshape(len(rows), -1)
    totals, counts = (np.bincount(steps.owners + 1, each) for each in (_lengths(poses), present))
    sizes = np.where(totals > 0, totals / np.maximum(1, counts), 1).astype(np.float32)[steps.owners + 1, None]
    return poses / sizes, velocities / sizes


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def _compressed(rows: np.ndarray) -> np.ndarray:
    """Give each row the square root of its length, in place, so that its direction counts more than speed."""
    rows /= np.sqrt(np.maximum(_lengths(rows), 1e-30))[:, None]
    return rows


def _moving(speeds: np.ndarray, sample: np.ndarray, steps: Steps) -> np.ndarray:
    """Split the steps into slow and fast by Otsu's method, on the square root of their speed.

    A movement that is fast somewhere lasts for as long as it is halfway from slow to that threshold.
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

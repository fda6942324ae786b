"""Puts streams of any rates and lengths on one timeline of steps, by time and never by row number."""

import math

import numpy as np

from kinesic.data.store import Features
from kinesic.data.types import SLACK_SECONDS, Extent


def step_edges(extent: Extent, rate: float) -> np.ndarray:
    """Return the n + 1 times that cut an extent into n steps. The last step may be short."""
    count = max(1, math.ceil((extent.duration - 2 * SLACK_SECONDS) * rate))
    return np.r_[extent.start + np.arange(count) / rate, extent.end]


def rows_for(times: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each step's first row and number of rows. A step with none holds the latest row before it."""
    bounds = np.searchsorted(times, edges - SLACK_SECONDS)
    counts = np.diff(bounds)
    held = (np.searchsorted(times, edges[:-1] + SLACK_SECONDS) - 1).clip(min=0)
    return np.where(counts > 0, bounds[:-1], held), counts.clip(min=1)


def on_steps(features: Features, edges: np.ndarray, *, with_std: bool) -> np.ndarray:
    """Return (steps, width) float32: the mean of each step's rows.

    Args:
        with_std: Append the standard deviation within each step. A fast signal such as EMG has a mean near
            zero, and says everything in how much it varies.
    """
    firsts, counts = rows_for(features.times, edges)
    base = features.values[firsts].astype(np.float32)
    sums, squares = np.zeros_like(base), np.zeros_like(base) if with_std else None
    for offset in range(1, int(counts.max())):
        live = np.flatnonzero(counts > offset)
        # Differences from the step's first row keep their digits under a large offset.
        change = features.values[firsts[live] + offset] - base[live]
        sums[live] += change
        if squares is not None:
            squares[live] += change * change
    sums /= counts[:, None]
    if squares is None:
        return base + sums
    return np.hstack(
        [base + sums, np.sqrt((squares / counts[:, None] - sums * sums).clip(min=0))], dtype=np.float32
    )


def covered(extent: Extent, holes: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Tell which steps a stream reaches into, and that do not lie within one of its (n, 2) holes."""
    inside = (edges[:-1] < extent.end - SLACK_SECONDS) & (edges[1:] >= extent.start - SLACK_SECONDS)
    if not len(holes):
        return inside
    # Only the latest hole to open before a step can hold it.
    latest = np.searchsorted(holes[:, 0], edges[:-1] - SLACK_SECONDS) - 1
    return inside & ~((latest >= 0) & (edges[1:] <= holes[latest, 1] + SLACK_SECONDS))

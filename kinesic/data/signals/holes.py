"""Finds the holes in a signal's clock: the stretches in which the sensor gave no samples."""

import numpy as np

from kinesic.data.types import Extent

# A pause under the first length is never a hole. One over the second is, unless the signal is that slow.
MIN_HOLE_SECONDS, SURE_HOLE_SECONDS = 0.25, 2.0
NO_HOLES = np.zeros((0, 2))


def longest_pause(times: np.ndarray) -> float:
    """Return the longest interval between samples that is not a hole.

    Samples that arrive in bursts pause regularly, so a hole must stand out among the longest intervals.
    """
    if len(times) < 3:
        return np.inf
    usual, long = np.percentile(np.diff(times), (50, 99), method="lower")
    return max(MIN_HOLE_SECONDS, min(4 * long, max(SURE_HOLE_SECONDS, 10 * usual)))


def holes_in(times: np.ndarray, extent: Extent) -> np.ndarray:
    """Return (n, 2): the times of the samples, or of the extent's ends, before and after each hole."""
    marks = np.concatenate([[extent.start], times, [extent.end]])
    if (pauses := np.diff(marks)).max() <= MIN_HOLE_SECONDS:
        return NO_HOLES
    before = np.flatnonzero(pauses > longest_pause(times))
    holes = np.stack([marks[before], marks[before + 1]], axis=1)
    holes[before == 0, 0] = -np.inf  # No sample stands at the start.
    return holes

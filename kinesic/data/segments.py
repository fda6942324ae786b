"""Labelled stretches of time. Times are seconds from a recording's first frame; intervals are half-open."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

BACKGROUND = "background"
UNLABELLED = "?"
# Matroska keeps whole milliseconds, so times this close are the same moment.
SLACK_SECONDS = 1e-3


@dataclass(frozen=True, slots=True)
class Segment:
    """One label over `[start, end)`. Predictions carry a confidence from 0 to 1."""

    start: float
    end: float
    label: str
    confidence: float | None = None


@dataclass(frozen=True, slots=True)
class Extent:
    """The part of a stream that was read, `[start, end)`, and its mean frames or samples per second."""

    start: float
    end: float
    rate: float

    @property
    def duration(self) -> float:
        return self.end - self.start

    def centres(self, rate: float | None = None) -> np.ndarray:
        """Return the middle of each source frame, or of each step at `rate`: at least one time.

        Labels are looked up at these times, so that rounding in an annotation moves no frame.
        """
        count = max(1, round(self.duration * (rate or self.rate)))
        return self.start + (np.arange(count) + 0.5) * min(1 / (rate or self.rate), self.duration)


def segment_at(segments: Sequence[Segment], times: np.ndarray) -> np.ndarray:
    """Return the index of the segment that holds each time, or -1. Segments are in order and disjoint."""
    starts = np.array([segment.start for segment in segments])
    ends = np.array([*(segment.end for segment in segments), -np.inf])
    index = np.searchsorted(starts, times, side="right") - 1
    return np.where(times < ends[index], index, -1)


def runs_of(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first index, and the index after the last, of each maximal run of one value."""
    edges = np.flatnonzero(np.r_[True, values[1:] != values[:-1], True]) if len(values) else np.zeros(1, int)
    return edges[:-1], edges[1:]

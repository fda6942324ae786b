"""Reads signals: time × channel numbers in NumPy files or tables."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from kinesic.data.keypoints.arrays import array_layout, as_points, in_layout, with_confidence
from kinesic.data.keypoints.reader import (
    KEYPOINT_SUFFIXES,
    read_detections,
    track_of,
)
from kinesic.data.recipe import PointLayout
from kinesic.data.signals.arrays import ARRAY_SUFFIXES, timed_arrays
from kinesic.data.signals.holes import longest_pause
from kinesic.data.signals.tables import open_table
from kinesic.data.tables.samples import MAX_VALUES
from kinesic.data.tables.sheets import TABLE_SUFFIXES
from kinesic.data.types import DEFAULT_RATE, Extent, Stream
from kinesic.errors import KinesicError, listing

log = logging.getLogger(__name__)

SIGNAL_SUFFIXES = ARRAY_SUFFIXES | TABLE_SUFFIXES | KEYPOINT_SUFFIXES
# The files that may have a clock of their own.
STAMPED_SUFFIXES = TABLE_SUFFIXES | {".npz"}
MAX_CHANNELS = 1_000_000
# A clock that stands still for this long, and for this many times the rest of the signal, has been reset.
JUMP_SECONDS, JUMP_RATIO = 86_400.0, 10


@dataclass(frozen=True)
class Signal:
    """The wanted part of a signal file.

    Attributes:
        times: float64, strictly rising, in seconds of the recording.
        values: float32, time × channel.
        samples: The index of each row among the file's samples, or the number of its frame.
        offset: The second of the recording at which the file starts.
        remarks: Warnings, for the process that logs.
    """

    times: np.ndarray
    values: np.ndarray
    extent: Extent
    samples: np.ndarray
    offset: float = 0.0
    remarks: tuple[str, ...] = ()


def read_signal(
    stream: Stream,
    channels: Sequence[str] | None = None,
    keypoints: PointLayout | Literal["auto"] | None = "auto",
) -> Signal:
    """Read a signal. Gaps are filled by interpolation over time, but holes in all channels are left out.

    The file's own times come first, then `stream.rate`, then the rate in its header, then `DEFAULT_RATE`.

    Args:
        channels: The columns to take from a table that has a header, in this order.
        keypoints: What each point is to have. With None, an array or a table is an ordinary signal.
    """
    path, layout = stream.path, None if keypoints == "auto" else keypoints
    plain = path.suffix.lower() in TABLE_SUFFIXES and not keypoints
    if not plain and (found := read_detections(path)):
        read, layout = track_of(stream, found, channels, layout), None
    elif path.suffix.lower() in ARRAY_SUFFIXES:
        read = timed_arrays(stream)
        layout = array_layout(read.values) if keypoints == "auto" else layout
    else:
        with open_table(path, stream.rate) as table:
            read = table.read(channels)
    values, times, frames, rate = read.values, read.times, read.frames, read.rate or DEFAULT_RATE
    if not values.size:
        raise KinesicError(f"{path} holds no values.")
    if values.size > MAX_VALUES or values.size > MAX_CHANNELS * len(values):
        limits = f"{MAX_VALUES:,} values and {MAX_CHANNELS:,} channels"
        raise KinesicError(f"{path} has the shape {values.shape}, but the limits are {limits}.")
    if times is None:
        frames = np.arange(len(values)) if frames is None else frames
        times, length = frames / rate, float(frames[-1] + 1) / rate
    else:
        times, values = _rising(path, times, values, read.lines)
        frames = frames if frames is not None and len(frames) == len(times) else np.arange(len(times))
        intervals = np.diff(times)
        rate = 1 / float(intervals[intervals <= longest_pause(times)].mean()) if len(intervals) else rate
        length = float(times[-1]) + 1 / rate
    places = (stream.offset, stream.lined_up, read.clock.start if read.clock else 0.0)
    offset = next(place for place in places if place is not None)
    times, length, start = times + offset, length + offset, max(stream.start, offset)
    if start >= length:
        raise KinesicError(f"{path} ends at {length:.3f} s, before the start at {stream.start:g} s.")
    end = length if stream.end is None else min(stream.end, length)
    first, stop = np.searchsorted(times, (start - 1e-9, end - 1e-9))
    if first == stop:  # The range falls between two samples, so the one before it holds.
        if times[0] >= end or (first < len(times) and times[first] - times[first - 1] > longest_pause(times)):
            span = f"from {stream.start:g} s to {end:g} s"
            raise KinesicError(f"{path} has no samples {span}. Correct the range.")
        first, stop = max(first - 1, 0), max(first, 1)
    times = np.maximum(times[first:stop], start)
    values = values[first:stop]
    if layout:
        points = as_points(path, values, layout)
        if keypoints == "auto" and not points[..., -1].all():
            layout = with_confidence(layout)
        values = in_layout(points, layout)
    with np.errstate(over="ignore"):
        values = np.array(values, np.float32, order="C").reshape(len(times), -1)
    samples = frames[first:stop]
    remarks = read.remarks
    if not np.isfinite(values).all():
        if keypoints in ("xy", "xyz"):
            fix = f"To keep them missing, extract into a new folder with keypoints.<stream>={keypoints}c"
            remarks += (f"its missing points are interpolated, as its stream has no confidence. {fix}",)
        kept = ~_in_holes(times, values)
        _fill_gaps(path, times, values)
        times, values, samples = times[kept], values[kept], samples[kept]
    return Signal(times, values, Extent(start, end, rate), samples, offset, remarks)


def _in_holes(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Tell which rows lie in a stretch without any value that is too long to interpolate."""
    empty = np.isnan(values).all(axis=1)
    marks = np.r_[times[0], times[~empty], times[-1]]
    after = np.searchsorted(times[~empty], times) + 1
    return empty & (marks[after] - marks[after - 1] > longest_pause(times[~empty]))


def _rising(
    path: Path, times: np.ndarray, values: np.ndarray, lines: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Refuse a clock that runs backwards or is reset, and deal with the samples that share a stamp.

    A few are averaged. Where it is the rule, the clock is coarse or stamps packets, so they are spread out.
    """
    steps = np.diff(times)

    def after(step: int | np.intp) -> str:
        return f"{path}, sample {step + 1}" if lines is None else f"{path}, line {lines[step + 1]}"

    if not (rising := steps >= 0).all():
        raise KinesicError(f"{after(rising.argmin())}: the time goes backwards. Sort the samples by time.")
    if len(times) > 1 and not 1e-9 < times[-1] < math.inf:
        raise KinesicError(f"{path}: its times span {times[-1]:g} s. Correct or remove them.")
    if (jumps := steps > JUMP_SECONDS).any() and steps[jumps].min() > JUMP_RATIO * steps[~jumps].sum():
        step = jumps.argmax()
        raise KinesicError(
            f"{after(step)}: the time jumps by {steps[step]:,.0f} s, as when a clock is set while recording. "
            "Correct the times on one side of the jump, or remove those rows."
        )
    if steps.all():
        return times, values
    firsts = np.flatnonzero(np.r_[True, steps > 0])
    if 2 < len(firsts) <= 0.6 * len(times):
        counts, gaps = np.diff(firsts, append=len(times)), np.diff(times[firsts])
        usual = np.median(gaps)
        periods = np.r_[np.where(gaps > 2 * usual, usual, gaps), usual] / counts.clip(min=np.median(counts))
        return times + (np.arange(len(times)) - firsts.repeat(counts)) * periods.repeat(counts), values
    known = ~np.isnan(values)
    with np.errstate(all="ignore"):
        sums = np.add.reduceat(np.where(known, values, 0), firsts, dtype=float)
        return times[firsts], sums / np.add.reduceat(known, firsts, dtype=int)


def _fill_gaps(path: Path, times: np.ndarray, values: np.ndarray) -> None:
    if np.isinf(values).any():
        sample, channel = np.argwhere(np.isinf(values))[0]
        raise KinesicError(
            f"{path}: channel {channel + 1} is infinite or beyond float32 at {times[sample]:.3f} s. "
            "Write NaN to mark a gap."
        )
    gaps = np.isnan(values)
    if gaps.all():
        raise KinesicError(f"{path} holds no values, only gaps.")
    if (empty := gaps.all(axis=0)).any():
        log.warning("%s: these channels are empty, so they are 0: %s.", path, listing(empty.nonzero()[0] + 1))
        values[:, empty] = 0
    for channel in np.flatnonzero(gaps.any(axis=0) & ~empty):
        gap = gaps[:, channel]
        values[gap, channel] = np.interp(times[gap], times[~gap], values[~gap, channel])

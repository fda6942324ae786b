"""Reads signals: time × channel numbers in NumPy files or tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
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
from kinesic.data.tables.samples import MAX_VALUES, Samples
from kinesic.data.tables.sheets import TABLE_SUFFIXES
from kinesic.data.types import DEFAULT_RATE, Extent, Stream
from kinesic.errors import KinesicError, listing

SIGNAL_SUFFIXES = ARRAY_SUFFIXES | TABLE_SUFFIXES | KEYPOINT_SUFFIXES
# The files that may have timestamps of their own.
STAMPED_SUFFIXES = TABLE_SUFFIXES | {".npz"}
MAX_CHANNELS = 1_000_000
# A step that is this long, and this many times the rest of the signal, shows that the clock was reset.
JUMP_SECONDS, JUMP_RATIO = 86_400.0, 10


@dataclass(frozen=True)
class Signal:
    """The wanted part of a signal file.

    Attributes:
        times: float64, strictly rising, in seconds of the recording.
        values: float32, time × channel.
        samples: The index of each row among the file's samples, or the number of its frame.
        offset: The second of the recording at which the file starts.
        remarks: Warnings for the user. A worker process cannot log them itself.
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
    path = stream.path
    samples, layout = _read_samples(stream, channels, keypoints)
    if not samples.values.size:
        raise KinesicError(f"{path} holds no values.")
    if samples.values.size > min(MAX_VALUES, MAX_CHANNELS * len(samples.values)):
        limits = f"{MAX_VALUES:,} values and {MAX_CHANNELS:,} channels"
        raise KinesicError(f"{path} has the shape {samples.values.shape}, but the limits are {limits}.")
    signal = _cut(stream, _timed(stream, samples))
    times, values, remarks = signal.times, signal.values, list(samples.remarks)
    if layout:
        points = as_points(path, values, layout)
        if keypoints == "auto" and not points[..., -1].all():
            layout = with_confidence(layout)
        values = in_layout(points, layout)
    with np.errstate(over="ignore"):
        values = np.array(values, np.float32, order="C").reshape(len(times), -1)
    if np.isfinite(values).all():
        return replace(signal, values=values, remarks=samples.remarks)
    if keypoints in ("xy", "xyz"):
        fix = f"To keep them missing, extract into a new folder with keypoints.<stream>={keypoints}c"
        remarks.append(f"its missing points are interpolated, as its stream has no confidence. {fix}")
    if len(empty := np.flatnonzero(np.isnan(values).all(axis=0))):
        remarks.append(f"these channels are empty, so they are 0: {listing(empty + 1)}")
    kept = ~_in_holes(times, values)
    _fill_gaps(path, times, values)
    return Signal(
        times[kept], values[kept], signal.extent, signal.samples[kept], signal.offset, tuple(remarks)
    )


def _read_samples(
    stream: Stream, channels: Sequence[str] | None, keypoints: PointLayout | Literal["auto"] | None
) -> tuple[Samples, PointLayout | None]:
    """Read a file of any kind. Also return the layout of its values, if they have yet to be made points."""
    path, layout = stream.path, None if keypoints == "auto" else keypoints
    is_plain_table = path.suffix.lower() in TABLE_SUFFIXES and not keypoints
    if not is_plain_table and (found := read_detections(path)):
        return track_of(stream, found, channels, layout), None
    if path.suffix.lower() in ARRAY_SUFFIXES:
        samples = timed_arrays(stream)
        return samples, array_layout(samples.values) if keypoints == "auto" else layout
    with open_table(path, stream.rate) as table:
        return table.read(channels), layout


def _timed(stream: Stream, samples: Samples) -> Signal:
    """Give each sample its time in the recording."""
    values, frames, rate = samples.values, samples.frames, samples.rate or DEFAULT_RATE
    if samples.times is None:
        frames = np.arange(len(values)) if frames is None else frames
        times, length = frames / rate, float(frames[-1] + 1) / rate
    else:
        _check_times(stream.path, samples.times, samples.lines)
        times, values = _with_distinct_times(samples.times, values)
        frames = frames if frames is not None and len(frames) == len(times) else np.arange(len(times))
        intervals = np.diff(times)
        rate = 1 / float(intervals[intervals <= longest_pause(times)].mean()) if len(intervals) else rate
        length = float(times[-1]) + 1 / rate
    offsets = (stream.offset, stream.lined_up, samples.clock.start if samples.clock else 0.0)
    offset = next(each for each in offsets if each is not None)
    return Signal(times + offset, values, Extent(offset, length + offset, rate), frames, offset)


def _cut(stream: Stream, whole: Signal) -> Signal:
    """Return the part of a signal from the stream's start to its end."""
    times, start, end = whole.times, max(stream.start, whole.offset), whole.extent.end
    if start >= end:
        raise KinesicError(f"{stream.path} ends at {end:.3f} s, before the start at {stream.start:g} s.")
    end = end if stream.end is None else min(stream.end, end)
    first, stop = np.searchsorted(times, (start - 1e-9, end - 1e-9))
    if first == stop:  # The range falls between two samples, so the one before it holds.
        if times[0] >= end or (first < len(times) and times[first] - times[first - 1] > longest_pause(times)):
            span = f"from {stream.start:g} s to {end:g} s"
            raise KinesicError(f"{stream.path} has no samples {span}. Correct the range.")
        first, stop = max(first - 1, 0), max(first, 1)
    times, extent = np.maximum(times[first:stop], start), Extent(start, end, whole.extent.rate)
    return Signal(times, whole.values[first:stop], extent, whole.samples[first:stop], whole.offset)


def _in_holes(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Tell which rows lie in a stretch without any value that is too long to interpolate."""
    empty = np.isnan(values).all(axis=1)
    marks = np.r_[times[0], times[~empty], times[-1]]
    after = np.searchsorted(times[~empty], times) + 1
    return empty & (marks[after] - marks[after - 1] > longest_pause(times[~empty]))


def _check_times(path: Path, times: np.ndarray, lines: np.ndarray | None) -> None:
    """Refuse a clock that runs backwards, stands still or is reset."""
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


def _with_distinct_times(times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Average the samples that share a timestamp. If most do, as in packets, spread them out instead."""
    if (steps := np.diff(times)).all():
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
    empty = gaps.all(axis=0)
    values[:, empty] = 0
    for channel in np.flatnonzero(gaps.any(axis=0) & ~empty):
        gap = gaps[:, channel]
        values[gap, channel] = np.interp(times[gap], times[~gap], values[~gap, channel])

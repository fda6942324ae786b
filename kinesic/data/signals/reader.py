"""Reads signals: time × channel numbers in NumPy files or tables."""

import contextlib
import logging
import math
import statistics
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from kinesic.data.files import atomic_write
from kinesic.data.keypoints.arrays import array_layout, as_points, in_layout, with_confidence
from kinesic.data.keypoints.reader import (
    KEYPOINT_SUFFIXES,
    frame_clock,
    read_detections,
    states_times,
    track_of,
)
from kinesic.data.recipe import PointLayout, Recipe
from kinesic.data.signals.holes import longest_pause
from kinesic.data.signals.tables import open_table
from kinesic.data.tables.clocks import Clock, is_time_name, read_clock
from kinesic.data.tables.samples import MAX_VALUES, Samples
from kinesic.data.tables.sheets import TABLE_SUFFIXES
from kinesic.data.types import DEFAULT_RATE, Extent, Stream
from kinesic.errors import KinesicError, listing

log = logging.getLogger(__name__)

ARRAY_SUFFIXES = frozenset({".npy", ".npz"})
SIGNAL_SUFFIXES = ARRAY_SUFFIXES | TABLE_SUFFIXES | KEYPOINT_SUFFIXES
# The files that may have a clock of their own.
STAMPED_SUFFIXES = TABLE_SUFFIXES | {".npz"}
MAX_CHANNELS = 1_000_000
# Below this size, reading a file costs less than mapping it.
MAP_FROM_BYTES = 1 << 18
# A clock that stands still for this long, and for this many times the rest of the signal, has been reset.
JUMP_SECONDS, JUMP_RATIO = 86_400.0, 10
MAX_VOTING_FILES = 200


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
        read = _timed_arrays(stream)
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


def signal_layout(path: Path, rate: float | None = None) -> tuple[bool, list[str]]:
    """Return whether a signal file carries its own times, and its channels' names if it has a header."""
    if path.suffix.lower() == ".npz":
        with _readable(path), zipfile.ZipFile(path) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist()]
            return len(names) > 1 and any(map(is_time_name, names)), []
    if path.suffix.lower() == ".npy":
        return False, []
    with open_table(path, rate) as table:
        return table.states_times, [each.name for each in table.channels if not table.header.is_numbered]


def clock_of(stream: Stream) -> Clock | None:
    """Return where a signal's own stamps put it, reading little of a table."""
    path = stream.path
    with contextlib.suppress(KinesicError, OSError):  # It fails by name, and alone, when it is read.
        if path.suffix.lower() == ".npz":
            return _timed_arrays(stream).clock
        if path.suffix.lower() in TABLE_SUFFIXES:
            with open_table(path, stream.rate) as table:
                clock = table.clock()
            if clock and states_times(path) and (found := read_detections(path, peek=True)):
                own = frame_clock(stream, found)[1]
                return own and replace(own, length=clock.length)
            return clock
    return None


def fitted_to(recipe: Recipe, width: int, streams: Iterable[Stream]) -> Recipe:
    """Name the channels of a store or a run that knows only its width, if a counter or a clock is in it."""
    tables = (each for each in streams if each.path.suffix.lower() in TABLE_SUFFIXES)
    for stream in tables if recipe.is_signal and not (recipe.channels or recipe.keypoints) else ():
        with contextlib.suppress(KinesicError, OSError), open_table(stream.path, stream.rate) as table:
            return replace(recipe, channels=table.names_for(width))
    return recipe


def write_array(path: Path, values: np.ndarray) -> Path:
    """Save a `.npy` file, and return its path."""
    with atomic_write(path) as temp:
        np.save(temp, np.ascontiguousarray(values))
    return path


def is_newly_timed(path: Path) -> bool:
    """Tell whether a table states its times otherwise than in a column that 1.0 took for a clock."""
    with contextlib.suppress(KinesicError, OSError):
        if path.suffix.lower() in TABLE_SUFFIXES:
            with open_table(path) as table:
                named = any(each.is_named_time for each in table.columns)
                return table.states_times and (bool(table.header.units) or not named)
    return False


def lacks_times(path: Path) -> bool:
    """Tell whether a signal file needs to be given a rate."""
    try:
        timed = states_times(path)
        return not (signal_layout(path)[0] if timed is None else timed)
    except KinesicError:  # A damaged signal fails by name, and alone, when it is read.
        return False


@contextlib.contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except KinesicError:
        raise
    except OSError as error:
        raise KinesicError(f"{path} cannot be read: {error.strerror or error}.") from None
    except Exception:  # A damaged header fails in NumPy's tokenizer, its parser or its allocator.
        raise KinesicError(
            f"{path} is damaged, or holds pickled objects, which are never loaded. "
            "Save an array of numbers with numpy.save."
        ) from None


def _timed_arrays(stream: Stream) -> Samples:
    stamps, values = read_arrays(stream.path)
    times, clock = read_clock(stream.path, *stamps, stream.rate) if stamps and values.size else (None, None)
    return Samples(values, times, clock, rate=stream.rate)


def read_arrays(path: Path) -> tuple[tuple[str, np.ndarray] | None, np.ndarray]:
    """Return the name and the stamps of a NumPy file's clock, if it has one, and its values."""
    with _readable(path), path.open("rb") as file:
        mapped = path.suffix.lower() == ".npy" and path.stat().st_size > MAP_FROM_BYTES
        loaded = np.load(path, mmap_mode="r") if mapped else np.load(file)
        if isinstance(loaded, np.ndarray):
            return None, _numeric(path, loaded)
        with loaded:
            limit = 8 * MAX_VALUES
            if sum(member.file_size for member in loaded.zip.infolist()) > limit:
                raise KinesicError(f"{path} unpacks to over {limit:,} bytes, the limit. Split it up.")
            clocks = [name for name in loaded if is_time_name(name) and len(loaded) > 1]
            others = [name for name in loaded if name not in clocks]
            if len(others) != 1 or len(clocks) > 1:
                raise KinesicError(
                    f"{path} holds the arrays {listing(loaded) or '(none)'}. "
                    "Keep one array of values, and optionally one named time."
                )
            values = _numeric(path, loaded[others[0]])
            if not clocks:
                return None, values
            times = _numeric(path, loaded[clocks[0]]).ravel()
    if len(times) != len(values):
        raise KinesicError(f"{path} has {len(times)} times for {len(values)} samples. Put time on axis 0.")
    if not np.isfinite(times).all():
        raise KinesicError(f"{path}: {clocks[0]!r} has missing or infinite times.")
    times = times.astype(float if times.dtype.kind == "f" else np.int64)
    order = slice(None, None, -1 if (np.diff(times) < 0).all() else 1)  # The newest may come first.
    return (clocks[0], times[order]), values[order]


def _numeric(path: Path, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biuf" or not values.ndim:
        found = f"{values.dtype} of shape {values.shape}"
        raise KinesicError(f"{path} holds {found}. A signal is a time × channel array of real numbers.")
    return values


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


def usual_channels(streams: Sequence[Stream]) -> tuple[str, ...] | None:
    """Return the channel names that most of these signals' headers have, in the first one's order."""
    files, headers = list({stream.path: stream.rate for stream in streams}.items()), []
    for path, rate in files[:: len(files) // MAX_VOTING_FILES + 1]:
        with contextlib.suppress(KinesicError, OSError):  # It fails by name, and alone, when it is read.
            headers.append(signal_layout(path, rate)[1])
    usual = statistics.multimode(frozenset(names) for names in headers if names)[:1]
    return next((tuple(names) for names in headers if frozenset(names) in usual), None)

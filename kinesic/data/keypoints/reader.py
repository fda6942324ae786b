"""Reads any pose tool's file as one individual's points, frame by frame."""

import contextlib
import pickle
import statistics
import struct
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from kinesic.data.keypoints.arrays import in_layout, marked_missing, point_channels
from kinesic.data.keypoints.detections import Detections
from kinesic.data.keypoints.hdf5 import read_hdf5
from kinesic.data.keypoints.individuals import pick
from kinesic.data.keypoints.openpose import openpose_files, read_openpose
from kinesic.data.keypoints.pose_format import read_pose
from kinesic.data.keypoints.tables import read_table_points, table_header
from kinesic.data.recipe import PointLayout
from kinesic.data.tables.clocks import Clock, read_clock
from kinesic.data.tables.samples import MAX_VALUES, Samples
from kinesic.data.tables.sheets import TABLE_SUFFIXES
from kinesic.data.tables.table import column_name
from kinesic.data.types import Stream
from kinesic.data.video.frames import frame_files
from kinesic.errors import KinesicError, listing

HDF5_SUFFIXES = frozenset({".h5", ".hdf5", ".slp"})
KEYPOINT_SUFFIXES = HDF5_SUFFIXES | {".pose"}
READERS = {
    **dict.fromkeys(TABLE_SUFFIXES, read_table_points),
    **dict.fromkeys(HDF5_SUFFIXES, read_hdf5),
    ".pose": read_pose,
}
# What the readers raise for a file that is damaged, or is not laid out as they expect.
_DAMAGE = EOFError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError


def is_openpose(path: Path) -> bool:
    """Tell whether a path is a folder of OpenPose's files, with no pictures to make it one of frames."""
    with contextlib.suppress(OSError, ValueError):
        return bool(openpose_files(path)) and not frame_files(path)
    return False


def states_times(path: Path) -> bool | None:
    """Tell whether a pose tool's file has a clock or a rate of its own. Give None for any other signal."""
    if path.suffix.lower() in TABLE_SUFFIXES:
        return "time" in header.roles if (header := table_header(path)) else None
    if path.suffix.lower() == ".pose" and (found := read_detections(path, peek=True)):
        return found.rate is not None
    return False if path.suffix.lower() in HDF5_SUFFIXES or path.is_dir() else None


def read_detections(path: Path, *, peek: bool = False) -> Detections | None:
    """Read a pose tool's file, or return None for an array or another table.

    Args:
        peek: Read only enough to know its points.
    """
    reader = read_openpose if path.is_dir() else READERS.get(path.suffix.lower())
    try:
        with np.errstate(over="ignore"):
            found = reader(path, peek=peek) if reader else None
        if found and found.values.shape[1] != len(found.points):
            raise ValueError("its names do not fit its points")
    except (*_DAMAGE, OSError, struct.error, pickle.PickleError) as error:
        raise KinesicError(
            f"{path} cannot be read as keypoints ({error}). Export it again, or as CSV."
        ) from None
    if found and not found.scored:
        listed = np.unique(found.frames)
        return replace(found, scored=len(_with_skipped(path, listed, len(found.points))) > len(listed))
    return found


def usual_points(
    files: Sequence[Detections], layout: PointLayout | None = None
) -> tuple[tuple[str, ...] | None, PointLayout]:
    """Return the channels that suit most of these files, and what each point has."""
    files = [each for each in files if each.points] or files
    axes = statistics.mode(map(_axes, files))
    names = [_names(each) for each in files if _axes(each) == axes]
    if any(each.sparse for each in files):
        points = list(dict.fromkeys(name for own in sorted(names, key=len, reverse=True) for name in own))
    else:
        usual = statistics.mode(map(frozenset, names))
        points = next(own for own in names if frozenset(own) == usual)
    layout = layout or cast(PointLayout, axes + "c" * any(each.scored for each in files))
    return point_channels(points, layout) or None, layout


def track_of(
    stream: Stream, found: Detections, channels: Sequence[str] | None, layout: PointLayout | None
) -> Samples:
    """Return the stream's person in every frame from 0, with the points of `channels` or else the file's."""
    path, names = stream.path, _names(found)
    own_channels, layout = usual_points([found], layout)
    wanted = _wanted_points(path, found, channels or own_channels or ())
    if "z" in layout and "z" not in _axes(found):
        raise KinesicError(f"{path} has points in two dimensions, but the other files have three.")
    values = marked_missing(found.values)
    if np.isinf(values).any():
        frame = found.frames[np.isinf(values).any(axis=(1, 2)).argmax()]
        raise KinesicError(f"{path}: a value is infinite in frame {frame}. Write NaN for a missing point.")
    rows = pick(path, found, values, stream.person)
    listed = np.unique(found.frames)
    if len(twice := np.flatnonzero(np.diff(found.frames[rows]) == 0)):
        frame = found.frames[rows[twice[0]]]
        raise KinesicError(f"{path} has one individual twice in frame {frame}. Correct its track or frame.")
    frames = _with_skipped(path, listed, len(wanted) * values.shape[2])
    points = np.zeros((len(frames), len(wanted), values.shape[2]), np.float32)
    places = {name: index for index, name in enumerate(names)}
    present = np.flatnonzero([name in places for name in wanted])
    taken = values[rows][:, [places[name] for name in wanted if name in places]]
    points[np.searchsorted(frames, found.frames[rows])[:, None], present] = taken
    known, clock = frame_clock(stream, found)
    times = None if known is None else np.interp(frames, np.r_[0, listed], np.r_[0, known])
    return Samples(in_layout(points, layout), times, clock, frames, found.rate or stream.rate)


def _wanted_points(path: Path, found: Detections, channels: Sequence[str]) -> list[str]:
    """Return the points that `channels` name, after checking that the file has them."""
    names, wanted = _names(found), list(dict.fromkeys(name.rpartition(".")[0] for name in channels))
    if not wanted or not len(found.frames):
        raise KinesicError(f"{path} holds no points: nobody was found in any frame.")
    if "" in wanted:
        raise KinesicError(f"{path} holds keypoints, but the channels {listing(channels)} are needed.")
    lacking = set(wanted) - set(names)
    if len(set(names)) < len(names) or (lacking and names and not (found.sparse and lacking < set(wanted))):
        raise KinesicError(
            f"{path} has the points {listing(names)}, but {listing(wanted)} are needed, each once, in any "
            "order. Rename them, or give files of another skeleton a column of their own."
        )
    return wanted


def frame_clock(stream: Stream, found: Detections) -> tuple[np.ndarray | None, Clock | None]:
    """Return the seconds from frame 0 to each frame that a file lists, if its time column is the clock."""
    listed, firsts = np.unique(found.frames, return_index=True)
    if not found.clock or len(listed) < 2 or (found.numbered and stream.rate):
        return None, None
    name, stamps = found.clock
    times, clock = read_clock(stream.path, name, stamps[firsts], stream.rate)
    if times is None or clock is None or not listed[0]:
        return times, clock
    lead = times[-1] / (listed[-1] - listed[0]) * listed[0]  # The frames before the first took time too.
    return times + lead, Clock(clock.first - lead, clock.length + lead)


def _with_skipped(path: Path, listed: np.ndarray, width: int) -> np.ndarray:
    """Add the frames that a file skips, at its usual step: some tools look only at every few frames."""
    step = statistics.median_low(np.diff(listed).tolist()) if len(listed) > 2 else 1
    if listed[0] < 0 or int(listed[-1]) // step * width > MAX_VALUES:
        raise KinesicError(f"{path} has frames from {listed[0]:,} to {listed[-1]:,}. Number them from 0.")
    starts = np.r_[listed[0] % step, listed]
    counts = (np.diff(starts) // step).clip(np.arange(len(listed)) > 0)
    within = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    return np.r_[starts[:-1].repeat(counts) + step * within, listed[-1]]


def _names(found: Detections) -> list[str]:
    return [column_name(point) for point in found.points]


def _axes(found: Detections) -> str:
    return "xyz"[: found.values.shape[2] - 1]

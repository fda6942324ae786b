"""Decides, from a look at a stream's files, what the rows of its store hold."""

import contextlib
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kinesic.data.keypoints.arrays import array_layout, missing_points, report_array, with_confidence
from kinesic.data.keypoints.detections import Detections
from kinesic.data.keypoints.reader import read_detections, states_times, usual_points
from kinesic.data.recipe import PointLayout
from kinesic.data.signals.arrays import ARRAY_SUFFIXES, read_arrays
from kinesic.data.signals.probe import MAX_VOTING_FILES, usual_channels
from kinesic.data.types import Stream
from kinesic.errors import KinesicError

# Recognising keypoints means reading values, so fewer files are checked for that than for channel names.
MAX_PEEKED_FILES = 20


@dataclass(frozen=True)
class Layout:
    """What the rows of a signal hold. The attributes are those of a `Recipe`."""

    channels: tuple[str, ...] | None = None
    keypoints: PointLayout | None = None


def usual_layout(streams: Sequence[Stream], asked: PointLayout | Literal["none"] | None = None) -> Layout:
    """Return the layout that most of these signals have, be they keypoints or not.

    Args:
        asked: The setting `keypoints`: what each point has, or `none` if these are not keypoints.
    """
    if asked == "none":
        return Layout(usual_channels(streams))
    paths = list(dict.fromkeys(stream.path for stream in streams))
    files: list[Detections] = []
    arrays, pose_files, sensor_files = [], 0, 0
    for path in paths[:: len(paths) // MAX_PEEKED_FILES + 1]:
        with contextlib.suppress(KinesicError, OSError):  # A damaged file is reported when it is read.
            if path.suffix.lower() in ARRAY_SUFFIXES:
                if not asked:
                    values = read_arrays(path)[1]
                    arrays.append((path, values.shape, array_layout(values)))
            elif states_times(path) is None:
                sensor_files += 1
            else:
                pose_files += 1
                files += filter(None, [read_detections(path, peek=True)])
    if files and pose_files >= sensor_files:
        return Layout(*usual_points(files, asked or _marking_missing(usual_points(files)[1], paths)))
    if pose_files > sensor_files + len(
        arrays
    ):  # They are all damaged, and must not pass for ordinary signals.
        return Layout(None, asked or "xyc")
    if arrays and not sensor_files:
        usual = statistics.mode(layout for *_, layout in arrays)
        report_array(*next(each for each in arrays if each[2] == usual))
        return Layout(None, usual and _marking_missing(usual, paths))
    return Layout(usual_channels(streams), asked)


def _marking_missing(layout: PointLayout, paths: Sequence[Path]) -> PointLayout:
    """Add a confidence to a layout that has none, if that is needed to mark missing points."""
    if "c" not in layout and any(map(_lacks_points, paths[:: len(paths) // MAX_VOTING_FILES + 1])):
        return with_confidence(layout)
    return layout


def _lacks_points(path: Path) -> bool:
    with contextlib.suppress(KinesicError, OSError):
        if path.suffix.lower() in ARRAY_SUFFIXES:
            values = read_arrays(path)[1]
            return values.ndim == 3 and bool(missing_points(values).any())
        if found := read_detections(path):
            return found.scored
    return False

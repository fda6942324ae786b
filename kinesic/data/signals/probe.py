"""Answers questions about a signal file from its header and its first rows."""

import contextlib
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from kinesic.data.keypoints.reader import (
    frame_clock,
    read_detections,
    states_times,
)
from kinesic.data.recipe import Recipe
from kinesic.data.signals.arrays import ARRAY_SUFFIXES, has_clock, timed_arrays
from kinesic.data.signals.tables import open_table
from kinesic.data.tables.clocks import Clock
from kinesic.data.tables.sheets import TABLE_SUFFIXES
from kinesic.data.types import Stream
from kinesic.errors import KinesicError

MAX_VOTING_FILES = 200


def clock_of(stream: Stream) -> Clock | None:
    """Return when a signal starts and about how long it lasts, going by its first timestamps."""
    path = stream.path
    with contextlib.suppress(KinesicError, OSError):  # A damaged file is reported when it is read.
        if path.suffix.lower() == ".npz":
            return timed_arrays(stream).clock
        if path.suffix.lower() in TABLE_SUFFIXES:
            with open_table(path, stream.rate) as table:
                clock = table.clock()
            if clock and states_times(path) and (found := read_detections(path, peek=True)):
                own = frame_clock(stream, found)[1]
                return own and replace(own, length=clock.length)
            return clock
    return None


def fitted_to(recipe: Recipe, width: int, streams: Iterable[Stream]) -> Recipe:
    """Add the channels' names to an older recipe, if its `width` shows that a counter or a clock was one."""
    if not recipe.is_signal or recipe.channels or recipe.keypoints:
        return recipe
    for stream in (each for each in streams if each.path.suffix.lower() in TABLE_SUFFIXES):
        with contextlib.suppress(KinesicError, OSError), open_table(stream.path, stream.rate) as table:
            return replace(recipe, channels=table.names_for(width))
    return recipe


def is_newly_timed(path: Path) -> bool:
    """Tell whether a table states its times in a way that kinesic 1.0 did not read."""
    with contextlib.suppress(KinesicError, OSError):
        if path.suffix.lower() in TABLE_SUFFIXES:
            with open_table(path) as table:
                named = any(each.is_named_time for each in table.columns)
                return table.states_times and (bool(table.header.units) or not named)
    return False


def lacks_times(path: Path) -> bool:
    """Tell whether a signal file needs to be given a rate."""
    with contextlib.suppress(KinesicError):  # A damaged file is reported when it is read.
        if (timed := states_times(path)) is not None:
            return not timed
        if path.suffix.lower() in ARRAY_SUFFIXES:
            return not has_clock(path)
        with open_table(path) as table:
            return not table.states_times
    return False


def usual_channels(streams: Sequence[Stream]) -> tuple[str, ...] | None:
    """Return the channel names that most of these signals' headers have, in the first one's order."""
    files, headers = list({stream.path: stream.rate for stream in streams}.items()), []
    for path, rate in files[:: len(files) // MAX_VOTING_FILES + 1]:
        if path.suffix.lower() not in ARRAY_SUFFIXES:
            # A damaged file is reported when it is read.
            with contextlib.suppress(KinesicError, OSError), open_table(path, rate) as table:
                headers.append([each.name for each in table.channels if not table.header.is_numbered])
    usual = statistics.multimode(frozenset(names) for names in headers if names)[:1]
    return next((tuple(names) for names in headers if frozenset(names) in usual), None)

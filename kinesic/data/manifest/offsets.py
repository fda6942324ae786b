"""Lines up the signals of a recording whose time stamps come from one clock."""

from collections.abc import Callable
from dataclasses import replace

from kinesic.data.signals.holes import MIN_HOLE_SECONDS
from kinesic.data.signals.reader import STAMPED_SUFFIXES
from kinesic.data.tables.clocks import EPOCH_SECONDS, Clock
from kinesic.data.types import Stream
from kinesic.guesses import report_guess


def lined_up(streams: dict[str, Stream], clock_of: Callable[[Stream], Clock | None]) -> dict[str, Stream]:
    """Align each signal that has no offset with the first other signal whose time stamps overlap its own.

    Time stamps that do not overlap are taken to come from clocks that were not synchronised.
    """
    stamped = [name for name, each in streams.items() if each.path.suffix.lower() in STAMPED_SUFFIXES]
    if len(stamped) < 2:
        return streams
    streams, first = dict(streams), next(iter(streams))
    placed: list[tuple[Clock, float]] = []
    for name in sorted(stamped, key=lambda name: name != first and streams[name].offset is None):
        stream = streams[name]
        if not (clock := clock_of(stream)):
            continue
        start = clock.start if stream.offset is None else stream.offset
        for other, other_start in placed if stream.offset is None else ():
            if _counts_from_zero(clock) and _counts_from_zero(other):
                continue
            if -clock.length < (lag := clock.first - other.first) < other.length:
                if (start := round(other_start + lag, 6)) != round(clock.start, 6):
                    streams[name] = replace(stream, lined_up=start)
                    report_guess(stream.path, "signals whose stamps overlap are taken to share a clock")
                break
            if min(clock.first, other.first) > EPOCH_SECONDS[0]:
                fix = "If they do not, give a column <stream>_offset"
                report_guess(stream.path, f"signals whose dates lie apart are taken to start together. {fix}")
        placed.append((clock, start))
    return streams


def _counts_from_zero(clock: Clock) -> bool:
    """Tell whether a signal's time stamps already count seconds from the start of the recording."""
    return abs(clock.first - clock.start) < MIN_HOLE_SECONDS

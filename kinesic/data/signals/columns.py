"""Tells a table's channels from its clocks, counters and notes, by their names and their first values."""

import contextlib
import itertools
import math
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from kinesic.data.signals.headers import SignalHeader
from kinesic.data.tables.clocks import (
    DATE_TIME,
    SECONDS_PER_UNIT,
    epoch_tick,
    is_time_name,
    tick_at,
    unwrapped,
    usual_step,
)
from kinesic.data.tables.numbers import Numbers
from kinesic.data.tables.samples import GAPS, UNIT, is_number, parse_cell, quick_parser
from kinesic.data.tables.sheets import HEAD_ROWS
from kinesic.data.tables.table import column_name
from kinesic.data.types import runs_of

# A `ramp` rises as steadily as a clock, but has no name or date to prove that it is one. A `note` is text.
Role = Literal["channel", "clock", "ramp", "counter", "note"]

# Fewer values than this can rise steadily by chance.
MIN_RAMP_VALUES = 10
# A column that falls in more than this share of its steps is no clock, and does not count upwards.
NOISY = 0.2
# Equally long runs of a number prove a counter if the odds against their being chance are this high.
PACKET_ODDS = 100
# These may hold numbers, but as channels they would tell the model the answer.
NOTES = re.compile(r"labels?|class|subject")
COUNTERS = re.compile(r"|frame(_id|_idx|_index|_number)?|unnamed_0")
# These are counters only if they count: a glove has an index finger.
MAYBE_COUNTERS = ("index", "sample", "id")
_PREFIX = r"((field|header|sys(tem)?|local|device|host|sensor|gps|utc|unix|sample|packet|frame|sub)_?)*"
_NUMBER = r"(count|cnt|index|idx|id|no|nr|num|number)"
_COUNTER = re.compile(rf"{_PREFIX}(counter|packet|frame|n?_?seq(uence)?)(_?{_NUMBER})?")
_PARTLY_COUNTER = re.compile(r"(^|_)(packets?|pkt|n?seq(uence)?|frames?)(_|\d|$)")
_MAYBE_COUNTER = re.compile(rf"(^|_)(counter|samples?|rows?|{_NUMBER})(_n)?$|^(n|counter_.*)$")
_DATE = re.compile(r"\d+([-./])\d+\1\d")
_CLOCK = (
    r"(time_?)?stamps?|(date|up)?time|date|epoch|unix|utc|clock|elapsed|ts|ticks?|millis|micros"
    r"|zeit|temps|tiempo|tempo|tijd|czas|aika|zaman|время|时间|時間|시간"
)
# The parts of a date or a time, none of which is a clock by itself.
_CLOCK_PART = re.compile(
    rf"{_PREFIX}(stamp_)?(date|year|month|day|hours?|minute|second|millisecond|n(ano)?_?secs?|nano)|utc_valid"
)
_WHOLLY_CLOCK = re.compile(rf"{_PREFIX}(({_CLOCK})_?)+(fine|coarse|{'|'.join(SECONDS_PER_UNIT)})?")
_PARTLY_CLOCK = re.compile(rf"(^|_)({_CLOCK}|sec(ond)?s)(_|\d|$)|time(stamp|[mun]s$)")
_BRACKETED = re.compile(r"[(\[](.*)[)\]]$")
# A column with such a name is a measurement, however steadily it rises.
_MEASURED = re.compile(
    r"(^|_)([a-z]?[xyzw]|ch(an(nel)?)?|value|signal|sensor|roll|pitch|yaw|steps?|thumb|middle|ring|pinky|little"
    r"|(acc|gyr|mag|quat|e[cemo]g|ang|pos|dist|vel|speed|force|press|temp(?![os])|flex|volt|batt|enc|odo|alt|height"
    r"|depth|rot|load|level|heading)[a-z]*)\d*(_|$)"
)


@dataclass(eq=False)
class SignalColumn:
    """One column of a table.

    Attributes:
        typed: Its name as the file spells it, with any unit from the row below.
        values: Its first numbers, without gaps.
        dated: Its cells are dates or times of day, and so its values are seconds.
    """

    index: int
    name: str
    typed: str
    role: Role = "channel"
    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    dated: bool = False

    @property
    def is_named_time(self) -> bool:
        """A lone `t` counts only in first place: further on, it may be a temperature."""
        return is_time_name(self.name) and (self.name != "t" or not self.index)

    @property
    def is_named_counter(self) -> bool:
        """Whether its name alone shows that it is a counter, or a part of a date."""
        return any(each.fullmatch(self.name) for each in (COUNTERS, _COUNTER, _CLOCK_PART))

    @property
    def is_named_measurement(self) -> bool:
        return bool(_MEASURED.search(self.words) or UNIT.fullmatch(self.unit))

    @cached_property
    def words(self) -> str:
        """Its name, with underscores between the words of camelCase too."""
        return column_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", self.typed))

    @property
    def unit(self) -> str:
        return match[1] if (match := _BRACKETED.search(self.typed)) else ""

    @cached_property
    def trend(self) -> tuple[float, float]:
        """The share of its steps that rise, and the share that fall."""
        steps = self.values[1:] - self.values[:-1]
        count = max(1, len(steps))
        return int(np.count_nonzero(steps > 0)) / count, int(np.count_nonzero(steps < 0)) / count

    @property
    def is_doubtful(self) -> bool:
        """Whether more rows could change its role, since only its values tell it."""
        if self.role == "note" or self.is_named_time or self.is_named_counter:
            return False
        if self.role == "channel":  # Whole numbers that seldom change may yet count packets.
            return sum(self.trend) < 0.25 and not (self.is_named_measurement or (self.values % 1).any())
        return not ((self.dated or epoch_tick(self.values)) and usual_step(self.values))

    @property
    def was_never_a_channel(self) -> bool:
        """Whether it has one of the few names that every release has left out of the channels."""
        return self.is_named_time or bool(COUNTERS.fullmatch(self.name)) or self.name in MAYBE_COUNTERS


def columns_of(
    header: SignalHeader,
    samples: Sequence[Sequence[str]],
    numbers: Numbers,
    rate: float | None,
    channels: Container[int] = (),
) -> list[SignalColumn]:
    """Give each column its role, going by some samples. The indices in `channels` are settled already."""
    columns: list[SignalColumn] = []
    clocks: list[SignalColumn] = []
    leading = True
    below = itertools.zip_longest(*samples, fillvalue="")
    for index, typed in enumerate(header.names):
        cells = next(below, ("",))
        unit = header.units.get(index, "").strip("()[]")
        name = typed if header.is_numbered else column_name(typed)
        columns.append(column := SignalColumn(index, name, f"{typed} ({unit})" if unit else typed))
        if index not in channels:
            numeric = _read_values(column, cells, numbers)
            column.role = _role(column, clocks, rate, leading=leading and not clocks) if numeric else "note"
        clocks += [column] if column.role == "clock" else []
        leading &= column.role != "channel"
    if leading:  # No channel is left, so some of the supposed counters must be measurements.
        doubtful = [c for c in columns if c.role in ("ramp", "counter") and not c.is_named_counter]
        for column in [each for each in doubtful if not _MAYBE_COUNTER.search(each.name)] or doubtful:
            column.role = "channel"
    return columns


def is_newest_first(columns: Sequence[SignalColumn]) -> bool:
    """Tell whether a table's clocks run backwards. Rows that share a stamp could be in either order."""
    trends = [
        each.trend
        for each in columns
        if each.role == "clock"
        or (each.trend[1] > 0.5 and (_WHOLLY_CLOCK.fullmatch(each.name) or epoch_tick(each.values[::-1])))
    ]
    backwards = any(falls > 0.6 and rises < 0.05 for rises, falls in trends)
    return backwards and not any(rises > falls for rises, falls in trends)


def sample_numbers(values: np.ndarray) -> np.ndarray | None:
    """Return each sample's number from 0 if these values are a counter, which may restart or skip."""
    steps = np.diff(values)
    if not len(steps) or (values % 1 != 0).any():
        return None
    # A counter that wraps at a power of two shows how many were lost there. Others restart with each trial.
    size, back = int(np.ptp(values)) + 1, steps < 0
    steps[back] = steps[back] + size if size.bit_count() == 1 else 1
    if not steps.all() or (steps == 1).mean() < 0.8 or steps.mean() > 10:
        return None
    return np.r_[0, steps.cumsum()].astype(np.int64)


def _read_values(column: SignalColumn, cells: Sequence[str], numbers: Numbers) -> bool:
    """Fill in a column's values, and tell whether it holds numbers, and not words, dates or labels."""
    try:
        values = list(map(quick_parser(numbers), cells))
    except ValueError:
        filled, values = [cell for cell in cells if cell.lower() not in GAPS], []
        column.dated = any(":" in cell or DATE_TIME.fullmatch(cell) for cell in filled[:3])
        for cell in filled:
            with contextlib.suppress(ValueError):
                values.append(parse_cell(cell, numbers, is_time=True))
        if filled and not values and not column.is_named_time:
            # Numbers that cannot be parsed are a channel's, and are reported when it is read.
            return any(is_number(cell) and not _DATE.match(cell) for cell in filled)
    column.values = np.array(values if math.isfinite(sum(values)) else list(filter(math.isfinite, values)))
    return not NOTES.fullmatch(column.name)


def _role(column: SignalColumn, clocks: list[SignalColumn], rate: float | None, *, leading: bool) -> Role:
    """Go by the name where that is sure, and else by what the name and the values say together.

    Args:
        clocks: Those to its left.
        leading: No channel or clock stands to its left.
    """
    name, values = column.name, column.values
    # Only in seconds is Unix time small enough to be a measurement instead.
    if column.is_named_time or ((epoch := epoch_tick(values)) and epoch < 1):
        return "clock"
    rises, falls = column.trend
    if column.is_named_counter and not (column.dated or epoch):
        measures = _CLOCK_PART.fullmatch(name) and falls > NOISY and (values % 1).any()  # As `second` may.
        return "channel" if measures else "counter"
    if falls > NOISY:
        counts_down = len(values) >= MIN_RAMP_VALUES and falls > 0.8 and sample_numbers(-values) is not None
        counts_down = counts_down or (rises < NOISY / 2 and _counts_packets(values))
        return "counter" if counts_down and not (_MEASURED.search(name) or "(" in column.typed) else "channel"
    if _is_clock(column, is_unix_time=bool(epoch)):
        return "clock"
    if _is_counter(column):
        return "counter"
    if column.is_named_measurement or len(values) < MIN_RAMP_VALUES or rises < 0.8:
        return "channel"
    periods = filter(None, [rate and 1 / rate, *(usual_step(each.values) for each in clocks)])
    keeps_time = any(
        abs(math.remainder(math.log10(each / usual_step(values)), 3)) < 0.005 for each in periods
    )
    leading = leading and (not rate or bool(tick_at(rate, values)))
    may_tick = leading or keeps_time or not (values % 1).any()
    return "ramp" if may_tick and _is_steady(unwrapped(values)) else "channel"


def _is_clock(column: SignalColumn, *, is_unix_time: bool) -> bool:
    name, (rises, falls) = column.name, column.trend
    if column.dated or (_WHOLLY_CLOCK.fullmatch(name) and (rises or name not in ("ts", "tempo"))):
        return True
    timelike = _PARTLY_CLOCK.search(column.words) or (
        column.unit in SECONDS_PER_UNIT and column.unit != "min"
    )
    if is_unix_time and not falls and (timelike or rises or not column.is_named_measurement):
        return True
    return bool(timelike and rises >= 0.4 and (np.diff(unwrapped(column.values)) < 0).mean() < 0.02)


def _is_counter(column: SignalColumn) -> bool:
    values, (rises, falls) = column.values, column.trend
    if (values % 1).any():
        return False
    is_long, measured = len(values) >= MIN_RAMP_VALUES, column.is_named_measurement
    counts = sample_numbers(values) is not None and (np.ptp(values) >= 7 or (not falls and values[0] < 2))
    if _PARTLY_COUNTER.search(column.words) and is_long and rises > max(0.04, 5 * falls):
        return True
    if _MAYBE_COUNTER.search(column.words) and (counts or (is_long and rises == 1 and not measured)):
        return True
    return not measured and ((counts and is_long and rises >= 0.8) or _counts_packets(values))


def _counts_packets(values: np.ndarray) -> bool:
    """Tell whether values count up or down, and repeat each number in equally many rows."""
    starts, stops = runs_of(values)
    numbers, lengths = values[starts], stops - starts
    if len(numbers) < 4 or (size := lengths.max()) < 2 or (lengths[1:-1] == size).mean() < 0.8:
        return False
    # A packet may also go by the number of its first sample.
    if (values % 1).any() or not (step := np.median(np.diff(numbers))):
        return False
    falls = (np.diff(numbers := numbers // step) < 0).mean()
    # The first and the last run may be partial. Each other one matches by chance about once in `size` times.
    is_unlikely = len(numbers) - 3 >= math.log(PACKET_ODDS, size)
    proven = is_unlikely and (not falls or (np.ptp(numbers) >= 7 and falls < NOISY))
    return bool(proven) and sample_numbers(numbers) is not None


def _is_steady(values: np.ndarray) -> bool:
    """Tell whether values rise as a clock does. It may jitter or skip, unless there are only a few."""
    steps = np.diff(values) / usual_step(values)
    if len(values) < HEAD_ROWS:
        return bool((abs(steps - 1) < 0.05).all())
    drift = abs((steps - steps.mean()).cumsum()).max()
    return bool((steps > 0).all() and ((abs(steps - 1) < 0.1).mean() > 0.9 or drift < 2))

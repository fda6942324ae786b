"""Tells a table's channels from its clocks, counters and notes, by their names and their first values."""

import contextlib
import math
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from kinesic.data.signals.headers import Header
from kinesic.data.tables.clocks import (
    DATE_TIME,
    SECONDS_PER_UNIT,
    epoch_tick,
    is_time_name,
    unwrapped,
    usual_step,
)
from kinesic.data.tables.numbers import Numbers
from kinesic.data.tables.samples import GAPS, TRUTHS, is_number, parse_cell, quick_parser
from kinesic.data.tables.table import column_name

# `ramp` rises as steadily as a clock, but has no name or date to prove that it is one.
Role = Literal["channel", "clock", "ramp", "counter", "note"]

# Fewer values than this can rise steadily by chance.
MIN_RAMP_VALUES = 10
# Labels would give the answer away.
NOTES = re.compile(r"labels?|class|subject")
COUNTERS = re.compile(r"|frame(_id|_idx|_index|_number)?|unnamed_0")
# These are counters only if they count: a glove has an index finger.
MAYBE_COUNTERS = ("index", "sample", "id")
_OWNER = r"((field|header|sys(tem)?|local|device|host|sensor|gps|utc|unix|sample|packet|frame|sub)_?)*"
_NUMBER = r"(count|cnt|index|idx|id|no|nr|num|number)"
_COUNTER = re.compile(rf"{_OWNER}(counter|packet|frame|n?_?seq(uence)?)(_?{_NUMBER})?")
_MAYBE_COUNTER = re.compile(rf"{_OWNER}(samples?|rows?|n|{_NUMBER})")
_CLOCK = (
    r"(time_?)?stamps?|(date|up)?time|date|epoch|unix|utc|clock|elapsed|ts|ticks?|millis|micros"
    r"|zeit|temps|tiempo|tempo|tijd"
)
# One of these alone does not tell the time.
_CLOCK_PART = re.compile(
    rf"{_OWNER}(stamp_)?(date|year|month|day|hours?|minute|second|millisecond|n(ano)?_?secs?|nano)|utc_valid"
)
_WHOLLY_CLOCK = re.compile(rf"{_OWNER}(({_CLOCK})_?)+(fine|coarse|{'|'.join(SECONDS_PER_UNIT)})?")
_PARTLY_CLOCK = re.compile(rf"(^|_)({_CLOCK}|sec(ond)?s)(_|\d|$)|time(stamp|[mun]s$)")
_TIME_UNIT = re.compile(r"[(\[]([mµμun]?s|sec|seconds)[)\]]$")
# What is named like a measurement is one, however steadily it rises.
_MEASURED = re.compile(
    r"(^|_)([a-z]?[xyzw]|ch(an(nel)?)?|value|signal|sensor|roll|pitch|yaw|steps?|thumb|middle|ring|pinky|little"
    r"|(acc|gyr|mag|quat|e[cemo]g|ang|pos|dist|vel|speed|force|press|temp(?![os])|flex|volt|batt|enc|odo|alt|height"
    r"|depth|rot|load|level|heading)[a-z]*)\d*(_|$)"
)


@dataclass
class Column:
    """One column of a table.

    Attributes:
        typed: Its name as the file spells it, with any unit from the row below.
        values: Its first numbers, without gaps, unless it is plainly a channel.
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
    def is_named(self) -> bool:
        """Whether its name alone shows that it is a counter, or a part of a date."""
        return any(each.fullmatch(self.name) for each in (COUNTERS, _COUNTER, _CLOCK_PART))

    @property
    def is_plain(self) -> bool:
        """Whether it has one of the few names that every release has left out of the channels."""
        return self.is_named_time or bool(COUNTERS.fullmatch(self.name)) or self.name in MAYBE_COUNTERS


def columns_of(header: Header, samples: Sequence[list[str]], numbers: Numbers) -> list[Column]:
    """Give each column its role. Most are seen to be channels from their first few values."""
    columns: list[Column] = []
    numbered, leading = header.names[0] == "column 1", True
    for index, typed in enumerate(header.names):
        unit = header.units.get(index, "").strip("()[]")
        column = Column(
            index, typed if numbered else column_name(typed), f"{typed} ({unit})" if unit else typed
        )
        cells = [row[index] for row in samples if index < len(row)]
        column.role = _role(column, cells, numbers, columns, leading=leading)
        leading &= column.role != "channel"
        columns.append(column)
    if leading:  # A table is there for its channels, so not all of it can be clocks and counters.
        for column in columns:
            if (
                column.role in ("ramp", "counter")
                and not column.is_named
                and (column.index or len(columns) == 1)
            ):
                column.role = "channel"
    return columns


def counted(values: np.ndarray) -> np.ndarray | None:
    """Return the samples' numbers from 0, if these values count them. They may wrap, and skip lost ones."""
    steps = np.diff(values)
    if not len(steps) or (values % 1 != 0).any():
        return None
    steps[steps < 0] += np.ptp(values) + 1
    if not steps.all() or (steps == 1).mean() < 0.8 or steps.mean() > 10:
        return None
    return np.r_[0, steps.cumsum()].astype(np.int64)


def _role(column: Column, cells: list[str], numbers: Numbers, before: list[Column], *, leading: bool) -> Role:
    name = column.name
    try:
        values = list(map(quick_parser(numbers), cells))
    except ValueError:
        filled = [cell for cell in cells if cell.lower() not in GAPS]
        if (
            filled
            and not column.is_named_time
            and not any(is_number(c) or c.lower() in TRUTHS for c in filled)
        ):
            return "note"
        column.dated = any(":" in cell or DATE_TIME.fullmatch(cell) for cell in filled[:3])
        values = []
        for cell in filled:
            with contextlib.suppress(ValueError):
                values.append(parse_cell(cell, numbers, is_time=True))
        if filled and not values and not column.is_named_time:
            return "note" if re.match(r"\d+([-./])\d+\1\d", filled[0]) else "channel"
    if NOTES.fullmatch(name):
        return "note"
    values = list(filter(math.isfinite, values))
    steps = max(1, len(values) - 1)
    rises, falls = (sum(map(compare, values, values[1:])) / steps for compare in (operator.lt, operator.gt))
    column.values = own = np.array(values)
    if column.is_named_time:
        return "clock"
    if column.is_named and not column.dated:
        return "counter"
    if falls > 0.2:
        return "channel"
    if column.dated or (_WHOLLY_CLOCK.fullmatch(name) and (rises or name not in ("ts", "tempo"))):
        return "clock"
    words = column_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", column.typed))
    timelike, measured = (
        _PARTLY_CLOCK.search(words) or _TIME_UNIT.search(column.typed),
        _MEASURED.search(words),
    )
    if epoch_tick(own) and not falls and (timelike or (rises and not measured)):
        return "clock"
    if rises < 0.4:
        return "channel"
    if timelike and (np.diff(unwrapped(own)) < 0).mean() < 0.02:
        return "clock"
    is_long, counts = len(own) >= MIN_RAMP_VALUES, counted(own) is not None
    whole = not (own % 1).any()
    if _MAYBE_COUNTER.fullmatch(name) and (
        (counts and (is_long or own[0] < 2)) or (is_long and whole and rises == 1)
    ):
        return "counter"
    if measured or not is_long or column.typed.endswith((")", "]")):
        return "channel"
    if counts:
        return "counter"
    step = usual_step(own)
    steady = np.diff(unwrapped(own)) / step
    if (steady <= 0).any() or (abs(steady - 1) > 0.25).mean() > 0.1:
        return "channel"
    paces = (usual_step(each.values) / step for each in before if each.role == "clock")
    keeps_time = any(abs(math.remainder(math.log10(pace), 3)) < 0.005 for pace in paces if pace)
    return (
        "ramp"
        if whole or keeps_time or (leading and not any(c.role == "clock" for c in before))
        else "channel"
    )

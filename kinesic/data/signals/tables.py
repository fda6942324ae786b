"""Reads a table of samples, with or without a header and a time column."""

import array
import datetime
import itertools
import logging
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from kinesic.data.signals.headers import (
    GAPS,
    SECONDS_PER_UNIT,
    TRUTHS,
    open_samples,
    time_column,
    time_unit,
    unnamed_columns,
)
from kinesic.data.tables.numbers import Numbers
from kinesic.data.tables.sheets import Row, trimmed
from kinesic.errors import KinesicError, raise_faults

log = logging.getLogger(__name__)

MAX_VALUES = 500_000_000


def in_seconds(path: Path, name: str, times: np.ndarray) -> np.ndarray:
    """Turn the values of the time column `name` into seconds from the first."""
    unit = time_unit(name)
    times = (times - times[:1]).astype(float)
    if not unit and len(times) > 1 and (step := np.median(np.diff(times))) >= 2:
        raise KinesicError(
            f"{path}: {name!r} rises by {step:g} a sample, which may not be seconds. "
            "Put the unit in its name: time_s, time_ms, time_us or time_ns."
        )
    return times * SECONDS_PER_UNIT[unit or "s"]


def table_layout(path: Path) -> tuple[bool, list[str]]:
    """Return whether a table has a time column, and the names of its channels if it has a header."""
    with open_samples(path) as (names, _, _):
        clock = time_column(names)
        channels = [name for index, name in enumerate(names) if name and index != clock]
        return clock is not None, [] if names == unnamed_columns(len(names)) else channels


def read_signal_table(path: Path) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
    """Return a table's times in seconds (None if it has none), its values, and each sample's line.

    The values are time × channel, with NaN in the gaps.
    """
    with open_samples(path) as (names, numbers, rows):
        clock = time_column(names)
        table, lines = _parse(path, rows, names, numbers)
    if clock is None:
        return None, table, lines
    name, clock = names[clock], sum(map(bool, names[:clock]))
    filled = ~np.isnan(table).all(axis=1)
    table, lines = table[filled], lines[filled]
    timeless = lines[~np.isfinite(table[:, clock])]
    raise_faults(f"{path} cannot be used", [f"{path}, line {line}: there is no time" for line in timeless])
    return in_seconds(path, name, table[:, clock]), np.delete(table, clock, axis=1), lines


def _value(cell: str, numbers: Numbers, is_time: bool) -> float:
    cell = cell.strip()
    if cell.lower() in GAPS or cell.lower() in TRUTHS:
        return TRUTHS.get(cell.lower(), math.nan)
    if is_time and cell[4:5] == "-" and cell[:4].isdigit():
        moment = datetime.datetime.fromisoformat(cell)
        return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
    return numbers.seconds(cell) if is_time else numbers.number(cell)


def _comma_float(cell: str) -> float:
    return float(cell.replace(".", "?").replace(",", "."))


def _parse(
    path: Path, rows: Iterator[Row], names: list[str], numbers: Numbers
) -> tuple[np.ndarray, np.ndarray]:
    """Parse the named columns, trying `float` on a whole row before the slow and thorough way."""
    quick: Callable[[str], float] = _comma_float if numbers.decimal_marks == {","} else float
    wanted = [bool(name) for name in names]
    width, channels, clock = len(names), sum(wanted), time_column(names)
    padded = path.suffix.lower() == ".xlsx"
    values, lines = array.array("d"), array.array("q")
    faults: list[str] = []
    empty: list[Row] = []
    for line, cells in rows:
        if len(faults) > 200:
            break
        if len(values) > MAX_VALUES:
            raise KinesicError(f"{path} has over {MAX_VALUES:,} values, the limit. Split it up.")
        if not (cells and cells[0].strip()) and not "".join(cells).strip():
            empty.append((line, cells))
            continue
        if empty:
            gaps = _gap_lines(path, empty, width, started=bool(lines)) if clock is None else []
            values.extend(itertools.repeat(math.nan, channels * len(gaps)))
            lines.extend(gaps)
            empty = []
        if len(cells) != width:
            if len(trimmed(cells)) > width or (len(cells) < width and not padded):
                faults.append(f"{path}, line {line}: {len(cells)} cells, but the table has {width} columns")
                continue
            cells = cells[:width] + [""] * (width - len(cells))
        try:
            sample = list(map(quick, itertools.compress(cells, wanted)))
        except ValueError:
            sample = []
            for index in itertools.compress(range(width), wanted):
                try:
                    sample.append(_value(cells[index], numbers, index == clock))
                except ValueError as error:
                    faults.append(f"{path}, line {line}: {names[index]} {error}")
        values.fromlist(sample)
        lines.append(line)
    raise_faults(f"{path} is not a table of numbers", faults)
    return np.frombuffer(values).reshape(len(lines), channels), np.frombuffer(lines, np.int64)


def _gap_lines(path: Path, empty: list[Row], width: int, *, started: bool) -> list[int]:
    """Pick the empty rows that are missing samples. Without a clock, dropping one shifts all that follow."""
    blank = [line for line, cells in empty if not cells]
    if blank and started and (width == 1 or path.suffix.lower() == ".xlsx"):
        raise KinesicError(
            f"{path}, line {blank[0]}: an empty row may or may not be a missing sample. "
            "Delete it, or write NaN in it."
        )
    gaps = [line for line, cells in empty if len(cells) >= width]
    if gaps:
        log.info("%s, line %d: a row of empty cells counts as a missing sample.", path, gaps[0])
    return gaps

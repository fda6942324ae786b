"""Reads a table of samples, with or without a header and a time column."""

import array
import contextlib
import datetime
import itertools
import logging
import math
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from kinesic.data.tables.numbers import Numbers
from kinesic.data.tables.sheets import HEAD_ROWS, Row, open_rows, trimmed
from kinesic.data.tables.table import TITLE_GUESS, column_name
from kinesic.errors import KinesicError, listing, raise_faults
from kinesic.guesses import report_guess

log = logging.getLogger(__name__)

MAX_SIGNAL_TABLE_BYTES = 1 << 30
MAX_VALUES = 500_000_000
GAPS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-"})
# Counters say nothing of a gesture, and labels would give the answer away.
NOT_CHANNELS = re.compile(r"|frame(_id|_idx|_index|_number)?|unnamed_0|labels?|class|subject")
# These are counters only if they count: a glove has an index finger.
MAYBE_COUNTERS = ("index", "sample", "id")
SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "µs", "μs", "micros", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nanos", "nanoseconds"), 1e-9),
    **dict.fromkeys(("min", "minutes"), 60.0),
}
TRUTHS = {"true": 1.0, "false": 0.0}
_NUMERIC = re.compile(r"[-+−]?(inf|[.,]?[0-9][-+0-9.,:eETZ ]*)")
_TIME = re.compile(
    rf"(?:t|times?|time_?stamps?|datetime|elapsed(?:_time)?)(?:_?({'|'.join(SECONDS_PER_UNIT)}))?"
    r"|(seconds|milliseconds|millis|ms)"
)


def open_signal_rows(path: Path) -> contextlib.AbstractContextManager[tuple[str, Iterator[Row]]]:
    """Open a table that may be huge, without reading it through."""
    return open_rows(path, max_bytes=MAX_SIGNAL_TABLE_BYTES, delimiters="\t;, ", sample_bytes=1 << 16)


def time_unit(name: str) -> str | None:
    """Return the unit in the name of a time column, "" if it names none, or None for any other column."""
    match = _TIME.fullmatch(column_name(name))
    return (match[1] or match[2] or "") if match else None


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
    with _open_samples(path) as (names, _, _):
        return _time_column(names) is not None, _channel_names(names)


def read_signal_table(
    path: Path, channels: Sequence[str] | None
) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
    """Return a table's times in seconds (None if it has none), its values, and each sample's line.

    The values are time × channel, with NaN in the gaps. Under a header, they are `channels` in that order.
    """
    with _open_samples(path) as (names, numbers, rows):
        table, lines = parse_samples(path, rows, names, numbers)
    clock, times = _time_column(names), None
    if clock is not None:
        column = sum(map(bool, names[:clock]))
        filled = ~np.isnan(table).all(axis=1)
        table, lines = table[filled], lines[filled]
        faults = [f"{path}, line {line}: there is no time" for line in lines[~np.isfinite(table[:, column])]]
        raise_faults(f"{path} cannot be used", faults)
        times, table = in_seconds(path, names[clock], table[:, column]), np.delete(table, column, axis=1)
    present = _channel_names(names)
    if channels and present and present != list(channels):
        if any(present.count(name) != 1 or channels.count(name) != 1 for name in channels):
            raise KinesicError(
                f"{path} has the channels {listing(present)}, but {listing(channels)} are needed. "
                "Head its columns with those names, each once, in any order."
            )
        table = table[:, [present.index(name) for name in channels]]
    return times, table, lines


def _channel_names(names: list[str]) -> list[str]:
    """Return the names besides the clock's, or none for a table without a header."""
    clock = _time_column(names)
    return [] if names[0] == "column 1" else [name for i, name in enumerate(names) if name and i != clock]


def _is_time(name: str) -> bool:
    return time_unit(name) is not None and name != "t"


def _time_column(names: list[str]) -> int | None:
    """Find the clock. A lone `t` counts only in first place: further on, it may be a temperature."""
    timed = (index for index, name in enumerate(names) if _is_time(name))
    return next(timed, 0 if names[0] == "t" else None)


@contextlib.contextmanager
def _open_samples(path: Path) -> Iterator[tuple[list[str], Numbers, Iterator[Row]]]:
    """Yield the column names ("" for a column to leave out), a parser, and the rows of samples."""
    with open_signal_rows(path) as (delimiter, rows):
        head = list(itertools.islice(rows, HEAD_ROWS))
        cells = [[cell.strip() for cell in row] for _, row in head]
        first = next((index for index, row in enumerate(cells) if _is_sample(row)), None)
        if first is None:
            raise KinesicError(f"{path} has no row of numbers in its first {HEAD_ROWS} lines.")
        first += _numbers_columns(cells[first], cells[first + 1 :])
        # Samples that are all gaps may come before the first number, and they take up time too.
        while first and all(cell.lower() in GAPS for cell in cells[first - 1]):
            first -= 1
        header, samples = trimmed(cells[first - 1]) if first else [], cells[first:]
        width = max(len(trimmed(row)) for row in samples)
        if header[:1] == ["#"] and delimiter == " ":
            header = header[1:]
        whole = all(cell.lstrip("-").isdigit() for row in samples for cell in row)
        if len(header) == 1 and width == 2 and delimiter == "," and whole:
            raise KinesicError(
                f"{path}: one name stands above pairs of whole numbers, which may be decimal commas. "
                "Name both columns, or use decimal points."
            )
        if len(header) > 1 or width == 1 == len(header):
            names, title = _names(path, header, samples), cells[: first - 1]
        else:
            names, title = [f"column {index + 1}" for index in range(width)], cells[:first]
            first += next(index for index, row in enumerate(samples) if any(row))
        if any(map(any, title)):
            report_guess(path, TITLE_GUESS)
        numbers = Numbers(path, samples, delimiter)
        # The parser reports decimal commas, which the process that reads all the rows could not log.
        for cell in (cell for row in samples for cell in itertools.compress(row, names) if "," in cell):
            with contextlib.suppress(ValueError):
                numbers.number(cell)
                break
        yield names, numbers, itertools.chain(head[first:], rows)


def _names(path: Path, header: list[str], samples: list[list[str]]) -> list[str]:
    """Name the channels and the clock, and blank out counters, labels, notes and further clocks."""
    names = [column_name(cell) for cell in header]
    clock = _time_column(names)
    for index, name in enumerate(names):
        cells = (row[index] for row in samples if index < len(row))
        filled = [cell for cell in cells if cell.lower() not in GAPS]
        words = filled and not any(_NUMERIC.fullmatch(cell) or cell.lower() in TRUTHS for cell in filled)
        counts = name in MAYBE_COUNTERS and _counts_up(filled)
        if index == clock:
            report_guess(path, f"the column {name!r} is taken as the clock")
        elif words or counts or _is_time(name) or NOT_CHANNELS.fullmatch(name):
            report_guess(path, f"the column {name or index + 1!r} is left out of the channels")
            names[index] = ""
    return names


def _counts_up(cells: list[str]) -> bool:
    return any(cells == [str(first + row) for row in range(len(cells))] for first in (0, 1))


def _numbers_columns(row: list[str], below: list[list[str]]) -> bool:
    """Recognise the header 0,1,2 that data frames are saved with, above a row that it does not resemble."""
    counts = [[str(first + index) for index in range(len(row))] for first in (0, 1)]
    if row == ["", *counts[0][:-1]] and len(row) > 1:
        return [cells[:1] for cells in below[:2]] == [["0"], ["1"]]
    fractional = bool(below) and all(any("." in cell or "," in cell for cell in cells) for cells in below)
    return len(row) > 2 and row in counts and fractional


def is_number(cell: str) -> bool:
    """Tell whether a cell looks like a number or a time."""
    return bool(_NUMERIC.fullmatch(cell))


def _is_sample(cells: list[str]) -> bool:
    """Tell numbers from a title or a header: at least half of a sample's filled cells are numbers."""
    numeric = [is_number(cell) for cell in cells if cell.lower() not in GAPS]
    return 2 * sum(numeric) + (numeric[:1] == [True]) > len(numeric)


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


def parse_samples(
    path: Path, rows: Iterator[Row], names: list[str], numbers: Numbers
) -> tuple[np.ndarray, np.ndarray]:
    """Parse the named columns, trying `float` on a whole row before the slow and thorough way."""
    quick: Callable[[str], float] = _comma_float if numbers.decimal_marks == {","} else float
    wanted = [bool(name) for name in names]
    width, channels, clock = len(names), sum(wanted), _time_column(names)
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

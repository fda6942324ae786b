"""Finds where the samples of a signal table begin, and what its columns hold."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from kinesic.data.tables.numbers import Numbers
from kinesic.data.tables.sheets import HEAD_ROWS, Row, open_rows, trimmed
from kinesic.data.tables.table import column_name
from kinesic.errors import KinesicError

MAX_SIGNAL_TABLE_BYTES = 1 << 30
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


def time_unit(name: str) -> str | None:
    """Return the unit in the name of a time column, "" if it names none, or None for any other column."""
    match = _TIME.fullmatch(column_name(name))
    return (match[1] or match[2] or "") if match else None


def _is_time(name: str) -> bool:
    return time_unit(name) is not None and name != "t"


def time_column(names: list[str]) -> int | None:
    """Find the clock. A lone `t` counts only in first place: further on, it may be a temperature."""
    timed = (index for index, name in enumerate(names) if _is_time(name))
    return next(timed, 0 if names[0] == "t" else None)


@contextlib.contextmanager
def open_samples(path: Path) -> Iterator[tuple[list[str], Numbers, Iterator[Row]]]:
    """Yield the column names ("" for a column to leave out), a parser, and the rows of samples."""
    with open_rows(path, max_bytes=MAX_SIGNAL_TABLE_BYTES, delimiters="\t;, ") as (delimiter, rows):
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
            names = _names(header, samples)
        else:
            names = unnamed_columns(width)
            first += next(index for index, row in enumerate(samples) if any(row))
        yield names, Numbers(samples, delimiter), itertools.chain(head[first:], rows)


def unnamed_columns(width: int) -> list[str]:
    """Return what messages call the columns of a table that has no header."""
    return [f"column {index + 1}" for index in range(width)]


def _names(header: list[str], samples: list[list[str]]) -> list[str]:
    """Name the channels and the clock, and blank out counters, labels, notes and further clocks."""
    names = [column_name(cell) for cell in header]
    clock = time_column(names)
    for index, name in enumerate(names):
        cells = (row[index] for row in samples if index < len(row))
        filled = [cell for cell in cells if cell.lower() not in GAPS]
        words = filled and not any(_NUMERIC.fullmatch(cell) or cell.lower() in TRUTHS for cell in filled)
        counts = name in MAYBE_COUNTERS and _counts_up(filled)
        if index != clock and (words or counts or _is_time(name) or NOT_CHANNELS.fullmatch(name)):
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


def _is_sample(cells: list[str]) -> bool:
    """Tell numbers from a title or a header: at least half of a sample's filled cells are numbers."""
    numeric = [bool(_NUMERIC.fullmatch(cell)) for cell in cells if cell.lower() not in GAPS]
    return 2 * sum(numeric) + (numeric[:1] == [True]) > len(numeric)

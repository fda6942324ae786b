"""Parses the rows of a table of samples or of keypoints into numbers."""

import array
import contextlib
import itertools
import logging
import math
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kinesic.data.tables.clocks import DATE_TIME, SECONDS_PER_UNIT, Clock, parse_time
from kinesic.data.tables.numbers import Numbers
from kinesic.data.tables.sheets import Row, is_workbook, open_rows, trimmed
from kinesic.errors import KinesicError, raise_faults

log = logging.getLogger(__name__)

MAX_SIGNAL_TABLE_BYTES = 1 << 30
MAX_VALUES = 500_000_000
MAX_FAULTS = 200
# Larger batches would keep the garbage collector busy.
BATCH_ROWS, BATCH_CELLS = 128, 1024
# Up to this many columns, parsing by column is faster than by row. Unusual cells are always parsed so.
NARROW = 4
GAPS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-"})
TRUTHS = {"true": 1.0, "false": 0.0}
_NUMERIC = re.compile(rf"[-+−]?(inf|[.,]?[0-9][-+0-9.,:eETZ ]*)|{DATE_TIME.pattern}")
UNIT = re.compile(
    rf"[(\[].*[)\]]|\S*[/^%°²]\S*|[\d.,]+ ?(hz|s)|{'|'.join(SECONDS_PER_UNIT)}"
    r"|[mcuµμnk]?([mgvant]|pa|ohms?|hz)|hpa|nm|n\.?mm|deg(rees?)?|rad|dps|gauss|bpm|a\.?u\.?"
    r"|(no_?)?units?|local_flux|(un)?cal|raw",
    re.I,
)


class Samples(NamedTuple):
    """A signal file's values, time × channel with NaN in the gaps, and what it says of their times.

    Attributes:
        times: In seconds from the first.
        frames: Each sample's number, which skips those that were lost.
        rate: Samples per second, if the file or the manifest states them.
        lines: Each sample's line in a table.
    """

    values: np.ndarray
    times: np.ndarray | None = None
    clock: Clock | None = None
    frames: np.ndarray | None = None
    rate: float | None = None
    lines: np.ndarray | None = None
    remarks: tuple[str, ...] = ()


def open_signal_rows(path: Path) -> contextlib.AbstractContextManager[tuple[str, Iterator[Row]]]:
    """Open a table that may be huge, without reading it through."""
    return open_rows(path, max_bytes=MAX_SIGNAL_TABLE_BYTES, delimiters="\t;, ", sample_bytes=1 << 16)


def is_number(cell: str) -> bool:
    """Tell whether a cell looks like a number or a time."""
    return bool(_NUMERIC.fullmatch(cell))


def are_units(cells: list[str], names: list[str]) -> bool:
    """Tell whether a row gives the units of the names above it. Neither has empty cells at its end."""
    filled = list(filter(None, cells))
    named = len(list(filter(None, names))) >= len(filled) and len(names) >= len(cells)
    return named and 2 * sum(bool(UNIT.fullmatch(cell)) for cell in filled) > len(filled)


def parse_cell(cell: str, numbers: Numbers, *, is_time: bool) -> float:
    """Parse a cell in the slow and thorough way. A gap is NaN."""
    cell = cell.strip()
    if cell.lower() in GAPS or cell.lower() in TRUTHS:
        return TRUTHS.get(cell.lower(), math.nan)
    return parse_time(cell, numbers) if is_time else numbers.number(cell)


def quick_parser(numbers: Numbers) -> Callable[[str], float]:
    """Return a fast parser for a table's plain numbers, which raises ValueError for any other cell."""
    if numbers.decimal_marks == {","}:
        return lambda cell: float(cell.replace(".", "?").replace(",", "."))
    return float


def parse_samples(
    path: Path, rows: Iterator[Row], names: list[str], numbers: Numbers, clocks: Mapping[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the named columns, with NaN in the gaps, and each sample's line.

    Args:
        names: One for each column. Those whose name is empty are left out.
        clocks: For each column of times, a whole number to subtract, so that a float keeps every digit.
    """
    wanted, quick = [index for index, name in enumerate(names) if name], quick_parser(numbers)
    values, lines = array.array("d"), array.array("q")
    faults: list[tuple[int, str]] = []

    def parsed(index: int, cells: tuple[str, ...], own_lines: tuple[int, ...]) -> list[float]:
        base, column = clocks.get(index, 0), []
        with contextlib.suppress(ValueError):
            return [int(cell) - base for cell in cells] if base else list(map(quick, cells))
        for line, cell in zip(own_lines, cells, strict=True):
            try:
                column.append(parse_cell(cell, numbers, is_time=index in clocks) - base)
            except ValueError as error:
                faults.append((line, f"{names[index]} {error}"))
                column.append(math.nan)
        return column

    size = min(BATCH_ROWS, max(4, BATCH_CELLS // len(names)))
    samples = _whole_rows(path, rows, len(names), faults, timed=bool(clocks))
    while len(faults) <= MAX_FAULTS and (batch := list(itertools.islice(samples, size))):
        if len(values) > MAX_VALUES:
            raise KinesicError(f"{path} has over {MAX_VALUES:,} values, the limit. Split it up.")
        own_lines, cells = zip(*batch, strict=True)
        lines.extend(own_lines)
        if len(names) > NARROW and not any(clocks.values()):
            with contextlib.suppress(ValueError):
                flat = itertools.chain.from_iterable(cells)
                named = (
                    flat if len(wanted) == len(names) else itertools.compress(flat, itertools.cycle(names))
                )
                values.fromlist(list(map(quick, named)))
                continue
        columns = list(zip(*cells, strict=True))
        block = np.array([parsed(index, columns[index], own_lines) for index in wanted], float)
        values.frombytes(block.T.tobytes())
    described = [f"{path}, line {line}: {fault}" for line, fault in sorted(faults)]
    raise_faults(f"{path} is not a table of numbers", described)
    return np.frombuffer(values).reshape(len(lines), len(wanted)), np.frombuffer(lines, np.int64)


def _whole_rows(
    path: Path, rows: Iterator[Row], width: int, faults: list[tuple[int, str]], *, timed: bool
) -> Iterator[Row]:
    """Yield the rows that are samples, each with a cell for every column."""
    padded, started = is_workbook(path), False
    empty: list[Row] = []
    for row in rows:
        line, cells = row
        if not (cells and cells[0].strip()) and not "".join(cells).strip():
            empty.append(row)
            continue
        if empty:
            if started and len(trimmed(cells)) == 1 < width and cells[0][:1].isalpha():
                raise KinesicError(
                    f"{path}, line {line}: a second table, {cells[0][:40]!r}, begins. Give each its own file."
                )
            gaps = [] if timed else _gap_lines(path, empty, width, started=started)
            yield from ((gap, [""] * width) for gap in gaps)
            empty = []
        started = True
        if len(cells) == width:
            yield row
        elif len(trimmed(cells)) <= width and (len(cells) > width or padded):
            yield line, cells[:width] + [""] * (width - len(cells))
        else:
            faults.append((line, f"{len(cells)} cells, but the table has {width} columns"))
            if len(faults) > MAX_FAULTS:
                return


def _gap_lines(path: Path, empty: list[Row], width: int, *, started: bool) -> list[int]:
    """Pick the empty rows that are missing samples. Without a clock, dropping one shifts all that follow."""
    blank = [line for line, cells in empty if not cells]
    if blank and started and (width == 1 or is_workbook(path)):
        raise KinesicError(
            f"{path}, line {blank[0]}: an empty row may or may not be a missing sample. "
            "Delete it, or write NaN in it."
        )
    gaps = [line for line, cells in empty if len(cells) >= width]
    if gaps:
        log.info("%s, line %d: a row of empty cells counts as a missing sample.", path, gaps[0])
    return gaps

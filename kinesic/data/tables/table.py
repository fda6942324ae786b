"""Reads tables as people save them, and writes tables that are safe to open in a spreadsheet."""

import functools
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kinesic.data.files import write_text
from kinesic.data.tables.numbers import PLAIN, Numbers
from kinesic.data.tables.sheets import HEAD_ROWS, HeaderScore, Row, is_workbook, open_rows, trimmed
from kinesic.errors import KinesicError, raise_faults
from kinesic.guesses import report_guess

MAX_TABLE_BYTES = 256 << 20
MAX_ROWS = 2_000_000
MAX_CELLS = 50_000_000
TITLE_GUESS = "the lines above the table are taken for a title, and left out"
TOO_MANY_CELLS = "Name every column, and quote any cell that holds the delimiter"

_IN_SECONDS = re.compile(r"^(start|end)(_time)?(_s|_secs?|_seconds)?$")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


@dataclass(frozen=True)
class Table:
    """Text cells under a header.

    Attributes:
        title: The rows above the header.
        header: The column names, as `column_name` spells them.
        typed_header: The same names as the file spells them.
        rows: One cell for each column, without surrounding spaces.
        lines: Each row's line in the file, from 1.
        numbers: Parses this table's cells as numbers or times.
    """

    path: Path
    title: list[list[str]]
    header: tuple[str, ...]
    typed_header: tuple[str, ...]
    rows: list[list[str]]
    lines: list[int]
    numbers: Numbers = field(repr=False, compare=False)

    def column(self, name: str) -> list[str]:
        """Return a column's cells, which are all empty if there is no such column."""
        if name not in self.header:
            return [""] * len(self.rows)
        index = self.header.index(name)
        return [row[index] for row in self.rows]

    def records(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield each row's line and its cells by column."""
        for line, row in zip(self.lines, self.rows, strict=True):
            yield line, dict(zip(self.header, row, strict=True))


@functools.lru_cache(maxsize=4096)
def column_name(text: str) -> str:
    """Spell a header in lower case with underscores: `Start frame` is `start_frame`, `End (s)` is `end`."""
    return _IN_SECONDS.sub(r"\1", re.sub(r"[^\w-]+", "_", text.lower()).strip("_-"))


def read_table(path: str | Path, *, expect: Collection[str] = (), sheet: int | None = None) -> Table:
    """Read a comma, semicolon or tab separated file, or the first sheet of an .xlsx workbook.

    Lines above the header, empty rows and columns without a name are left out.

    Args:
        expect: Names that the header may hold, which help to tell it from a title.
        sheet: Another sheet to read, from 0.
    """
    path = Path(path)

    def header_score(cells: list[str]) -> int:
        return len({name for cell in cells if len(cell) < 40 and (name := column_name(cell)) in expect})

    opened = open_rows(path, max_bytes=MAX_TABLE_BYTES, header_score=header_score, sheet=sheet)
    with opened as (delimiter, source):
        filled = ((line, cells) for line, cells in source if "".join(cells).strip())
        head = list(itertools.islice(filled, HEAD_ROWS))
        if not head:
            raise KinesicError(f"{path} is empty. Its first line should name the columns.")
        top = _header_index([trimmed(cells) for _, cells in head], header_score)
        typed = [_text(cell) for cell in trimmed(head[top][1])]
        rows, lines, faults = _body(path, itertools.chain(head[top + 1 :], filled), len(typed))
    if top:
        report_guess(path, TITLE_GUESS)
    names = [column_name(cell) for cell in typed]
    twice = [name for name, count in Counter(names).items() if name and count > 1]
    faults[:0] = [f"{path}, line {head[top][0]}: two columns are named {name!r}" for name in twice]
    raise_faults(f"The cells of {path} do not fit its header", faults)
    if not all(names):
        rows = [list(itertools.compress(row, names)) for row in rows]
    header, typed_header = (tuple(itertools.compress(cells, names)) for cells in (names, typed))
    title = [cells for _, cells in head[:top]]
    return Table(path, title, header, typed_header, rows, lines, Numbers(path, rows, delimiter))


def write_table(path: str | Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8 CSV atomically. None is an empty cell.

    Text that a spreadsheet would run as a formula, or that has surrounding spaces, gets a leading
    apostrophe, which `read_table` takes off again.
    """
    lines = (",".join(map(_cell, row)) + "\n" for row in itertools.chain([header], rows))
    write_text(Path(path), "".join(lines))


def guarded(text: str) -> str:
    """Return a cell's text, after an apostrophe if a spreadsheet would run it or trim it."""
    return "'" + text if _needs_guard(text) else text


def _header_index(rows: list[list[str]], header_score: HeaderScore) -> int:
    """Find the first row with known names, or else the first that is as wide as the table."""
    usual = statistics.median_high(map(len, rows))
    likely = []
    for index, row in enumerate(rows):
        score = header_score(row)
        if score >= min(2, usual):
            return index
        if len(row) >= usual or (score and len(row) > 1):
            likely.append(index)
    return likely[0]


def _body(path: Path, source: Iterable[Row], width: int) -> tuple[list[list[str]], list[int], list[str]]:
    rows, lines, faults = [], [], []
    limit = min(MAX_ROWS, MAX_CELLS // width)
    in_workbook = is_workbook(path)
    for count, (line, cells) in enumerate(source):
        if count == limit:
            raise KinesicError(f"{path} has over {limit:,} rows, the limit for {width} columns. Split it up.")
        used = len(trimmed(cells)) if len(cells) > width else len(cells)
        if used > width or (len(cells) < width and not in_workbook):
            hint = TOO_MANY_CELLS if used > width else "Keep the delimiter of an empty cell"
            faults.append(f"{path}, line {line}: {used} cells under {width} column names. {hint}")
        else:
            rows.append([_text(cell) for cell in cells[:width]] + [""] * (width - len(cells)))
            lines.append(line)
    return rows, lines, faults


def _needs_guard(text: str) -> bool:
    # `'=x` gets a further apostrophe, or reading it back would take its own off.
    text = text.lstrip("'")
    return text != text.strip() or (text.startswith(("=", "+", "-", "@")) and not PLAIN.fullmatch(text))


def _text(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _needs_guard(cell) else cell.strip()


def _cell(value: object) -> str:
    text = "" if value is None else str(value) if isinstance(value, float) else guarded(str(value))
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text

"""Turns a delimited text file or a workbook into rows of text, without interpreting them."""

import contextlib
import csv
import datetime
import itertools
import logging
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from kinesic.data.kinds import refuse_other_kind
from kinesic.data.text import open_text
from kinesic.errors import KinesicError
from kinesic.guesses import report_guess

log = logging.getLogger(__name__)

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".xlsx"})
# For any other suffix it is the comma.
USUAL_DELIMITERS = {".tsv": "\t", ".txt": "\t "}
HEAD_ROWS = 50
# Some devices describe each channel on a line of its own, above the table.
MAX_TITLE_ROWS = 400
MAX_WORKBOOK_CELLS = 20_000_000

Row = tuple[int, list[str]]
HeaderScore = Callable[[list[str]], int]


@contextlib.contextmanager
def open_rows(
    path: Path,
    *,
    max_bytes: int,
    delimiters: str = "\t;,",
    header_score: HeaderScore = lambda _: 0,
    sample_bytes: int = -1,
    sheet: int | None = None,
) -> Iterator[tuple[str, Iterator[Row]]]:
    """Yield a file's delimiter and its rows, each with its line number. A blank line has no cells.

    Args:
        delimiters: The candidates. Of those that split the first lines equally well, the earliest wins.
        header_score: Rates a row as a header. The delimiter that gives the best header wins outright.
        sample_bytes: As for `open_text`.
        sheet: Which of a workbook's visible sheets to read, from 0.
    """
    try:
        if path.suffix.lower() not in TABLE_SUFFIXES:
            refuse_other_kind(path, "a table")
        if not path.is_file():
            raise KinesicError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
        _check_size(path, path.stat().st_size, max_bytes)
        if is_workbook(path):
            yield ",", iter(_workbook_rows(path, max_bytes, sheet))
            return
        with open_text(path, newline="", sample_bytes=sample_bytes) as file:
            head = list(itertools.islice(file, HEAD_ROWS))
            if not any(line[0].isdigit() for line in head):
                head += itertools.islice(file, MAX_TITLE_ROWS)
            if head and (declared := re.fullmatch(r'"?sep=([^\w\r\n"])"?[,;\t]*\s*', head[0], re.I)):
                head[0], delimiter = "\n", declared[1]
            else:
                delimiter = _guess_delimiter(path, head, delimiters, header_score)
            yield delimiter, _text_rows(path, itertools.chain(head, file), delimiter)
    except OSError as error:
        raise KinesicError(f"{path} cannot be read: {error.strerror or error}.") from None


def is_workbook(path: Path) -> bool:
    """Tell a workbook, whose rows come without their last empty cells, from a text file."""
    return path.suffix.lower() == ".xlsx"


def trimmed(cells: list[str]) -> list[str]:
    """Return a row without the empty cells at its end."""
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def _check_size(path: Path, size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise KinesicError(f"{path} holds {size >> 20:,} MiB; the limit is {max_bytes >> 20:,}. Split it up.")


def _guess_delimiter(path: Path, head: list[str], candidates: str, header_score: HeaderScore) -> str:
    def score(delimiter: str) -> tuple[int, int]:
        rows: list[list[str]] = []
        with contextlib.suppress(csv.Error):
            rows.extend(csv.reader(head, delimiter=delimiter, skipinitialspace=True))
        split = sum(len(row) > 1 for row in rows)
        return max(map(header_score, rows), default=0), 0 if delimiter == " " and len(present) > 1 else split

    text = "".join(head)
    present = [delimiter for delimiter in candidates if delimiter in text] or [candidates[0]]
    best = max(present, key=score) if len(present) > 1 else present[0]
    if best in text and best not in USUAL_DELIMITERS.get(path.suffix.lower(), ","):
        report_guess(path, f"{best!r} is taken as the delimiter")
    return best


def _text_rows(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    # Without `strict`, one stray quote would swallow the rest of the file into a cell.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        fault = f"a quote is unmatched or a cell is huge ({error})"
        raise KinesicError(f"{path}, line {line}: {fault}.") from None


def count_sheets(path: Path) -> int:
    """Return how many visible sheets a readable table has."""
    if not is_workbook(path):
        return 1
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(file, read_only=True, keep_links=False)
        return sum(sheet.sheet_state == "visible" for sheet in book.worksheets)


def _workbook_rows(path: Path, max_bytes: int, number: int | None) -> list[Row]:
    import openpyxl

    rows, count = [], 0
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()), max_bytes)
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheet, *others = [each for each in book.worksheets if each.sheet_state == "visible"][number:]
            sheet.reset_dimensions()  # Some writers state a wrong size, which would cut the table short.
            for line, cells in enumerate(sheet.iter_rows(), 1):
                if (count := count + len(cells) + 1) > MAX_WORKBOOK_CELLS:
                    raise KinesicError(f"{path} has over {MAX_WORKBOOK_CELLS:,} cells. Save it as CSV.")
                rows.append((line, trimmed([_cell_text(cell) for cell in cells])))
    except KinesicError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise.
        raise KinesicError(f"{path} is not a readable workbook ({error}). Save it again.") from None
    if others and number is None:
        log.warning("%s has several sheets. Only the first, %r, is read.", path, sheet.title)
    return rows


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        if "s" not in cell.number_format.lower():
            # A spreadsheet takes a typed 1:30 for an hour and a half, which is seldom what was meant.
            return f"{minutes // 60:.0f}:{minutes % 60:02.0f} (hours and minutes)"
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    if isinstance(value, int | float) and not isinstance(value, bool) and value % 1 == 0:
        digits = len(cell.number_format) if set(cell.number_format) == {"0"} else 1
        return f"{int(value):0{digits}d}"
    return "" if value is None else str(value)

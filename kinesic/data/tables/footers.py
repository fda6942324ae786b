"""Leaves out what follows a table's last whole sample: a footer, and a row that was cut short."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from kinesic.data.tables.samples import GAPS, TRUTHS, is_number
from kinesic.data.tables.sheets import HEAD_ROWS, Row, is_workbook, trimmed
from kinesic.guesses import report_guess

_CUT_EXPONENT = re.compile(r"[-+]?[\d.,]+[eE][-+]?")


def without_footer(path: Path, rows: Iterator[Row]) -> Iterator[Row]:
    """Yield the rows below a header, up to the last whole sample. A footer is under `HEAD_ROWS` long."""
    tail = list(itertools.islice(rows, HEAD_ROWS))
    sample = next((cells for _, cells in tail if any(map(is_number, map(str.strip, cells)))), [])
    while batch := list(itertools.islice(rows, HEAD_ROWS)):
        tail += batch
        yield from tail[:-HEAD_ROWS]
        del tail[:-HEAD_ROWS]
    if end := _footer_start([cells for _, cells in tail], sample, ragged=is_workbook(path)):
        if any(trimmed(cells) for _, cells in tail[end:]):
            report_guess(path, "the lines below the table are taken for a footer, and left out")
        del tail[end:]
    if len(tail) > 1 and not is_workbook(path) and any(last := tail[-1][1]):
        width = max(len(trimmed(cells)) for _, cells in tail[:-1])
        if len(last) < width or _CUT_EXPONENT.fullmatch(last[-1]):
            report_guess(path, "its last row is cut short, and left out")
            tail.pop()
        else:  # At most, it lacks cells that are empty in the other rows too.
            last += [""] * (len(tail[-2][1]) - len(last))
    yield from tail


def _footer_start(rows: list[list[str]], sample: list[str], *, ragged: bool) -> int:
    """Return the index after the last row that starts like a sample, or 0 if that is in doubt."""
    # Columns of text, such as a sensor's name, may stand before the first column of numbers.
    texts = next((index for index, cell in enumerate(sample) if is_number(cell.strip())), 0)
    compared = (cells[texts:] if ragged or len(cells) >= len(sample) else cells for cells in rows)
    firsts = [next(filter(None, map(str.strip, cells)), "") for cells in compared]
    end = max((index + 1 for index, cell in enumerate(firsts) if cell and not _is_word(cell)), default=0)
    # Words among the samples are faults, or else the column holds text. Those below are then no footer.
    return 0 if any(map(_is_word, firsts[:end])) else end


def _is_word(cell: str) -> bool:
    return not (is_number(cell) or cell.lower() in GAPS or cell.lower() in TRUTHS)

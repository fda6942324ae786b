"""Finds where a table's samples begin, and reads what devices write above them: names, units and a rate."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kinesic.data.tables.clocks import EPOCH_SECONDS, is_time_name
from kinesic.data.tables.footers import without_footer
from kinesic.data.tables.numbers import Numbers
from kinesic.data.tables.samples import GAPS, are_units, is_number, parse_cell
from kinesic.data.tables.sheets import HEAD_ROWS, MAX_TITLE_ROWS, Row, trimmed
from kinesic.data.tables.table import TITLE_GUESS, column_name
from kinesic.errors import KinesicError
from kinesic.guesses import report_guess

# Fewer rows of numbers than this, above a row of words, may be part of the header.
STEADY_ROWS = 3
_HERTZ = re.compile(r"([0-9]+(?:[.,][0-9]+)?) ?Hz")
_RATE = re.compile(
    r"(?:(?:sampl(?:e|ing)|update|output|(?<!capture )frame|data)[ _]?(?:rate|freq(?:uency)?)"
    r"|^\W*(?:frequency|fs)\b|ActiGraph.* at)\W*(?:hz\W*)?(\d+(?:\.\d+)?(?:e[-+]\d+)?) ?(k?)",
    re.I | re.M,
)
_EPOCH_PERIOD = re.compile(r"Epoch Period \(hh:mm:ss\) (\d\d):(\d\d):(\d\d)")
# A prefix that names the subject or the device, and so differs between files with the same channels.
_OWNER = re.compile(r"^(?:shimmer_[0-9a-f]{4}_|[^:]+:(?=.))", re.I)


@dataclass(frozen=True)
class SignalHeader:
    """What stands above a table's samples.

    Attributes:
        names: As typed. A table without any has `column 1` and so on.
        units: From a row of them, by column.
        rates: Samples per second, by column, where the row of units gives them.
        rate: The table's samples per second, if its title gives them.
        began: The Unix time of the first sample, likewise.
    """

    names: list[str]
    units: dict[int, str] = field(default_factory=dict)
    rates: dict[int, float] = field(default_factory=dict)
    rate: float | None = None
    began: float | None = None

    @property
    def is_numbered(self) -> bool:
        return self.names[0] == "column 1"


def read_header(path: Path, rows: Iterator[Row], delimiter: str) -> tuple[SignalHeader, Iterator[Row]]:
    """Split a table's rows into its header and its samples."""
    head = take_rows(rows, HEAD_ROWS)
    if not any(_is_sample(cells) for _, cells in head[-STEADY_ROWS:]):
        head += take_rows(rows, MAX_TITLE_ROWS)
    first = _first_sample(path, [cells for _, cells in head])
    above, rows = [trimmed(cells) for _, cells in head[:first]], itertools.chain(head[first:], rows)
    samples = take_rows(rows := without_footer(path, rows), HEAD_ROWS)
    below = [cells for _, cells in samples]
    width = max(len(trimmed(cells)) for cells in below)
    numbered = [f"column {index + 1}" for index in range(width)]
    if not above and (stated := _start_and_rate(path, below[:3], delimiter)):
        return SignalHeader(numbered, began=stated[0], rate=stated[1]), itertools.chain(samples[2:], rows)
    units, rates = _pop_units(above)
    names = _names(above, delimiter)
    whole = (cell.lstrip("-").isdigit() for cells in below for cell in cells)
    if len(names) == 1 == len(above) and width == 2 and delimiter == "," and all(whole):
        raise KinesicError(
            f"{path}: one name stands above pairs of whole numbers, which may be decimal commas. "
            "Name both columns, or use decimal points."
        )
    # The last line of a title may have a few cells too, as a list of markers does.
    is_setting = bool(names) and is_number(names[-1]) and (len(names) > width or width == 2)
    is_title = len(list(filter(None, above))) > 1 and (len(names) < width or is_setting)
    if (len(names) > 1 or width == 1 == len(names)) and not is_title:
        names, title = _qualified(names, above[:-1]), above[:-1]
    else:
        names, title = numbered, above
        samples = list(itertools.dropwhile(lambda row: not any(row[1]), samples))
    if any(title):
        report_guess(path, TITLE_GUESS)
    rate = max(rates.values(), default=None) or _stated_rate(title)
    return SignalHeader(names, units, rates, rate), itertools.chain(samples, rows)


def take_rows(rows: Iterator[Row], count: int) -> list[Row]:
    """Return the next rows, without the spaces around their cells."""
    return [(line, list(map(str.strip, cells))) for line, cells in itertools.islice(rows, count)]


def _pop_units(above: list[list[str]]) -> tuple[dict[int, str], dict[int, float]]:
    """Take the rows of units off the end of a header, and return the units and the rates by column."""
    units: dict[int, str] = {}
    rates: dict[int, float] = {}
    while len(above) > 1 and are_units(above[-1], above[-2]):
        for index, cell in enumerate(above.pop()):
            if match := _HERTZ.fullmatch(cell):
                rates[index] = float(match[1].replace(",", "."))
            elif cell and not cell[0].isdigit():
                units.setdefault(index, cell)
    return units, {index: rate for index, rate in rates.items() if rate}


def _names(above: list[list[str]], delimiter: str) -> list[str]:
    """Return the last row of a header, which may be its column names."""
    names = above[-1] if above else []
    if names[:1] == ["#"] and delimiter == " ":  # As numpy.savetxt writes them.
        return names[1:]
    if names[:1] == [""] and len(above) > 1:  # A clock's name may stand a row higher, beside the markers'.
        higher = [cell if is_time_name(cell) else "" for cell in above[-2]] + [""] * len(names)
        return [name or cell for name, cell in zip(names, higher, strict=False)]
    return names


def _is_sample(cells: list[str]) -> bool:
    """Tell numbers from a title or a header: at least half of a sample's filled cells are numbers."""
    numeric = [is_number(cell) for cell in cells if cell.lower() not in GAPS]
    return 2 * sum(numeric) + (numeric[:1] == [True]) > len(numeric)


def _first_sample(path: Path, rows: list[list[str]]) -> int:
    """Find the first steady run of numbers. A header may have rows of them too, such as ids or a rate."""
    filled = [index for index, row in enumerate(rows) if any(cell.lower() not in GAPS for cell in row)]
    runs: list[list[int]] = [[]]
    for index in filled:
        if not _is_sample(rows[index]):
            runs.append([])
            continue
        runs[-1].append(index)
        if len(runs[-1]) == 2 * STEADY_ROWS:
            break
    if not (runs := [run for run in runs if run]):
        raise KinesicError(f"{path} has no row of numbers in its first {len(rows)} lines.")
    steady = next((run for run in runs if len(run) >= STEADY_ROWS), runs[-1])
    usual = rows[steady[-1]]

    def is_labelled(row: list[str]) -> bool:
        """Tell a row that starts with a word where samples have a number."""
        index, cell = next(each for each in enumerate(row) if each[1].lower() not in GAPS)
        return not is_number(cell) and is_number("".join(usual[index : index + 1]))

    # Under a whole row of names, a row that starts with a word is a sample with a fault.
    above = rows[steady[0] - 1] if steady[0] else []
    named = len(above) == len(usual) and all(cell and not is_number(cell) for cell in above)
    first = next(index for index in steady if named or not is_labelled(rows[index]))
    # Samples above a stray line of words are kept, so that it is reported and they are not lost.
    alike = (run[0] for run in runs if run[-1] == first - 2 and not is_labelled(rows[run[0]]))
    first = next((index for index in alike if len(trimmed(rows[index])) == len(trimmed(usual))), first)
    first += _is_numbered_header(rows[first], rows[first + 1 :])
    # Rows that are all gaps may come before the first number. They are samples too.
    return max((index + 1 for index in filled if index < first), default=0)


def _is_numbered_header(row: list[str], below: list[list[str]]) -> bool:
    """Recognise the header 0,1,2 that data frames are saved with, above a row that it does not resemble."""
    counts = [[str(first + index) for index in range(len(row))] for first in (0, 1)]
    if row == ["", *counts[0][:-1]] and len(row) > 1:
        return [cells[:1] for cells in below[:2]] == [["0"], ["1"]]
    fractional = (any("." in cell or "," in cell for cell in cells) for cells in below)
    return len(row) > 2 and row in counts and bool(below) and all(fractional)


def _start_and_rate(path: Path, rows: list[list[str]], delimiter: str) -> tuple[float, float] | None:
    """Read Empatica's header: the Unix time in every cell of one row, and the rate in those of the next."""
    with contextlib.suppress(ValueError):
        numbers = Numbers(path, rows, delimiter)
        (began,), (rate,), _ = ({parse_cell(cell, numbers, is_time=True) for cell in row} for row in rows)
        if EPOCH_SECONDS[0] < began < EPOCH_SECONDS[1] and 0 < rate < 1e5:
            return began, rate
    return None


def _qualified(names: list[str], above: list[list[str]]) -> list[str]:
    """Tell repeated names apart, such as each marker's X, by the rows above them."""
    levels: list[list[str]] = []
    if len(set(filter(None, names))) < len(list(filter(None, names))):
        groups = itertools.takewhile(lambda row: len(row) > 2 and "" in row[:2], reversed(above))
        levels = [row for row in groups if "ID" not in row[:2]][::-1]  # An id is new in every take.
    spread = [
        ["" if cell in ("Type", "Name") else cell for cell in row] + [""] * len(names) for row in levels
    ]
    for row, index in itertools.product(spread, range(1, len(names))):
        row[index] = row[index] or row[index - 1]  # A name stands only above the first of its columns.
    parts = [[*(row[index] for row in spread), name] for index, name in enumerate(names)]
    full = [" ".join(each).strip() if each[-1] else "" for each in parts]
    short = [" ".join(_OWNER.sub("", part) for part in each).strip() if each[-1] else "" for each in parts]
    has_owner = levels or names[0].lower().startswith("shimmer")
    return short if has_owner and len({*map(column_name, short)}) == len({*map(column_name, full)}) else full


def _stated_rate(title: list[list[str]]) -> float | None:
    text = "\n".join(map(" ".join, title))
    if (period := _EPOCH_PERIOD.search(text)) and any(parts := [*map(int, period.groups())]):
        return 1 / (3600 * parts[0] + 60 * parts[1] + parts[2])
    # Vicon gives the kind of table on one line, and its rate alone on the next.
    if match := re.match(
        r"(?:Devices|Trajectories|Objects|Segments|Joints|Model Outputs)\n([\d.]*\d)\n", text
    ):
        return float(match[1]) or None
    rates = {float(number) * (1000 if kilo else 1) for number, kilo in _RATE.findall(text)} - {0}
    return rates.pop() if len(rates) == 1 else None

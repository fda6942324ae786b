"""Reads ELAN's tab-delimited exports, as the documents that they were made from.

An export has a row for each annotation and no header: `[tier] [participant] times value [description]`. Or
it has a header and a column for each tier: `times value value ...`. The times are any of begin, end and
duration, each in any of four formats. An export of several files names each in a last column, or above its
rows.
"""

import bisect
import functools
import itertools
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement

from kinesic.data.files import version_of
from kinesic.data.formats.discovery import MAX_BYTES, read_text
from kinesic.data.tables.numbers import PLAIN
from kinesic.data.tables.sheets import HEAD_ROWS, Row, is_workbook, open_rows, trimmed
from kinesic.errors import KinesicError, file_line
from kinesic.guesses import report_guess

# In the order of their columns. A spreadsheet may have dropped the hours or the `.0`, or put a comma.
FORMATS = {
    "clock": re.compile(r"(\d{1,6}:)?\d\d?:\d\d([.,]\d+)?"),
    "seconds": re.compile(r"\d{1,12}([.,]\d+)?"),
    "milliseconds": re.compile(r"\d{1,12}"),
    "timecode": re.compile(r"\d\d:\d\d:\d\d[:;]\d\d"),
}
PAL, NTSC, PAL_50 = 25.0, 29.97, 50.0
# A time's heading is in ELAN's language, such as `Begin Time - ss.msec` or `Anfangszeit - ss.msec`.
HEADING = re.compile(
    r"(?P<name>.+) - (?:(?P<clock>\w+:\w+:\w+[.:]\w+)|(?P<seconds>(?:ss|сс|秒)\.\w+)"  # noqa: RUF001
    r"|(?P<milliseconds>mse[cgk]|ミリ秒|миллисекунды)|(?P<timecode>(?:PAL|NTSC).*))",
    re.IGNORECASE,
)
DURATION = re.compile("dur|dauer|duur|tidsl|длит|間隔|지속|时长", re.IGNORECASE)
# The export of an open file goes on with `, duration: ...`.
MEDIA = re.compile(r"#(.+) -- offset: (-?\d+)")
ANNOTATION_ID = re.compile(r" ?\[a(?:nn)?\d+\]$")


class TimeColumns(NamedTuple):
    """Where a row's times are. They are `parts`, such as begin and end, each in all of `formats`.

    Attributes:
        rate: The frames per second of timecodes.
    """

    first: int
    parts: tuple[str, ...]
    formats: tuple[str, ...]
    rate: float = PAL

    @property
    def stop(self) -> int:
        return self.first + len(self.parts) * len(self.formats)

    def fits(self, cells: list[str]) -> bool:
        times = zip(itertools.cycle(self.formats), cells[self.first : self.stop])
        return len(cells) >= self.stop and all(FORMATS[name].fullmatch(cell) for name, cell in times)

    def cells(self, cells: list[str], format: str) -> list[str]:
        return cells[self.first + self.formats.index(format) : self.stop : len(self.formats)]

    def times(self, cells: list[str]) -> dict[str, int]:
        """Return each part in milliseconds, from the format that a spreadsheet is least likely to round."""
        name = next((each for each in ("seconds", "milliseconds") if each in self.formats), self.formats[0])
        own = zip(self.parts, self.cells(cells, name), strict=True)
        return {part: self._milliseconds(cell, name) for part, cell in own}

    def span(self, cells: list[str]) -> tuple[int, int]:
        times = self.times(cells)
        begin = times["begin"] if "begin" in times else times["end"] - times["duration"]
        return begin, times["end"] if "end" in times else begin + times["duration"]

    def is_valid(self, cells: list[str]) -> bool:
        """Tell whether a row's times have these formats, agree between them, and make an interval."""
        if not self.fits(cells) or (self.formats == ("timecode",) and not self._counts_frames(cells)):
            return False
        (begin, end), slack = self.span(cells), 1500 / self.rate if self.formats == ("timecode",) else 1
        if self.formats[0] == "clock":  # A spreadsheet may keep only its minutes, seconds and tenths.
            clock = self._milliseconds(cells[self.first], "clock")
            if (self.times(cells)[self.parts[0]] - clock + 100) % 3_600_000 > 200:
                return False
        return begin <= end and abs(self.times(cells).get("duration", end - begin) - end + begin) <= slack

    def _counts_frames(self, cells: list[str]) -> bool:
        return all(int(cell[-2:]) < self.rate for cell in cells[self.first : self.stop])

    def _milliseconds(self, cell: str, name: str) -> int:
        numbers = [float(each) for each in re.split("[:;]", cell.replace(",", "."))]
        frames = numbers.pop() if name == "timecode" else 0
        seconds = functools.reduce(lambda total, number: 60 * total + number, numbers)
        if name == "timecode":
            # NTSC skips two frame numbers in each minute but every tenth.
            dropped = 2 * (seconds // 60 - seconds // 600) if self.rate == NTSC else 0
            seconds = (seconds * round(self.rate) + frames - dropped) / self.rate
        return round(seconds if name == "milliseconds" else 1000 * seconds)


@dataclass
class Source:
    """What an export holds of one ELAN file: its linked media with their offsets, and its rows."""

    media: dict[str, str] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)


def read_export(path: Path) -> dict[str, Element]:
    """Return a document for each ELAN file in an export, by its path. Any other table gives none."""
    return _read_export(path, version_of(path)) if path.is_file() else {}


@functools.lru_cache(maxsize=1)  # Each row of a manifest may name the export of a whole corpus.
def _read_export(path: Path, _version: tuple[int, ...]) -> dict[str, Element]:
    tabbed, start = _rows(path, HEAD_ROWS)
    head = next((row for row in start if any(row[1][1:])), (0, []))
    header = head[1] if any(map(HEADING.fullmatch, head[1])) else []
    if not header and not any(each.fullmatch(cell) for cell in head[1][:3] for each in FORMATS.values()):
        return {}
    _, rows = _rows(path)
    sources = _sources([row for row in rows if not header or row[0] > head[0] or MEDIA.match(row[1][0])])
    body = [cells for source in sources.values() for _, cells in source.rows]
    layout = (
        _layout_from_header(path, header) if header else _layout_from_rows(path, body[:200], tabbed=tabbed)
    )
    if layout is None:
        return {}
    names = trimmed(header[layout.stop :]) if not layout.first else []
    return {
        name: _document(path, source, layout, names) for name, source in (sources or {"": Source()}).items()
    }


def _rows(path: Path, limit: int | None = None) -> tuple[bool, list[Row]]:
    """Return whether a file has tabs, and its rows. With tabs, ELAN leaves quotes as they were typed."""
    text = "" if is_workbook(path) else read_text(path)
    if tabbed := "\t" in text:
        lines = enumerate(text.split("\n", limit or -1)[:limit], 1)
        rows = [(number, [_unquoted(cell) for cell in line.split("\t")]) for number, line in lines]
    else:
        with open_rows(path, max_bytes=MAX_BYTES) as (_, source):
            rows = list(itertools.islice(source, limit))
    return tabbed, [
        (line, [cell.strip() for cell in cells]) for line, cells in rows if "".join(cells).strip()
    ]


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell


def _sources(rows: Sequence[Row]) -> dict[str, Source]:
    """Group rows by the ELAN file that they came from, and remove the cells that name it."""
    sources: dict[str, Source] = defaultdict(Source)
    above, block, media = "", "", dict[str, str]()
    for line, row in rows:
        at = next((at for at, cell in enumerate(row) if cell.lower().endswith(".eaf")), len(row))
        cells, name = row[:at], max(row[at:], key=len, default="").removeprefix("#")
        if link := MEDIA.match(row[0]):
            media[link[1]] = link[2]
        elif not cells:
            above, media = name, {}
        elif any(cells[1:]) or sources:  # What stands alone above the first row is a title.
            # Where no file is named, each block of linked media starts one.
            block = next(iter(media), block)
            source = sources[name or above or block]
            source.media, media = source.media | media, {}
            source.rows.append((line, cells))
    return sources


def _layout_from_header(path: Path, header: list[str]) -> TimeColumns:
    """Return the layout that a header names."""
    first = next(at for at, cell in enumerate(header) if HEADING.fullmatch(cell))
    headings = [*filter(None, itertools.takewhile(bool, map(HEADING.fullmatch, header[first:])))]
    names = list(dict.fromkeys(each["name"] for each in headings))
    if len(names) not in (2, 3):
        raise KinesicError(f"{path} does not say when annotations begin and end. Export it with both times.")
    parts = ("begin", "end", "duration")[: len(names)]
    if len(names) == 2 and DURATION.match(names[1]):
        parts = ("end" if names[0].lower().startswith("end") else "begin", "duration")
    own = headings[: len(headings) // len(names)]
    code = (own[-1]["timecode"] or "").upper()
    rate = NTSC if "NTSC" in code else PAL_50 if "50" in code else PAL
    return TimeColumns(first, parts, tuple(str(each.lastgroup) for each in own), rate)


def _layout_from_rows(path: Path, rows: Sequence[list[str]], *, tabbed: bool) -> TimeColumns | None:
    """Return the widest layout under which most rows are valid. Names and values may be numbers too."""
    layouts = [
        TimeColumns(first, parts, formats, rate)
        for first in (2, 1, 0)
        if rows and len(rows[0]) > first and any(each.fullmatch(rows[0][first]) for each in FORMATS.values())
        for parts in (("begin", "end", "duration"), ("begin", "end"), ("begin", "duration"))
        for count in range(1, len(FORMATS) + 1)
        for formats in itertools.combinations(FORMATS, count)
        for rate in ((PAL, NTSC, PAL_50) if formats == ("timecode",) else (PAL,))
    ]
    ranks = {}
    for each in (each for each in layouts if each.fits(rows[0]) and max(map(len, rows)) > each.stop):
        # ELAN writes seconds with a decimal mark, so a first format with none is milliseconds, or no time.
        whole = each.formats[0] == "seconds" and all(
            "".join(each.cells(row, "seconds")).isdigit() for row in rows
        )
        if not whole and 2 * (count := sum(map(each.is_valid, rows))) > len(rows):
            varies = any(row[each.first : each.first + 1] != [rows[0][each.first]] for row in rows)
            ranks[each] = (each.stop - each.first, varies, "end" in each.parts, count)
    if not ranks:
        return None
    layout = max(ranks, key=ranks.__getitem__)
    if layout.stop - layout.first == 2 and all(PLAIN.fullmatch(cell) for row in rows for cell in row if cell):
        return None  # Any table of numbers would pass.
    if layout.stop == 2 and (not tabbed or layout.formats == ("milliseconds",)):
        return None  # It is as likely a table of segments that lacks its header, in any unit.
    if layout.formats == ("milliseconds",):
        spans = (layout.span(row) for row in rows if layout.fits(row))
        if statistics.median(end - begin for begin, end in spans) < 100:  # They may well be frames.
            return None
        report_guess(path, "whole numbers in an export from ELAN are taken as milliseconds")
    if layout.formats == ("timecode",):
        report_guess(path, f"timecodes are taken to count {layout.rate:g} frames a second")
    if "end" not in layout.parts:
        report_guess(path, "the two times of a row are taken as its begin and its duration")
    return layout


def _document(path: Path, source: Source, layout: TimeColumns, names: list[str]) -> Element:
    root = Element("ANNOTATION_DOCUMENT")
    header, order = SubElement(root, "HEADER"), SubElement(root, "TIME_ORDER")
    for url, origin in source.media.items():
        SubElement(header, "MEDIA_DESCRIPTOR", MEDIA_URL=url, TIME_ORIGIN=origin)
    if bad := next((line for line, cells in source.rows if not layout.fits(cells)), 0):
        raise KinesicError(f"{file_line(path, bad)} lacks the times of an annotation. Export the file again.")
    rows = [cells for _, cells in source.rows]
    tiers: dict[tuple[str, str], list[tuple[int, int, str]]] = defaultdict(list)
    if len(names) > 1:
        for at, name in enumerate(names, layout.stop):
            tiers[name, ""] += _column_annotations(rows, layout, at)
    else:  # Each row is one annotation, even if it is empty.
        for cells in rows:
            name, participant, *_ = *(names or cells[: layout.first]), "", ""
            tiers[name, participant].append((*layout.span(cells), [*cells, ""][layout.stop]))
    numbers = itertools.count()
    for (name, participant), annotations in tiers.items():
        tier = SubElement(root, "TIER", TIER_ID=name, PARTICIPANT=participant)
        for (*span, text), number in zip(annotations, numbers, strict=False):
            note = SubElement(
                SubElement(tier, "ANNOTATION"), "ALIGNABLE_ANNOTATION", ANNOTATION_ID=str(number)
            )
            SubElement(note, "ANNOTATION_VALUE").text = ANNOTATION_ID.sub("", text)
            for side, time in enumerate(span, 1):
                note.set(f"TIME_SLOT_REF{side}", slot := f"{number}.{side}")
                SubElement(order, "TIME_SLOT", TIME_SLOT_ID=slot, TIME_VALUE=str(time))
    return root


def _column_annotations(
    rows: Sequence[list[str]], layout: TimeColumns, at: int
) -> list[tuple[int, int, str]]:
    """Return a tier's annotations. ELAN repeats one in each row that other tiers cut it into."""
    whole: list[tuple[int, int, str]] = []
    before: list[str] = []
    for (begin, end), cells in sorted((layout.span(row), row) for row in rows if any(row[at : at + 1])):
        text, values = cells[at], trimmed(cells[layout.stop :])
        if whole and whole[-1][2] == text:
            reach = whole[-1][1]
            if begin < reach or (begin == reach and values != before) or ANNOTATION_ID.search(text):
                begin, end = whole.pop()[0], max(end, reach)
        whole.append((begin, end, text))
        before = values
    # A row with no value is an empty annotation. It may be that of any tier in use that has room for it.
    empty = [layout.span(row) for row in rows if whole and not any(row[layout.stop :])]
    return whole + [(begin, end, "") for begin, end in empty if not _overlaps(whole, begin, end)]


def _overlaps(annotations: Sequence[tuple[int, int, str]], begin: int, end: int) -> bool:
    earlier = bisect.bisect_left(annotations, end, key=lambda each: each[0])
    return earlier > 0 and annotations[earlier - 1][1] > begin

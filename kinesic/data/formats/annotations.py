"""Reads, checks and writes tables of segments: annotations and predictions."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kinesic.data.files import version_of
from kinesic.data.formats import elan
from kinesic.data.names import class_faults
from kinesic.data.tables.table import Table, read_table, write_table
from kinesic.data.types import (
    BACKGROUND,
    LABEL_SOURCE,
    PROPOSAL,
    ROUNDING_SECONDS,
    UNLABELLED,
    Recording,
    Segment,
    Stream,
    Unit,
)
from kinesic.errors import KinesicError, file_line, listing, raise_faults, unknown

HEADERS: dict[Unit, tuple[str, str, str]] = {
    "seconds": ("start", "end", "label"),
    "frames": ("start_frame", "end_frame", "label"),
}
PREDICTIONS_HEADER = ("id", "start", "end", "label", "confidence")

# A segment, after its line in the file.
Numbered = tuple[int, Segment]


@dataclass(frozen=True, slots=True)
class Annotations:
    """One file's segments in time order and in the file's own unit, with each one's line (0 if unknown).

    Attributes:
        blank: It is an ELAN file in which nobody has annotated anything yet.
        proposed: Some of them began as a model's proposals.
    """

    segments: tuple[Segment, ...]
    lines: tuple[int, ...]
    unit: Unit
    blank: bool = False
    proposed: bool = False


def gather_annotations(path: Path, faults: list[str], streams: Iterable[Stream] = ()) -> Annotations:
    """Return the valid segments of a table or an ELAN file, and add what is wrong to `faults`.

    Args:
        streams: The row's, which tell which of an ELAN file's linked videos the times count from.
    """
    unit: Unit = "seconds"
    numbered: list[Numbered] = []
    proposed = False
    try:
        if (table := _segment_table(path, path.is_file() and version_of(path))) is None:
            numbered = [(0, segment) for segment in elan.read_eaf(path, streams=streams)]
            if not numbered and not any(map(elan.is_ours, elan.documents(path).values())):
                return Annotations((), (), unit, blank=True)
        else:
            unit, proposed = _unit(table), PROPOSAL in table.column(LABEL_SOURCE)
            for line, cells in table.records():
                if span := _span(table, line, cells, unit, faults):
                    numbered.append((line, Segment(*span, cells["label"], tier=cells.get("tier", ""))))
    except KinesicError as error:
        faults.append(str(error))
    numbered = _in_order(path, numbered, faults)
    segments, lines = tuple(segment for _, segment in numbered), tuple(line for line, _ in numbered)
    return Annotations(segments, lines, unit, proposed=proposed)


def write_annotations(
    path: Path, segments: Sequence[Segment], *, unit: Unit = "seconds", proposed: bool = False
) -> None:
    """Write segments that count in `unit`, and say so if they began as a model's proposals."""
    spell, source = round if unit == "frames" else float, [PROPOSAL] * proposed
    rows = [(spell(each.start), spell(each.end), each.label, *source, each.tier) for each in segments]
    _write_tiered(path, [*HEADERS[unit], *[LABEL_SOURCE] * proposed], rows)


def undeclared_labels(recordings: Sequence[Recording], classes: Sequence[str]) -> Iterator[str]:
    """Yield a fault for each label that is not one of `classes`."""
    known = {*classes, BACKGROUND, UNLABELLED}
    for each in recordings:
        lines = zip(each.segment_lines or itertools.repeat(0), each.segments or (), strict=False)
        labels = [(file_line(each.annotations or each.where, line), segment.label) for line, segment in lines]
        for where, label in [(each.where, each.label)] if each.label else labels:
            if label not in known:
                yield f"{where}: {unknown('class', label, classes)}"


def read_predictions(path: str | Path) -> dict[str, list[Segment]]:
    """Read `id,start,end,label[,confidence,tier]` from any tool. An untimed clip spans 0 to infinity."""
    if Path(path).suffix.lower() == ".eaf":
        raise KinesicError(f"{path} is an ELAN file. Write the predictions with `predict -o NAME.csv`.")
    table = read_table(path, expect=PREDICTIONS_HEADER)
    timed = any(name.startswith(("start", "end")) for name in table.header)
    if missing := [name for name in ("id", "label", *["start", "end"] * timed) if name not in table.header]:
        raise KinesicError(
            f"{path} has no {listing(missing)} column. Predictions have the columns id,start,end,label, in "
            "seconds, and optionally confidence. For clips, id,label is enough."
        )
    faults: list[str] = []
    found: dict[str, list[Numbered]] = {}
    places: dict[str, str] = {}
    for line, cells in table.records():
        where = file_line(path, line)
        whole = not (cells.get("start") or cells.get("end"))
        span = (0.0, math.inf) if whole else _span(table, line, cells, "seconds", faults)
        try:
            confidence = table.numbers.number(text) if (text := cells.get("confidence")) else None
            if confidence is not None and not 0 <= confidence <= 1 + 1e-4:
                raise ValueError(f"{text} is not between 0 and 1")
        except ValueError as error:
            faults.append(f"{where}: confidence {error}")
            confidence = None
        if not cells["id"]:
            faults.append(f"{where}: the id is empty")
        elif span:
            segment = Segment(*span, cells["label"], confidence, cells.get("tier", ""))
            found.setdefault(cells["id"], []).append((line, segment))
            places.setdefault(cells["label"], where)
    ordered = {id: [each for _, each in _in_order(table.path, rows, faults)] for id, rows in found.items()}
    raise_faults(f"{path} cannot be used", faults + class_faults(places))
    return ordered


def write_predictions(path: str | Path, predictions: Mapping[str, Sequence[Segment]]) -> None:
    """Write each recording's segments in the given order, with times to the microsecond."""
    rows = []
    for id, segments in predictions.items():
        for each in segments:
            span = [round(float(time), 6) if each.end < math.inf else None for time in (each.start, each.end)]
            confidence = None if each.confidence is None else round(float(each.confidence), 6)
            rows.append([id, *span, each.label, confidence, each.tier])
    _write_tiered(path, PREDICTIONS_HEADER, rows)


def _write_tiered(path: str | Path, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Write rows that end with their tier, whose column is left out if none has one."""
    names = [*header, "tier"] if any(row[-1] for row in rows) else header
    write_table(path, names, (row[: len(names)] for row in rows))


@functools.lru_cache(maxsize=1)  # Many rows of a manifest may name one file.
def _segment_table(path: Path, _version: object) -> Table | None:
    """Return a table of segments, or None for an ELAN file or its tab-delimited export."""
    if path.suffix.lower() == ".eaf":
        return None
    try:
        _unit(table := read_table(path, expect={*HEADERS["seconds"], *HEADERS["frames"]}))
    except KinesicError:
        if elan.documents(path):
            return None
        raise
    return table


def _unit(table: Table) -> Unit:
    """Take the unit from the header. Seconds win where both are given, since they need no frame rate."""
    for unit, names in HEADERS.items():
        if set(names) <= set(table.header):
            return unit
    raise KinesicError(
        f"{table.path}: the header must hold start,end,label (seconds) or start_frame,end_frame,label, "
        f"but it holds {listing(table.typed_header)}"
    )


def _span(
    table: Table, line: int, cells: dict[str, str], unit: Unit, faults: list[str]
) -> tuple[float, float] | None:
    parse = table.numbers.seconds if unit == "seconds" else table.numbers.number
    times = []
    for name in HEADERS[unit][:2]:
        try:
            time = parse(cells[name])
            if unit == "frames" and time % 1:
                raise ValueError(f"{cells[name]!r} is not a whole number")
            times.append(time)
        except ValueError as error:
            faults.append(f"{file_line(table.path, line)}: {name} {error}")
    return (times[0], times[1]) if len(times) == 2 else None


def _in_order(path: Path, numbered: list[Numbered], faults: list[str]) -> list[Numbered]:
    """Sort segments by time, and report those that are unnamed, negative, reversed or overlap in a tier."""
    kept: list[Numbered] = []
    last: dict[str, Numbered] = {}
    for line, segment in sorted(numbered, key=lambda each: each[1].start):
        before_line, before = last.get(segment.tier) or (0, Segment(0, 0, ""))
        if not segment.label:
            fault = "has no label. Name it, or write ? for time that nobody annotated"
        elif segment.start < 0:
            fault = "starts before the recording does"
        elif segment.end <= segment.start:
            fault = "does not end after it starts (its end is excluded)"
        elif segment.start < before.end - ROUNDING_SECONDS or segment.end <= before.end:
            fault = f"overlaps {_describe(before)}" + (f" on line {before_line}" if before_line else "")
        else:
            kept.append((line, replace(segment, start=before.end) if segment.start < before.end else segment))
            last[segment.tier] = kept[-1]
            continue
        faults.append(f"{file_line(path, line)}: {_describe(segment)} {fault}")
    return kept


def _describe(segment: Segment) -> str:
    tier = f" on the tier {segment.tier!r}" if segment.tier else ""
    return f"{segment.label!r} from {segment.start:.10g} to {segment.end:.10g}{tier}"

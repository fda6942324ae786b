"""Reads the observations of BORIS projects, and of the tables of events that BORIS exports."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from kinesic.data.formats.discovery import MAX_BYTES, read_json
from kinesic.data.tables.numbers import FRACTION
from kinesic.data.tables.sheets import HEAD_ROWS, count_sheets, open_rows
from kinesic.data.tables.table import Table, column_name, read_table
from kinesic.errors import KinesicError, file_line, listing, raise_faults
from kinesic.guesses import report_guess

DESCRIPTION = "Labels predicted by kinesic"
NOBODY = "No focal subject"
PROJECT_SUFFIXES = (".boris", ".boris.gz")
COLUMNS = {"time", "start", "subject", "behavior"}


class CodedEvent(NamedTuple):
    """A state, or a point, whose `stop` is None.

    Attributes:
        paired: False for a state that lacks its start or its stop. It then spans all the time it could have.
    """

    start: float
    stop: float | None
    subject: str
    behaviour: str
    modifiers: str
    comment: str = ""
    paired: bool = True


@dataclass
class Observation:
    """What a project and a table both say of one observation.

    Attributes:
        files: The first player's videos, which play one after another, with their seconds or else 0.
        offset: What BORIS added to the videos' time.
        interval: The seconds of the videos that the observation was limited to.
        created: When each video was made, if BORIS added that too.
        total: The seconds of all videos, if `files` are only those in which something was coded.
        coded: Whether an observation with no events is known to hold no gesture.
    """

    id: str
    files: list[tuple[str, float]] = field(default_factory=list)
    offset: float = 0.0
    events: list[CodedEvent] = field(default_factory=list)
    interval: tuple[float, float] = (0.0, math.inf)
    created: list[float] = field(default_factory=list)
    total: float = 0.0
    coded: bool = False


def is_project(path: Path) -> bool:
    """Tell a project by its name."""
    return path.name.lower().endswith(PROJECT_SUFFIXES)


def is_export(path: Path, sheet: int = 0) -> bool:
    """Tell a table of events from the other tables in a folder or a workbook."""

    def score(cells: list[str]) -> int:
        return len(COLUMNS & {*map(column_name, cells)})

    try:
        with open_rows(path, max_bytes=MAX_BYTES, header_score=score, sheet=sheet) as (_, rows):
            return any(score(cells) > 2 for _, cells in itertools.islice(rows, 2 * HEAD_ROWS))
    except KinesicError:
        return False


def read_observations(path: Path) -> list[Observation]:
    """Read a project or a table. A workbook may have a sheet for each observation."""
    try:
        if is_project(path):
            return list(_project(path))
        observations = _table(read_table(path, expect=COLUMNS, sheet=0))
        for sheet in (sheet for sheet in range(1, count_sheets(path)) if is_export(path, sheet)):
            observations += _table(read_table(path, expect=COLUMNS, sheet=sheet))
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise KinesicError(f"{path} is not a BORIS project or a table of its events ({error!r}).") from error
    return observations


def _project(path: Path) -> Iterator[Observation]:
    project = read_json(path)
    states = {each["code"]: "state" in each["type"].lower() for each in project["behaviors_conf"].values()}
    for id, entry in project["observations"].items():
        if entry["type"] not in ("MEDIA", "VIDEO") or not entry["file"]:
            yield Observation(id)
            continue
        files = entry["file"][:1] if isinstance(entry["file"], list) else entry["file"]["1"]
        if undefined := {event[2] for event in entry["events"]} - set(states):
            raise KinesicError(f"{path}: add {listing(sorted(undefined))} of {id!r} to the ethogram.")
        marks = []
        for time, subject, code, modifiers, comment, *_ in entry["events"]:
            words = str(subject) or NOBODY, str(code), str(modifiers), str(comment)
            event = CodedEvent(float(time), None, *words)
            marks.append(("" if states[code] else "POINT", event))
        media, dated = entry.get("media_info", {}), entry.get("media_creation_date_as_offset")
        first, last = map(float, entry.get("observation time interval") or (0, 0))
        yield Observation(
            id,
            [(str(file), float(media.get("length", {}).get(file, 0))) for file in files],
            float(entry.get("time offset") or 0),
            _paired(marks),
            (first, last or math.inf),
            [float(media["media_creation_time"][file]) for file in files if dated],
            coded=project.get("project_description") == DESCRIPTION,
        )


def _paired(marks: list[tuple[str, CodedEvent]]) -> list[CodedEvent]:
    """Join starts and stops into states. A mark with no status toggles its subject's behaviour."""
    events, last = [], dict[tuple[str, ...], tuple[bool, CodedEvent]]()
    for status, mark in sorted(marks, key=lambda pair: pair[1].start):
        if status in ("POINT", "STATE"):
            events.append(mark)
            continue
        key = mark.subject, mark.behaviour, mark.modifiers
        running, before = last.get(key) or (False, mark._replace(start=-math.inf))
        starts = status == "START" if status else not running
        if running or not starts:
            events.append(before._replace(stop=mark.start, paired=running and not starts))
        last[key] = starts, mark
    return events + [mark._replace(stop=math.inf, paired=False) for running, mark in last.values() if running]


def _seconds(table: Table, text: str) -> float:
    # BORIS never groups thousands, so either mark is a decimal one.
    return float(text.replace(",", ".")) if FRACTION.fullmatch(text) else table.numbers.seconds(text)


def _observation(table: Table, id: str, row: dict[str, str], files: list[str]) -> Observation:
    """Describe an observation from its first row in a table, and the videos named above the header."""

    def length(text: str) -> float:
        return 0.0 if text in ("", "NA") else _seconds(table, text)

    files = files or _first_player(row.get("source", ""))
    lengths = [length(text) for text in _first_player(row.get("media_duration_s", ""))]
    listed = list(zip(files, itertools.chain(lengths, itertools.repeat(0.0)), strict=False))
    total = 0 if files else length(row.get("total_length") or row.get("total_media_length", ""))
    return Observation(id, listed, length(row.get("time_offset_s", "")), total=total)


def _table(table: Table) -> list[Observation]:
    """Read tabular events, with a row for each start or stop, or aggregated ones, with one for each state."""
    names = {*table.header}
    if not (
        names >= {"subject", "behavior"} and names & {"time", "start"} and names & {"behavior_type", "status"}
    ):
        raise KinesicError(
            f"{table.path} has the columns {listing(table.typed_header)}. Export tabular or aggregated "
            "events from BORIS, or give the project."
        )
    # Up to version 7, tabular exports put the observation's id, videos and offset above the header.
    above = defaultdict(list)
    for name, value, *_ in (cells for cells in table.title if len(cells) > 1):
        above[column_name(name)].append(value.strip())
    if not above["time_offset_s"] and "time_offset_s" not in names:
        report_guess(table.path, "an export that states no time offset is taken to have none")
    found: dict[str, Observation] = {}
    marks, faults = defaultdict(list), []
    starts: dict[str, dict[str, float]] = defaultdict(dict)
    for line, row in table.records():
        row = {name: above[name][0] for name in ("observation_id", "time_offset_s") if above[name]} | row
        id = row.get("observation_id") or table.path.stem
        status = (row.get("behavior_type") or row["status"]).upper()
        try:
            start = _seconds(table, row["start" if "start" in row else "time"])
            stop = (
                _seconds(table, row["stop_s" if "stop_s" in row else "stop"]) if status == "STATE" else None
            )
            if id not in found:
                found[id] = _observation(table, id, row, above["player_1"])
        except ValueError as error:
            faults.append(f"{file_line(table.path, line)}: a time {error}")
            continue
        modifiers = "|".join(text for name, text in row.items() if name.startswith("modifier")).rstrip("|")
        event = CodedEvent(start, stop, row["subject"] or NOBODY, row["behavior"], modifiers)
        marks[id].append((status, event))
        file = row.get("media_file") or row.get("media_file_path") or row.get("media_file_name", "")
        starts[id][file] = min(start, starts[id].get(file, start))
    raise_faults(f"{table.path} cannot be imported", faults)
    for id, observation in found.items():
        observation.events = _paired(marks[id])
        named = sorted(starts[id].keys() - {"", "NA", "Not found"}, key=starts[id].__getitem__)
        observation.files = observation.files or [(file, 0.0) for file in named]
    return list(found.values())


def _first_player(cell: str) -> list[str]:
    """Split a cell such as `player #1:a.mp4;b.mp4|player #2:c.mp4`. Early in version 8, `|` is a space."""
    own = re.split(r"\|| player #\d", re.sub(r"^player #1: ?", "", cell, flags=re.IGNORECASE))[0]
    return [each for each in own.split(";") if each not in ("", "NA")]

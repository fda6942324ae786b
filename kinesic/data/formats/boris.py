"""BORIS projects, and the event tables that BORIS exports. Times are seconds."""

import datetime
import itertools
import json
import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kinesic.data.files import write_text
from kinesic.data.formats.discovery import header_of, linked_file, read_json, streams
from kinesic.data.tables.table import read_table
from kinesic.data.types import Recording, Segment
from kinesic.errors import KinesicError, listing, raise_faults, unknown

log = logging.getLogger(__name__)

DESCRIPTION = "Labels predicted by kinesic"
NOBODY = "No focal subject"


@dataclass
class Observation:
    """What a project and a table both say of one observation.

    Attributes:
        files: The first player's videos, which play one after another, with their `lengths` if known.
        offset: What BORIS added to the video's time.
        marks: Each start or stop of a state, as `(time, subject, behaviour, modifiers, comment)`.
        coded: Whether an observation with no marks is known to hold no gesture.
    """

    id: str
    files: list[str]
    lengths: list[float | None]
    offset: float
    marks: list[tuple[float, str, str, str, str]] = field(default_factory=list)
    points: int = 0
    coded: bool = False


def read(path: Path, *, subject: str | None = None) -> list[Recording]:
    """Read the state events of a `.boris` project or of an exported table, of `subject` alone if given."""
    try:
        observations = list(_project(path) if path.suffix.lower() == ".boris" else _table(path))
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise KinesicError(f"{path} is not a BORIS project or a table of its events ({error!r}).") from error
    if points := sum(observation.points for observation in observations):
        log.warning("%s: %d point events have no length, and are left out.", path, points)
    subjects = {mark[1] for observation in observations for mark in observation.marks}
    if subject is not None and subject not in subjects:
        raise unknown("subject", subject, sorted(subjects))
    recordings: list[Recording] = []
    faults: list[str] = []
    for observation in observations:
        marks = [mark for mark in observation.marks if subject in (None, mark[1])]
        try:
            recordings += _recordings(replace(observation, marks=marks), path.parent)
        except KinesicError as error:
            faults.append(f"observation {observation.id!r}: {error}")
    raise_faults(f"{path} cannot be imported", faults)
    return recordings


def _project(path: Path) -> Iterator[Observation]:
    project = read_json(path)
    states = {each["code"]: "state" in each["type"].lower() for each in project["behaviors_conf"].values()}
    for id, entry in project["observations"].items():
        if entry["type"] != "MEDIA":
            yield Observation(id, [], [], 0)
            continue
        if entry.get("media_creation_date_as_offset"):
            raise KinesicError(
                f"{path}: {id!r} counts from its video's creation date. Turn that off in BORIS."
            )
        files, known = list(entry["file"]["1"]), entry.get("media_info", {}).get("length", {})
        lengths = [float(known[file]) if file in known else None for file in files]
        if undefined := {event[2] for event in entry["events"]} - set(states):
            raise KinesicError(f"{path}: add {listing(sorted(undefined))} of {id!r} to the ethogram.")
        events = [event for event in entry["events"] if states[event[2]]]
        marks = [(float(e[0]), str(e[1]) or NOBODY, str(e[2]), str(e[3]), str(e[4])) for e in events]
        offset, points = float(entry.get("time offset", 0)), len(entry["events"]) - len(events)
        coded = project.get("project_description") == DESCRIPTION
        yield Observation(id, files, lengths, offset, marks, points, coded)


def _table(path: Path) -> Iterator[Observation]:
    """Read tabular events (a row a start or stop) or aggregated events (a row a state)."""
    table = read_table(path, expect={"time", "start", "subject", "behavior"})
    # Up to version 7, tabular exports put the observation's id and offset above the header.
    above = {cells[0]: cells[1] for cells in table.title if len(cells) > 1}
    found: dict[str, Observation] = {}
    for _, row in table.records():
        id = row.get("observation_id") or above.get("Observation id") or path.stem
        source = row.get("source") or row.get("media_file") or row.get("media_file_path", "")
        files = re.sub(r"(?i)^player #1: ?", "", source.partition("|")[0]).split(";")
        if id not in found:
            lengths = re.findall(r"\d+\.\d+", row.get("media_duration_s", "").partition("|")[0])
            offset = row.get("time_offset_s") or above.get("Time offset (s)") or 0
            found[id] = Observation(id, [], list(map(float, lengths)), float(offset))
        observation = found[id]
        observation.files += [file for file in files if file not in ("", "NA", *observation.files)]
        if (row.get("status") or row["behavior_type"]) == "POINT":
            observation.points += 1
            continue
        modifiers = "|".join(text for name, text in row.items() if name.startswith("modifier"))
        times = [row["start"], row["stop_s"]] if "stop_s" in row else [row["time"]]
        for time in map(table.numbers.seconds, times):
            observation.marks.append((time, row["subject"] or NOBODY, row["behavior"], modifiers, ""))
    yield from found.values()


def _recordings(observation: Observation, folder: Path) -> list[Recording]:
    """Make one recording of each video. Without a video, it has no stream."""
    id, files = observation.id, observation.files
    videos = [linked_file(folder, file) for file in files]
    if not any(videos):
        return [Recording(id, {})]
    subjects = sorted({mark[1] for mark in observation.marks})
    if len(subjects) > 1:
        raise KinesicError(f"it follows {listing(subjects)}. Choose one with --subject")
    lengths = [length for length in observation.lengths[: len(files) - 1] if length]
    if len(lengths) < len(files) - 1:
        raise KinesicError("it spans videos whose lengths are not given. Import the project file instead")
    segments = _states(observation)
    if segments and segments[0].start < 0:
        raise KinesicError(f"{segments[0].label!r} starts before the video. Check the time offset in BORIS")
    edges = [0.0, *itertools.accumulate(lengths), math.inf]
    subject = subjects[0] if subjects and subjects != [NOBODY] else None
    recordings = []
    for number, (video, low, high) in enumerate(zip(videos, edges, edges[1:], strict=False), 1):
        cut = (replace(s, start=max(s.start, low) - low, end=min(s.end, high) - low) for s in segments)
        own = tuple(each for each in cut if each.start < each.end) if segments or observation.coded else None
        name = id if len(files) == 1 else f"{id}/{number}"
        recordings.append(Recording(name, streams(video=video), segments=own, subject=subject))
    return recordings


def _states(observation: Observation) -> list[Segment]:
    """Pair the marks: each one of a behaviour, with the same modifiers, turns it on or off."""
    running: dict[tuple[str, str], tuple[float, str]] = {}
    segments = []
    for time, _, behaviour, modifiers, comment in observation.marks:
        if started := running.pop((behaviour, modifiers), None):
            start, end = (round(each - observation.offset, 9) for each in (started[0], time))
            confidence = re.fullmatch(r"confidence (\d(\.\d+)?(e-\d+)?)", started[1])
            segments.append(Segment(start, end, behaviour, float(confidence[1]) if confidence else None))
        else:
            running[behaviour, modifiers] = time, comment
    if running:
        unpaired = listing(f"{behaviour!r} from {time:g} s" for (behaviour, _), (time, _) in running.items())
        raise KinesicError(f"{unpaired} never stops. Fix the unpaired events in BORIS")
    return sorted(segments, key=lambda segment: segment.start)


def write(path: Path, predictions: Mapping[str, Sequence[Segment]], media: Mapping[str, Path]) -> None:
    """Write one project (format 7.0), with an observation a recording and a state event a class.

    A tier is a subject, since BORIS lets only different subjects do the same thing at once.
    """
    tiers = sorted({segment.tier for segments in predictions.values() for segment in segments} - {""})
    now = datetime.datetime.now().isoformat(timespec="seconds")
    classes = sorted({segment.label for segments in predictions.values() for segment in segments})
    blank = dict.fromkeys(("key", "description", "color", "category", "excluded", "coding map"), "")
    ethogram = [{"type": "State event", "code": name, "modifiers": {}, **blank} for name in classes]
    project = {
        "project_format_version": "7.0",
        "project_name": path.stem,
        "project_date": now,
        "project_description": DESCRIPTION,
        "time_format": "hh:mm:ss",
        "behaviors_conf": {str(index): behaviour for index, behaviour in enumerate(ethogram)},
        "observations": {id: _observation(each, media.get(id), now) for id, each in predictions.items()},
        **{name: [] for name in ("behavioral_categories", "behaviors_coding_map")},
        "subjects_conf": {
            str(n): {"key": "", "name": name, "description": ""} for n, name in enumerate(tiers)
        },
        **{name: {} for name in ("independent_variables", "coding_map", "converters")},
    }
    # BORIS reads in the locale's encoding, so all but ASCII stays escaped.
    write_text(path, json.dumps(project))


def _observation(segments: Sequence[Segment], video: Path | None, date: str) -> dict[str, object]:
    events: list[tuple[float, str, str, str, str]] = []
    for each in segments:
        comment = "" if each.confidence is None else f"confidence {float(each.confidence)}"
        events.append((float(each.start), each.tier, each.label, "", comment))
        events.append((float(each.end), each.tier, each.label, "", ""))
    if any(each.tier for each in segments):
        events.sort(key=lambda event: event[0])
    entry: dict[str, object] = {"date": date, "description": "", "time offset": 0.0, "events": events}
    entry |= {"independent_variables": {}, "close_behaviors_between_videos": False}
    if video is None:
        return entry | {"type": "LIVE", "file": {}}
    file, (rate, seconds) = str(video.resolve()), header_of(video)
    facts = {"length": seconds, "fps": rate, "hasVideo": True, "hasAudio": False}
    return entry | {
        "type": "MEDIA",
        "file": {str(player): [file] if player == 1 else [] for player in range(1, 9)},
        "media_info": {"offset": {"1": 0.0}, **{name: {file: value} for name, value in facts.items()}},
    }

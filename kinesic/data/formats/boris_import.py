"""Makes recordings of BORIS observations: one for each video."""

import itertools
import logging
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kinesic.data.formats.boris import (
    NOBODY,
    CodedEvent,
    Observation,
    is_export,
    is_project,
    read_observations,
)
from kinesic.data.formats.discovery import FileTree, linked_file, streams
from kinesic.data.formats.overlaps import disjoint, underlaid
from kinesic.data.types import UNLABELLED, Recording, Segment
from kinesic.data.video.probe import picture_delay, rate_and_length
from kinesic.errors import KinesicError, counted, listing, raise_faults, unknown

log = logging.getLogger(__name__)


def read(
    path: Path,
    *,
    subject: str | None = None,
    classes: Collection[str] | None = None,
    modifiers: bool = False,
    point_seconds: float | None = None,
) -> list[Recording]:
    """Read a project or an exported table, or all under a folder. The options are those of `import_`."""
    observations = list(_observations(path))
    subjects = {event.subject for _, each in observations for event in each.events}
    if subject is not None and subject not in subjects:
        raise unknown("subject", subject, sorted(subjects))
    for _, each in observations:
        own = [event for event in each.events if subject in (None, event.subject)]
        each.events = [*map(_with_modifiers, own)] if modifiers else own
    events = [event for _, each in observations for event in each.events]
    wanted = _wanted_behaviours(path, events, classes, point_seconds)
    found: dict[str, list[tuple[Path, Recording]]] = {}
    faults = []
    for file, each in observations:
        try:
            for recording in _recordings(file, each, wanted, point_seconds):
                earlier = found.setdefault(recording.id, [])
                # The tabular and the aggregated export of one observation say the same.
                if all(replace(other, where=recording.where) != recording for _, other in earlier):
                    earlier.append((file, recording))
        except KinesicError as error:
            faults.append(f"{file}, observation {each.id!r}: {error}")
    raise_faults(f"{path} cannot be imported", faults)
    recordings = [
        replace(each, id=f"{file.relative_to(path.absolute()).as_posix()}/{id}")
        if len(namesakes) > 1
        else each
        for id, namesakes in found.items()
        for file, each in namesakes
    ]
    _refuse_concurrent(path, recordings)
    return recordings


def _wanted_behaviours(
    path: Path, events: Sequence[CodedEvent], classes: Collection[str] | None, point_seconds: float | None
) -> set[str]:
    """Return the behaviours to import, after checking that they occur and that point events have a length."""
    coded = {event.behaviour for event in events}
    if absent := sorted({*(classes or ())} - coded):
        raise unknown("class", absent[0], sorted(coded))
    wanted = {*(classes or coded)}
    points = [each.behaviour for each in events if each.stop is None and each.behaviour in wanted]
    if points and not point_seconds:
        fault = f"{path} has {counted(len(points), 'point event')} ({listing(sorted({*points}))})"
        if classes or len(points) == len(events):
            raise KinesicError(f"{fault}. Give each a length, as in --point-seconds 0.5.")
        log.warning("%s, which are left out. --point-seconds gives each a length.", fault)
    return wanted


def _observations(path: Path) -> Iterator[tuple[Path, Observation]]:
    """Yield each observation with its file. A project has more than its exports, so it is preferred."""
    if not path.is_dir():
        yield from ((path.absolute(), each) for each in read_observations(path))
        return
    files = [file for file, _ in FileTree(path).matching(r"[^/]+\.(boris(\.gz)?|[ct]sv|txt|xlsx?|ods)")]
    projects = [(file, each) for file in files if is_project(file) for each in read_observations(file)]
    yield from projects
    known, others = {each.id for _, each in projects}, []
    for file in (file for file in files if not is_project(file)):
        if is_export(file):
            yield from ((file, each) for each in read_observations(file) if each.id not in known)
        else:
            others.append(file.name)
    if others:
        log.warning(
            "Not read, as they are not tables of events in CSV, TSV or .xlsx: %s.", listing(others, limit=5)
        )


def _with_modifiers(event: CodedEvent) -> CodedEvent:
    chosen = (each for each in event.modifiers.split("|") if each not in ("", "None"))
    return event._replace(behaviour=" ".join([event.behaviour, *chosen]))


def _recordings(
    file: Path, observation: Observation, wanted: set[str], point_seconds: float | None
) -> Iterator[Recording]:
    """Yield a recording for each video. Without a video, it has no stream."""
    id, folders = observation.id, (file.parent, file.parent.parent)  # Exports may have a folder of their own.
    videos = [
        linked_file(folders[0], link) or (None if is_project(file) else linked_file(folders[1], link))
        for link, _ in observation.files
    ]
    if not any(videos):
        links = listing([link for link, _ in observation.files], limit=3)
        cause = f"its video, {links}, is not in {folders[0]}" if links else "it was coded without a video"
        log.warning("%s, observation %r: %s.", file, id, cause)
        yield Recording(id, {})
        return
    events = [each for each in observation.events if point_seconds or each.stop is not None]
    chosen = [each for each in events if each.behaviour in wanted]
    subjects = sorted({each.subject for each in chosen or events})
    if len(subjects) > 1:
        raise KinesicError(f"it follows {listing(subjects)}. Choose one with --subject")
    lengths = [own or _length(video) for (_, own), video in zip(observation.files, videos, strict=True)]
    if not all(lengths[:-1]) or (all(lengths) and observation.total > 1.01 * sum(lengths) + 0.5):
        raise KinesicError("it spans videos that are absent or not named. Import the project file instead")
    edges = [0.0, *itertools.accumulate(lengths[:-1])]
    zeros = [observation.offset + each for each in observation.created or edges]
    if early := next((each for each in events if -math.inf < each.start < min(zeros) - 1e-3), None):
        raise KinesicError(f"{early.behaviour!r} starts before the video. Check the time offset in BORIS")
    segments, unknowns = _segments(id, chosen, point_seconds, zeros[-1] + (lengths[-1] or math.inf))
    subject = subjects[0] if subjects and subjects != [NOBODY] else None
    for number, (video, length, edge, zero) in enumerate(zip(videos, lengths, edges, zeros, strict=True), 1):
        # What runs past the last video stays, since it shows that the video or the offset is wrong.
        end = length if zero < max(zeros) else math.inf
        own, delay = None, picture_delay(video)
        if observation.coded or any(_touches(each, zero, zero + end) for each in events):
            own = _cut(segments, zero + delay, end - delay)
            first, last = (zero - edge + time for time in observation.interval)
            unseen = [*unknowns, Segment(-math.inf, first, UNLABELLED), Segment(last, math.inf, UNLABELLED)]
            reach = length - delay if length else max((each.end for each in own), default=0) + 1
            own = underlaid(own, disjoint(_cut(unseen, zero + delay, reach)))
        yield Recording(
            id if len(videos) == 1 else f"{id}/{number}",
            streams(video=video),
            segments=None if own is None else tuple(own),
            subject=subject,
            where=f"{file}, observation {id!r}",
        )


def _length(video: Path | None) -> float:
    """Return how long a video plays in BORIS, or 0 if it cannot be read."""
    return picture_delay(video) + rate_and_length(video)[1] if video else 0.0


def _touches(event: CodedEvent, start: float, end: float) -> bool:
    """Tell whether an event shows that someone coded the video between two times."""
    if event.stop is None or not event.paired:
        return any(start <= time < end for time in (event.start, event.stop) if time is not None)
    return event.start < end and event.stop > start


def _segments(
    id: str, events: list[CodedEvent], point_seconds: float | None, end: float
) -> tuple[list[Segment], list[Segment]]:
    """Return the labels on BORIS's clock, where the videos stop at `end`, and unpaired states as `?`."""
    states, unknowns, unpaired = [], [], []
    for start, stop, _, behaviour, _, comment, paired in events:
        if stop is not None and not paired:
            unknowns.append(Segment(start, stop, UNLABELLED))
            unpaired.append(
                f"{behaviour!r} " + (f"to {stop:g} s" if start == -math.inf else f"from {start:g} s")
            )
        elif stop is not None:
            confidence = re.fullmatch(r"confidence (\d(\.\d+)?(e-\d+)?)", comment)
            states.append(Segment(start, stop, behaviour, float(confidence[1]) if confidence else None))
    if unpaired:
        log.warning("%s: %s is unpaired, so its time is not used. Pair it in BORIS.", id, listing(unpaired))
    points = [each for each in events if each.stop is None]
    if not points:
        return states, unknowns
    # A point is the middle of its segment, which ends halfway to the next at the latest.
    times, half = sorted({each.start for each in points}), (point_seconds or 0) / 2
    limits = [-math.inf, *((one + other) / 2 for one, other in itertools.pairwise(times))]
    limits.append(end if times[-1] < end else math.inf)
    spans = {
        time: (max(time - half, low), min(time + half, high))
        for time, (low, high) in zip(times, itertools.pairwise(limits), strict=True)
    }
    brief = [Segment(*spans[each.start], each.behaviour) for each in points]
    # The points interrupt each behaviour separately, so that overlaps between behaviours remain.
    by_label = ([each for each in states if each.label == label] for label in {each.label for each in states})
    parts = {*brief, *(part for own in by_label for part in underlaid(brief, disjoint(own)))}
    return sorted(parts, key=lambda each: (each.start, each.end, each.label)), unknowns


def _cut(segments: Sequence[Segment], zero: float, end: float) -> list[Segment]:
    """Return what lies in a video that starts at `zero`, in its own seconds."""
    moved = ((round(s.start - zero, 9), round(s.end - zero, 9), s) for s in segments)
    return [replace(s, start=max(a, 0.0), end=min(b, end)) for a, b, s in moved if b > 0 and a < end]


def _refuse_concurrent(path: Path, recordings: Sequence[Recording]) -> None:
    """Refuse behaviours that mostly overlap others, since marking overlaps `?` would leave little."""
    coded, alone = defaultdict[str, float](float), defaultdict[str, float](float)
    for segments in (each.segments or () for each in recordings):
        labels = {each.label for each in segments} - {UNLABELLED}
        for each in (s for label in labels for s in disjoint([s for s in segments if s.label == label])):
            coded[each.label] += each.end - each.start
        for each in disjoint(segments):
            alone[each.label] += each.end - each.start
    if shared := sorted(label for label, seconds in coded.items() if 0 <= 2 * alone[label] <= seconds):
        raise KinesicError(
            f"In {path}, other behaviours overlap {listing(shared)} for half of the time or more, and a "
            "moment has one label. Choose behaviours that exclude each other with --classes."
        )

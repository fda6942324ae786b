"""Pairs two coders' labels of the same recordings, so that the second can be scored as if predicted."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kinesic.data.formats import elan
from kinesic.data.formats.annotations import PREDICTIONS_HEADER, Annotations, gather_annotations
from kinesic.data.formats.discovery import linked_file, streams
from kinesic.data.gaps import with_gaps
from kinesic.data.manifest.columns import stream_columns
from kinesic.data.manifest.reader import is_manifest_table, read_manifest
from kinesic.data.names import class_faults
from kinesic.data.runs.records import RecordingResult
from kinesic.data.tables.table import read_table
from kinesic.data.tiers import joined
from kinesic.data.timeline import Timeline
from kinesic.data.types import DEFAULT_RATE, UNLABELLED, Manifest, Recording, Segment, Task, by_tier
from kinesic.errors import KinesicError, counted, listing, raise_faults
from kinesic.evaluate.external import clip_timeline, source_exists, with_media
from kinesic.evaluate.metrics import class_names
from kinesic.pipeline.unlabelled import within
from kinesic.progress import progress


def are_coders(first: Path, second: Path) -> bool:
    """Tell whether the files are two coders' labels, and not a manifest and a table of predictions."""
    if _is_annotations(first) or second.is_dir() or _is_annotations(second):
        return True
    table = read_table(second, expect={*PREDICTIONS_HEADER, "annotations"})
    predicted = "id" in table.header and all(table.column("label"))
    return not predicted and ("annotations" in table.header or bool(stream_columns(table, sources=False)))


def coder_results(
    first: Path, second: Path, folder: Path
) -> tuple[Task, tuple[str, ...], list[RecordingResult], list[str]]:
    """Return the task, the tiers, a result for each recording that both have labelled, and notes."""
    if _is_annotations(first):
        shared = _shared_tiers(first, second)
        one, other = (_annotations(path, first.stem, shared) for path in (first, second))
    elif first.exists() and _is_annotations(second):
        raise KinesicError(
            f"{second} names no recordings. Add an id column, or compare it with one file of annotations."
        )
    else:
        one, other = (read_manifest(path, sources=False) for path in (first, second))
    theirs = {each.id: each for each in other.recordings if each.labelled}
    pairs = [(each, theirs[each.id]) for each in one.recordings if each.labelled and each.id in theirs]
    if not pairs or one.task is None or one.task != other.task:
        raise KinesicError(
            f"{first} and {second} share no labelled recording. Give the same ids in both, and labels or "
            "annotations in both."
        )
    tiered, home = max(len(one.tiers), len(other.tiers)) > 1, folder.resolve()
    results = [_result(*pair, home, tiered=tiered) for pair in progress(pairs, "measuring recordings")]
    places = dict.fromkeys(class_names(each.predicted for each in results), str(second))
    places |= dict.fromkeys(class_names(each.truth for each in results), str(first))
    raise_faults(f"{second} cannot be compared with {first}", class_faults(places))
    notes = [f"Two coders: {first} stands for the truth, and {second} for the prediction."]
    if alone := sum(each.labelled for each in one.recordings) + len(theirs) - 2 * len(pairs):
        notes.append(f"Left out as labelled by only one: {counted(alone, 'recording')}.")
    if one.task == "segment" and (absent := [each.id for each in results if not each.media]):
        notes.append(
            f"The media of {listing(absent, limit=3)} are absent, so each is compared up to the last "
            f"annotation of either coder, at its rate column or else {DEFAULT_RATE:g} frames a second."
        )
    # A tier that one coder lacks counts as empty. If they share none, `check_tiers` judges the names.
    tiers = {*one.tiers, *other.tiers} if {*one.tiers} & {*other.tiers} else one.tiers
    return one.task, tuple(sorted(tiers)), results, notes


def _is_annotations(path: Path) -> bool:
    """Tell whether a file is one recording's annotations, and not a table that names recordings."""
    if not is_manifest_table(path):
        return _is_eaf(path)
    if elan.documents(path):
        return True
    table = read_table(path, expect={*PREDICTIONS_HEADER, "start_frame", "end_frame", "annotations"})
    timed = {"start", "start_frame"} & {*table.header}
    return bool(timed) and not (
        {"id", "annotations"} & {*table.header} or stream_columns(table, sources=False)
    )


def _annotations(path: Path, id: str, tiers: Sequence[str]) -> Manifest:
    """Make a manifest of one file of annotations, with the video that an ELAN file links."""
    faults: list[str] = []
    links = elan.links_of(elan.videos_of(elan.parse(path))[0]) if _is_eaf(path) else []
    video = streams(video=linked_file(path.parent, *links))
    if tiers:
        read = {tier: elan.read_eaf(path, tier=tier, streams=video.values()) for tier in tiers}
        found = Annotations(joined(read), (), "seconds")
    else:
        found = gather_annotations(path, faults, video.values())
    raise_faults(f"{path} cannot be read as one recording's annotations", faults)
    row = Recording(
        id, video, segments=found.segments, annotations=path, unit=found.unit, segment_lines=found.lines
    )
    named = tuple(filter(None, by_tier(found.segments)))
    return Manifest(path, tuple(with_gaps([row], named)), dict.fromkeys(video, "pictures"), "segment", named)


def _shared_tiers(*paths: Path) -> list[str]:
    """Return the tiers that two ELAN files both have, if neither has one to read by default."""
    roots = {path: elan.parse(path) for path in paths if _is_eaf(path)}
    for path, root in roots.items():
        with contextlib.suppress(KinesicError):
            elan.default_tiers(path, root)
            return []
    names = [elan.tiers_of(roots[path]) if path in roots else {} for path in paths]
    return [name for name in names[0] if name in names[1]]


def _is_eaf(path: Path) -> bool:
    return path.suffix.lower() == ".eaf"


def _result(one: Recording, other: Recording, folder: Path, *, tiered: bool) -> RecordingResult:
    stream = next((each.first_stream for each in (one, other) if source_exists(each.first_stream)), None)
    if one.label:
        timeline = clip_timeline(one.first_stream)
    elif stream:
        timeline = Timeline.of_source(stream)
    elif one.unit != other.unit and not one.first_stream.rate:
        raise KinesicError(
            f"{one.annotations} counts {one.unit}, and {other.annotations} counts {other.unit}. "
            "Name them in two manifests, with the video or its rate."
        )
    else:
        rows = one, replace(other, streams=one.streams)
        timeline = max(map(Timeline.of_annotations, rows), key=lambda each: each.extent.end)
    truth, predicted = timeline.truth(one), timeline.truth(other)
    # Coders often name their only tier after themselves.
    own, theirs = (by_tier(each) if tiered else {"": [*each]} for each in (truth, predicted))
    truth = joined({tier: _masked(own.get(tier, []), theirs.get(tier, [])) for tier in own | theirs})
    result = RecordingResult(one.id, one.subject, timeline.extent, truth, joined(theirs))
    return with_media(result, stream, folder)


def _masked(own: Sequence[Segment], other: Sequence[Segment]) -> list[Segment]:
    """Mark as `?` what the other coder did not annotate."""
    gaps = [each for each in other if each.label == UNLABELLED]
    edges = [0.0, *(time for each in gaps for time in (each.start, each.end)), math.inf]
    shared = [Segment(start, end, "") for start, end in zip(edges[::2], edges[1::2], strict=True)]
    return [*within(shared, own), *gaps]

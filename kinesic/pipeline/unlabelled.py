"""Finds the time that nobody has labelled, and cuts predictions to it."""

import bisect
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kinesic.data.gaps import unannotated
from kinesic.data.store import Store, store_paths
from kinesic.data.timeline import Timeline
from kinesic.data.types import (
    DEFAULT_RATE,
    SLACK_SECONDS,
    UNLABELLED,
    Extent,
    Manifest,
    Recording,
    Segment,
    by_tier,
)
from kinesic.errors import KinesicError
from kinesic.pipeline.timelines import measured_timeline


def needing_labels(manifest: Manifest, features: Path | None) -> tuple[Recording, ...]:
    """Return the recordings that have no labels, or that have some time which nobody annotated."""
    with contextlib.ExitStack() as stack:
        paths = store_paths(features).values() if features else ()
        stores = [stack.enter_context(Store(path)) for path in paths]
        return tuple(each for each in manifest.recordings if _needs_labels(manifest, each, stores))


def _needs_labels(manifest: Manifest, recording: Recording, stores: Sequence[Store]) -> bool:
    if not recording.labelled or any(each.label == UNLABELLED for each in recording.segments or ()):
        return True
    if not recording.gaps:
        return False
    try:
        timeline = measured_timeline(manifest, recording, stores)
    except KinesicError:  # The fault is reported when the recording is labelled.
        return True
    return not timeline or any(unannotated(recording, timeline.extent, timeline.seconds))


def where_unlabelled(
    predicted: Sequence[Segment], manifest: Manifest, recording: Recording, stores: Iterable[Store]
) -> tuple[Segment, ...]:
    """Cut the predictions for a whole recording to the `?` time of their tiers."""
    measured = measured_timeline(manifest, recording, stores) if recording.unit == "frames" else None
    extent = Extent(predicted[0].start, max(each.end for each in predicted), DEFAULT_RATE)
    marked = tuple(each for each in recording.segments or () if each.label == UNLABELLED)
    gaps, pieces = (measured or Timeline(extent)).truth(replace(recording, segments=marked)), list[Segment]()
    for tier, own in by_tier(predicted).items():
        pieces += within([gap for gap in gaps if gap.tier == tier or len(manifest.tiers) < 2], own)
    return tuple(sorted(pieces, key=lambda each: each.start))


def within(spans: Sequence[Segment], segments: Iterable[Segment]) -> Iterator[Segment]:
    """Yield the parts of `segments` that lie in `spans`, which are in order and do not overlap."""
    ends = [each.end for each in spans]
    for each in segments:
        index = bisect.bisect_right(ends, each.start)
        while index < len(spans) and spans[index].start < each.end:
            start, end = max(each.start, spans[index].start), min(each.end, ends[index])
            if end - start > SLACK_SECONDS:
                yield replace(each, start=start, end=end)
            index += 1

"""Finds a recording's length from its stores, its source or its tables, and never guesses it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from kinesic.data.store import Store
from kinesic.data.timeline import Timeline
from kinesic.data.types import BACKGROUND, SLACK_SECONDS, UNLABELLED, Manifest, Recording, Segment, by_tier
from kinesic.errors import KinesicError
from kinesic.pipeline.timelines import measured_timeline

# The first frame of a part can be this long after its start.
LATE_SECONDS = 0.1


def find_timeline(
    manifest: Manifest, recording: Recording, predicted: Sequence[Segment], stores: Sequence[Store]
) -> Timeline:
    """Use the stores, the source, or else the tables. If none of them gives the end, it is infinite."""
    if timeline := measured_timeline(manifest, recording, stores):
        return timeline
    stream = recording.first_stream
    if recording.unit == "frames" and not stream.rate:
        raise KinesicError(
            "its annotations count frames, and with the source absent their rate is unknown. "
            f"Give --features, or a column {next(iter(manifest.streams), 'video')}_rate"
        )
    timeline = Timeline.of_annotations(recording)
    annotated = timeline.truth(replace(recording, gaps=())) if recording.segments else ()
    end = stream.end or _stated_end(annotated, predicted, stream.start)
    return replace(timeline, extent=replace(timeline.extent, end=end))


def _stated_end(annotated: Sequence[Segment], predicted: Sequence[Segment], start: float) -> float:
    """Return the end that the tables show, or infinity. A last gesture shows none, since rest may follow."""
    last = max(annotated, key=lambda each: each.end, default=Segment(start, start, ""))
    unannotated, ends = last.label == UNLABELLED, []
    for track in by_tier(predicted).values():
        # kinesic's own predictions leave no gap, from the start or from where the annotated time ends.
        resumed = (
            after.start for before, after in pairwise(track) if after.start - before.end > SLACK_SECONDS
        )
        since, final = max(resumed, default=track[0].start), track[-1]
        follows = since < last.start + SLACK_SECONDS if unannotated else abs(since - last.end) < SLACK_SECONDS
        whole = final.label == BACKGROUND or since < start + LATE_SECONDS or follows
        if whole and final.end > last.start + SLACK_SECONDS:
            ends.append(final.end if unannotated else max(final.end, last.end))
    return max(ends, default=last.end if unannotated or last.label == BACKGROUND else math.inf)

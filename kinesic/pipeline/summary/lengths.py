"""Finds how long a recording is, from whatever is at hand, and never guesses it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from kinesic.data.store import Store
from kinesic.data.timeline import Timeline
from kinesic.data.types import (
    BACKGROUND,
    SLACK_SECONDS,
    UNLABELLED,
    Extent,
    Recording,
    Segment,
    Stream,
    by_tier,
)
from kinesic.data.video.file import packet_index
from kinesic.data.video.frames import VIDEO_SUFFIXES
from kinesic.data.video.reader import open_video
from kinesic.errors import KinesicError
from kinesic.evaluate.external import source_exists
from kinesic.train.examples import cut_otherwise

# The first frame of a part can be this long after its start.
LATE_SECONDS = 0.1


def find_timeline(
    recording: Recording, predicted: Sequence[Segment], stores: Sequence[Store], first_column: str | None
) -> Timeline:
    """Go by the stores, the source, or else the tables. If none tells, the extent ends at infinity."""
    stream = recording.first_stream
    if held := [store for store in stores if recording.id in store and not cut_otherwise(recording, store)]:
        timeline = Timeline.of_stores(recording, held, first_column)
    elif source_exists(stream):
        extent = _undecoded(stream) if recording.unit == "seconds" else None
        timeline = Timeline(extent) if extent else Timeline.of_source(stream)
    elif recording.unit == "frames" and not stream.rate:
        raise KinesicError(
            "its annotations count frames, and with the source absent their rate is unknown. "
            f"Give --features, or a column {first_column or 'video'}_rate"
        )
    else:
        timeline = Timeline.of_annotations(recording)
        annotated = timeline.truth(replace(recording, gaps=())) if recording.segments else ()
        end = stream.end or _stated_end(annotated, predicted, stream.start)
        timeline = Timeline(replace(timeline.extent, end=end))
    return timeline


def _undecoded(stream: Stream) -> Extent | None:
    """Return a video's extent without decoding it, if its timestamps bear its header out."""
    if stream.path.suffix.lower() not in VIDEO_SUFFIXES or not stream.path.is_file():
        return None
    declared, index = open_video(stream.unshifted()).declared(), packet_index(stream.path)
    if not len(index.stamps) or index.stamps[0] < 0:  # A trimmed file keeps frames that it never shows.
        return None
    seconds = float(index.stamps[-1] - index.stamps[0]) * index.tick_seconds
    end = min(declared.end + (stream.offset or 0), stream.end or math.inf)
    agrees = abs(seconds + 1 / declared.rate - declared.end) < 0.5 / declared.rate
    return Extent(stream.start, end, declared.rate) if agrees and end > stream.start else None


def _stated_end(annotated: Sequence[Segment], predicted: Sequence[Segment], start: float) -> float:
    """Return the end that a table states. A last gesture states none, since rest may follow it."""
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

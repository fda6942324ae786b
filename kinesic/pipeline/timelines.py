"""Measures a recording from its stores or its source, with as little decoding as it can."""

import math
from collections.abc import Iterable

import numpy as np

from kinesic.data.store import Store
from kinesic.data.timeline import Timeline
from kinesic.data.types import Extent, Manifest, Recording, Stream
from kinesic.data.video.file import packet_index
from kinesic.data.video.frames import VIDEO_SUFFIXES
from kinesic.data.video.reader import open_video
from kinesic.evaluate.external import source_exists
from kinesic.train.examples import cut_otherwise


def measured_timeline(manifest: Manifest, recording: Recording, stores: Iterable[Store]) -> Timeline | None:
    """Return a recording's timeline from the stores, or else from its source, or None if neither has it."""
    if held := [store for store in stores if recording.id in store and not cut_otherwise(recording, store)]:
        return Timeline.of_stores(recording, held, next(iter(manifest.streams), None))
    if source_exists(stream := recording.first_stream):
        return _from_timestamps(stream) or Timeline.of_source(stream)
    return None


def _from_timestamps(stream: Stream) -> Timeline | None:
    """Time a video without decoding it, if its packets' timestamps agree with its header."""
    if stream.path.suffix.lower() not in VIDEO_SUFFIXES or not stream.path.is_file():
        return None
    declared, index = open_video(stream.unshifted()).declared(), packet_index(stream.path)
    if not len(index.stamps) or index.stamps[0] < 0:  # A trimmed file keeps frames that it never shows.
        return None
    times, offset = (index.stamps - index.stamps[0]) * index.tick_seconds, stream.offset or 0
    end = min(declared.end + offset, stream.end or math.inf)
    same_count = len(times) == round(declared.end * declared.rate)
    same_length = abs(times[-1] + 1 / declared.rate - declared.end) < 0.5 / declared.rate
    if not (same_count and same_length and end > stream.start):
        return None
    frame_times = None if stream.rate else offset + np.r_[times, declared.end]
    return Timeline(Extent(stream.start, end, declared.rate), frame_times, offset)

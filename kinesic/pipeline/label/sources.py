"""Reads what the page needs from a recording's streams: its timeline, and a trace of a signal's movement."""

import contextlib
import dataclasses
import math
from pathlib import Path

import numpy as np

from kinesic.data.fingerprints import fingerprints
from kinesic.data.signals.reader import read_signal
from kinesic.data.store import Store, store_paths
from kinesic.data.timeline import Timeline
from kinesic.data.types import DEFAULT_RATE, SLACK_SECONDS, Extent, Manifest, Recording
from kinesic.data.video.reader import open_video
from kinesic.errors import KinesicError
from kinesic.pipeline.label.media import Media

TRACE_POINTS = 20_000


def timeline_of(manifest: Manifest, recording: Recording, features: Path, media: Media) -> Timeline:
    """Return a recording's timeline from the stores, as in training, or else from its first stream."""
    column, stream = next(iter(recording.streams), ""), recording.first_stream
    here = bool(column) and stream.path.exists()
    is_video = here and manifest.streams[column] == "pictures"
    with contextlib.ExitStack() as stack:
        stores = (stack.enter_context(Store(path)) for path in store_paths(features).values())
        if held := [
            each for each in stores if recording.id in each and _is_current(each, recording, features)
        ]:
            timeline = Timeline.of_stores(recording, held, next(iter(manifest.streams), None))
            if not here or any(each.recipe.stream == column for each in held):
                return timeline
            # The labels must cover all of the first stream, in case that is extracted later.
            whole = open_video(stream).declared() if is_video else read_signal(stream).extent
            end = max(timeline.extent.end, min(whole.end, stream.end or math.inf))
            return dataclasses.replace(timeline, extent=dataclasses.replace(timeline.extent, end=end))
    if not here:
        raise KinesicError(f"{recording.where}: {stream.path} is not here, and {features} lacks it too.")
    if not is_video:
        return Timeline.of_source(stream)
    frames = media.playable(stream).frames
    edges = np.r_[frames, frames[-1] + (np.median(np.diff(frames)) if len(frames) > 1 else 1 / DEFAULT_RATE)]
    first, stop = np.searchsorted(frames, np.array([stream.start, stream.end or math.inf]) - SLACK_SECONDS)
    if first == stop:
        raise KinesicError(f"{recording.where}: it starts at {stream.start:g} s, after its video has ended.")
    start, end = max(0.0, float(edges[first])), float(edges[stop])
    return Timeline(Extent(start, end, float(stop - first) / (end - start)), edges)


def movement(manifest: Manifest, recording: Recording) -> np.ndarray:
    """Return (n, 3): starts, ends, and from 0 to 1 how far a row's first signal is from its median."""
    streams = [each for name, each in recording.streams.items() if manifest.streams[name] == "signal"]
    if not (streams and streams[0].path.exists()):
        return np.empty((0, 3))
    signal = read_signal(streams[0])
    values = np.nan_to_num(signal.values)
    power = (((values - np.median(values, axis=0)) / (values.std(axis=0) + 1e-12)) ** 2).mean(axis=1)
    firsts = np.arange(0, len(power), 1 + len(power) // TRACE_POINTS)
    levels = np.sqrt(np.add.reduceat(power, firsts) / np.diff(np.r_[firsts, len(power)]))
    edges, tallest = np.r_[signal.times[firsts], signal.extent.end], np.quantile(levels, 0.99) or 1
    return np.column_stack([edges[:-1], edges[1:], (levels / tallest).clip(max=1)])


def _is_current(store: Store, recording: Recording, features: Path) -> bool:
    """Tell whether a store's rows came from the recording's present source, as far as can be known."""
    stream = recording.streams.get(store.recipe.stream)
    if not stream:
        return not recording.streams
    return fingerprints([stream], features)[0] in (None, store.fingerprint(recording.id))

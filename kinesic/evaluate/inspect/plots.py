"""Draws one store for the page of `inspect`: two projections, and heat maps under the labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kinesic.data.store import Store
from kinesic.data.types import UNLABELLED, Recording, Segment
from kinesic.evaluate import figures
from kinesic.evaluate.inspect.probe import ProbeSample, project, some, spread_rows, standard_scores

MAX_HEAT_MAPS = 40
HEAT_CHANNELS = 36
HEAT_COLUMNS = 300


def gallery(store: Store, recordings: Sequence[Recording], sample: ProbeSample) -> dict[str, Any]:
    """Return what inspect.html shows of a store, given its recordings and a sample of them."""
    shown = some(recordings, MAX_HEAT_MAPS)
    segments = [_segments(store, recording) for recording in shown]
    colours = figures.colours_of([*sample.labels, *(each.label for own in segments for each in own)])
    subjects = [recording.subject or UNLABELLED for recording in sample.recordings]
    points = project(sample.values)
    projections = [
        {
            "by": by,
            "picture": figures.scatter(points, [palette[name] for name in names]),
            "colours": [(name, palette[name]) for name in sorted(set(names))],
        }
        for by, names, palette in (
            ("class", sample.labels, colours | {UNLABELLED: figures.MUTED}),
            ("subject", subjects, figures.colours_of(subjects) | {UNLABELLED: figures.MUTED}),
        )
        if by == "class" or set(names) != {UNLABELLED}
    ]
    channels = some(range(store.width), HEAT_CHANNELS)
    maps = [_even_rows(store, recording.id, channels) for recording in shown]
    scaled = np.split(standard_scores(np.concatenate(maps)), len(maps))
    heat = [
        {
            "recording": recording,
            "extent": store.extent(recording.id),
            "segments": own,
            "picture": figures.heat_map(rows.T),
        }
        for recording, own, rows in zip(shown, segments, scaled, strict=True)
    ]
    return {
        "points": len(points),
        "projections": projections,
        "colours": colours,
        "channels": len(channels),
        "recordings": len(recordings),
        "heat": heat,
    }


def _segments(store: Store, recording: Recording) -> Sequence[Segment]:
    extent = store.extent(recording.id)
    if recording.segments is None:
        return [Segment(extent.start, extent.end, recording.label or UNLABELLED)]
    return [each for each in recording.segments if each.end > extent.start and each.start < extent.end]


def _even_rows(store: Store, id: str, channels: Sequence[int]) -> np.ndarray:
    """Return the row in force at evenly spaced times, so that the map lines up with the labels."""
    times, values = spread_rows(store, id, HEAT_COLUMNS, channels)
    extent = store.extent(id)
    columns = extent.start + (np.arange(HEAT_COLUMNS) + 0.5) * extent.duration / HEAT_COLUMNS
    return values[np.maximum(np.searchsorted(times, columns, side="right") - 1, 0)]

"""Draws one store for the page of `inspect`: PCA by class and by subject, and heat maps under the labels."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kinesic.data.store import Store
from kinesic.data.types import UNLABELLED, Extent, Recording, Segment
from kinesic.evaluate import figures
from kinesic.evaluate.colours import colours_of, swatches
from kinesic.evaluate.inspect.probe import ProbeSample, even_rows, pca, standardise, subsample

MAX_HEAT_MAPS = 40
HEAT_CHANNELS = 36
HEAT_COLUMNS = 300


def store_plots(store: Store, recordings: Sequence[Recording], sample: ProbeSample) -> dict[str, Any]:
    """Return what inspect.html shows of a store, given its recordings and a sample of them."""
    shown, channels = subsample(recordings, MAX_HEAT_MAPS), subsample(range(store.width), HEAT_CHANNELS)
    extents = [store.extent(recording.id) for recording in shown]
    segments = list(map(_segments, shown, extents))
    colours = colours_of([*sample.labels, *(each.label for own in segments for each in own)])
    maps = np.stack([_heat_rows(store, recording.id, channels) for recording in shown])
    if len(present := maps[~np.isnan(maps[..., 0])]):
        maps = standardise(maps, present)
    pictures = [figures.heat_map(rows.T) for rows in maps]
    return {
        "points": len(sample.values),
        "projections": list(_projections(sample, colours)) if sample.labels else [],
        "colours": swatches(colours),
        "channels": len(channels),
        "recordings": len(recordings),
        "heat": list(zip(shown, extents, segments, pictures, strict=True)),
    }


def _projections(sample: ProbeSample, class_colours: dict[str, str]) -> Iterator[tuple[str, str, list[Any]]]:
    """Yield what each scatter plot is coloured by, its picture and its legend."""
    points, subjects = pca(sample.values), [each.subject or UNLABELLED for each in sample.recordings]
    for by, names in ("class", sample.labels), ("subject", subjects):
        if by == "class" or set(names) != {UNLABELLED}:
            colours = class_colours if by == "class" else colours_of(names)
            legend = {name: figures.MUTED if name == UNLABELLED else colours[name] for name in names}
            yield by, figures.scatter(points, [legend[name] for name in names]), sorted(legend.items())


def _segments(recording: Recording, extent: Extent) -> Sequence[Segment]:
    if recording.segments is None:
        return [Segment(extent.start, extent.end, recording.label or UNLABELLED)]
    return [each for each in recording.segments if each.end > extent.start and each.start < extent.end]


def _heat_rows(store: Store, id: str, channels: Sequence[int]) -> np.ndarray:
    """Return the latest row at each of some evenly spaced times, so that the map lines up with the labels."""
    times, values = even_rows(store, id, HEAT_COLUMNS, channels)
    extent = store.extent(id)
    columns = extent.start + (np.arange(HEAT_COLUMNS) + 0.5) * extent.duration / HEAT_COLUMNS
    return values[np.maximum(np.searchsorted(times, columns, side="right") - 1, 0)]

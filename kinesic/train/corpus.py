"""Labelled recordings and their stores, checked against each other."""

import dataclasses
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kinesic.data.annotations import timed_segments
from kinesic.data.fingerprints import fingerprints
from kinesic.data.recordings import Manifest, Recording
from kinesic.data.segments import Extent, Segment
from kinesic.data.sources import extent_of
from kinesic.data.store import Store, required_stores
from kinesic.errors import KinesicError, command, listing, raise_faults, unknown

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Example:
    """One labelled recording.

    Attributes:
        extent: That of its first stream, on whose frames it is scored.
        modalities: The stores that have it.
        media: Its first video, relative to the run.
    """

    id: str
    subject: str | None
    extent: Extent
    truth: tuple[Segment, ...]
    modalities: tuple[str, ...]
    fingerprints: tuple[str, ...]
    media: str | None


def open_stores(folder: Path, manifest: Manifest, names: Sequence[str] | None) -> dict[str, Store]:
    """Open the named stores, or all, in the order of the manifest's columns."""
    paths = required_stores(folder, manifest.path)
    for name in set(names or ()) - paths.keys():
        raise unknown(f"modality in {folder}:", name, paths)
    stores = {name: Store(path) for name, path in paths.items() if name in (names or paths)}
    places = {column: place for place, column in enumerate(manifest.streams)}
    return dict(sorted(stores.items(), key=lambda item: places.get(item[1].recipe.stream, len(places))))


def examples_of(manifest: Manifest, stores: dict[str, Store], run: Path) -> dict[str, Example]:
    """Return the labelled recordings, after listing any whose features are missing, stale or damaged."""
    recordings = [recording for recording in manifest.recordings if recording.labelled]
    if unlabelled := [recording.id for recording in manifest.recordings if not recording.labelled]:
        log.warning("Left out, having no labels: %s.", listing(unlabelled))
    _check_stores(manifest, recordings, stores)
    examples, faults, home = {}, [], run.resolve()
    for recording in recordings:
        # A column that the manifest does not have says nothing against the store.
        held = {
            name: store
            for name, store in stores.items()
            if recording.id in store
            and (store.recipe.stream in recording.streams or store.recipe.stream not in manifest.streams)
        }
        if not held:
            log.warning("Left out, having none of the modalities: %s.", recording.id)
            continue
        try:
            extent, truth = _stored_truth(recording, [*held.values()], next(iter(manifest.streams), None))
        except KinesicError as error:
            faults.append(str(error))
            continue
        videos = (
            stream.path for name, stream in recording.streams.items() if manifest.streams[name] == "pictures"
        )
        media = next((os.path.relpath(path, home) for path in videos), None)
        digests = tuple(dict.fromkeys(store.fingerprint(recording.id) for store in held.values()))
        examples[recording.id] = Example(
            recording.id, recording.subject, extent, truth, tuple(held), digests, media
        )
    raise_faults("The labels do not fit the recordings", faults)
    if not examples:
        raise KinesicError(f"No labelled recording of {manifest.path} is in the stores {listing(stores)}.")
    return examples


def _check_stores(manifest: Manifest, recordings: list[Recording], stores: dict[str, Store]) -> None:
    folder, faults = next(iter(stores.values())).path.parent, []
    streams = list({stream for recording in recordings for stream in recording.streams.values()})
    digests = dict(zip(streams, fingerprints(streams, folder), strict=True))
    for store in stores.values():
        column = store.recipe.stream
        due = {each.id: digests[each.streams[column]] for each in recordings if column in each.streams}
        kinds = {
            "lacks": [id for id in due if id not in store],
            "is older than the source of": [
                id for id, digest in due.items() if digest and id in store and digest != store.fingerprint(id)
            ],
            "is damaged in": store.damaged([each.id for each in recordings if each.id in store]),
        }
        faults += [f"{store.path} {kind}: {listing(ids)}" for kind, ids in kinds.items() if ids]
    fix = command("extract", manifest.path, "-o", folder)
    raise_faults(f"The features are not ready. Run `{fix}`, with the options that made them", faults)


def truth_of(
    recording: Recording, column: str, extent: Extent, clock: Callable[[], tuple[np.ndarray, np.ndarray]]
) -> tuple[Extent, tuple[Segment, ...]]:
    """Return the extent that a recording is scored on, and its labels in seconds.

    Args:
        column: The stream that was read, over `extent`.
        clock: Gives the source frames and the times of what was kept of it.
    """
    first, frame_times = next(iter(recording.streams), column), None
    if recording.unit == "frames" and first != column:  # Labels count the frames of the first stream.
        stream = recording.streams[first]
        extent = Extent(extent.start, extent.end, stream.rate or extent_of(stream).rate)
    elif recording.unit == "frames":
        # The rows' own frame numbers pin the clock down, even where the rate varies.
        frames, times = clock()
        count = max(frames[-1] + 1, frames[0] + round((extent.end - times[0]) * extent.rate))
        frame_times = np.interp(np.arange(count), np.r_[0, frames, count], np.r_[0, times, extent.end])
    return extent, timed_segments(recording, extent, frame_times)


def _stored_truth(
    recording: Recording, stores: list[Store], first_column: str | None
) -> tuple[Extent, tuple[Segment, ...]]:
    """Time the labels by the first store. They may outlast its stream if they can refer to another."""
    id, store = recording.id, stores[0]

    def over(extent: Extent) -> tuple[Extent, tuple[Segment, ...]]:
        return truth_of(recording, store.recipe.stream, extent, lambda: (store.frames(id), store.times(id)))

    own = store.extent(id)
    try:
        return over(own)
    except KinesicError:
        reach = max(each.extent(id).end for each in stores)
        if store.recipe.stream != first_column:  # Its length is unknown, but a wrong unit is far longer.
            reach = max(reach, own.end + own.duration)
        part_end = next((stream.end for stream in recording.streams.values()), None)
        extent, truth = over(dataclasses.replace(own, end=min(reach, part_end or reach)))
        return dataclasses.replace(extent, end=max([own.end, *(each.end for each in truth)])), truth

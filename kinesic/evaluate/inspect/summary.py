"""Gathers what `inspect` says about a store, a manifest or a run, as plain JSON values."""

import dataclasses
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kinesic.data.fingerprints import fingerprints
from kinesic.data.runs.records import Run
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.store import Store
from kinesic.data.tiers import joined
from kinesic.data.timeline import Timeline
from kinesic.data.types import Manifest, Recording, background_gaps, by_tier
from kinesic.errors import KinesicError
from kinesic.evaluate.metrics import headline
from kinesic.progress import progress
from kinesic.schema import to_plain

# A store within both limits is read whole. A larger one is sampled in evenly spaced windows.
WHOLE_BYTES = 64 << 20
WHOLE_RECORDINGS = 2000
WINDOWS = 256


def store_summary(store: Store, *, verify: bool) -> dict[str, Any]:
    """Describe a store and check its values: all of them, with their checksums, if `verify` is set."""
    rows = int(store.offsets[-1])
    small = rows * store.width * store.dtype.itemsize <= WHOLE_BYTES and len(store) <= WHOLE_RECORDINGS
    low, high = np.full((2, store.width), np.nan, np.float32)
    checked, absent, non_finite = 0, 0, Counter[str]()
    for id, block in _everything(store) if verify or small else _sample(store):
        values = block.astype(np.float32)
        if (bad := ~np.isfinite(values)).any():
            is_absent = np.isnan(values).all(1)  # The extractor found nothing in that frame.
            absent += int(is_absent.sum())
            non_finite[id] += int(bad[~is_absent].sum())
            values[bad] = np.nan
        low, high = np.fmin(low, np.fmin.reduce(values)), np.fmax(high, np.fmax.reduce(values))
        checked += len(values)
    extents = [store.extent(id) for id in store.ids]
    seconds, rates = sum(extent.duration for extent in extents), [extent.rate for extent in extents]
    return {
        "path": str(store.path),
        "bytes": store.path.stat().st_size,
        "recordings": len(store),
        "rows": rows,
        "width": store.width,
        "dtype": store.dtype.name,
        "seconds": seconds,
        "rows_per_second": rows / seconds if seconds else None,
        "source_rates": [min(rates), max(rates)],
        "recipe": to_plain(store.recipe),
        "rows_checked": checked,
        "absent_rows": absent,
        "non_finite": {id: count for id, count in non_finite.items() if count},
        "dead_channels": np.flatnonzero(~(low < high)).tolist() if checked - absent > 1 else [],
        "damaged": store.damaged(store.ids) if verify else None,
    }


def _everything(store: Store) -> Iterator[tuple[str, np.ndarray]]:
    for id in progress(store.ids, store.path.name):
        yield from ((id, block) for block in store.blocks(id))


def _sample(store: Store) -> Iterator[tuple[str, np.ndarray]]:
    total = int(store.offsets[-1])
    length = max(1, min(WHOLE_BYTES // 2 // (store.width * store.dtype.itemsize), total) // WINDOWS)
    for row in np.unique(np.arange(WINDOWS) * total // WINDOWS).tolist():
        index = int(np.searchsorted(store.offsets, row, side="right")) - 1
        yield store.ids[index], store.block(row, min(row + length, store.offsets[index + 1]))


def coverage(store: Store, manifest: Manifest) -> dict[str, Any]:
    """Sort the manifest's recordings by their state in a store.

    They are `current` (a count), `stale`, `missing`, `unchecked` (stored, but the source cannot be read), or
    have `no_stream`. `extra` ones are in the store alone.
    """
    streams = {each.id: each.streams.get(store.recipe.stream) for each in manifest.recordings}
    stored = {id: stream for id, stream in streams.items() if stream and id in store}
    digests = dict(zip(stored, fingerprints(list(stored.values()), store.path.parent), strict=True))
    known = [id for id, digest in digests.items() if digest]
    stale = [
        id for id in known if digests[id] != store.fingerprint(id) or store.is_left_behind(id, stored[id])
    ]
    return {
        "current": len(known) - len(stale),
        "stale": stale,
        "missing": [id for id, stream in streams.items() if stream and id not in store],
        "unchecked": [id for id, digest in digests.items() if not digest],
        "no_stream": [id for id, stream in streams.items() if not stream],
        "extra": [id for id in store.ids if id not in streams],
    }


def in_seconds(recording: Recording, stores: Mapping[str, Store], faults: list[str]) -> Recording:
    """Put annotations in seconds and fill their gaps with background, or add to `faults`.

    No video is decoded: the timeline comes from a store of the first stream, or else from the annotations.
    """
    if recording.segments is None:
        return recording
    first = next(iter(recording.streams), None)
    held = [store for store in stores.values() if recording.id in store]
    timed = any(store.recipe.stream == first for store in held)
    try:
        timeline = Timeline.of_stores(recording, held, first) if timed else Timeline.of_annotations(recording)
        segments = timeline.truth(recording)
    except KinesicError as error:
        faults.append(str(error))
        return dataclasses.replace(recording, segments=None)
    tiers = by_tier(segments) or {"": []}
    filled = joined({tier: [*own, *background_gaps(own, timeline.extent)] for tier, own in tiers.items()})
    return dataclasses.replace(recording, segments=filled, unit="seconds")


def manifest_summary(manifest: Manifest, recordings: Sequence[Recording]) -> dict[str, Any]:
    """Describe a manifest, given its recordings with their annotations in seconds."""
    classes: dict[Any, dict[str, float]] = defaultdict(lambda: defaultdict(int))
    for recording in recordings:
        for label in {recording.label, *(each.label for each in recording.segments or ())} - {None}:
            classes[label]["recordings"] += 1
        for segment in recording.segments or ():
            classes[segment.label]["segments"] += 1
            classes[segment.label]["seconds"] += float(segment.end - segment.start)
    streams = {}
    for name, kind in manifest.streams.items():
        paths = {each.id: each.streams[name].path for each in recordings if name in each.streams}
        absent = [id for id, path in paths.items() if not path.exists()]
        streams[name] = {"kind": kind, "recordings": len(paths), "absent": absent}
    return {
        "path": str(manifest.path),
        "task": manifest.task,
        **({"tiers": list(manifest.tiers)} if manifest.tiers else {}),
        "recordings": len(recordings),
        "labelled": sum(recording.labelled for recording in recordings),
        "subjects": dict(Counter(each.subject for each in recordings if each.subject)),
        "splits": dict(Counter(each.split for each in recordings if each.split)),
        "streams": streams,
        "classes": {name: dict(classes[name]) for name in sorted(classes)},
    }


def run_summary(folder: Path, run: Run) -> dict[str, Any]:
    """Describe a run, finished or not, with its scores if it has been evaluated."""
    unfinished = RunDir(folder).unfinished_folds(run)
    folds = [
        {side: len(ids) for side, ids in vars(split).items()} | {"finished": fold not in unfinished}
        for fold, split in enumerate(run.splits)
    ]
    finished, scored, scores = not unfinished, folder / "metrics.json", {}
    if finished and scored.is_file():
        try:
            scores = headline(json.loads(scored.read_bytes()))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise KinesicError(f"{scored} is damaged. Write it again with `kinesic evaluate`.") from error
    modalities = {
        name: {"width": run.widths.get(name), "recipe": to_plain(each)} for name, each in run.recipes.items()
    }
    return {
        "finished": finished,
        "kind": run.kind,
        "task": run.task,
        "classes": list(run.classes),
        "modalities": modalities,
        "folds": folds,
        "scores": scores,
        "config": run.config,
    }

"""A store as a table with a row for each of its rows: a pandas DataFrame, or a Parquet file."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kinesic.data.files import atomic_write
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.skeleton import POINT_NAMES
from kinesic.data.store import Store
from kinesic.data.timeline import Timeline
from kinesic.data.types import BACKGROUND, UNLABELLED, Manifest, Recording, by_tier, segment_at
from kinesic.errors import KinesicError, command, listing, require

if TYPE_CHECKING:
    import pandas as pd

BATCH_VALUES = 1 << 23
BATCH_ROWS = 1 << 17
# Parquet's footer grows with columns × batches, so a wider store gets one column of lists.
MAX_COLUMNS = 4096


def to_dataframe(
    store: Store | str | Path, manifest: str | Path | None = None, *, ids: Sequence[str] | None = None
) -> "pd.DataFrame":
    """Return a store's rows in memory, with the columns `id`, `time`, `frame`, and one for each channel.

    Args:
        manifest: Keeps only its recordings, and adds their subjects, splits, notes and each row's label.
        ids: Keep only these recordings.
    """
    described = read_manifest(manifest, sources=False) if manifest else None
    with contextlib.nullcontext(store) if isinstance(store, Store) else Store(Path(store)) as opened:
        (frame,) = _batches(opened, described, [opened], [ids] if isinstance(ids, str) else ids, None)
    return frame


def write_parquet(path: Path, store: Store, manifest: Manifest | None, clocks: Sequence[Store]) -> None:
    """Write what `to_dataframe` gives, a batch at a time. The stores `clocks` time the labels."""
    import pyarrow as pa
    from pyarrow import parquet

    batches = _batches(store, manifest, clocks, None, max(1, min(BATCH_ROWS, BATCH_VALUES // store.width)))
    tables = (pa.Table.from_pandas(each, preserve_index=False).replace_schema_metadata() for each in batches)
    first = next(tables)
    texts = [each.name for each in first.schema if not pa.types.is_floating(each.type)]
    with (
        atomic_write(path) as temp,
        parquet.ParquetWriter(temp, first.schema, use_dictionary=texts, write_statistics=texts) as writer,
    ):
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def channel_names(store: Store) -> list[str]:
    """Return the store's own names, those of the landmarks, or else numbered ones."""
    recipe = store.recipe
    if recipe.channels:
        return list(recipe.channels)
    if not recipe.keypoints:
        return [f"{store.path.stem}_{index}" for index in range(store.width)]
    numbered = (f"point_{index}" for index in range(store.width // len(recipe.keypoints)))
    points = POINT_NAMES if recipe.view == "landmarks" else numbered
    return [
        f"{point}.{'confidence' if axis == 'c' else axis}" for point in points for axis in recipe.keypoints
    ]


def _batches(
    store: Store,
    manifest: Manifest | None,
    clocks: Sequence[Store],
    ids: Sequence[str] | None,
    size: int | None,
) -> Iterator["pd.DataFrame"]:
    """Yield tables of `size` rows, or one of all."""
    require("pandas", extra="tables", purpose="A table of features")
    import pandas as pd

    recordings = {each.id: each for each in manifest.recordings} if manifest else {}
    if ids is None:
        ids = [id for id in recordings if id in store] if manifest else store.ids
    if not ids or (manifest and not recordings.keys() >= set(ids)):
        of = f" of {manifest.path}" if manifest else ""
        raise KinesicError(f"Choose recordings{of} that {store.path} has: {listing(store.ids, limit=3)}.")
    if damaged := store.damaged(ids):
        fix = command("extract", manifest.path if manifest else "MANIFEST", "-o", store.path.parent)
        raise KinesicError(f"{store.path} is damaged in {listing(damaged)}. Run: {fix}")
    tiers = sorted({part.tier for each in recordings.values() for part in each.segments or ()}) or [""]
    labels = {f"label_{tier}" if tier else "label": tier for tier in tiers} if manifest else {}
    facts = {id: _facts(each, {"id", "time", "frame", *labels}) for id, each in recordings.items()}
    filled = dict.fromkeys(name for own in facts.values() for name, text in own.items() if text)
    taken = {"id", "time", "frame", *labels, *filled}
    names = [f"{store.path.stem}_{name}" if name in taken else name for name in channel_names(store)]

    def table(pieces: list[tuple[dict[str, np.ndarray], np.ndarray]]) -> pd.DataFrame:
        columns = {name: np.concatenate([own[name] for own, _ in pieces]) for name in pieces[0][0]}
        left = pd.DataFrame(columns).astype(dict.fromkeys(taken - {"time", "frame"}, "string"))
        values = np.concatenate([rows for _, rows in pieces], dtype=np.float32)
        if size and store.width > MAX_COLUMNS:
            return left.assign(features=list(values))
        return pd.concat([left, pd.DataFrame(values, columns=names, copy=False)], axis=1)

    pieces: list[Any] = []
    count = 0
    for id in ids:
        times, frames, start = store.times(id), store.frames(id), 0
        if manifest:
            held = [each for each in clocks if id in each]
            truth = Timeline.of_stores(recordings[id], held, next(iter(manifest.streams), None)).truth(
                recordings[id]
            )
        for rows in store.blocks(id, size):
            part, start = slice(start, start + len(rows)), start + len(rows)
            own = {"id": np.full(len(rows), id, object), "time": times[part], "frame": frames[part]}
            own |= {name: np.full(len(rows), facts[id].get(name), object) for name in filled}
            for name, tier in labels.items():
                track = truth if recordings[id].segments is None else by_tier(truth).get(tier, [])
                words = np.array(
                    [*(None if s.label == UNLABELLED else s.label for s in track), BACKGROUND], object
                )
                middles = times[part] + 0.5 / store.extent(id).rate
                own[name] = words[
                    segment_at(track, middles) if recordings[id].segments is not None else [0] * len(rows)
                ]
            if size and count + len(rows) > size:
                yield table(pieces)
                pieces, count = [], 0
            pieces.append((own, rows))
            count += len(rows)
    yield table(pieces)


def _facts(recording: Recording, taken: set[str]) -> dict[str, str | None]:
    """Return the cells that all of a recording's rows share."""
    notes = {f"note_{name}" if name in taken else name: text for name, text in recording.notes.items()}
    return {"subject": recording.subject, "split": recording.split, "camera": recording.camera, **notes}

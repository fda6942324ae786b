"""A store as a table with a row for each of its rows: a pandas DataFrame, or a Parquet file."""

import contextlib
import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kinesic.data.files import atomic_write
from kinesic.data.keypoints.arrays import point_channels
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.skeleton import POINT_NAMES
from kinesic.data.store import Store
from kinesic.data.timeline import Timeline
from kinesic.data.types import BACKGROUND, UNLABELLED, Manifest, Recording, by_tier, segment_at
from kinesic.errors import KinesicError, command, listing, require

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

BATCH_VALUES = 1 << 23
BATCH_ROWS = 1 << 17
# Parquet's footer grows with columns × batches, so a wider store gets one column of lists.
MAX_COLUMNS = 4096

# Some rows of one recording: the columns that describe them, and their values.
Piece = tuple[dict[str, np.ndarray], np.ndarray]


def to_dataframe(
    store: Store | str | Path, manifest: str | Path | None = None, *, ids: Sequence[str] | None = None
) -> "pd.DataFrame":
    """Load a store's features into a pandas DataFrame. This needs the `tables` extra.

    Args:
        store: An open store, or its path.
        manifest: Keep only this manifest's recordings, and add their subjects, splits and notes, and each
            row's label.
        ids: Keep only these recordings.

    Returns:
        A table with the columns `id`, `time` and `frame`, and a float32 column for each channel.

    Raises:
        KinesicError: If the store cannot be read, or an id is not in it.
    """
    described = read_manifest(manifest, sources=False) if manifest else None
    with contextlib.nullcontext(store) if isinstance(store, Store) else Store(Path(store)) as opened:
        pieces = _pieces(opened, described, [opened], [ids] if isinstance(ids, str) else ids)
        return next(_batches(opened, pieces, math.inf))


def write_parquet(path: Path, store: Store, manifest: Manifest | None, clocks: Sequence[Store]) -> None:
    """Write what `to_dataframe` gives, a batch at a time. The stores `clocks` time the labels."""
    import pyarrow as pa
    from pyarrow import parquet

    size = max(1, min(BATCH_ROWS, BATCH_VALUES // store.width))
    batches = _batches(store, _pieces(store, manifest, clocks, None, size), size)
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
    return list(point_channels(points, recipe.keypoints))


def _batches(store: Store, pieces: Iterator[Piece], size: float) -> Iterator["pd.DataFrame"]:
    """Join pieces into tables of at most `size` rows."""
    require("pandas", extra="tables", purpose="A table of features")
    import pandas as pd

    def table(held: list[Piece]) -> pd.DataFrame:
        columns = {name: np.concatenate([own[name] for own, _ in held]) for name in held[0][0]}
        left = pd.DataFrame(columns).astype(dict.fromkeys(columns.keys() - {"time", "frame"}, "string"))
        values = np.concatenate([rows for _, rows in held], dtype=np.float32)
        if size < math.inf and store.width > MAX_COLUMNS:
            return left.assign(features=list(values))
        names = [f"{store.path.stem}_{name}" if name in columns else name for name in channel_names(store)]
        return pd.concat([left, pd.DataFrame(values, columns=names, copy=False)], axis=1)

    held, count = list[Piece](), 0
    for piece in pieces:
        if count + len(piece[1]) > size:
            yield table(held)
            held, count = [], 0
        held.append(piece)
        count += len(piece[1])
    yield table(held)


def _pieces(
    store: Store,
    manifest: Manifest | None,
    clocks: Sequence[Store],
    ids: Sequence[str] | None,
    size: int | None = None,
) -> Iterator[Piece]:
    """Yield each recording's rows, `size` at a time, with the columns that describe them."""
    recordings = {each.id: each for each in manifest.recordings} if manifest else {}
    if ids is None:
        ids = [id for id in recordings if id in store] if manifest else store.ids
        if ids and (lacking := [id for id in recordings if id not in store]):
            log.warning("Left out, as %s lacks them: %s.", store.path, listing(lacking, limit=5))
    if not ids or (manifest and not recordings.keys() >= set(ids)):
        of = f" of {manifest.path}" if manifest else ""
        raise KinesicError(f"Choose recordings{of} that {store.path} has: {listing(store.ids, limit=3)}.")
    if damaged := store.damaged(ids):
        fix = command("extract", manifest.path if manifest else "MANIFEST", "-o", store.path.parent)
        raise KinesicError(f"{store.path} is damaged in {listing(damaged)}. Run: {fix}")
    filled = dict.fromkeys(name for each in recordings.values() for name in _cells(each))
    for id in ids:
        times, start = store.times(id), 0
        cells = {"id": id} | (filled | _cells(recordings[id]) if manifest else {})
        columns = {name: np.broadcast_to(np.array(text, object), len(times)) for name, text in cells.items()}
        columns |= {"time": times, "frame": store.frames(id)}
        if manifest:
            columns |= _labels(manifest, recordings[id], clocks, times + 0.5 / store.extent(id).rate)
        for rows in store.blocks(id, size):
            yield {name: column[start : start + len(rows)] for name, column in columns.items()}, rows
            start += len(rows)


def _cells(recording: Recording) -> dict[str, str]:
    """Return the manifest's cells that describe a recording and are not empty."""
    cells = {"subject": recording.subject, "split": recording.split, "camera": recording.camera}
    for name, text in recording.notes.items():
        cells[f"note_{name}" if name in ("time", "frame") or name.startswith("label_") else name] = text
    return {name: text for name, text in cells.items() if text}


def _labels(
    manifest: Manifest, recording: Recording, clocks: Sequence[Store], times: np.ndarray
) -> dict[str, np.ndarray]:
    """Return a column for each tier, with the label at each time, or None where nobody annotated."""
    held, first = [each for each in clocks if recording.id in each], next(iter(manifest.streams), None)
    tracks, columns = by_tier(Timeline.of_stores(recording, held, first).truth(recording)), {}
    for tier in manifest.tiers or [""]:
        track = tracks.get(tier, [])
        # Index -1 finds the last word: a clip's label is that of all its rows.
        words = [None if each.label == UNLABELLED else each.label for each in track]
        words.append(recording.label if recording.segments is None else BACKGROUND)
        columns[f"label_{tier}" if tier else "label"] = np.array(words, object)[segment_at(track, times)]
    return columns

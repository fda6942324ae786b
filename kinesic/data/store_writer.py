"""Writes a store. A published file is never modified: a whole new one is renamed into its place."""

import io
import json
import os
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import BinaryIO

import h5py
import numpy as np

from kinesic.data.recipe import Recipe
from kinesic.data.store import index_checksum
from kinesic.data.types import Extent
from kinesic.schema import FORMAT_VERSION, to_plain

WRITE_BACK_BYTES = 1 << 27


@dataclass(frozen=True, slots=True)
class StoreRecord:
    """One recording on its way into a store. Its `clock` (times and frames) and rows are read lazily.

    Attributes:
        checksum: Its checksum in the store that it is copied from, so that it need not be computed again.
        content: The digest of its source's bytes, if that is known.
    """

    id: str
    fingerprint: str
    extent: Extent
    shape: tuple[int, int]
    dtype: np.dtype
    clock: Callable[[], tuple[np.ndarray, np.ndarray]]
    blocks: Callable[[], Iterable[np.ndarray]]
    checksum: int | None = None
    content: str = ""


def write_store(target: BinaryIO, recipe: Recipe, entries: Sequence[StoreRecord]) -> None:
    """Write entries of one width to an open file, in float32 if any of them needs it.

    The HDF5 library can crash on a full disk, so it only lays the file out, in memory, with the
    large arrays last. All bytes then go to disk through plain writes, which fail with an OSError.
    """
    dtype = np.result_type(np.float16, *{entry.dtype for entry in entries})
    offsets, width = np.cumsum([0, *(entry.shape[0] for entry in entries)]), entries[0].shape[1]
    checksums_at, frames_at, times_at, features_at = _write_layout(target, recipe, entries, offsets, dtype)
    checksums, waiting = np.zeros(len(entries), np.uint32), 0
    for index, (entry, row) in enumerate(zip(entries, offsets.tolist(), strict=False)):
        checksum, known = 0, entry.checksum if entry.dtype == dtype else None
        target.seek(features_at + row * width * dtype.itemsize)
        for block in entry.blocks():
            data = np.ascontiguousarray(block, dtype).data
            checksum = zlib.crc32(data, checksum) if known is None else 0
            waiting += target.write(data)
            if waiting > WRITE_BACK_BYTES:
                _write_back(target)
                waiting = 0
        times, frames = entry.clock()
        for column, kind, place in (times, np.float64, times_at), (frames, np.int64, frames_at):
            data = np.ascontiguousarray(column, kind).data
            checksum = zlib.crc32(data, checksum)
            target.seek(place + row * 8)
            target.write(data)
        checksums[index] = checksum if known is None else known
    target.seek(checksums_at)
    target.write(checksums.data)


def _write_back(target: BinaryIO) -> None:
    """Have Linux start writing to the disk, and free the pages that it has written.

    The disk then works while the rest is copied, and a large store does not fill the page cache.
    """
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(target.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _write_layout(
    target: BinaryIO, recipe: Recipe, entries: Sequence[StoreRecord], offsets: np.ndarray, dtype: np.dtype
) -> list[int]:
    """Write the index, and return the byte offsets of the checksums, frames, times and features."""
    layout = io.BytesIO()
    with h5py.File(layout, "w") as file:
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["recipe"] = json.dumps(to_plain(replace(recipe, channels=None)))
        file["ids"] = np.array([entry.id for entry in entries], h5py.string_dtype())
        file["fingerprints"] = np.array([entry.fingerprint for entry in entries], "S")
        file["contents"] = np.array([entry.content for entry in entries], "S32")
        if recipe.channels:
            file["channels"] = np.array(recipe.channels, h5py.string_dtype())
        file["offsets"] = offsets
        file["starts"] = [entry.extent.start for entry in entries]
        file["durations"] = [entry.extent.duration for entry in entries]
        file["source_rates"] = [entry.extent.rate for entry in entries]
        if recipe.keypoints and not recipe.is_signal:
            file["aspects"] = [entry.extent.aspect for entry in entries]
        file.attrs["index_checksum"] = index_checksum(file)
        shapes = {
            "checksums": ((len(entries),), np.uint32),
            "frames": ((offsets[-1],), np.int64),
            "times": ((offsets[-1],), np.float64),
            "features": ((offsets[-1], entries[0].shape[1]), dtype),
        }
        arrays = [file.create_dataset(name, *shape, fill_time="never") for name, shape in shapes.items()]
        for array in arrays:
            array[(0,) * array.ndim] = 0  # The first write gives an array its place in the file.
        places = [array.id.get_offset() for array in arrays]
    target.write(layout.getbuffer())
    return places

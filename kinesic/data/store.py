"""Reads a store: one modality's features for all recordings, in one HDF5 file."""

import bisect
import contextlib
import json
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from kinesic.data.kinds import refuse_other_kind
from kinesic.data.recipe import Recipe
from kinesic.data.signals.holes import NO_HOLES, holes_in
from kinesic.data.signals.reader import STAMPED_SUFFIXES
from kinesic.data.types import Extent, Manifest, Stream
from kinesic.errors import KinesicError, command, listing, unknown
from kinesic.progress import progress
from kinesic.schema import FORMAT_VERSION, build, check_version

BLOCK_BYTES = 1 << 23
# The checksum of fewer bytes than this is quicker to compute than to hand to a thread.
THREAD_BYTES = 1 << 19
# Up to this many rows, reading all of a recording's times is quicker than bisecting them in the file.
SEARCH_ROWS = 1 << 15
# Ends the stored fingerprint of a file that may have time stamps. Without it, an older release read the file.
READER_MARK = "_2"


@dataclass(frozen=True)
class Features:
    """Rows of one recording in a store.

    Attributes:
        times: Each row's time in seconds, as float64 of shape (rows,).
        values: The features, of shape (rows, width), in the store's dtype.
    """

    times: np.ndarray
    values: np.ndarray

    def __repr__(self) -> str:
        return f"Features(times={self.times.shape}, values={self.values.shape} {self.values.dtype})"


def rows_covering(times: Any, start: float, end: float, first: int, stop: int) -> slice:
    """Bisect `times[first:stop]` for the rows from the last one before `start` until `end`."""
    low = bisect.bisect_left(times, start, first + 1, stop) - 1
    return slice(low, bisect.bisect_left(times, end, low + 1, stop))


def reader_mark(stream: Stream) -> str:
    """Return what follows a stream's fingerprint in a store."""
    return READER_MARK if stream.path.suffix.lower() in STAMPED_SUFFIXES else ""


class DamagedStoreError(KinesicError):
    """A store that cannot be opened at all."""


class DamagedRowsError(KinesicError):
    """A recording in a store fails its checksum."""

    @classmethod
    def of(cls, path: Path, ids: Sequence[str]) -> Self:
        return cls(f"{path} is damaged in: {listing(ids)}. Run `kinesic extract` to mend it.")


class Store:
    """One modality's features for all recordings, open for reading.

    `store[id]` or `store[i]` gives a whole recording as a float32 array of shape (rows, width), so a store
    also serves as a PyTorch Dataset. It goes on reading the file that it opened, even after `extract` has
    written a newer one.

    Attributes:
        ids: The recordings' ids, in file order.
        width: The number of features in a row.
        dtype: The type of the stored features, float16 or float32.
        recipe: The settings that the features were extracted with.
        offsets: Recording `i` is rows `offsets[i]:offsets[i + 1]`.
        fingerprints: A digest of each recording's source, by which `extract` notices a change.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise KinesicError(f"There is no store at {path}. Make one with `kinesic extract`.")
        if path.suffix.lower() not in (".h5", ".hdf5") and not h5py.is_hdf5(path):
            refuse_other_kind(path, "a store")
            raise KinesicError(f"{path} is not a store. Give one that `kinesic extract` made, or its folder.")
        version = FORMAT_VERSION
        try:
            self._file = file = _open(path)
            version = int(file.attrs["format_version"])
            channels = file["channels"].asstr()[:].tolist() if "channels" in file else None
            self.recipe = build(Recipe, json.loads(file.attrs["recipe"]) | {"channels": channels}, "recipe")
            self._contents = file["contents"][:] if "contents" in file else None
            self.ids: list[str] = file["ids"].asstr()[:].tolist()
            self.fingerprints: list[str] = file["fingerprints"].asstr()[:].tolist()
            self.offsets: np.ndarray = file["offsets"][:]
            self._extents = np.stack([file[name][:] for name in ("starts", "durations", "source_rates")], 1)
            self._aspects = file["aspects"][:] if "aspects" in file else np.ones(len(self.ids))
            self._checksums: np.ndarray = file["checksums"][:]
            self._features, self._times, self._frames = file["features"], file["times"], file["frames"]
            if file.attrs["index_checksum"] != index_checksum(file):
                raise ValueError("its index fails its checksum")
        except PermissionError:
            raise
        except (OSError, KeyError, ValueError, RuntimeError, TypeError, KinesicError) as error:
            check_version(path, version)
            raise DamagedStoreError(
                f"{path} is damaged or is not a kinesic store ({error}). "
                "Rebuild it with `kinesic extract --overwrite`."
            ) from error
        check_version(path, version)
        self.width: int = self._features.shape[1]
        self.dtype: np.dtype = self._features.dtype
        self._index = {id: index for index, id in enumerate(self.ids)}
        self._has_marks = any(each.endswith(READER_MARK) for each in self.fingerprints)
        self._holes: dict[str, np.ndarray] = {}

    def read(self, id: str, *, start: float | None = None, end: float | None = None) -> Features:
        """Return a recording's rows whose times are in `[start, end)`, in the store's own dtype."""
        first, stop = self.rows(id)
        low = first if start is None else bisect.bisect_left(self._times, start, first, stop)
        high = stop if end is None else bisect.bisect_left(self._times, end, low, stop)
        return Features(self._times[low:high], self._features[low:high])

    def covering(self, id: str, start: float, end: float) -> Features:
        """Return a recording's rows from the last one before `start` until `end`. There is at least one."""
        first, stop = self.rows(id)
        if stop - first > SEARCH_ROWS:
            rows = rows_covering(self._times, start, end, first, stop)
            return Features(self._times[rows], self._features[rows])
        rows = rows_covering(times := self._times[first:stop], start, end, 0, stop - first)
        return Features(times[rows], self._features[first + rows.start : first + rows.stop])

    def times(self, id: str) -> np.ndarray:
        """Return the time of each of a recording's rows."""
        return self._times[slice(*self.rows(id))]

    def frames(self, id: str) -> np.ndarray:
        """Return the frame or sample number, counted from 0, of each of a recording's rows."""
        return self._frames[slice(*self.rows(id))]

    def holes(self, id: str) -> np.ndarray:
        """Return (n, 2): the stretches in which a signal has no samples. A video holds its last frame."""
        if self.recipe.is_signal and id not in self._holes:
            holes = holes_in(self.times(id), self.extent(id))
            self._holes[id] = holes if len(holes) else NO_HOLES
        return self._holes.get(id, NO_HOLES)

    def blocks(self, id: str, rows: int | None = None) -> Iterator[np.ndarray]:
        """Yield a recording's features in blocks of `rows` rows, or by default of a few megabytes."""
        first, stop = self.rows(id)
        step = rows or max(1, BLOCK_BYTES // (self.width * self.dtype.itemsize))
        for row in range(first, stop, step):
            yield self._features[row : min(row + step, stop)]

    def block(self, first: int, stop: int) -> np.ndarray:
        """Return rows of `/features`, whichever recordings they belong to."""
        return self._features[first:stop]

    def all_times(self) -> np.ndarray:
        """Return the time of every row in the store, in seconds of that row's recording."""
        return self._times[:]

    def rows(self, id: str) -> tuple[int, int]:
        """Return a recording's first row in `/features`, and the row after its last."""
        index = self._position(id)
        return int(self.offsets[index]), int(self.offsets[index + 1])

    def extent(self, id: str) -> Extent:
        """Return the part of the source that a recording's rows stand for."""
        start, duration, rate = self._extents[self._position(id)].tolist()
        return Extent(start, start + duration, rate, float(self._aspects[self._position(id)]))

    def fingerprint(self, id: str) -> str:
        """Return the digest of the source that a recording's rows came from."""
        return self.marked_fingerprint(id).removesuffix(READER_MARK)

    def marked_fingerprint(self, id: str) -> str:
        """Return a recording's fingerprint as it is stored, with any `READER_MARK`."""
        return self.fingerprints[self._position(id)]

    def is_left_behind(self, id: str, stream: Stream) -> bool:
        """Tell whether an older release read this recording than others here, so that they may not match."""
        return self._has_marks and not self.marked_fingerprint(id).endswith(reader_mark(stream))

    def content(self, id: str) -> str:
        """Return the digest of a source's bytes alone, or "" if the store does not have it."""
        return "" if self._contents is None else str(self._contents[self._position(id)].decode())

    def checksum(self, id: str) -> int:
        """Return the CRC-32 that a recording was written with."""
        return int(self._checksums[self._position(id)])

    def intact(self, id: str) -> bool:
        """Tell whether a recording's rows and times still match their checksum."""
        checksum = 0
        for block in self.blocks(id):
            checksum = zlib.crc32(block.data, checksum)
        return self._matches(id, checksum)

    def checked_blocks(self, id: str, pool: Executor) -> Iterator[np.ndarray]:
        """Yield `blocks` while `pool` computes their checksum, and raise at the end if that is wrong."""
        checksum = 0
        for block in self.blocks(id):
            summing = pool.submit(zlib.crc32, block.data, checksum) if block.nbytes > THREAD_BYTES else None
            yield block
            checksum = summing.result() if summing else zlib.crc32(block.data, checksum)
        if not self._matches(id, checksum):
            raise DamagedRowsError.of(self.path, [id])

    def _matches(self, id: str, checksum: int) -> bool:
        """Tell whether a recording is intact, given the checksum of its features."""
        for column in (self.times(id), self.frames(id)):
            checksum = zlib.crc32(column.data, checksum)
        return checksum == self.checksum(id)

    def damaged(self, ids: Sequence[str]) -> list[str]:
        """Return those of `ids` that are not `intact`. Long recordings are checked in several threads."""
        long = self._features.nbytes > len(self) * THREAD_BYTES
        with ThreadPoolExecutor(4) as pool:
            verdicts = progress((pool.map if long else map)(self.intact, ids), "checksums", total=len(ids))
            return [id for id, intact in zip(ids, verdicts, strict=True) if not intact]

    def _position(self, id: str) -> int:
        if id not in self._index:
            raise unknown(f"recording in {self.path}:", id, self.ids[:1000])
        return self._index[id]

    def __len__(self) -> int:
        return len(self.ids)

    def __contains__(self, id: str) -> bool:
        return id in self._index

    def __getitem__(self, key: int | str) -> np.ndarray:
        return self.read(key if isinstance(key, str) else self.ids[key]).values.astype(np.float32)

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.path,)

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r}, {len(self)} recordings, {self.offsets[-1]} × {self.width})"


def _open(path: Path) -> h5py.File:
    """Open as plain h5py does, since HDF5 refuses one process two kinds of locking on one file."""
    try:
        return h5py.File(path, "r")
    except OSError:  # Some NFS mounts have no locks, and a file that never changes needs none.
        return h5py.File(path, "r", locking=False)


def index_checksum(file: h5py.File) -> int:
    """Return the CRC-32 of a store's index: its ids, offsets and extents."""
    checksum = zlib.crc32(b"\n".join(file["ids"][:]))
    for name in ("offsets", "starts", "durations", "source_rates"):
        checksum = zlib.crc32(file[name][:].data, checksum)
    return checksum


def open_store(path: str | Path) -> Store:
    """Open a store for reading. Only its index is loaded, and features are read when you ask for them.

    Args:
        path: The store's `.h5` file.

    Returns:
        The open store. Close it, or use it in a `with` block.

    Raises:
        KinesicError: If the file is missing, damaged or not a store.
    """
    return Store(Path(path))


def store_paths(folder: Path) -> dict[str, Path]:
    """Return the stores of a features folder, by modality."""
    return {path.stem: path for path in sorted(folder.glob("*.h5")) if not path.name.startswith(".")}


def stored_recipes(folder: Path) -> Iterator[Recipe]:
    """Yield the recipes of those stores in a features folder that open."""
    for path in store_paths(folder).values():
        with contextlib.suppress(KinesicError), Store(path) as store:
            yield store.recipe


@contextlib.contextmanager
def open_stores(
    folder: Path, manifest: Manifest, names: Sequence[str] | None = None
) -> Iterator[dict[str, Store]]:
    """Open the named stores, or else those of the manifest's streams, in the order of its columns."""
    extract = command("extract", manifest.path, "-o", folder)
    if not (paths := store_paths(folder)):
        refuse_other_kind(folder, "a features folder")
        fault = "is a file, not a features folder." if folder.is_file() else f"holds no store. Run: {extract}"
        raise KinesicError(f"{folder} {fault}")
    for name in set(names or ()) - paths.keys():
        raise unknown(f"modality in {folder}:", name, paths)
    with contextlib.ExitStack() as stack:
        stores = {
            name: stack.enter_context(Store(path)) for name, path in paths.items() if name in (names or paths)
        }
        if manifest.streams and not names:  # Another study may share the folder, and some ids by chance.
            stores = {
                name: store for name, store in stores.items() if store.recipe.stream in manifest.streams
            }
        if not stores:
            raise KinesicError(
                f"{manifest.path} has the streams {listing(manifest.streams)}, but {folder} holds only "
                f"{listing(paths)}. Run `{extract}`; or, if those stores are of these very recordings, name "
                "them with --modalities."
            )
        places = {column: place for place, column in enumerate(manifest.streams)}
        yield dict(sorted(stores.items(), key=lambda item: places.get(item[1].recipe.stream, len(places))))

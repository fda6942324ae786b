"""Reads and writes signals in NumPy files."""

import contextlib
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from kinesic.data.files import atomic_write
from kinesic.data.tables.clocks import is_time_name, read_clock
from kinesic.data.tables.samples import MAX_VALUES, Samples
from kinesic.data.types import Stream
from kinesic.errors import KinesicError, listing

ARRAY_SUFFIXES = frozenset({".npy", ".npz"})
# Below this size, reading a file costs less than mapping it.
MAP_FROM_BYTES = 1 << 18


@contextlib.contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except KinesicError:
        raise
    except OSError as error:
        raise KinesicError(f"{path} cannot be read: {error.strerror or error}.") from None
    except Exception:  # A damaged header fails in NumPy's tokenizer, its parser or its allocator.
        raise KinesicError(
            f"{path} is damaged, or holds pickled objects, which are never loaded. "
            "Save an array of numbers with numpy.save."
        ) from None


def has_clock(path: Path) -> bool:
    """Tell whether a NumPy file has an array of times, without loading it."""
    if path.suffix.lower() != ".npz":
        return False
    with _readable(path), zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
    return len(names) > 1 and any(map(is_time_name, names))


def timed_arrays(stream: Stream) -> Samples:
    """Read a NumPy file's values, and its times in seconds if it has any."""
    stamps, values = read_arrays(stream.path)
    times, clock = read_clock(stream.path, *stamps, stream.rate) if stamps and values.size else (None, None)
    return Samples(values, times, clock, rate=stream.rate)


def read_arrays(path: Path) -> tuple[tuple[str, np.ndarray] | None, np.ndarray]:
    """Return the name and the stamps of a NumPy file's clock, if it has one, and its values."""
    with _readable(path), path.open("rb") as file:
        mapped = path.suffix.lower() == ".npy" and path.stat().st_size > MAP_FROM_BYTES
        loaded = np.load(path, mmap_mode="r") if mapped else np.load(file)
        if isinstance(loaded, np.ndarray):
            return None, _numeric(path, loaded)
        with loaded:
            limit = 8 * MAX_VALUES
            if sum(member.file_size for member in loaded.zip.infolist()) > limit:
                raise KinesicError(f"{path} unpacks to over {limit:,} bytes, the limit. Split it up.")
            clocks = [name for name in loaded if is_time_name(name) and len(loaded) > 1]
            others = [name for name in loaded if name not in clocks]
            if len(others) != 1 or len(clocks) > 1:
                raise KinesicError(
                    f"{path} holds the arrays {listing(loaded) or '(none)'}. "
                    "Keep one array of values, and optionally one named time."
                )
            values = _numeric(path, loaded[others[0]])
            if not clocks:
                return None, values
            times = _numeric(path, loaded[clocks[0]]).ravel()
    if len(times) != len(values):
        raise KinesicError(f"{path} has {len(times)} times for {len(values)} samples. Put time on axis 0.")
    if not np.isfinite(times).all():
        raise KinesicError(f"{path}: {clocks[0]!r} has missing or infinite times.")
    times = times.astype(float if times.dtype.kind == "f" else np.int64)
    order = slice(None, None, -1 if (np.diff(times) < 0).all() else 1)  # The newest may come first.
    return (clocks[0], times[order]), values[order]


def _numeric(path: Path, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biuf" or not values.ndim:
        found = f"{values.dtype} of shape {values.shape}"
        raise KinesicError(f"{path} holds {found}. A signal is a time × channel array of real numbers.")
    return values


def write_array(path: Path, values: np.ndarray) -> Path:
    """Save a `.npy` file, and return its path."""
    with atomic_write(path) as temp:
        np.save(temp, np.ascontiguousarray(values))
    return path

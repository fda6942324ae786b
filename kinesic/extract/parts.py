"""Parts: the rows of one recording, kept until a merge takes them into the store.

A part is named after its source's fingerprint and gets that name only when it is whole, so any number of
writers can share a folder. It holds the blocks of rows, the times, the frame indices, a JSON note, the
note's length, and a CRC-32 of all before.
"""

import contextlib
import json
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from kinesic.data.files import temp_path
from kinesic.data.recipe import Recipe
from kinesic.data.store import BLOCK_BYTES
from kinesic.data.store_writer import StoreRecord
from kinesic.data.types import Extent
from kinesic.extract.engine import Engine
from kinesic.extract.jobs import Chunk, Failed, Finished, Job
from kinesic.progress import ON_PROGRESS, Report
from kinesic.schema import digest_of, to_plain

REACHED = "reached"


def parts_folder(features: Path, modality: str, recipe: Recipe) -> Path:
    """Return the folder for parts made by exactly this recipe."""
    digest = digest_of(to_plain(recipe) | {"encoder": None})  # An encoder is known by its weights.
    return features / ".parts" / f"{modality}-{digest}"


class PartWriter:
    """Writes one part, a chunk at a time, and reports the second that it has reached as `REACHED`."""

    def __init__(self, path: Path, report: Report | None = None) -> None:
        self._path, self._temp = path, temp_path(path)
        self._file = self._temp.open("wb")
        self._checksum = self._width = 0
        self._blocks: list[tuple[int, str]] = []
        self._times: list[np.ndarray] = []
        self._frames: list[np.ndarray] = []
        self._report = report

    def append(self, chunk: Chunk) -> None:
        once = (chunk.repeats == 1).all()
        rows = np.ascontiguousarray(chunk.values) if once else chunk.values.repeat(chunk.repeats, axis=0)
        self._write(rows.data)
        self._width = rows.shape[1]
        self._blocks.append((len(rows), rows.dtype.str))
        self._times.append(chunk.times.repeat(chunk.repeats))
        self._frames.append(chunk.frames.repeat(chunk.repeats))
        if self._report:
            self._report(REACHED, int(chunk.times.max(initial=0)), None)

    def finish(self, extent: Extent) -> None:
        self._write(np.concatenate(self._times, dtype=np.float64).data)
        self._write(np.concatenate(self._frames, dtype=np.int64).data)
        bounds = [extent.start, extent.end, extent.rate, extent.aspect]
        note = json.dumps({"extent": bounds, "width": self._width, "blocks": self._blocks}).encode()
        self._write(note + len(note).to_bytes(4))
        self._file.write(self._checksum.to_bytes(4))
        self._file.close()
        # The file is swept away only once another writer has published the same recording.
        with contextlib.suppress(FileNotFoundError):
            self._temp.replace(self._path)

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        self._temp.unlink(missing_ok=True)

    def _write(self, data: bytes | memoryview) -> None:
        self._checksum = zlib.crc32(data, self._checksum)
        self._file.write(data)


def is_whole(path: Path) -> bool:
    """Check a part that an earlier process left: a power cut can empty a file after its rename."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        left, checksum = path.stat().st_size - 4, 0
        while left > 0 and (block := file.read(min(left, BLOCK_BYTES))):
            left, checksum = left - len(block), zlib.crc32(block, checksum)
        return checksum != 0 and file.read() == checksum.to_bytes(4)
    return False


def read_part(path: Path, id: str) -> StoreRecord:
    """Describe a part as a record for a store."""
    with path.open("rb") as file:
        file.seek(-8, 2)
        length = int.from_bytes(file.read(4))
        note_at = file.seek(-8 - length, 2)
        note = json.loads(file.read(length))
    width, layout = note["width"], note["blocks"]
    rows = sum(count for count, _ in layout)

    def blocks() -> Iterator[np.ndarray]:
        with path.open("rb") as file:
            for count, dtype in layout:
                yield np.frombuffer(file.read(count * width * np.dtype(dtype).itemsize), dtype)

    def clock() -> tuple[np.ndarray, np.ndarray]:
        with path.open("rb") as file:
            file.seek(note_at - 16 * rows)
            times, frames = file.read(8 * rows), file.read(8 * rows)
        return np.frombuffer(times, np.float64), np.frombuffer(frames, np.int64)

    dtype = np.result_type(*{dtype for _, dtype in layout})
    return StoreRecord(id, path.name, Extent(*note["extent"]), (rows, width), dtype, clock, blocks)


# A job's fingerprint, and how it ended.
JobResult = tuple[str, Finished | Failed]


def write_parts(engine: Engine, jobs: Sequence[Job], folders: dict[str, Path]) -> Iterator[JobResult]:
    """Extract jobs into each modality's parts folder. Yields how each one ends."""
    features, unfinished = next(iter(folders.values())).parents[1], set[PartWriter]()
    report = ON_PROGRESS.get()  # The engine's threads have contexts of their own.

    def new_writer(job: Job, modality: str) -> PartWriter:
        unfinished.add(writer := PartWriter(folders[modality] / job.fingerprint, report))
        return writer

    try:
        with contextlib.closing(engine.collect(jobs, new_writer, features)) as results:
            for job, writers, end in results:
                for writer in writers.values():
                    writer.finish(end.extent) if isinstance(end, Finished) else writer.discard()
                    unfinished.remove(writer)
                yield job.fingerprint, end
    except OSError as error:
        error.filename = error.filename or str(features)
        raise
    finally:
        for writer in unfinished:
            writer.discard()

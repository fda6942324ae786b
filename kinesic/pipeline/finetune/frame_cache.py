"""Decodes frames once, with extraction's decoders and views, into a bounded cache for training on pixels."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from kinesic.data.files import atomic_write
from kinesic.data.fingerprints import fingerprints
from kinesic.data.recipe import Recipe
from kinesic.data.types import Extent, Stream
from kinesic.errors import Failure
from kinesic.extract.engine import Engine
from kinesic.extract.jobs import Chunk, Finished, Job
from kinesic.extract.views import View, view_of
from kinesic.progress import progress
from kinesic.schema import digest_of
from kinesic.train.pixels.dataset import CachedFrames

log = logging.getLogger(__name__)


class FrameCacheWriter:
    """Writes one stream's frames. When `limit` are held, every other one gives up its place.

    Attributes:
        kept: For each frame that is held, its place in the file, its index in the source, and its time.
    """

    def __init__(self, path: Path, limit: int) -> None:
        path.write_bytes(b"")
        self._path, self._limit, self._stride, self._seen = path, limit, 1, 0
        self._free: list[int] = []
        self.kept: list[tuple[int, int, float]] = []

    def add(self, chunk: Chunk) -> None:
        with self._path.open("r+b") as file:
            for frame, seconds, picture in zip(chunk.frames, chunk.times, chunk.values, strict=True):
                if self._seen % self._stride == 0 and len(self.kept) == self._limit:
                    self._free = [slot for slot, _, _ in self.kept[1::2]]
                    self.kept, self._stride = self.kept[::2], 2 * self._stride
                if self._seen % self._stride == 0:
                    slot = self._free.pop() if self._free else len(self.kept)
                    file.seek(slot * picture.nbytes)
                    file.write(picture.tobytes())
                    self.kept.append((slot, frame, seconds))
                self._seen += 1


def cache_frames(
    folder: Path,
    streams: Mapping[str, Stream],
    recipe: Recipe,
    limit: int,
    engine: Engine,
    view: type[View] | None = None,
) -> tuple[dict[str, CachedFrames], list[Failure]]:
    """Return up to `limit` frames of each stream, by id. It decodes what `folder` lacks.

    Args:
        view: By default, the one that the recipe names.
    """
    size, digests = recipe.size or 0, dict(zip(streams, fingerprints([*streams.values()]), strict=True))
    # The cache serves any encoder.
    recipe = dataclasses.replace(recipe, encoder="pictures", weights=None, trained_on=None)
    folder /= digest_of([recipe, limit])
    folder.mkdir(parents=True, exist_ok=True)
    missing = {
        digest: id for id, digest in digests.items() if digest and not (folder / f"{digest}.npy").exists()
    }
    views = {"": view or view_of(recipe)}
    jobs = [Job(id, streams[id], {"": recipe}, digest, views=views) for digest, id in missing.items()]
    reasons = {None: "it cannot be read"} | (_decode(folder, jobs, size, limit, engine) if jobs else {})
    cached, failures = {}, []
    for id, digest in digests.items():
        if digest in reasons:
            failures.append(Failure(id, streams[id].path, reasons[digest]))
        else:
            index = np.load(folder / f"{digest}.npy")
            cached[id] = CachedFrames(
                folder / f"{digest}.rgb", size, Extent(*index[0].tolist()), *index[1:].T
            )
    return cached, failures


def _decode(folder: Path, jobs: list[Job], size: int, limit: int, engine: Engine) -> dict[str | None, str]:
    """Fill the cache, and return by fingerprint why any job failed."""
    reasons: dict[str | None, str] = {}
    writers: dict[str, FrameCacheWriter] = {}
    with (
        engine.decoders(len(jobs)) as decoders,
        contextlib.closing(decoders.pictures(jobs, size)) as messages,
    ):
        for job, message in progress(messages, "decoding"):
            if (digest := job.fingerprint) not in writers:
                writers[digest] = FrameCacheWriter(folder / f"{digest}.rgb", limit)
            if isinstance(message, Chunk):
                writers[digest].add(message)
            elif isinstance(message, Finished):
                for remark in message.remarks:
                    log.warning("%s: %s.", job.stream.path, remark)
                # The index is written last: the extent, then the slot, number and time of each frame.
                index = [dataclasses.astuple(message.extent)[:3], *writers.pop(digest).kept]
                with atomic_write(folder / f"{digest}.npy") as temp:
                    np.save(temp, np.array(index, float))
            else:
                reasons[digest] = message.reason
    return reasons

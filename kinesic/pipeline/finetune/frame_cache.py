"""Decodes frames once, with extraction's decoders and views, into a bounded cache for training on pixels."""

import contextlib
import dataclasses
import hashlib
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from kinesic.data.files import atomic_write
from kinesic.data.recipe import Recipe
from kinesic.data.types import Extent, Recording, Stream
from kinesic.data.video.reader import open_video
from kinesic.errors import Failure, KinesicError, raise_faults
from kinesic.extract.engine import Engine
from kinesic.extract.jobs import Chunk, Finished, Job
from kinesic.progress import progress
from kinesic.train.pixels.dataset import CachedFrames, Sample
from kinesic.train.pixels.pix2pix import MaskThreshold
from kinesic.train.pixels.settings import FinetuneSettings

log = logging.getLogger(__name__)

# More frames than this in each of a clip's segments add no variety worth their room.
FRAMES_PER_SEGMENT = 8
MAX_GREY_SHARE = 0.3


class FrameCacheWriter:
    """Writes one stream's frames. When `most` are held, every other one gives up its place."""

    def __init__(self, path: Path, most: int) -> None:
        path.write_bytes(b"")
        self._path, self._most, self._stride, self._seen = path, most, 1, 0
        self._free: list[int] = []
        self.kept: list[tuple[int, int, float]] = []

    def add(self, chunk: Chunk) -> None:
        with self._path.open("r+b") as file:
            self._write(file, chunk)

    def _write(self, file: BinaryIO, chunk: Chunk) -> None:
        for frame, seconds, picture in zip(chunk.frames, chunk.times, chunk.values, strict=True):
            if self._seen % self._stride == 0 and len(self.kept) == self._most:
                self._free = [slot for slot, _, _ in self.kept[1::2]]
                self.kept, self._stride = self.kept[::2], 2 * self._stride
            if self._seen % self._stride == 0:
                slot = self._free.pop() if self._free else len(self.kept)
                file.seek(slot * picture.nbytes)
                file.write(picture.tobytes())
                self.kept.append((slot, frame, seconds))
            self._seen += 1


def frames_allowed(settings: FinetuneSettings, streams: int, size: int) -> int:
    """Return how many frames of each stream the cache may hold."""
    each_mb, clips = streams * 3 * size**2 / 2**20, settings.kind == "mktb"
    most, least = int(settings.cache_mb / each_mb), 2 * settings.segments if clips else 2
    if most < least:
        raise KinesicError(
            f"{streams:,} streams at {size} pixels need a cache of {least * each_mb + 1:.0f} MB. "
            "Raise finetune.cache_mb, or lower finetune.size."
        )
    return min(most, FRAMES_PER_SEGMENT * settings.segments) if clips else most


def cached_footage(
    folder: Path, streams: Mapping[str, tuple[Stream, str | None]], recipe: Recipe, most: int, engine: Engine
) -> tuple[dict[str, CachedFrames], list[Failure]]:
    """Return the frames of streams, given by id with their fingerprints. It decodes what `folder` lacks."""
    size = recipe.size or 0
    # The cache serves any encoder.
    recipe = dataclasses.replace(recipe, encoder="pictures", weights=None, trained_on=None)
    folder /= hashlib.sha256(repr((recipe, most)).encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    jobs = {
        digest: Job(id, stream, {"": recipe}, digest)
        for id, (stream, digest) in streams.items()
        if digest and not (folder / f"{digest}.npy").exists()
    }
    reasons: dict[str | None, str] = {None: "it cannot be read"}
    reels: dict[str, FrameCacheWriter] = {}
    with contextlib.ExitStack() as stack:
        decoders = stack.enter_context(engine.decoders(len(jobs))) if jobs else None
        messages = decoders and stack.enter_context(
            contextlib.closing(decoders.pictures(list(jobs.values()), size))
        )
        for job, message in progress(messages or (), "decoding"):
            if (digest := job.fingerprint) not in reels:
                reels[digest] = FrameCacheWriter(folder / f"{digest}.rgb", most)
            if isinstance(message, Chunk):
                reels[digest].add(message)
                continue
            reel = reels.pop(digest)
            if not isinstance(message, Finished):
                reasons[digest] = message.reason
                continue
            for remark in message.remarks:
                log.warning("%s: %s.", job.stream.path, remark)
            # The index is written last: the extent, then the slot, number and time of each frame.
            with atomic_write(folder / f"{digest}.npy") as temp:
                np.save(temp, np.array([dataclasses.astuple(message.extent), *reel.kept], float))

    footage, failures = {}, []
    for id, (stream, key) in streams.items():
        if key in reasons:
            failures.append(Failure(id, stream.path, reasons[key]))
        else:
            index = np.load(folder / f"{key}.npy")
            footage[id] = CachedFrames(folder / f"{key}.rgb", size, Extent(*index[0].tolist()), *index[1:].T)
    return footage, failures


def checked_pairs(
    recordings: Sequence[Recording], columns: Sequence[str], footage: Sequence[Mapping[str, CachedFrames]]
) -> dict[str, list[Sample]]:
    """Pair each frame with its mask, after listing the masks that do not match their pictures."""
    pairs, faults = {}, []
    for each in recordings:
        (pictures, masks), streams = (side[each.id] for side in footage), [each.streams[c] for c in columns]
        sizes, counts = (
            [_frame_size(s) for s in streams],
            [f.extent.duration * f.extent.rate for f in (pictures, masks)],
        )
        aligned = len(pictures) == len(masks) and np.allclose(pictures.times, masks.times, atol=0.01)
        middle = masks.picture(len(masks) // 2).max(axis=2)
        place = f"{each.where or each.id}: {streams[1].path}"
        if sizes[0] != sizes[1]:
            faults.append(f"{place} is {sizes[1]} pixels, and {streams[0].path} is {sizes[0]}.")
        elif not aligned or round(counts[0]) != round(counts[1]):
            lengths = [
                f"{n:.0f} frames in {f.extent.duration:.2f} s"
                for n, f in zip(counts, (pictures, masks), strict=True)
            ]
            faults.append(f"{place} has {lengths[1]}, and {streams[0].path} has {lengths[0]}.")
        elif middle.max() > 32 and (abs(middle / middle.max() - 0.5) < 0.35).mean() > MAX_GREY_SHARE:
            faults.append(f"{place} is not in two shades, as a mask is. Are the columns swapped?")
        pairs[each.id] = [Sample(((pictures, index), (masks, index))) for index in range(len(pictures))]
    raise_faults("These masks do not match their pictures", faults)
    return pairs


def _frame_size(stream: Stream) -> str:
    for _, _, load in open_video(stream):
        return "{1} × {0}".format(*load().shape)
    return ""


def shade_of(masks: Sequence[CachedFrames], hand: str) -> MaskThreshold:
    """Work out how masks mark hands, which may be as 1, 255, a colour, or black on white."""
    sample = np.array([each.picture(len(each) // 2).max(axis=2) for each in masks[:: len(masks) // 200 + 1]])
    if sample.min() == sample.max():
        raise KinesicError("The masks are blank: all are of one shade. Check the mask column.")
    threshold = (int(sample.min()) + int(sample.max())) / 2
    borders = np.concatenate([sample[:, 0], sample[:, -1], sample[:, :, 0], sample[:, :, -1]])
    dark = bool((borders > threshold).mean() > 0.5) if hand == "auto" else hand == "dark"
    if dark and hand == "auto":
        log.warning(
            "The masks' borders are light, so hands are taken to be dark. If not, set finetune.hand=light."
        )
    return MaskThreshold(threshold, dark)

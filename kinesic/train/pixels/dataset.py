"""Decoded frames on disk, and the batches and contact sheets that are made of them."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from kinesic.data.files import write_bytes
from kinesic.data.outputs import Outputs
from kinesic.data.types import Extent
from kinesic.machine import cores
from kinesic.transfers import is_asynchronous, pinned, upload

MAX_READERS = 4


@dataclass(frozen=True, eq=False)
class CachedFrames:
    """One stream as a view shows it: a file of bare (size, size, 3) uint8 RGB pictures.

    Attributes:
        slots: (n,) the place of each frame in the file, in time order.
        frames: (n,) the index of each in its source.
        times: (n,) seconds.
    """

    path: Path
    size: int
    extent: Extent
    slots: np.ndarray
    frames: np.ndarray
    times: np.ndarray

    def __len__(self) -> int:
        return len(self.times)

    def picture(self, index: int) -> np.ndarray:
        count = 3 * self.size**2
        values = np.fromfile(self.path, np.uint8, count, offset=int(self.slots[index]) * count)
        return values.reshape(self.size, self.size, 3)


FrameRef = tuple[CachedFrames, int]


@dataclass(frozen=True, slots=True)
class Sample:
    """Pictures that are cropped alike: a frame, the frames of a clip, or a picture and its mask."""

    shots: tuple[FrameRef, ...]
    label: int = 0


@dataclass(frozen=True)
class Augmentation:
    """Scale and aspect jitter, and mirroring.

    Attributes:
        flow: The first `flow` pictures of an item are flow, whose red channel a mirror turns over.
    """

    jitter: float
    flip: bool
    flow: int
    rng: np.random.Generator

    def draw(self, size: int) -> Callable[[np.ndarray], None]:
        """Return a function that changes one item's (T, size, size, 3) pictures in place, on any thread."""
        if self.jitter:
            height, width = np.ceil(size * (1 - self.jitter * self.rng.random(2))).astype(int)
            top, left = self.rng.integers([size - height + 1, size - width + 1])
        mirrored = self.flip and self.rng.random() < 0.5

        def change(pictures: np.ndarray) -> None:
            for picture in pictures if self.jitter else ():
                picture[:] = cv2.resize(picture[top : top + height, left : left + width], (size, size))
            if mirrored:
                pictures[:] = pictures[:, :, ::-1].copy()
                pictures[: self.flow, ..., 0] = 255 - pictures[: self.flow, ..., 0]

        return change


def segment_frames(count: int, segments: int, rng: np.random.Generator | None = None) -> list[int]:
    """Pick one of `count` frames from each of `segments` equal parts: at random, or else the central one."""
    places = np.arange(segments) + (rng.random(segments) if rng else 0.5)
    return (places * count / segments).astype(int).tolist()


def loaded(
    batches: Iterable[Sequence[Sample]], augment: Augmentation | None = None, device: str = "cpu"
) -> Iterator[tuple[Sequence[Sample], Tensor]]:
    """Yield each batch with its (B, T, size, size, 3) uint8 pictures on `device`. Threads read ahead."""
    readers, pin = 1 if device == "cpu" else min(cores(), MAX_READERS), is_asynchronous(device)

    def load(batch: Sequence[Sample], changes: list[Callable[[np.ndarray], None]]) -> Tensor:
        pictures = np.array([[footage.picture(index) for footage, index in item.shots] for item in batch])
        for change, own in zip(changes, pictures, strict=False):
            change(own)
        return pinned(pictures) if pin else torch.from_numpy(pictures)

    with ThreadPoolExecutor(readers) as pool:
        coming: deque[tuple[Sequence[Sample], Future[Tensor]]] = deque()
        for batch in itertools.chain(batches, [None]):
            if batch is not None:
                changes = [augment.draw(item.shots[0][0].size) for item in batch] if augment else []
                coming.append((batch, pool.submit(load, batch, changes)))
            while len(coming) > (0 if batch is None else readers):
                items, pictures = coming.popleft()
                yield items, upload(pictures.result(), device)


def in_batches(items: Sequence[Sample], size: int) -> list[Sequence[Sample]]:
    """Cut items into batches, in order."""
    return [items[first : first + size] for first in range(0, len(items), size)]


def normalised(pictures: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """Turn (N, size, size, 3) uint8 into (N, 3, size, size) floats, channels last, as `Encoder` does."""
    shift, scale = upload(255 * torch.tensor([mean, std]), pictures.device)
    return pictures.float().sub_(shift).div_(scale).permute(0, 3, 1, 2)


def write_sheet(path: Path, rows: Sequence[Sequence[np.ndarray]]) -> None:
    """Save rows of (size, size, 3) uint8 RGB pictures as one PNG."""
    edges = ((1, 1), (1, 1), (0, 0))
    sheet = np.vstack([np.hstack([np.pad(each, edges, constant_values=128) for each in row]) for row in rows])
    with Outputs("finetune", overwrite=True).writing():
        write_bytes(path, cv2.imencode(".png", sheet[..., ::-1])[1].tobytes())

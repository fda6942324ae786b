"""The Dataset and DataLoader of decoded frames, which are cached on disk."""

import multiprocessing
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from kinesic.data.files import write_bytes
from kinesic.data.outputs import Outputs
from kinesic.data.types import Extent
from kinesic.machine import cores
from kinesic.train.pixels.augment import Transform
from kinesic.transfers import upload

MAX_WORKERS = 4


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


# A stream, and the place of one of its cached frames.
FrameRef = tuple[CachedFrames, int]


@dataclass(frozen=True, slots=True)
class Sample:
    """Pictures that are cropped alike: a frame, the frames of a clip, or a picture and its mask."""

    frames: tuple[FrameRef, ...]
    label: int = 0

    @property
    def size(self) -> int:
        return self.frames[0][0].size


# Samples, and their (B, T, size, size, 3) uint8 pictures on the device.
FrameBatch = tuple[list[Sample], Tensor]


@dataclass(frozen=True)
class FrameDataset(Dataset[np.ndarray]):
    """Reads each sample as (T, size, size, 3) uint8. Its transform was drawn beforehand."""

    samples: Sequence[Sample]
    transforms: Sequence[Transform] = ()

    @classmethod
    def centred(cls, samples: Sequence[Sample], share: float) -> Self:
        """Return the samples' centre crops, which keep this share of each side."""
        return cls(samples, [Transform.centre_crop(each.size, share) for each in samples])

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> np.ndarray:
        pictures = np.array([stream.picture(place) for stream, place in self.samples[index].frames])
        return self.transforms[index](pictures) if self.transforms else pictures

    def batches(self, sizes: int | Sequence[int], device: str) -> Iterator[FrameBatch]:
        """Yield batches in order, of one size or of these sizes.

        A GPU is fed by worker processes. They are forked, which only Linux does safely: a spawned one would
        import the user's script again.
        """
        cuts = range(sizes, len(self), sizes) if isinstance(sizes, int) else np.cumsum(sizes)[:-1]
        indices = [part.tolist() for part in np.split(np.arange(len(self)), cuts) if len(part)]
        options: dict[str, Any] = {"pin_memory": device.startswith("cuda")}
        can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
        if device != "cpu" and can_fork and len(indices) > 1:
            options |= {"num_workers": min(cores(), MAX_WORKERS), "multiprocessing_context": "fork"}
            options |= {"prefetch_factor": 1, "worker_init_fn": lambda _: cv2.setNumThreads(0)}
        # With a generator of its own, the loader draws nothing from the one that dropout uses.
        loader = DataLoader(self, batch_sampler=indices, generator=torch.Generator(), **options)
        for batch, pictures in zip(indices, loader, strict=True):
            yield [self.samples[index] for index in batch], upload(pictures, device)


def segment_frames(count: int, segments: int, rng: np.random.Generator | None = None) -> list[int]:
    """Pick one of `count` frames from each of `segments` equal parts: at random, or else the central one."""
    places = np.arange(segments) + (rng.random(segments) if rng else 0.5)
    return (places * count / segments).astype(int).tolist()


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

"""What all training on pixels shares: batches that are drawn anew each epoch, and shared out under DDP."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kinesic.data.runs.records import FoldResult
from kinesic.progress import progress
from kinesic.train.distributed import ProcessGroup
from kinesic.train.pixels.augment import Transform
from kinesic.train.pixels.dataset import FrameBatch, FrameDataset, Sample
from kinesic.train.pixels.settings import FinetuneSettings
from kinesic.train.seeding import seed_device
from kinesic.train.trainer import MixedPrecision, Trainer, TrainingModule

CHECKPOINT_FILE = "checkpoint.safetensors"


class PixelModule(TrainingModule):
    """A network that learns from samples of frames, with settings that are completed."""

    # The pictures of a sample that are in the configured view.
    viewed = slice(None)
    test_crop = 1.0

    def __init__(self, settings: FinetuneSettings, group: ProcessGroup, seed: int) -> None:
        self.settings, self.group, self.seed, self.device = settings, group, seed, group.device
        self.precision = MixedPrecision(settings.precision, group.device)

    def fit(
        self, folder: Path, train: Callable[[np.random.Generator], list[Sample]], val: Sequence[Sample]
    ) -> FoldResult:
        """Train on the samples that `train` draws for each epoch, with a checkpoint in `folder`."""
        self._train, self._val, settings = train, val, self.settings
        plan = settings.epochs or 1, settings.schedule, settings.select, f"{folder.name} {settings.model}"
        return Trainer(folder / CHECKPOINT_FILE, self.group, *plan).fit(self, self.seed)

    def train_batches(self, epoch: int) -> tuple[int, Iterable[FrameBatch]]:
        settings, rank, processes = self.settings, self.group.rank, self.group.size
        shared_rng, own_rng = (np.random.default_rng([self.seed, epoch, each]) for each in (0, rank + 1))
        seed_device(int(own_rng.integers(1 << 62)), self.device)
        samples = self._train(shared_rng)
        count = math.ceil(len(samples) / (settings.batch_size or 1))
        # Batches are of even size, and repeat samples if need be, so that BatchNorm never gets just one.
        batches = np.array_split(shared_rng.permutation(len(samples)), count)
        shares = [np.resize(batch, max(len(batch), 2 * processes))[rank::processes] for batch in batches]
        own = [samples[index] for share in shares for index in share]
        dataset = FrameDataset(
            own, [Transform.draw(each.size, settings, self.viewed, own_rng) for each in own]
        )
        return count, progress(dataset.batches([*map(len, shares)], self.device), "batches", total=count)

    def val_batches(self) -> Iterable[FrameBatch] | None:
        own = FrameDataset.centred(self._val[self.group.rank :: self.group.size], self.test_crop)
        return own.batches(self.settings.batch_size or 1, self.device) if self._val else None


def channels_last(network: Any, device: str) -> Any:
    """Move a network to a device, in the memory format that convolutions are fastest in."""
    return network.to(device, memory_format=torch.channels_last)

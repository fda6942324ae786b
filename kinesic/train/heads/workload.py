"""How long training takes: the schedule of one network, and an estimate of its cost."""

import dataclasses
import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch

from kinesic.data.store import Store
from kinesic.models.heads.registry import head_factory
from kinesic.models.heads.settings import HeadSettings
from kinesic.train.heads.settings import TrainSettings
from kinesic.train.heads.windows import MAX_BATCH_STEPS
from kinesic.train.seeding import seeded
from kinesic.train.trainer import MixedPrecision

# What `batch_size` and `epochs` aim for when they are left open.
UPDATES_PER_EPOCH, MIN_BATCH_STEPS = 13, 64
EPOCHS, EPOCH_LIMITS, UPDATES = 30, (8, 100), (300, 20_000)
# One core's speed in a head's matrix products, and the time of all else that updating one tensor takes.
CORE_FLOPS, UPDATE_SECONDS = 5e10, 1.5e-4


@dataclass(frozen=True)
class Schedule:
    """The windows in a batch, the updates in an epoch, and the epochs."""

    batch_size: int
    updates: int
    epochs: int

    @classmethod
    def of(cls, lengths: np.ndarray, settings: TrainSettings) -> "Schedule":
        """Fill in what the settings leave open, for training windows of these lengths."""
        batch_steps = np.clip(lengths.sum() / UPDATES_PER_EPOCH, MIN_BATCH_STEPS, MAX_BATCH_STEPS)
        size = settings.batch_size or max(1, round(batch_steps / lengths.mean()))
        updates = math.ceil(len(lengths) / size)
        epochs = round(np.clip(np.clip(EPOCHS * updates, *UPDATES) / updates, *EPOCH_LIMITS))
        return cls(size, updates, settings.epochs or epochs)


@dataclass(frozen=True)
class Workload:
    """A rough cost of training, used only to choose where it runs. `updates` counts each tensor's apart."""

    updates: int
    flops: float
    bf16: bool = False

    @classmethod
    def of(cls, stores: Collection[Store], head: HeadSettings, settings: TrainSettings) -> "Workload":
        """Estimate one network's cost from the stores' shapes, with a step for each row of the widest."""
        lengths = np.diff(max(stores, key=lambda store: store.width).offsets)
        schedule = Schedule.of(lengths, settings)
        with seeded(0):
            network = head_factory(head.name)([store.width for store in stores], 2, head)
        # A weight takes a multiplication and an addition going forward, and twice that going back.
        flops = 6.0 * sum(weight.numel() for weight in network.parameters()) * int(lengths.sum())
        updates = schedule.updates * len(list(network.parameters()))
        bf16 = MixedPrecision(settings.precision, "cpu").dtype == torch.bfloat16
        return cls(updates * schedule.epochs, flops * schedule.epochs, bf16)

    def times(self, networks: int) -> "Workload":
        return dataclasses.replace(self, updates=self.updates * networks, flops=self.flops * networks)

    def seconds(self, threads: int = 1) -> float:
        return self.updates * UPDATE_SECONDS + self.flops / (CORE_FLOPS * threads)

    @property
    def gains_from_threads(self) -> bool:
        """Whether the products are slow enough to repay waking threads for each. In bf16 they are not."""
        return not self.bf16 and self.flops / CORE_FLOPS > 2 * self.updates * UPDATE_SECONDS

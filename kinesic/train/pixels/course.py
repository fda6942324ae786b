"""What all training on pixels shares: batches, schedules, mixed precision and several processes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from kinesic.machine import has_bf16
from kinesic.progress import progress
from kinesic.train.distributed import ProcessGroup
from kinesic.train.pixels.dataset import Augmentation, Sample, in_batches, loaded
from kinesic.train.pixels.settings import FinetuneSettings
from kinesic.train.trainer import FitResult, Scores, fit, one_cycle, seed_device
from kinesic.transfers import DTYPES

SCHEDULES: dict[str, Callable[[float], float]] = {
    "cycle": one_cycle,
    "steps": lambda done: 0.1 ** int(3 * done + 1e-9),
    "constant": lambda done: 1.0,
}


class Precision:
    """Mixed precision on one device. The weights stay in fp32."""

    def __init__(self, name: str, device: str) -> None:
        self._kind = torch.device(device).type
        if name == "auto":
            name = "bf16" if has_bf16(device) else "fp16" if self._kind == "cuda" else "fp32"
        self.dtype = DTYPES[name]
        self.scaler = torch.GradScaler(self._kind, enabled=name == "fp16")

    def cast(self) -> torch.autocast:
        mixed = self.dtype != torch.float32
        return torch.autocast(self._kind, self.dtype if mixed else None, enabled=mixed)

    def descend(self, optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
        optimiser.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.step(optimiser)
        self.scaler.update()


class Learner(Protocol):
    """A network and its loss. Both methods return the sums of loss and of merit, and the count."""

    network: nn.Module
    precision: Precision
    optimisers: list[torch.optim.Optimizer]

    def learn(self, batch: Sequence[Sample], pictures: Tensor) -> Tensor: ...

    def check(self, batch: Sequence[Sample], pictures: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Course:
    """One fold's training, with settings that are completed."""

    folder: Path
    settings: FinetuneSettings
    seed: int
    team: ProcessGroup

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.safetensors"

    def teach(
        self, learner: Learner, draw: Callable[[np.random.Generator], list[Sample]], val: Sequence[Sample]
    ) -> FitResult:
        """Train on what `draw` gives for each epoch. The processes share each batch."""
        settings, team = self.settings, self.team
        epochs, size = settings.epochs or 1, settings.batch_size or 1
        peaks = [group["lr"] for group in _groups(learner)]
        flow = (settings.view == "flow") * (1 if settings.kind == "pix2pix" else settings.segments)

        def train_epoch(epoch: int) -> Scores:
            rng, own = (np.random.default_rng([self.seed, epoch, each]) for each in (0, team.rank + 1))
            seed_device(int(own.integers(1 << 62)), team.device)
            _match_layouts(learner.optimisers)
            items = draw(rng)
            # Batches are of even size, and repeat items if need be, so that no norm layer sees a lone one.
            parts = np.array_split(rng.permutation(len(items)), math.ceil(len(items) / size))
            filled = (np.resize(part, max(len(part), 2 * team.size)) for part in parts)
            batches = ([items[index] for index in part[team.rank :: team.size]] for part in filled)
            augment = Augmentation(settings.jitter, settings.flip, flow, own)
            tally = torch.zeros(3, device=team.device)
            for update, batch in enumerate(
                progress(loaded(batches, augment, team.device), "batches", total=len(parts))
            ):
                for group, peak in zip(_groups(learner), peaks, strict=True):
                    group["lr"] = peak * SCHEDULES[settings.schedule]((epoch + update / len(parts)) / epochs)
                tally += learner.learn(*batch)
            # The last update can spoil weights that no loss has yet been taken of.
            tally[0] += 0 * torch.stack([each.sum() for each in learner.network.state_dict().values()]).sum()
            return self._scores(tally)

        def validate() -> Scores:
            batches = loaded(in_batches(val[team.rank :: team.size], size), device=team.device)
            tallies = (learner.check(*batch) for batch in batches)
            return self._scores(sum(tallies, torch.zeros(3, device=team.device)))

        fitted = fit(
            learner.network,
            learner.optimisers,
            train_epoch,
            epochs=epochs,
            validate=validate if val else None,
            select=settings.select,
            checkpoint=self.checkpoint,
            scaler=learner.precision.scaler,
            saves=team.rank == 0,
            description=f"{self.folder.name} {settings.model}",
        )
        team.total(torch.zeros(1))  # All have read the checkpoint before the first removes it.
        return fitted

    def _scores(self, tally: Tensor) -> Scores:
        loss, merit, count = self.team.total(tally)
        return {"loss": loss / count, "accuracy": 100 * merit / count}


def placed(network: Any, device: str) -> Any:
    """Move a network to a device, channels last."""
    return network.to(device, memory_format=torch.channels_last)


def _groups(learner: Learner) -> list[dict[str, Any]]:
    """Return the optimisers' groups as they are now: resuming replaces them."""
    return [group for optimiser in learner.optimisers for group in optimiser.param_groups]


def _match_layouts(optimisers: Sequence[torch.optim.Optimizer]) -> None:
    """Lay resumed moments out as their weights are, since fused optimisers pair them by memory order."""
    for optimiser in optimisers:
        for weight, state in optimiser.state.items():
            for name, value in state.items():
                if value.shape == weight.shape and value.stride() != weight.stride():
                    state[name] = torch.empty_like(weight).copy_(value)

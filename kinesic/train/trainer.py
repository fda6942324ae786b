"""The Trainer that every network shares: schedules, mixed precision, validation, selection and resuming."""

import abc
import contextlib
import copy
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from kinesic.data.files import temp_files_of
from kinesic.data.runs.records import FoldResult
from kinesic.errors import KinesicError
from kinesic.machine import has_bf16
from kinesic.progress import progress
from kinesic.train.checkpoints import TrainingState
from kinesic.train.distributed import ProcessGroup
from kinesic.transfers import DTYPES

CHECKPOINT_SECONDS = 2.0
WARM_UP_SHARE = 0.15

Scores = dict[str, float]


def one_cycle(done: float) -> float:
    """Warm up linearly, and then decay along a cosine."""
    if done < WARM_UP_SHARE:
        return 0.04 + 0.96 * done / WARM_UP_SHARE
    return (1 + math.cos(math.pi * (done - WARM_UP_SHARE) / (1 - WARM_UP_SHARE))) / 2


# Each maps the share of the updates that is done to a share of the peak learning rate.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "cycle": one_cycle,
    "steps": lambda done: 0.1 ** int(3 * done + 1e-9),
    "constant": lambda done: 1.0,
}


class MixedPrecision:
    """Autocast and loss scaling on one device. The weights stay in fp32."""

    def __init__(self, name: str, device: str) -> None:
        self._kind = torch.device(device).type
        if name == "auto":
            name = "bf16" if has_bf16(device) else "fp16" if self._kind == "cuda" else "fp32"
        self.dtype = DTYPES[name]
        self.scaler = torch.GradScaler(self._kind, enabled=name == "fp16")

    def autocast(self) -> contextlib.AbstractContextManager[object]:
        if self.dtype == torch.float32:
            return contextlib.nullcontext()
        return torch.autocast(self._kind, self.dtype)

    def step(self, optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
        """Backpropagate a loss, and update the optimiser's weights."""
        optimiser.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.step(optimiser)
        self.scaler.update()


class TrainingModule(abc.ABC):
    """A network with its data and its loss, as in Lightning.

    Both steps return three totals for their batch, on the device: the loss, the accuracy and their count.

    Attributes:
        optimisers: Their learning rates are the peaks of the schedule.
    """

    network: nn.Module
    optimisers: list[torch.optim.Optimizer]
    precision: MixedPrecision

    @abc.abstractmethod
    def train_batches(self, epoch: int) -> tuple[int, Iterable[Any]]:
        """Return the number of batches, and the batches. All that is random must follow from `epoch`."""

    @abc.abstractmethod
    def val_batches(self) -> Iterable[Any] | None:
        """Return the validation batches, or None if there are no validation data."""

    @abc.abstractmethod
    def training_step(self, batch: Any) -> Tensor: ...

    @abc.abstractmethod
    def validation_step(self, batch: Any) -> Tensor: ...


@dataclass(frozen=True)
class Trainer:
    """Trains a module to the end, from the checkpoint if there is one. Resuming changes nothing.

    Attributes:
        schedule: A name in `SCHEDULES`.
        select: `best` keeps the epoch with the highest validation accuracy, then the lowest loss.
    """

    checkpoint: Path
    group: ProcessGroup
    epochs: int
    schedule: str
    select: str
    description: str = "training"

    def fit(self, module: TrainingModule, seed: int) -> FoldResult:
        """Leave the chosen weights in the network, and return a result that has no predictions yet."""
        peaks = [group["lr"] for optimiser in module.optimisers for group in optimiser.param_groups]
        state = TrainingState(module.network, module.optimisers, module.precision.scaler)
        if self.checkpoint.exists():
            state.load(self.checkpoint)
        saves, saved_at, first = self.group.rank == 0, -math.inf, len(state.history)
        for temp in temp_files_of(self.checkpoint) if saves else ():
            temp.unlink(missing_ok=True)
        for epoch in progress(range(first, self.epochs), self.description, initial=first, total=self.epochs):
            scores = self._scores(self._train_epoch(module, epoch, peaks))
            if not math.isfinite(scores["loss"]):
                kept = f"The last good checkpoint is {self.checkpoint}. " if self.checkpoint.exists() else ""
                raise KinesicError(
                    f"The loss became {scores['loss']} in epoch {epoch + 1}. {kept}"
                    "Lower the learning rate, or look for huge values with `kinesic inspect`."
                )
            state.history.append(scores | self._validate(module))
            if self.select == "best" and _best_epoch(state.history) == epoch + 1:
                state.best = copy.deepcopy(module.network.state_dict())
            if saves and (time.monotonic() - saved_at > CHECKPOINT_SECONDS or epoch + 1 == self.epochs):
                state.save(self.checkpoint)
                saved_at = time.monotonic()
        self.group.sum(torch.zeros(1))  # All have read the checkpoint before the first process removes it.
        module.network.eval()
        history = tuple(state.history)
        if not state.best:
            return FoldResult("the last of a fixed schedule", self.epochs, seed, history, ())
        module.network.load_state_dict(state.best)
        return FoldResult("best validation accuracy", _best_epoch(history), seed, history, ())

    def _train_epoch(self, module: TrainingModule, epoch: int, peaks: list[float]) -> Tensor:
        """Make one pass without waiting for the device, and return its totals."""
        module.network.train()
        groups = [group for optimiser in module.optimisers for group in optimiser.param_groups]
        totals = torch.zeros(3, device=self.group.device)
        count, batches = module.train_batches(epoch)
        for update, batch in enumerate(batches):
            share = SCHEDULES[self.schedule]((epoch + update / count) / self.epochs)
            for group, peak in zip(groups, peaks, strict=True):
                group["lr"] = peak * share
            totals += module.training_step(batch)
        # The last update can make weights non-finite before any loss has shown it.
        norms = [each for name, each in module.network.named_buffers() if "running_" in name]
        sums = [each.detach().sum() for each in (*module.network.parameters(), *norms)]
        totals[0] += 0 * torch.stack(sums).sum()
        return totals

    @torch.no_grad()
    def _validate(self, module: TrainingModule) -> Scores:
        module.network.eval()
        if (batches := module.val_batches()) is None:
            return {}
        totals = sum(map(module.validation_step, batches), torch.zeros(3, device=self.group.device))
        return {f"val_{name}": value for name, value in self._scores(totals).items()}

    def _scores(self, totals: Tensor) -> Scores:
        loss, accuracy, count = self.group.sum(totals)
        return {"loss": loss / max(count, 1), "accuracy": 100 * accuracy / max(count, 1)}


def _best_epoch(history: Sequence[Scores]) -> int:
    """Return the best epoch on validation data, from 1; or 0 if there are none."""
    ranks = [(scores["val_accuracy"], -scores["val_loss"]) for scores in history if "val_loss" in scores]
    return ranks.index(max(ranks)) + 1 if ranks else 0

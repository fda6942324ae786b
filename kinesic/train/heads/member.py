"""Trains one member of a fold's ensemble."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kinesic.data.runs.records import FoldResult
from kinesic.data.store import Store
from kinesic.errors import KinesicError
from kinesic.models.heads import losses
from kinesic.models.heads.context import DropoutMasks, SequenceContext
from kinesic.train.checkpoints import read_tensors, write_tensors
from kinesic.train.distributed import ProcessGroup
from kinesic.train.examples import NO_LABELLED_TIME, Example
from kinesic.train.heads.cache import WindowCache
from kinesic.train.heads.dataset import Batch, WindowDataset
from kinesic.train.heads.inputs import InputTransform
from kinesic.train.heads.model import Model, ModelConfig
from kinesic.train.heads.pseudo_labels import KEPT_SHARES, UPDATES_SHARE, pseudo_labelled
from kinesic.train.heads.settings import TrainSettings
from kinesic.train.heads.targets import prior_of
from kinesic.train.heads.windows import MAX_BATCH_STEPS
from kinesic.train.heads.workload import Schedule
from kinesic.train.seeding import seed_device, seeded
from kinesic.train.trainer import MixedPrecision, Trainer, TrainingModule

# The weight of the loss for repeats. They mark so few steps that a weight of 1 would hardly teach them.
REPEAT_LOSS = 4.0


@dataclass(frozen=True)
class MemberJob:
    """All that a worker process needs to train one network, and to write it to `path`.

    Attributes:
        train: The recordings to learn from, and to fit the scalers on.
        extra: More recordings to learn from, which the scalers do not see.
        start: For a refit, the model's file and the number of the member whose weights to start from.
        max_updates: Train for no more epochs than it takes to make this many updates.
        unlabelled: Recordings for self-training.
    """

    path: Path
    config: ModelConfig
    stores: dict[str, Store]
    train: list[Example]
    extra: list[Example]
    val: list[Example]
    settings: TrainSettings
    seed: int
    start: tuple[Path, int] | None = None
    max_updates: int | None = None
    unlabelled: Sequence[Example] = ()

    def __call__(self, device: str, threads: int) -> None:
        shares = (KEPT_SHARES[-1:] if self.start else KEPT_SHARES) if self.unlabelled else ()
        names = (self.path.stem, *(f"{self.path.stem}.{number + 1}" for number in range(len(shares))))
        checkpoints = [self.path.with_name(f"checkpoint-{name}{self.path.suffix}") for name in names]
        model, result, updates = self._fit(checkpoints[0], device, threads)
        for share, checkpoint in zip(shares, checkpoints[1:], strict=True):
            with seeded(self.seed, threads=threads):
                model.to("cpu").eval()
                if self.config.decoding == "durations":
                    model.prior = prior_of(self.train + self.extra, self.stores, self.config)
                model.open_set = None  # It is fitted only when the members are gathered.
                extra = self.extra + pseudo_labelled(model, self.unlabelled, self.stores, share)
            student = replace(self, extra=extra, max_updates=math.ceil(updates * UPDATES_SHARE))
            model, result, _ = student._fit(checkpoint, device, threads, teacher=model)
        write_tensors(self.path, model.state_dict(), result)
        for checkpoint in checkpoints:
            checkpoint.unlink(missing_ok=True)

    def _fit(
        self, checkpoint: Path, device: str, threads: int, teacher: Model | None = None
    ) -> tuple[Model, FoldResult, int]:
        """Train a network, and return it with its result and the updates in its full schedule."""
        settings, name = self.settings, checkpoint.stem.removeprefix("checkpoint-")
        title = f"{self.path.parent.name} {name}"
        with seeded(self.seed, threads=threads, device=device):
            model = Model(replace(self.config, members=1))
            if teacher:
                _warm_start(model, teacher.state_dict(), 0)
            elif self.start:
                _warm_start(model, read_tensors(self.start[0])[0], self.start[1])
            module = HeadModule(self, model, device)
            schedule, group = module.schedule, ProcessGroup(device)
            epochs = math.ceil(schedule.epochs * (settings.refit if self.start and not teacher else 1))
            if self.max_updates:
                epochs = min(epochs, math.ceil(self.max_updates / schedule.updates))
            trainer = Trainer(checkpoint, group, epochs, settings.schedule, settings.select, title)
            return model, trainer.fit(module, self.seed), schedule.epochs * schedule.updates


def _warm_start(model: Model, saved: Mapping[str, Tensor], member: int) -> None:
    """Copy a member's weights. A layer stays fresh if a new class or another rate has changed its shape."""
    network = model.members[0]
    for name, own in model.skeletons.state_dict(prefix="skeletons.").items():
        own.copy_(saved[name])  # The bones decide what the network's input channels mean.
    pairs = ((name, own, saved.get(f"members.{member}.{name}")) for name, own in network.state_dict().items())
    network.load_state_dict(
        {name: own if old is None or old.shape != own.shape else old for name, own, old in pairs}
    )


class HeadModule(TrainingModule):
    """A model's first network, whose scalers are fitted here."""

    def __init__(self, job: MemberJob, model: Model, device: str) -> None:
        head, self._config = job.config.head, job.config
        self._settings = settings = job.settings if head.standardise else replace(job.settings, offset=0)
        self._seed, self._device = job.seed, device
        # A GPU waits for a head's kernels to be launched, and bf16 would only add to their number.
        on_gpu = settings.precision == "auto" and device != "cpu"
        self.precision = MixedPrecision("fp32" if on_gpu else settings.precision, device)
        transform, cache = InputTransform(model, job.stores, settings), WindowCache(settings.cache_mb)
        dataset = WindowDataset(job.train, job.stores, transform, cache, self.precision.dtype)
        if not len(dataset):
            raise KinesicError(NO_LABELLED_TIME)
        if head.standardise or model.skeletons:
            transform.fit(dataset.sample)
        if job.extra:
            dataset = WindowDataset(job.train + job.extra, job.stores, transform, cache, dataset.dtype)
        self._train, self._val = dataset, WindowDataset(job.val, job.stores, transform, cache)
        self.schedule = Schedule.of(dataset.lengths, settings)
        self.network = model.members[0].to(device)
        options: Any = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay, "fused": True}
        self.optimisers = [torch.optim.AdamW(self.network.parameters(), **options)]
        if settings.l2:
            self.optimisers[0].register_step_pre_hook(self._add_l2_gradient)
        self._class_weights = dataset.class_weights().to(device) if settings.balance else None
        # With few channels, dropout makes a gesture's step look like a pause. A clip's mean hides that.
        shares = (1 if job.config.clips else each.redundancy for each in dataset.traits)
        self._input_dropouts = [head.input_dropout * share for share in shares]
        self._masks = DropoutMasks(np.random.default_rng(job.seed))

    def train_batches(self, epoch: int) -> tuple[int, Iterator[Batch]]:
        rng = self._masks.rng = np.random.default_rng([self._seed, epoch])
        seed_device(int(rng.integers(1 << 62)), self._device)  # For a user's own head.
        batches = self._train.shuffled(self.schedule.batch_size, self._device, self._settings, rng)
        return self.schedule.updates, batches

    def val_batches(self) -> Iterator[Batch] | None:
        if not len(self._val):
            return None
        return self._val.batches(max(1, int(MAX_BATCH_STEPS // self._val.lengths.max())), self._device)

    def training_step(self, batch: Batch) -> Tensor:
        inputs, context, targets = batch
        context.dropout_masks = self._masks
        with self.precision.autocast():
            outputs = self.network(list(map(context.dropped, inputs, self._input_dropouts)), context)
        loss, totals = self._loss(outputs, context, targets)
        self.precision.step(self.optimisers[0], loss)
        return totals

    def validation_step(self, batch: Batch) -> Tensor:
        inputs, context, targets = batch
        return self._loss(self.network(inputs, context), context, targets)[1]

    def _add_l2_gradient(self, *_: object) -> None:
        for weight in self.network.parameters():
            if weight.ndim > 1 and weight.grad is not None:
                weight.grad.add_(weight.detach(), alpha=2 * self._settings.l2)

    def _loss(
        self, outputs: list[Tensor], context: SequenceContext, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the loss, summed over a head's outputs, and the totals. A clip is scored on its mean."""
        settings, config = self._settings, self._config
        outputs = [scores.float() for scores in outputs]
        if config.clips:
            outputs, targets = [context.mean(scores) for scores in outputs], targets[:1]
        # The outputs stand side by side as one wider batch.
        scores = torch.cat(outputs, dim=1)
        truth, repeats, *states = targets.repeat(1, len(outputs), 1).unbind(2)
        log_probs = losses.log_probabilities(config.class_scores(scores))
        loss = losses.cross_entropy(log_probs, truth, self._class_weights, settings.label_smoothing)
        if states:
            by_state = config.state_scores(scores)
            loss = loss + losses.state(by_state, states[0], truth, settings.label_smoothing)
        if settings.smoothing_loss and not config.clips:
            loss = loss + settings.smoothing_loss * losses.smoothing(log_probs, truth)
        if settings.midpoint_loss and not config.clips:
            loss = loss + settings.midpoint_loss * losses.midpoint(log_probs, truth)
        if config.finds_repeats:
            loss = loss + REPEAT_LOSS * losses.repeat(scores[..., -1], repeats, truth)
        labels = targets[..., 0]
        count = (labels != losses.UNSCORED).sum()
        right = (log_probs[:, -labels.shape[1] :].argmax(dim=2) == labels).sum()
        return loss * len(outputs), torch.stack([loss.detach() * count, right, count])

"""Trains one network of one fold."""

import contextlib
import dataclasses
import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from kinesic.data.store import Store
from kinesic.errors import KinesicError
from kinesic.machine import has_bf16
from kinesic.models.heads import losses
from kinesic.models.heads.context import DropoutMasks, SequenceContext
from kinesic.models.heads.registry import HEADS, HeadFactory, clip_scores
from kinesic.train.examples import Example
from kinesic.train.heads.dataset import WindowDataset
from kinesic.train.heads.model import Model, ModelConfig
from kinesic.train.heads.settings import TrainSettings
from kinesic.train.heads.workload import BATCH_STEPS, Schedule
from kinesic.train.trainer import FitResult, Scores, fit, one_cycle, seed_device, seeded, write_tensors

NO_LABELLED_TIME = "The training recordings have no labelled time: all of it is marked `?`."
# Repeats are so few of the steps that they would hardly be learnt at the weight of the classes.
REPEAT_LOSS = 4.0


@dataclass(frozen=True)
class MemberJob:
    """All that a worker process needs to train one network, and to write it to `path`.

    Attributes:
        train: The recordings that the scalers are fitted on.
        extra: More recordings to learn from.
    """

    path: Path
    plan: ModelConfig
    factory: HeadFactory
    stores: dict[str, Store]
    train: list[Example]
    extra: list[Example]
    val: list[Example]
    settings: TrainSettings
    seed: int

    def __call__(self, device: str, threads: int) -> None:
        HEADS[self.plan.head.name] = self.factory
        with seeded(self.seed, threads=threads, device=device):
            model = Model(dataclasses.replace(self.plan, members=1))
            fitted = self._fit(model, device)
        write_tensors(self.path, model.state_dict(), dataclasses.asdict(fitted))
        self._checkpoint.unlink(missing_ok=True)

    @property
    def _checkpoint(self) -> Path:
        return self.path.with_name(f"checkpoint-{self.path.name}")

    def _fit(self, model: Model, device: str) -> FitResult:
        # A GPU waits for a head's kernels to be launched, and bf16 would only add to their number.
        settings = self.settings
        bf16 = settings.precision == "bf16" or (
            settings.precision == "auto" and device == "cpu" and has_bf16()
        )
        dtype = torch.bfloat16 if bf16 else torch.float32
        lessons = WindowDataset(self.train, self.stores, model, settings.cache_mb, dtype)
        if not len(lessons):
            raise KinesicError(NO_LABELLED_TIME)
        if self.plan.head.standardise:
            lessons.fit_scalers()
        else:
            settings = dataclasses.replace(settings, offset=0)
        if self.extra:
            lessons = WindowDataset(self.train + self.extra, self.stores, model, settings.cache_mb, dtype)
        checks = WindowDataset(self.val, self.stores, model, settings.cache_mb // 4)
        learner = _Learner(model, lessons, settings, self.seed, device)
        return fit(
            learner.network,
            [learner.optimiser],
            learner.train_epoch,
            epochs=learner.epochs,
            validate=functools.partial(learner.validate, checks) if len(checks) else None,
            select=settings.select,
            checkpoint=self._checkpoint,
            description=f"{self.path.parent.name} {self.path.stem}",
        )


class _Learner:
    """A model's first network, with an optimiser and a schedule that suit its lessons."""

    def __init__(
        self, model: Model, lessons: WindowDataset, settings: TrainSettings, seed: int, device: str
    ) -> None:
        self._lessons, self._settings, self._seed, self._device = lessons, settings, seed, device
        self._size, self._updates, self.epochs = dataclasses.astuple(Schedule.of(lessons.lengths, settings))
        self.network = model.members[0].to(device)
        self.optimiser = torch.optim.AdamW(
            self.network.parameters(), weight_decay=settings.weight_decay, fused=True
        )
        self._objective = _Objective(model.plan, settings, lessons, device)
        # Without one of a few channels, a step of a gesture looks like a pause. A clip is averaged.
        clips, rate = model.plan.task == "classify", model.plan.head.input_dropout
        self._input_dropouts = [rate if clips else rate * each.redundancy for each in lessons.traits]
        self._noise = DropoutMasks(np.random.default_rng(seed))

    def train_epoch(self, epoch: int) -> Scores:
        settings, tally = self._settings, torch.zeros(3, device=self._device)
        rng = self._noise.rng = np.random.default_rng([self._seed, epoch])
        seed_device(int(rng.integers(1 << 62)), self._device)  # For a user's own head.
        for update, batch in enumerate(self._lessons.shuffled(self._size, self._device, settings, rng)):
            done = (epoch + update / self._updates) / self.epochs
            share = one_cycle(done) if settings.schedule == "cycle" else 1
            self.optimiser.param_groups[0]["lr"] = settings.learning_rate * share
            tally += self._update(*batch)
        return _scores(tally)

    def _update(self, inputs: list[Tensor], steps: SequenceContext, targets: Tensor) -> Tensor:
        steps.noise, kind = self._noise, torch.device(self._device).type
        dtype = self._lessons.dtype
        with contextlib.nullcontext() if dtype == torch.float32 else torch.autocast(kind, dtype):
            outputs = self.network(list(map(steps.dropped, inputs, self._input_dropouts)), steps)
        loss, counts = self._objective(outputs, steps, targets)
        self.optimiser.zero_grad()
        loss.backward()
        for weight in self.network.parameters() if self._settings.l2 else ():
            if weight.ndim > 1 and weight.grad is not None:
                weight.grad.add_(weight.detach(), alpha=2 * self._settings.l2)
        self.optimiser.step()
        return counts

    def validate(self, checks: WindowDataset) -> Scores:
        batches = checks.batches(max(1, int(BATCH_STEPS[1] // checks.lengths.max())), self._device)
        tallies = [self._objective(self.network(x, steps), steps, truth)[1] for x, steps, truth in batches]
        return _scores(torch.stack(tallies).sum(dim=0))


class _Objective:
    """The loss, summed over a head's outputs. A clip is scored once, on its mean over time."""

    def __init__(
        self, plan: ModelConfig, settings: TrainSettings, lessons: WindowDataset, device: str
    ) -> None:
        self._clips, self._settings, self._weights = plan.task == "classify", settings, None
        self._classes = len(plan.classes)
        if settings.balance:
            tracks = [each.labels[:1] if self._clips else each.labels for each in lessons.targets]
            labels = torch.from_numpy(np.concatenate(tracks))
            counts = labels[labels != losses.UNSCORED].bincount(minlength=len(plan.classes))
            self._weights = (counts.sum() / (counts > 0).sum() / counts.clamp(min=1)).to(device)

    def __call__(
        self, outputs: list[Tensor], steps: SequenceContext, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the loss, and a tally of the loss, right answers and questions of the last output."""
        outputs, (labels, repeats) = [scores.float() for scores in outputs], targets.unbind(2)
        if self._clips:
            outputs, labels = [clip_scores(scores, steps) for scores in outputs], labels[:1]
        # The outputs stand side by side as one wider batch.
        scores, truth = torch.cat(outputs, dim=1), labels.repeat(1, len(outputs))
        log_probs = losses.log_probabilities(scores[..., : self._classes])
        loss = losses.cross_entropy(log_probs, truth, self._weights, self._settings.label_smoothing)
        if self._settings.smoothing_loss and not self._clips:
            loss = loss + self._settings.smoothing_loss * losses.smoothing(log_probs, truth)
        if self._settings.midpoint_loss and not self._clips:
            loss = loss + self._settings.midpoint_loss * losses.midpoint(log_probs, truth)
        if scores.shape[2] > self._classes:
            loss = loss + REPEAT_LOSS * losses.repeat(scores[..., -1], repeats.repeat(1, len(outputs)), truth)
        asked = (labels != losses.UNSCORED).sum()
        right = (outputs[-1][..., : self._classes].argmax(dim=2) == labels).sum()
        return loss * len(outputs), torch.stack([loss.detach() * asked, right, asked])


def _scores(tally: Tensor) -> Scores:
    loss, right, asked = tally.tolist()
    return {"loss": loss / max(asked, 1), "accuracy": 100 * right / max(asked, 1)}

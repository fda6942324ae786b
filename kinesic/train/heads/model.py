"""A trained model: all that lies between stored features and labelled segments."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kinesic.data.runs.records import MODEL_FILE
from kinesic.data.types import BACKGROUND, Extent, RecordingLabels, Segment, Task, runs_of
from kinesic.models.heads.context import SequenceContext
from kinesic.models.heads.registry import BUILT_IN_HEADS, head_factory
from kinesic.models.heads.scaler import Scaler
from kinesic.models.heads.settings import HeadSettings
from kinesic.models.heads.skeleton import Skeleton
from kinesic.schema import build, file_format
from kinesic.train.checkpoints import read_tensors, write_tensors
from kinesic.train.heads.alignment import Alignment, FeatureSource
from kinesic.train.heads.false_alarms import without_doubtful
from kinesic.train.heads.open_set import MIN_MOVING, OpenSet
from kinesic.train.heads.viterbi import SegmentPrior, repeat_starts, segments_of, unbounded_viterbi, viterbi
from kinesic.train.heads.windows import MAX_BATCH_STEPS, Window, batch_of, tiles
from kinesic.train.seeding import seeded

MAX_RANKED = 10
# The log-odds of a repeat, for a head that has no such output.
NEVER = -100.0

Sources = Mapping[str, FeatureSource]


@file_format(
    "task classes layout head members window decoding",
    added="finds_repeats balanced baseline_radius open_set least_confidence states",
    alignment="layout",
)
@dataclass(frozen=True)
class ModelConfig:
    """What it takes to build a model before its weights are loaded.

    Attributes:
        finds_repeats: The head has one output after its classes: the log-odds that a gesture starts again.
        balanced: It was trained with class weights.
        baseline_radius: How many steps the scalers' moving average reaches each way. 0 if they have none.
        open_set: It has an `OpenSet`, and so can reject clips that are unlike those of training.
        least_confidence: A gesture between two pauses becomes background if its confidence is lower.
        states: The head's outputs for each class. The first states of all classes come first.
    """

    task: Task
    classes: tuple[str, ...]
    alignment: Alignment
    head: HeadSettings
    members: int
    window: int
    decoding: str
    finds_repeats: bool = False
    balanced: bool = False
    baseline_radius: int = 0
    open_set: bool = False
    least_confidence: float = 0.0
    states: int = 1

    @property
    def clips(self) -> bool:
        return self.task == "classify"

    def state_scores(self, outputs: Tensor) -> Tensor:
        """Map a head's (T, B, outputs) to (T, B, states, classes)."""
        return outputs[..., : self.states * len(self.classes)].unflatten(2, (self.states, len(self.classes)))

    def class_scores(self, outputs: Tensor) -> Tensor:
        """Map a head's (T, B, outputs) to (T, B, classes), by adding up the odds of each class's states."""
        if self.states == 1:
            return outputs[..., : len(self.classes)]
        return self.state_scores(outputs).logsumexp(dim=2)

    @functools.cached_property
    def class_numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.classes)}


@dataclass(frozen=True)
class StepScores:
    """What a model makes of one recording, before decoding.

    Attributes:
        edges: (steps + 1,) seconds.
        scores: (steps, classes), calibrated.
        repeats: (steps,): the log-odds that a gesture starts again.
        covered: (steps,): whether any modality has data there.
        novel: It is a clip that is still, or of another scene than those of training.
    """

    edges: np.ndarray
    scores: Tensor
    repeats: np.ndarray
    covered: np.ndarray
    novel: bool = False

    @classmethod
    def of(cls, edges: np.ndarray, scores: Tensor, repeats: Tensor, present: Tensor) -> "StepScores":
        return cls(edges, scores, repeats.numpy(), present.any(dim=1).numpy())


class Model(nn.Module):
    """Scales each modality, averages the scores of an ensemble of heads, and applies temperature scaling."""

    temperature: Tensor
    # The arrays of the `SegmentPrior`, under their names in the file.
    orders: Tensor
    lengths: Tensor
    repeats: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, self.alignment = config, config.alignment
        head, classes, widths = config.head, len(config.classes), config.alignment.inputs
        # Keyed by the modality's index, since its name may not be a valid name for a module.
        self.skeletons: Any = nn.ModuleDict()
        for at, name in enumerate(self.alignment.widths):
            if layout := self.alignment.keypoints.get(name):
                skeleton = self.skeletons[str(at)] = Skeleton(widths[at], layout)
                widths[at] = skeleton.width
        self.widths = widths
        centre, radius = head.mean_share(clips=config.clips), config.baseline_radius
        # Keypoints are not centred: position and size are already removed, so a mean pose tells the gesture.
        self.scalers = nn.ModuleList(
            Scaler(width, centre=0.0 if self.skeleton(at) else centre, radius=radius, clamps=head.standardise)
            for at, width in enumerate(widths)
        )
        factory, outputs = head_factory(head.name), config.states * classes + config.finds_repeats
        self.members: Any = nn.ModuleList(factory(widths, outputs, head) for _ in range(config.members))
        self.open_set = OpenSet(len(widths)) if config.open_set else None
        self.register_buffer("temperature", torch.tensor(1.0))
        has_prior = config.decoding == "durations"
        self.register_buffer("orders", torch.zeros((classes, classes) if has_prior else 0))
        self.register_buffer("lengths", torch.ones(classes, 2))
        self.register_buffer("repeats", torch.zeros(classes), persistent=config.finds_repeats)

    def forward(self, inputs: list[Tensor], context: SequenceContext) -> tuple[Tensor, Tensor]:
        """Map (T, B, width) for each modality to calibrated scores (T, B, classes) and repeats (T, B)."""
        scaled = [
            scaler(self.derived(at, inputs[at], context.present[at], context), context.present[at])
            for at, scaler in enumerate(self.scalers)
        ]
        outputs = torch.stack([member(scaled, context)[-1] for member in self.members]).mean(dim=0)
        repeats = outputs[..., -1] if self.config.finds_repeats else torch.full_like(outputs[..., -1], NEVER)
        return self.config.class_scores(outputs) / self.temperature, repeats

    def skeleton(self, modality: int) -> Skeleton | None:
        """Return a modality's `Skeleton`, if it is of keypoints."""
        return getattr(self.skeletons, str(modality), None)

    def derived(self, modality: int, x: Tensor, present: Tensor | None, context: SequenceContext) -> Tensor:
        """Pass (T, B, width) through a modality's `Skeleton`, if it has one."""
        return skeleton(x, present, context) if (skeleton := self.skeleton(modality)) else x

    def standardised(self, window: Window) -> tuple[list[Tensor], list[Tensor]]:
        """Return each modality's (steps, width) twice: standardised with its baseline left in, and raw."""
        inputs, context = batch_of([window], self.alignment.inputs, "cpu")
        scalers: Any = self.scalers
        derived = (self.derived(at, x, context.present[at], context)[:, 0] for at, x in enumerate(inputs))
        standardised = [(x - each.mean) * each.scale for x, each in zip(derived, scalers, strict=True)]
        return standardised, [x[:, 0] for x in inputs]

    def _is_novel(self, window: Window) -> bool:
        if not self.open_set:
            return False
        standardised, stored = self.standardised(window)
        share = self.open_set.moving(standardised, stored, window.present).float().mean(dim=0).min()
        return bool(share < MIN_MOVING / 2) or self.open_set.is_novel(standardised, window.present)

    def plain_probability(self, scores: Tensor) -> float:
        """Return the probability of the likeliest of (classes,) scores, before temperature scaling."""
        return float((scores * self.temperature).softmax(dim=0).max())

    def scores(self, recordings: Iterable[tuple[str, Sources]]) -> Iterator[StepScores]:
        """Score recordings, given their ids and features. Short ones of similar length share a batch."""
        waiting: list[tuple[np.ndarray, Window]] = []

        def flush() -> Iterator[StepScores]:
            outputs = self.apply_to([window for _, window in waiting]) if waiting else []
            for (edges, window), own in zip(waiting, outputs, strict=True):
                yield replace(StepScores.of(edges, *own), novel=self._is_novel(window))
            waiting.clear()

        for id, sources in recordings:
            edges = self.alignment.edges(id, sources)
            first = len(waiting[0][0]) if waiting else len(edges)
            long = len(edges) - 1 > self.config.window
            full = max(len(edges), first) * (len(waiting) + 1) > MAX_BATCH_STEPS
            fits = len(edges) <= 2 * first if self.config.head.name in BUILT_IN_HEADS else len(edges) == first
            if long or full or not fits:
                yield from flush()
            if long:
                yield self._in_windows(id, sources, edges)
            else:
                waiting.append((edges, self.alignment.window(id, sources, edges)))
        yield from flush()

    def _in_windows(self, id: str, sources: Sources, edges: np.ndarray) -> StepScores:
        """Score a long recording a window at a time. Windows overlap, unless a causal head carries state."""
        causal, steps = self.config.head.causal, len(edges) - 1
        margin = 0 if causal else self.config.window // 8
        memory: dict[nn.Module, object] | None = {} if causal else None
        pieces = []
        for first, stop in tiles(steps, self.config.window - 2 * margin):
            start = max(0, first - margin)
            window = self.alignment.window(id, sources, edges[start : stop + margin + 1])
            (outputs,) = self.apply_to([window], memory)
            pieces.append([each[first - start : stop - start] for each in outputs])
        return StepScores.of(edges, *map(torch.cat, zip(*pieces, strict=True)))

    @torch.inference_mode()
    def apply_to(
        self, windows: list[Window], memory: dict[nn.Module, object] | None = None
    ) -> list[list[Tensor]]:
        """Return each window's outputs, and then its `present`. `memory` carries a causal head's state."""
        inputs, context = batch_of(windows, self.alignment.inputs, "cpu")
        context.memory = memory
        outputs = self(inputs, context)
        return [[*(x[: len(each), at] for x in outputs), each.present] for at, each in enumerate(windows)]

    @property
    def prior(self) -> SegmentPrior:
        return SegmentPrior(self.orders.numpy(), self.lengths.numpy(), self.repeats.numpy())

    @prior.setter
    def prior(self, prior: SegmentPrior) -> None:
        arrays = prior.transitions, prior.durations, prior.repeats
        self.orders, self.lengths, self.repeats = (torch.from_numpy(each).float() for each in arrays)

    def path(self, scores: Tensor, prior: SegmentPrior | None = None) -> np.ndarray:
        """Return a class for each step. The temperature is undone first: it is for confidences alone."""
        if self.config.decoding == "argmax":
            return scores.argmax(dim=1).numpy()
        log_probs = (scores * self.temperature).log_softmax(dim=1).numpy()
        if not self.config.finds_repeats:
            return unbounded_viterbi(log_probs, prior or self.prior)
        background = self.config.class_numbers.get(BACKGROUND)
        return viterbi(log_probs, prior or self.prior, background=background, balanced=self.config.balanced)

    def label(self, scored: StepScores, extent: Extent, prior: SegmentPrior | None = None) -> RecordingLabels:
        """Decode scores into segments that fill `extent`. Time with no data is background, at 0%."""
        classes = self.config.classes
        if self.config.clips:
            mean = scored.scores.mean(dim=0)
            probabilities = zip(classes, mean.softmax(dim=0).tolist(), strict=True)
            labels = RecordingLabels.of_clip(extent, probabilities, MAX_RANKED)
            probability, seen = self.plain_probability(mean), scored.covered.any()
            if self.open_set and not (seen and self.open_set.accepts(probability, novel=scored.novel)):
                return labels._replace(segments=(Segment(extent.start, extent.end, BACKGROUND, 0.0),))
            return labels
        bounds = np.r_[extent.start, scored.edges[1:-1].clip(extent.start, extent.end), extent.end]
        segments: list[Segment] = []
        for first, stop in zip(*runs_of(scored.covered), strict=True):
            if not scored.covered[first]:
                segments.append(Segment(float(bounds[first]), float(bounds[stop]), BACKGROUND, 0.0))
                continue
            scores = scored.scores[first:stop]
            path = self.path(scores, prior)
            cuts = self._repeat_starts(path, scored.repeats[first:stop], prior or self.prior)
            found = segments_of(path, scores.log_softmax(dim=1).numpy(), bounds[first:], classes, cuts)
            segments += without_doubtful(found, self.config.least_confidence)
        return RecordingLabels(tuple(each for each in segments if each.end > each.start), {})

    def _repeat_starts(self, path: np.ndarray, logits: np.ndarray, prior: SegmentPrior) -> list[int]:
        """Return the steps at which a gesture starts straight after one of its class."""
        starts = []
        for first, stop in zip(*runs_of(path), strict=True):
            if self.config.classes[path[first]] == BACKGROUND:
                continue
            run = logits[first:stop]
            if self.config.decoding == "argmax":  # As `live` does, which cannot look ahead.
                starts += (first + 1 + np.flatnonzero((run[1:] > 0) & (run[:-1] <= 0))).tolist()
            else:
                marked = np.minimum(run, np.r_[run[1:], run[-1]])  # A repeat is marked on two steps.
                starts += [first + step for step in repeat_starts(marked, path[first], prior)]
        return starts

    def save(self, folder: Path) -> None:
        write_tensors(folder / MODEL_FILE, self.state_dict(), self.config)


def load_model(folder: Path) -> Model:
    """Load one fold's model, on the CPU."""
    tensors, note = read_tensors(folder / MODEL_FILE)
    with seeded(0):
        model = Model(build(ModelConfig, note))
    model.load_state_dict(tensors)
    return model.eval().requires_grad_(False)

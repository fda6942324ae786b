"""A trained model: all that lies between stored features and labelled segments."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from kinesic.data.schema import build
from kinesic.data.types import BACKGROUND, Extent, Segment, Task, runs_of
from kinesic.models.heads.context import SequenceContext
from kinesic.models.heads.registry import head_factory
from kinesic.models.heads.scaler import Scaler
from kinesic.models.heads.settings import HeadSettings
from kinesic.train.heads.viterbi import SegmentPrior, repeat_starts, segments_of, unbounded_viterbi, viterbi
from kinesic.train.heads.windows import Alignment, FeatureSource, Window, batch_of, tiles
from kinesic.train.trainer import read_tensors, seeded, write_tensors

MODEL_FILE = "model.safetensors"
BATCH_STEPS, MAX_RANKED = 4096, 10
# The log-odds of a repeat, for a head that has no such output.
NEVER = -100.0

RecordingSources = tuple[str, Mapping[str, FeatureSource]]


@dataclass(frozen=True)
class ModelConfig:
    """What it takes to build a model before its weights are loaded.

    Attributes:
        finds_repeats: The head has one output after its classes: the log-odds that a gesture starts again.
        balanced: It was trained with class weights.
        baseline_radius: How many steps the scalers' moving average reaches each way. 0 if they have none.
    """

    task: Task
    classes: tuple[str, ...]
    layout: Alignment
    head: HeadSettings
    members: int
    window: int
    decoding: str
    finds_repeats: bool = False
    balanced: bool = False
    baseline_radius: int = 0


@dataclass(frozen=True)
class StepScores:
    """What a model makes of one recording, before decoding.

    Attributes:
        edges: (steps + 1,) seconds.
        scores: (steps, classes), calibrated.
        repeats: (steps,): the log-odds that a gesture starts again.
        covered: (steps,): whether any modality has data there.
    """

    edges: np.ndarray
    scores: Tensor
    repeats: np.ndarray
    covered: np.ndarray


class Model(nn.Module):
    """Scales each modality, averages its members' scores, and calibrates them with a temperature."""

    temperature: Tensor
    orders: Tensor
    lengths: Tensor
    repeats: Tensor

    def __init__(self, plan: ModelConfig) -> None:
        super().__init__()
        self.plan, classes, widths = plan, len(plan.classes), plan.layout.inputs
        centre = plan.head.mean_share(clips=plan.task == "classify")
        self.scalers = nn.ModuleList(
            Scaler(width, centre=centre, radius=plan.baseline_radius, clamps=plan.head.standardise)
            for width in widths
        )
        factory, outputs = head_factory(plan.head.name), classes + plan.finds_repeats
        self.members = nn.ModuleList(factory(widths, outputs, plan.head) for _ in range(plan.members))
        self.register_buffer("temperature", torch.tensor(1.0))
        self.register_buffer("orders", torch.zeros((classes, classes) if plan.decoding == "durations" else 0))
        self.register_buffer("lengths", torch.ones(classes, 2))
        self.register_buffer("repeats", torch.zeros(classes), persistent=plan.finds_repeats)

    def forward(self, inputs: list[Tensor], steps: SequenceContext) -> tuple[Tensor, Tensor]:
        """Map (T, B, width) for each modality to calibrated scores (T, B, classes) and repeats (T, B)."""
        scaled = [
            scaler(x, present) for scaler, x, present in zip(self.scalers, inputs, steps.present, strict=True)
        ]
        outputs = torch.stack([member(scaled, steps)[-1] for member in self.members]).mean(dim=0)
        repeats = outputs[..., -1] if self.plan.finds_repeats else torch.full_like(outputs[..., -1], NEVER)
        return outputs[..., : len(self.plan.classes)] / self.temperature, repeats

    def scores(self, items: Iterable[RecordingSources]) -> Iterator[StepScores]:
        """Score recordings. Short ones share a batch."""
        waiting: list[tuple[np.ndarray, Window]] = []

        def flush() -> Iterator[StepScores]:
            if waiting:
                scores, repeats = self.run([window for _, window in waiting])
                for at, (edges, window) in enumerate(waiting):
                    steps, covered = len(window), window.present.any(dim=1).numpy()
                    yield StepScores(edges, scores[:steps, at], repeats[:steps, at].numpy(), covered)
                waiting.clear()

        for id, sources in items:
            edges = self.plan.layout.edges(id, sources)
            longest = max(len(each) for each in (edges, *(edges for edges, _ in waiting[:1])))
            if len(edges) - 1 > self.plan.window:
                yield from flush()
                yield self._long(id, sources, edges)
                continue
            if longest * (len(waiting) + 1) > BATCH_STEPS or (
                waiting and len(edges) > 2 * len(waiting[0][0])
            ):
                yield from flush()
            waiting.append((edges, self.plan.layout.window(id, sources, edges)))
        yield from flush()

    def _long(self, id: str, sources: Mapping[str, FeatureSource], edges: np.ndarray) -> StepScores:
        """Score a long recording in pieces: with carried state if causal, or else with margins."""
        margin = 0 if self.plan.head.causal else self.plan.window // 8
        memory: dict[nn.Module, object] | None = {} if self.plan.head.causal else None
        pieces = []
        for first, stop in tiles(len(edges) - 1, self.plan.window - 2 * margin):
            start = max(0, first - margin)
            window = self.plan.layout.window(id, sources, edges[start : stop + margin + 1])
            pieces.append([each[first - start : stop - start, 0] for each in self.run([window], memory)])
        scores, repeats = map(torch.cat, zip(*pieces, strict=True))
        covered = self.plan.layout.presence(id, sources, edges).max(axis=1)
        return StepScores(edges, scores, repeats.numpy(), covered)

    @torch.inference_mode()
    def run(
        self, windows: list[Window], memory: dict[nn.Module, object] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Apply the model to a batch. `memory` carries a causal head from call to call."""
        inputs, steps = batch_of(windows, self.plan.layout.inputs, "cpu")
        steps.memory = memory
        return self(inputs, steps)

    @property
    def prior(self) -> SegmentPrior:
        return SegmentPrior(self.orders.numpy(), self.lengths.numpy(), self.repeats.numpy())

    @prior.setter
    def prior(self, prior: SegmentPrior) -> None:
        arrays = prior.transitions, prior.durations, prior.repeats
        self.orders, self.lengths, self.repeats = (torch.from_numpy(each).float() for each in arrays)

    def path(self, scores: Tensor, prior: SegmentPrior | None = None) -> np.ndarray:
        """Return a class for each step. The temperature is undone first: it is for confidences alone."""
        if self.plan.decoding == "argmax":
            return scores.argmax(dim=1).numpy()
        log_probs = (scores * self.temperature).log_softmax(dim=1).numpy()
        if not self.plan.finds_repeats:
            return unbounded_viterbi(log_probs, prior or self.prior)
        background = self.plan.classes.index(BACKGROUND) if BACKGROUND in self.plan.classes else None
        return viterbi(log_probs, prior or self.prior, background=background, balanced=self.plan.balanced)

    def label(
        self, scored: StepScores, extent: Extent, prior: SegmentPrior | None = None
    ) -> tuple[tuple[Segment, ...], dict[str, float]]:
        """Return a recording's segments, which fill `extent`; and, for a clip, its likeliest classes.

        Time for which no stream has data is background, with a confidence of 0.
        """
        classes = self.plan.classes
        if self.plan.task == "classify":
            best = scored.scores.mean(dim=0).softmax(dim=0).topk(min(MAX_RANKED, len(classes)))
            ranked = {
                classes[index]: value for index, value in zip(best.indices, best.values.tolist(), strict=True)
            }
            return (Segment(extent.start, extent.end, *next(iter(ranked.items()))),), ranked
        bounds = np.r_[extent.start, scored.edges[1:-1].clip(extent.start, extent.end), extent.end]
        segments: list[Segment] = []
        for first, stop in zip(*runs_of(scored.covered), strict=True):
            if not scored.covered[first]:
                segments.append(Segment(float(bounds[first]), float(bounds[stop]), BACKGROUND, 0.0))
                continue
            scores = scored.scores[first:stop]
            path = self.path(scores, prior)
            cuts = self._repeat_starts(path, scored.repeats[first:stop], prior or self.prior)
            segments += segments_of(path, scores.log_softmax(dim=1).numpy(), bounds[first:], classes, cuts)
        return tuple(each for each in segments if each.end > each.start), {}

    def _repeat_starts(self, path: np.ndarray, logits: np.ndarray, prior: SegmentPrior) -> list[int]:
        """Return the steps at which a gesture starts straight after one of its class."""
        starts = []
        for first, stop in zip(*runs_of(path), strict=True):
            if self.plan.classes[path[first]] == BACKGROUND:
                continue
            run = logits[first:stop]
            if self.plan.decoding == "argmax":  # As `live` does, which cannot look ahead.
                starts += (first + 1 + np.flatnonzero((run[1:] > 0) & (run[:-1] <= 0))).tolist()
            else:
                marked = np.minimum(run, np.r_[run[1:], run[-1]])  # A repeat is marked on two steps.
                starts += [first + step for step in repeat_starts(marked, path[first], prior)]
        return starts

    def save(self, folder: Path) -> None:
        write_tensors(folder / MODEL_FILE, self.state_dict(), dataclasses.asdict(self.plan))


def load_model(folder: Path) -> Model:
    """Load one fold's model, on the CPU."""
    tensors, note = read_tensors(folder / MODEL_FILE)
    with seeded(0):
        model = Model(build(ModelConfig, note))
    model.load_state_dict(tensors)
    return model.eval().requires_grad_(False)


def ensemble_labels(
    models: Sequence[Model], id: str, sources: Mapping[str, FeatureSource]
) -> tuple[tuple[Segment, ...], dict[str, float]]:
    """Label a recording as `Model.label` does, from the mean of the models' probabilities.

    The model with the finest steps sets the timeline. The priors are pooled too, since a fold that never
    saw a class knows nothing of its duration.
    """
    finest, *others = models = sorted(models, key=lambda model: -model.plan.layout.rate)
    extent = finest.plan.layout.extent(id, sources)
    with seeded(0, threads=1):  # The other cores are at work on the next recordings.
        scored = [next(model.scores([(id, sources)])) for model in models]
    if not others:
        return finest.label(scored[0], extent)
    middles = (scored[0].edges[:-1] + scored[0].edges[1:]) / 2
    steps = [np.searchsorted(each.edges[1:-1], middles) for each in scored]
    if finest.plan.task == "classify":
        log_probs = [each.scores.mean(dim=0, keepdim=True).log_softmax(dim=1) for each in scored]
    else:
        log_probs = [each.scores.log_softmax(dim=1)[own] for each, own in zip(scored, steps, strict=True)]
    pooled = dataclasses.replace(
        scored[0],
        scores=torch.stack(log_probs).logsumexp(
            dim=0
        ),  # Scores count only up to a constant, so a sum will do.
        repeats=np.mean([each.repeats[own] for each, own in zip(scored, steps, strict=True)], axis=0),
    )
    return finest.label(pooled, extent, _pooled_prior(models))


def _pooled_prior(models: Sequence[Model]) -> SegmentPrior:
    """Average the models' priors, with durations in the steps of the first."""
    rates, priors = np.array([each.plan.layout.rate for each in models]), [each.prior for each in models]
    durations = np.mean([each.durations for each in priors], axis=0)
    durations[:, 0] += np.log(rates[0] / rates).mean()
    transitions = np.log(np.mean([np.exp(each.transitions) for each in priors], axis=0))
    return SegmentPrior(transitions, durations, np.mean([each.repeats for each in priors], axis=0))

"""A trained model: all that lies between stored features and labelled segments."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from kinesic.data.recordings import Task
from kinesic.data.schema import build
from kinesic.data.segments import Extent, Segment
from kinesic.models.heads import Scaler, head_factory
from kinesic.models.settings import HeadSettings
from kinesic.models.steps import Steps
from kinesic.train.decoding import Habits, likeliest_path, segments_of
from kinesic.train.loop import isolated, read_tensors, write_tensors
from kinesic.train.windows import Layout, Rows, Window, batch_of, tiles

MODEL_FILE = "model.safetensors"
BATCH_STEPS, MOST_RANKED = 4096, 10

Item = tuple[str, Mapping[str, Rows]]


@dataclass(frozen=True)
class Blueprint:
    """What it takes to build a model before its weights are loaded."""

    task: Task
    classes: tuple[str, ...]
    layout: Layout
    head: HeadSettings
    members: int
    window: int
    decoding: str


class Model(nn.Module):
    """Scales each modality, averages its members' scores, and calibrates them with a temperature."""

    temperature: Tensor
    orders: Tensor
    lengths: Tensor

    def __init__(self, plan: Blueprint) -> None:
        super().__init__()
        self.plan, classes, widths = plan, len(plan.classes), plan.layout.inputs
        self.scalers = nn.ModuleList(Scaler(width, plan.head) for width in widths)
        factory = head_factory(plan.head.name)
        self.members = nn.ModuleList(factory(widths, classes, plan.head) for _ in range(plan.members))
        self.register_buffer("temperature", torch.tensor(1.0))
        self.register_buffer("orders", torch.zeros((classes, classes) if plan.decoding == "durations" else 0))
        self.register_buffer("lengths", torch.ones(classes, 2))

    def forward(self, inputs: list[Tensor], steps: Steps) -> Tensor:
        """Map one (T, B, width) tensor per modality to calibrated scores (T, B, classes)."""
        scaled = [
            scaler(x, present) for scaler, x, present in zip(self.scalers, inputs, steps.present, strict=True)
        ]
        return (
            torch.stack([member(scaled, steps)[-1] for member in self.members]).mean(dim=0) / self.temperature
        )

    def scores(self, items: Iterable[Item]) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Yield each recording's step edges and (steps, classes) scores. Short ones share a batch."""
        waiting: list[tuple[np.ndarray, Window]] = []

        def flush() -> Iterator[tuple[np.ndarray, Tensor]]:
            if waiting:
                scores = self.run([window for _, window in waiting])
                yield from ((edges, scores[: len(edges) - 1, at]) for at, (edges, _) in enumerate(waiting))
                waiting.clear()

        for id, sources in items:
            edges = self.plan.layout.edges(id, sources)
            longest = max(len(each) for each in (edges, *(edges for edges, _ in waiting[:1])))
            if len(edges) - 1 > self.plan.window:
                yield from flush()
                yield edges, torch.cat(list(self._long(id, sources, edges)))
                continue
            if longest * (len(waiting) + 1) > BATCH_STEPS or (
                waiting and len(edges) > 2 * len(waiting[0][0])
            ):
                yield from flush()
            waiting.append((edges, self.plan.layout.window(id, sources, edges)))
        yield from flush()

    def _long(self, id: str, sources: Mapping[str, Rows], edges: np.ndarray) -> Iterator[Tensor]:
        """Score a long recording in pieces: with carried state if causal, or else with margins."""
        margin = 0 if self.plan.head.causal else self.plan.window // 8
        memory: dict[nn.Module, object] | None = {} if self.plan.head.causal else None
        for first, stop in tiles(len(edges) - 1, self.plan.window - 2 * margin):
            start = max(0, first - margin)
            window = self.plan.layout.window(id, sources, edges[start : stop + margin + 1])
            yield self.run([window], memory)[first - start : stop - start, 0]

    @torch.inference_mode()
    def run(self, windows: list[Window], memory: dict[nn.Module, object] | None = None) -> Tensor:
        """Return (T, B, classes) scores. `memory` carries a causal head from call to call."""
        inputs, steps = batch_of(windows, self.plan.layout.inputs, "cpu")
        steps.memory = memory
        return self(inputs, steps)

    @property
    def habits(self) -> Habits:
        return Habits(self.orders.numpy(), self.lengths.numpy())

    def path(self, scores: Tensor, habits: Habits | None = None) -> np.ndarray:
        """Return a class for each step. The temperature is undone first: it is for confidences alone."""
        if self.plan.decoding == "argmax":
            return scores.argmax(dim=1).numpy()
        return likeliest_path((scores * self.temperature).log_softmax(dim=1).numpy(), habits or self.habits)

    def label(
        self, edges: np.ndarray, scores: Tensor, extent: Extent, habits: Habits | None = None
    ) -> tuple[tuple[Segment, ...], dict[str, float]]:
        """Return a recording's segments, which fill `extent`; and, for a clip, its likeliest classes."""
        classes = self.plan.classes
        if self.plan.task == "classify":
            best = scores.mean(dim=0).softmax(dim=0).topk(min(MOST_RANKED, len(classes)))
            ranked = {
                classes[index]: value for index, value in zip(best.indices, best.values.tolist(), strict=True)
            }
            return (Segment(extent.start, extent.end, *next(iter(ranked.items()))),), ranked
        logs, path = scores.log_softmax(dim=1).numpy(), self.path(scores, habits)
        bounds = np.r_[extent.start, edges[1:-1].clip(extent.start, extent.end), extent.end]
        return tuple(each for each in segments_of(path, logs, bounds, classes) if each.end > each.start), {}

    def save(self, folder: Path) -> None:
        write_tensors(folder / MODEL_FILE, self.state_dict(), dataclasses.asdict(self.plan))


def load_model(folder: Path) -> Model:
    """Load one fold's model, on the CPU."""
    tensors, note = read_tensors(folder / MODEL_FILE)
    with isolated(0):
        model = Model(build(Blueprint, note))
    model.load_state_dict(tensors)
    return model.eval().requires_grad_(False)

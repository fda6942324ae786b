"""Puts streams of any rates and lengths on common steps, by time and never by row number."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from kinesic.data.store import Features, Store
from kinesic.data.types import BACKGROUND, SLACK_SECONDS, UNLABELLED, Extent
from kinesic.errors import KinesicError
from kinesic.schema import file_format
from kinesic.train.examples import Example
from kinesic.train.heads.settings import TrainSettings
from kinesic.train.heads.windows import Window

# The steps that `train.rate: auto` gives to a typical gesture, and at least to the briefest class.
STEPS_PER_GESTURE, STEPS_PER_BRIEFEST = 24, 5
MAX_STEPS = 50_000_000
# A tracker that loses its body for less than this does not cut a gesture in two.
HELD_SECONDS = 0.5


class FeatureSource(Protocol):
    """One modality's features, by recording: a store, or its like in memory."""

    def extent(self, id: str) -> Extent: ...
    def times(self, id: str) -> np.ndarray: ...
    def holes(self, id: str) -> np.ndarray: ...
    def covering(self, id: str, start: float, end: float) -> Features: ...


def step_edges(extent: Extent, rate: float) -> np.ndarray:
    """Return the n + 1 times that cut an extent into n steps. The last step may be short."""
    count = max(1, math.ceil((extent.duration - 2 * SLACK_SECONDS) * rate))
    return np.r_[extent.start + np.arange(count) / rate, extent.end]


def rows_for(times: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each step's first row and number of rows. A step with none holds the latest row before it."""
    bounds = np.searchsorted(times, edges - SLACK_SECONDS)
    counts = np.diff(bounds)
    held = (np.searchsorted(times, edges[:-1] + SLACK_SECONDS) - 1).clip(min=0)
    return np.where(counts > 0, bounds[:-1], held), counts.clip(min=1)


def on_steps(features: Features, edges: np.ndarray, *, with_std: bool = False) -> np.ndarray:
    """Return (steps, width) float32: the mean of each step's rows.

    Args:
        with_std: Append the standard deviation within each step. A fast signal such as EMG has a mean near
            zero, and says everything in how much it varies.
    """
    firsts, counts = rows_for(features.times, edges)
    # torch converts from half precision several times as fast as numpy does.
    base = torch.from_numpy(features.values[firsts]).float().numpy()
    if counts.max() == 1 and not with_std:
        return base
    sums, squares = np.zeros_like(base), np.zeros_like(base) if with_std else None
    for offset in range(1, int(counts.max())):
        live = np.flatnonzero(counts > offset)
        # Summing differences from the step's first row keeps precision when values are large.
        change = features.values[firsts[live] + offset] - base[live]
        sums[live] += change
        if squares is not None:
            squares[live] += change * change
    sums /= counts[:, None]
    if squares is None:
        return base + sums
    variance = (squares / counts[:, None] - sums * sums).clip(min=0)
    return np.hstack([base + sums, np.sqrt(variance)], dtype=np.float32)


def points_on_steps(points: np.ndarray, times: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Average (rows, points, axes + 1), whose last value is 1 where a point is found, and else 0.

    A point is averaged over the rows of a step in which it is found, and is found if it is in any.
    """
    means = on_steps(Features(times, (points * points[..., -1:]).reshape(len(points), -1)), edges)
    means = means.reshape(len(means), *points.shape[1:])
    shares = means[..., -1:]
    return means * (shares > 1e-4) / shares.clip(min=1e-4)


def covered(extent: Extent, holes: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Tell which steps a stream reaches into, and that do not lie within one of its (n, 2) holes."""
    inside = (edges[:-1] < extent.end - SLACK_SECONDS) & (edges[1:] >= extent.start - SLACK_SECONDS)
    if not len(holes):
        return inside
    # Only the latest hole to open before a step can hold it.
    latest = np.searchsorted(holes[:, 0], edges[:-1] - SLACK_SECONDS) - 1
    return inside & ~((latest >= 0) & (edges[1:] <= holes[latest, 1] + SLACK_SECONDS))


@file_format("widths rate by_rows spreads unseen", added="keypoints min_confidence", with_std="spreads")
@dataclass(frozen=True)
class Alignment:
    """How a model aligns its modalities in time.

    Attributes:
        widths: The width of each modality's stored rows.
        rate: Steps per second.
        by_rows: Step through the first modality's own rows, which a sampling has picked.
        with_std: The signals that are fast enough for each step to have a standard deviation too.
        unseen: The modalities that no training recording had, which count as missing from all others too.
        keypoints: The layout of each modality whose points go through a `Skeleton`.
        min_confidence: A point with less is missing.
    """

    widths: dict[str, int]
    rate: float
    by_rows: bool
    with_std: tuple[str, ...]
    unseen: tuple[str, ...] = ()
    keypoints: dict[str, str] = dataclasses.field(default_factory=dict)
    min_confidence: float = 0.0

    @classmethod
    def choose(
        cls, examples: Sequence[Example], stores: Mapping[str, Store], settings: TrainSettings, *, clips: bool
    ) -> "Alignment":
        """Choose the steps from the rates of the training recordings, and their gestures' durations."""
        rates, request = {}, settings.rate
        for name, store in stores.items():
            sample = [each for each in examples if name in each.modalities][:: max(1, len(examples) // 1000)]
            source = float(np.median([store.extent(each.id).rate for each in sample] or [0]))
            rates[name] = round(source if store.recipe.fps == "native" else min(source, store.recipe.fps), 6)
        durations = defaultdict(list)
        for segment in (segment for each in examples for segment in each.truth):
            if segment.label not in (BACKGROUND, UNLABELLED):
                durations[segment.label].append(segment.end - segment.start)
        rate = max(rates.values()) if isinstance(request, str) else request
        if request == "auto" and durations:
            typical = float(np.median(np.concatenate([*durations.values()])))
            briefest = min(float(np.median(each)) for each in durations.values())
            wanted = max(STEPS_PER_GESTURE / typical, 0 if clips else STEPS_PER_BRIEFEST / briefest)
            # A step is a whole number of rows of the slowest store that is fast enough.
            rate = min((each for each in rates.values() if each >= wanted), default=rate)
            rate /= max(1, round(rate / wanted))
        layouts = {name: each.recipe.keypoints for name, each in stores.items() if settings.keypoints}
        keypoints = {
            name: str(each) for name, each in layouts.items() if each and stores[name].width > len(each)
        }
        signals = (name for name, each in stores.items() if each.recipe.is_signal and name not in keypoints)
        return cls(
            widths={name: store.width for name, store in stores.items()},
            rate=rate,
            by_rows=clips and next(iter(stores.values())).recipe.sampling != "all",
            with_std=tuple(name for name in signals if rates[name] >= 3 * rate),
            unseen=tuple(name for name in rates if not rates[name]),
            keypoints=keypoints,
            min_confidence=settings.min_confidence if keypoints else 0.0,
        )

    @property
    def inputs(self) -> list[int]:
        """The width of each modality's steps."""
        return [width * (1 + (name in self.with_std)) for name, width in self.widths.items()]

    def extent(self, id: str, sources: Mapping[str, FeatureSource]) -> Extent:
        """Return the time that a recording's streams cover. `sources` are the modalities that have it.

        It is the first one's extent, unless another precedes or outlasts that by more than a step.
        """
        first, *others = (sources[name].extent(id) for name in self.widths if name in sources)
        start, end = min(each.start for each in (first, *others)), max(each.end for each in (first, *others))
        first = dataclasses.replace(first, start=start) if (first.start - start) * self.rate > 1 else first
        return dataclasses.replace(first, end=end) if (end - first.end) * self.rate > 1 else first

    def edges(self, id: str, sources: Mapping[str, FeatureSource]) -> np.ndarray:
        """Return the times that cut a recording into steps."""
        if self.by_rows and (rows := sources.get(next(iter(self.widths)))) is not None:
            return np.r_[rows.times(id), rows.extent(id).end]
        extent = self.extent(id, sources)
        if extent.duration * self.rate > MAX_STEPS:
            raise KinesicError(
                f"{id} lasts {extent.duration:,.0f} s, which is over {MAX_STEPS:,} steps, the limit. "
                "Check its clock and its rate column, or cut it into parts with start and end."
            )
        return step_edges(extent, self.rate)

    def presence(self, id: str, sources: Mapping[str, FeatureSource], edges: np.ndarray) -> np.ndarray:
        """Return (steps, modalities): whether each modality reaches each step. Its rows may be absent."""
        present = np.zeros((len(edges) - 1, len(self.widths)), bool)
        for index, name in enumerate(self.widths):
            if name in sources and name not in self.unseen:
                present[:, index] = covered(sources[name].extent(id), sources[name].holes(id), edges)
        return present

    def window(self, id: str, sources: Mapping[str, FeatureSource], edges: np.ndarray) -> Window:
        """Align a recording's modalities on the steps between `edges`, reading no more than they need."""
        values: list[Tensor | None] = [None] * len(self.widths)
        present = self.presence(id, sources, edges)
        for index, name in enumerate(self.widths):
            if name in sources and name not in self.unseen:
                read = self._points if name in self.keypoints else self._rows
                steps, found = read(name, id, sources[name], edges)
                values[index] = torch.from_numpy(steps)
                present[:, index] &= found
        return Window(values, torch.from_numpy(present).float())

    def _rows(self, name: str, id: str, source: FeatureSource, edges: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return a modality's steps, and which of them have a row that is not absent."""
        rows, found = source.covering(id, edges[0] - SLACK_SECONDS, edges[-1]), np.ones(len(edges) - 1, bool)
        if (absent := np.isnan(rows.values[:, 0])).any():
            found = on_steps(Features(rows.times, ~absent[:, None]), edges)[:, 0] > 0
            kept = ~absent | absent.all()  # Steps that are not present are masked, but need a value.
            rows = Features(rows.times[kept], np.nan_to_num(rows.values[kept]))
        return on_steps(rows, edges, with_std=name in self.with_std), found

    def _points(self, name: str, id: str, source: FeatureSource, edges: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the same for keypoints. A body that is lost only briefly holds its last pose."""
        rows, layout = source.covering(id, edges[0] - 2 * HELD_SECONDS, edges[-1]), self.keypoints[name]
        points = rows.values.astype(np.float32).reshape(len(rows.times), -1, len(layout))
        axes = len(layout.rstrip("c"))
        confidence = points[..., axes:] if "c" in layout else np.isfinite(points[..., :1])
        flags = (confidence >= self.min_confidence) & (confidence > 0)
        points = np.concatenate([np.nan_to_num(points[..., :axes]), flags], axis=2)
        points[..., 0] *= source.extent(id).aspect
        seen = flags.any(axis=(1, 2))
        last_seen = np.maximum.accumulate(np.where(seen, rows.times, -np.inf))
        recent = rows.times - last_seen < HELD_SECONDS + SLACK_SECONDS
        kept = seen | ~seen.any()
        steps = points_on_steps(points[kept], rows.times[kept], edges)[..., : len(layout)]
        return steps.reshape(len(steps), -1), on_steps(Features(rows.times, recent[:, None]), edges)[:, 0] > 0

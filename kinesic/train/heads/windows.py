"""Cuts recordings into windows of aligned steps, and stacks windows into batches."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from kinesic.data.align import covered, on_steps, step_edges
from kinesic.data.recipe import Recipe
from kinesic.data.store import Features
from kinesic.data.types import SLACK_SECONDS, Extent
from kinesic.errors import KinesicError
from kinesic.models.heads.context import SequenceContext
from kinesic.transfers import upload

# The steps that `train.rate: auto` gives to a typical gesture, and at least to the briefest class.
STEPS_PER_GESTURE, STEPS_PER_BRIEFEST = 24, 5
MAX_STEPS = 50_000_000


class FeatureSource(Protocol):
    """One modality's features, by recording: a store, or its like in memory."""

    def extent(self, id: str) -> Extent: ...
    def times(self, id: str) -> np.ndarray: ...
    def holes(self, id: str) -> np.ndarray: ...
    def covering(self, id: str, start: float, end: float) -> Features: ...


@dataclass(frozen=True, slots=True)
class Window:
    """Consecutive steps of one recording.

    Attributes:
        values: For each modality, (steps, width); None if the recording lacks it.
        present: (steps, modalities) float32: 1 where a modality covers the step.
    """

    values: list[Tensor | None]
    present: Tensor

    def __len__(self) -> int:
        return len(self.present)

    def take(self, steps: Tensor) -> "Window":
        return Window(
            [x if x is None else x.index_select(0, steps) for x in self.values], self.present[steps]
        )

    @property
    def nbytes(self) -> int:
        return sum(1000 + (0 if x is None else x.nbytes) for x in self.values)


@dataclass(frozen=True)
class Alignment:
    """How a model lays its modalities out in time.

    Attributes:
        widths: Of each modality's rows, as stored.
        rate: Steps per second.
        by_rows: Step through the first modality's own rows, which a sampling has picked.
        spreads: The signals that are fast enough for each step to have a standard deviation too.
        unseen: The modalities that no training recording had, which count as missing from all others too.
    """

    widths: dict[str, int]
    rate: float
    by_rows: bool
    spreads: tuple[str, ...]
    unseen: tuple[str, ...] = ()

    @property
    def inputs(self) -> list[int]:
        """The width of each modality's steps."""
        return [width * (1 + (name in self.spreads)) for name, width in self.widths.items()]

    def extent(self, id: str, sources: Mapping[str, FeatureSource]) -> Extent:
        """Return the time that a recording's streams cover. `sources` are the modalities that have it.

        It is the first one's extent, unless another outlasts that by more than a step.
        """
        first, *others = (sources[name].extent(id) for name in self.widths if name in sources)
        end = max(each.end for each in (first, *others))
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
        """Return (steps, modalities): whether each modality has data for each step between `edges`."""
        present = np.zeros((len(edges) - 1, len(self.widths)), bool)
        for index, name in enumerate(self.widths):
            if name in sources and name not in self.unseen:
                present[:, index] = covered(sources[name].extent(id), sources[name].holes(id), edges)
        return present

    def window(self, id: str, sources: Mapping[str, FeatureSource], edges: np.ndarray) -> Window:
        """Align a recording's modalities on the steps between `edges`, reading no more than they need."""
        values: list[Tensor | None] = []
        for name in self.widths:
            if name not in sources or name in self.unseen:
                values.append(None)
                continue
            features = sources[name].covering(id, edges[0] - SLACK_SECONDS, edges[-1])
            values.append(torch.from_numpy(on_steps(features, edges, with_std=name in self.spreads)))
        return Window(values, torch.from_numpy(self.presence(id, sources, edges)).float())


def choose_layout(
    recipes: Mapping[str, Recipe],
    widths: dict[str, int],
    rates: Mapping[str, float],
    *,
    request: float | str,
    durations: Mapping[str, Sequence[float]],
    clips: bool,
) -> Alignment:
    """Choose the steps from each modality's rows per second (0 if unseen) and the gestures' durations.

    Args:
        durations: By class, the seconds that each training gesture lasts.
    """
    rate = max(rates.values()) if isinstance(request, str) else request
    if request == "auto" and durations:
        typical = float(np.median(np.concatenate([*durations.values()])))
        briefest = min(float(np.median(each)) for each in durations.values())
        least = 0 if clips else STEPS_PER_BRIEFEST / briefest
        wanted = max(STEPS_PER_GESTURE / typical, least)
        # Whole rows of the slowest store that is fast enough make a step.
        rate = min((each for each in rates.values() if each >= wanted), default=rate)
        rate /= max(1, round(rate / wanted))
    fast = tuple(name for name, recipe in recipes.items() if recipe.is_signal and rates[name] >= 3 * rate)
    by_rows = clips and next(iter(recipes.values())).sampling != "all"
    return Alignment(widths, rate, by_rows, fast, tuple(name for name in rates if not rates[name]))


def tiles(steps: int, most: int) -> Iterator[tuple[int, int]]:
    """Cut `steps` into the fewest equal parts of at most `most`."""
    count = -(-steps // most)
    return ((part * steps // count, (part + 1) * steps // count) for part in range(count))


def padded(rows: Sequence[Tensor], length: int, fill: float = 0) -> Tensor:
    """Stack (steps, ...) tensors into (length, B, ...)."""
    if len(rows) == 1 and len(rows[0]) == length:
        return rows[0].unsqueeze(1)
    stacked = rows[0].new_empty(length, len(rows), *rows[0].shape[1:])
    for place, row in zip(stacked.unbind(1), rows, strict=True):
        place[: len(row)], place[len(row) :] = row, fill
    return stacked


def batch_of(
    windows: Sequence[Window],
    widths: Sequence[int],
    device: str,
    *,
    length: int | None = None,
    dtype: torch.dtype = torch.float32,
) -> tuple[list[Tensor], SequenceContext]:
    """Stack windows into one (T, B, width) tensor per modality, with their masks. T is the longest's."""
    length = length or max(map(len, windows))

    def mask(flags: Tensor) -> Tensor | None:
        return None if flags.all() else upload(flags, device)

    inputs = []
    for index, width in enumerate(widths):
        nothing = torch.empty(0, width, dtype=dtype)
        rows = [nothing if (x := each.values[index]) is None else x for each in windows]
        inputs.append(upload(padded(rows, length), device))
    valid = (torch.arange(length)[:, None, None] < torch.tensor([[len(each)] for each in windows])).float()
    present = padded([each.present for each in windows], length).split(1, dim=2)
    return inputs, SequenceContext(mask(valid), [mask(flags) for flags in present], valid_on_host=valid)

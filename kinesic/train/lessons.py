"""Serves a fold's training windows: labelled, scaled, cached, augmented and batched."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from kinesic.data.store import Store
from kinesic.models.heads import Scaler
from kinesic.models.losses import UNSCORED
from kinesic.models.steps import Steps
from kinesic.train.augment import Traits, augmented, sturdiness
from kinesic.train.corpus import Example
from kinesic.train.model import Blueprint, Model
from kinesic.train.settings import TrainSettings
from kinesic.train.targets import Targets
from kinesic.train.windows import Window, batch_of, padded, tiles
from kinesic.transfers import upload

# The scalers are fitted on about this many values of the widest modality.
SCALING_VALUES = 1 << 26
BIAS_WINDOWS = 100
# In bfloat16 each new shape is compiled, and torch keeps the products for about this many lengths.
FEW_LENGTHS = 48

# The inputs, their context, and (T, B, 2): the class at each step, and 1 where a repeat starts.
Batch = tuple[list[Tensor], Steps, Tensor]


def sources_of(example: Example, stores: Mapping[str, Store]) -> dict[str, Store]:
    """Return the stores that have a recording."""
    return {name: stores[name] for name in example.modalities}


def rounded_up(length: int) -> int:
    """Round a length up to one of four in each octave."""
    unit = 1 << max(0, length.bit_length() - 3)
    return -(-length // unit) * unit


class Lessons:
    """The windows of some recordings. Those that fit in the cache are read from the stores only once."""

    def __init__(
        self,
        examples: Sequence[Example],
        stores: Mapping[str, Store],
        model: Model,
        cache_mb: int,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self._stores, self._model, self._room, self.dtype = stores, model, cache_mb << 20, dtype
        self._plan: Blueprint = model.plan
        self._cache: dict[int, Window] = {}
        self._places: list[tuple[Example, np.ndarray]] = []
        self.targets: list[Targets] = []
        numbers = {name: number for number, name in enumerate(self._plan.classes)}
        clips = self._plan.task == "classify"
        for example in examples:
            sources = sources_of(example, stores)
            edges = self._plan.layout.edges(example.id, sources)
            targets = Targets.of(example, edges, numbers, clip=clips)
            if not clips:
                targets.labels[~self._plan.layout.presence(example.id, sources, edges).any(axis=1)] = UNSCORED
            for first, stop in tiles(len(edges) - 1, self._plan.window):
                if (targets.labels[first:stop] != UNSCORED).any():
                    self._places.append((example, edges[first : stop + 1]))
                    self.targets.append(targets.part(first, stop))
        self.lengths = np.array([len(each.labels) for each in self.targets], int)

    def __len__(self) -> int:
        return len(self._places)

    def _raw(self, index: int) -> Window:
        example, edges = self._places[index]
        return self._plan.layout.window(example.id, sources_of(example, self._stores), edges)

    def window(self, index: int) -> Window:
        """Return a window, scaled."""
        if index in self._cache:
            return self._cache[index]
        raw = self._raw(index)
        values = [
            None if x is None else scaler(x, raw.present[:, [modality]]).to(self.dtype)
            for modality, (x, scaler) in enumerate(zip(raw.values, self._model.scalers, strict=True))
        ]
        window = Window(values, raw.present)
        if window.nbytes <= self._room:
            self._cache[index], self._room = window, self._room - window.nbytes
        return window

    def fit_scalers(self) -> None:
        """Set the model's means and scales from these windows. Call it before any window is served."""
        for modality, (name, width) in enumerate(
            zip(self._plan.layout.widths, self._plan.layout.inputs, strict=True)
        ):
            having = [index for index, (example, _) in enumerate(self._places) if name in example.modalities]
            stride = max(1, len(having) // 4000, int(self.lengths[having].sum()) * width // SCALING_VALUES)
            counts, means, variances = [], [], []
            for index in having[::stride]:
                example, edges = self._places[index]
                raw = self._plan.layout.window(example.id, {name: self._stores[name]}, edges)
                if len(x := raw.values[modality][raw.present[:, modality] > 0]):  # type: ignore[index]
                    variance, mean = torch.var_mean(x.double(), dim=0, correction=0)
                    counts.append(len(x))
                    means.append(mean)
                    variances.append(variance)
            scaler = cast(Scaler, self._model.scalers[modality])
            if counts:
                shares = torch.tensor(counts, dtype=torch.float64) / sum(counts)
                mean = shares @ torch.stack(means)
                between = shares @ (torch.stack(means) - mean).square()
                spread = (shares @ torch.stack(variances) + (1 - scaler.centre) ** 2 * between).sqrt()
                # An encoder's channels share a unit, so one that is nearly silent need not be blown up.
                # A signal's do not. A channel that never moved in training is switched off.
                floor = 0 if self._stores[name].recipe.view == "signal" else 0.05 * spread.mean()
                scaler.mean.copy_(mean)
                scaler.scale.copy_(torch.where(spread > 1e-7 * mean.abs() + 1e-30, 1 / (spread + floor), 0))
            else:
                scaler.scale.zero_()

    @functools.cached_property
    def _biases(self) -> list[Tensor | None]:
        """For each modality, (n, width): the mean of some windows, less that of the classes in each.

        What is left is who and where, and not what was done.
        """
        classes, found = len(self._plan.classes), list[Tensor | None]()
        sample = range(0, len(self), max(1, len(self) // BIAS_WINDOWS))
        for modality, width in enumerate(self._plan.layout.inputs):
            sums, counts, means = torch.zeros(classes, width), [], []
            for index in sample:
                window, labels = self.window(index), torch.from_numpy(self.targets[index].labels)
                known = (labels != UNSCORED) & (window.present[:, modality] > 0)
                if (x := window.values[modality]) is not None and known.any():
                    x, labels = x[known].float(), labels[known]
                    sums.index_add_(0, labels, x)
                    counts.append(labels.bincount(minlength=classes).float())
                    means.append(x.mean(dim=0))
            if not counts:
                found.append(None)
                continue
            table = torch.stack(counts)
            class_means = sums / table.sum(dim=0).clamp(min=1)[:, None]
            found.append(torch.stack(means) - table / table.sum(dim=1, keepdim=True) @ class_means)
        return found

    def batches(self, size: int, device: str) -> Iterator[Batch]:
        """Yield every window as it is, shortest first."""
        order = np.argsort(self.lengths, kind="stable").tolist()
        for first in range(0, len(order), size):
            yield self._stacked(
                [(self.window(i), self.targets[i]) for i in order[first : first + size]], device
            )

    def shuffled(
        self, size: int, device: str, settings: TrainSettings, rng: np.random.Generator
    ) -> Iterator[Batch]:
        """Yield every window once, augmented. Windows of roughly one length share a batch."""
        order = np.argsort(np.log(self.lengths) + rng.uniform(0, 1.5, len(self))).tolist()
        layout, clips = self._plan.layout, self._plan.task == "classify"
        recipes = [self._stores[name].recipe for name in layout.widths]
        shifted = settings.shift and not (clips or self._plan.head.centre)
        traits = [
            Traits(recipe.stream, sturdiness(width, signal=recipe.view == "signal", clips=clips), biases)
            for recipe, width, biases in zip(
                recipes, layout.inputs, self._biases if shifted else [None] * len(recipes), strict=True
            )
        ]
        varied = bool(settings.crop or settings.stretch) or len(np.unique(self.lengths)) > FEW_LENGTHS
        for batch in rng.permutation(math.ceil(len(order) / size)):
            chosen = order[batch * size : (batch + 1) * size]
            items = [augmented(self.window(at), self.targets[at], traits, settings, rng) for at in chosen]
            yield self._stacked(items, device, rounding=varied and self.dtype == torch.bfloat16)

    def _stacked(self, items: list[tuple[Window, Targets]], device: str, *, rounding: bool = False) -> Batch:
        windows, targets = zip(*items, strict=True)
        labels = [torch.from_numpy(np.stack([each.labels, each.repeats], axis=1)) for each in targets]
        length = max(map(len, windows))
        length = rounded_up(length) if rounding else length
        inputs, steps = batch_of(windows, self._plan.layout.inputs, device, length=length, dtype=self.dtype)
        return inputs, steps, upload(padded(labels, length, UNSCORED), device)

"""Serves a fold's training windows: labelled, scaled, cached, augmented and batched."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from kinesic.data.store import Store
from kinesic.models.heads.context import SequenceContext
from kinesic.models.heads.losses import UNSCORED
from kinesic.models.heads.scaler import Scaler
from kinesic.train.examples import Example
from kinesic.train.heads.augment import (
    ModalityTraits,
    augment_time,
    augment_values,
    excerpt_bounds,
    redundancy,
    with_excerpt,
)
from kinesic.train.heads.model import Model, ModelConfig
from kinesic.train.heads.scaling import fit_scaler
from kinesic.train.heads.settings import TrainSettings
from kinesic.train.heads.splicing import splice_share
from kinesic.train.heads.targets import Targets
from kinesic.train.heads.windows import Window, batch_of, padded, tiles
from kinesic.transfers import upload

# The scalers are fitted on about this many values of the widest modality.
SCALING_VALUES = 1 << 26
# In bfloat16 each new shape is compiled, and torch keeps the products for about this many lengths.
FEW_LENGTHS = 48

# The inputs, their context, and (T, B, 2): the class at each step, and 1 where a repeat starts.
Batch = tuple[list[Tensor], SequenceContext, Tensor]


def sources_of(example: Example, stores: Mapping[str, Store]) -> dict[str, Store]:
    """Return the stores that have a recording."""
    return {name: stores[name] for name in example.modalities}


def rounded_up(length: int) -> int:
    """Round a length up to one of four in each octave."""
    unit = 1 << max(0, length.bit_length() - 3)
    return -(-length // unit) * unit


class WindowDataset:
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
        self._plan: ModelConfig = model.plan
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
        self._auto_splice = 0.0 if clips else splice_share(self.targets)
        recipes = [stores[name].recipe for name in self._plan.layout.widths]
        self.traits = [
            ModalityTraits(not recipe.is_signal, redundancy(width, signal=recipe.is_signal, clips=clips))
            for recipe, width in zip(recipes, self._plan.layout.inputs, strict=True)
        ]

    def __len__(self) -> int:
        return len(self._places)

    def _scaled(self, example: Example, edges: np.ndarray) -> Window:
        raw = self._plan.layout.window(example.id, sources_of(example, self._stores), edges)
        values = [
            None if x is None else scaler(x, raw.present[:, [modality]]).to(self.dtype)
            for modality, (x, scaler) in enumerate(zip(raw.values, self._model.scalers, strict=True))
        ]
        return Window(values, raw.present)

    def window(self, index: int) -> Window:
        """Return a window, scaled."""
        if index in self._cache:
            return self._cache[index]
        window = self._scaled(*self._places[index])
        if window.nbytes <= self._room:
            self._cache[index], self._room = window, self._room - window.nbytes
        return window

    def _augmented(
        self, index: int, settings: TrainSettings, rng: np.random.Generator
    ) -> tuple[Window, Targets]:
        """Return a window as another take, at times with one of its segments added as if cut out alone."""
        splice = self._auto_splice if settings.splice == "auto" else settings.splice
        window, targets = augment_time(self.window(index), self.targets[index], splice, settings, rng)
        if targets.background is not None and settings.excerpts and rng.random() < settings.excerpts:
            (example, edges), whole = self._places[index], self.targets[index]
            first, stop = excerpt_bounds(whole, rng)
            excerpt = self._scaled(example, edges[first : stop + 1]), whole.part(first, stop)
            window, targets = with_excerpt(window, targets, *excerpt, self.traits, rng)
        return augment_values(window, self.traits, settings, rng), targets

    def fit_scalers(self) -> None:
        """Set the model's means and scales from these windows. Call it before any window is served."""
        for modality, (name, width) in enumerate(
            zip(self._plan.layout.widths, self._plan.layout.inputs, strict=True)
        ):
            having = [index for index, (example, _) in enumerate(self._places) if name in example.modalities]
            stride = max(1, len(having) // 4000, int(self.lengths[having].sum()) * width // SCALING_VALUES)
            samples = []
            for index in having[::stride]:
                example, edges = self._places[index]
                raw = self._plan.layout.window(example.id, {name: self._stores[name]}, edges)
                x, present = raw.values[modality], raw.present[:, modality] > 0
                if x is not None and present.any():
                    samples.append((x[present], torch.from_numpy(self.targets[index].labels)[present]))
            scaler, encoded = (
                cast(Scaler, self._model.scalers[modality]),
                not self._stores[name].recipe.is_signal,
            )
            fit_scaler(scaler, samples, len(self._plan.classes), shared_unit=encoded)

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
        varied = bool(settings.crop or settings.stretch) or len(np.unique(self.lengths)) > FEW_LENGTHS
        for batch in rng.permutation(math.ceil(len(order) / size)):
            chosen = order[batch * size : (batch + 1) * size]
            items = [self._augmented(at, settings, rng) for at in chosen]
            yield self._stacked(items, device, rounding=varied and self.dtype == torch.bfloat16)

    def _stacked(self, items: list[tuple[Window, Targets]], device: str, *, rounding: bool = False) -> Batch:
        windows, targets = zip(*items, strict=True)
        labels = [torch.from_numpy(np.stack([each.labels, each.repeats], axis=1)) for each in targets]
        length = max(map(len, windows))
        length = rounded_up(length) if rounding else length
        inputs, steps = batch_of(windows, self._plan.layout.inputs, device, length=length, dtype=self.dtype)
        return inputs, steps, upload(padded(labels, length, UNSCORED), device)

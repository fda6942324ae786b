"""The Dataset of a fold's windows: labelled, scaled, cached, augmented and batched."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from kinesic.data.store import Store
from kinesic.models.heads.context import SequenceContext
from kinesic.models.heads.losses import UNSCORED
from kinesic.train.examples import Example
from kinesic.train.heads.augment import (
    ModalityTraits,
    augment_time,
    augment_values,
    excerpt_bounds,
    with_excerpt,
)
from kinesic.train.heads.cache import WindowCache
from kinesic.train.heads.inputs import InputTransform
from kinesic.train.heads.settings import TrainSettings
from kinesic.train.heads.splicing import splice_share
from kinesic.train.heads.targets import Targets
from kinesic.train.heads.windows import Window, batch_of, padded, tiles
from kinesic.transfers import upload

# The scalers are fitted on about this many values of each modality, at most.
SCALING_VALUES = 1 << 26
# In bfloat16, torch compiles a kernel for each new shape, and caches those of about this many lengths.
FEW_LENGTHS = 48

# The inputs, their context, and (T, B, columns): the class at each step, 1 where a repeat starts, and the
# state if gestures have several.
Batch = tuple[list[Tensor], SequenceContext, Tensor]


def rounded_up(length: int) -> int:
    """Round a length up to one of four in each octave."""
    unit = 1 << max(0, length.bit_length() - 3)
    return -(-length // unit) * unit


class WindowDataset(Dataset[tuple[Window, Targets]]):
    """The windows of some recordings. Those that fit in the cache are read from the stores only once."""

    def __init__(
        self,
        examples: Sequence[Example],
        stores: Mapping[str, Store],
        transform: InputTransform,
        cache: WindowCache,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        model, self._transform = transform.model, transform
        self._stores, self._model, self._cache, self.dtype = stores, model, cache, dtype
        self._config, self._alignment = model.config, model.alignment
        self._kept: dict[tuple[int, bool], Window] = {}
        self._places: list[tuple[Example, np.ndarray]] = []
        self.targets: list[Targets] = []
        clips = model.config.clips
        for example in examples:
            sources = example.sources(stores)
            edges = self._alignment.edges(example.id, sources)
            targets = Targets.of(example, edges, model.config)
            if not clips:
                targets.labels[~self._alignment.presence(example.id, sources, edges).any(axis=1)] = UNSCORED
            for first, stop in tiles(len(edges) - 1, self._config.window):
                if (targets.labels[first:stop] != UNSCORED).any():
                    self._places.append((example, edges[first : stop + 1]))
                    self.targets.append(targets.part(first, stop))
        self.lengths = np.array([len(each.labels) for each in self.targets], int)
        self._auto_splice = 0.0 if clips else splice_share(self.targets)
        self.traits = [
            ModalityTraits.of(
                stores[name].recipe, width, clips=clips, keypoints=name in self._alignment.keypoints
            )
            for name, width in zip(self._alignment.widths, model.widths, strict=True)
        ]

    def __len__(self) -> int:
        return len(self._places)

    def _read(self, example: Example, edges: np.ndarray, *, mirrored: bool) -> Window:
        raw = self._alignment.window(example.id, example.sources(self._stores), edges)
        return self._transform.begin(raw, self.dtype, mirrored=mirrored)

    def _cached(self, index: int, *, mirrored: bool = False) -> Window:
        if (window := self._kept.get((index, mirrored))) is None:
            window = self._read(*self._places[index], mirrored=mirrored)
            if (kept := self._cache.keep(window)) is not None:
                self._kept[index, mirrored] = kept
        return window

    def __getitem__(self, index: int) -> tuple[Window, Targets]:
        """Return a window, scaled, and its targets."""
        return self._transform.finish(self._cached(index), self.dtype), self.targets[index]

    def class_weights(self) -> Tensor:
        """Return weights that are inverse to each class's share of the steps, or of the clips."""
        tracks = [each.labels[:1] if self._config.clips else each.labels for each in self.targets]
        labels = torch.from_numpy(np.concatenate(tracks))
        counts = labels[labels != UNSCORED].bincount(minlength=len(self._config.classes))
        return counts.sum() / (counts > 0).sum() / counts.clamp(min=1)

    def _augmented(
        self, index: int, settings: TrainSettings, rng: np.random.Generator
    ) -> tuple[Window, Targets]:
        """Return a window augmented, at times with one of its segments added as if cut out alone."""
        splice = self._auto_splice if settings.splice == "auto" else settings.splice
        transform, whole, mirrored = self._transform, self.targets[index], False
        if transform.mirror and rng.random() < transform.mirror:
            either_side = whole.without(transform.handed)
            if (either_side.labels != UNSCORED).any() and self._cached(index, mirrored=True).present.any():
                whole, mirrored = either_side, True
        window = transform.finish(self._cached(index, mirrored=mirrored), self.dtype, rng)
        window, targets = augment_time(window, whole, splice, settings, rng)
        if targets.background is not None and settings.excerpts and rng.random() < settings.excerpts:
            (example, edges), (first, stop) = self._places[index], excerpt_bounds(whole, rng)
            excerpt = self._read(example, edges[first : stop + 1], mirrored=mirrored)
            own = transform.finish(excerpt, self.dtype, rng), whole.part(first, stop)
            window, targets = with_excerpt(window, targets, *own, self.traits, rng)
        return augment_values(window, self.traits, settings, rng), targets

    def sample(self, modality: int) -> Iterator[tuple[Window, np.ndarray]]:
        """Yield enough windows of one modality to fit its scaler, as they are stored, with their labels."""
        name, width = list(self._alignment.widths)[modality], self._model.widths[modality]
        having = [index for index, (example, _) in enumerate(self._places) if name in example.modalities]
        stride = max(1, len(having) // 4000, math.ceil(self.lengths[having].sum() * width / SCALING_VALUES))
        memory = WindowCache(0)  # Only for its blocks, which go back to the system after the fit.
        for index in having[::stride]:
            example, edges = self._places[index]
            window = self._alignment.window(example.id, {name: self._stores[name]}, edges)
            yield memory.copy(window), self.targets[index].labels

    def batches(self, size: int, device: str) -> Iterator[Batch]:
        """Yield every window as it is, shortest first."""
        order = np.argsort(self.lengths, kind="stable").tolist()
        for first in range(0, len(order), size):
            yield self._collate([self[index] for index in order[first : first + size]], device)

    def shuffled(
        self, size: int, device: str, settings: TrainSettings, rng: np.random.Generator
    ) -> Iterator[Batch]:
        """Yield every window once, augmented. Windows of roughly one length share a batch."""
        order = np.argsort(np.log(self.lengths) + rng.uniform(0, 1.5, len(self))).tolist()
        varied = bool(settings.crop or settings.stretch) or len(np.unique(self.lengths)) > FEW_LENGTHS
        for batch in rng.permutation(math.ceil(len(order) / size)):
            chosen = order[batch * size : (batch + 1) * size]
            items = [self._augmented(at, settings, rng) for at in chosen]
            yield self._collate(items, device, rounding=varied and self.dtype == torch.bfloat16)

    def _columns(self, targets: Targets) -> list[np.ndarray]:
        columns, count = [targets.labels, targets.repeats], self._config.states
        return [*columns, targets.states(count)] if count > 1 else columns

    def _collate(self, items: list[tuple[Window, Targets]], device: str, *, rounding: bool = False) -> Batch:
        windows, targets = zip(*items, strict=True)
        labels = [torch.from_numpy(np.stack(self._columns(each), axis=1)) for each in targets]
        length = max(map(len, windows))
        length = rounded_up(length) if rounding else length
        inputs, context = batch_of(windows, self._model.widths, device, length=length, dtype=self.dtype)
        return inputs, context, upload(padded(labels, length, UNSCORED), device)

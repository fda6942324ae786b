"""Turns aligned windows into a head's inputs while it trains, and fits what does so."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from kinesic.data.store import Store
from kinesic.models.heads.context import SequenceContext
from kinesic.models.heads.scaler import Scaler
from kinesic.models.heads.skeleton import Skeleton
from kinesic.train.heads.mirroring import handed_classes, ignores_sides, mirror_of, sweeps_of
from kinesic.train.heads.model import Model
from kinesic.train.heads.scaling import LabelledSteps, class_means, fit_scaler
from kinesic.train.heads.settings import TrainSettings
from kinesic.train.heads.skeletons import fit_skeleton, moved
from kinesic.train.heads.windows import Window

AUTO_MIRROR = 0.3


class _Sample(NamedTuple):
    """One modality of a training window: (steps, width) values, (steps, 1) presence and (steps,) labels."""

    x: Tensor
    present: Tensor
    labels: Tensor

    def covered(self) -> LabelledSteps:
        """Return the steps that the modality covers. Most often that is all of them, which need no copy."""
        kept = self.present[:, 0] > 0
        return (self.x, self.labels) if kept.all() else (self.x[kept], self.labels[kept])


class InputTransform:
    """Does what `Model.forward` does before its heads, in two stages, so that the first can be cached.

    Attributes:
        mirror: The share of training windows to mirror.
        handed: The classes that are not learnt from mirrored windows.
    """

    def __init__(self, model: Model, stores: Mapping[str, Store], settings: TrainSettings) -> None:
        self.model, self._rotation = model, settings.rotation
        self._recipes = [stores[name].recipe for name in model.alignment.widths]
        self._mirrors = [
            mirror_of(recipe, width) if not recipe.keypoints or model.skeleton(at) else None
            for at, (recipe, width) in enumerate(zip(self._recipes, model.alignment.inputs, strict=True))
        ]
        sided = any(self._mirrors[int(key)] for key in model.skeletons)
        self.mirror = AUTO_MIRROR * sided if settings.mirror == "auto" else settings.mirror
        self.handed = np.empty(0, int)

    def begin(self, window: Window, dtype: torch.dtype, *, mirrored: bool = False) -> Window:
        """Scale all but keypoints. A mirrored window lacks the modalities that cannot be mirrored."""
        values, present = list(window.values), window.present.clone()
        for at, x in enumerate(window.values):
            if x is not None and mirrored and self._mirrors[at]:
                x = self._mirrored(at, x)
            elif mirrored and not ignores_sides(self._recipes[at]):
                x, present[:, at] = None, 0
            if x is not None and not self.model.skeleton(at):
                x = self.model.scalers[at](x, present[:, [at]]).to(dtype)
            values[at] = x
        return Window(values, present)

    def finish(self, window: Window, dtype: torch.dtype, rng: np.random.Generator | None = None) -> Window:
        """Derive and scale the keypoints' features. With an `rng`, the body is first moved at random."""
        values = list(window.values)
        for key, skeleton in self.model.skeletons.items():
            if (x := values[at := int(key)]) is not None:
                x = moved(skeleton, x, self._rotation, rng) if rng and self._rotation else x
                present = window.present[:, [at]]
                values[at] = self.model.scalers[at](self._derived(at, x, present), present).to(dtype)
        return Window(values, window.present)

    def fit(self, windows_of: Callable[[int], Iterable[tuple[Window, np.ndarray]]]) -> None:
        """Fit the skeletons and scalers, and find the handed classes.

        Args:
            windows_of: Gives a sample of the training windows that have a modality, with their labels.
        """
        classes, means, sweeps = len(self.model.config.classes), [], []
        for at in range(len(self._recipes)):
            windows = [
                _Sample(x, window.present[:, [at]], torch.from_numpy(labels))
                for window, labels in windows_of(at)
                if (x := window.values[at]) is not None and window.present[:, at].any()
            ]
            skeleton, mirror = self.model.skeleton(at), self._mirrors[at] if self.mirror else None
            if skeleton and not skeleton.is_fitted:
                fit_skeleton(skeleton, [each.covered()[0] for each in windows], mirror)
            mirrored = [each._replace(x=self._mirrored(at, each.x)) for each in windows] if mirror else []
            plain_steps, mirrored_steps = self._steps(at, windows), self._steps(at, mirrored)
            scaler = self._fit_scaler(at, plain_steps + mirrored_steps)
            if mirrored:
                sides = torch.stack([class_means(plain_steps, classes), class_means(mirrored_steps, classes)])
                means.append((sides - scaler.mean) * scaler.scale / len(scaler.mean) ** 0.5)
                sweeps += [_class_sweeps(skeleton, windows, classes)] if skeleton else []
        if means:
            plain_means, mirrored_means = torch.cat(means, dim=2)
            all_sweeps = torch.cat([torch.empty(classes, 0), *sweeps], dim=1)
            self.handed = handed_classes(plain_means, mirrored_means, all_sweeps)

    def _steps(self, modality: int, windows: list[_Sample]) -> list[LabelledSteps]:
        """Return what a modality's scaler is given, at the steps that the modality covers."""
        return [each._replace(x=self._derived(modality, each.x, each.present)).covered() for each in windows]

    def _fit_scaler(self, modality: int, steps: list[LabelledSteps]) -> Scaler:
        scaler, config = cast(Scaler, self.model.scalers[modality]), self.model.config
        if config.head.standardise:
            fit_scaler(scaler, steps, len(config.classes), shared_unit=not self._recipes[modality].is_signal)
            # If everyone stood in one place in training, another place must not look extreme.
            if skeleton := self.model.skeleton(modality):
                scaler.scale[: skeleton.axes].clamp_(max=1)
        return scaler

    def _mirrored(self, modality: int, x: Tensor) -> Tensor:
        mirror = self._mirrors[modality]
        assert mirror
        skeleton = self.model.skeleton(modality)
        return mirror(x) + (1 - mirror.signs) * skeleton.middle[0] if skeleton else mirror(x)

    def _derived(self, modality: int, x: Tensor, present: Tensor) -> Tensor:
        return self.model.derived(modality, x[:, None], present[:, None], SequenceContext())[:, 0]


def _class_sweeps(skeleton: Skeleton, windows: list[_Sample], classes: int) -> Tensor:
    """Return each class's mean `sweeps_of`, in units of their root mean square."""
    swept = [(sweeps_of(*skeleton.split(x)), labels) for x, labels in map(_Sample.covered, windows)]
    return class_means(swept, classes) / torch.cat([x for x, _ in swept]).square().mean(dim=0).sqrt()

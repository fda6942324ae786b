"""Turns aligned windows into a head's inputs while it trains, and fits what does so."""

from collections.abc import Callable, Iterable, Mapping
from typing import cast

import numpy as np
import torch
from torch import Tensor

from kinesic.data.store import Store
from kinesic.models.heads.context import SequenceContext
from kinesic.models.heads.scaler import Scaler
from kinesic.train.heads.mirroring import handed_classes, ignores_sides, mirror_of, sweeps_of
from kinesic.train.heads.model import Model
from kinesic.train.heads.scaling import LabelledSteps, class_means, fit_scaler
from kinesic.train.heads.settings import TrainSettings
from kinesic.train.heads.skeletons import fit_skeleton, moved
from kinesic.train.heads.windows import Window

AUTO_MIRROR = 0.3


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
        config, classes, means = self.model.config, len(self.model.config.classes), []
        sweeps = [torch.empty(classes, 0)]
        for at, recipe in enumerate(self._recipes):
            windows = [
                (x, window.present[:, [at]], torch.from_numpy(labels))
                for window, labels in windows_of(at)
                if (x := window.values[at]) is not None and window.present[:, at].any()
            ]
            count, scaler = len(windows), cast(Scaler, self.model.scalers[at])
            if (skeleton := self.model.skeleton(at)) and not skeleton.is_fitted:
                mirror = self._mirrors[at] if self.mirror else None
                fit_skeleton(skeleton, [x[present[:, 0] > 0] for x, present, _ in windows], mirror)
            if self.mirror and self._mirrors[at]:
                windows += [(self._mirrored(at, x), present, labels) for x, present, labels in windows]
            samples = [
                _present_steps(self._derived(at, x, present), labels, present)
                for x, present, labels in windows
            ]
            if config.head.standardise:
                fit_scaler(scaler, samples, classes, shared_unit=not recipe.is_signal)
                if skeleton:  # Where all stood in one place, another place must not look extreme.
                    scaler.scale[: skeleton.axes].clamp_(max=1)
            if len(samples) > count:
                sides = samples[:count], samples[count:]
                means.append(
                    (torch.stack([class_means(side, classes) for side in sides]) - scaler.mean)
                    * scaler.scale
                    / len(scaler.mean) ** 0.5
                )
                if skeleton:
                    swept = [
                        (sweeps_of(*skeleton.split(x[kept[:, 0] > 0])), labels[kept[:, 0] > 0])
                        for x, kept, labels in windows[:count]
                    ]
                    sweeps.append(
                        class_means(swept, classes)
                        / torch.cat([x for x, _ in swept]).square().mean(dim=0).sqrt()
                    )
        if means:
            both = torch.cat(means, dim=2)
            self.handed = handed_classes(both[0], both[1], torch.cat(sweeps, dim=1))

    def _mirrored(self, modality: int, x: Tensor) -> Tensor:
        mirror = self._mirrors[modality]
        assert mirror
        skeleton = self.model.skeleton(modality)
        return mirror(x) + (1 - mirror.signs) * skeleton.middle[0] if skeleton else mirror(x)

    def _derived(self, modality: int, x: Tensor, present: Tensor) -> Tensor:
        return self.model.derived(modality, x[:, None], present[:, None], SequenceContext())[:, 0]


def _present_steps(x: Tensor, labels: Tensor, present: Tensor) -> LabelledSteps:
    """Keep the steps that a modality covers. Most often that is all of them, which need no copy."""
    return (x, labels) if present.all() else (x[present[:, 0] > 0], labels[present[:, 0] > 0])

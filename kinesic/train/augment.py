"""Makes a training window look like another take, by another person."""

import math

import numpy as np
import torch
from torch import Tensor

from kinesic.train.settings import TrainSettings
from kinesic.train.windows import Window

GAP_STEPS = 5


def augmented(
    window: Window, labels: Tensor, settings: TrainSettings, chance: np.random.Generator
) -> tuple[Window, Tensor]:
    """Crop and stretch a scaled window, hide some modalities, and disturb the others."""
    if settings.crop or settings.stretch:
        kept = len(window) * (1 - settings.crop * chance.random())
        first = chance.uniform(0, len(window) - kept)
        speed = math.exp(chance.uniform(-1, 1) * settings.stretch)
        steps = torch.from_numpy(np.arange(first, first + kept, speed).astype(int).clip(max=len(window) - 1))
        window, labels = window.take(steps), labels[steps]
    shown = [x is not None and chance.random() >= settings.modality_dropout for x in window.values]
    shown = shown if any(shown) else [True] * len(shown)
    present = window.present * torch.tensor(shown)
    values = [
        _disturbed(x, present[:, at], settings, chance) if shown[at] and x is not None else None
        for at, x in enumerate(window.values)
    ]
    return Window(values, present), labels


def _disturbed(x: Tensor, present: Tensor, settings: TrainSettings, chance: np.random.Generator) -> Tensor:
    """Add a constant to each channel, and blank stretches of steps, which the head must bridge."""
    if not (settings.offset or settings.gaps):
        return x
    offset = torch.from_numpy(settings.offset * chance.standard_normal(x.shape[1], np.float32))
    stretches = chance.random(len(x) // GAP_STEPS + 2) >= settings.gaps
    kept = torch.from_numpy(stretches.repeat(GAP_STEPS)[chance.integers(GAP_STEPS) :][: len(x)])
    return (x + offset.to(x.dtype)).mul_((present * kept).to(x.dtype)[:, None])

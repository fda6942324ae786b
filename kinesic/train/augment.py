"""Makes a training window look like another take, by another person."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from kinesic.train.settings import TrainSettings
from kinesic.train.windows import Window

GAP_STEPS, FULL_WIDTH = 5, 128


def sturdiness(width: int, *, signal: bool, clips: bool) -> float:
    """Return the share of the offsets and gaps that a modality can bear.

    A few channels have nothing to fall back on. And over one clip, a signal's level is the gesture's own.
    """
    return 0.0 if signal and clips else min(1.0, width / FULL_WIDTH)


def augmented(
    window: Window,
    labels: Tensor,
    sturdy: Sequence[float],
    settings: TrainSettings,
    chance: np.random.Generator,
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
        _disturbed(x, present[:, at], settings.offset * sturdy[at], settings.gaps * sturdy[at], chance)
        if shown[at] and x is not None
        else None
        for at, x in enumerate(window.values)
    ]
    return Window(values, present), labels


def _disturbed(x: Tensor, present: Tensor, spread: float, gaps: float, chance: np.random.Generator) -> Tensor:
    """Add a constant to each channel, and blank stretches of steps, which the head must bridge."""
    if not (spread or gaps):
        return x
    offset = torch.from_numpy(spread * chance.standard_normal(x.shape[1], np.float32))
    stretches = chance.random(len(x) // GAP_STEPS + 2) >= gaps
    kept = torch.from_numpy(stretches.repeat(GAP_STEPS)[chance.integers(GAP_STEPS) :][: len(x)])
    return (x + offset.to(x.dtype)).mul_((present * kept).to(x.dtype)[:, None])

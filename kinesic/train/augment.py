"""Makes a training window look like another take, by another person."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kinesic.data.segments import runs_of
from kinesic.models.losses import UNSCORED
from kinesic.train.settings import TrainSettings
from kinesic.train.targets import Targets
from kinesic.train.windows import Window

GAP_STEPS, FULL_WIDTH = 5, 128
REPEAT_CHANCE = 0.3


@dataclass(frozen=True)
class Traits:
    """How one modality is augmented.

    Attributes:
        sturdiness: The share of the offsets and gaps that it can bear.
        biases: (n, width): how far some training windows lie from their classes' means, or None.
    """

    stream: str
    sturdiness: float
    biases: Tensor | None = None


def sturdiness(width: int, *, signal: bool, clips: bool) -> float:
    """Return the share of the offsets and gaps that a modality can bear.

    A few channels have nothing to fall back on. And over one clip, a signal's level is the gesture's own.
    """
    return 0.0 if signal and clips else min(1.0, width / FULL_WIDTH)


def augmented(
    window: Window,
    targets: Targets,
    traits: Sequence[Traits],
    settings: TrainSettings,
    rng: np.random.Generator,
) -> tuple[Window, Targets]:
    """Splice, crop and stretch a scaled window, hide some modalities, and disturb the others."""
    steps, segments = np.arange(len(window)), targets.segments
    if targets.background is not None and settings.splice and rng.random() < settings.splice:
        steps, segments = _spliced(targets, rng)
    if settings.crop or settings.stretch:
        count = len(window) * (1 - settings.crop * rng.random())
        first = rng.uniform(0, len(steps) - count)
        speed = math.exp(rng.uniform(-1, 1) * settings.stretch)
        kept = np.arange(first, first + count, speed).astype(int).clip(max=len(steps) - 1)
        steps, segments = steps[kept], segments[kept]
    if segments is not targets.segments:
        window = window.take(torch.from_numpy(steps))
        targets = dataclasses.replace(targets, labels=targets.labels[steps], segments=segments)
    shown = _shown(window, traits, settings.modality_dropout, rng)
    present = window.present * torch.tensor(shown)
    values = [
        _disturbed(x, present[:, at], each, settings, rng) if shown[at] and x is not None else None
        for at, (x, each) in enumerate(zip(window.values, traits, strict=True))
    ]
    return Window(values, present), targets


def _spliced(targets: Targets, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a window's steps with its gestures in a new order, and a new segment number for each.

    The network then cannot take a class from its place in a script. A gesture keeps a margin of the pauses
    around it, so that it starts and ends as it did. The margins are often short, and some gestures come
    twice, which shows the network brief pauses and repeats.
    """
    cuts = {0, len(targets.labels)}
    for first, stop in zip(*runs_of(targets.segments), strict=True):
        if targets.labels[first] == targets.background != UNSCORED:
            after, before = (((stop - first) / 2 + 1) ** rng.random(2)).astype(int)
            cuts |= {first + after, max(first + after, stop - before)}
        elif targets.labels[first - 1] != targets.background or targets.background == UNSCORED:
            cuts.add(first)
    pieces = []
    for steps in itertools.starmap(np.arange, itertools.pairwise(sorted(cuts))):
        gesture = np.flatnonzero(targets.labels[steps] != targets.background)
        if not len(gesture) or rng.random() >= REPEAT_CHANCE:
            pieces.append([steps])
        elif rng.random() < 0.5:
            pieces.append([steps, steps])
        else:
            pieces.append([steps[: gesture[-1] + 1], steps[gesture[0] :]])
    parts = [part for index in rng.permutation(len(pieces)) for part in pieces[index]]
    order = np.concatenate(parts)
    starts = np.r_[True, np.diff(targets.segments[order]) != 0]
    starts[np.cumsum([len(part) for part in parts[:-1]], dtype=int)] = True
    return order, starts.cumsum()


def _shown(window: Window, traits: Sequence[Traits], dropout: float, rng: np.random.Generator) -> list[bool]:
    """Choose the modalities to show. At times they are one stream's alone, as when a bare video is given."""
    had = [x is not None for x in window.values]
    streams = sorted({each.stream for each, there in zip(traits, had, strict=True) if there})
    if len(streams) > 1 and dropout and rng.random() < dropout:
        alone = rng.choice(streams)
        return [each.stream == alone for each in traits]
    shown = [there and rng.random() >= dropout for there in had]
    return shown if any(shown) else had


def _disturbed(
    x: Tensor, present: Tensor, traits: Traits, settings: TrainSettings, rng: np.random.Generator
) -> Tensor:
    """Add a constant to each channel, and blank stretches of steps, which the head must bridge.

    Part of the constant is a random mix of the training windows' biases, so that the channels move
    together as they do from one person or room to the next.
    """
    offset_std, gaps = settings.offset * traits.sturdiness, settings.gaps * traits.sturdiness
    if not (offset_std or gaps or traits.biases is not None):
        return x
    offset = torch.from_numpy(offset_std * rng.standard_normal(x.shape[1], np.float32))
    if traits.biases is not None:
        mix = torch.from_numpy(rng.standard_normal(len(traits.biases), np.float32))
        offset += settings.shift / math.sqrt(len(mix)) * mix @ traits.biases
    stretches = rng.random(len(x) // GAP_STEPS + 2) >= gaps
    kept = torch.from_numpy(stretches.repeat(GAP_STEPS)[rng.integers(GAP_STEPS) :][: len(x)])
    return (x + offset.to(x.dtype)).mul_((present * kept).to(x.dtype)[:, None])

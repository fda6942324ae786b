"""Data augmentation of windows, in time and in their values."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kinesic.data.recipe import Recipe
from kinesic.data.types import runs_of
from kinesic.models.heads.losses import UNSCORED
from kinesic.train.heads.settings import TrainSettings
from kinesic.train.heads.splicing import spliced
from kinesic.train.heads.targets import Targets
from kinesic.train.heads.windows import Window

GAP_STEPS, FULL_WIDTH = 5, 128
MAX_EXCERPT_STEPS, PAUSE_PROBABILITY, PAUSE_STEPS = 64, 0.6, (2, 7)
# In standard deviations of the features. A third of the pauses get none.
MAX_NOISE = 2.0


@dataclass(frozen=True)
class ModalityTraits:
    """What decides how a modality is augmented.

    Attributes:
        filmed: It comes from a camera.
        redundancy: A factor from 0 to 1 on its offsets, gaps and input dropout. It is low for a modality of
            few channels, and 0 for a signal in clips, where the level itself may tell the gesture.
        gapless: It gets no gaps. Keypoints tell exactly when a gesture starts, and gaps would blur that.
    """

    filmed: bool
    redundancy: float
    gapless: bool = False

    @classmethod
    def of(cls, recipe: Recipe, width: int, *, clips: bool, keypoints: bool = False) -> "ModalityTraits":
        redundancy = 0.0 if recipe.is_signal and clips else min(1.0, width / FULL_WIDTH)
        return cls(not recipe.is_signal, redundancy, keypoints)


def augment_time(
    window: Window, targets: Targets, splice: float, settings: TrainSettings, rng: np.random.Generator
) -> tuple[Window, Targets]:
    """Splice a scaled window with the probability `splice`, and crop and stretch it."""
    steps, segments = np.arange(len(window)), targets.segments
    if targets.background is not None and splice and rng.random() < splice:
        steps, segments = spliced(targets, rng)
    if settings.crop or settings.stretch:
        count = len(window) * (1 - settings.crop * rng.random())
        first = rng.uniform(0, len(steps) - count)
        speed = math.exp(rng.uniform(-1, 1) * settings.stretch)
        kept = np.arange(first, first + count, speed).astype(int).clip(max=len(steps) - 1)
        steps, segments = steps[kept], segments[kept]
    if segments is not targets.segments:
        window = window.take(torch.from_numpy(steps))
        targets = dataclasses.replace(targets, labels=targets.labels[steps], segments=segments)
    return window, targets


def excerpt_bounds(targets: Targets, rng: np.random.Generator) -> tuple[int, int]:
    """Choose a segment's steps. A gesture often gets the start of the pause after it."""
    firsts, stops = runs_of(targets.segments)
    at = rng.choice(len(firsts))
    first, stop = firsts[at], min(stops[at], firsts[at] + MAX_EXCERPT_STEPS)
    paused = at + 1 < len(firsts) and targets.labels[stop] == targets.background != UNSCORED
    if paused and targets.labels[first] != targets.background and rng.random() < PAUSE_PROBABILITY:
        stop = min(stops[at + 1], stop + rng.integers(*PAUSE_STEPS))
    return first, stop


def with_excerpt(
    window: Window,
    targets: Targets,
    excerpt: Window,
    truth: Targets,
    traits: Sequence[ModalityTraits],
    rng: np.random.Generator,
) -> tuple[Window, Targets]:
    """Add, before or after a window, one segment that was scaled as a recording of its own.

    This imitates long idle time, a held pose and a tight cut. A gesture may come twice, in a row or
    with a brief pause between.
    """
    if truth.labels[0] == targets.background:
        excerpt = _drawn_out(excerpt, traits, rng)
        own_labels, own_segments = truth.labels[:1].repeat(len(excerpt)), np.ones(len(excerpt), int)
    else:
        copies = 1 + (rng.random() < 0.5)
        excerpt = excerpt.take(torch.arange(len(excerpt)).repeat(copies))
        own_labels = np.tile(truth.labels, copies)
        own_segments = 1 + 2 * np.arange(copies).repeat(len(truth.labels)) + (own_labels != own_labels[0])
    order = slice(None, None, rng.choice([-1, 1]))
    pairs = zip(window.values, excerpt.values, strict=True)
    values = [x if x is None or y is None else torch.cat([x, y][order]) for x, y in pairs]
    joined = Window(values, torch.cat([window.present, excerpt.present][order]))
    labels = np.concatenate([targets.labels, own_labels][order])
    segments = np.concatenate([targets.segments, targets.segments.max() + own_segments][order])
    return joined, dataclasses.replace(targets, labels=labels, segments=segments)


def _drawn_out(pause: Window, traits: Sequence[ModalityTraits], rng: np.random.Generator) -> Window:
    """Play a pause back and forth, perhaps with the flicker of a noisy camera."""
    walk = np.arange(rng.integers(len(pause), MAX_EXCERPT_STEPS + 1)) % (2 * len(pause))
    pause = pause.take(torch.from_numpy(np.minimum(walk, 2 * len(pause) - 1 - walk)))
    values, noise = list(pause.values), MAX_NOISE * rng.uniform(-0.5, 1)
    for at, x in enumerate(pause.values):
        if x is not None and traits[at].filmed and noise > 0:
            values[at] = _noisy(x, noise, rng) * pause.present[:, [at]].to(x.dtype)
    return Window(values, pause.present)


def _noisy(x: Tensor, std: float, rng: np.random.Generator) -> Tensor:
    """Add what a camera's noise does to features of motion: a raised floor, and white noise about it."""
    floor = rng.random() + rng.standard_normal(x.shape[1], np.float32)
    return x + std * torch.from_numpy(floor / 2 + rng.standard_normal(x.shape, np.float32)).to(x.dtype)


def augment_values(
    window: Window, traits: Sequence[ModalityTraits], settings: TrainSettings, rng: np.random.Generator
) -> Window:
    """Apply modality dropout to a scaled window, and perturb the modalities that are left."""
    shown = [x is not None and rng.random() >= settings.modality_dropout for x in window.values]
    shown = shown if any(shown) else [True] * len(shown)
    present = window.present * torch.tensor(shown)
    values = [
        _perturbed(x, present[:, at], each, settings, rng) if shown[at] and x is not None else None
        for at, (x, each) in enumerate(zip(window.values, traits, strict=True))
    ]
    return Window(values, present)


def _perturbed(
    x: Tensor, present: Tensor, traits: ModalityTraits, settings: TrainSettings, rng: np.random.Generator
) -> Tensor:
    """Add a constant to each channel, and blank stretches of steps, which the head must bridge."""
    offset_std = settings.offset * traits.redundancy
    gaps = 0 if traits.gapless else settings.gaps * traits.redundancy
    if not (offset_std or gaps):
        return x
    offset = torch.from_numpy(offset_std * rng.standard_normal(x.shape[1], np.float32))
    stretches = rng.random(len(x) // GAP_STEPS + 2) >= gaps
    kept = torch.from_numpy(stretches.repeat(GAP_STEPS)[rng.integers(GAP_STEPS) :][: len(x)])
    return (x + offset.to(x.dtype)).mul_((present * kept).to(x.dtype)[:, None])

"""Makes a training window look like another take, by another person."""

import dataclasses
import itertools
import math
from collections import Counter, defaultdict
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
MAX_SPLICE, ENOUGH_EXCEPTIONS, REPEAT_CHANCE = 0.6, 0.2, 0.3
MAX_EXCERPT_STEPS = 64
# In standard deviations of the features. A third of the pauses get none.
MAX_NOISE = 2.0


@dataclass(frozen=True)
class Traits:
    """Whether a modality comes from a camera, and its `sturdiness`."""

    filmed: bool
    sturdiness: float


def sturdiness(width: int, *, signal: bool, clips: bool) -> float:
    """Return the share of the offsets, gaps and input dropout that a modality can bear.

    A few channels have nothing to fall back on. And over one clip, a signal's level is the gesture's own.
    """
    return 0.0 if signal and clips else min(1.0, width / FULL_WIDTH)


def splice_share(windows: Sequence[Targets]) -> float:
    """Return the share of windows to splice, so that the network sees enough exceptions to any script.

    An exception is a gesture that is not the usual successor of the one before. Where training has plenty,
    the network already has to look, and what it learns of the order is a fair prior.
    """
    successors: dict[int, Counter[int]] = defaultdict(Counter)
    for each in windows:
        labels = each.labels[runs_of(each.segments)[0]].tolist()
        for before, after in itertools.pairwise(n for n in labels if n not in (each.background, UNSCORED)):
            successors[before][after] += 1
    total = sum(counts.total() for counts in successors.values())
    exceptions = 1 - sum(max(counts.values()) for counts in successors.values()) / total if total else 1
    return MAX_SPLICE * max(0.0, 1 - exceptions / ENOUGH_EXCEPTIONS)


def rearranged(
    window: Window, targets: Targets, splice: float, settings: TrainSettings, rng: np.random.Generator
) -> tuple[Window, Targets]:
    """Splice a scaled window with the chance `splice`, and crop and stretch it."""
    steps, segments = np.arange(len(window)), targets.segments
    if targets.background is not None and splice and rng.random() < splice:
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
    return window, targets


def with_excerpt(
    window: Window,
    targets: Targets,
    excerpt: Window,
    label: int,
    traits: Sequence[Traits],
    rng: np.random.Generator,
) -> tuple[Window, Targets]:
    """Add, before or after a window, one segment that was scaled as a recording of its own.

    That is how long idle time, a held pose and a tight cut look. A pause is drawn out, by playing it back
    and forth, and may get the flicker of a noisy camera. A gesture may come twice in a row.
    """
    values, takes = excerpt.values, np.ones(len(excerpt), int)
    if label != targets.background and rng.random() < 0.5:
        excerpt, takes = excerpt.take(torch.arange(len(excerpt)).repeat(2)), np.r_[takes, takes + 1]
        values = excerpt.values
    elif label == targets.background:
        walk = np.arange(rng.integers(len(excerpt), MAX_EXCERPT_STEPS + 1)) % (2 * len(excerpt))
        excerpt = excerpt.take(torch.from_numpy(np.minimum(walk, 2 * len(excerpt) - 1 - walk)))
        takes = np.ones(len(excerpt), int)
        noise = MAX_NOISE * rng.uniform(-0.5, 1)
        values = [
            _noisy(x, noise, rng) * excerpt.present[:, [at]].to(x.dtype)
            if x is not None and each.filmed and noise > 0
            else x
            for at, (x, each) in enumerate(zip(excerpt.values, traits, strict=True))
        ]
    order = slice(None, None, rng.choice([-1, 1]))
    joined = Window(
        [
            x if x is None or y is None else torch.cat([x, y][order])
            for x, y in zip(window.values, values, strict=True)
        ],
        torch.cat([window.present, excerpt.present][order]),
    )
    labels = np.concatenate([targets.labels, np.full(len(excerpt), label)][order])
    segments = np.concatenate([targets.segments, targets.segments.max() + takes][order])
    return joined, dataclasses.replace(targets, labels=labels, segments=segments)


def _noisy(x: Tensor, std: float, rng: np.random.Generator) -> Tensor:
    """Add what a camera's noise does to features of motion: a raised floor, and white noise about it."""
    floor = rng.random() + rng.standard_normal(x.shape[1], np.float32)
    return x + std * torch.from_numpy(floor / 2 + rng.standard_normal(x.shape, np.float32)).to(x.dtype)


def disturbed(
    window: Window, traits: Sequence[Traits], settings: TrainSettings, rng: np.random.Generator
) -> Window:
    """Hide some of a scaled window's modalities, and disturb the others."""
    shown = [x is not None and rng.random() >= settings.modality_dropout for x in window.values]
    shown = shown if any(shown) else [True] * len(shown)
    present = window.present * torch.tensor(shown)
    values = [
        _disturbed(x, present[:, at], each, settings, rng) if shown[at] and x is not None else None
        for at, (x, each) in enumerate(zip(window.values, traits, strict=True))
    ]
    return Window(values, present)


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


def _disturbed(
    x: Tensor, present: Tensor, traits: Traits, settings: TrainSettings, rng: np.random.Generator
) -> Tensor:
    """Add a constant to each channel, and blank stretches of steps, which the head must bridge."""
    offset_std, gaps = settings.offset * traits.sturdiness, settings.gaps * traits.sturdiness
    if not (offset_std or gaps):
        return x
    offset = torch.from_numpy(offset_std * rng.standard_normal(x.shape[1], np.float32))
    stretches = rng.random(len(x) // GAP_STEPS + 2) >= gaps
    kept = torch.from_numpy(stretches.repeat(GAP_STEPS)[rng.integers(GAP_STEPS) :][: len(x)])
    return (x + offset.to(x.dtype)).mul_((present * kept).to(x.dtype)[:, None])

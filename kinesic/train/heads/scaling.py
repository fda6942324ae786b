"""Fits a modality's `Scaler` to training windows."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from kinesic.models.heads.losses import UNSCORED
from kinesic.models.heads.scaler import Scaler, moving_average

# The most of a channel's baseline that is subtracted.
MAX_SHARE = 0.8
# Half of that is subtracted where baselines vary by this share of the variance between the classes' means.
HALFWAY_RATIO = 0.05

# The steps of one window that have the modality, (steps, width), and their classes.
LabelledSteps = tuple[Tensor, Tensor]


def fit_scaler(scaler: Scaler, samples: Sequence[LabelledSteps], classes: int, *, shared_unit: bool) -> None:
    """Set a scaler's means, shares and scales. With no samples, it switches the modality off.

    Args:
        shared_unit: The channels have one unit, as an encoder's do, so a near-silent one is scaled up less.
    """
    if not samples:
        scaler.scale.zero_()
        return
    steps = sum(len(x) for x, _ in samples)
    mean = sum(x.sum(dim=0, dtype=torch.float64) for x, _ in samples) / steps
    assert isinstance(mean, Tensor)
    scaler.mean.copy_(mean)
    if scaler.radius:
        scaler.shares.copy_(_baseline_shares(scaler, samples, classes))
    squares = torch.zeros_like(mean)
    for x, _ in samples:
        x = scaler.without_baseline(x - scaler.mean, None)
        squares += x.double().square().sum(dim=0)
    std = (squares / steps).sqrt()
    floor = 0.05 * std.mean() if shared_unit else 0
    # A channel that never moved in training is switched off.
    scaler.scale.copy_(torch.where(std > 1e-7 * mean.abs() + 1e-30, 1 / (std + floor), 0))


def _baseline_shares(scaler: Scaler, samples: Sequence[LabelledSteps], classes: int) -> Tensor:
    """Return the share of each channel's moving average to subtract.

    Where a class has the same level in every recording, as a held pose can, the level is evidence, and all
    of it is kept. Where levels drift within a class, they mostly reflect the person and the room.
    """
    means = class_means(_scored(samples, scaler.mean), classes)
    if not len(seen := means[~means[:, 0].isnan()].double()):
        return torch.zeros_like(scaler.mean)
    between_classes, squares, steps = seen.var(dim=0, correction=0), torch.zeros_like(seen[0]), 0
    for x, labels in _scored(samples, scaler.mean):
        baseline = moving_average(x - means[labels], torch.ones(len(x), 1), scaler.radius)
        squares, steps = squares + baseline.double().square().sum(dim=0), steps + len(x)
    nuisance = squares / steps
    return MAX_SHARE * nuisance / (nuisance + HALFWAY_RATIO * between_classes).clamp(min=1e-300)


def class_means(samples: Iterable[LabelledSteps], classes: int) -> Tensor:
    """Return (classes, width), which is NaN for a class with no steps."""
    sums, counts = torch.zeros(classes, 1, dtype=torch.float64), torch.zeros(classes, 1)
    for x, labels in _scored(samples):
        sums = sums + sums.new_zeros(classes, x.shape[1]).index_add_(0, labels, x.double())
        counts += labels.bincount(minlength=classes)[:, None]
    return (sums / counts).float()


def _scored(samples: Iterable[LabelledSteps], mean: Tensor | float = 0) -> Iterator[LabelledSteps]:
    """Yield each sample's labelled steps, if it has any, minus `mean`. Only one is copied at a time."""
    for x, labels in samples:
        if (scored := labels != UNSCORED).any():
            yield x[scored] - mean, labels[scored]

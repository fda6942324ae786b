"""Mirrors training windows, as a left-hander or a webcam would, except for classes that differ by side."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kinesic.data.recipe import Recipe
from kinesic.data.skeleton import MIRRORED

# Two classes are mirror images if their difference and its mirror image have a cosine below this.
OPPOSED_COSINE = -0.5
MIN_SWEEP = 0.3
SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


@dataclass(frozen=True)
class Mirror:
    """Takes a modality's channels in another order, and negates some."""

    order: Tensor
    signs: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return x[:, self.order] * self.signs


def mirror_of(recipe: Recipe, width: int) -> Mirror | None:
    """Return how a modality's steps would be for a mirrored recording, if that follows from them."""
    order, signs = torch.arange(width), torch.ones(width)
    if recipe.keypoints:
        values = len(recipe.keypoints)
        points = _other_sides((recipe.channels or ())[::values]) if recipe.is_signal else MIRRORED
        if not points:
            return None
        signs[::values] = -1
        return Mirror(order.view(-1, values)[points].flatten(), signs)
    if recipe.pooling == "directions":  # Right, down, left and up.
        return Mirror(order.view(4, recipe.grid, recipe.grid)[[2, 1, 0, 3]].flip(2).flatten(), signs)
    return None


def ignores_sides(recipe: Recipe) -> bool:
    """Tell whether mirroring would hardly change a modality. ImageNet's encoders learn on both sides."""
    sees_direction = recipe.view == "flow" or recipe.is_windowed
    return bool(recipe.encoder) and not sees_direction and recipe.pooling in ("mean", "change")


def _other_sides(names: Sequence[str]) -> list[int] | None:
    """Return each point's counterpart, by names such as `left_wrist.x`, `wrist_l.x` and `lwrist.x`."""
    points = [name.lower() for name in names]
    others = [_counterpart(point, points) for point in points]
    fits = len(set(points)) == len(points) and others != points and {*others} == {*points}
    return list(map(points.index, others)) if fits else None


def _counterpart(point: str, points: Sequence[str]) -> str:
    if SIDE.search(point):
        return SIDE.sub(lambda side: OTHER_SIDE[side[0]], point)
    # Names are stored in lower case, so the last letter of `earl` is a side only if there is an `earr`.
    swaps = (point[:at] + OTHER_SIDE[c] + point[at + 1 :] for at, c in enumerate(point) if c in "lr")
    return next((each for each in swaps if each in points), point)


def sweeps_of(points: Tensor, found: Tensor) -> Tensor:
    """Return (steps, 2): how far all (steps, points, axes) go to the right, and the area that they sweep.

    A mirror negates both, whichever hand moves.
    """
    offsets = points - (points * found).sum(dim=0) / found.sum(dim=0).clamp(min=1)
    moves = points.diff(dim=0, prepend=points[:1]) * found * found.roll(1, dims=0)
    areas = offsets[..., 0] * moves[..., 1] - offsets[..., 1] * moves[..., 0]
    return torch.stack([moves[..., 0].sum(dim=1), areas.sum(dim=1)], dim=1)


def handed_classes(means: Tensor, mirrored: Tensor, sweeps: Tensor) -> np.ndarray:
    """Return the classes that differ from another only by side, such as swipes to the left and right.

    Args:
        means: (classes, width): each class's standardised mean, or NaN if it has no steps.
        mirrored: The same, of the mirrored steps.
        sweeps: (classes, n): each class's mean `sweeps_of`, in units of their root mean square.
    """

    def of_differences(x: Tensor, y: Tensor) -> Tensor:
        """Return the dot product of `x[i] - x[j]` and `y[i] - y[j]`, for every pair of classes."""
        products = x @ y.T
        return products.diag()[:, None] + products.diag() - products - products.T

    lengths = (of_differences(means, means) * of_differences(mirrored, mirrored)).sqrt()
    opposed = of_differences(means, mirrored) < OPPOSED_COSINE * lengths
    # One hand may make both gestures of a pair. With sides ignored, those are then nearest neighbours,
    # and they sweep in opposite directions.
    symmetric = of_differences(means + mirrored, means + mirrored)
    symmetric = symmetric.nan_to_num(torch.inf).fill_diagonal_(torch.inf)
    nearest = symmetric == symmetric.amin(dim=1, keepdim=True)
    opposed |= (nearest | nearest.T) & (sweeps[:, None] * sweeps < -(MIN_SWEEP**2)).any(dim=2)
    return opposed.fill_diagonal_(False).any(dim=1).nonzero()[:, 0].numpy()

"""Fits a `Skeleton` to training recordings, and augments keypoints as a body moves."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from kinesic.models.heads.skeleton import REACH, Skeleton
from kinesic.train.heads.mirroring import Mirror

MAX_VALUES = 1 << 23
# The standard deviation of the logarithm of the stretch along each axis.
STRETCH = 0.1
# The share of windows that is shifted. The rest can still teach that a place matters.
SHIFTED = 0.3

Pair = tuple[int, int]


def fit_skeleton(skeleton: Skeleton, windows: Sequence[Tensor], mirror: Mirror | None = None) -> None:
    """Find the bones and the steady points, given (steps, width) for each training window.

    Args:
        mirror: Fit to the windows' mirror images too.
    """
    if not windows:
        return
    steps = torch.cat([*windows]).double()
    points, found = skeleton.split(steps)
    points = points[found[..., 0] > 0]
    skeleton.middle.copy_(points.mean(dim=0))
    skeleton.spread.copy_(points.var(dim=0, correction=0).sum().sqrt().clamp(min=1e-12))
    points, found = skeleton.split(torch.cat([steps, mirror(steps)]) if mirror else steps)
    moves = points.diff(dim=0).norm(dim=2).where((found[1:] * found[:-1])[..., 0] > 0, torch.nan)
    stride = 1 + len(points) * skeleton.points**2 // MAX_VALUES
    points = points.where(found > 0, torch.nan)[::stride]
    distances = (points[:, :, None] - points[:, None]).norm(dim=3)
    lengths = distances.nanmedian(dim=0).values
    # A bone is short and keeps its length. Points that are never seen together are joined last.
    deviations = (distances - lengths).abs().nanmean(dim=0)
    bones = _spanning_tree((deviations + 0.1 * lengths).where(lengths > 0, torch.inf))
    seen = distances.isfinite().double().mean(dim=0)
    # Prefer the pairs that are often seen, and whose distance changes.
    others = _further_pairs(bones, (seen * deviations / lengths).nan_to_num(0, 0))
    skeleton.pairs.copy_(torch.tensor((bones + others)[: skeleton.pairs.shape[1]]).T)
    first, second = skeleton.pairs[:, : len(bones)]
    own = lengths[first, second]
    rigidity = (seen[first, second] * (own / (deviations[first, second] + 0.05 * own)) ** 2).nan_to_num(0)
    skeleton.lengths.copy_(own.where(own > 0, own[own > 0].mean().nan_to_num(1)))
    skeleton.rigidity.copy_(rigidity / rigidity.max().clamp(min=1e-12))
    speeds = moves.nanmean(dim=0)
    anchors = (found[..., 0].mean(dim=0) ** 4 / (speeds + 0.01 * speeds.nanmean() + 1e-30) ** 2).nan_to_num(0)
    skeleton.anchors.copy_(anchors / anchors.max().clamp(min=1e-300) + 1e-6)


def _further_pairs(bones: list[Pair], weights: Tensor) -> list[Pair]:
    """Return the pairs that are not bones, in a random order in which heavier ones tend to come first."""
    pairs = [*itertools.filterfalse(set(bones).__contains__, itertools.combinations(range(len(weights)), 2))]
    first, second = torch.tensor(pairs, dtype=torch.long).view(-1, 2).T
    keys = weights[first, second] / torch.from_numpy(np.random.default_rng(0).exponential(size=len(pairs)))
    return [pairs[at] for at in keys.argsort(descending=True).tolist()]


def _spanning_tree(costs: Tensor) -> list[Pair]:
    """Return the edges of a minimum spanning tree, by Prim's algorithm."""
    matrix, edges = costs.nan_to_num(posinf=1e300).numpy(), []
    cheapest, parents = matrix[0].copy(), np.zeros(len(matrix), int)
    outside = np.arange(len(matrix)) > 0
    while outside.any():
        point = int(np.where(outside, cheapest, np.inf).argmin())
        edges.append((min(point, int(parents[point])), max(point, int(parents[point]))))
        outside[point], nearer = False, matrix[point] < cheapest
        cheapest[nearer], parents[nearer] = matrix[point, nearer], point
    return edges


def moved(skeleton: Skeleton, x: Tensor, degrees: float, rng: np.random.Generator) -> Tensor:
    """Turn (steps, width) keypoints at random, stretch them along each axis, and at times shift them."""
    points, found = skeleton.split(x)
    angles = np.triu(rng.normal(0, math.radians(degrees), (skeleton.axes,) * 2), 1)
    stretch = np.diag(rng.normal(0, STRETCH, skeleton.axes))
    transform = torch.linalg.matrix_exp(torch.from_numpy(angles - angles.T + stretch)).float()
    shift = torch.from_numpy(rng.normal(0, REACH * (rng.random() < SHIFTED), skeleton.axes)).float()
    points = (points - skeleton.middle) @ transform + skeleton.middle + shift * skeleton.spread
    return skeleton.joined(points, found)

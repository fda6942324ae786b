"""Derives from keypoints what does not depend on where a body is, or on how large it looks."""

import torch
from torch import Tensor, nn

from kinesic.models.heads.context import SequenceContext

MAX_PAIRS = 200
# The body's position is clipped at this many `spread`s from the middle of the training points.
REACH = 2.0


class Skeleton(nn.Module):
    """Maps any set of points to relative positions, bones, distances, velocities and speeds.

    Its buffers are fitted to the training recordings, so it needs no names for the points.

    Args:
        layout: What each point has: `xy` or `xyz`, and then `c` if it has a flag for being found.
    """

    # (axes,) and a scalar: the mean of all points in training, and their standard distance from it.
    middle: Tensor
    spread: Tensor
    # (points,): each point's weight in the body's centre.
    anchors: Tensor
    # (2, pairs): the bones, which are a spanning tree, and then more pairs of points.
    pairs: Tensor
    # (bones,): each bone's usual length, and its weight in the body's size.
    lengths: Tensor
    rigidity: Tensor

    def __init__(self, width: int, layout: str) -> None:
        super().__init__()
        self.flagged, self.axes, self.points = "c" in layout, len(layout.rstrip("c")), width // len(layout)
        points, bones = self.points, self.points - 1
        pairs = max(bones, min(points * bones // 2, MAX_PAIRS))
        self.width = (2 * points + bones + 1) * self.axes + pairs + points * (2 + self.flagged)
        self.register_buffer("middle", torch.zeros(self.axes))
        self.register_buffer("spread", torch.tensor(1.0))
        self.register_buffer("anchors", torch.ones(points))
        self.register_buffer("pairs", torch.zeros(2, pairs, dtype=torch.long))
        self.register_buffer("lengths", torch.ones(bones))
        self.register_buffer("rigidity", torch.ones(bones))

    @property
    def is_fitted(self) -> bool:
        return bool(self.pairs.any())

    def split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return (..., points, axes) coordinates, and (..., points, 1): 1 where a point is found."""
        values = x.reshape(*x.shape[:-1], self.points, -1)  # ONNX would fix the length at `unflatten`.
        found = values[..., -1:] if self.flagged else torch.ones_like(values[..., :1])
        return values[..., : self.axes], found

    def joined(self, points: Tensor, found: Tensor) -> Tensor:
        """Undo `split`."""
        return (torch.cat([points, found], dim=-1) if self.flagged else points).flatten(-2)

    def forward(self, x: Tensor, present: Tensor | None, context: SequenceContext) -> Tensor:
        """Map (T, B, points × values) to (T, B, width). What depends on a missing point is 0."""
        points, found = self.split(x)
        found = found if present is None else found * present[..., None]
        first, second, bones = self.pairs[0], self.pairs[1], self.points - 1
        both = found[:, :, first] * found[:, :, second]
        offsets = (points[:, :, first] - points[:, :, second]) * both
        distances = offsets.square().sum(dim=3).sqrt()
        size = self._size(distances[:, :, :bones], both[:, :, :bones, 0])
        anchors = found * self.anchors[:, None]
        total = anchors.sum(dim=2, keepdim=True).clamp(min=1e-12)
        centre = (anchors * points).sum(dim=2, keepdim=True) / total
        # A velocity needs one earlier step, and an acceleration needs two.
        history = context.padded(self, torch.cat([points, found], dim=3).flatten(2), 2, 0)
        history = history.reshape(*history.shape[:2], self.points, -1)
        places, flags = history[..., :-1], history[..., -1:]
        moves = (places[1:] - places[:-1]) * flags[1:] * flags[:-1]
        velocities, before = moves[1:] / size, moves[:-1] / size
        speeds = velocities.square().sum(dim=3, keepdim=True).sqrt()
        accelerations = (velocities - before).square().sum(dim=3, keepdim=True).sqrt()
        # Roots let slow motions count beside fast ones.
        features = [
            ((centre - self.middle) / self.spread).clamp(-REACH, REACH),
            (points - centre) * found / size,
            offsets[:, :, :bones] / size,
            distances[..., None] / size,
            velocities / (speeds + 1e-4).sqrt(),
            speeds.sqrt(),
            accelerations.sqrt(),
            *([found] if self.flagged else []),
        ]
        return torch.cat([each.flatten(2) for each in features], dim=2)

    def _size(self, lengths: Tensor, found: Tensor) -> Tensor:
        """Return the body's size, (T, B, 1, 1), from the (T, B, bones) lengths of those that are found."""
        weights = found * self.rigidity
        scale = ((weights * lengths / self.lengths).sum(dim=2) + 1e-3) / (weights.sum(dim=2) + 1e-3)
        if self.points == 2:  # A lone bone measured against itself would never change its length.
            scale = torch.ones_like(scale)
        return scale.clamp(min=1e-3)[..., None, None] * self.lengths.mean()

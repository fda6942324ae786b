"""The normalisation that stands in front of each modality of a head."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# A channel that barely moved in training must not swamp the rest when it moves for someone new.
MAX_DEVIATIONS = 10.0
SPARE_CHANNELS = 16


class Scaler(nn.Module):
    """Standardises one modality, and subtracts part of its baseline, which reflects the person and the room.

    Args:
        centre: The share of each recording's own mean that is subtracted.
        radius: If not 0, the baseline is a moving average that reaches this many steps each way. Each
            channel then has a share of its own, in `shares`.
    """

    mean: Tensor
    scale: Tensor
    shares: Tensor

    def __init__(self, width: int, *, centre: float, radius: int, clamps: bool) -> None:
        super().__init__()
        self.centre, self.radius, self.clamps = centre, radius, clamps
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("shares", torch.zeros(width), persistent=radius > 0)

    def forward(self, x: Tensor, present: Tensor | None) -> Tensor:
        """Scale (T, B, width). Steps that are not `present` come out as zeros."""
        x = self.without_baseline((x - self.mean) * self.scale, present)
        x = x.clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS) if self.clamps else x
        return x if present is None else x * present

    def without_baseline(self, x: Tensor, present: Tensor | None) -> Tensor:
        weights = torch.ones_like(x[..., :1]) if present is None else present
        if self.radius:
            return x - self.shares * moving_average(x, weights, self.radius)
        if self.centre:
            return x - self.centre * (x * weights).sum(dim=0) / weights.sum(dim=0).clamp(min=1)
        return x


def moving_average(x: Tensor, weights: Tensor, radius: int) -> Tensor:
    """Average (T, ..., width) over the steps within `radius` whose weight, (T, ..., 1), is 1 and not 0."""

    def moving_sum(values: Tensor) -> Tensor:
        # The sum goes down one channel at a time. Rows of 1,024 values would all compete for the same few
        # lines of the processor's cache, and take five times as long as rows that are a little wider.
        sums = F.pad(values, (0, SPARE_CHANNELS)).cumsum(dim=0)[..., :-SPARE_CHANNELS]
        others = (-1,) * (values.ndim - 1)
        sums = torch.cat(
            [torch.zeros_like(sums[:1]).expand(radius + 1, *others), sums, sums[-1:].expand(radius, *others)]
        )
        return sums[2 * radius + 1 :] - sums[: -2 * radius - 1]

    return moving_sum(x * weights) / moving_sum(weights).clamp(min=1)

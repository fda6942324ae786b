"""Trains pix2pix from pictures to hand masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kinesic.models.encoders import pix2pix
from kinesic.train.pixels.course import Course, Precision, placed
from kinesic.train.pixels.dataset import Sample, in_batches, loaded, normalised, write_sheet

SHEET_PICTURES = 10


@dataclass(frozen=True)
class MaskThreshold:
    """Tells hands from background in masks: they are above `threshold`, or below it if `dark`."""

    threshold: float
    dark: bool

    def hands(self, masks: Tensor) -> Tensor:
        """Turn (N, size, size, 3) uint8 into (N, 1, size, size) booleans."""
        return ((masks.amax(dim=3) > self.threshold) != self.dark)[:, None]


class MaskLearner:
    """A generator and its discriminator. An item is a picture and its mask; its merit is their IoU."""

    def __init__(self, course: Course, shade: MaskThreshold) -> None:
        self.settings, self.device, self.shade = course.settings, course.team.device, shade
        self.generator, self.judge = (
            placed(make(self.settings.filters), self.device)
            for make in (pix2pix.Generator, pix2pix.discriminator)
        )
        self.network: Any = nn.ModuleDict({"generator": self.generator, "discriminator": self.judge})
        self.optimisers: list[torch.optim.Optimizer] = [
            torch.optim.Adam(each.parameters(), self.settings.learning_rate or 0, (0.5, 0.999), fused=True)
            for each in (self.generator, self.judge)
        ]
        self._shared = [course.team.together(each) for each in (self.generator, self.judge)]
        self.precision = Precision(self.settings.precision, self.device)

    def learn(self, batch: Sequence[Sample], pictures: Tensor) -> Tensor:
        inputs, truth = self._pair(pictures)
        skips = torch.rand(len(batch), 1, 1, 1, device=self.device) >= self.settings.skip_dropout
        with self.precision.cast():
            drawn = self._shared[0](inputs, skips).float()
            pairs = torch.cat([torch.cat([inputs, masks], dim=1) for masks in (truth, drawn.detach())])
            real, fake = self._shared[1](pairs).float().chunk(2)
        # softplus(−x) and softplus(x) are the cross-entropies of the answers "real" and "drawn".
        self.precision.descend(self.optimisers[1], (F.softplus(-real) + F.softplus(fake)).mean() / 2)
        self.judge.requires_grad_(False)
        with self.precision.cast():
            verdict = self.judge(torch.cat([inputs, drawn], dim=1)).float()
        loss = F.softplus(-verdict).mean() + self.settings.l1 * F.l1_loss(drawn, truth)
        self.precision.descend(self.optimisers[0], loss)
        self.judge.requires_grad_(True)
        return _tally(drawn.detach(), truth)

    def check(self, batch: Sequence[Sample], pictures: Tensor, skips: float = 1.0) -> Tensor:
        inputs, truth = self._pair(pictures)
        return _tally(self.generator(inputs, skips), truth)

    @torch.no_grad()
    def scores(self, items: Sequence[Sample]) -> dict[str, float]:
        """Return the mean IoU in percent, with the skips and from the bottleneck alone."""
        batches = loaded(in_batches(items, 16), device=self.device)
        tallies = [torch.stack([self.check(*batch, skips) for skips in (1.0, 0.0)]) for batch in batches]
        whole, alone = (100 * torch.stack(tallies).sum(dim=0)[:, 1] / len(items)).tolist()
        return {"mask_iou": whole, "bottleneck_iou": alone}

    @torch.no_grad()
    def write_sheet(self, path: Path, items: Sequence[Sample]) -> None:
        """Draw rows of pictures, true masks, outputs, and outputs from the bottleneck alone."""
        ((_, pictures),) = loaded([items[:: -(-len(items) // SHEET_PICTURES)]], device=self.device)
        inputs, truth = self._pair(pictures)
        masks = (truth, self.generator(inputs), self.generator(inputs, 0.0))
        grey = [(127.5 * (each + 1)).byte().permute(0, 2, 3, 1).expand(-1, -1, -1, 3) for each in masks]
        write_sheet(path, [list(row.cpu().numpy()) for row in (pictures[:, 0], *grey)])

    def _pair(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        inputs = normalised(pictures[:, 0], pix2pix.MEAN, pix2pix.STD)
        return inputs, 2.0 * self.shade.hands(pictures[:, 1]) - 1


def _tally(drawn: Tensor, truth: Tensor) -> Tensor:
    """Sum the L1 distance and the IoU over pictures. Rightly finding no hand is an IoU of 1."""
    both, either = (
        join(drawn > 0, truth > 0).sum(dim=(1, 2, 3)) for join in (torch.bitwise_and, torch.bitwise_or)
    )
    overlap = torch.where(either > 0, both / either, 1)
    distance = (drawn - truth).abs().mean(dim=(1, 2, 3))
    return torch.stack([distance, overlap, torch.ones_like(overlap)]).sum(dim=1)

"""Trains pix2pix from pictures to hand masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kinesic.models.encoders import pix2pix
from kinesic.train.distributed import ProcessGroup
from kinesic.train.pixels.dataset import FrameBatch, FrameDataset, Sample, normalised, write_sheet
from kinesic.train.pixels.module import PixelModule, channels_last
from kinesic.train.pixels.settings import FinetuneSettings

SHEET_PICTURES = 10


@dataclass(frozen=True)
class MaskThreshold:
    """Tells hands from background in masks: they are above `level`, or below it if `dark`."""

    level: float = 127.5
    dark: bool = False

    def hands(self, masks: Tensor) -> Tensor:
        """Turn (N, size, size, 3) uint8 into (N, 1, size, size) booleans."""
        return ((masks.amax(dim=3) > self.level) != self.dark)[:, None]


class Pix2PixModule(PixelModule):
    """A generator and its discriminator. A sample is a picture and its mask; its accuracy is their IoU."""

    viewed = slice(1)

    def __init__(
        self, settings: FinetuneSettings, group: ProcessGroup, seed: int, threshold: MaskThreshold
    ) -> None:
        super().__init__(settings, group, seed)
        self.threshold, rate = threshold, settings.learning_rate or 0
        self.generator = channels_last(pix2pix.Generator(settings.filters), self.device)
        self.discriminator = channels_last(pix2pix.discriminator(settings.filters), self.device)
        networks = {"generator": self.generator, "discriminator": self.discriminator}
        self.network = nn.ModuleDict(networks)
        self.optimisers = [
            torch.optim.Adam(each.parameters(), rate, (0.5, 0.999), fused=True) for each in networks.values()
        ]
        self._ddp_generator, self._ddp_discriminator = map(group.wrap_ddp, networks.values())

    def training_step(self, batch: FrameBatch) -> Tensor:
        inputs, truth = self._pair(batch[1])
        skips = torch.rand(len(inputs), 1, 1, 1, device=self.device) >= self.settings.skip_dropout
        with self.precision.autocast():
            logits = self._ddp_generator(inputs, skips).float()
            drawn = logits.tanh()
            pairs = torch.cat([torch.cat([inputs, masks], dim=1) for masks in (truth, drawn.detach())])
            real, fake = self._ddp_discriminator(pairs).float().chunk(2)
        # softplus(−x) and softplus(x) are the cross-entropies of the answers "real" and "fake".
        self.precision.step(self.optimisers[1], (F.softplus(-real) + F.softplus(fake)).mean() / 2)
        self.discriminator.requires_grad_(False)
        with self.precision.autocast():
            verdicts = self.discriminator(torch.cat([inputs, drawn], dim=1)).float()
        loss = F.softplus(-verdicts).mean() + self.settings.l1 * _mask_loss(logits, truth)
        self.precision.step(self.optimisers[0], loss)
        self.discriminator.requires_grad_(True)
        return _totals(drawn.detach(), truth)

    def validation_step(self, batch: FrameBatch, skips: float = 1.0) -> Tensor:
        inputs, truth = self._pair(batch[1])
        return _totals(self.generator(inputs, skips).tanh(), truth)

    @torch.no_grad()
    def scores(self, samples: Sequence[Sample]) -> dict[str, float]:
        """Return the mean IoU in percent, with the skips and from the bottleneck alone."""
        totals = torch.zeros(2, 3, device=self.device)
        for batch in FrameDataset(samples).batches(16, self.device):
            totals += torch.stack([self.validation_step(batch, skips) for skips in (1.0, 0.0)])
        whole, alone = (100 * totals[:, 1] / totals[:, 2].clamp(min=1)).tolist()
        return {"mask_iou": whole, "bottleneck_iou": alone}

    @torch.no_grad()
    def write_sheet(self, path: Path, samples: Sequence[Sample]) -> None:
        """Draw rows of pictures, true masks, outputs, and outputs from the bottleneck alone."""
        shown = FrameDataset(samples[:: -(-len(samples) // SHEET_PICTURES)])
        ((_, pictures),) = shown.batches(SHEET_PICTURES, self.device)
        inputs, truth = self._pair(pictures)
        masks = (truth, self.generator(inputs).tanh(), self.generator(inputs, 0.0).tanh())
        grey = [(127.5 * (each + 1)).byte().permute(0, 2, 3, 1).expand(-1, -1, -1, 3) for each in masks]
        write_sheet(path, [list(row.cpu().numpy()) for row in (pictures[:, 0], *grey)])

    def _pair(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        inputs = normalised(pictures[:, 0], pix2pix.MEAN, pix2pix.STD)
        return inputs, 2.0 * self.threshold.hands(pictures[:, 1]) - 1


def _mask_loss(logits: Tensor, truth: Tensor) -> Tensor:
    """Add cross-entropy and Dice loss to pix2pix's L1, which alone draws nothing where hands are small."""
    drawn, hands = (2 * logits).sigmoid(), (truth + 1) / 2  # As tanh, but from 0 to 1.
    dice = 1 - (2 * (drawn * hands).sum() + 1) / (drawn.sum() + hands.sum() + 1)
    return F.l1_loss(logits.tanh(), truth) + F.binary_cross_entropy_with_logits(2 * logits, hands) + dice


def _totals(drawn: Tensor, truth: Tensor) -> Tensor:
    """Sum the L1 distance and the IoU over the pictures in which either mask has a hand, and count those."""
    both = ((drawn > 0) & (truth > 0)).sum(dim=(1, 2, 3))
    either = ((drawn > 0) | (truth > 0)).sum(dim=(1, 2, 3))
    distance = (drawn - truth).abs().mean(dim=(1, 2, 3))
    return torch.stack([distance * (either > 0), both / either.clamp(min=1), either > 0]).sum(dim=1)

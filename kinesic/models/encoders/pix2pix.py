"""pix2pix from pictures to hand masks, whose bottleneck is TMMF's third modality.

At 144 pixels the bottleneck is TMMF's 18 × 18 × 8. A U-Net can draw a mask through its skips alone and
leave the bottleneck dead, so the skips are cut for a share of the training pictures.
"""

import torch
from torch import Tensor, nn

SIZE, STRIDE, BOTTLENECK_CHANNELS = 144, 8, 8
MEAN = STD = (0.5, 0.5, 0.5)


def _unit(convolution: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels), nn.LeakyReLU(0.2))


def _down(inputs: int, outputs: int) -> nn.Sequential:
    return _unit(nn.Conv2d(inputs, outputs, 4, 2, 1, bias=False))


def _up(inputs: int, outputs: int) -> nn.Sequential:
    return _unit(nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False))


class Generator(nn.Module):
    """A U-Net from (N, 3, size, size) pictures to (N, 1, size, size) logits, which are positive on hands."""

    def __init__(self, filters: int) -> None:
        super().__init__()
        self.down1, self.down2 = _down(3, filters), _down(filters, 2 * filters)
        deep = 4 * filters
        # Dilations give each cell the view of the whole picture that a deeper U-Net gets by shrinking it.
        self.middle = nn.Sequential(
            _down(2 * filters, deep),
            *(_unit(nn.Conv2d(deep, deep, 3, padding=gap, dilation=gap, bias=False)) for gap in (2, 4, 1)),
            _unit(nn.Conv2d(deep, BOTTLENECK_CHANNELS, 1, bias=False)),
        )
        self.up2, self.up1 = _up(BOTTLENECK_CHANNELS, 2 * filters), _up(4 * filters, filters)
        self.out = nn.ConvTranspose2d(2 * filters, 1, 4, 2, 1)

    def forward(self, pictures: Tensor, skips: Tensor | float = 1.0) -> Tensor:
        """`skips` is 1 to use the skips and 0 to cut them, for all or as (N, 1, 1, 1)."""
        half = self.down1(pictures)
        quarter = self.down2(half)
        drawn = self.up2(self.middle(quarter))
        drawn = self.up1(torch.cat([drawn, quarter * skips], dim=1))
        return self.out(torch.cat([drawn, half * skips], dim=1))

    def bottleneck(self) -> nn.Module:
        """Return the part that maps pictures to rows: (N, 2592) at 144 pixels."""
        return nn.Sequential(self.down1, self.down2, self.middle, nn.Flatten())


def discriminator(filters: int) -> nn.Module:
    """Return a PatchGAN: a logit for each 70 × 70 patch of a picture stacked on its mask, (N, 4, H, W)."""
    layers: list[nn.Module] = [nn.Conv2d(4, filters, 4, 2, 1), nn.LeakyReLU(0.2)]
    for times, stride in ((1, 2), (2, 2), (4, 1)):
        # Each picture is normalised alone, as in pix2pix's batches of one.
        norm = nn.GroupNorm(2 * times * filters, 2 * times * filters)
        layers += [nn.Conv2d(times * filters, 2 * times * filters, 4, stride, 1), norm, nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(8 * filters, 1, 4, 1, 1))

"""A temporal segment network with Multi-Kernel Temporal Blocks and a Global Refinement Block.

After "High Performance Gesture Recognition via Effective and Efficient Temporal Modeling". With no blocks
it is plain TSN, and with one segment as well it classifies single frames.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from timm.models import ResNet
from torch import Tensor, nn
from torch.nn import functional as F

from kinesic.errors import KinesicError
from kinesic.schema import file_format


class MKTB(nn.Module):
    """1×1 convolution, a sum of depthwise temporal convolutions, 1×1 back, and a skip.

    Each kernel starts with a sum of zero, and the 1×1 convolutions as an orthogonal matrix and its transpose.
    So a new block adds only what changes over time, and leaves a still scene as it is.

    Args:
        branches: The kernel size and dilation of each temporal convolution.
    """

    def __init__(self, channels: int, width: int, branches: Sequence[tuple[int, int]], segments: int) -> None:
        super().__init__()
        self.segments = segments
        self.reduce: Any = _zeroed(nn.Conv2d(channels, width, 1))
        self.branches: Any = nn.ModuleList(
            nn.Conv1d(width, width, size, dilation=dilation, padding="same", groups=width)
            for size, dilation in branches
        )
        self.expand: Any = _zeroed(nn.Conv2d(width, channels, 1))
        with torch.no_grad():
            self.expand.weight.copy_(nn.init.orthogonal_(self.reduce.weight).transpose(0, 1))
            for weight, bias in (branch.parameters() for branch in self.branches):
                weight.sub_(weight.mean(dim=2, keepdim=True))
                bias.zero_()

    def folded(self) -> tuple[Tensor, Tensor]:
        """Return the one (width, 1, taps) kernel, and the bias, that do the work of all branches."""
        reaches = [each.dilation[0] * (each.kernel_size[0] // 2) for each in self.branches]
        middle = max(reaches)
        kernel = self.reduce.weight.new_zeros(self.reduce.out_channels, 1, 2 * middle + 1)
        for branch, reach in zip(self.branches, reaches, strict=True):
            kernel[..., middle - reach : middle + reach + 1 : branch.dilation[0]] += branch.weight
        return kernel, torch.stack([branch.bias for branch in self.branches]).sum(dim=0)

    def forward(self, maps: Tensor) -> Tensor:
        kernel, bias = self.folded()
        reduced = self.reduce(maps)  # (B × T, C', H, W)
        if self.segments == 1:  # A lone picture counts as a clip in which nothing moves.
            return maps + self.expand(reduced * kernel.sum(dim=2)[..., None] + bias[:, None, None])
        _, channels, height, width = reduced.shape
        # In channels-last memory this (B, C', T, H × W) is a view, where (B × H × W, C', T) is a copy.
        series = reduced.permute(0, 2, 3, 1).reshape(-1, self.segments, height * width, channels)
        mixed = F.conv2d(series.permute(0, 3, 1, 2), kernel[..., None], bias, padding="same", groups=channels)
        frames = mixed.permute(0, 2, 3, 1).reshape(-1, height, width, channels)
        return maps + self.expand(frames.permute(0, 3, 1, 2))


class GRB(nn.Module):
    """Non-local attention over time, on (B, C, T). Each convolution keeps the channel count."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Conv1d(channels, channels, 1) for _ in range(3))
        self.out = _zeroed(nn.Conv1d(channels, channels, 1))

    def forward(self, series: Tensor) -> Tensor:
        similarity = self.key(series).transpose(1, 2) @ self.query(series)  # (B, keys, queries)
        return series + self.out(self.value(series) @ (similarity / series.shape[1] ** 0.5).softmax(dim=1))


class PlainRefinement(nn.Module):
    """The paper's control for GRB: one temporal convolution, and a skip."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.out = _zeroed(nn.Conv1d(channels, channels, 3, padding=1))

    def forward(self, series: Tensor) -> Tensor:
        return series + self.out(series)


def _zeroed(layer: Any) -> Any:
    """Zero a layer. If it is a block's last, the block starts as the identity."""
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


REFINEMENTS: dict[str, Callable[[int], nn.Module]] = {
    "grb": GRB,
    "convolution": PlainRefinement,
    "none": nn.Identity,
}


@file_format("classes segments blocks branches width refinement dropout")
@dataclass(frozen=True)
class TSNConfig:
    """What is added to a backbone. The defaults add a classifier of single frames.

    Attributes:
        blocks: The stages that an MKTB follows, from 2 for res2 to 5 for res5.
        width: An MKTB's inner channels. By default, a quarter of its stage's, and at least 64.
    """

    classes: tuple[str, ...]
    segments: int = 1
    blocks: tuple[int, ...] = ()
    branches: tuple[tuple[int, int], ...] = ()
    width: int | None = None
    refinement: str = "none"
    dropout: float = 0.0


class TSN(nn.Module):
    """Maps normalised (B × T, 3, size, size) frames to (B, classes) scores.

    Args:
        trunk: A `backbones.LastMap`.
    """

    def __init__(self, trunk: Any, config: TSNConfig) -> None:
        super().__init__()
        self.trunk, self.config, body = trunk, config, trunk.body
        self.staged = isinstance(body, ResNet)
        if config.blocks and not self.staged:
            raise KinesicError("MKTB goes between the stages of a ResNet. Give one as --encoder.")
        self.blocks: Any = nn.ModuleDict()
        for stage in sorted(set(config.blocks)):
            channels = body.feature_info[stage - 1]["num_chs"]
            width = config.width or max(64, channels // 4)
            self.blocks[f"res{stage}"] = MKTB(channels, width, config.branches, config.segments)
        self.refine = REFINEMENTS[config.refinement](body.num_features)
        self.dropout = nn.Dropout(config.dropout)
        self.classifier = nn.Linear(body.num_features, len(config.classes))

    def layers(self, stages: int = 5) -> list[nn.Module]:
        """Return the layers of the first stages, counting the stem as one."""
        body = self.trunk.body
        if not self.staged:
            return [self.trunk]
        layers = [body.conv1, body.bn1, body.act1, body.maxpool]
        for stage in range(2, stages + 1):
            layers.append(getattr(body, f"layer{stage - 1}"))
            layers += [self.blocks[f"res{stage}"]] if f"res{stage}" in self.blocks else []
        return layers

    def forward_features(self, maps: Tensor, skip: int = 0) -> Tensor:
        """Return (B, C) embeddings of frames, or of what the first `skip` layers made of them."""
        for layer in self.layers()[skip:]:
            maps = layer(maps)
        series = maps.mean(dim=(2, 3)).unflatten(0, (-1, self.config.segments)).mT  # (B, C, T)
        return self.refine(series).mean(dim=2)

    def forward(self, maps: Tensor, skip: int = 0) -> Tensor:
        return self.classifier(self.dropout(self.forward_features(maps, skip)))


class ClipMap(nn.Module):
    """A TSN as an encoder: it maps (B × T, 3, size, size) frames to a stage's (B, C, H, W) mean over time.

    After the last stage, what GRB adds is added at every place, so that the map's mean is the embedding.
    """

    def __init__(self, network: TSN, stages: int) -> None:
        super().__init__()
        self.network, self.stages = network, stages

    @property
    def body(self) -> nn.Module:
        return self.network.trunk.body

    def forward(self, maps: Tensor) -> Tensor:
        for layer in self.network.layers(self.stages):
            maps = layer(maps)
        clips = maps.unflatten(0, (-1, self.network.config.segments))  # (B, T, C, H, W)
        if self.stages < 5:
            return clips.mean(dim=1)
        series = clips.mean(dim=(3, 4)).transpose(1, 2)
        return clips.mean(dim=1) + (self.network.refine(series) - series).mean(dim=2)[..., None, None]

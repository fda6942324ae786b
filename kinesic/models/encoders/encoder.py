"""A frozen encoder as one module: pictures in, rows out."""

import functools
import logging
from collections.abc import Mapping
from typing import Any, cast

import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_weights

from kinesic.errors import KinesicError
from kinesic.models.encoders.int8 import Int8Grid
from kinesic.models.encoders.sources import Backbone, input_shape

log = logging.getLogger(__name__)


class Encoder(nn.Module):
    """Normalises, runs a backbone and pools.

    Args:
        cells: The side of the grid to average over: 1 for the global mean, None to keep the whole map.
        flat: Return rows. Otherwise, return (N, H × W, C).
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Backbone, cells: int | None, *, flat: bool = True) -> None:
        super().__init__()
        self.size, self.cells, self.flat = backbone.size, cells, flat
        self.backbone, self.window = backbone.module, backbone.window
        self.shape = input_shape(self.size, self.window)
        self.register_buffer("mean", 255 * torch.tensor(backbone.mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(backbone.std).view(3, 1, 1))
        self.dtype = torch.float32
        self.float().cpu().eval().requires_grad_(False)
        fold_batch_norms(getattr(self.backbone, "body", self.backbone))

    def cast(self, device: str, dtype: torch.dtype) -> "Encoder":
        """Move to a device. Only the backbone works in `dtype`."""
        self.dtype = dtype
        has_conv3d = any(weight.ndim == 5 for weight in self.backbone.parameters())
        layout = torch.preserve_format if has_conv3d else torch.channels_last
        self.backbone.to(dtype=dtype, memory_format=layout)  # type: ignore[call-overload]
        return self.to(device)

    def fits(self, dtype: torch.dtype) -> bool:
        """Tell whether `dtype` can hold every weight and statistic. An infinite variance would give zeros."""
        tensors = (each for each in self.backbone.state_dict().values() if each.is_floating_point())
        return all(torch.equal(each.to(dtype).isfinite(), each.isfinite()) for each in tensors)

    def round_to_int8(self, ranges: Mapping[str, tuple[float, float]]) -> None:
        """Round each convolution's weights and input as int8 does, but go on computing in floating point.

        That gains no speed. It gives the features of an int8 store where there is no int8 runtime.
        """
        modules = dict(self.backbone.named_modules())
        if not all(isinstance(modules.get(name), nn.Conv2d) for name in ranges):
            raise KinesicError("This encoder runs in int8 only through OpenVINO. Add --device cpu.")
        for name, extremes in ranges.items():
            conv, grid = cast(nn.Conv2d, modules[name]), Int8Grid.of(*extremes)
            integers, scale = grid.rounded_weights(conv.weight.numpy())
            conv.weight.copy_(torch.from_numpy(integers * scale))
            conv.register_forward_pre_hook(functools.partial(_round_input, grid))

    def forward(self, pictures: Tensor) -> Tensor:
        if self.window > 1:
            pictures = pictures.flatten(0, 1)
        # (N, size, size, 3) uint8 is already the memory order of a channels-last (N, 3, size, size).
        scaled = (pictures.permute(0, 3, 1, 2).float() - self.mean) / self.std
        maps: Tensor = self.backbone(scaled.to(self.dtype)).float()  # (N, C, H, W)
        if maps.ndim == 4 and self.cells:
            maps = _pooled(maps, self.cells)
        if not self.flat:
            return maps.unsqueeze(2).flatten(2).transpose(1, 2)
        return maps.flatten(1)  # (N, C × cells × cells)


def _round_input(grid: Int8Grid, _conv: nn.Module, inputs: tuple[Tensor]) -> None:
    """Round in place, since a skip connection reads the rounded tensor too."""
    inputs[0].clamp_(grid.low, grid.high).div_(grid.step).round_().mul_(grid.step)


def _pooled(maps: Tensor, cells: int) -> Tensor:
    """Average over a grid. Apple's GPU can do that only where the cells divide the map."""
    if maps.device.type == "mps":
        return F.adaptive_avg_pool2d(maps.cpu(), cells).to(maps.device)
    return F.adaptive_avg_pool2d(maps, cells)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, nn.Conv2d | nn.BatchNorm2d) or super().is_leaf_module(module, name)


def fold_batch_norms(network: nn.Module) -> None:
    """Fold each BatchNorm into the convolution that feeds it and nothing else, in place."""
    modules: dict[str, Any] = dict(network.named_modules())
    try:
        calls = [node for node in _Tracer().trace(network).nodes if node.op == "call_module"]
    except Exception as error:
        log.debug("The norm layers stay unfolded, which is only slower: %s", error)
        return
    targets = [node.target for node in calls]
    for node in calls:
        norm, feeder = modules[node.target], node.args[0] if node.args else None
        if not isinstance(norm, nn.BatchNorm2d) or norm.running_var is None or feeder not in calls:
            continue
        assert feeder is not None
        conv = modules[feeder.target]
        used_once = len(feeder.users) == targets.count(feeder.target) == targets.count(node.target) == 1
        if type(conv) is nn.Conv2d and used_once and norm.running_mean is not None:
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            )
            # timm keeps the activation inside some of its norm layers.
            network.set_submodule(node.target, getattr(norm, "act", nn.Identity()))

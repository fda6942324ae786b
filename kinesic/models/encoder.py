"""A frozen encoder as one module: pictures in, rows out."""

from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_weights

from kinesic.models.sources import Backbone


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
        self.backbone = backbone.module
        self.register_buffer("mean", 255 * torch.tensor(backbone.mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(backbone.std).view(3, 1, 1))
        self.dtype = torch.float32
        self.float().cpu().eval().requires_grad_(False)
        fold_batch_norms(getattr(self.backbone, "body", self.backbone))

    def cast(self, device: str, dtype: torch.dtype) -> "Encoder":
        """Move to a device. Only the backbone works in `dtype`."""
        self.dtype = dtype
        self.backbone.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return self.to(device)

    def forward(self, pictures: Tensor) -> Tensor:
        # (N, size, size, 3) uint8 is already the memory order of a channels-last (N, 3, size, size).
        scaled = (pictures.permute(0, 3, 1, 2).float() - self.mean) / self.std
        maps: Tensor = self.backbone(scaled.to(self.dtype)).float()  # (N, C, H, W)
        if maps.ndim == 4 and self.cells:
            maps = F.adaptive_avg_pool2d(maps, self.cells)
        if not self.flat:
            return maps.unsqueeze(2).flatten(2).transpose(1, 2)
        return maps.flatten(1)  # (N, C × cells × cells)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, nn.Conv2d | nn.BatchNorm2d) or super().is_leaf_module(module, name)


def fold_batch_norms(network: nn.Module) -> None:
    """Fold each BatchNorm into the convolution that feeds it and nothing else, in place."""
    modules: dict[str, Any] = dict(network.named_modules())
    try:
        calls = [node for node in _Tracer().trace(network).nodes if node.op == "call_module"]
    except Exception:  # A network that cannot be traced is still right unfolded.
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

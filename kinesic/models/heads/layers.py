"""The dilated residual layers that TMMF and MS-TCN are built from."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kinesic.models.heads.backward import forward_stack
from kinesic.models.heads.context import SequenceContext
from kinesic.models.heads.settings import HeadSettings


class DilatedConv(nn.Module):
    """Three taps, `dilation` steps apart, centred on the present or ending at it."""

    def __init__(self, channels: int, dilation: int, *, causal: bool) -> None:
        super().__init__()
        self.shifts = tuple(dilation * (tap - 1 - causal) for tap in range(3))
        bound = (3 * channels) ** -0.5  # As nn.Conv1d starts.
        taps = torch.empty(3, channels, channels)  # (tap, in, out)
        self.weight = nn.Parameter(taps.uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(channels).uniform_(-bound, bound))

    def forward(self, x: Tensor, context: SequenceContext) -> Tensor:
        shifts, length = self.shifts, x.shape[0]
        # Past the ends of a clip, every shift reads zeros, so less padding will do. ONNX has no fixed length.
        if context.memory is None and type(length) is int and not torch.compiler.is_compiling():
            shifts = tuple(max(-length, min(shift, length)) for shift in shifts)
        first, last = shifts[0], shifts[-1]
        padded = context.padded(self, x, -first, last)
        taps = torch.cat([padded[shift - first : shift - last or None] for shift in shifts], dim=2)
        return taps @ self.weight.flatten(0, 1) + self.bias


class StepNorm(nn.BatchNorm1d):
    """BatchNorm over the real steps of a batch. A lone step is normalised by the running statistics."""

    def forward(self, x: Tensor, context: SequenceContext) -> Tensor:  # type: ignore[override]
        rows, real = x.flatten(0, -2), context.real if self.training else None
        chosen = rows if real is None else rows.index_select(0, real)
        learning = self.training and len(chosen) > 1
        normed = F.batch_norm(chosen, self.running_mean, self.running_var, self.weight, self.bias, learning)
        return (normed if real is None else torch.zeros_like(rows).index_copy_(0, real, normed)).view_as(x)


class DilatedLayer(nn.Module):
    """Dilated convolution, ReLU, 1×1 convolution, (BatchNorm and ReLU,) dropout, and a skip."""

    def __init__(self, dilation: int, settings: HeadSettings) -> None:
        super().__init__()
        self.dropout = settings.dropout
        self.dilated = DilatedConv(settings.channels, dilation, causal=settings.causal)
        self.pointwise = nn.Linear(settings.channels, settings.channels)
        self.norm = StepNorm(settings.channels) if settings.batch_norm else None

    def forward(self, x: Tensor, context: SequenceContext) -> Tensor:
        change = self.pointwise(self.dilated(x, context).relu())
        if self.norm:
            change = self.norm(change, context).relu()
        return context.masked(x + context.dropped(change, self.dropout))


class DilatedStack(nn.Module):
    """A 1×1 convolution from `width` channels, then `depth` layers whose dilation doubles."""

    def __init__(self, width: int, depth: int, settings: HeadSettings) -> None:
        super().__init__()
        self.entry = nn.Linear(width, settings.channels)
        self.layers = nn.ModuleList(DilatedLayer(2**index, settings) for index in range(depth))

    def forward(self, x: Tensor, context: SequenceContext) -> Tensor:
        x = context.masked(self.entry(x))  # (T, B, channels)
        if self.training and self.layers:  # The same function as the loop below, with a faster gradient.
            return forward_stack(list(self.layers), x, context)
        for layer in self.layers:
            x = layer(x, context)
        return x

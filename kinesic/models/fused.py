"""Trains a stack of dilated layers as one node of autograd, with its backward pass written out.

The layers are small, so torch's own work for each operation would cost more than the arithmetic. Here
all layers also multiply matrices of the same few shapes, which matters in bfloat16: a CPU takes about a
millisecond to compile the product of a shape that is new to it.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from kinesic.models.steps import Steps


class _Line:
    """A (T, B, C) tensor as T × B rows with zeros on both sides, so that a shift in time is a slice."""

    def __init__(self, x: Tensor, reach: int) -> None:
        length, self._batch, channels = x.shape
        self._reach, self._count = min(reach, length), length * self._batch
        self._all = x.new_zeros(self._count + 2 * self._reach * self._batch, channels)
        self.rows = self._shifted(0)

    def _shifted(self, shift: int) -> Tensor:
        first = (self._reach + max(-self._reach, min(shift, self._reach))) * self._batch
        return self._all[first : first + self._count]

    def taps(self, shifts: Iterable[int]) -> Tensor:
        return torch.cat([self._shifted(shift) for shift in shifts], dim=1)


class FusedLayers(torch.autograd.Function):
    """`DilatedLayer`s, one after another. `parameters` are theirs, layer by layer."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layers: Sequence[Any], steps: Steps, *parameters: Tensor) -> Tensor:
        each = len(parameters) // len(layers)
        wide, wide_bias, narrow, narrow_bias = (
            torch.stack(parameters[kind::each]).to(x.dtype) for kind in range(4)
        )
        ctx.reach, ctx.saved = -layers[-1].dilated.shifts[0], []
        # The gradient of a convolution is the mirrored convolution of the gradient.
        ctx.mirrored, ctx.narrow = wide.mT.flatten(1, 2), narrow
        rows, line = x.flatten(0, 1), _Line(x, ctx.reach)
        for layer, a, a_bias, b, b_bias in zip(
            layers, wide.flatten(1, 2), wide_bias, narrow.mT, narrow_bias, strict=True
        ):
            line.rows.copy_(rows)
            hidden = torch.addmm(a_bias, line.taps(layer.dilated.shifts), a).relu_()
            change, norm = torch.addmm(b_bias, hidden, b), None
            if layer.norm:
                with torch.enable_grad():
                    leaves = change.requires_grad_(), layer.norm.weight, layer.norm.bias
                    change = layer.norm(change, steps).relu_()
                norm = change, leaves
            kept = steps.kept(x, layer.dropout)
            ctx.saved.append((layer.dilated.shifts, rows, hidden, norm, kept))
            rows = rows + change if kept is None else torch.addcmul(rows, change, kept)
        return rows.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        to_rows, line, found = gradient.flatten(0, 1).clone(), _Line(gradient, ctx.reach), []
        for mirrored, narrow in reversed(list(zip(ctx.mirrored, ctx.narrow, strict=True))):
            shifts, rows, hidden, norm, kept = ctx.saved.pop()
            to_change = to_rows if kept is None else to_rows * kept
            to_change, *to_norm = torch.autograd.grad(*norm, to_change) if norm else [to_change]
            torch.ops.aten.threshold_backward.grad_input(to_change @ narrow, hidden, 0, grad_input=line.rows)
            taps = line.taps(-shift for shift in shifts)
            found.append([taps.T @ rows, line.rows.sum(0), to_change.T @ hidden, to_change.sum(0), *to_norm])
            to_rows.addmm_(taps, mirrored)
        dtype = torch.promote_types(gradient.dtype, torch.float32)
        to_wide, *others = (torch.stack(kind[::-1]).to(dtype) for kind in zip(*found, strict=True))
        by_layer = zip(to_wide.unflatten(1, (3, -1)).mT.contiguous(), *others, strict=True)
        return to_rows.view_as(gradient), None, None, *(each for layer in by_layer for each in layer)

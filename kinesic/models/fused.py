"""Trains a stack of dilated layers as one node of autograd, with its backward pass written out.

The layers are small, so torch's own work for each operation would cost more than the arithmetic. Here
all layers also multiply matrices of the same few shapes, which matters in bfloat16: a CPU takes about a
millisecond to compile the product of a shape that is new to it.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from kinesic.models.steps import Steps

_through_relu = torch.ops.aten.threshold_backward.grad_input


def fused(layers: Sequence[Any], x: Tensor, steps: Steps) -> Tensor:
    """Pass (T, B, C), whose padding is zero, through `DilatedLayer`s."""
    parts = (part for layer in layers for part in (layer.dilated, layer.pointwise, layer.norm) if part)
    return _Fused.apply(x, layers, steps, *(each for part in parts for each in (part.weight, part.bias)))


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


class _Fused(torch.autograd.Function):
    """Each `to_name` is the gradient of `name`. Parameters come in the order that they are applied."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layers: Sequence[Any], steps: Steps, *parameters: Tensor) -> Tensor:
        each = len(parameters) // len(layers)
        dilated, dilated_bias, pointwise, pointwise_bias = (
            torch.stack(parameters[kind::each]).to(x.dtype) for kind in range(4)
        )
        ctx.reach, ctx.pointwise, ctx.saved = -layers[-1].dilated.shifts[0], pointwise, []
        # The gradient of a convolution is the mirrored convolution of the gradient.
        ctx.mirrored = dilated.mT.flatten(1, 2)
        rows, line = x.flatten(0, 1), _Line(x, ctx.reach)
        weights = zip(dilated.flatten(1, 2), dilated_bias, pointwise.mT, pointwise_bias, strict=True)
        for layer, (first, first_bias, second, second_bias) in zip(layers, weights, strict=True):
            line.rows.copy_(rows)
            hidden = torch.addmm(first_bias, line.taps(layer.dilated.shifts), first).relu_()
            change, norm = torch.addmm(second_bias, hidden, second), None
            if layer.norm:
                with torch.enable_grad():  # A small graph of its own gives the norm's gradient.
                    leaves = change.requires_grad_(), layer.norm.weight, layer.norm.bias
                    change = layer.norm(change, steps).relu_()
                norm = functools.partial(torch.autograd.grad, change, leaves)
            kept = steps.kept(x, layer.dropout)
            ctx.saved.append((layer.dilated.shifts, rows, hidden, norm, kept))
            rows = rows + change if kept is None else torch.addcmul(rows, change, kept)
        return rows.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        to_rows, line, found = gradient.flatten(0, 1).clone(), _Line(gradient, ctx.reach), []
        for mirrored, pointwise in reversed(list(zip(ctx.mirrored, ctx.pointwise, strict=True))):
            shifts, rows, hidden, norm, kept = ctx.saved.pop()
            to_change = to_rows if kept is None else to_rows * kept
            to_change, *to_norm = norm(to_change) if norm else [to_change]
            to_hidden = _through_relu(to_change @ pointwise, hidden, 0, grad_input=line.rows)
            taps = line.taps(-shift for shift in shifts)
            found.append([taps.T @ rows, to_hidden.sum(0), to_change.T @ hidden, to_change.sum(0), *to_norm])
            to_rows.addmm_(taps, mirrored)
        dtype = torch.promote_types(gradient.dtype, torch.float32)
        to_dilated, *others = (torch.stack(kind[::-1]).to(dtype) for kind in zip(*found, strict=True))
        by_layer = zip(to_dilated.unflatten(1, (3, -1)).mT.contiguous(), *others, strict=True)
        return to_rows.view_as(gradient), None, None, *(each for layer in by_layer for each in layer)

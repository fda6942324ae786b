"""Trains a stack of dilated layers as one node of autograd, with its backward pass written out.

The layers are small, so torch's own work for each operation would cost more than the arithmetic. They
work on a (T, B, C) tensor as T × B rows, in which a shift in time is a slice.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kinesic.models.heads.context import SequenceContext

_through_relu = torch.ops.aten.threshold_backward.grad_input

Shifts = tuple[int, ...]


def forward_stack(layers: Sequence[Any], x: Tensor, context: SequenceContext) -> Tensor:
    """Pass (T, B, C), whose padding is zero, through `DilatedLayer`s."""
    parts = (part for layer in layers for part in (layer.dilated, layer.pointwise, layer.norm) if part)
    return _StackFunction.apply(
        x, layers, context, *(each for part in parts for each in (part.weight, part.bias))
    )


class SlicedConvolution:
    """One product for each tap, over just the rows that it reaches. Nothing is copied, as suits a CPU."""

    def __init__(self, x: Tensor, _reach: int) -> None:
        self._length, self._batch, _ = x.shape

    def forward(self, rows: Tensor, shifts: Shifts, weight: Tensor, bias: Tensor) -> Tensor:
        result = torch.addmm(bias, rows, weight[shifts.index(0)])
        for tap, source, target, count in _overlaps(self._length, self._batch, shifts):
            result.narrow(0, target, count).addmm_(rows.narrow(0, source, count), weight[tap])
        return result

    def backward(
        self, rows: Tensor, shifts: Shifts, weight: Tensor, grad_result: Tensor, grad_rows: Tensor
    ) -> Tensor:
        """Add to `grad_rows`, and return the weight's gradient."""
        grad_weight, mirrored, present = torch.zeros_like(weight), weight.mT, shifts.index(0)
        grad_rows.addmm_(grad_result, mirrored[present])
        torch.mm(rows.T, grad_result, out=grad_weight[present])
        for tap, source, target, count in _overlaps(self._length, self._batch, shifts):
            part = grad_result.narrow(0, target, count)
            grad_rows.narrow(0, source, count).addmm_(part, mirrored[tap])
            torch.mm(rows.narrow(0, source, count).T, part, out=grad_weight[tap])
        return grad_weight


@functools.lru_cache(1024)
def _overlaps(length: int, batch: int, shifts: Shifts) -> list[tuple[int, int, int, int]]:
    """For each shifted tap in reach, return its number, first source row, first target row and row count."""
    return [
        (tap, max(shift, 0) * batch, max(-shift, 0) * batch, (length - abs(shift)) * batch)
        for tap, shift in enumerate(shifts)
        if 0 < abs(shift) < length
    ]


class StackedConvolution:
    """One product for all taps, which are copied side by side from between zeros.

    That suits a GPU, which has fewer kernels to launch. It also suits bfloat16, as all layers multiply
    the same few shapes, and a CPU takes about a millisecond to compile one that is new to it.
    """

    def __init__(self, x: Tensor, reach: int) -> None:
        length, self._batch, channels = x.shape
        self._reach, self._count = min(reach, length), length * self._batch
        self._padded = x.new_zeros(self._count + 2 * self._reach * self._batch, channels)

    def forward(self, rows: Tensor, shifts: Shifts, weight: Tensor, bias: Tensor) -> Tensor:
        return torch.addmm(bias, self._taps(rows, shifts), weight.flatten(0, 1))

    def backward(
        self, rows: Tensor, shifts: Shifts, weight: Tensor, grad_result: Tensor, grad_rows: Tensor
    ) -> Tensor:
        """Add to `grad_rows`, and return the weight's gradient."""
        taps = self._taps(grad_result, tuple(-shift for shift in shifts))
        grad_rows.addmm_(taps, weight.mT.flatten(0, 1))
        return (taps.T @ rows).unflatten(0, (3, -1)).mT

    def _taps(self, rows: Tensor, shifts: Shifts) -> Tensor:
        self._shifted(0).copy_(rows)
        return torch.cat([self._shifted(shift) for shift in shifts], dim=1)

    def _shifted(self, shift: int) -> Tensor:
        first = (self._reach + max(-self._reach, min(shift, self._reach))) * self._batch
        return self._padded[first : first + self._count]


def convolution_for(x: Tensor) -> type[SlicedConvolution | StackedConvolution]:
    """Return the faster way to convolve a tensor."""
    return SlicedConvolution if x.is_cpu and x.dtype != torch.bfloat16 else StackedConvolution


class _StackFunction(torch.autograd.Function):
    """The forward and backward pass of a stack. Its parameters come in the order that they are applied."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, layers: Sequence[Any], context: SequenceContext, *parameters: Tensor
    ) -> Tensor:
        each, ctx.dtype = len(parameters) // len(layers), parameters[0].dtype
        kinds = (_cast(parameters[kind::each], x.dtype) for kind in range(4))
        ctx.convolution, ctx.saved = convolution_for(x)(x, -layers[-1].dilated.shifts[0]), []
        rows = x.flatten(0, 1)
        for layer, dilated, dilated_bias, pointwise, pointwise_bias in zip(layers, *kinds, strict=True):
            shifts = layer.dilated.shifts
            hidden = ctx.convolution.forward(rows, shifts, dilated, dilated_bias).relu_()
            change, norm = torch.addmm(pointwise_bias, hidden, pointwise.T), None
            if layer.norm:
                with torch.enable_grad():  # A small graph of its own gives the norm's gradient.
                    leaves = change.requires_grad_(), layer.norm.weight, layer.norm.bias
                    change = layer.norm(change, context).relu_()
                norm = functools.partial(torch.autograd.grad, change, leaves)
            kept = context.kept(x, layer.dropout)
            ctx.saved.append((shifts, dilated, pointwise, rows, hidden, norm, kept))
            into = None if norm else change  # Reuse memory that is still in the processor's cache.
            if kept is None:
                rows = torch.add(rows, change, out=into)
            else:
                rows = torch.addcmul(rows, change, kept, out=into)
        return rows.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        grad_rows, found = gradient.flatten(0, 1).clone(), []
        masked, grad_hidden = torch.empty_like(grad_rows), torch.empty_like(grad_rows)
        while ctx.saved:
            shifts, dilated, pointwise, rows, hidden, norm, kept = ctx.saved.pop()
            grad_change = grad_rows if kept is None else torch.mul(grad_rows, kept, out=masked)
            grad_change, *grad_norm = norm(grad_change) if norm else [grad_change]
            grad_pointwise = grad_change.sum(0), grad_change.T @ hidden
            torch.mm(grad_change, pointwise, out=grad_hidden)
            _through_relu(grad_hidden, hidden, 0, grad_input=grad_hidden)
            grad_bias = grad_hidden.sum(0)
            grad_dilated = ctx.convolution.backward(rows, shifts, dilated, grad_hidden, grad_rows)
            found.append([grad_dilated, grad_bias, grad_pointwise[1], grad_pointwise[0], *grad_norm])
        by_layer = zip(*(_cast(kind[::-1], ctx.dtype) for kind in zip(*found, strict=True)), strict=True)
        return grad_rows.view_as(gradient), None, None, *(each for layer in by_layer for each in layer)


def _cast(tensors: Sequence[Tensor], dtype: torch.dtype) -> Sequence[Tensor]:
    """Give tensors of one shape a dtype and a contiguous layout, in one operation for all."""
    if tensors[0].dtype == dtype and tensors[0].is_contiguous():
        return tensors
    return torch.stack(list(tensors)).to(dtype).unbind()

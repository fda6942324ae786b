"""What a head's layers share about the batch that passes through them.

Heads work time-major, on (T, B, C): T steps of B recordings, with C channels.
"""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kinesic.transfers import upload


class DropoutMasks:
    """Dropout masks, cut at random places from a pool that is drawn once.

    Drawing a fresh mask on a CPU takes about as long as the layer that it masks. A longer pool begins
    like a shorter one, so the masks depend on `rng` alone, and not on how far the pool has grown.
    """

    PLACES = 1 << 18

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self._pools: dict[tuple[float, torch.dtype], Tensor] = {}

    def mask(self, like: Tensor, rate: float) -> Tensor:
        count, key = like.numel(), (rate, like.dtype)
        if key not in self._pools or len(self._pools[key]) < count + self.PLACES:
            draws = np.random.default_rng(0).integers(1 << 16, size=count * 5 // 4 + self.PLACES, dtype="u2")
            kept = upload(torch.from_numpy(draws >= int(rate * (1 << 16))), like.device)
            self._pools[key] = kept.to(like).div_(1 - rate)
        first = int(self.rng.integers(self.PLACES))
        return self._pools[key][first : first + count].view(like.shape)


@dataclass
class SequenceContext:
    """The context of one forward pass.

    Attributes:
        valid: (T, B, 1): 1 on real steps and 0 on padding. None if nothing is padded.
        present: For each modality, the same for the steps that it covers. None if it covers all.
        dropout_masks: Set while training.
        memory: Set while a causal head is fed a piece at a time: what each layer carries over.
        valid_on_host: A copy of `valid`, which can be read without waiting for a GPU.
    """

    valid: Tensor | None = None
    present: list[Tensor | None] = field(default_factory=list)
    dropout_masks: DropoutMasks | None = None
    memory: dict[nn.Module, Any] | None = None
    valid_on_host: Tensor | None = None

    def masked(self, x: Tensor) -> Tensor:
        """Zero the padding, so that it looks to a convolution like the end of the recording."""
        return x if self.valid is None else x * self.valid.to(x.dtype)

    def mean(self, x: Tensor) -> Tensor:
        """Average (T, B, C) over each recording's real steps, to (1, B, C)."""
        if self.valid is None:
            return x.mean(dim=0, keepdim=True)
        return (x * self.valid).sum(dim=0, keepdim=True) / self.valid.sum(dim=0)

    def where_present(self, modality: int, x: Tensor) -> Tensor:
        """Zero the steps that a modality does not cover."""
        present = self.present[modality]
        return x if present is None else x * present.to(x.dtype)

    def dropped(self, x: Tensor, rate: float) -> Tensor:
        """Apply dropout while training."""
        return x * self.dropout_masks.mask(x, rate) if self.dropout_masks and rate else x

    def kept(self, like: Tensor, rate: float) -> Tensor | None:
        """Return dropout and padding as one factor for the T × B rows of `like`; None if it is all ones."""
        if self.dropout_masks and rate:
            return self.masked(self.dropout_masks.mask(like, rate)).flatten(0, 1)
        return None if self.valid is None else self.valid.flatten(0, 1).to(like.dtype)

    @functools.cached_property
    def real(self) -> Tensor | None:
        """The numbers of the T × B rows that are not padding. None if all are real."""
        if self.valid is None:
            return None
        flags = self.valid if self.valid_on_host is None else self.valid_on_host
        return upload(flags.flatten().nonzero()[:, 0], self.valid.device)

    def padded(self, owner: nn.Module, x: Tensor, before: int, after: int) -> Tensor:
        """Extend `x` in time with zeros; or, before it, with what `owner` saw in the previous piece."""
        if self.memory is None or not before:
            return nn.functional.pad(x, (0, 0, 0, 0, before, after))
        whole = torch.cat([self.memory.get(owner, x.new_zeros(before, *x.shape[1:])), x])
        self.memory[owner] = whole[-before:]
        return whole

"""Keeps windows in memory between epochs, up to a limit."""

import torch
from torch import Tensor

from kinesic.train.heads.windows import Window

# The C library gives a block of this size pages of its own. Windows that lay among training's temporary
# arrays would pin the free space between them, which can double the memory that they take.
BLOCK_BYTES = 1 << 26
# What the object of a tensor takes, and the multiple of bytes at which its values start.
TENSOR_BYTES, ALIGNMENT = 1000, 64


class WindowCache:
    """Keeps the first windows that fit. Every epoch reads them all, so evicting one would gain nothing."""

    def __init__(self, megabytes: int) -> None:
        self._room, self._free = megabytes << 20, torch.empty(0, dtype=torch.uint8)

    def keep(self, window: Window) -> Window | None:
        """Return a copy of a window to keep, or None if there is no room for it."""
        size = sum(TENSOR_BYTES + x.nbytes for x in (*window.values, window.present) if x is not None)
        if size > self._room:
            return None
        self._room -= size
        return self.copy(window)

    def copy(self, window: Window) -> Window:
        """Copy a window whatever the limit. The system gets the memory back when all copies are gone."""
        return Window([x if x is None else self._copy(x) for x in window.values], self._copy(window.present))

    def _copy(self, x: Tensor) -> Tensor:
        if x.nbytes > len(self._free):
            self._free = torch.empty(max(x.nbytes, BLOCK_BYTES), dtype=torch.uint8)
        place, self._free = self._free[: x.nbytes], self._free[x.nbytes + -x.nbytes % ALIGNMENT :]
        return place.view(x.dtype).view(x.shape).copy_(x)

"""Keeps windows in memory between epochs, up to a limit."""

import torch
from torch import Tensor

from kinesic.train.heads.windows import Window

# Windows are packed into blocks of this size, which `malloc` maps apart from its heap. In the heap, among
# training's temporary arrays, they would fragment it and take up to twice the memory.
BLOCK_BYTES = 1 << 26
# The overhead of one tensor object, and the alignment of its values, in bytes.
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
        """Copy a window into a block, ignoring the limit. A block is freed when its last copy is."""
        values = [x if x is None else self.packed(x) for x in window.values]
        return Window(values, self.packed(window.present))

    def packed(self, x: Tensor) -> Tensor:
        """Copy one tensor into a block."""
        if x.nbytes > len(self._free):
            self._free = torch.empty(max(x.nbytes, BLOCK_BYTES), dtype=torch.uint8)
        place, self._free = self._free[: x.nbytes], self._free[x.nbytes + -x.nbytes % ALIGNMENT :]
        return place.view(x.dtype).view(x.shape).copy_(x)

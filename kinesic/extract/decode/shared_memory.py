"""Memory through which a decoder process hands pictures to its parent.

`multiprocessing.shared_memory` does not suit: it lives in /dev/shm, which containers cap at 64 MB, and
outlives a killed process. This memory has no name in any file system, and goes with its last user.
"""

import functools
import math
import mmap
import os
import sys
import tempfile
import uuid

import numpy as np

# Only the pages that are written take up memory.
BUFFER_BYTES = 1 << 26


class SharedBuffer:
    """Room for one chunk of pictures.

    Args:
        handle: In a child, the handle of the parent's buffer. By default, a new buffer is made.

    Attributes:
        descriptors: The file descriptors that the child must inherit.
    """

    def __init__(self, handle: str | None = None) -> None:
        self.handle = handle or _new_handle()
        self.descriptors = () if sys.platform == "win32" else (int(self.handle),)

    def array(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return the start of the buffer as uint8."""
        return np.frombuffer(self._memory, np.uint8, math.prod(shape)).reshape(shape)

    @functools.cached_property
    def _memory(self) -> mmap.mmap:
        if sys.platform == "win32":
            return mmap.mmap(-1, BUFFER_BYTES, tagname=self.handle)
        os.ftruncate(int(self.handle), BUFFER_BYTES)
        return mmap.mmap(int(self.handle), BUFFER_BYTES)

    def close(self) -> None:
        vars(self).pop("_memory", None)  # It is unmapped with the last array that views it.
        for descriptor in self.descriptors:
            os.close(descriptor)


def _new_handle() -> str:
    if sys.platform == "win32":
        return uuid.uuid4().hex
    if hasattr(os, "memfd_create"):
        return str(os.memfd_create("kinesic"))
    with tempfile.TemporaryFile() as file:
        return str(os.dup(file.fileno()))

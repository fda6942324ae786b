"""What extraction needs of a loaded encoder, whichever library runs it."""

from typing import Protocol

import numpy as np

from kinesic.errors import KinesicError
from kinesic.extract.jobs import InputSpec
from kinesic.extract.pooling import ChangePooling


class ConversionError(KinesicError):
    """An encoder that OpenVINO cannot run."""


class Runtime(Protocol):
    """An encoder on one device. Any number of threads may call it at once.

    Every batch is padded to one size, so a picture's row does not depend on where its chunk began.

    Attributes:
        device: As torch names it.
        description: The library and the number format, for the log.
    """

    input_spec: InputSpec
    device: str
    description: str

    def encode(self, pictures: np.ndarray, changes: ChangePooling | None = None) -> np.ndarray:
        """Turn (n, height, width, 3) uint8 RGB into (n, width) float32, pooled by `changes` if given."""

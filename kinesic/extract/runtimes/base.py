"""What extraction needs of a loaded encoder, whichever library runs it."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from kinesic.errors import KinesicError
from kinesic.extract.pooling import ChangePooling
from kinesic.models.encoders.sources import input_shape


@dataclass(frozen=True, slots=True)
class InputSpec:
    """How an encoder wants its pictures.

    Attributes:
        size: The side of its input.
        chunk_size: Pictures at a time.
        resizes: It resizes them itself, as a GPU does at next to no cost.
        window: The frames that it sees for one row.
    """

    size: int
    chunk_size: int = 8
    resizes: bool = False
    window: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return input_shape(self.size, self.window)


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
        """Turn (n, *input_spec.shape) uint8 RGB into (n, width) float32, pooled by `changes` if given."""

"""How a convolution is rounded to 8 bits. This file imports no torch, as OpenVINO needs it too."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Int8Grid:
    """The 256 levels of a convolution's input, one of which is zero."""

    low: float
    high: float

    @classmethod
    def of(cls, least: float, greatest: float) -> "Int8Grid":
        """Return the levels that cover a measured range."""
        reach = max(-least, greatest, 1e-6)
        return cls(-reach * 128 / 127 if least < 0 else 0.0, reach)

    @property
    def step(self) -> float:
        return (self.high - self.low) / 255

    def rounded_weights(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (out, in, height, width) weights as int8, and the scale of each output channel."""
        # Without VNNI, products are summed in pairs into 16 bits. A signed input is shifted up by 128,
        # and would overflow them with weights of all 8 bits.
        steps = 63 if self.low < 0 else 127
        scale = np.maximum(abs(weights).max(axis=(1, 2, 3), keepdims=True), 1e-12) / np.float32(steps)
        return np.round(weights / scale).astype(np.int8), scale

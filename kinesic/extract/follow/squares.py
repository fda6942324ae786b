"""Square crops, which may reach beyond the frame. A place is a complex number, x + iy, in pixels."""

from typing import NamedTuple

import cv2
import numpy as np


class Square(NamedTuple):
    """An upright square."""

    centre: complex
    side: float

    @classmethod
    def around(cls, places: np.ndarray, margin: float = 1.0) -> "Square":
        """Return the smallest square that holds some places, with its side multiplied by `margin`."""
        low, high = (complex(end(places.real), end(places.imag)) for end in (np.min, np.max))
        return cls((low + high) / 2, margin * max((high - low).real, (high - low).imag))

    @property
    def corners(self) -> np.ndarray:
        return self.centre + self.side * (0.5 + 0.5j) * np.array([-1, 1])

    def holds(self, places: np.ndarray) -> bool:
        offsets = places - self.centre
        return bool((np.maximum(abs(offsets.real), abs(offsets.imag)) <= self.side / 2).all())

    def cut(self, picture: np.ndarray, size: int) -> np.ndarray:
        """Crop a picture, padding with black, and halve the crop until it is under four times `size`."""
        side, (height, width) = max(1, round(self.side)), picture.shape[:2]
        left, top = round(self.centre.real - side / 2), round(self.centre.imag - side / 2)
        left, top = min(max(left, 1 - side), width - 1), min(max(top, 1 - side), height - 1)
        part = picture[max(top, 0) : top + side, max(left, 0) : left + side]
        left, top = max(-left, 0), max(-top, 0)  # From here on, these are the widths of the black border.
        while side >= 4 * size:
            part = cv2.resize(part, [max(1, each // 2) for each in part.shape[1::-1]])
            side, left, top = (side + 1) // 2, left // 2, top // 2
        right, bottom = max(0, side - left - part.shape[1]), max(0, side - top - part.shape[0])
        return cv2.copyMakeBorder(part, top, bottom, left, right, cv2.BORDER_CONSTANT)

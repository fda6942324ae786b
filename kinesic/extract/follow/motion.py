"""Finds the part of a frame in which things move."""

import cv2
import numpy as np

from kinesic.extract.follow.squares import Square

THUMBNAIL_SIDE, CHANGE_LEVELS = 80, 12
# A crop's side, as a share of the frame's longer side. Above `MAX_SIDE`, cropping gains too little.
MIN_SIDE, MAX_SIDE = 0.4, 0.75
MARGIN = 1.15
NOWHERE = np.empty(0, complex)


class Thumbnail:
    """A frame in grey, and so small that a camera's noise averages out."""

    def __init__(self, picture: np.ndarray) -> None:
        self._scale = max(1.0, max(picture.shape[:2]) / THUMBNAIL_SIDE)
        size = np.maximum(1, np.round(np.array(picture.shape[1::-1]) / self._scale)).astype(int)
        grey = cv2.cvtColor(cv2.resize(picture, (4 * size).tolist()), cv2.COLOR_BGR2GRAY)
        self._grey = cv2.resize(grey, size.tolist(), interpolation=cv2.INTER_AREA)

    def changes_since(self, before: "Thumbnail") -> np.ndarray:
        """Return two corners of the box around all that differs, or none."""
        if before._grey.shape != self._grey.shape:
            return NOWHERE
        changed = cv2.absdiff(self._grey, before._grey) > CHANGE_LEVELS
        left, top, width, height = cv2.boundingRect(changed.view(np.uint8))
        corners = np.array([complex(left, top), complex(left + width, top + height)])
        return self._scale * corners if width else NOWHERE


def square_of_motion(places: np.ndarray, picture: np.ndarray) -> Square | None:
    """Return a crop around the places where things move, or None if there are none or they lie far apart."""
    height, width = picture.shape[:2]
    if not len(places) or (around := Square.around(places, MARGIN)).side > MAX_SIDE * max(height, width):
        return None
    side = max(around.side, MIN_SIDE * max(height, width))
    x, y = (
        np.clip(middle, side / 2, length - side / 2) if side < length else length / 2
        for middle, length in ((around.centre.real, width), (around.centre.imag, height))
    )
    return Square(complex(x, y), side)

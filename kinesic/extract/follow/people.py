"""Frames a person from their body's landmarks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kinesic.extract.follow.squares import Square

MIN_CONFIDENCE, MARGIN = 0.5, 1.25
# A crop's side in shoulder widths, which leaves room for outstretched arms.
SHOULDERS = 4.0
# As a multiple of the frame's longer side. A larger crop would be mostly black.
MAX_SIDE = 1.25
# How far a crop may be from the ideal one, as a share of its side, and as the logarithm of their ratio.
MAX_SHIFT, MAX_ZOOM = 0.15, 0.3


class Sighting(NamedTuple):
    """The points of a body that are in view, and the ideal crop for them."""

    places: np.ndarray
    square: Square

    @classmethod
    def of(cls, points: np.ndarray, confidence: np.ndarray, frame: np.ndarray) -> "Sighting":
        """Frame a body's 33 points."""
        neck, hips, (height, width) = points[[11, 12]].mean(), points[[23, 24]].mean(), frame.shape[:2]
        inside = (abs(points.real - width / 2) <= width / 2) & (abs(points.imag - height / 2) <= height / 2)
        places = np.r_[neck, points[inside & (confidence >= MIN_CONFIDENCE)]]
        # From the side, the shoulders are one behind the other.
        shoulders = max(abs(points[11] - points[12]), 0.6 * abs(hips - neck))
        usual = Square(neck + 0.2 * (hips - neck), SHOULDERS * shoulders)
        middle = Square.around(places).centre
        centre, side = Square.around(np.r_[usual.corners, middle + MARGIN * (places - middle)])
        return cls(places, Square(centre, min(side, MAX_SIDE * max(height, width))))

    def suits(self, crop: Square) -> bool:
        near = abs(crop.centre - self.square.centre) < MAX_SHIFT * crop.side
        return near and abs(np.log(crop.side / self.square.side)) < MAX_ZOOM and crop.holds(self.places)


def steady_square(sightings: Sequence[Sighting]) -> Square:
    """Return one crop for several moments: their typical one, widened until it holds all their points."""
    centres, sides = (np.array(each) for each in zip(*(each.square for each in sightings), strict=True))
    typical = Square(complex(np.median(centres.real), np.median(centres.imag)), float(np.median(sides)))
    return Square.around(np.concatenate([typical.corners, *(each.places for each in sightings)]))

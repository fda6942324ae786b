"""Frames a person from their landmarks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kinesic.extract.follow.squares import Square

MIN_CONFIDENCE = 0.5
# A crop's side in shoulder widths, which leaves room for outstretched arms; and in palms, for hands alone.
SHOULDERS, PALMS = 4.0, 5.0
MARGIN = 1.25
# In the frame's longer sides. A larger crop would be mostly black.
MAX_SIDE = 1.25


class Sighting(NamedTuple):
    """Where a person's points are in one frame, and the crop that would suit them.

    Attributes:
        slack: How far a crop may be from that one, as a share of its side. Hands move as they gesture.
    """

    places: np.ndarray
    square: Square
    slack: float

    def suits(self, crop: Square) -> bool:
        near = abs(crop.centre - self.square.centre) < self.slack * crop.side
        return near and abs(np.log(crop.side / self.square.side)) < 2 * self.slack and crop.holds(self.places)


def sighting_of(points: np.ndarray, picture: np.ndarray) -> Sighting | None:
    """Frame (75, 3) landmarks, which are in pixels."""
    places, sure = points[:, 0] + 1j * points[:, 1].astype(float), points[:, 2] >= MIN_CONFIDENCE
    whole = Square.whole(picture)
    sure &= (
        (places.real >= 0)
        & (places.real <= picture.shape[1])
        & (places.imag >= 0)
        & (places.imag <= picture.shape[0])
    )
    if not sure.any():
        return None
    if points[:33, 2].any():
        neck, hips = places[[11, 12]].mean(), places[[23, 24]].mean()
        # From the side, the shoulders are one behind the other.
        width = max(abs(places[11] - places[12]), 0.6 * abs(hips - neck))
        usual, slack = Square(neck + 0.2 * (hips - neck), SHOULDERS * width), 0.15
    else:
        hands = [
            hand for hand, found in zip(places[33:].reshape(2, 21), points[[33, 54], 2], strict=True) if found
        ]
        palm = max(abs(hand[[5, 9, 17]] - hand[0]).max() for hand in hands)
        usual, slack = Square(Square.around(places[sure]).centre, PALMS * palm), 0.3
    square = Square.around(np.r_[usual.corners, _spread(places[sure], MARGIN)])
    return Sighting(places[sure], square._replace(side=min(square.side, MAX_SIDE * whole.side)), slack)


def _spread(places: np.ndarray, margin: float) -> np.ndarray:
    centre = Square.around(places).centre
    return centre + margin * (places - centre)


def steady_square(sightings: Sequence[Sighting]) -> Square:
    """Return one crop for several moments: their typical one, widened until it holds all their points."""
    centres, sides = (np.array(each) for each in zip(*(each.square for each in sightings), strict=True))
    typical = Square(complex(np.median(centres.real), np.median(centres.imag)), float(np.median(sides)))
    return Square.around(np.concatenate([typical.corners, *(each.places for each in sightings)]))

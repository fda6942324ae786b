"""Moves points by optical flow while little changes, so that the network need not run on every frame."""

from typing import NamedTuple

import cv2
import numpy as np

from kinesic.extract.landmarks.networks import BodyPart, Region

MAX_AGE_SECONDS = 1.0
FLOW_OPTIONS = {
    "winSize": (11, 11),
    "maxLevel": 1,
    "criteria": (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 0.05),
}
# A pixel has changed if it differs by this many grey levels, and a region if this share of its pixels has.
CHANGE_LEVELS, CHANGE_SHARE = 16, 0.03


class Tolerance(NamedTuple):
    """How far optical flow is trusted.

    Attributes:
        size: The side in pixels at which a region is looked at.
        shift: How many of those pixels a point may move.
        error: The mean difference in grey levels that may remain around a point.
    """

    size: int
    shift: float
    error: float


class Keyframe:
    """A region as it looked when a network last ran on it."""

    def __init__(self, frame: np.ndarray, region: Region, tolerance: Tolerance, fps: float) -> None:
        self.region, self._tolerance, self._samples_left = region, tolerance, MAX_AGE_SECONDS * fps
        self._picture = self._look(frame)

    def is_still(self, frame: np.ndarray) -> bool:
        """Tell whether the next frame looks the same here."""
        self._samples_left -= 1
        change = cv2.absdiff(self._look(frame), self._picture)
        return bool(self._samples_left >= 1 and (change > CHANGE_LEVELS).mean() < CHANGE_SHARE)

    def carry(self, found: BodyPart, frame: np.ndarray) -> BodyPart | None:
        """Move points into the next frame by Lucas-Kanade flow, or return None if the network must run."""
        self._samples_left -= 1
        size, max_shift, max_error = self._tolerance
        x, y = found.points.real, found.points.imag
        inside = (x >= 0) & (x < frame.shape[1]) & (y >= 0) & (y < len(frame))
        if self._samples_left < 1 or not inside.any():
            return None
        places = (size * self.region.from_frame(found.points[inside, None])).astype(np.complex64)
        moved, status, errors = cv2.calcOpticalFlowPyrLK(  # type: ignore[call-overload]
            self._picture, self._look(frame), places.view(np.float32), None, **FLOW_OPTIONS
        )
        followed = status > 0  # A point on a plain surface is not, and stays where it is.
        shifts = np.where(followed, moved.view(np.complex64) - places, 0)[:, 0]
        if not followed.any() or errors[followed].max() > max_error or abs(shifts).max() > max_shift:
            return None
        points = found.points.copy()
        points[inside] += shifts * 1j * self.region.up / size
        return found._replace(points=points)

    def _look(self, frame: np.ndarray) -> np.ndarray:
        return cv2.cvtColor(self.region.cut(frame, self._tolerance.size), cv2.COLOR_RGB2GRAY)

"""Draws hand masks from landmarks, for pix2pix. Decoding processes import this file, so it needs no torch."""

import cv2
import numpy as np

from kinesic.data.skeleton import HAND_LINES, MIN_CONFIDENCE
from kinesic.extract.views import Landmarks, resize

# The wrist, the base of the thumb, and the four knuckles.
PALM = [0, 1, 2, 5, 9, 13, 17]
# As a share of the palm's longest side.
FINGER_WIDTH = 0.28


class HandMask(Landmarks):
    """White where the landmarks put a palm or a finger, and black elsewhere."""

    def __call__(self, picture: np.ndarray) -> np.ndarray:
        frame = cv2.cvtColor(self.cropped(picture), cv2.COLOR_BGR2RGB)
        mask = np.zeros(frame.shape[:2], np.uint8)
        for hand in self._tracker(frame)[33:].reshape(2, 21, 3):
            if hand[:, 2].min() >= MIN_CONFIDENCE:
                self._found, points = True, hand[:, :2].round().astype(np.int32)
                width = max(1, round(FINGER_WIDTH * max(cv2.minAreaRect(points[PALM])[1])))
                cv2.fillConvexPoly(mask, cv2.convexHull(points[PALM]), [255])
                cv2.polylines(mask, [points[line] for line in HAND_LINES], False, [255], width)
        return cv2.cvtColor(resize(mask, self.size), cv2.COLOR_GRAY2RGB)

    def remarks(self) -> list[str]:
        return [] if self._found else ["no hand is found in it, so its masks are blank"]

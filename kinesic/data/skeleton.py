"""The 75 points of the landmarks view, in MediaPipe's order, and how they are drawn."""

import itertools

import cv2
import numpy as np

BODY_LINES = [
    [8, 6, 5, 4, 0, 1, 2, 3, 7],
    [9, 10],
    [15, 13, 11, 12, 14, 16],
    [11, 23, 24, 12],
    [23, 25, 27, 29, 31, 27],
    [24, 26, 28, 30, 32, 28],
]
HAND_LINES = [[0, 5, 9, 13, 17, 0], [0, 1, 2, 3, 4], *([*range(base, base + 4)] for base in (5, 9, 13, 17))]
# Each part's first point, lines and RGB colour: the body, the left hand and the right hand.
PARTS = (0, BODY_LINES, (255, 255, 255)), (33, HAND_LINES, (255, 160, 0)), (54, HAND_LINES, (0, 200, 255))
MIN_CONFIDENCE = 0.5
_LIMBS = "shoulder elbow wrist pinky index thumb hip knee ankle heel foot_index"
_FINGERS = "index_finger", "middle_finger", "ring_finger", "pinky"
_HAND = ["wrist", *(f"thumb_{joint}" for joint in ("cmc", "mcp", "ip", "tip"))]
_HAND += [f"{finger}_{joint}" for finger in _FINGERS for joint in ("mcp", "pip", "dip", "tip")]
POINT_NAMES = (
    "nose",
    *(f"{side}_eye{part}" for side in ("left", "right") for part in ("_inner", "", "_outer")),
    *("left_ear", "right_ear", "mouth_left", "mouth_right"),
    *(f"{side}_{part}" for part in _LIMBS.split() for side in ("left", "right")),
    *(f"{side}_hand_{point}" for side in ("left", "right") for point in _HAND),
)
# Each point's counterpart on the other side.
MIRRORED = [0, 4, 5, 6, 1, 2, 3, *(point + 2 * (point % 2) - 1 for point in range(7, 33))]
MIRRORED += [*range(54, 75), *range(33, 54)]


def with_skeleton(picture: np.ndarray, row: np.ndarray) -> np.ndarray:
    """Return a copy of an RGB picture of the whole frame, with a row's confident points joined up on it."""
    drawn, points = picture.copy(), np.nan_to_num(row.astype(float)).reshape(-1, 3)
    places = (points[:, :2] * picture.shape[1::-1]).round().astype(int).tolist()
    width = max(1, min(picture.shape[:2]) // 200)
    for first, lines, colour in PARTS:
        bones = [[first + a, first + b] for line in lines for a, b in itertools.pairwise(line)]
        for ink, thickness in ((0, 0, 0), width + 1), (colour, width):
            for a, b in bones:
                if points[[a, b], 2].min() >= MIN_CONFIDENCE:
                    cv2.line(drawn, places[a], places[b], ink, thickness, cv2.LINE_AA)
    return drawn

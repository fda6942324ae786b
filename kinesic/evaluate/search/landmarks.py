"""Describes what the hands do, in terms that hold across people, cameras and rooms."""

import numpy as np

from kinesic.data.store import Store
from kinesic.data.types import runs_of
from kinesic.evaluate.search.steps import MAX_LOST_SECONDS, Steps

SHOULDERS = [11, 12]
# For each side: the body's wrist, little finger and index finger; and the hand's wrist, knuckles and tips.
POINTS = np.array([
    [*range(wrist, wrist + 6, 2), *(hand + np.array([0, 2, 5, 9, 13, 17, 4, 8, 12, 16, 20]))]
    for wrist, hand in ((15, 33), (16, 54))
])  # fmt: skip
# Positions are complex numbers, outward + downward × i, in shoulder widths from between the shoulders. These
# are where a hand rests, how far above that it is wholly raised, and the weight of a visible hand at rest.
REST, RAISED, RESTING_WEIGHT = 0.6 + 1.2j, 0.5, 0.25
# People differ more in how far out they sign than in how high.
OUTWARD_WEIGHT, VELOCITY_WEIGHT, PALM_WEIGHT, FINGER_WEIGHT = 0.5, 0.2, 0.5, 0.7
# A hand's usual distances, in palms, from the wrist to each tip, from tip to tip, and from the thumb to the
# further tips. A hand that is not found gets these, and so is not like any one shape.
USUAL_DISTANCES = np.repeat(np.array([1.1, 0.4, 0.6], np.float32), [5, 4, 3])
# In shoulder widths a second.
MIN_SPEED = 0.5
# Hands that are raised for longer than this may be at rest, as on a desk, so then only movement counts.
MAX_RAISED_SECONDS = 10.0
HAND_WIDTH = 30


def fill_landmarks(values: np.ndarray, store: Store, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
    """Fill `values` with each hand's place, velocity and shape. Return which steps are present, and active.

    Both hands are described as left hands, so that mirroring only swaps them.
    """
    count = len(values)
    values, present = values.reshape(count, 2, HAND_WIDTH), np.zeros(count, bool)
    places, weights = np.zeros((count, 2), np.complex64), np.zeros((count, 2), np.float32)
    tips, seen = np.zeros_like(places), np.zeros((count, 2), bool)
    aspects = np.array([store.extent(id).aspect if id in store else 1 for id in steps.ids], np.float32)
    columns = 3 * np.r_[SHOULDERS, POINTS.ravel()] + np.arange(3)[:, None]
    for numbers, rows in steps.read(store, columns.ravel()):
        x, y, confidence = np.ascontiguousarray(rows.T).reshape(3, -1, len(rows))
        points = x * aspects[steps.owners[numbers]] + 1j * y
        span = abs(points[0] - points[1])
        body = (confidence[:2] > 0).all(axis=0) & (span > 0)
        # Where only hands are in view, the frame stands in for the body, and they count as raised.
        origin = np.where(body, points[:2].mean(axis=0), aspects[steps.owners[numbers]] / 2 + 0.25j)
        points = ((points[2:] - origin) * (1 / np.where(body, span, 0.5))).reshape(2, -1, len(rows))
        points[1] = -points[1].conj()
        for side, (own, found) in enumerate(zip(points, confidence[[5, 19]] > 0, strict=True)):
            nearest, found = steps.nearest(numbers, found)
            hand = own[3:, nearest]
            place = np.where(body, own[:3].mean(axis=0), np.where(found, hand[0], REST)) - REST
            raised = np.where(body, np.clip(-place.imag / RAISED, 0, 1), found)
            weights[numbers, side] = weight = np.maximum(raised, np.float32(RESTING_WEIGHT) * found)
            places[numbers, side], seen[numbers, side] = place, found
            tips[numbers, side] = hand[7:].mean(axis=0)
            values[numbers, side, 4:] = (_shape(hand) * (weight * found)).T
        present[numbers] = True
    velocities = steps.velocities(places, present) * weights
    speeds = abs(velocities)
    velocities *= VELOCITY_WEIGHT / np.sqrt(speeds + MIN_SPEED)
    values[..., 0], values[..., 1] = OUTWARD_WEIGHT * weights * places.real, weights * places.imag
    values[..., 2], values[..., 3] = velocities.real, velocities.imag
    moving = (np.maximum(speeds, abs(steps.velocities(tips, seen)) * weights) > MIN_SPEED).any(axis=1)
    lifted = weights.max(axis=1) > 0.5
    lengths = np.diff(runs_of(lifted), axis=0)[0]
    held = lifted & np.repeat(lengths <= MAX_RAISED_SECONDS * steps.rate, lengths)
    return steps.bridged(present, MAX_LOST_SECONDS), moving | held


def _shape(hand: np.ndarray) -> np.ndarray:
    """Turn (11, steps) complex points into where the palm and fingers point, and how the hand is opened."""
    hand = hand[1:] - hand[0]
    size = np.sqrt((abs(hand[1:5]) ** 2).mean(axis=0) + abs(hand[1] - hand[4]) ** 2)
    knuckles, tips = np.split(hand * (1 / np.maximum(size, 1e-6)), 2)
    palm = np.stack([knuckles[2], knuckles[1] - knuckles[4]])
    directions = np.concatenate([PALM_WEIGHT * palm, FINGER_WEIGHT * (tips - knuckles)])
    lengths = abs(np.concatenate([tips, np.diff(tips, axis=0), tips[2:] - tips[0]]))
    return np.concatenate([directions.real, directions.imag, lengths - USUAL_DISTANCES[:, None]])

"""Follows hands, either at a body's wrists or alone."""

import numpy as np

from kinesic.extract.landmarks.keyframe import Keyframe, Tolerance
from kinesic.extract.landmarks.networks import (
    BodyPart,
    Region,
    detect_hands,
    find_hand,
    rough_hand_region,
    sharpened_hand_region,
)
from kinesic.extract.landmarks.search import Backoff, close_regions, search_regions

MIN_WRIST_CONFIDENCE = 0.1
# At a wrist, a doubtful hand is still likely to be one. Its confidence shows the doubt.
MIN_ATTACHED_SCORE = 0.2
# A new hand with no body needs this score in a second pass, since tools and folds of cloth pass the first.
MIN_NEW_SCORE = 0.85
MAX_PALMS = 3
# The side of the square in which a second hand is sought, as a multiple of the first hand's region.
PAIR_SIDE = 3.0
# The wrist, and the knuckles of the little and index fingers, which the body has too.
PALM = [0, 17, 5]
# As shares of a hand's region: how far it may be outside the frame, and from where the body has it.
MAX_OUTSIDE, MAX_APART = 0.1, 0.17
TOLERANCE = Tolerance(size=64, shift=3, error=10)

Hands = list[BodyPart | None]


class AttachedHand:
    """Follows the hand at one of a body's wrists.

    Args:
        points: The body's wrist, little finger and index finger on that side.
    """

    def __init__(self, points: list[int], fps: float) -> None:
        self._points, self._fps = points, fps
        self._hand: BodyPart | None = None
        self._keyframe: Keyframe | None = None

    def __call__(self, frame: np.ndarray, body: BodyPart | None) -> BodyPart | None:
        if not body or body.confidence[self._points[0]] < MIN_WRIST_CONFIDENCE:
            self._hand = self._keyframe = None
            return None
        last, keyframe, palm = self._hand, self._keyframe, body.points[self._points]
        if keyframe and abs(palm.mean() - keyframe.region.centre) < abs(keyframe.region.up) / 2:
            if last and (carried := keyframe.carry(last, frame)):
                return carried
            if not last and keyframe.is_still(frame):
                return None
        # The hand's own last region is the more exact, for as long as the body agrees with it.
        if last and abs(last.points[PALM].mean() - palm.mean()) < MAX_APART * abs(last.region.up):
            region, settled = last.region, True
        else:
            region, settled = rough_hand_region(*palm), False
            if _in_view(region, frame):
                region = sharpened_hand_region(frame, region)
        self._hand = (
            find_hand(frame, region, min_score=MIN_ATTACHED_SCORE) if _in_view(region, frame) else None
        )
        self._keyframe = Keyframe(frame, region, TOLERANCE, self._fps) if settled or not self._hand else None
        return self._hand


def _in_view(region: Region, frame: np.ndarray) -> bool:
    x, y, (height, width) = region.centre.real, region.centre.imag, frame.shape[:2]
    return bool(max(-x, -y, x - width, y - height) < MAX_OUTSIDE * abs(region.up))


class LoneHands:
    """Follows up to two hands with no body in view, and keeps each on its side."""

    def __init__(self, fps: float) -> None:
        self._hands: Hands = [None, None]
        self._last: Hands = [None, None]
        self._search = Backoff(fps, 0.25)

    def __call__(self, frame: np.ndarray) -> Hands:
        followed = sorted((hand.region for hand in self._hands if hand), key=lambda each: -abs(each.up))
        found = _with_hands_in(frame, followed, [], new=False)
        if len(found) < len(followed):
            self._search.reset()
        if len(found) < 2 and self._search.due():
            before = [last.region for last in self._last if last and last.region not in followed]
            found = _with_hands_in(frame, before, found, new=True)
            for closely in False, True:
                regions = _close_regions(frame, found) if closely else search_regions(frame)
                if len(found) < 2 and regions:
                    found = _with_hands_in(frame, detect_hands(frame, regions)[:MAX_PALMS], found, new=True)
        padded: Hands = [*found, None, None][:2]
        self._hands = min(padded, padded[::-1], key=self._cost)
        self._last = [hand or last for hand, last in zip(self._hands, self._last, strict=True)]
        return self._hands

    def _cost(self, hands: Hands) -> float:
        """Say how badly hands fit the left and right sides: by their shapes, and by where each side was."""
        cost = 0.0
        for side, (hand, last) in enumerate(zip(hands, self._last, strict=True)):
            if hand:
                leap = abs(hand.points.mean() - last.points.mean()) / abs(hand.region.up) if last else None
                cost += 0.25 * abs(hand.handedness - side) + (2 if leap is None else min(1.5, leap))
        return cost


def _close_regions(frame: np.ndarray, found: list[BodyPart]) -> list[Region]:
    """Return where to look for small hands. A second one is near the first, and of its size."""
    if not found:
        return close_regions(frame)
    side = PAIR_SIDE * abs(found[0].region.up)
    return [Region(found[0].region.centre, -1j * side)] if side < min(frame.shape[:2]) else []


def _with_hands_in(
    frame: np.ndarray, regions: list[Region], found: list[BodyPart], *, new: bool
) -> list[BodyPart]:
    """Return the hands that were found and others in the regions, up to two in all."""
    for region in regions:
        if len(found) < 2 and not any(_same_place(region, each.region) for each in found):
            hand = find_hand(frame, region)
            if hand and new:
                hand = find_hand(frame, hand.region, min_score=MIN_NEW_SCORE)
            if hand and not any(_same_hand(hand, each) for each in found):
                found = [*found, hand]
    return found


def _same_place(one: Region, other: Region) -> bool:
    return abs(one.centre - other.centre) < 0.15 * abs(other.up)


def _same_hand(one: BodyPart, other: BodyPart) -> bool:
    """Tell whether one lies on the other. The network can take a hand's fingers for a smaller hand."""
    distances = abs(one.points[:, None] - other.points)
    apart = min(distances.min(axis=0).mean(), distances.min(axis=1).mean())
    return bool(apart < 0.08 * max(abs(one.region.up), abs(other.region.up)))

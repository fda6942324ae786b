"""Follows one person, or else hands alone, through a stream's frames. Detectors run only to find the lost."""

import itertools
import math

import cv2
import numpy as np

from kinesic.extract.landmarks.networks import (
    Detection,
    Landmarks,
    Region,
    body_region,
    detect_faces,
    detect_hands,
    find_body,
    find_hand,
    hand_region,
)

NOSE, SHOULDERS = 0, [11, 12]
# The body's wrist, little finger and index finger, on its left and on its right.
HAND_POINTS = [15, 17, 19], [16, 18, 20]
MIN_WRIST_CONFIDENCE = 0.1
MAX_WAIT_SECONDS = 2.0
# A pixel has changed if it differs by this many levels, and a region if this share of its pixels has.
CHANGE_LEVELS = 16
HAND_CHANGE, BODY_CHANGE = 0.0, 0.0

Hands = list[Landmarks | None]


class Backoff:
    """Spaces out a search that keeps failing: each wait is a share of the time that it has failed for."""

    def __init__(self, fps: float, share: float) -> None:
        self._longest, self._share = MAX_WAIT_SECONDS * fps, share
        self.reset()

    def reset(self) -> None:
        self._samples, self._next = 0, 0.0

    def due(self) -> bool:
        """Count a sample in which something is missing, and tell whether to search it."""
        self._samples += 1
        if self._samples < self._next:
            return False
        self._next = self._samples + min(self._longest, int(self._share * self._samples))
        return True


def search_regions(frame: np.ndarray) -> list[Region]:
    """Return the whole frame and, if it is long, squares along it, in which people are larger."""
    height, width = frame.shape[:2]
    short, long, size = min(height, width), max(height, width), complex(width, height)
    count = min(5, math.ceil(1.4 * long / short)) if long > 1.5 * short else 0
    first = complex(short, short) / 2
    tiles = [Region(centre, -1j * short) for centre in np.linspace(first, size - first, count)]
    return [Region(size / 2, -1j * long), *tiles]


def is_still(frame: np.ndarray, before: np.ndarray, region: Region, share: float) -> bool:
    """Tell whether less than a share of a region has changed between two frames."""
    change = cv2.absdiff(region.cut(frame, 64), region.cut(before, 64))
    return bool((change > CHANGE_LEVELS).mean() < share)


class BodyTracker:
    """Follows one person. People are numbered from the left when first seen, and keep their numbers.

    Attributes:
        faces: Where each person was last seen.
    """

    def __init__(self, person: int | None, fps: float) -> None:
        self.faces: list[complex] = []
        self._number = person - 1 if person else None
        self._body: Landmarks | None = None
        self._seen, self._search = np.empty(0), Backoff(fps, 0.5)

    def __call__(self, frame: np.ndarray) -> Landmarks | None:
        if last := self._body:
            if is_still(frame, self._seen, last.region, BODY_CHANGE):
                return last
            self._body = find_body(frame, last.region)
            # A face that leaps is somebody else's.
            if self._body and abs(self._body.points[NOSE] - last.points[NOSE]) > abs(last.region.up) / 5:
                self._body = None
        if not self._body and self._search.due():
            self._body = self._find(frame)
        if self._body:
            assert self._number is not None
            self.faces[self._number], self._seen = self._body.points[NOSE], frame
            self._search.reset()
        return self._body

    def _find(self, frame: np.ndarray) -> Landmarks | None:
        """Find everybody, tell who is who by where they were, and return our person."""
        people: list[tuple[Detection, Landmarks]] = []
        for face in detect_faces(frame, search_regions(frame)):
            body = find_body(frame, body_region(*face.points[:2]))
            if not body or abs(body.points[NOSE] - face.centre) > face.side:
                continue
            if all(abs(body.points[NOSE] - other.points[NOSE]) > face.side / 2 for _, other in people):
                people.append((face, body))
        people.sort(key=lambda each: each[0].centre.real)
        noses = [body.points[NOSE] for _, body in people]
        pairs = itertools.product(range(len(self.faces)), range(len(people)))
        numbered: dict[int, int] = {}
        for number, found in sorted(pairs, key=lambda pair: abs(self.faces[pair[0]] - noses[pair[1]])):
            if number not in numbered and found not in numbered.values():
                numbered[number], self.faces[number] = found, noses[found]
        for found in sorted(set(range(len(people))) - set(numbered.values())):
            numbered[len(self.faces)] = found
            self.faces.append(noses[found])
        if self._number is None and people:
            self._number = max(range(len(people)), key=lambda n: people[n][0].score * people[n][0].side)
        return people[numbered[self._number]][1] if self._number in numbered else None


class AttachedHand:
    """Follows the hand at one of a body's wrists."""

    def __init__(self, points: list[int]) -> None:
        self._points = points
        self._hand: Landmarks | None = None
        self._seen: tuple[np.ndarray, Region] | None = None

    def __call__(self, frame: np.ndarray, body: Landmarks | None) -> Landmarks | None:
        if not body or body.confidence[self._points[0]] < MIN_WRIST_CONFIDENCE:
            self._hand = self._seen = None
            return None
        if self._seen:
            before, region = self._seen
            near = abs(body.points[self._points].mean() - region.centre) < abs(region.up) / 2
            if near and is_still(frame, before, region, HAND_CHANGE):
                return self._hand
        region = hand_region(frame, *body.points[self._points])
        if self._hand and _agrees(self._hand, region):
            region = self._hand.region
        height, width = frame.shape[:2]
        margin = abs(region.up) * OUT
        outside = max(
            -region.centre.real, -region.centre.imag, region.centre.real - width, region.centre.imag - height
        )
        self._hand = find_hand(frame, region) if outside < margin else None
        self._seen = frame, region
        return self._hand


OUT = 0.25


def _agrees(hand: Landmarks, region: Region) -> bool:
    """Tell whether a hand's last place still fits the region that the body suggests. It is the more exact."""
    turn = hand.region.up / region.up
    offsets = region.from_frame(np.append(hand.points, hand.region.centre)) - (0.5 + 0.5j)
    reach = np.maximum(abs(offsets.real), abs(offsets.imag))
    alike = abs(np.angle(turn, deg=True)) < 40 and abs(abs(turn) - 1) < 0.4
    return bool(alike and reach[-1] < 0.2 and reach.max() < 0.45)


class LoneHands:
    """Follows up to two hands with no body in view, and keeps each on its side."""

    def __init__(self, fps: float) -> None:
        self._hands: Hands = [None, None]
        self._last: Hands = [None, None]
        self._search = Backoff(fps, 0.25)

    def __call__(self, frame: np.ndarray) -> Hands:
        found: list[Landmarks] = []

        def look(region: Region) -> None:
            if len(found) < 2 and not any(_same_place(region, each.region) for each in found):
                hand = find_hand(frame, region)
                if hand and not any(_same_hand(hand, each) for each in found):
                    found.append(hand)

        tracked = [hand for hand in self._hands if hand]
        for hand in tracked:
            look(hand.region)
        if len(found) < len(tracked):
            self._search.reset()
        if len(found) < 2 and self._search.due():
            for region in detect_hands(frame, search_regions(frame))[:3]:
                look(region)
        padded: Hands = [*found, None, None][:2]
        self._hands = min(padded, padded[::-1], key=self._cost)
        self._last = [hand or last for hand, last in zip(self._hands, self._last, strict=True)]
        return self._hands

    def _cost(self, hands: Hands) -> float:
        """Say how badly hands fit the left and right sides: by their shapes, and by where each side was."""
        cost = 0.0
        for side, (hand, last) in enumerate(zip(hands, self._last, strict=True)):
            if hand:
                cost += 0.25 * abs(hand.rightness - side)
                cost += (
                    min(1.5, abs(hand.points.mean() - last.points.mean()) / abs(hand.region.up))
                    if last
                    else 2
                )
        return cost


def _same_place(one: Region, other: Region) -> bool:
    return abs(one.centre - other.centre) < 0.15 * abs(other.up)


def _same_hand(one: Landmarks, other: Landmarks) -> bool:
    return abs(one.points - other.points).mean() < 0.15 * abs(other.region.up)


class Tracker:
    """Is shown a stream's frames in order, at about `fps` a second.

    Args:
        person: Counted from the left from 1. By default, the one with the largest and clearest face.
    """

    def __init__(self, person: int | None, fps: float) -> None:
        self._body, self._lone = BodyTracker(person, fps), LoneHands(fps)
        self._hands, self._person = [AttachedHand(points) for points in HAND_POINTS], person or 1

    @property
    def people(self) -> int:
        """How many people have been seen."""
        return len(self._body.faces)

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        """Return (75, 3) for an RGB frame: x and y in pixels, and confidence. A point not found is all 0."""
        body = self._body(frame)
        hands = [hand(frame, body) for hand in self._hands]
        # Among several people, there is no telling whose a lone hand is.
        if not body and max(self._person, self.people) == 1:
            hands = self._lone(frame)
        rows = np.zeros((75, 3), np.float32)
        for part, found in zip(np.split(rows, [33, 54]), [body, *hands], strict=True):
            if found:
                part[:] = np.column_stack([found.points.real, found.points.imag, found.confidence])
        return rows

"""Tracks one person, or else hands alone, through a stream. Detectors run only when tracking is lost."""

import itertools
import math

import numpy as np

from kinesic.extract.landmarks.hands import AttachedHand, LoneHands
from kinesic.extract.landmarks.keyframe import Keyframe, Tolerance
from kinesic.extract.landmarks.networks import (
    BodyPart,
    Detection,
    Region,
    body_region,
    detect_faces,
    face_score,
    find_body,
)
from kinesic.extract.landmarks.search import Backoff, close_regions, search_regions

NOSE = 0
# The body's wrist, little finger and index finger, on its left and on its right.
HAND_POINTS = [15, 17, 19], [16, 18, 20]
# The least product of two detectors' scores. Either alone takes some fists and elbows for faces.
MIN_FACE_SCORE = 0.45
TOLERANCE = Tolerance(size=128, shift=4, error=18)
# As shares of a body's region: how far its face can move in one sample, and how much the region jitters.
MAX_LEAP, JITTER = 0.2, 0.016
# Unless the manifest names a person, someone else is followed once the first has been gone for this long.
LEFT_SECONDS = 3.0

Person = tuple[Detection, BodyPart]


class BodyTracker:
    """Follows one person. People are numbered from the left when first seen, and keep their numbers.

    Attributes:
        faces: Where each person was last seen.
    """

    def __init__(self, person: int | None, fps: float) -> None:
        self.faces: list[complex] = []
        self._number, self._chosen = person - 1 if person else None, bool(person)
        self._body: BodyPart | None = None
        self._keyframe: Keyframe | None = None
        self._fps, self._search, self._close_search = fps, Backoff(fps, 0.5), Backoff(fps, 4.0)

    def __call__(self, frame: np.ndarray) -> BodyPart | None:
        last = self._body
        body = self._keyframe.carry(last, frame) if last and self._keyframe else None
        if last and not body:
            body = self._body = _followed(frame, last)
            self._keyframe = Keyframe(frame, body.region, TOLERANCE, self._fps) if body else None
        if not body and (closely := self._close_search.due()) | self._search.due():
            # Somebody who is far from where the chosen person has just been is not that person.
            reach = 2 * MAX_LEAP * abs(last.region.up) if last and self._chosen else math.inf
            body = self._body = self._identify(self._everybody(frame, closely), reach)
        if body:
            assert self._number is not None
            self.faces[self._number] = body.points[NOSE]
            self._search.reset()
            self._close_search.reset()
        return body

    def _everybody(self, frame: np.ndarray, closely: bool) -> list[Person]:
        """Find people, from left to right. `closely` adds small tiles, if one is named or none is found."""
        people: list[Person] = []
        for regions in search_regions(frame), close_regions(frame):
            for face in detect_faces(frame, regions):
                if any(abs(face.centre - other.centre) < other.side for other, _ in people):
                    continue
                if face.score * face_score(frame, face) >= MIN_FACE_SCORE:
                    body = find_body(frame, body_region(*face.points[:2]))
                    if body and abs(body.points[NOSE] - face.centre) < face.side:
                        people.append((face, body))
            if not closely or (people and not self._chosen):
                break
        return sorted(people, key=lambda each: each[0].centre.real)

    def _identify(self, people: list[Person], reach: float) -> BodyPart | None:
        """Match people to their last places, and return the followed one if they moved less than `reach`."""
        noses = [body.points[NOSE] for _, body in people]
        pairs = itertools.product(enumerate(self.faces), enumerate(noses))
        numbered: dict[int, int] = {}
        for leap, number, found in sorted((abs(old - new), a, b) for (a, old), (b, new) in pairs):
            is_free = number not in numbered and found not in numbered.values()
            if is_free and (leap < reach or number != self._number):
                numbered[number], self.faces[number] = found, noses[found]
        for found in sorted(set(range(len(people))) - set(numbered.values())):
            numbered[len(self.faces)] = found
            self.faces.append(noses[found])
        if self._number is None and people:
            self._number = max(range(len(people)), key=lambda n: people[n][0].score * people[n][0].side)
        return people[numbered[self._number]][1] if self._number in numbered else None


def _followed(frame: np.ndarray, last: BodyPart) -> BodyPart | None:
    """Find a body where it last was. Its region resists small changes, which keeps the points steady."""
    body, old = find_body(frame, last.region), last.region
    if not body or abs(body.points[NOSE] - last.points[NOSE]) > MAX_LEAP * abs(old.up):
        return None
    move, stretch = body.region.centre - old.centre, body.region.up - old.up
    change = abs(move) + 0.4 * abs(stretch)
    share = change / (change + JITTER * abs(old.up))
    return body._replace(region=Region(old.centre + share * move, old.up + share * stretch))


class Tracker:
    """Is shown a stream's frames in order, at about `fps` a second.

    Args:
        person: Counted from the left from 1. By default, the one with the largest and clearest face.
    """

    def __init__(self, person: int | None, fps: float) -> None:
        self._body, self._lone = BodyTracker(person, fps), LoneHands(fps)
        self._hands, self._person = [AttachedHand(points, fps) for points in HAND_POINTS], person or 1
        self._fps, self._named, self._missing = fps, bool(person), 0

    @property
    def people(self) -> int:
        """How many people have been seen."""
        return len(self._body.faces)

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        """Return (75, 3) for an RGB frame: x and y in pixels, and confidence. A point not found is all 0."""
        return self.points(frame, *self.body(frame))

    def body(self, frame: np.ndarray) -> tuple[BodyPart | None, bool]:
        """Return the body, and whether to look for hands alone. This may run frames ahead of `points`."""
        body = self._body(frame)
        self._missing = 0 if body else self._missing + 1
        if not self._named and self.people > 1 and self._missing > LEFT_SECONDS * self._fps:
            self._body, self._missing = BodyTracker(None, self._fps), 0
        # Among several people, there is no telling whose a lone hand is.
        return body, not body and max(self._person, self.people) == 1

    def points(self, frame: np.ndarray, body: BodyPart | None, hands_alone: bool) -> np.ndarray:
        """Find the hands, given what `body` returned for the frame, and return all points."""
        hands = [hand(frame, body) for hand in self._hands]
        if hands_alone:
            hands = self._lone(frame)
        rows = np.zeros((75, 3), np.float32)
        for part, found in zip(np.split(rows, [33, 54]), [body, *hands], strict=True):
            if found:
                part[:] = np.column_stack([found.points.real, found.points.imag, found.confidence])
        return rows

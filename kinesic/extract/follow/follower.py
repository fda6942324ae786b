"""Chooses a stream's crop from frame to frame, as a camera operator would: it moves only when it must."""

import contextlib
import itertools
from collections.abc import Callable, Iterator

import cv2
import numpy as np

from kinesic.data.recipe import Recipe
from kinesic.data.types import Stream
from kinesic.data.video.pictures import cropped
from kinesic.data.video.reader import open_video
from kinesic.errors import KinesicError
from kinesic.extract.follow.motion import NOWHERE, Thumbnail, square_of_motion
from kinesic.extract.follow.people import Sighting, steady_square
from kinesic.extract.follow.squares import Square
from kinesic.extract.landmarks.tracking import BodyTracker
from kinesic.extract.sampling import RateSampler

LOOKS_PER_SECOND = 2.5
OPENING_SECONDS, KEYFRAMES = 3.0, 16
# A person who has not been seen for this long has left.
LOST_SECONDS = 3.0


class Follower:
    """Sees every frame of one stream. Modalities with the same crop settings share one follower.

    Args:
        stream: A file to read ahead in, so that the crop is right from the first frame. None for a camera.
    """

    def __init__(self, recipe: Recipe, stream: Stream | None = None) -> None:
        self._recipe, self._looks = recipe, RateSampler(LOOKS_PER_SECOND)
        self._tracker = BodyTracker(recipe.person, LOOKS_PER_SECOND) if recipe.follow == "person" else None
        self._person: Square | None = None
        self._crowded_looks = 0
        self._seen = self._read_until = -np.inf
        self._motion, self._surveyed = NOWHERE, stream is not None
        if stream:
            with contextlib.suppress(KinesicError):  # The pass that follows names any damage.
                self._read_ahead(stream)

    def see(self, seconds: float, load: Callable[[], np.ndarray]) -> None:
        """Look for the person, if it is time to."""
        if not (self._tracker and self._looks.due(seconds) and seconds > self._read_until):
            return
        if sighting := self._sighting(self.frame(load())):
            self._seen = seconds
            if not (self._person and sighting.suits(self._person)):
                self._person = steady_square([sighting])
        elif seconds - self._seen > LOST_SECONDS:
            self._person = None

    def frame(self, picture: np.ndarray) -> np.ndarray:
        """Return the part of a picture within which squares are placed."""
        return cropped(picture, self._recipe.crop, self._recipe.depth_range)

    def square(self, frame: np.ndarray, before: np.ndarray | None) -> Square | None:
        """Return a sample's crop: around the person, or else around all motion. None is the whole frame."""
        if self._person:
            return self._person
        usual = square_of_motion(self._motion, frame)
        if before is None or (not usual and (self._surveyed or len(self._motion))):
            return usual
        changes = Thumbnail(frame).changes_since(Thumbnail(before))
        if usual and usual.holds(changes):
            return usual
        places = np.r_[self._motion, changes]
        if not self._surveyed:
            self._motion = places
        return square_of_motion(places, frame)

    def _sighting(self, frame: np.ndarray) -> Sighting | None:
        assert self._tracker
        # After a while among several people, start a new tracker, as the others may have left.
        if self._crowded_looks >= LOST_SECONDS * LOOKS_PER_SECOND:
            self._tracker, self._crowded_looks = BodyTracker(None, LOOKS_PER_SECOND), 0
        body = self._tracker(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
        # Among several people, the labels may be about any, unless the manifest names one.
        ours = self._recipe.person or len(self._tracker.faces) < 2
        self._crowded_looks += not ours
        return Sighting.of(body.points, body.confidence, frame) if body and ours else None

    def _read_ahead(self, stream: Stream) -> None:
        """Find the person in the opening seconds, and what moves there and at keyframes."""
        sightings, before = [], None
        for seconds, picture in itertools.chain(_opening(stream), _keyframes(stream)):
            frame, opening = self.frame(picture), seconds < stream.start + OPENING_SECONDS
            thumbnail = Thumbnail(frame)
            self._motion = np.r_[self._motion, thumbnail.changes_since(before or thumbnail)]
            before = thumbnail
            if self._tracker and opening:
                self._read_until = seconds
                if sighting := self._sighting(frame):
                    sightings.append(sighting)
                    self._person, self._seen = steady_square(sightings), seconds
            elif len(self._motion) and not square_of_motion(self._motion, frame):
                return


def _opening(stream: Stream) -> Iterator[tuple[float, np.ndarray]]:
    looks = RateSampler(LOOKS_PER_SECOND)
    for _, seconds, load in open_video(stream, threads=1):
        if seconds >= stream.start + OPENING_SECONDS:
            return
        if looks.due(seconds):
            yield seconds, load()


def _keyframes(stream: Stream) -> Iterator[tuple[float, np.ndarray]]:
    """Yield some of the keyframes after the opening seconds, which are quick to decode."""
    points = (video := open_video(stream, threads=1)).seek_points()
    points = points[(points >= stream.start + OPENING_SECONDS) & (points < (stream.end or np.inf))]
    times = points[:: len(points) // KEYFRAMES + 1].tolist()
    yield from zip(times, video.keyframes_at(times), strict=False)


def followers_of(recipes: dict[str, Recipe], stream: Stream | None) -> dict[str, Follower]:
    """Return a follower for each modality that wants one. Those that would crop alike share theirs."""
    shared: dict[object, Follower] = {}
    followers = {}
    for name, recipe in recipes.items():
        if recipe.follow != "none":
            key = recipe.follow, recipe.crop, recipe.person, recipe.depth_range
            followers[name] = shared[key] = shared.get(key) or Follower(recipe, stream)
    return followers

"""Tells from a few frames whether recordings show people."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Literal

import cv2
import numpy as np

from kinesic.data.types import Stream
from kinesic.data.video.pictures import cropped
from kinesic.data.video.reader import open_video
from kinesic.errors import KinesicError
from kinesic.extract.landmarks.networks import detect_faces, detect_hands
from kinesic.extract.landmarks.search import search_regions
from kinesic.extract.landmarks.tracking import Tracker

FRAMES, ENOUGH = 12, 2
# The tracker's own search finds small people too, at seven times the cost, so only some frames get it.
CLOSE_EVERY = 4
# Where no keyframe is near, a frame is taken at most this far in.
DECODED_SECONDS = 1.0

Subject = Literal["person", "hands", "motion"]


def subject_of(streams: Sequence[Stream]) -> Subject:
    """Search some frames that are spread over the streams, and tell what enough of them show."""
    bodies = hands = 0
    for number, picture in enumerate(_frames(streams)):
        frame = cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)
        regions, closely = search_regions(frame), number % CLOSE_EVERY == 1 or hands == 1
        if closely or detect_faces(frame, regions) or (hands < ENOUGH and detect_hands(frame, regions)):
            points = Tracker(None, 1.0)(frame)
            bodies, hands = bodies + bool(points[:33].any()), hands + bool(points.any())
        if bodies == ENOUGH:
            return "person"
    return "hands" if hands >= ENOUGH else "motion"


def _frames(streams: Sequence[Stream]) -> Iterator[np.ndarray]:
    for place in (np.arange(FRAMES) + 0.5) / FRAMES * len(streams):
        stream = streams[int(place)]
        with contextlib.suppress(KinesicError):  # Extraction names what cannot be read.
            video = open_video(stream)
            end = min(stream.end or np.inf, video.declared().end)
            moment, points = stream.start + place % 1 * (end - stream.start), video.seek_points()
            start = points[points <= moment].max(initial=min(moment, stream.start + DECODED_SECONDS))
            for _, _, load in open_video(dataclasses.replace(stream, start=float(start))):
                yield cropped(load(), stream.crop or (0, 0, 1, 1))
                break

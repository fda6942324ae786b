"""Tells from a few frames whether recordings show people."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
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
    """Search frames that are spread over the streams, and return what at least `ENOUGH` of them show."""
    bodies = hands = 0
    # A short recording gives the same frame several times, so each search's result is kept.
    screened, found = set[Stream](), dict[Stream, np.ndarray]()
    for number, (key, frame) in enumerate(_frames(streams)):
        closely = number % CLOSE_EVERY == 1 or hands == 1
        if key not in found and (closely or (key not in screened and _detects_any(frame, hands < ENOUGH))):
            found[key] = Tracker(None, 1.0)(frame)
        screened.add(key)
        if (points := found.get(key)) is not None:
            bodies, hands = bodies + bool(points[:33].any()), hands + bool(points.any())
        if bodies == ENOUGH:
            return "person"
    return "hands" if hands >= ENOUGH else "motion"


def _detects_any(frame: np.ndarray, for_hands: bool) -> bool:
    """Tell whether the detectors, which run side by side, see a face or a palm."""
    regions = search_regions(frame)
    with ThreadPoolExecutor(1) as pool:
        palms = pool.submit(detect_hands, frame, regions) if for_hands else None
        return bool(detect_faces(frame, regions) or (palms and palms.result()))


def _frames(streams: Sequence[Stream]) -> Iterator[tuple[Stream, np.ndarray]]:
    """Yield RGB frames, each after a key that identifies it: its stream, cut to start at that frame."""
    for place in (np.arange(FRAMES) + 0.5) / FRAMES * len(streams):
        stream = streams[int(place)]
        with contextlib.suppress(KinesicError):  # Extraction names what cannot be read.
            video = open_video(stream)
            end = min(stream.end or np.inf, video.declared().end)
            moment, points = stream.start + place % 1 * (end - stream.start), video.seek_points()
            start = points[points <= moment].max(initial=min(moment, stream.start + DECODED_SECONDS))
            for _, _, load in open_video(rest := dataclasses.replace(stream, start=float(start))):
                yield rest, cv2.cvtColor(cropped(load(), stream.crop or (0, 0, 1, 1)), cv2.COLOR_BGR2RGB)
                break

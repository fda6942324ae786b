"""What a click in the report shows: a link to the video, and a few frames in case it cannot be played."""

import itertools
import logging
import os
import time
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import cv2
import numpy as np

from kinesic.data.runs.records import RecordingResult
from kinesic.data.types import Stream
from kinesic.data.video.pictures import in_colour
from kinesic.data.video.reader import open_video
from kinesic.errors import KinesicError
from kinesic.evaluate.pages import data_url
from kinesic.progress import progress

log = logging.getLogger(__name__)

PLAYABLE = {".m4v", ".mkv", ".mov", ".mp4", ".ogv", ".webm"}
MAX_FRAMES = 1000
MAX_FRAMES_EACH = 40
MAX_FILES = 100
MAX_SECONDS = 15
HEIGHT = 90


def video_link(folder: Path, result: RecordingResult) -> str | None:
    """Return the recording's video as a URL relative to `folder`, if it is there and may be playable."""
    path = folder / (result.media or "")
    if not result.media or path.suffix.lower() not in PLAYABLE or not path.is_file():
        return None
    return "./" + quote(os.fsencode(Path(os.path.relpath(path, folder)).as_posix()))


def thumbnails(folder: Path, results: Sequence[RecordingResult]) -> dict[str, list[tuple[float, str]]]:
    """Return (time, picture) pairs by id, for as many of the first results as there is room and time for."""
    present = (each for each in results if each.media and (folder / each.media).exists())
    found, room, deadline = {}, MAX_FRAMES, time.monotonic() + MAX_SECONDS
    for result in progress(list(itertools.islice(present, MAX_FILES)), "thumbnails"):
        if room <= 0 or time.monotonic() > deadline:
            break
        path, times = folder / str(result.media), _sample_times(result)
        room -= len(times)
        video = open_video(Stream(path, result.extent.rate if path.is_dir() else None))
        try:
            found[result.id] = list(zip(times, map(_thumbnail, video.pictures_at(times)), strict=True))
        except KinesicError as error:
            log.warning("The report has no frames of %s: %s", result.id, error)
    return found


def _thumbnail(picture: np.ndarray) -> str:
    width = max(1, picture.shape[1] * HEIGHT // picture.shape[0])
    small = cv2.resize(in_colour(picture), (width, HEIGHT), interpolation=cv2.INTER_AREA)
    return data_url("image/jpeg", cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 70])[1].tobytes())


def _sample_times(result: RecordingResult) -> list[float]:
    """Return a time inside each stretch between boundaries, longest first, then more for the long ones."""
    extent = result.extent
    bounds = [edge for each in (*result.truth, *result.predicted) for edge in (each.start, each.end)]
    edges = np.unique(np.clip([extent.start, *bounds, extent.end], extent.start, extent.end).round(3))
    starts, lengths = edges[:-1], np.diff(edges)
    longest = np.argsort(-lengths)
    rounds = [(starts + lengths * share)[longest] for share in (1 / 2, 1 / 6, 5 / 6)]
    return np.unique(np.concatenate(rounds)[:MAX_FRAMES_EACH].round(3)).tolist()

"""The frames that a report keeps of its moments, for when their video cannot be played."""

import itertools
import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from kinesic.data.runs.records import RecordingResult
from kinesic.data.types import Stream
from kinesic.data.video.pictures import in_colour
from kinesic.data.video.reader import VideoReader, open_video
from kinesic.errors import KinesicError
from kinesic.evaluate.pages import data_url
from kinesic.evaluate.report.moments import PairedStretch
from kinesic.progress import progress

log = logging.getLogger(__name__)

# The first frames are read however long that takes. Spare frames are those that no listed moment needs.
ASSURED_FRAMES, MAX_FRAMES, MAX_SECONDS = 100, 3000, 60
MAX_SPARE_FRAMES, MAX_SPARE_SECONDS = 1000, 4
HEIGHT = 120

# A moment, and how far through it a frame is wanted, from 0 to 1.
Shot = tuple[PairedStretch, float]


def round_robin(lists: Iterable[Sequence[PairedStretch]]) -> list[PairedStretch]:
    """Return each list's first example of each confusion, then the second ones, and so on."""
    seen, ranked = Counter[tuple[int, str, str]](), []
    for number, moments in enumerate(lists):
        for each in moments:
            seen[key := (number, each.truth, each.predicted)] += 1
            ranked.append((seen[key], each))
    return [each for _, each in sorted(ranked, key=lambda pair: pair[0])]


def thumbnails(
    folder: Path,
    results: Mapping[int, RecordingResult],
    listed: Iterable[PairedStretch],
    others: Iterable[PairedStretch],
) -> dict[int, list[tuple[float, str]]]:
    """Return (time, picture) pairs by row, in time order.

    Args:
        results: By row, the recordings whose videos exist, worst first.
        listed: The moments that need a frame, the most important first.
        others: The moments that get one if there is room and time.
    """
    needed = [(each, 0.5) for each in dict.fromkeys(listed) if each.row in results][:MAX_FRAMES]
    sides = ((each, share) for each, _ in needed if each.end - each.start >= 1 for share in (1 / 6, 5 / 6))
    middles = ((each, 0.5) for each in others if each.row in results)
    room = min(MAX_SPARE_FRAMES, MAX_FRAMES - len(needed))
    spare = [*itertools.islice(sides, room // 2)]
    spare += itertools.islice(middles, room - len(spare))
    found: dict[int, dict[float, str]] = defaultdict(dict)
    failed, first, rest = set(), needed[:ASSURED_FRAMES], needed[ASSURED_FRAMES:]
    for shots, allowed in (first, math.inf), (rest, MAX_SECONDS), (spare, MAX_SPARE_SECONDS):
        by_row, deadline = defaultdict(list), time.monotonic() + allowed
        for shot in shots:
            by_row[shot[0].row].append(shot)
        for row in progress([row for row in results if row in by_row and row not in failed], "thumbnails"):
            if time.monotonic() > deadline:
                break
            try:
                for seconds, picture in _read(folder, results[row], by_row[row]):
                    found[row][seconds] = picture
                    if time.monotonic() > deadline:
                        break
            except KinesicError as error:
                failed.add(row)
                log.warning("The report lacks frames of %s: %s", results[row].id, error)
    return {row: sorted(frames.items()) for row, frames in found.items()}


def open_media(folder: Path, result: RecordingResult) -> tuple[VideoReader, float]:
    """Return a recording's video and its pace: the video's seconds in one second of the recording."""
    path, rate = folder / str(result.media), result.media_rate
    if path.is_dir():
        return open_video(Stream(path, rate or result.extent.rate)), 1
    video = open_video(Stream(path))  # A reader with a stated rate cannot seek, so the pace stands in.
    return video, rate / video.declared().rate if rate else 1


def _read(folder: Path, result: RecordingResult, shots: Sequence[Shot]) -> Iterator[tuple[float, str]]:
    (video, pace), last, offset = open_media(folder, result), result.extent.end, result.media_offset or 0
    if last == math.inf:
        last = max(result.extent.start, offset + video.declared().end / pace)
    spans = ((max(each.start, offset), min(each.end, last), at) for each, at in shots if each.end > offset)
    times = sorted({round(start + (end - start) * at, 4) for start, end, at in spans})
    pictures = video.pictures_at([pace * (each - offset) for each in times])
    return zip(times, map(_thumbnail, pictures), strict=True)


def _thumbnail(picture: np.ndarray) -> str:
    height = min(HEIGHT, picture.shape[0])
    width = max(1, picture.shape[1] * height // picture.shape[0])
    small = cv2.resize(in_colour(picture), (width, height), interpolation=cv2.INTER_AREA)
    options = [cv2.IMWRITE_JPEG_QUALITY, 65, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
    return data_url("image/jpeg", cv2.imencode(".jpg", small, options)[1].tobytes())

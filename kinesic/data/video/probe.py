"""Answers questions about a video file from its headers and its first frame."""

import contextlib
import functools
import math
from pathlib import Path

import av

from kinesic.data.files import version_of
from kinesic.data.types import Stream
from kinesic.data.video.container import open_by_content, video_tracks
from kinesic.data.video.file import VideoFile, packet_index
from kinesic.data.video.frames import RAW_SUFFIXES, VIDEO_SUFFIXES
from kinesic.data.video.reader import open_video
from kinesic.errors import KinesicError


def is_video(path: Path) -> bool:
    """Tell a video file by its suffix, or else by its content."""
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return True
    with contextlib.suppress(OSError, av.FFmpegError), open_by_content(path) as container:
        return any(track.width for track in video_tracks(container))
    return False


def rate_and_length(path: Path) -> tuple[float, float]:
    """Return the frame rate and the seconds that a video declares, or zeros if it cannot be opened."""
    with contextlib.suppress(KinesicError):
        declared = open_video(Stream(path)).declared()
        return declared.rate, declared.end
    return 0.0, 0.0


def lacks_rate(path: Path) -> bool:
    """Tell whether a source has no clock: a folder of frames, or a raw stream that states no rate."""
    if path.suffix.lower() in RAW_SUFFIXES:
        with contextlib.suppress(KinesicError), VideoFile(path, threads=1) as video:
            return not video.rate
    return path.is_dir()


def player_lag(video: Stream | None) -> float:
    """Return the seconds to add to a time of the recording, to get the time that a player shows."""
    return picture_delay(video.path) - (video.offset or 0) if video else 0.0


def picture_delay(path: Path | None) -> float:
    """Return the time that a player shows at a video's first frame, or 0 if the file cannot be read.

    Players, and so ELAN and BORIS, count from the earliest track, which may be the sound.
    """
    return _picture_delay(path, version_of(path)) if path and path.is_file() else 0.0


@functools.lru_cache(4096)
def _picture_delay(path: Path, _version: object) -> float:
    with contextlib.suppress(KinesicError), VideoFile(path, threads=1) as video:
        if video.container.start_time is not None:
            start = video.container.start_time / av.time_base
            video.first_frame()
            # An audio codec's lead-in lies just before 0, and is not played.
            return max(0.0, round(video.origin - (0 if -0.1 < start < 0 else start), 3))
    return 0.0


def last_frame_time(path: Path) -> float:
    """Return the time of a video's last frame if its header may give the sound's length, or infinity."""
    with VideoFile(path, threads=1) as video:
        if video.track.frames or len(video.container.streams) == 1:
            return math.inf
    index = packet_index(path)
    return float(index.stamps[-1] - index.stamps[0]) * index.tick_seconds if len(index.stamps) else math.inf


def misread_by_first_release(path: Path) -> bool:
    """Tell whether a file is mirrored, is raw at another rate than 25, or has a cover as its first track."""
    if path.suffix.lower() in VIDEO_SUFFIXES - {".avi"}:
        with contextlib.suppress(KinesicError), VideoFile(path, threads=1) as video:
            if video.raw or video.track is not video.container.streams.video[0]:
                return not video.raw or video.rate != 25
            video.first_frame()
            return video.display.mirrored
    return False

"""Provides the videos that the page plays, and makes copies of those that browsers cannot play."""

import contextlib
import dataclasses
import hashlib
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

from kinesic.data.files import version_of
from kinesic.data.types import Stream
from kinesic.data.video.pictures import in_colour
from kinesic.data.video.playable import MP4, frame_times, plays_in_browsers, write_playable
from kinesic.data.video.writer import encode_video, fitted
from kinesic.errors import KinesicError

# A third copy stops the one that was asked for longest ago.
MAX_COPIES = 2
# A request waits this long for a copy, so that a short one needs no second request.
WAIT_SECONDS = 0.3
CLIP_SIZE, MAX_CLIP_SECONDS = (426, 240), 30.0


class Playable(NamedTuple):
    """A file that browsers play, and the time in the recording of each of its frames."""

    path: Path
    frames: np.ndarray


class NotReadyError(KinesicError):
    """A video is still being copied."""

    def __init__(self, share: float) -> None:
        super().__init__("A copy of the video that browsers can play is being made.")
        self.share = share


class StoppedError(Exception):
    """A copy was stopped to make way for others."""


class Media:
    """Makes playable copies in `folder` when they are first asked for, and keeps them for next time."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock, self._clipping = folder, threading.Lock(), threading.Semaphore(MAX_COPIES)
        self._done: dict[str, Playable | str] = {}
        # The share that is done of each copy that is being made, in the order that they were last asked for.
        self._shares: dict[str, float] = {}
        self._threads: dict[str, threading.Thread] = {}
        for path in folder.glob(".*.draft*"):
            path.unlink()

    def playable(self, stream: Stream, *, wait: float = 0.0) -> Playable:
        """Return a stream's video, or raise `NotReadyError` if that takes over `wait` seconds."""
        whole = Stream(stream.path, stream.rate)
        key = _key(whole)
        with self._lock:
            if key not in self._done:
                self._shares[key] = self._shares.pop(key, 0.0)
                if not (key in self._threads and self._threads[key].is_alive()):
                    self._threads[key] = threading.Thread(target=self._make, args=[key, whole], daemon=True)
                    self._threads[key].start()
        self._threads[key].join(wait)
        if not (found := self._done.get(key)):
            raise NotReadyError(self._shares.get(key, 0.0))
        if isinstance(found, str):
            raise KinesicError(found)
        return found._replace(frames=found.frames + stream.offset) if stream.offset else found

    def prefetch(self, stream: Stream) -> None:
        """Begin a copy that will be wanted soon, unless another is being made."""
        with contextlib.suppress(KinesicError):
            if not self._shares:
                self.playable(stream)

    def clip(self, stream: Stream, start: float, end: float) -> bytes:
        """Return a small MP4 of a stretch. Many of these can play at once, which whole videos cannot."""
        part = dataclasses.replace(
            stream, start=max(start, stream.start), end=min(end, start + MAX_CLIP_SECONDS)
        )

        def draw(_: float, picture: np.ndarray) -> np.ndarray:
            size = fitted(picture.shape[1], picture.shape[0], *CLIP_SIZE)
            return cv2.resize(in_colour(picture), size, interpolation=cv2.INTER_AREA)

        with self._clipping, tempfile.TemporaryDirectory(dir=self._folder.parent) as folder:
            encode_video(path := Path(folder, "clip.mp4"), part, draw, MP4)
            return path.read_bytes()

    def close(self) -> None:
        with self._lock:
            self._shares.clear()
        for thread in list(self._threads.values()):
            thread.join()

    def _make(self, key: str, stream: Stream) -> None:
        def report(share: float) -> None:
            with self._lock:
                if key not in list(self._shares)[-MAX_COPIES:]:
                    raise StoppedError
                self._shares[key] = share

        try:
            path = stream.path if plays_in_browsers(stream) else self._folder / f"{key}.mp4"
            with contextlib.suppress(StoppedError):
                if not path.exists():
                    write_playable(stream, path, report)
                self._done[key] = Playable(path, frame_times(path))
        except (KinesicError, OSError, av.FFmpegError) as error:
            self._done[key] = f"{stream.path} cannot be played: {str(error).rstrip('.')}."
        finally:
            with self._lock:
                self._shares.pop(key, None)


def _key(stream: Stream) -> str:
    """Return a name that changes when a video does."""
    try:
        return hashlib.sha256(ascii((stream, version_of(stream.path)[1:3])).encode()).hexdigest()[:24]
    except OSError as error:
        raise KinesicError(f"{stream.path} cannot be played: {error.strerror}.") from None

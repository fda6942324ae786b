"""Reads a camera, one timed picture after another."""

import contextlib
import itertools
import queue
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from kinesic.data.types import Stream
from kinesic.data.video.file import Frame
from kinesic.data.video.reader import VideoReader
from kinesic.errors import KinesicError

MAX_WAITING, MAX_SILENT_SECONDS = 4, 10.0


class CameraReader(VideoReader):
    """A camera, by its number. The indices skip lost frames.

    A thread takes each frame as it comes, since a driver's own queue would hide how old they are.
    """

    def __init__(self, number: int) -> None:
        super().__init__(Stream(Path(f"Camera {number}")))
        self._number, self._stopping = number, threading.Event()
        self._waiting: queue.Queue[tuple[int, float, np.ndarray] | None] = queue.Queue()

    def _frames(self) -> Iterator[Frame]:
        capture = cv2.VideoCapture(self._number)
        if not capture.isOpened():
            raise KinesicError("it cannot be opened. Check that it is plugged in, allowed and not in use")
        reader = threading.Thread(target=self._read, args=[capture], daemon=True)
        reader.start()
        try:
            with contextlib.suppress(queue.Empty):
                while frame := self._waiting.get(timeout=MAX_SILENT_SECONDS):
                    yield frame[0], frame[1], frame[2].view
            raise KinesicError("it has stopped sending frames")
        finally:
            self._stopping.set()
            reader.join(1)

    def _read(self, capture: cv2.VideoCapture) -> None:
        try:
            for index in itertools.count():
                taken, picture = capture.read()
                if not taken or self._stopping.is_set():
                    return
                now = time.monotonic()
                self.began = self.began or now
                if self._waiting.qsize() >= MAX_WAITING:
                    with contextlib.suppress(queue.Empty):
                        self._waiting.get_nowait()
                self._waiting.put((index, now - self.began, picture))
        finally:
            self._waiting.put(None)
            capture.release()

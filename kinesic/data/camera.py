"""Reads a camera, one timed picture after another."""

import contextlib
import itertools
import queue
import threading
import time
from collections.abc import Generator

import cv2
import numpy as np

from kinesic.data.video_file import Frame
from kinesic.errors import KinesicError

MOST_WAITING, MOST_SILENT_SECONDS = 4, 10.0


class Camera:
    """The frames of a camera, as `video.Pictures` gives those of a file. Its indices skip lost frames.

    A thread takes each frame as it comes, since a driver's own queue would hide how old they are.

    Attributes:
        began: The `time.monotonic()` of the first frame.
    """

    began: float

    def __init__(self, number: int) -> None:
        self._number, self._stopping = number, threading.Event()
        self._waiting: queue.Queue[tuple[int, float, np.ndarray] | None] = queue.Queue()

    def __iter__(self) -> Generator[Frame]:
        capture = cv2.VideoCapture(self._number)
        if not capture.isOpened():
            raise KinesicError("it cannot be opened. Check that it is plugged in, allowed and not in use")
        reader = threading.Thread(target=self._read, args=[capture], daemon=True)
        reader.start()
        try:
            with contextlib.suppress(queue.Empty):
                while frame := self._waiting.get(timeout=MOST_SILENT_SECONDS):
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
                self.began = self.began if index else now
                if self._waiting.qsize() >= MOST_WAITING:
                    with contextlib.suppress(queue.Empty):
                        self._waiting.get_nowait()
                self._waiting.put((index, now - self.began, picture))
        finally:
            self._waiting.put(None)
            capture.release()

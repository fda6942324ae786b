"""A window that shows a stream with its labels. It uses Tk, since OpenCV's headless build has none."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np
from PIL import Image

from kinesic.data.types import Segment
from kinesic.errors import KinesicError
from kinesic.evaluate.video.overlay import Overlay

TIMELINE_SECONDS, MAX_WIDTH, MAX_FPS = 20.0, 1280, 20


class LiveWindow:
    """Shows the newest frame, its label, and the last few seconds as a timeline.

    Attributes:
        closed: The user has closed it, or pressed Q or Escape.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        try:
            import tkinter

            from PIL import ImageTk
        except ImportError as error:
            raise KinesicError(
                "--window needs Python's tkinter. Install it, or leave --window out."
            ) from error
        try:
            self._root = tkinter.Tk()
        except tkinter.TclError as error:
            raise KinesicError(f"--window needs a display ({error}). Leave --window out.") from error
        self._root.title("kinesic")
        self._root.protocol("WM_DELETE_WINDOW", self._ask_to_close)
        for key in ("q", "<Escape>"):
            self._root.bind(key, self._ask_to_close)
        self._panel, self._photo_of = tkinter.Label(self._root, borderwidth=0), ImageTk.PhotoImage
        self._panel.pack()
        self.closed, self._classes, self._shown = False, classes, -math.inf
        self._steps: deque[Segment] = deque()
        self._overlay: Overlay | None = None
        Overlay(classes, (1, 1))  # The first one is slow to make, so it is made before frames arrive.

    def add(self, step: Segment) -> None:
        self._steps.append(step)
        while self._steps[0].end < step.end - TIMELINE_SECONDS:
            self._steps.popleft()

    def show(self, seconds: float, picture: np.ndarray) -> None:
        if seconds - self._shown < 1 / MAX_FPS:
            return
        self._shown, every = seconds, math.ceil(picture.shape[1] / MAX_WIDTH)
        self._overlay = overlay = self._overlay or Overlay(self._classes, picture[::every, ::every].shape)
        steps = list(self._steps)
        timeline = overlay.timeline(steps, seconds - TIMELINE_SECONDS, seconds)
        frame = overlay.draw(picture, steps[-1] if steps else None, timeline, 1.0)
        # Tk keeps no reference to its picture.
        self._photo = self._photo_of(Image.fromarray(frame[..., ::-1]), master=self._root)
        self._panel.configure(image=self._photo)
        self._root.update()

    def close(self) -> None:
        self._root.destroy()

    def _ask_to_close(self, *_: object) -> None:
        self.closed = True

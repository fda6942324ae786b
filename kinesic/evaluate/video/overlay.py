"""Draws labels and a timeline on frames, and writes a recording as such a video."""

import functools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from kinesic.data.skeleton import with_skeleton
from kinesic.data.types import BACKGROUND, Segment, Stream, segment_at
from kinesic.data.video.pictures import in_colour
from kinesic.data.video.reader import open_video
from kinesic.data.video.writer import CODECS, encode_video, fitted
from kinesic.errors import KinesicError
from kinesic.evaluate.colours import colours_of

log = logging.getLogger(__name__)

# The picture's longer side is at least this long, so that the caption is legible, and it fits in full HD.
MIN_SIDE, MAX_SIDES = 480, (1920, 1080)
INK, PAPER = (255, 255, 255), (32, 32, 32)

# Takes each frame in order, with its time, and returns the row of landmarks to draw on it.
LandmarksAt = Callable[[float, np.ndarray], np.ndarray]


class Overlay:
    """Adds a caption and a timeline below frames, so that nothing in the picture is hidden.

    Attributes:
        size: The width and height of what it draws. Both are even, as codecs need.
    """

    def __init__(self, classes: Sequence[str], shape: tuple[int, ...]) -> None:
        scale = max(1, MIN_SIDE / max(shape[:2]))
        width, self._height = fitted(shape[1] * scale, shape[0] * scale, *MAX_SIDES)
        self._line = 2 * max(16, width // 40)
        self.size = width, self._height + 2 * self._line
        self._colours = {name: ImageColor.getrgb(code)[::-1] for name, code in colours_of(classes).items()}
        self._caption = functools.lru_cache(8)(self._draw_caption)

    def timeline(self, segments: Sequence[Segment], start: float, end: float) -> np.ndarray:
        """Return the colour of each column of pixels, for the time from `start` to `end`."""
        times = start + (np.arange(self.size[0]) + 0.5) * (end - start) / self.size[0]
        colours = np.array([*(self._colours[each.label] for each in segments), PAPER], np.uint8)
        return colours[segment_at(segments, times)]

    def draw(
        self,
        picture: np.ndarray,
        now: Segment | None,
        timeline: np.ndarray,
        place: float,
        landmarks: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return a BGR frame, with the timeline's cursor at `place`, from 0 to 1."""
        (width, height), top, line = self.size, self._height, self._line
        frame = np.full((height, width, 3), PAPER, np.uint8)
        way = cv2.INTER_AREA if picture.shape[1] > width + 1 else cv2.INTER_LINEAR
        frame[:top] = cv2.resize(in_colour(picture), (width, top), interpolation=way)
        if landmarks is not None:
            frame[:top, :, ::-1] = with_skeleton(frame[:top, :, ::-1], landmarks)
        if now and now.label != BACKGROUND:
            frame[top : top + line] = self._caption(now.label, round(100 * (now.confidence or 0)))
        frame[top + line + line // 5 : height - line // 5] = timeline
        cursor = round(place * (width - 1))
        frame[top + line :, max(0, cursor - 2) : cursor + 3] = PAPER
        frame[top + line :, max(0, cursor - 1) : cursor + 2] = INK
        return frame

    def _draw_caption(self, label: str, percent: int) -> np.ndarray:
        width, line, name = self.size[0], self._line, " ".join(label.split())
        strip = Image.new("RGB", (width, line), PAPER)
        pen, points = ImageDraw.Draw(strip), line * 5 // 8
        pen.rectangle((line // 4, line // 4, line * 3 // 4, line * 3 // 4), self._colours[label])
        pen.text((line, line // 2), name, INK, _font(name, points), anchor="lm")
        pen.rectangle((width - 2 * line, 0, width, line), PAPER)
        pen.text((width - line // 4, line // 2), f"{percent}%", INK, _font("%", points), anchor="rm")
        return np.asarray(strip)


@functools.lru_cache(1024)
def _font(text: str, points: int) -> ImageFont.FreeTypeFont:
    """Return matplotlib's font or, if that lacks a letter of the text, the system font that lacks fewest."""
    import matplotlib
    from matplotlib.ft2font import FT2Font

    def lacking(file: str) -> int:
        try:
            face = FT2Font(file)
        except (OSError, RuntimeError):
            return len(text) + 1
        return sum(not (face.scalable and face.get_char_index(ord(letter))) for letter in text)

    best = str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))
    if lacking(best):
        from matplotlib.font_manager import findSystemFonts

        # The LastResort font claims every letter, and draws each as a box.
        files = [file for file in sorted(findSystemFonts()) if "LastResort" not in file]
        files.sort(key=lambda file: ("Sans" not in file, "Regular" not in file))
        best = min([best, *files], key=lacking)
        if lacking(best):
            log.warning("No font here has all the letters of %r. Install one, such as Noto Sans.", text)
    return ImageFont.truetype(best, points)


def write_video(
    path: Path,
    stream: Stream,
    segments: Sequence[Segment],
    classes: Sequence[str],
    landmarks_at: LandmarksAt | None = None,
) -> None:
    """Write a stream with its labels and its sound. A frame shows the label of the middle of its time."""
    reader = open_video(stream)
    try:
        times = np.array([seconds for _, seconds, _ in reader])
    except KinesicError as error:
        raise KinesicError(f"{stream.path}: {error}.") from error
    extent, overlay, timeline = reader.extent, None, np.empty(0)
    shown = iter(segment_at(segments, (times + np.r_[times[1:], extent.end]) / 2))

    def draw(seconds: float, picture: np.ndarray) -> np.ndarray:
        nonlocal overlay, timeline
        if overlay is None:
            overlay = Overlay(classes, picture.shape)
            timeline = overlay.timeline(segments, extent.start, extent.end)
        now = segments[index] if (index := next(shown, -1)) >= 0 else None
        landmarks = landmarks_at(seconds, picture) if landmarks_at else None
        return overlay.draw(picture, now, timeline, (seconds - extent.start) / extent.duration, landmarks)

    encode_video(path, stream, draw, CODECS[path.suffix.lower()])

"""Draws labels and a timeline on frames, and writes a recording as such a video."""

import functools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from kinesic.data.files import atomic_write
from kinesic.data.skeleton import with_skeleton
from kinesic.data.timeline import Timeline
from kinesic.data.types import BACKGROUND, Segment, Stream, segment_at
from kinesic.data.video.pictures import in_colour
from kinesic.data.video.reader import open_video
from kinesic.errors import KinesicError
from kinesic.evaluate.colours import colours_of

log = logging.getLogger(__name__)

# OpenCV's wheels have no H.264 encoder.
CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG", ".webm": "VP80"}
MIN_SIDE = 480
INK, PAPER = (255, 255, 255), (32, 32, 32)

# Is shown every frame in order, with its time, and gives the row of landmarks to draw on it.
LandmarksAt = Callable[[float, np.ndarray], np.ndarray]


class Overlay:
    """Adds a caption and a timeline below frames, so that nothing in the picture is hidden.

    Attributes:
        size: The width and height of what it draws. Both are even, as codecs need.
    """

    def __init__(self, classes: Sequence[str], shape: tuple[int, ...]) -> None:
        scale = max(1, MIN_SIDE / max(shape[:2]))
        width, self._height = (max(2, 2 * round(side * scale / 2)) for side in shape[1::-1])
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
        frame[:top] = cv2.resize(in_colour(picture), (width, top))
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
    """Return matplotlib's own font or, if that lacks a glyph, the system's plainest that lacks fewest."""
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
    """Write a stream with its labels, without sound. A variable frame rate becomes its mean."""
    extent, written = Timeline.of_source(stream).extent, 0
    codec = cv2.VideoWriter.fourcc(*CODECS[path.suffix.lower()])
    with atomic_write(path) as temp:
        writer, overlay, frame = cv2.VideoWriter(), None, np.empty(0)
        starts = np.array([segment.start for segment in segments])

        def hold_until(seconds: float) -> None:
            nonlocal written
            while written < round((seconds - extent.start) * extent.rate):
                writer.write(frame)
                written += 1

        try:
            for _, seconds, load in open_video(stream):
                picture = load()
                if overlay is None:
                    overlay = Overlay(classes, picture.shape)
                    timeline = overlay.timeline(segments, extent.start, extent.end)
                    writer.open(str(temp.absolute()), cv2.CAP_FFMPEG, codec, extent.rate, overlay.size)
                hold_until(seconds)
                middle = seconds + 0.5 / extent.rate
                now = segments[max(0, int(starts.searchsorted(middle, "right")) - 1)]
                place = (seconds - extent.start) / extent.duration
                landmarks = landmarks_at(seconds, picture) if landmarks_at else None
                frame = overlay.draw(picture, now if middle < now.end else None, timeline, place, landmarks)
            hold_until(extent.end)
        finally:
            writer.release()
        _check_written(temp, path, written)


def _check_written(temp: Path, path: Path, frames: int) -> None:
    """OpenCV reports neither a file that it could not open nor a full disk, so count what is there."""
    capture = cv2.VideoCapture(str(temp.absolute()), cv2.CAP_FFMPEG, [cv2.CAP_PROP_FORMAT, -1])
    found = sum(iter(capture.grab, False))
    capture.release()
    if found < frames:
        raise KinesicError(
            f"{path} could not be written: {found} of {frames} frames. "
            "Check the folder's permissions and free space, or try .avi."
        )

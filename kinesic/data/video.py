"""Reads videos and folders of frames, one timed picture after another.

A picture is (height, width, 3) uint8 in BGR order, upright; or (height, width) uint16 for depth.
"""

import bisect
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from kinesic.data.containers import flaw_in, packet_flaw_in
from kinesic.data.frames import PICTURE_SUFFIXES, files_of, frame_indices
from kinesic.data.recordings import Stream
from kinesic.data.segments import SLACK_SECONDS, Extent
from kinesic.data.signals import DEFAULT_RATE
from kinesic.errors import KinesicError

MAX_PIXELS = 8192 * 8192
SEEK_MARGIN_SECONDS = 2.0
GREY_16_BIT = {cv2.VideoWriter.fourcc(*"Y1\0\x10"), cv2.VideoWriter.fourcc(*"\x10\x001Y")}

Frame = tuple[int, float, Callable[[], np.ndarray]]


class Pictures:
    """The frames of a stream, as `(index, seconds, load)`.

    A frame is converted to a picture only if `load` is called, which must be before the next is taken.

    Attributes:
        extent: What was read, known once the frames have run out. Its length comes from the frames
            decoded, never from a header.
        remarks: Oddities that the user should hear of.
    """

    extent: Extent

    def __init__(self, stream: Stream, *, threads: int = 0) -> None:
        self.stream, self.threads = stream, threads
        self.remarks: list[str] = []

    def __iter__(self) -> Iterator[Frame]:
        stream, count = self.stream, 0
        first = last = gap = 0.0
        for index, seconds, load in self._files() if _is_frames(stream.path) else self._video():
            gap, last = seconds - last, seconds
            if stream.end is not None and seconds >= stream.end - SLACK_SECONDS:
                end = seconds
                # AVI has no timestamps, so frames lost before the end of the part would shift the rest.
                if stream.path.suffix.lower() == ".avi" and flaw_in(stream.path) == "damaged":
                    raise KinesicError("it is damaged: frames are lost. Copy it again")
                break
            if seconds >= stream.start - SLACK_SECONDS:
                first, count = first if count else seconds, count + 1
                yield index, seconds, load
        else:
            # The last frame lasts one period, unless the rate has plainly changed.
            end = last + (self._period if gap < 1.5 * self._period else gap)
        if not count:
            raise KinesicError(f"it has no frame from {stream.start:g} s on, and ends at {end:.2f} s")
        self.extent = Extent(first, end, count / (end - first))

    def _files(self) -> Iterator[Frame]:
        files = files_of(self.stream.path)
        if not files:
            raise KinesicError("the folder holds no pictures")
        self._period = 1 / (self.stream.rate or DEFAULT_RATE)
        indices = frame_indices(files)
        if missing := indices[-1] + 1 - len(files):
            self.remarks.append(f"its numbering lacks {missing} frames; the others keep their times")
        for index, file in zip(indices, files, strict=True):
            yield index, index * self._period, functools.partial(read_picture, file)

    def _video(self) -> Iterator[Frame]:
        capture = open_video(self.stream.path, threads=self.threads)
        try:
            rate, promised = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
            self._period = period = 1 / (self.stream.rate or (rate if rate > 0 else DEFAULT_RATE))
            origin, seconds, count = 0.0, -period, 0
            while capture.grab():
                stamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                origin = origin if count else stamp
                # Raw streams, and the last frames of an AVI with B-frames, have no timestamp.
                stamped = stamp - origin > seconds and not self.stream.rate
                seconds = stamp - origin if stamped else seconds + period
                yield count, seconds, lambda: _checked(*capture.retrieve())
                count += 1
                if count == 1 and self.stream.start > 2 * SEEK_MARGIN_SECONDS and not self.stream.rate:
                    count = self._skip_ahead(capture, origin, promised)
            if not count:
                raise KinesicError("no frame of it can be decoded")
            self._check_end(capture, count, seconds, promised)
        finally:
            capture.release()

    def _skip_ahead(self, capture: cv2.VideoCapture, origin: float, promised: float) -> int:
        """Seek to a little before the stream's start, and return the index of the next frame.

        OpenCV seeks by frame number, which is right only at a constant rate. Unless the frame that it finds
        has the time, and the count of packets before it, that its number implies, reading starts again.
        """
        target = int((self.stream.start - SEEK_MARGIN_SECONDS) / self._period)
        if target >= promised:
            return 1
        capture.set(cv2.CAP_PROP_POS_FRAMES, target)
        found = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 - origin if capture.grab() else 0
        if abs(found - target * self._period) < 2 * SLACK_SECONDS:
            stamps = _packet_times(self.stream.path, self.stream.path.stat().st_ctime_ns) - origin
            if np.sum((stamps > SLACK_SECONDS) & (stamps < found + SLACK_SECONDS)) == target:
                return target + 1
        open_video(self.stream.path, threads=self.threads, capture=capture).grab()  # Seeks can miss the top.
        return 1

    def _check_end(self, capture: cv2.VideoCapture, count: int, seconds: float, promised: float) -> None:
        """OpenCV stops at damage as it does at the end, and skips lost frames: tell them apart."""
        damage = f"it is damaged: decoding broke off after {count} frames. Copy it again or re-encode it"
        if any(capture.grab() for _ in range(64)):
            raise KinesicError(damage)
        if flaw := packet_flaw_in(self.stream.path):
            self.remarks.append(f"the file is {flaw}; the {count} frames that it has keep their times")
            return
        if count != promised and (flaw := flaw_in(self.stream.path)):
            of = f" of {promised:.0f}" if promised > count else ""
            raise KinesicError(
                f"the file is {flaw}: {count}{of} frames decode. Copy it again or re-encode it"
            )
        if promised <= max(count, seconds / self._period + 2):
            return
        capture.set(cv2.CAP_PROP_POS_FRAMES, promised - 1)
        if capture.grab() and capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 > seconds + 1.5 * self._period:
            raise KinesicError(f"it is damaged: {count} of its {promised:.0f} frames decode. Copy it again")
        self.remarks.append(f"its header says {promised:.0f} frames; the {count} that it has are used")


@functools.lru_cache(4)
def _packet_times(path: Path, _changed_ns: int) -> np.ndarray:
    """Return the timestamp of each of a video's packets, without decoding any."""
    capture, stamps = open_video(path), []
    capture.set(cv2.CAP_PROP_FORMAT, -1)
    while capture.grab():
        stamps.append(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
    capture.release()
    return np.array(stamps)


def _is_frames(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in PICTURE_SUFFIXES


def duration_hint(stream: Stream) -> float:
    """Guess the length in seconds of a stream's whole file from its header, which can be wrong."""
    if _is_frames(stream.path):
        return len(files_of(stream.path)) / (stream.rate or DEFAULT_RATE)
    capture = open_video(stream.path)
    count, rate = capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)
    capture.release()
    return max(count, 0) / (stream.rate or rate or DEFAULT_RATE)


def open_video(path: Path, *, threads: int = 0, capture: cv2.VideoCapture | None = None) -> cv2.VideoCapture:
    """Open a video file, in `capture` if one is given. OpenCV turns its frames upright."""
    if not path.is_file() or not path.stat().st_size:
        raise KinesicError("the file is empty" if path.is_file() else "there is no such file")
    # FFmpeg would take a relative path such as `http:a.mp4` for an address. OpenCV wants names in UTF-8,
    # whatever the locale, and crashes on any that is not.
    try:
        name = os.fsencode(path.absolute()).decode()
    except UnicodeDecodeError:
        raise KinesicError("its path is not UTF-8. Rename it") from None
    capture = capture or cv2.VideoCapture()
    if not capture.open(name, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, threads]):
        flaw = flaw_in(path)
        raise KinesicError(f"the file is {flaw}" if flaw else "it has no video track that can be decoded")
    _check_size(int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT)))
    if int(capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT)) in GREY_16_BIT:
        capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
    return capture


def read_picture(path: Path) -> np.ndarray:
    """Read one picture file."""
    data = np.fromfile(path, np.uint8)
    picture = cv2.imdecode(data, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR) if data.size else None
    if picture is None or picture.dtype not in (np.uint8, np.uint16):
        raise KinesicError(f"{path.name} is not a whole picture of 8 or 16 bits. Replace it")
    _check_size(picture.shape[1], picture.shape[0])
    if picture.dtype == np.uint16:
        return picture if picture.ndim == 2 else (picture // 256).astype(np.uint8)
    return picture if picture.ndim == 3 else cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR)


def _checked(decoded: bool, picture: np.ndarray) -> np.ndarray:
    if not decoded:
        raise KinesicError("one of its frames cannot be converted to a picture")
    return picture


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise KinesicError(f"its frames are {width} × {height}, past the limit of 8192 × 8192. Scale it down")


def in_colour(picture: np.ndarray, depth_range: tuple[float, float] | None = None) -> np.ndarray:
    """Return a picture as 8-bit BGR, painting 16-bit depth."""
    return picture if picture.dtype == np.uint8 else _depth_palette(depth_range).take(picture, axis=0)


@functools.cache
def _depth_palette(depth_range: tuple[float, float] | None) -> np.ndarray:
    """Return a colour for each 16-bit depth.

    With no range to go by, red is the logarithm of depth, and green and blue rise and fall with each
    doubling. That resolves 0.3% of the distance in any unit, clips nothing, and is the same for all
    recordings. Zero, which sensors give for no reading, is black.
    """
    depths = np.arange(1 << 16, dtype=np.float64)
    if depth_range:
        shades = np.interp(depths, depth_range, (0, 1))[:, None].repeat(3, axis=1)
    else:
        octaves = np.log2(depths + 1)
        shades = np.stack([abs((octaves + 0.5) % 2 - 1), abs(octaves % 2 - 1), octaves / 16], axis=1)
        shades[0] = 0
    return (shades * 255).round().astype(np.uint8)


def pictures_at(
    path: Path, times: Sequence[float], *, rate: float | None = None, height: int = 90
) -> list[np.ndarray]:
    """Return a small BGR picture near each time. It seeks, so it is quick but not frame-exact."""
    if _is_frames(path):
        files = files_of(path)
        indices = frame_indices(files)
        places = [bisect.bisect(indices, seconds * (rate or DEFAULT_RATE), lo=1) - 1 for seconds in times]
        pictures = [read_picture(files[place]) for place in places if files]
    else:
        capture, pictures = open_video(path), []
        for seconds in times:
            # A seek costs about as much as decoding several seconds.
            if not 0 <= seconds - capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 < 8:
                capture.set(cv2.CAP_PROP_POS_MSEC, seconds * 1000)
            while capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 < seconds - 0.05 and capture.grab():
                pass
            decoded, picture = capture.read()
            pictures += [picture] if decoded else pictures[-1:]
        capture.release()
    sizes = [(max(1, picture.shape[1] * height // picture.shape[0]), height) for picture in pictures]
    return [
        cv2.resize(in_colour(picture), size, interpolation=cv2.INTER_AREA)
        for picture, size in zip(pictures, sizes, strict=True)
    ]

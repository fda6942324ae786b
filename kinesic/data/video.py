"""Reads videos and folders of frames, one timed picture after another.

A picture is (height, width, 3) uint8 in BGR order, upright; or (height, width) uint16 for depth.
"""

import bisect
import functools
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from kinesic.data.containers import flaw_in, packet_flaw_in
from kinesic.data.frames import PICTURE_SUFFIXES, files_of, frame_indices
from kinesic.data.nvdec import NvdecError, nvdec_frames, suits_nvdec
from kinesic.data.recordings import Stream
from kinesic.data.segments import SLACK_SECONDS, Extent
from kinesic.data.signals import DEFAULT_RATE
from kinesic.data.video_file import Frame, VideoFile, check_size
from kinesic.errors import KinesicError


class Pictures:
    """The frames of a stream, as `(index, seconds, load)`.

    A frame is converted to a picture only if `load` is called, which must be before the frames run out.

    Args:
        gpu: Decode on this GPU's NVDEC, if the video suits it.

    Attributes:
        extent: What was read, known once the frames have run out. Its length comes from the frames
            decoded, never from a header.
        remarks: Oddities that the user should hear of.
        decoder_note: For the log: that NVDEC decoded it, or why it failed to.
    """

    extent: Extent

    def __init__(self, stream: Stream, *, threads: int = 0, gpu: int | None = None) -> None:
        self.stream, self.threads, self.gpu = stream, threads, gpu
        self.remarks: list[str] = []
        self.decoder_note = ""

    def __iter__(self) -> Generator[Frame]:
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
            # The last frame lasts one period, unless the rate at the end is plainly not the mean.
            end = last + (self._period if not gap or 0.5 < gap / self._period < 1.5 else gap)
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
        stream = self.stream
        with VideoFile(stream.path, threads=self.threads) as video:
            self._period = 1 / (stream.rate or video.rate or DEFAULT_RATE)
            timing: dict[str, Any] = {
                "period": self._period,
                "stamped": not stream.rate,
                "start": stream.start,
            }
            frame: Any = None
            if self.gpu is not None and suits_nvdec(video):
                try:
                    self.decoder_note = "Large videos are decoded by NVDEC."
                    for frame in nvdec_frames(video, self.gpu, **timing):
                        yield frame
                    self._check_end(video, *frame[:2])
                    return
                except NvdecError as error:
                    self.decoder_note = f"NVDEC failed ({error}), so the CPU decodes in its place."
            given = frame[0] if frame else -1
            for frame in video.frames(**timing):
                if frame[0] > given:
                    yield frame
            self._check_end(video, *frame[:2])

    def _check_end(self, video: VideoFile, last_index: int, seconds: float) -> None:
        """FFmpeg stops at damage as it does at the end, and skips lost frames: tell them apart."""
        count, declared = last_index + 1, video.declared_frames
        if flaw := packet_flaw_in(self.stream.path):
            self.remarks.append(f"the file is {flaw}; the {count} frames that it has keep their times")
        elif count != declared and (flaw := flaw_in(self.stream.path)):
            of = f" of {declared}" if declared > count else ""
            raise KinesicError(
                f"the file is {flaw}: {count}{of} frames decode. Copy it again or re-encode it"
            )
        elif video.read_error and count != declared:
            raise KinesicError(
                f"it is damaged: reading stopped after {count} frames ({video.read_error}). Copy it again"
            )
        elif declared > max(count, seconds / self._period + 2):
            self.remarks.append(f"its header says {declared} frames; the {count} that it has are used")


def _is_frames(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in PICTURE_SUFFIXES


def duration_hint(stream: Stream) -> float:
    """Guess the length in seconds of a stream's whole file from its header, which can be wrong."""
    if _is_frames(stream.path):
        return len(files_of(stream.path)) / (stream.rate or DEFAULT_RATE)
    with VideoFile(stream.path) as video:
        return video.declared_frames / (stream.rate or video.rate or DEFAULT_RATE)


def seek_points(stream: Stream) -> tuple[np.ndarray, float]:
    """Return the times from which a stream's file can be read quickly, and the seconds between frames."""
    if _is_frames(stream.path):
        period = 1 / (stream.rate or DEFAULT_RATE)
        return np.array(frame_indices(files_of(stream.path))) * period, period
    with VideoFile(stream.path) as video:
        # A stated rate times the frames by counting them from the first.
        return np.empty(0) if stream.rate else video.keyframe_times(), 1 / (video.rate or DEFAULT_RATE)


def read_picture(path: Path) -> np.ndarray:
    """Read one picture file."""
    data = np.fromfile(path, np.uint8)
    picture = cv2.imdecode(data, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR) if data.size else None
    if picture is None or picture.dtype not in (np.uint8, np.uint16):
        raise KinesicError(f"{path.name} is not a whole picture of 8 or 16 bits. Replace it")
    check_size(picture.shape[1], picture.shape[0])
    if picture.dtype == np.uint16:
        return picture if picture.ndim == 2 else (picture // 256).astype(np.uint8)
    return picture if picture.ndim == 3 else cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR)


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
    """Return a small BGR picture near each time. Past the end, the last one is repeated."""
    if _is_frames(path):
        files = files_of(path)
        indices = frame_indices(files)
        places = [bisect.bisect(indices, seconds * (rate or DEFAULT_RATE), lo=1) - 1 for seconds in times]
        pictures = [read_picture(files[place]) for place in places if files]
    else:
        pictures = _video_pictures_at(path, times)
    sizes = [(max(1, picture.shape[1] * height // picture.shape[0]), height) for picture in pictures]
    return [
        cv2.resize(in_colour(picture), size, interpolation=cv2.INTER_AREA)
        for picture, size in zip(pictures, sizes, strict=True)
    ]


def _video_pictures_at(path: Path, times: Sequence[float]) -> list[np.ndarray]:
    pictures: list[np.ndarray] = []
    frames: Iterator[Frame] = iter(())
    reached = np.inf
    for seconds in times:
        wanted = max(0.0, seconds - 0.05)
        if not 0 <= seconds - reached < 8:  # A seek costs about as much as decoding several seconds.
            frames = iter(Pictures(Stream(path, start=wanted)))
        try:
            _, reached, load = next(frame for frame in frames if frame[1] >= wanted)
            pictures.append(load())
        except (StopIteration, KinesicError):
            if not pictures:
                raise
            pictures.append(pictures[-1])
    return pictures

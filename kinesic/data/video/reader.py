"""The one interface to video files, folders of frames and cameras."""

import abc
import bisect
import dataclasses
import functools
import math
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np

from kinesic.data.types import DEFAULT_RATE, SLACK_SECONDS, Extent, Stream
from kinesic.data.video.damage import CHECKED_FORMATS, flaw_in
from kinesic.data.video.file import Frame, VideoFile, packet_index
from kinesic.data.video.frames import PICTURE_SUFFIXES, files_of, frame_indices
from kinesic.data.video.nvdec import NvdecError, nvdec_frames, suits_nvdec
from kinesic.data.video.pictures import check_header, read_picture
from kinesic.errors import KinesicError


class VideoReader(abc.ABC):
    """The frames of a stream, as `(index, seconds, load)`. Make one with `open_video`.

    A frame is converted to a picture only if `load` is called, which must be before the frames run out.
    A new kind of source defines `_frames`, and if it can, `declared` and `seek_points`.

    Args:
        threads: How many the codec uses. 0 is one for each core.
        gpu: Decode on this GPU's NVDEC, if the video suits it.

    Attributes:
        extent: What was read, known once the frames have run out. Its length comes from the frames
            decoded, never from a header.
        remarks: Warnings for the user. A worker process cannot log them itself.
        decoder_note: For the log: that NVDEC decoded it, or why it failed to.
        began: The `time.monotonic()` of the first frame, if the source is live.
        interlaced: Each picture weaves two moments together, row by row. Known from the first frame on.
    """

    extent: Extent
    interlaced = False

    def __init__(self, stream: Stream, *, threads: int = 0, gpu: int | None = None) -> None:
        self.stream, self.threads, self.gpu = stream, threads, gpu
        self.remarks: list[str] = []
        self.began: float | None = None
        self.decoder_note, self._period = "", 1 / (stream.rate or DEFAULT_RATE)

    @abc.abstractmethod
    def _frames(self) -> Iterator[Frame]:
        """Yield frames from no later than the stream's start, to the end of the source."""

    def declared(self) -> Extent:
        """Return the whole source's length and rate without decoding it. A header can be wrong."""
        return Extent(0.0, math.inf, 1 / self._period)

    def seek_points(self) -> np.ndarray:
        """Return about the times from which the source can be read quickly, such as its keyframes."""
        return np.empty(0)

    def __iter__(self) -> Generator[Frame]:
        stream, count = self.stream, 0
        first = last = gap = 0.0
        for index, seconds, load in self._frames():
            gap, last = seconds - last, seconds
            if stream.end is not None and seconds >= stream.end - SLACK_SECONDS:
                end = seconds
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

    def pictures_at(self, times: Sequence[float]) -> Iterator[np.ndarray]:
        """Yield the picture that shows at each time: a near one if the rate varies, or the last one."""
        frames: Iterator[Frame] = iter(())
        picture: Any = None
        reached, period = math.inf, 1 / self.declared().rate
        for seconds in times:
            wanted = max(0.0, seconds - period + SLACK_SECONDS)
            if not -period < seconds - reached < 8:  # A seek costs as much as decoding several seconds.
                frames, reached = iter(open_video(dataclasses.replace(self.stream, start=wanted))), -math.inf
            try:
                if reached < wanted:
                    _, reached, load = next(frame for frame in frames if frame[1] >= wanted)
                    picture = load()
            except (StopIteration, KinesicError) as error:
                if picture is None:
                    raise KinesicError(str(error) or f"it has no frame at {seconds:g} s") from error
            yield picture

    def keyframes_at(self, times: Sequence[float]) -> Iterator[np.ndarray]:
        """Yield the pictures at some of the `seek_points`, and decode nothing between them."""
        for start in times:
            for _, _, load in open_video(dataclasses.replace(self.stream, start=start), threads=self.threads):
                yield load()
                break


class FolderReader(VideoReader):
    """A folder of numbered frames, or one picture."""

    def _frames(self) -> Iterator[Frame]:
        if not (files := files_of(self.stream.path)):
            raise KinesicError("the folder holds no pictures")
        if len(files) == 1 and check_header(files[0].name, files[0].read_bytes()):
            self.remarks.append("only the first of its pictures is read. Save them as a video or as frames")
        indices = frame_indices(files)
        if missing := indices[-1] + 1 - len(files):
            self.remarks.append(f"its numbering lacks {missing} frames; the others keep their times")
        for index, file in zip(indices, files, strict=True):
            yield index, index * self._period, functools.partial(read_picture, file)

    def declared(self) -> Extent:
        count = max(frame_indices(files_of(self.stream.path)), default=-1) + 1  # Missing frames count too.
        return Extent(0.0, count * self._period, 1 / self._period)

    def seek_points(self) -> np.ndarray:
        return np.array(frame_indices(files_of(self.stream.path))) * self._period

    def pictures_at(self, times: Sequence[float]) -> Iterator[np.ndarray]:
        frames = list(self._frames())
        for seconds in times:
            yield frames[bisect.bisect(frames, seconds, lo=1, key=lambda frame: frame[1]) - 1][2]()

    keyframes_at = pictures_at


class FileReader(VideoReader):
    """A video file. A stated rate times its frames by counting them from the first."""

    def declared(self) -> Extent:
        with VideoFile(self.stream.path) as video:
            rate = self.stream.rate or video.rate or DEFAULT_RATE
            return Extent(0.0, video.declared_frames / rate, rate)

    def seek_points(self) -> np.ndarray:
        if self.stream.rate:
            return np.empty(0)
        index = packet_index(self.stream.path)
        return (index.keyframes - index.stamps[:1].sum()) * index.tick_seconds

    def _frames(self) -> Iterator[Frame]:
        with VideoFile(self.stream.path, threads=self.threads) as video:
            self._period = 1 / (self.stream.rate or video.rate or DEFAULT_RATE)
            if not (self.stream.rate or video.rate):
                fix = "If that is wrong, give its rate in a manifest"
                self.remarks.append(f"it states no frame rate, and is read at {DEFAULT_RATE:g}. {fix}")
            index, seconds, end = -1, 0.0, (self.stream.end or math.inf) - SLACK_SECONDS
            for frame in self._decoded(video):
                if frame[0] > index:  # The CPU starts over where NVDEC has broken off.
                    index, seconds, _ = frame
                    if seconds >= end and video.has_lost_frames() and flaw_in(video.path):
                        raise KinesicError("it is damaged: frames are lost. Copy it again")
                    yield frame
            self._check_end(video, index + 1, seconds)

    def _decoded(self, video: VideoFile) -> Iterator[Frame]:
        stream = self.stream
        timing: dict[str, Any] = {"period": self._period, "stamped": not stream.rate, "start": stream.start}
        if self.gpu is not None and suits_nvdec(video):
            try:
                self.decoder_note = "Large videos are decoded by NVDEC."
                yield from nvdec_frames(video, self.gpu, **timing)
                return
            except NvdecError as error:
                self.decoder_note = f"NVDEC failed ({error}), so the CPU decodes in its place."
        for frame in video.frames(**timing):
            self.interlaced = video.interlaced
            yield frame

    def _check_end(self, video: VideoFile, count: int, seconds: float) -> None:
        """Refuse a damaged file. FFmpeg stops at damage and skips lost frames without an error."""
        declared = video.declared_frames
        if video.format in CHECKED_FORMATS and count != declared and (flaw := flaw_in(self.stream.path)):
            of = f" of {declared}" if declared > count else ""
            raise KinesicError(
                f"the file is {flaw}: {count}{of} frames decode. Copy it again or re-encode it"
            )
        if video.read_error and count != declared:
            raise KinesicError(
                f"it is damaged: reading stopped after {count} frames ({video.read_error}). Copy it again"
            )
        if video.corrupt:
            self.remarks.append("some of its frames are damaged or missing; the others keep their times")
        elif declared > max(count, seconds / self._period + 2) and video.promises_more_than(count):
            self.remarks.append(f"its header says {declared} frames; the {count} that it has are used")


class ShiftedReader(VideoReader):
    """A stream with an offset. Its times are the recording's, and its frames keep their numbers."""

    def __init__(self, stream: Stream, *, threads: int = 0, gpu: int | None = None) -> None:
        super().__init__(stream, threads=threads, gpu=gpu)
        self._source = open_video(stream.unshifted(), threads=threads, gpu=gpu)
        self._offset, self.remarks = stream.offset or 0, self._source.remarks

    def declared(self) -> Extent:
        own = self._source.declared()
        return Extent(max(0.0, self._offset), own.end + self._offset, own.rate)

    def seek_points(self) -> np.ndarray:
        points = self._source.seek_points() + self._offset
        return points[points >= 0]

    def _frames(self) -> Iterator[Frame]:
        source = self._source
        for index, seconds, load in source._frames():
            self._period, self.decoder_note = source._period, source.decoder_note
            self.interlaced = source.interlaced
            yield index, seconds + self._offset, load


def open_video(stream: Stream, *, threads: int = 0, gpu: int | None = None) -> VideoReader:
    """Return the reader for a stream. Nothing is opened until it is asked for something."""
    if stream.offset:
        return ShiftedReader(stream, threads=threads, gpu=gpu)
    pictures = stream.path.is_dir() or stream.path.suffix.lower() in PICTURE_SUFFIXES
    return (FolderReader if pictures else FileReader)(stream, threads=threads, gpu=gpu)

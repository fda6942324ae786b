"""Decodes one video file through PyAV, in software or on a GPU's NVDEC."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import av
import numpy as np
from av.codec.hwaccel import HWAccel

from kinesic.data.files import version_of
from kinesic.data.types import SLACK_SECONDS
from kinesic.data.video.container import DECODER_OPTIONS, check_size, format_of, open_container, video_tracks
from kinesic.data.video.damage import flaw_in
from kinesic.data.video.display import Display
from kinesic.errors import KinesicError

# A raw stream that claims this many frames a second is stating its time base, and not its rate.
MAX_RAW_RATE = 1000

# A frame's index, its time in seconds, and a function that converts it to a picture.
Frame = tuple[int, float, Callable[[], np.ndarray]]


@dataclass(frozen=True)
class PacketIndex:
    """The timestamps of a video's packets and of its keyframes, sorted, in ticks of `tick_seconds`."""

    stamps: np.ndarray
    keyframes: np.ndarray
    tick_seconds: float


class VideoFile:
    """The first video track of a file that is not a cover or a thumbnail.

    Args:
        threads: How many the codec uses. 0 is one for each core.
        gpu: Decode on this GPU's NVDEC. What that cannot decode raises `av.FFmpegError`.

    Attributes:
        rate: The frames per second that the header declares, or 0.
        declared_frames: The header's count of shown frames, or what its duration implies. It can be wrong.
        read_error: Why the file could not be read to its end, or "".
        corrupt: A packet or a frame that was read had pieces missing.
        last_packet: The timestamp and the position in the file of the packet that was read last.
        raw: It is a bare codec stream, with no container to give times.
        joinable: Its format lets recordings be joined end to end, each with its own clock.
        origin: The time of the first frame on the file's own clock, which its sound shares.
    """

    def __init__(self, path: Path, *, threads: int = 0, gpu: int | None = None) -> None:
        if not path.is_file() or not path.stat().st_size:
            raise KinesicError("the file is empty" if path.is_file() else "there is no such file")
        self.path, self._threads, self._gpu = path, threads, gpu
        self.read_error, self.corrupt = "", False
        self.last_packet: Any = None
        self._open()
        self._declared_size = self.codec.width, self.codec.height
        check_size(*self._declared_size)
        self.format, flags = format_of(self.container), self.container.format.flags
        self.raw = bool(flags & av.format.Flags.no_timestamps.value) or self.format.endswith("_pipe")
        self.joinable = bool(flags & av.format.Flags.ts_discont.value)
        self.tick_seconds = float(self.track.time_base)
        self.rate, self.declared_frames = self._rate_and_count()

    def _rate_and_count(self) -> tuple[float, int]:
        track, count = self.track, self.track.frames
        rate = track.average_rate or track.guessed_rate or 0
        if self.raw:  # FFmpeg assumes 25 frames a second. Only the codec's own header may know better.
            rate = self.codec.framerate if 0 < (self.codec.framerate or 0) < MAX_RAW_RATE else 0
        elif self.format in ("avi", "dv") and 0 < 1.5 * (track.guessed_rate or 0) < rate:
            # These headers count the ticks of a clock, and a frame may last for many of them.
            rate, count = track.guessed_rate, math.ceil(count * track.guessed_rate / rate)
        seconds = (track.duration or 0) * self.tick_seconds or (self.container.duration or 0) / av.time_base
        if self.format == "mov" and count > seconds * rate + 0.25 > 0.25:
            # A trimmed file keeps frames that it never shows. The count and the mean rate include them.
            count = self._shown_frames() or count
            rate = count / seconds if count < track.frames and abs(count - seconds * rate) > 1 else rate
        return float(rate), count or round(seconds * rate)

    def _shown_frames(self) -> int:
        return sum(not entry.is_discard for entry in self.track.index_entries)

    def _open(self) -> None:
        # Frames stay on the GPU, so that only those that are sampled are copied back.
        nvdec = None if self._gpu is None else HWAccel("cuda", str(self._gpu), False, is_hw_owned=True)
        try:
            # FFmpeg would take a relative path such as `http:a.mp4` for an address.
            self.container = open_container(str(self.path.absolute()), nvdec)
        except av.FFmpegError as error:
            if nvdec:
                raise
            if flaw := not isinstance(error, PermissionError) and flaw_in(self.path):
                raise KinesicError(f"the file is {flaw}. Copy it again") from error
            raise KinesicError(f"it has no video track that can be read ({error.strerror})") from error
        if not (tracks := video_tracks(self.container)):
            self.container.close()
            raise KinesicError("it has no video track that can be decoded")
        self.track: Any = tracks[0]
        self.codec: Any = self.track.codec_context
        self.codec.thread_type, self.codec.thread_count = "AUTO", 1 if nvdec else self._threads
        self.codec.options = dict(DECODER_OPTIONS)

    def first_frame(self, frames: Iterator[Any] | None = None) -> Any:
        """Decode the first frame, which sets `display`, `interlaced` and `origin`."""
        if (first := next(frames or self._decoded(), None)) is None:
            cause = "" if all(self._declared_size) else ": they are damaged, or past the limit of 8192 × 8192"
            raise KinesicError(f"no frame of it can be decoded{cause}")
        self.display = Display.of(first, self._declared_size, self.track.sample_aspect_ratio)
        self.interlaced = first.interlaced_frame
        self.origin = ((self.track.start_time or 0) if first.pts is None else first.pts) * self.tick_seconds
        return first

    def frames(self, period: float, *, stamped: bool = True, start: float = 0.0) -> Iterator[Frame]:
        """Yield frames to the end of the file, from the first or from a keyframe not after `start`.

        Args:
            period: The seconds between frames that have no timestamp.
            stamped: Trust the timestamps. Otherwise all frames are `period` apart.
        """
        frames = self._decoded()
        first = self.first_frame(frames)
        origin, index, frame = _stamp(first) if stamped and not self.raw else None, 0, first
        if start and origin is not None and (keyframes := self._keyframes_before(start, origin)):
            frames.close()
            index, frame, frames = self._seek(keyframes, start, origin)
        seconds = -period
        while frame is not None:
            # The last frames of an AVI with B-frames have no timestamp.
            stamp: Any = None if origin is None else _stamp(frame)
            own = None if stamp is None else (stamp - origin) * self.tick_seconds
            if own is not None and self.joinable and seconds >= 0 and clock_restarts(own - seconds):
                origin, own = stamp - (seconds + period) / self.tick_seconds, None
            seconds = own if own is not None and own > seconds else seconds + period
            yield index, seconds, functools.partial(self.display.picture, frame)
            index, frame = index + 1, next(frames, None)

    def _keyframes_before(self, start: float, origin: int) -> list[int]:
        """Return the last two keyframes, latest first. AVI stamps one a little before it is shown."""
        keyframes = packet_index(self.path).keyframes
        times = (keyframes - origin) * self.tick_seconds
        return keyframes[(times > 0) & (times <= start + SLACK_SECONDS)][:-3:-1].tolist()

    def _seek(self, keyframes: list[int], start: float, origin: int) -> tuple[int, Any, Any]:
        """Return the index of the frame at which decoding goes on, that frame, and the following ones."""
        stamps = packet_index(self.path).stamps
        for keyframe in keyframes:
            with contextlib.suppress(av.FFmpegError, KinesicError):
                self.container.seek(keyframe, stream=self.track)
                frames = self._decoded(from_keyframe=True)
                frame = next((each for each in frames if each.key_frame), None)
                stamp: Any = frame and _stamp(frame)
                known = stamp is not None and stamp in stamps
                if known and 0 <= (stamp - origin) * self.tick_seconds <= start + SLACK_SECONDS:
                    return int(stamps.searchsorted(stamp) - stamps.searchsorted(origin)), frame, frames
                frames.close()
        self.container.close()  # Seeking back to the start can miss the first frame.
        self._open()
        frames = self._decoded()
        return 0, next(frames), frames

    def _decoded(self, *, from_keyframe: bool = False) -> Any:
        """Yield PyAV's frames. A packet that does not decode is damage, unless no frame follows it."""
        count, broken = 0, False
        for packet in self.packets():
            if from_keyframe := from_keyframe and packet is not None and not packet.is_keyframe:
                continue
            try:
                frames = self.codec.decode(packet)
            except av.FFmpegError:
                if self._gpu is not None:
                    raise
                broken = True
                continue
            if broken and frames and packet is not None:
                raise KinesicError(
                    f"it is damaged: decoding broke off after {count} frames. Copy it again or re-encode it"
                )
            count += len(frames)
            self.corrupt |= any(frame.is_corrupt for frame in frames)
            yield from frames

    def packets(self) -> Iterator[Any]:
        """Yield the packets as far as they can be read, and then None, which drains the decoder."""
        try:
            for packet in self.container.demux(self.track):
                if packet.size:
                    self.corrupt |= packet.is_corrupt
                    self.last_packet = packet.dts, packet.pos
                    yield packet
        except av.FFmpegError as error:
            self.read_error = error.strerror or "an unknown error"
        yield None

    def packet_table(self) -> np.ndarray:
        """Return (4, packets): each one's pts and dts, or NaN, and its flags keyframe and discard."""
        packets = (each for each in self.packets() if each is not None)
        rows = [(each.pts, each.dts, each.is_keyframe, each.is_discard) for each in packets]
        return np.array(rows, float).reshape(-1, 4).T

    def promises_more_than(self, count: int) -> bool:
        """Tell whether decoding only `count` frames means a loss, and not a trim or a longer sound track."""
        if self.format == "mov":
            return self._shown_frames() > count
        return self.format != "matroska"

    def has_lost_frames(self) -> bool:
        """Tell whether an AVI has lost frames so far. It has no timestamps, so the later ones move up."""
        if self.format != "avi" or not self.last_packet or None in self.last_packet:
            return False
        (stamp, position), entries = self.last_packet, self.track.index_entries
        place = entries.search_timestamp(stamp, any_frame=True)
        return place >= 0 and position > entries[place].pos + entries[place].size + 16

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.container.close()


def clock_restarts(step: Any) -> Any:
    """Tell whether a step, in seconds, between two timestamps is where two MPEG recordings were joined.

    FFmpeg takes a step back of over a minute for a clock that has wrapped, and so adds a day.
    """
    return (step < -1) | (step > 3600)


def packet_index(path: Path) -> PacketIndex:
    """Read a video's packets without decoding any. If their timestamps are unusable, the index is empty."""
    return _packet_index(path, version_of(path))


@functools.lru_cache(4)
def _packet_index(path: Path, _version: object) -> PacketIndex:
    with VideoFile(path) as video:
        shown, decoded, is_keyframe, _ = video.packet_table()
    stamps = decoded if np.isnan(shown).any() else shown
    keyframes = stamps[is_keyframe > 0]
    joined = video.joinable and clock_restarts(np.diff(stamps) * video.tick_seconds).any()
    unusable = (
        np.isnan(stamps).any() or len(np.unique(stamps)) < len(stamps) or (np.diff(keyframes) < 0).any()
    )
    if video.raw or joined or unusable:
        stamps = keyframes = stamps[:0]
    return PacketIndex(np.sort(stamps).astype(np.int64), keyframes.astype(np.int64), video.tick_seconds)


def _stamp(frame: Any) -> Any:
    return frame.dts if frame.pts is None else frame.pts

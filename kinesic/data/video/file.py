"""Decodes one video file through PyAV, in software or on a GPU's NVDEC."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import av
import cv2
import numpy as np
from av.codec.hwaccel import HWAccel
from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter

from kinesic.data.files import version_of
from kinesic.data.types import SLACK_SECONDS
from kinesic.data.video.containers import flaw_in
from kinesic.errors import KinesicError

MAX_PIXELS = 8192 * 8192
HDR_TRANSFERS = ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67
# All from film on, which are BT.2020, XYZ, the two of P3, and EBU 3213.
WIDE_PRIMARIES = {each for each in ColorPrimaries if each >= ColorPrimaries.FILM}

# A frame's index, its time in seconds, and a function that converts it to a picture.
Frame = tuple[int, float, Callable[[], np.ndarray]]


class _Reformatters(threading.local):
    """They outlast a file, since the table that maps HDR takes about a second to make."""

    def __init__(self) -> None:
        self.downloader, self.converter = VideoReformatter(), VideoReformatter()


_reformatters = _Reformatters()


@dataclass(frozen=True)
class PacketIndex:
    """The timestamps of a video's packets and of its keyframes, sorted, in ticks of `tick_seconds`."""

    stamps: np.ndarray
    keyframes: np.ndarray
    tick_seconds: float


class VideoFile:
    """The first video track of a file.

    Args:
        threads: Of the codec. 0 is one for each core.
        gpu: Decode on this GPU's NVDEC. What that cannot decode raises `av.FFmpegError`.

    Attributes:
        rate: The frames per second that the header declares, or 0.
        declared_frames: The header's count, or what its duration implies. It can be wrong.
        read_error: Why the file could not be read to its end, or "".
    """

    def __init__(self, path: Path, *, threads: int = 0, gpu: int | None = None) -> None:
        if not path.is_file() or not path.stat().st_size:
            raise KinesicError("the file is empty" if path.is_file() else "there is no such file")
        self.path, self._threads, self._gpu = path, threads, gpu
        self.read_error = ""
        self._open()
        track, codec = self._track, self.codec
        check_size(codec.width, codec.height)
        # A raw stream has no container, so FFmpeg assumes 25 there; the codec's own header knows better.
        raw = self._container.format.flags & av.format.Flags.no_timestamps.value
        self.rate = float((raw and codec.framerate) or track.average_rate or track.guessed_rate or 0)
        seconds = (self._container.duration or 0) / av.time_base
        self.declared_frames: int = track.frames or round(seconds * self.rate)
        self._tick_seconds = float(track.time_base)

    def _open(self) -> None:
        # Frames stay on the GPU, so that only those that are sampled are copied back.
        nvdec = None if self._gpu is None else HWAccel("cuda", str(self._gpu), False, is_hw_owned=True)
        self._container = _open_container(self.path, nvdec)
        self._track: Any = self._container.streams.video[0]
        self.codec: Any = self._track.codec_context
        self.codec.thread_type, self.codec.thread_count = "AUTO", 1 if nvdec else self._threads

    def frames(self, period: float, *, stamped: bool = True, start: float = 0.0) -> Iterator[Frame]:
        """Yield frames to the end of the file, from the first or from a keyframe not after `start`.

        Args:
            period: The seconds between frames that have no timestamp.
            stamped: Trust the timestamps. Otherwise all frames are `period` apart.
        """
        frames = self._decoded()
        if (first := next(frames, None)) is None:
            raise KinesicError("no frame of it can be decoded")
        self._size, self._upright = (first.width, first.height), _display_transform(first)
        origin, index, frame = _stamp(first), 0, first
        if start and stamped and origin is not None and (keyframes := self._keyframes_before(start, origin)):
            frames.close()
            index, frame, frames = self._seek(keyframes, start, origin)
        seconds = -period
        while frame is not None:
            # Raw streams, and the last frames of an AVI with B-frames, have no timestamp.
            stamp = _stamp(frame) if stamped and origin is not None else None
            own = None if stamp is None else (stamp - origin) * self._tick_seconds
            seconds = own if own is not None and own > seconds else seconds + period
            yield index, seconds, functools.partial(self._picture, frame)
            index, frame = index + 1, next(frames, None)

    def _keyframes_before(self, start: float, origin: int) -> list[int]:
        """Return the last two, latest first: AVI stamps a keyframe a little before it is shown."""
        keyframes = packet_index(self.path).keyframes
        times = (keyframes - origin) * self._tick_seconds
        return keyframes[(times > 0) & (times <= start + SLACK_SECONDS)][:-3:-1].tolist()

    def _seek(self, keyframes: list[int], start: float, origin: int) -> tuple[int, Any, Any]:
        """Return the index of the frame at which decoding goes on, that frame, and the following ones."""
        stamps = packet_index(self.path).stamps
        for keyframe in keyframes:
            with contextlib.suppress(av.FFmpegError, KinesicError):
                self._container.seek(keyframe, stream=self._track)
                frames = self._decoded(from_keyframe=True)
                frame = next((each for each in frames if each.key_frame), None)
                stamp: Any = frame and _stamp(frame)
                known = stamp is not None and stamp in stamps
                if known and 0 <= (stamp - origin) * self._tick_seconds <= start + SLACK_SECONDS:
                    return int(stamps.searchsorted(stamp) - stamps.searchsorted(origin)), frame, frames
                frames.close()
        self._container.close()  # A seek to the top can miss it.
        self._open()
        frames = self._decoded()
        return 0, next(frames), frames

    def _decoded(self, *, from_keyframe: bool = False) -> Any:
        """Yield PyAV's frames. A packet that does not decode is damage, unless no frame follows it."""
        count, broken = 0, False
        for packet in self._packets():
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
            yield from frames

    def _packets(self) -> Iterator[Any]:
        """Yield the packets as far as they can be read, and then None, which drains the decoder."""
        try:
            yield from (packet for packet in self._container.demux(video=0) if packet.size)
        except av.FFmpegError as error:
            self.read_error = error.strerror or "an unknown error"
        yield None

    def _picture(self, frame: av.VideoFrame) -> np.ndarray:
        try:
            if frame.format.name == "cuda":
                # From the software decoder's own layout, the conversion gives the very same picture.
                frame = _reformatters.downloader.reformat(frame, format="yuv420p", threads=1)
            layout = "gray16le" if frame.format.name in ("gray16le", "gray16be") else "bgr24"
            options = {"interpolation": "BICUBIC", "threads": 1, **_colour_mapping(frame)}
            converted = _reformatters.converter.reformat(frame, *self._size, layout, **options)
        except av.FFmpegError as error:
            raise KinesicError("one of its frames cannot be converted to a picture") from error
        return np.ascontiguousarray(self._upright(converted.to_ndarray()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()


def check_size(width: int, height: int) -> None:
    """Refuse frames past the limit of size."""
    if width * height > MAX_PIXELS:
        raise KinesicError(f"its frames are {width} × {height}, past the limit of 8192 × 8192. Scale it down")


def _open_container(path: Path, nvdec: HWAccel | None = None) -> Any:
    # FFmpeg would take a relative path such as `http:a.mp4` for an address. The timestamps that PyAV
    # makes up by default are out of order where there are B-frames.
    options: dict[str, Any] = {"container_options": {"fflags": "-genpts"}, "metadata_errors": "replace"}
    try:
        container = av.open(str(path.absolute()), hwaccel=nvdec, **options)
    except av.FFmpegError:
        if nvdec:
            raise
    else:
        if container.streams.video and container.streams.video[0].codec_context:
            return container
        container.close()
    flaw = flaw_in(path)
    raise KinesicError(f"the file is {flaw}" if flaw else "it has no video track that can be decoded")


def packet_index(path: Path) -> PacketIndex:
    """Read a video's packets without decoding any. Unless their timestamps are sound, the index is empty."""
    return _packet_index(path, version_of(path))


@functools.lru_cache(4)
def _packet_index(path: Path, _version: object) -> PacketIndex:
    with VideoFile(path) as video:
        packets = [(each.pts, each.dts, each.is_keyframe) for each in video._packets() if each is not None]
    shown, decoded, is_keyframe = np.array(packets, float).reshape(-1, 3).T
    stamps = decoded if np.isnan(shown).any() else shown
    keyframes = stamps[is_keyframe > 0]
    if np.isnan(stamps).any() or len(np.unique(stamps)) < len(stamps) or (np.diff(keyframes) < 0).any():
        stamps = keyframes = stamps[:0]
    return PacketIndex(np.sort(stamps).astype(np.int64), keyframes.astype(np.int64), video._tick_seconds)


def _stamp(frame: Any) -> Any:
    return frame.dts if frame.pts is None else frame.pts


def _colour_mapping(frame: av.VideoFrame) -> dict[str, Any]:
    """Map HDR and wide-gamut video to the BT.709 that encoders learnt on, as FFmpeg does if not stopped."""
    hdr, wide = frame.color_trc in HDR_TRANSFERS, frame.color_primaries in WIDE_PRIMARIES
    transfer = ColorTrc.BT709 if hdr else frame.color_trc
    primaries = ColorPrimaries.BT709 if wide else frame.color_primaries
    return {"dst_color_trc": transfer, "dst_color_primaries": primaries} if hdr or wide else {}


def _display_transform(frame: Any) -> Callable[[np.ndarray], np.ndarray]:
    """Return the quarter turns and mirroring that a frame's display matrix asks for."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    # The stored pixel (x, y) is shown at (ax + cy, bx + dy).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
    turned = abs(b) > abs(a)
    mirror_x, mirror_y = (c < 0, b < 0) if turned else (a < 0, d < 0)

    def upright(picture: np.ndarray) -> np.ndarray:
        picture = cv2.transpose(picture) if turned else picture
        picture = cv2.flip(picture, 1) if mirror_x else picture
        return cv2.flip(picture, 0) if mirror_y else picture

    return upright

"""Writes a stream as a video file, with its timing and its sound."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter

from kinesic.data.files import atomic_write
from kinesic.data.types import Stream
from kinesic.data.video.reader import FileReader, open_video
from kinesic.data.video.sound import SAMPLE_RATE, sound_of
from kinesic.errors import KinesicError

KEYFRAME_SECONDS = 0.5


class Codecs(NamedTuple):
    """FFmpeg's names for a container and its two encoders, and the options of the first encoder."""

    container: str
    video: str
    audio: str
    options: dict[str, str]


# Without B-frames, a player reaches any frame by decoding only those before it.
_H264 = "libx264", "aac", {"preset": "veryfast", "crf": "22", "bf": "0"}
_VP8 = {"deadline": "realtime", "cpu-used": "8", "crf": "10", "b": "8M", "auto-alt-ref": "0"}
CODECS = {
    ".mp4": Codecs("mp4", *_H264),
    ".mov": Codecs("mov", *_H264),
    ".mkv": Codecs("matroska", *_H264),
    ".avi": Codecs("avi", "mjpeg", "pcm_s16le", {"qmin": "3", "qmax": "3"}),
    ".webm": Codecs("webm", "libvpx", "libopus", _VP8),
}


def fitted(width: float, height: float, long_side: int, short_side: int) -> tuple[int, int]:
    """Shrink a size to fit a box, portrait or landscape, and round it to even numbers for the codec."""
    scale = min(1, long_side / max(width, height), short_side / min(width, height))
    return 2 * max(1, round(width * scale / 2)), 2 * max(1, round(height * scale / 2))


def clock_tick(rate: float) -> Fraction:
    """Return MPEG's usual unit of time, or one that suits a high-speed camera or a time lapse."""
    return Fraction(1, 90_000 * math.ceil(rate / 9000) if rate > 0.01 else 1000)


def encode_video(
    path: Path, stream: Stream, draw: Callable[[float, np.ndarray], np.ndarray], codecs: Codecs
) -> None:
    """Write each frame of a stream at its own time, counted from the first that is written.

    Args:
        draw: Takes a frame's time and picture, and gives what to write: 8-bit BGR, always of one even size.
    """
    reader = open_video(stream)
    # Only MP4 and MOV have a clock for over 1000 frames a second. AVI's has one tick for each frame.
    fine, jpeg, declared = codecs.container in ("mp4", "mov"), codecs.video == "mjpeg", reader.declared().rate
    rate = Fraction(min(declared, 1000)).limit_denominator(1_000_000)
    tick = clock_tick(declared) if fine else 1 / rate if codecs.container == "avi" else Fraction(1, 1000)

    def drawn() -> Iterator[tuple[float, np.ndarray]]:
        for _, seconds, load in reader:
            picture = load()
            if reader.interlaced:  # Few players deinterlace, so the two fields are blended.
                picture = cv2.GaussianBlur(picture, (1, 3), 0)
            yield seconds, draw(seconds, picture)

    def packets(track: Any, frames: Iterable[tuple[float, np.ndarray]]) -> Iterator[av.Packet]:
        converter, stamp, keyframe = VideoReformatter(), -1, -math.inf
        colours: dict[str, Any] = {"dst_colorspace": "ITU601" if jpeg else "ITU709", "threads": 1}
        colours["dst_color_range"] = "JPEG" if jpeg else "MPEG"
        for seconds, picture in frames:
            if (own := round((seconds - start) / tick)) <= stamp and not fine:
                continue
            frame = av.VideoFrame.from_ndarray(picture, "bgr24")
            frame = converter.reformat(frame, format="yuv420p", **colours)
            stamp = max(stamp + 1, own)
            frame.pts, frame.time_base = stamp, tick
            if seconds >= keyframe + 0.999 * KEYFRAME_SECONDS:
                frame.pict_type, keyframe = PictureType.I, seconds
            yield from track.encode(frame)
        yield from track.encode()

    def timed(packets: Iterable[Any]) -> Iterator[av.Packet]:
        padded: Iterable[Any] = itertools.chain(packets, [None])
        for packet, following in itertools.pairwise(padded):
            end = round((reader.extent.end - start) / tick) if following is None else following.pts
            packet.duration = max(1, end - packet.pts)
            yield packet

    frames = drawn()
    start, picture = first = next(frames)
    with video_file(path, codecs, tick) as file:
        track = _add_video_track(file, codecs, rate, tick, picture)
        mux_with_sound(file, timed(packets(track, itertools.chain([first], frames))), stream, start, codecs)


def _add_video_track(file: Any, codecs: Codecs, rate: Fraction, tick: Fraction, picture: np.ndarray) -> Any:
    track = file.add_stream(codecs.video, rate, dict(codecs.options))
    codec = track.codec_context
    (codec.height, codec.width), codec.thread_type = picture.shape[:2], "AUTO"
    track.time_base = codec.time_base = tick
    codec.color_range = 2 if codecs.video == "mjpeg" else 1  # Full range, or else limited.
    if codecs.video != "mjpeg":
        codec.colorspace = codec.color_primaries = codec.color_trc = 1  # BT.709
    if codecs.video == "libx264" and rate > 60:  # Hardware decoders refuse the higher levels.
        codec.options["level"] = "5.1"
    return track


@contextlib.contextmanager
def video_file(path: Path, codecs: Codecs, tick: Fraction) -> Iterator[Any]:
    """Open a container that takes the place of `path` once it is whole, with its index at the front."""
    with atomic_write(path) as temp:
        # In its usual milliseconds, an MP4's edit list would cut off the last frames of a fast video.
        options = {"movflags": "faststart", "movie_timescale": str(tick.denominator)}
        try:
            with av.open(str(temp.absolute()), "w", codecs.container, container_options=options) as file:
                yield file
        except av.FFmpegError as error:
            raise KinesicError(f"{path} could not be written: {error.strerror}.") from error


def mux_with_sound(file: Any, packets: Iterable[Any], stream: Stream, start: float, codecs: Codecs) -> None:
    """Write a video track's packets, interleaved with the stream's sound from `start` to their end."""
    if not isinstance(open_video(Stream(stream.path)), FileReader):
        file.mux(packets)
        return
    with contextlib.closing(sound_of(stream, start)) as sound:
        samples, done = next(sound, None), 0
        track: Any = samples is not None and file.add_stream(codecs.audio, SAMPLE_RATE, bit_rate=128_000)
        if track and codecs.audio == "aac":
            track.options = {"aac_coder": "fast"}
        for packet in packets:
            due = round((packet.pts + packet.duration) * packet.time_base * SAMPLE_RATE)
            file.mux(packet)
            while samples is not None and done < due:
                part, rest = np.hsplit(samples, [due - done])
                frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(part), "fltp", "stereo")
                frame.pts, frame.rate, frame.time_base = done, SAMPLE_RATE, Fraction(1, SAMPLE_RATE)
                file.mux(track.encode(frame))
                samples, done = rest if rest.size else next(sound, None), done + frame.samples
        if track:
            file.mux(track.encode())

"""Videos that every browser plays and seeks in, with a `currentTime` that is kinesic's own time."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from kinesic.data.types import DEFAULT_RATE, SLACK_SECONDS, Stream
from kinesic.data.video.damage import flaw_in
from kinesic.data.video.display import colour_mapping
from kinesic.data.video.file import VideoFile, clock_restarts, packet_index
from kinesic.data.video.pictures import in_colour
from kinesic.data.video.reader import FileReader, open_video
from kinesic.data.video.writer import CODECS, clock_tick, encode_video, fitted, mux_with_sound, video_file
from kinesic.errors import KinesicError

# Someone is waiting to watch a copy, and this preset takes a third less time than the usual one.
MP4 = CODECS[".mp4"]._replace(options=CODECS[".mp4"].options | {"preset": "superfast", "crf": "24"})
PROFILES = "Constrained Baseline", "Baseline", "Main", "High"
# The most that the H.264 decoders of Windows and of phones take.
MAX_LONG_SIDE, MAX_SHORT_SIDE = 4096, 2304


def plays_in_browsers(stream: Stream) -> bool:
    """Tell, from its headers and first frame, whether Chromium, Firefox and Safari play a file as it is."""
    if stream.path.suffix.lower() not in (".mp4", ".m4v"):
        return False
    try:
        with VideoFile(stream.path, threads=1) as video:
            file, track = video.container, video.track
            if video.format != "mov" or file.metadata.get("major_brand", "qt").startswith("qt"):
                return False
            # Browsers differ over fragments and over edit lists that cut, and both show in the index.
            stamps = [entry.timestamp for entry in track.index_entries if not entry.is_discard]
            whole = len(stamps) == track.frames == len(track.index_entries) and len(file.streams.video) == 1
            if not (whole and _suits_browsers(video) and video.origin == file.start_time == 0):
                return False
            times = (np.array(stamps) - stamps[0]) * video.tick_seconds
            if stream.rate and abs(times - np.arange(len(times)) / stream.rate).max() > SLACK_SECONDS:
                return False
            cut_short = track.index_entries[-1].pos + track.index_entries[-1].size > file.size
            sounds = (each.codec_context for each in file.streams.audio)
            return not cut_short and all(
                each and each.name == "aac" and each.channels <= 2 for each in sounds
            )
    except KinesicError:
        return False


def write_playable(stream: Stream, target: Path, on_progress: Callable[[float], None] | None = None) -> None:
    """Write all of a stream, whatever its `start`, `end` and `crop`, as an MP4 that plays in browsers.

    Args:
        on_progress: Is given the share that is done, from 0 to 1.
    """
    stream, report = Stream(stream.path, stream.rate), on_progress or (lambda _: None)
    reader = open_video(stream)
    if not (isinstance(reader, FileReader) and _remuxed(stream, target, report)):
        length, size = reader.declared().end, None

        def draw(seconds: float, picture: np.ndarray) -> np.ndarray:
            nonlocal size
            report(min(seconds / length, 0.99) if length else 0.0)
            size = size or fitted(picture.shape[1], picture.shape[0], 1280, 720)
            return cv2.resize(in_colour(picture), size, interpolation=cv2.INTER_AREA)

        encode_video(target, stream, draw, MP4)
    report(1.0)


def frame_times(path: Path) -> np.ndarray:
    """Return the sorted presentation time in seconds of each frame of a playable file, without decoding."""
    index = packet_index(path)
    return index.stamps * index.tick_seconds


def _suits_browsers(video: VideoFile) -> bool:
    """Tell whether browsers show a track's pictures as kinesic does. They rotate, but not all mirror."""
    first, codec = video.first_frame(), video.codec
    size = first.width, first.height
    return (
        codec.name == "h264"
        and codec.profile in PROFILES
        and first.format.name in ("yuv420p", "yuvj420p")
        and video.display.size == size == fitted(*size, MAX_LONG_SIDE, MAX_SHORT_SIDE)
        and not (video.interlaced or video.display.mirrored or colour_mapping(first))
    )


def _remuxed(stream: Stream, target: Path, report: Callable[[float], None]) -> bool:
    """Copy a file's pictures under new timestamps, if they suit browsers and their times are known."""
    with VideoFile(stream.path, threads=1) as video:
        if not _suits_browsers(video):
            return False
        origin, reordered = video.origin, video.codec.has_b_frames
    with VideoFile(stream.path) as video:
        shown, decoded, is_keyframe, is_cut = video.packet_table()
    shown = (shown if reordered or not np.isnan(shown).any() else decoded) * video.tick_seconds
    rate = stream.rate or video.rate or DEFAULT_RATE
    if not reordered and np.isnan(shown).all():  # A raw stream has no timestamps.
        shown = origin + np.arange(len(shown)) / rate
    if is_cut.any() or (video.joinable and clock_restarts(np.diff(shown)).any()) or flaw_in(stream.path):
        return False
    # Packets before the first frame cannot be decoded.
    if not (is_keyframe[0] and shown[0] == shown.min() and abs(shown[0] - origin) < SLACK_SECONDS):
        return False
    ranks, tick = shown.argsort().argsort(), clock_tick(rate)
    depth = (np.arange(len(ranks)) - ranks).max()
    times = np.arange(len(ranks)) / rate if stream.rate else np.sort(shown) - shown[0]
    stamps = (times / float(tick)).round().astype(int)
    if depth > 16 or (np.diff(stamps) < 1).any():  # H.264 holds back 16 frames at most, so the clock jumps.
        return False
    period = stamps[-1] - stamps[-2] if len(stamps) > 1 else round(1 / rate / tick)
    durations, decoding = np.r_[np.diff(stamps), period], np.r_[period * np.arange(-depth, 0), stamps]

    def copies(video: VideoFile, track: Any) -> Iterator[av.Packet]:
        for place, (rank, packet) in enumerate(zip(ranks, video.packets(), strict=False)):
            packet.stream, packet.time_base = track, tick
            packet.pts, packet.dts, packet.duration = stamps[rank], decoding[place], durations[rank]
            report(place / len(ranks))
            yield packet

    with VideoFile(stream.path) as video, video_file(target, MP4, tick) as file:
        track = file.add_stream_from_template(video.track, opaque=True, time_base=tick)
        mux_with_sound(file, copies(video, track), stream, 0.0, MP4)
    return True

"""Reads a video's sound on the clock of its pictures."""

import contextlib
import math
from collections.abc import Generator, Iterator

import av
import numpy as np

from kinesic.data.types import Stream
from kinesic.data.video.file import VideoFile, clock_restarts, packet_index

SAMPLE_RATE = 48_000
# Sound that drifts from its timestamps by less than this is not corrected, since that would click.
MAX_DRIFT_SECONDS = 0.03


def sound_of(stream: Stream, start: float) -> Generator[np.ndarray]:
    """Yield a video's first sound track from `start` on, as (2, samples) float32 with silence in its gaps.

    Under a stated rate, the sound speeds up or slows down as the pictures do.
    """
    with VideoFile(stream.path, threads=1) as video:
        video.first_frame()
    speed = 1.0
    if stream.rate:  # The header of a browser's recording has no true rate.
        index = packet_index(stream.path)
        steps = np.diff(index.stamps) * index.tick_seconds
        speed = stream.rate * float(steps.mean() if len(steps) else 1 / (video.rate or stream.rate))
    with VideoFile(stream.path) as source:
        done, zero = 0, video.origin + (start - (stream.offset or 0)) * speed
        for seconds, samples in _resampled(source, speed, zero):
            gap = 0 if seconds is None else round((seconds - zero) / speed * SAMPLE_RATE) - done
            gap = gap if not done or abs(gap) > MAX_DRIFT_SECONDS * SAMPLE_RATE else 0
            for first in range(0, gap, SAMPLE_RATE):
                yield np.zeros((2, min(SAMPLE_RATE, gap - first)), np.float32)
            if (samples := samples[:, max(0, -gap) :]).size:
                yield samples
            done += max(0, gap) + samples.shape[1]


def _resampled(source: VideoFile, speed: float, start: float) -> Iterator[tuple[float | None, np.ndarray]]:
    """Yield samples from about `start` on, with their time on the file's clock if they have one."""
    tracks = [each for each in source.container.streams.audio if each.codec_context and each.sample_rate]
    resamplers: dict[object, av.AudioResampler] = {}
    shift, end = 0.0, math.nan
    with contextlib.suppress(av.FFmpegError):  # The reader of the pictures reports a damaged file.
        for packet in source.container.demux(tracks[0]) if tracks else ():
            if packet.pts is not None:
                own = float(packet.pts * packet.time_base)
                shift = end - own if source.joinable and clock_restarts(own + shift - end) else shift
                if (end := own + shift + (packet.duration or 0) * packet.time_base) < start - 1:
                    continue
            with contextlib.suppress(av.FFmpegError):
                for frame in packet.decode():
                    if (kind := (frame.format.name, frame.layout.name, frame.rate)) not in resamplers:
                        resamplers[kind] = av.AudioResampler("fltp", "stereo", SAMPLE_RATE, threads=1)
                    seconds = None if frame.pts is None else frame.time + shift
                    frame.pts, frame.rate = None, max(1, round(frame.rate * speed))
                    for each in resamplers[kind].resample(frame):
                        yield seconds, each.to_ndarray()
                        seconds = None

"""Writes real videos whose frames say which they are."""

from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import cv2
import numpy as np

QUIET = {
    "libx264": {"crf": "12", "preset": "veryfast", "x264-params": "bframes=2:b-adapt=0:keyint=25:scenecut=0"},
    "libx265": {"crf": "12", "preset": "ultrafast", "x265-params": "log-level=none:pools=none"},
    "libvpx-vp9": {"crf": "12", "deadline": "realtime", "g": "25"},
    "libsvtav1": {"crf": "12", "preset": "12", "svtav1-params": "lp=1"},
}
# A modality that needs no encoder. Its cells are the bars of `numbered`.
PLAIN = {"modalities": {"picture": {"pooling": "grid", "grid": 8, "size": 32, "fps": "native"}}}


def numbered(count, *, first=0, size=(64, 64)):
    """Yield BGR frames that show the last eight bits of their index as upright bars."""
    for index in range(first, first + count):
        bars = np.unpackbits(np.uint8([index % 256]))[None, :, None].repeat(3, axis=2) * np.uint8(255)
        yield cv2.resize(bars, size, interpolation=cv2.INTER_NEAREST)


def number_in(picture):
    """Read the index that `numbered` drew."""
    bars = cv2.resize(picture, (8, 1), interpolation=cv2.INTER_AREA)[0, :, 0]
    return int(np.packbits(bars > 127)[0])


def numbers_in(rows):
    """Read the indices from rows of the `PLAIN` modality."""
    return np.packbits(rows[:, :8] > 0.5, axis=1)[:, 0].tolist()


def textured(count, *, size=(96, 64), seed=0, shift=2):
    """Yield BGR frames of a pattern with detail at several scales, which slides right."""
    rng = np.random.default_rng(seed)
    layers = [cv2.resize(rng.random((n, n, 3)), size, interpolation=cv2.INTER_CUBIC) for n in (4, 9, 24)]
    picture = (np.mean(layers, axis=0) * 450 - 100).clip(0, 255).astype(np.uint8)
    for index in range(count):
        yield np.roll(picture, shift * index, axis=1)


def write_video(path, frames, **options):
    """Encode a video. The options are those of `_encode`."""
    # Under root, SVT-AV1 gives the calling thread real-time priority. Later tests and their processes
    # would inherit it, and starve the other test worker.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_encode, path, frames, **options).result()


def _encode(
    path,
    frames,
    *,
    codec="libx264",
    pixels=None,
    rate=30,
    times=None,
    rotation=0,
    mirror=False,
    aspect=None,
    sound=None,
    options=None,
    tuning=None,
):
    """Encode BGR or 16-bit frames.

    Args:
        times: Of the frames, in seconds.
        rotation: Anticlockwise, before `mirror`.
        aspect: Of a pixel.
        sound: An encoder, the sound's first and last second, and the second at which a beep starts.
        options: Of the container.
        tuning: Options of the video encoder.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream(codec, rate=rate, options=QUIET.get(codec, {}) | (tuning or {}))
        stream.pix_fmt = pixels or {"mjpeg": "yuvj420p", "ffv1": "bgr0"}.get(codec, "yuv420p")
        stream.thread_count = 1
        if rotation or mirror:
            stream.set_display_rotation(rotation, hflip=mirror)
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        packets = _beep(container, *sound) if sound else []
        for index, picture in enumerate(frames):
            if not index:
                stream.height, stream.width = picture.shape[:2]
            frame = av.VideoFrame.from_ndarray(picture, "bgr24" if picture.ndim == 3 else "gray16le")
            frame.pts = index if times is None else round(times[index] * rate)
            frame.time_base = 1 / Fraction(rate)
            for packet in stream.encode(frame):
                while packets and packets[0].pts * packets[0].time_base < frame.time:
                    container.mux(packets.pop(0))
                container.mux(packet)
        container.mux([*stream.encode(), *packets])
    return path


def _beep(container, codec, start, end, beep):
    rate = 48_000 if codec == "libopus" else 32_000
    stream = container.add_stream(codec, rate=rate, layout="mono")
    times = np.arange(start, end, 1 / rate)
    samples = 0.5 * np.sin(2000 * np.pi * times) * (abs(times - beep - 0.05) < 0.05)
    frame = av.AudioFrame.from_ndarray(np.float32([samples]), "fltp", "mono")
    frame.pts, frame.rate, frame.time_base = round(start * rate), rate, Fraction(1, rate)
    return [*stream.encode(frame), *stream.encode()]


def beep_in(path):
    """Return the time at which a file's sound first gets loud, from its first frame."""
    with av.open(str(path)) as file:
        zero = file.streams.video[0].start_time * file.streams.video[0].time_base
        for frame in file.decode(audio=0):
            (samples,) = av.AudioResampler("fltp", "mono").resample(frame)[0].to_ndarray()
            if len(loud := np.flatnonzero(abs(samples) > 0.15)):
                return frame.time + loud[0] / frame.rate - zero
    return None


def write_clips(folder, count, *, frames=12):
    """Write `0.mp4`, `1.mp4` and so on, whose frames count from ten times their own number."""
    return [write_video(folder / f"{n}.mp4", numbered(frames, first=10 * n)) for n in range(count)]


def write_frames(folder, frames, *, name="{}.png"):
    """Write pictures that are numbered from 1."""
    folder.mkdir(parents=True, exist_ok=True)
    for index, picture in enumerate(frames, 1):
        path = folder / name.format(index)
        path.write_bytes(cv2.imencode(path.suffix, picture)[1])
    return folder


def write_sound(path):
    """Write a file with an audio track alone."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("aac", rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])
    return path

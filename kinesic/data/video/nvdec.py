"""Decides whether a GPU's NVDEC decodes a video, and checks it against software."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np

from kinesic.data.video.file import Frame, VideoFile
from kinesic.errors import KinesicError

# These standards fix every decoded pixel, so hardware and software give the same features.
CODECS, LAYOUTS = ("h264", "hevc", "vp9"), ("yuv420p", "yuvj420p")
# For smaller frames or a shorter video, one core is faster than starting NVDEC and copying frames back.
MIN_PIXELS, MIN_FRAMES = 1280 * 720, 60

# By GPU, codec and layout. These decoders also keep the process's CUDA context, which is slow to make again.
_checked: dict[tuple[int, str, str], Any] = {}


class NvdecError(Exception):
    """NVDEC could not decode a video."""


def suits_nvdec(video: VideoFile) -> bool:
    """Tell whether NVDEC should decode a video faster than a core, and to the same pixels."""
    codec = video.codec
    large = codec.width * codec.height >= MIN_PIXELS and video.declared_frames >= MIN_FRAMES
    return large and codec.name in CODECS and codec.pix_fmt in LAYOUTS


def nvdec_frames(video: VideoFile, gpu: int, **timing: Any) -> Iterator[Frame]:
    """Yield `video.frames(**timing)` from NVDEC. Any fault is left for the software decoder to judge."""
    try:
        if (key := (gpu, video.codec.name, video.codec.pix_fmt)) not in _checked:
            _checked[key] = _checked_decoder(video.path, gpu)
        if not _checked[key]:
            raise NvdecError("its pictures differ from the CPU's")
        with VideoFile(video.path, gpu=gpu) as hardware:
            for frame in hardware.frames(**timing):
                video.last_packet = hardware.last_packet
                yield frame
        video.read_error, video.corrupt = hardware.read_error, hardware.corrupt
    except (av.FFmpegError, RuntimeError, KinesicError) as error:
        raise NvdecError(getattr(error, "strerror", None) or str(error)) from error


def _checked_decoder(path: Path, gpu: int) -> Any:
    """Return an NVDEC decoder if its first picture of a video is the software's, or else None."""
    with VideoFile(path, gpu=gpu) as hardware, VideoFile(path, threads=1) as software:
        one, other = (next(each.frames(1.0))[2]() for each in (hardware, software))
        return hardware.codec if np.array_equal(one, other) else None

"""Decides whether a GPU's NVDEC decodes a video, and falls back to software where it cannot."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np

from kinesic.data.video_file import Frame, VideoFile
from kinesic.errors import KinesicError

# These standards fix every decoded pixel, so hardware and software give the same features.
CODECS, LAYOUTS = ("h264", "hevc", "vp9"), ("yuv420p", "yuvj420p")
# A core decodes smaller frames, or a shorter video, sooner than NVDEC has been set up and has sent them back.
LEAST_PIXELS, LEAST_FRAMES = 1280 * 720, 60

# By GPU, codec and layout. These decoders also keep the process's CUDA context, which is slow to make again.
_checked: dict[tuple[int, str, str], Any] = {}


class NvdecError(Exception):
    """NVDEC could not start on a video."""


def suits_nvdec(video: VideoFile) -> bool:
    """Tell whether NVDEC should decode a video faster than a core, and to the same pixels."""
    codec = video.codec
    large = codec.width * codec.height >= LEAST_PIXELS and video.declared_frames >= LEAST_FRAMES
    return large and codec.name in CODECS and codec.pix_fmt in LAYOUTS


def nvdec_frames(video: VideoFile, gpu: int, stack: contextlib.ExitStack, **timing: Any) -> Iterator[Frame]:
    """Open a video again on NVDEC, for as long as `stack` lasts, and return its `frames(**timing)`."""
    try:
        if (key := (gpu, video.codec.name, video.codec.pix_fmt)) not in _checked:
            _checked[key] = _checked_decoder(video.path, gpu)
        frames = stack.enter_context(VideoFile(video.path, gpu=gpu)).frames(**timing)
        return itertools.chain([next(frames)], frames)
    except (av.FFmpegError, RuntimeError, KinesicError) as error:
        raise NvdecError(getattr(error, "strerror", None) or str(error)) from error


def _checked_decoder(path: Path, gpu: int) -> Any:
    """Return an NVDEC decoder whose first picture of a video has proved to be the software's."""
    with VideoFile(path, gpu=gpu) as hardware, VideoFile(path, threads=1) as software:
        one, other = (next(each.frames(1.0))[2]() for each in (hardware, software))
        if not np.array_equal(one, other):
            raise NvdecError("its pictures differ from the CPU's")
        return hardware.codec

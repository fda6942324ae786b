"""Decides whether a GPU's NVDEC decodes a video, and falls back to software where it cannot."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import av

from kinesic.data.video_file import Frame, VideoFile

# These standards fix every decoded pixel, so hardware and software give the same features.
CODECS, LAYOUTS = ("h264", "hevc", "vp9"), ("yuv420p", "yuvj420p")
# A core decodes smaller frames, or a shorter video, sooner than NVDEC has been set up and has sent them back.
LEAST_PIXELS, LEAST_FRAMES = 1280 * 720, 60

# A process's CUDA context lasts as long as some decoder uses it, and takes most of a second to make again.
_context_holders: dict[int, Any] = {}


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
        if gpu not in _context_holders:
            with VideoFile(video.path, gpu=gpu) as holder:
                _context_holders[gpu] = holder.codec
        frames = stack.enter_context(VideoFile(video.path, gpu=gpu)).frames(**timing)
        return itertools.chain([next(frames)], frames)
    except (av.FFmpegError, RuntimeError) as error:
        raise NvdecError(getattr(error, "strerror", None) or str(error)) from error

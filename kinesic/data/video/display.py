"""Turns a decoded frame into the picture that a player shows: upright, in square pixels and in SDR."""

import math
import threading
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import av
import cv2
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter

from kinesic.errors import KinesicError

HDR_TRANSFERS = ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67
# All from film on, which are BT.2020, XYZ, the two of P3, and EBU 3213.
WIDE_PRIMARIES = {each for each in ColorPrimaries if each >= ColorPrimaries.FILM}
DEPTH_LAYOUTS = "gray16le", "gray16be"


class _Reformatters(threading.local):
    """One pair for each thread, kept between files, since their table for HDR takes a second to build."""

    def __init__(self) -> None:
        self.downloader, self.converter = VideoReformatter(), VideoReformatter()


_reformatters = _Reformatters()


@dataclass(frozen=True)
class Display:
    """How frames are shown: stretched from `stored_size` to `size`, transposed, and then flipped."""

    stored_size: tuple[int, int]
    size: tuple[int, int]
    transposed: bool
    flip_x: bool
    flip_y: bool

    @classmethod
    def of(cls, frame: Any, declared: tuple[int, int], sample_aspect: Fraction | None) -> Self:
        """Go by a video's first frame, the size in its header, and a pixel's width over its height."""
        matrix = frame.side_data.get("DISPLAYMATRIX")
        # The stored pixel (x, y) is shown at (ax + cy, bx + dy).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        transposed = abs(b) > abs(a)
        aspect = float(sample_aspect or 1)
        # Scaling would invent depths. A ratio near 1 comes from rounding a size, one over 4 is an error.
        if frame.format.name in DEPTH_LAYOUTS or not 1.01 < max(aspect, 1 / aspect) <= 4:
            aspect = 1
        # A recorded call starts with small frames, and the later ones should not be shrunk to those.
        width, height = max(declared, (frame.width, frame.height), key=math.prod)
        size = round(width * max(1, aspect)), round(height / min(1, aspect))
        return cls((width, height), size, transposed, *((c < 0, b < 0) if transposed else (a < 0, d < 0)))

    @property
    def mirrored(self) -> bool:
        return self.transposed ^ self.flip_x ^ self.flip_y

    def picture(self, frame: av.VideoFrame) -> np.ndarray:
        """Return a frame in 8-bit BGR, or as 16-bit depth."""
        try:
            if frame.format.name == "cuda":
                # From the software decoder's own layout, the conversion gives the very same picture.
                frame = _reformatters.downloader.reformat(frame, format="yuv420p", threads=1)
            layout = "gray16le" if frame.format.name in DEPTH_LAYOUTS else "bgr24"
            options = {"interpolation": "BICUBIC", "threads": 1, **colour_mapping(frame)}
            frame = _reformatters.converter.reformat(frame, *self.stored_size, layout, **options)
        except av.FFmpegError as error:
            raise KinesicError("one of its frames cannot be converted to a picture") from error
        picture: np.ndarray = frame.to_ndarray()
        if self.size != self.stored_size:  # FFmpeg's own scaling would change the colours a little.
            picture = cv2.resize(picture, self.size, interpolation=cv2.INTER_CUBIC)
        picture = cv2.transpose(picture) if self.transposed else picture
        if self.flip_x or self.flip_y:
            picture = cv2.flip(picture, -1 if self.flip_x and self.flip_y else int(self.flip_x))
        return np.ascontiguousarray(picture)


def colour_mapping(frame: av.VideoFrame) -> dict[str, Any]:
    """Map HDR and wide-gamut video to the BT.709 that encoders learnt on, as FFmpeg does if not stopped."""
    hdr, wide = frame.color_trc in HDR_TRANSFERS, frame.color_primaries in WIDE_PRIMARIES
    transfer = ColorTrc.BT709 if hdr else frame.color_trc
    primaries = ColorPrimaries.BT709 if wide else frame.color_primaries
    return {"dst_color_trc": transfer, "dst_color_primaries": primaries} if hdr or wide else {}

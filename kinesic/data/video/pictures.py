"""Single pictures: (height, width, 3) uint8 in BGR order, upright; or (height, width) uint16 for depth."""

import contextlib
import functools
import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from kinesic.data.video.container import check_size
from kinesic.errors import KinesicError


def check_header(name: str, data: bytes) -> bool:
    """Refuse a picture file past the limit of size, without decoding it. Tell whether it holds several."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data)) as image:
            check_size(image.width, image.height, f"{name} is")
            return getattr(image, "is_animated", False) and image.format != "MPO"  # A photo with a preview.
    except Image.DecompressionBombError as error:
        raise KinesicError(f"{name} is past the limit of 8192 × 8192 pixels. Scale it down") from error
    except (OSError, ValueError, SyntaxError):  # OpenCV may still read it.
        return False


def read_picture(path: Path) -> np.ndarray:
    """Read one picture file."""
    data, picture = path.read_bytes(), None
    check_header(path.name, data)
    with contextlib.suppress(cv2.error):
        picture = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if picture is None or picture.dtype not in (np.uint8, np.uint16):
        raise KinesicError(f"{path.name} is not a whole picture of 8 or 16 bits. Replace it")
    check_size(picture.shape[1], picture.shape[0], f"{path.name} is")
    if picture.dtype == np.uint16:
        return picture if picture.ndim == 2 else (picture // 256).astype(np.uint8)
    return picture if picture.ndim == 3 else cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR)


def in_colour(picture: np.ndarray, depth_range: tuple[float, float] | None = None) -> np.ndarray:
    """Return a picture as 8-bit BGR, painting 16-bit depth."""
    return picture if picture.dtype == np.uint8 else _depth_palette(depth_range).take(picture, axis=0)


def crop_edges(picture: np.ndarray, crop: Sequence[float]) -> list[int]:
    """Turn a left, top, right and bottom from fractions into pixels."""
    return [int(edge * side) for edge, side in zip(crop, picture.shape[1::-1] * 2, strict=True)]


def cropped(
    picture: np.ndarray, crop: Sequence[float], depth_range: tuple[float, float] | None = None
) -> np.ndarray:
    """Return a part of a picture, of at least one pixel, in 8-bit BGR."""
    left, top, right, bottom = crop_edges(picture, crop)
    return in_colour(picture[top : max(bottom, top + 1), left : max(right, left + 1)], depth_range)


@functools.cache
def _depth_palette(depth_range: tuple[float, float] | None) -> np.ndarray:
    """Return a colour for each 16-bit depth.

    With no range to go by, red is the logarithm of depth, and green and blue rise and fall with each
    doubling. That resolves 0.3% of the distance in any unit, clips nothing, and is the same for all
    recordings. Zero, which sensors give for no reading, is black.
    """
    depths = np.arange(1 << 16, dtype=np.float64)
    if depth_range:
        shades = np.interp(depths, depth_range, (0, 1))[:, None].repeat(3, axis=1)
    else:
        octaves = np.log2(depths + 1)
        shades = np.stack([abs((octaves + 0.5) % 2 - 1), abs(octaves % 2 - 1), octaves / 16], axis=1)
        shades[0] = 0
    return (shades * 255).round().astype(np.uint8)

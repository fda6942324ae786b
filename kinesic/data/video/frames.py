"""Finds the frames in a folder of pictures."""

import contextlib
import itertools
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from kinesic.data.names import suffix
from kinesic.errors import KinesicError, listing
from kinesic.guesses import report_guess

PICTURE_SUFFIXES = frozenset(".bmp .jpeg .jpg .pgm .png .ppm .tif .tiff .webp".split())  # noqa: SIM905
# Bare codec streams, as a Raspberry Pi or a security camera writes them.
RAW_SUFFIXES = frozenset(".264 .265 .avc .h264 .h265 .hevc .m1v .m2v .mjpeg .mjpg .obu".split())  # noqa: SIM905
# Labs tend to convert these formats and to keep the original, so a copy in another format is preferred.
RARE_SUFFIXES = RAW_SUFFIXES | frozenset(
    ".3g2 .3gpp .cine .dav .dif .divx .dv .f4v .ivf .m2p .m2t .mj2 .mod .mpe .mpv .nut .ogm .qt .rm .rmvb "  # noqa: SIM905
    ".ser .tod .vob .vro .wtv .y4m".split()
)
VIDEO_SUFFIXES = RARE_SUFFIXES | frozenset(
    ".3gp .asf .avi .flv .gif .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .ts .webm .wmv".split()  # noqa: SIM905
)


def natural_key(name: str) -> list[int | str]:
    """Sort `frame2` before `frame10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.lower()))]


def frame_files(folder: Path) -> list[Path]:
    """Return a folder's pictures in natural order, without hidden files and those that are not frames."""
    names = [
        name
        for name in os.listdir(folder)  # noqa: PTH208 (a Path per stray file is slow)
        if not name.startswith(".") and suffix(name) in PICTURE_SUFFIXES
    ]
    # Among numbered frames, a picture whose name fits no series, such as cover.jpg, is not a frame.
    series = [_series(name) for name in names]
    sizes = Counter(series)
    members = [name for name, own in zip(names, series, strict=True) if sizes[own] > 1]
    kept = members if 2 * len(members) > len(names) else names
    if len(kept) < len(names):
        report_guess(folder, "pictures whose names do not fit the numbered frames are left out")
    return [folder / name for name in sorted(kept, key=natural_key)]


def files_of(path: Path) -> list[Path]:
    """Return the files that make up a stream: a folder's frames, or the one file."""
    return frame_files(path) if path.is_dir() else [path]


def bytes_of(path: Path) -> int:
    """Estimate a stream's size, or give 0 if it is absent. Sizing every frame of a folder would be slow."""
    with contextlib.suppress(OSError, IndexError):
        files = files_of(path)
        return len(files) * files[0].stat().st_size
    return 0


def frame_indices(files: Sequence[Path]) -> list[int]:
    """Return each frame's place in time, from 0, so that a missing file does not shift the later ones.

    The names' last numbers count only if most of them rise by one step, and the rest by multiples of it.
    """
    sizes = Counter(_series(file.name) for file in files)
    if len(sizes) > 1 and min(sizes.values()) > 1:
        raise KinesicError(f"the folder mixes the series {listing(sizes)}. Give each a folder of its own")
    numbers = [int(found[-1]) for file in files if (found := re.findall(r"\d+", file.stem))]
    steps = [later - earlier for earlier, later in itertools.pairwise(numbers)]
    step = min(steps, default=0) if len(numbers) == len(files) else 0
    if step > 0 and 2 * steps.count(step) > len(steps) and not any(each % step for each in steps):
        # Clock times rise by one at first too, and then jump at each minute.
        indices = [(number - numbers[0]) // step for number in numbers]
        if indices[-1] < 1.5 * len(files):
            return indices
    return list(range(len(files)))


def _series(name: str) -> str:
    return re.sub(r"\d+", "#", name[: name.rfind(".")].lower())

"""Reads `.pose` files, as the pose-format library for sign languages writes them."""

import dataclasses
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from kinesic.data.keypoints.detections import Detections, check_size
from kinesic.errors import KinesicError


def read_pose(path: Path, *, peek: bool) -> Detections:
    """Read versions 0.1 and 0.2. A point is named after its component, as in `left_hand_wrist`."""
    with path.open("rb") as file:
        version, *_, components = _unpack(file, "f4H")
        if (version := round(version, 3)) not in (0.1, 0.2):
            raise KinesicError(f"{path} is not a .pose file of version 0.1 or 0.2. Save it with pose-format.")
        points, axes = [], 0
        for _ in range(components):
            component = _text(file).lower().removesuffix("_landmarks").removesuffix("_keypoints_2d")
            axes = max(axes, len(_text(file)) - 1)  # Its format is XYC or XYZC.
            count, limbs, colours = _unpack(file, "3H")
            points += [f"{component}_{_text(file)}" for _ in range(count)]
            file.seek(4 * limbs + 6 * colours, 1)
        rate, length, people = _unpack(file, "3H" if version == 0.1 else "fIH")
        start = file.tell()
    if not (points and people and axes in (2, 3)):
        raise ValueError("it has no points with two or three coordinates")
    if version == 0.1:  # Its count of frames has only 16 bits, so the file's size tells.
        length = (path.stat().st_size - start) // (4 * people * len(points) * (axes + 1))
    shape = length, people, len(points)
    check_size(path, *shape, axes + 1)
    coordinates = np.memmap(path, "<f4", "r", start, (*shape, axes))
    confidence = np.memmap(path, "<f4", "r", start + coordinates.nbytes, (*shape, 1))
    values = np.concatenate([each[: 1 if peek else None] for each in (coordinates, confidence)], axis=3)
    found = Detections.of_tracks(points, np.arange(len(values)), values, ())
    return dataclasses.replace(found, rate=float(rate) if 0 < rate < np.inf else None)


def _unpack(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", file.read(struct.calcsize(f"<{layout}")))


def _text(file: BinaryIO) -> str:
    return file.read(*_unpack(file, "H")).decode()

"""The one form that every pose tool's file is read into."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from kinesic.data.tables.samples import MAX_VALUES
from kinesic.errors import KinesicError

UNTRACKED = -1
CONFIDENCE_NAMES = ("likelihood", "score", "confidence", "conf", "visibility", "vis", "prob", "v", "c", "p")
LABELLED_PICTURES = "holds DeepLabCut's training pictures. Give the file that it wrote for the video."


class Column(NamedTuple):
    """What a table's column holds. The axis is x, y, z or c, and a lone individual has no name."""

    individual: str
    point: str
    axis: str


@dataclass(frozen=True)
class Detections:
    """A file's detections, in any order. Each is one individual in one frame.

    Attributes:
        frames: (n,) the frame of each.
        values: (n, points, 3 or 4) coordinates and then a confidence, with NaN for a point not found.
        tracks: (n,) the index of each in `individuals`, or `UNTRACKED`. None if all are untracked.
        scored: Whether the file has confidences or missing points.
        sparse: Whether the file leaves out the points that were never found.
        rate: Frames per second, if the file states them.
        clock: The name and the (n,) values of a time column.
        numbered: Whether the file gives the frames' numbers.
        solo: Whether the format holds only one individual, so that `person` has nothing to choose.
    """

    points: Sequence[str]
    frames: np.ndarray
    values: np.ndarray
    tracks: np.ndarray | None = None
    individuals: Sequence[str] = ()
    scored: bool = True
    sparse: bool = False
    rate: float | None = None
    clock: tuple[str, np.ndarray] | None = None
    numbered: bool = True
    solo: bool = False

    @classmethod
    def of_tracks(
        cls, points: Sequence[str], frames: np.ndarray, values: np.ndarray, individuals: Sequence[str]
    ) -> Self:
        """Take (frames, individuals, points, values). Without names, the individuals are untracked."""
        count = values.shape[1]
        tracks = np.tile(np.arange(count), len(frames)) if any(individuals) else None
        flat = values.reshape(len(frames) * count, *values.shape[2:])
        return cls(points, frames.repeat(count), flat, tracks, individuals)

    @classmethod
    def of_columns(cls, path: Path, columns: Sequence[Column], frames: np.ndarray, table: np.ndarray) -> Self:
        """Take a table with a row for each of `frames`. A point without a confidence gets 1."""
        if len(set(columns)) < len(columns):
            twice = next(each for each in columns if columns.count(each) > 1)
            raise KinesicError(f"{path} has two columns for {twice.point}.{twice.axis}. Rename one point.")
        # DeepLabCut files the points that belong to no animal, such as an arena's corners, under `single`.
        kept = [each for each in columns if each.individual != "single"] or columns
        individuals = {
            name: index for index, name in enumerate(dict.fromkeys(each.individual for each in kept))
        }
        points = {name: index for index, name in enumerate(dict.fromkeys(each.point for each in kept))}
        axes = "xyzc" if any(each.axis == "z" for each in kept) else "xyc"
        values = blank(path, len(table), len(individuals), len(points), len(axes))
        values[..., 2:] = [0, 1][4 - len(axes) :]
        for index, (individual, point, axis) in enumerate(columns):
            if individual in individuals:
                values[:, individuals[individual], points[point], axes.index(axis)] = table[:, index]
        values[np.isnan(values[..., -1]), -1] = 1  # A point that was placed by hand has no score.
        scored = any(each.axis == "c" for each in kept) or bool(np.isnan(values).any())
        found = cls.of_tracks(list(points), frames, values, list(individuals))
        return replace(found, scored=scored, solo=not any(individuals))


def axis_of(name: str) -> str | None:
    """Return x, y, z or c for the name of a point's value, or None for any other word."""
    return name if name in ("x", "y", "z") else "c" if name in CONFIDENCE_NAMES else None


def check_size(path: Path, *shape: int) -> None:
    """Refuse a file whose points would fill an array that is too large."""
    if math.prod(max(1, size) for size in shape) > MAX_VALUES:
        raise KinesicError(f"{path} has over {MAX_VALUES:,} values, the limit. Split it up.")


def blank(path: Path, *shape: int) -> np.ndarray:
    """Return an array of NaN for a file's points."""
    check_size(path, *shape)
    return np.full(shape, np.nan, np.float32)

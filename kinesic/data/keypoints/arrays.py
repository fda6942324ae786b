"""Tells from its shape and values whether an array holds keypoints, and marks the missing ones."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from kinesic.data.recipe import PointLayout
from kinesic.errors import KinesicError
from kinesic.guesses import report_guess

# Fewer triples than this are likelier an accelerometer, a gyroscope and a magnetometer than a body.
MIN_TRIPLES = 4
MAX_ARRAY_POINTS = 1000
# The peaks of heat maps can be a little over 1.
MAX_CONFIDENCE = 1.25
MIN_PIXELS = 20
HAND_POINTS = 21


def array_layout(values: np.ndarray) -> PointLayout | None:
    """Return what each point has, for an array of frames × points × values, or None for any other."""
    if values.ndim != 3 or not 2 <= values.shape[1] <= MAX_ARRAY_POINTS or values.shape[2] not in (2, 3, 4):
        return None
    if values.shape[2] == 2:
        return "xy"
    sample = np.array(values[:: len(values) // 500 + 1], float)
    sample = sample[np.isfinite(sample).all(axis=2)]
    last = sample[:, -1]
    scores = last.any() and last.min() >= 0 and last.max() <= MAX_CONFIDENCE
    if values.shape[2] == 3 and scores and abs(sample[:, :2]).max() > MIN_PIXELS:
        return "xyc"
    if values.shape[1] < MIN_TRIPLES:
        return None
    if values.shape[2] == 3:
        return "xyz"
    quaternions = np.allclose(np.linalg.norm(sample, axis=1), 1, atol=0.05)
    return "xyzc" if scores and not quaternions else None


def report_array(path: Path, shape: tuple[int, ...], layout: PointLayout | None) -> None:
    """Say how an array that may hold keypoints is read, and how to overrule that."""
    if layout:
        values = ", ".join(layout).replace("c", "confidence")
        report_guess(path, f"the array is taken for points with {values}. If not, set keypoints.<stream>")
    elif shape[1:] in ((2, 3), (3, 3)):
        report_guess(path, "the array is taken for sensors. If it holds points, set keypoints.<stream>=xyz")


def with_confidence(layout: PointLayout) -> PointLayout:
    """Return the layout that has the same coordinates, and a confidence."""
    return "xyzc" if "z" in layout else "xyc"


def point_channels(points: Iterable[str], layout: PointLayout) -> tuple[str, ...]:
    """Name the channels of some points, such as `nose.x` and `nose.confidence`."""
    return tuple(f"{point}.{'confidence' if axis == 'c' else axis}" for point in points for axis in layout)


def missing_points(coordinates: np.ndarray) -> np.ndarray:
    """Tell which of (frames, points, 2 or 3) are NaN or all zeros. A lone zero may be the origin."""
    zeros = (coordinates == 0).all(axis=2)
    return np.isnan(coordinates).any(axis=2) | (zeros & (zeros.sum(axis=1, keepdims=True) > 1))


def undo_placeholders(points: np.ndarray) -> None:
    """In place, make zeros that stand for missing points NaN, and a visibility that was never set 1."""
    points[missing := missing_points(points[..., :-1])] = np.nan
    placed = ~missing.all(axis=0)
    unset = placed & (missing | (points[..., -1] == 0)).all(axis=0)
    if unset.sum() >= min(HAND_POINTS, placed.sum()):  # Fewer than a hand's points are just hidden.
        points[:, unset, -1] = 1


def as_points(path: Path, values: np.ndarray, layout: PointLayout) -> np.ndarray:
    """Return bare numbers as marked points of a layout, adding a confidence if they have none."""
    axes = len(layout.removesuffix("c"))
    size = values.shape[-1] if values.ndim > 2 else len(layout)
    if size not in (axes, len(layout)) or values[0].size % size:
        raise KinesicError(
            f"{path} has the shape {values.shape}, but frames × points × {len(layout)} ({layout}) is needed. "
            "Save it so, or correct the setting keypoints.<stream>."
        )
    points = np.ones((len(values), values[0].size // size, axes + 1))
    points[..., :size] = values.reshape(len(values), -1, size)
    undo_placeholders(points)
    return marked_missing(points)


def marked_missing(points: np.ndarray) -> np.ndarray:
    """Return (..., coordinates and confidence) in float32, with zeros for each point that was not found."""
    with np.errstate(over="ignore"):
        points = np.array(points, np.float32)
    points[np.isnan(points).any(axis=-1) | (points[..., -1] <= 0)] = 0
    return points


def in_layout(points: np.ndarray, layout: PointLayout) -> np.ndarray:
    """Turn marked points into (frames, channels). Without a confidence, a missing point becomes a gap."""
    if "c" not in layout:
        points[points[..., -1] == 0] = np.nan
    return points[..., [-1 if axis == "c" else "xyz".index(axis) for axis in layout]].reshape(len(points), -1)

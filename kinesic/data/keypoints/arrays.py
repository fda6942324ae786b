"""Tells from its shape and values whether an array holds keypoints."""

from pathlib import Path

import numpy as np

from kinesic.data.recipe import PointLayout
from kinesic.guesses import report_guess

# Fewer triples than this are likelier an accelerometer, a gyroscope and a magnetometer than a body.
MIN_TRIPLES = 4
MAX_ARRAY_POINTS = 1000
# The peaks of heat maps can be a little over 1.
MAX_CONFIDENCE = 1.25
MIN_PIXELS = 20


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


def marked_missing(points: np.ndarray) -> np.ndarray:
    """Return (..., coordinates and confidence) in float32, with zeros for each point that was not found."""
    with np.errstate(over="ignore"):
        points = np.array(points, np.float32)
    points[np.isnan(points).any(axis=-1) | (points[..., -1] < 0)] = 0
    return points

"""The stretches in which someone moves, and their groups. A span is a half-open range of steps."""

import numpy as np

from kinesic.data.types import runs_of
from kinesic.evaluate.search.dtw import distances
from kinesic.evaluate.search.steps import Description, Steps

MAX_PAUSE_SECONDS, MIN_SECONDS = 0.4, 0.3
GROUP_STEPS, MAX_GROUPS, FITTED_STRETCHES = 8, 50, 600
# A mean silhouette of at least this shows clear groups.
CLEAR_SILHOUETTE = 0.5


def moving_spans(steps: Steps, description: Description) -> np.ndarray:
    """Return (n, 2) spans in order. A brief pause does not end one, and a twitch does not make one."""
    active = steps.bridged(description.active, MAX_PAUSE_SECONDS) & description.present
    spans = np.column_stack(runs_of(active))
    return spans[active[spans[:, 0]] & (np.diff(spans)[:, 0] >= MIN_SECONDS * steps.rate)]


def resampled(values: np.ndarray, spans: np.ndarray, count: int) -> np.ndarray:
    """Return (count, spans, width): steps that are evenly spread over each span."""
    shares = (np.arange(count)[:, None] + 0.5) / count
    return values[spans[:, 0] + (shares * np.diff(spans)[:, 0]).astype(int)]


def evenly(items: np.ndarray, limit: int) -> np.ndarray:
    """Return `limit` of the items at most, from the first to the last."""
    return items[np.linspace(0, len(items) - 1, min(limit, len(items))).astype(int)]


def group(description: Description, spans: np.ndarray) -> np.ndarray:
    """Return each span's group, from 0 for the largest."""
    if len(spans) < 3:
        return np.arange(len(spans))
    shapes = resampled(description.values, spans, GROUP_STEPS).swapaxes(0, 1)
    # Of a stretch and its mirror image, the one with more on the first side stands for both.
    sides = np.sign(description.mirror - np.arange(shapes.shape[2]))
    flipped = (shapes**2).sum(axis=1) @ sides < 0
    shapes[flipped] = shapes[flipped][..., description.mirror]
    shapes = shapes.reshape(len(spans), -1)
    fitted = evenly(shapes, FITTED_STRETCHES)
    members = _best_grouping(distances(fitted, fitted).astype(float))
    centres = np.stack([fitted[members == each].mean(axis=0) for each in np.unique(members)])
    groups = distances(shapes, centres).argmin(axis=1)
    return np.argsort(np.argsort(-np.bincount(groups), kind="stable"))[groups]


def _best_grouping(apart: np.ndarray) -> np.ndarray:
    """Merge groups by Ward's method, and return each item's group at the stage with the best silhouette.

    With no clear stage, n items get √n groups, since joining groups is easier than splitting one.
    """
    np.fill_diagonal(apart, 0)
    costs, sizes, members = apart**2, np.ones(len(apart)), np.arange(len(apart))
    np.fill_diagonal(costs, np.inf)
    stages = {}
    for left in range(len(apart) - 1, 1, -1):
        one, other = np.unravel_index(costs.argmin(), costs.shape)
        merged = (sizes + sizes[one]) * costs[one] + (sizes + sizes[other]) * costs[other]
        merged -= sizes * costs[one, other]
        costs[one] = costs[:, one] = merged / (sizes + sizes[one] + sizes[other])
        costs[other] = costs[:, other] = np.inf
        sizes[one] += sizes[other]
        members = np.where(members == other, one, members)
        if left <= MAX_GROUPS:
            stages[left] = members
    silhouette, count = max((_silhouette(apart, members), count) for count, members in stages.items())
    return stages[count if silhouette >= CLEAR_SILHOUETTE else round(len(apart) ** 0.5)]


def _silhouette(apart: np.ndarray, members: np.ndarray) -> float:
    inside = members[:, None] == np.unique(members)
    totals, sizes = apart @ inside, inside.sum(axis=0)
    others = inside @ sizes - 1
    own = totals[inside] / np.maximum(1, others)
    nearest = np.where(inside, np.inf, totals / sizes).min(axis=1)
    return float(np.mean((others > 0) * (nearest - own) / np.maximum(np.maximum(own, nearest), 1e-12)))

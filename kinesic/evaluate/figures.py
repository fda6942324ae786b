"""Draws the pages' figures, as data URLs.

No figure holds a user's text. Names go in the page around it, where the browser has a font for every script.
"""

import io
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.ticker import MaxNLocator

from kinesic.data.runs.records import FoldResult
from kinesic.evaluate.pages import data_url

# These read on a light page and on a dark one.
BLUE, ORANGE, MUTED = "#3f7fb0", "#d98a3d", "#717b85"


def learning_curve(results: Sequence[FoldResult], measure: str) -> str:
    """Plot `loss` or `accuracy` by epoch: a line for each fold and side, and a dot at the chosen epoch."""
    axes = _axes("epoch", measure)
    for key, side, colour in ((measure, "training", BLUE), (f"val_{measure}", "validation", ORANGE)):
        axes.set_prop_cycle(color=[colour], alpha=[1 if len(results) == 1 else 0.65], linewidth=[1.2])
        curves = [([epoch.get(key, np.nan) for epoch in each.history], each.epoch) for each in results]
        drawn = [(values, chosen) for values, chosen in curves if np.isfinite(values).any()]
        for number, (values, chosen) in enumerate(drawn):
            epochs, dot = range(1, len(values) + 1), min(chosen, len(values)) - 1
            axes.plot(epochs, values, "o-", markevery=[dot], markersize=4, label=None if number else side)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    if axes.lines:
        axes.legend(frameon=False, fontsize=9, labelcolor=MUTED)
    return _embed(axes, "svg")


def accuracy_by_size(points: Mapping[int, tuple[float, float]]) -> str:
    """Plot the mean and standard deviation of accuracy by the number of training recordings."""
    axes = _axes("training recordings", "accuracy")
    means, spreads = np.array([*points.values()]).T
    axes.errorbar(list(points), means, spreads, fmt="o-", color=BLUE, linewidth=1.2, markersize=4)
    axes.set_xscale("log", base=2)
    axes.set_xticks(list(points), [f"{size:,}" for size in points])
    axes.minorticks_off()
    return _embed(axes, "svg")


def reliability(bins: Sequence[dict[str, Any]]) -> str:
    """Plot the reliability diagram: accuracy against confidence."""
    axes = _axes("confidence", "accuracy")
    confidence, accuracy, size = np.array([[b["confidence"], b["accuracy"], b["count"]] for b in bins]).T
    axes.plot([0, 100], [0, 100], color=MUTED, linewidth=0.8, linestyle=":")
    axes.plot(confidence, accuracy, color=BLUE, linewidth=1.2)
    axes.scatter(confidence, accuracy, 8 + 150 * size / size.sum(), color=BLUE, zorder=3)
    return _embed(axes, "svg")


def scatter(points: np.ndarray, colours: Sequence[str]) -> str:
    """Plot (points, 2) in shuffled order, so that no colour lies on top."""
    axes = _axes("first principal component", "second principal component")
    order = np.random.default_rng(0).permutation(len(points))
    size = 7 if len(points) > 500 else 18
    x, y = points[order].T
    axes.scatter(x, y, size, np.array(colours)[order], alpha=0.8, linewidths=0, zorder=3)
    return _embed(axes, "png")


def heat_map(scores: np.ndarray) -> str:
    """Paint (channels, times) z-scores, one pixel each. NaN is left blank."""
    picture = io.BytesIO()
    imsave(picture, scores, vmin=-3, vmax=3, cmap="RdBu_r", format="png")
    return data_url("image/png", picture.getvalue())


def _axes(xlabel: str, ylabel: str) -> Axes:
    axes = Figure(figsize=(4.2, 3), layout="constrained").subplots()
    axes.set_xlabel(xlabel, color=MUTED, fontsize=9)
    axes.set_ylabel(ylabel, color=MUTED, fontsize=9)
    axes.tick_params(length=0, labelcolor=MUTED, labelsize=8.5)
    axes.grid(color=MUTED, alpha=0.25, linewidth=0.6)
    axes.spines[:].set_visible(False)
    return axes


def _embed(axes: Axes, suffix: str) -> str:
    picture = io.BytesIO()
    cast(Figure, axes.figure).savefig(picture, format=suffix, dpi=200, transparent=True)
    return data_url({"svg": "image/svg+xml", "png": "image/png"}[suffix], picture.getvalue())

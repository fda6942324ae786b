"""Chooses which frames of a stream a modality reads."""

import math
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from kinesic.data.recipe import Recipe
from kinesic.data.types import SLACK_SECONDS
from kinesic.data.video.pictures import in_colour


def _paper(count: int, recipe: Recipe) -> np.ndarray:
    """Take every frame, or every other if there are too many, and repeat the last to fill up."""
    taken = np.arange(0, count, 2 if count > recipe.frames else 1)
    return taken[np.minimum(np.arange(recipe.frames), len(taken) - 1)]


def _evenly(count: int, recipe: Recipe) -> np.ndarray:
    """Take the middle frame of each of `frames` equal parts."""
    return ((np.arange(recipe.frames) + 0.5) * count / recipe.frames).astype(int)


def _random(count: int, recipe: Recipe) -> np.ndarray:
    rng = np.random.default_rng([recipe.seed, count])
    return rng.choice(count, recipe.frames, replace=count < recipe.frames)


# The samplings that pick a fixed number of frames, and so must first know how many there are.
PICKS: dict[str, Callable[[int, Recipe], np.ndarray]] = {"count": _evenly, "paper": _paper, "random": _random}


class RateSampler:
    """Passes the first frame at or after each multiple of 1 / fps from `origin` (by default, the start)."""

    def __init__(self, fps: float | str, origin: float | None = None) -> None:
        self._fps, self._origin, self._next = fps, origin, 0

    def due(self, seconds: float) -> bool:
        if isinstance(self._fps, str):
            return True
        self._origin = seconds if self._origin is None else self._origin
        tick = math.floor((seconds - self._origin + SLACK_SECONDS) * self._fps)
        due, self._next = tick >= self._next, max(self._next, tick + 1)
        return due


class Sampler:
    """Says, frame by frame, how many rows each frame of one stream gives.

    Args:
        times: The time of every frame. Only the samplings in `PICKS` need it.
        origin: The time of the stream's first frame, if that is not the first to be shown here.
    """

    def __init__(self, recipe: Recipe, times: Sequence[float] = (), origin: float | None = None) -> None:
        self._recipe, self._rate, self._seen = recipe, RateSampler(recipe.fps, origin), 0
        self._kept: np.ndarray | None = None
        if recipe.sampling in PICKS:
            count = sum(map(RateSampler(recipe.fps).due, times))
            self._repeats = np.bincount(PICKS[recipe.sampling](count, recipe), minlength=count)

    def rows(self, seconds: float, load: Callable[[], np.ndarray]) -> int:
        if not self._rate.due(seconds):
            return 0
        self._seen += 1
        if self._recipe.sampling in PICKS:
            return int(self._repeats[self._seen - 1])
        if self._recipe.sampling == "motion":
            return self._moved(load())
        return self._recipe.sampling == "all" or self._seen == 1

    def _moved(self, picture: np.ndarray) -> bool:
        small = cv2.resize(in_colour(picture), (64, 64), interpolation=cv2.INTER_AREA)
        grey = cv2.cvtColor(small, cv2.COLOR_BGR2GRAY)
        moved = self._kept is None or cv2.absdiff(grey, self._kept).mean() >= self._recipe.motion
        self._kept = grey if moved else self._kept
        return bool(moved)

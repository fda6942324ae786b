"""Keeps a stream's latest pictures, for an encoder that sees several at once."""

from collections import deque

import numpy as np

from kinesic.data.recipe import Recipe
from kinesic.extract.sampling import RateSampler
from kinesic.extract.views import View


class FrameWindow:
    """Gives `recipe.window` evenly spaced pictures, of which the latest is the last.

    Each is the picture nearest to its time, so the earliest one also stands for all time before it.

    Attributes:
        restarted: Whether the window was emptied since the last `take`.
    """

    def __init__(self, recipe: Recipe, view: View) -> None:
        assert recipe.window
        assert recipe.window_seconds
        spacing = recipe.window_seconds / recipe.window
        self._offsets = spacing * np.arange(1 - recipe.window, 1)
        # A view with history, such as flow, is shown no extra frames, as they would change its results.
        self._rate = RateSampler(1 / spacing) if view.history(recipe) == 0 else None
        self._kept: deque[tuple[float, np.ndarray]] = deque()
        self.restarted = False

    def due(self, seconds: float) -> bool:
        """Tell whether the window needs a frame, even if that gives no row."""
        return bool(self._rate and self._rate.due(seconds))

    def add(self, seconds: float, pictures: np.ndarray, *, restart: bool) -> None:
        """Take what the view made of a frame. With `restart`, it does not follow on from the earlier ones."""
        if restart:
            self._kept.clear()
            self.restarted = True
        self._kept.append((seconds, pictures))
        while len(self._kept) > 1 and self._kept[1][0] <= seconds + self._offsets[0]:
            self._kept.popleft()

    def take(self) -> np.ndarray:
        """Return (window, size, size, 3), or one such for each picture of the view's stack."""
        self.restarted = False
        times, pictures = zip(*self._kept, strict=True)
        nearest = abs(np.array(times)[:, None] - times[-1] - self._offsets).argmin(axis=0)
        return np.stack([pictures[at] for at in nearest], axis=-4)

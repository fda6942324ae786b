"""Views of each kind that the `View` contract allows. Decoding processes import them from here."""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from kinesic.extract.views import Colour, View, resize
from kinesic.schema import Count, Whole
from tests.videos import number_in


class Points(View):
    """The frame's drawn number and its double. They are absent in three frames of every `period`."""

    @dataclass(frozen=True)
    class Settings:
        period: Count = 10
        offset: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def history(cls, recipe):
        return 0

    def row(self, picture):
        number = number_in(picture)
        if number % self.settings.period < 3:
            return np.full(2, np.nan)
        return np.add([number, 2 * number], self.settings.offset)


class Keypoints(Points):
    """The same, as the x and y of one point."""

    @classmethod
    def completed(cls, recipe):
        return replace(recipe, keypoints="xy")


class HalfFound(View):
    def row(self, picture):
        return np.array([1, np.nan if number_in(picture) == 2 else 1])


class Halves(View):
    """The left and the right half of the frame. They are absent from a black frame."""

    stack_size = 2

    @classmethod
    def history(cls, recipe):
        return 0

    def __call__(self, picture):
        colour = Colour(self.recipe, self.size)
        return np.stack([colour(half) for half in np.hsplit(picture, 2)]) if picture.max() > 32 else None


class Window(View):
    """The frame and the `earlier` samples before it. The first frame stands in for those that precede it."""

    @dataclass(frozen=True)
    class Settings:
        earlier: Whole = 1

    def __init__(self, recipe, size):
        super().__init__(recipe, size)
        self.stack_size = self.settings.earlier + 1
        self._pictures = deque(maxlen=self.stack_size)

    @classmethod
    def history(cls, recipe):
        return cls.settings_of(recipe).earlier

    def __call__(self, picture):
        small = resize(picture, self.size)[..., ::-1]
        self._pictures.extend([small] * (1 if self._pictures else self.stack_size))
        return np.stack(self._pictures)


class Counter(View):
    """The number of samples so far, which depends on all of them."""

    count = 0

    def row(self, picture):
        self.count += 1
        return np.array([self.count])

"""Finds a run's landmarks again for a labelled video, since predicting keeps no features."""

from collections.abc import Iterable

import numpy as np

from kinesic.data.recipe import Recipe
from kinesic.data.types import Recording, Stream
from kinesic.evaluate.video.overlay import LandmarksAt
from kinesic.extract.sampling import RateSampler
from kinesic.extract.views import RAW_SIZE, Landmarks


def landmarks_for(recording: Recording, video: Stream, recipes: Iterable[Recipe]) -> LandmarksAt | None:
    """Return a function that gives the latest sample's landmarks, or None if no recipe has this video's."""
    own = (
        each for each in recipes if each.view == "landmarks" and recording.streams.get(each.stream) == video
    )
    if not (recipe := next(own, None)):
        return None
    view, sampler, row = Landmarks(recipe.focused_on(video), RAW_SIZE), RateSampler(recipe.fps), np.empty(0)

    def landmarks_at(seconds: float, picture: np.ndarray) -> np.ndarray:
        nonlocal row
        if sampler.due(seconds):
            row = view.row(picture)
        return row

    return landmarks_at

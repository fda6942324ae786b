"""Draws where an encoder looks: the weight that `change` pooling gives to each place of a picture."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np

from kinesic.data.recipe import Recipe
from kinesic.data.runs.records import RecordingResult
from kinesic.data.store import Store
from kinesic.data.tiers import of_tier
from kinesic.data.types import BACKGROUND, UNLABELLED, Stream, by_tier, runs_of, segment_at
from kinesic.data.video.reader import open_video
from kinesic.errors import KinesicError
from kinesic.evaluate.pages import data_url
from kinesic.extract.decode.processors import FrameProcessor
from kinesic.extract.engine import Engine
from kinesic.extract.follow.follower import followers_of
from kinesic.extract.pooling import ChangePooling
from kinesic.extract.sampling import Sampler
from kinesic.extract.views import prepare_views

MOMENTS_EACH, SIDE = 4, 224


@dataclass(frozen=True)
class Moment:
    """A time in a test recording.

    Attributes:
        id: The recording's id.
        seconds: The time, from the recording's first frame.
        truth: The annotated class at that time.
        predicted: The class that the run predicted.
        tier: The tier, or an empty string.
    """

    id: str
    seconds: float
    truth: str
    predicted: str
    tier: str = ""


@dataclass(frozen=True)
class SaliencyMap:
    """Where one modality's encoder looks at one moment.

    Attributes:
        modality: The modality's name.
        moment: The recording and time that it shows.
        picture: The image that the encoder was given, as uint8 RGB of shape (size, size, 3).
        weights: A grid of shape (rows, columns) over that image. The weights sum to 1.
    """

    modality: str
    moment: Moment
    picture: np.ndarray = field(repr=False)
    weights: np.ndarray = field(repr=False)

    def url(self) -> str:
        """Return the picture for a page, lit in proportion to the weights."""
        light = cv2.resize(self.weights / self.weights.max(), (SIDE, SIDE))[..., None]
        lit = cv2.resize(self.picture, (SIDE, SIDE)) * (0.5 + 0.6 * light) + light * (70, 35, 0)
        return data_url(
            "image/jpeg", cv2.imencode(".jpg", lit.clip(0, 255).astype(np.uint8)[..., ::-1])[1].tobytes()
        )


def moments_of(outcomes: Sequence[RecordingResult]) -> list[Moment]:
    """Return the middles of the longest mistakes, and then of the longest gestures that were right."""
    tracks = (_stretches(outcome, tier) for outcome in outcomes for tier in by_tier(outcome.predicted))
    stretches = sorted(itertools.chain.from_iterable(tracks), key=lambda each: -each[0])
    # One for each pair of classes, so that a common mistake does not take every place.
    firsts: dict[tuple[str, str], Moment] = {}
    for _, moment in stretches:
        firsts.setdefault((moment.truth, moment.predicted), moment)
    wrong = [each for each in firsts.values() if each.truth not in (each.predicted, UNLABELLED)]
    right = [each for each in firsts.values() if each.truth == each.predicted != BACKGROUND]
    return wrong[:MOMENTS_EACH] + right[:MOMENTS_EACH]


def _stretches(outcome: RecordingResult, tier: str) -> Iterator[tuple[float, Moment]]:
    """Yield the length and the middle of each stretch in which neither side has a boundary."""
    sides, times = (of_tier(outcome.truth, tier), of_tier(outcome.predicted, tier)), outcome.extent.centres()
    truth, predicted = (segment_at(side, times) for side in sides)
    names = [[*(each.label for each in side), BACKGROUND] for side in sides]
    for first, stop in zip(*runs_of(truth * len(names[1]) + predicted), strict=True):
        labels = names[0][truth[first]], names[1][predicted[first]]
        middle = Moment(outcome.id, float(times[(first + stop) // 2]), *labels, tier)
        yield (stop - first) / outcome.extent.rate, middle


class _PlaceWeights(ChangePooling):
    """Returns the weights of the pooling in place of its result."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        super().__call__(*arguments, **options)
        return self.weights


def saliency_maps(
    name: str,
    recipe: Recipe,
    store: Store,
    streams: Mapping[str, Stream],
    moments: Sequence[Moment],
    engine: Engine,
) -> Iterator[SaliencyMap]:
    """Encode again the frames of the stored row at each moment, given the recordings' streams by id."""
    if recipe.is_windowed:
        raise KinesicError("its encoder sees a window of frames, and no one picture")
    prepare_views([recipe])
    runtime = engine.runtimes(recipe)[0]
    spec = dataclasses.replace(runtime.input_spec, resizes=False)
    for moment in moments:
        stream, times = streams[moment.id], np.unique(store.times(moment.id))
        own, stop = recipe.focused_on(stream), max(2, int(times.searchsorted(moment.seconds, "right")))
        times = times[max(0, stop - 3) : stop].tolist()  # A view such as flow needs one frame more.
        sampler, follower = Sampler(Recipe(fps="native")), followers_of({name: own}, stream).get(name)
        processor = FrameProcessor(name, own, spec, sampler, follower=follower)
        frames = enumerate(zip(times, open_video(stream).pictures_at(times), strict=True))
        chunks = [chunk for at, (time, frame) in frames for chunk in processor.see(at, time, frame.copy)]
        stacks = np.concatenate([chunk.values for chunk in (*chunks, *processor.flush())])[-2:]
        pictures = stacks.reshape(len(stacks), -1, *stacks.shape[-3:])[:, 0]
        weights = runtime.encode(pictures, _PlaceWeights())[-1]
        if (side := math.isqrt(len(weights))) < 2 or side**2 != len(weights):
            raise KinesicError("its encoder gives no square map of places")
        yield SaliencyMap(name, moment, pictures[-1], weights.reshape(side, side))

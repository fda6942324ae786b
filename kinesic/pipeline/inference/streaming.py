"""Turns frames into labelled steps as they arrive, exactly as `predict` labels a whole recording."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from torch import nn

from kinesic.data.recipe import Recipe
from kinesic.data.types import BACKGROUND, SLACK_SECONDS, Extent, Segment, Stream
from kinesic.extract.decode.processors import FrameProcessor
from kinesic.extract.engine import Engine, StreamEncoder
from kinesic.extract.follow.follower import followers_of
from kinesic.extract.in_memory import MemoryStore
from kinesic.extract.jobs import Chunk
from kinesic.extract.landmarks.networks import load_networks
from kinesic.extract.landmarks.weights import uses_networks
from kinesic.extract.sampling import Sampler
from kinesic.extract.views import prepare_views
from kinesic.train.heads.alignment import HELD_SECONDS
from kinesic.train.heads.model import Model, Sources
from kinesic.train.heads.spotting import Spotter
from kinesic.train.seeding import seeded

# Rows this much older than a step are dropped. The latest of them stays, for a step that has no row.
KEPT_SECONDS = 0.1 + 2 * HELD_SECONDS


class Step(NamedTuple):
    """One labelled step, and whether its gesture starts anew even if the step before had the same class."""

    segment: Segment
    again: bool


class StreamingPredictor:
    """Carries a model's state through one stream of frames, whose first is at time 0.

    Args:
        recipes: The modalities that read the stream. The model's others count as missing.
        stream: The file that the frames come from, if any. Its crop then starts as it does in `predict`.
    """

    def __init__(
        self, model: Model, recipes: dict[str, Recipe], engine: Engine, stream: Stream | None = None
    ) -> None:
        runtimes = {name: engine.runtimes(recipe)[0] for name, recipe in recipes.items() if recipe.encoder}
        specs = {name: runtime.input_spec for name, runtime in runtimes.items()}
        self._model, self._encoder, self._steps = model, StreamEncoder(recipes, runtimes), 0
        prepare_views(recipes.values())
        followers = followers_of(recipes, stream)
        self._processors = [
            FrameProcessor(name, each, specs.get(name), Sampler(each), follower=followers.get(name))
            for name, each in recipes.items()
        ]
        self._chunks: dict[str, list[Chunk]] = {name: [] for name in recipes}
        self._memory: dict[nn.Module, object] = {}
        self._repeating, self._aspect = False, 0.0
        self._spotter = Spotter(model) if model.config.clips else None
        # A first call is slow, and should not be made while frames wait.
        if any(map(uses_networks, recipes.values())):
            load_networks()
        for name, spec in specs.items():
            runtimes[name].encode(np.zeros((1, *spec.shape), np.uint8))
        with seeded(0, threads=1):
            model.apply_to([model.alignment.window("", {}, np.arange(2.0))])

    def see(self, index: int, seconds: float, load: Callable[[], np.ndarray]) -> Iterator[Step]:
        """Yield the steps that end by this frame, and then encode it for the next."""
        rate, stop = self._model.alignment.rate, self._steps
        while seconds >= (stop + 1) / rate - SLACK_SECONDS:
            stop += 1
        if stop > self._steps:
            yield from self._label(np.arange(self._steps, stop + 1) / rate)
        self._aspect = self._aspect or float(np.divide(*load().shape[1::-1]))
        for processor in self._processors:
            for chunk in map(self._encoder, [*processor.see(index, seconds, load), *processor.flush()]):
                self._chunks[chunk.modality].append(chunk)

    def finish(self, end: float) -> Iterator[Step]:
        """Yield the steps that are left when the stream ends at `end` seconds."""
        rate = self._model.alignment.rate
        stop = max(1, math.ceil((end - 2 * SLACK_SECONDS) * rate))
        if stop > self._steps:
            yield from self._label(np.r_[np.arange(self._steps, stop) / rate, end])
        if self._spotter:
            yield from _whole(self._spotter.settle())

    def _label(self, edges: np.ndarray) -> Iterator[Step]:
        model, endless = self._model, Extent(0.0, math.inf, 0.0, self._aspect)
        sources = {name: MemoryStore.of(chunks, endless) for name, chunks in self._chunks.items()}
        # One step is too little to share out, and idle threads would spin on the encoder's cores.
        with seeded(0, threads=1):
            steps = list(self._spotted(sources, edges) if self._spotter else self._decoded(sources, edges))
        self._steps += len(edges) - 1
        kept_seconds = KEPT_SECONDS + (self._spotter.history / model.alignment.rate if self._spotter else 0)
        for chunks in self._chunks.values():
            while len(chunks) > 1 and chunks[1].times[0] < edges[-1] - kept_seconds:
                del chunks[0]
        yield from steps

    def _spotted(self, sources: Sources, edges: np.ndarray) -> Iterator[Step]:
        assert self._spotter
        first = max(0, self._steps - self._spotter.history)
        earlier = np.arange(first, self._steps) / self._model.alignment.rate
        return _whole(self._spotter.feed("", sources, np.r_[earlier, edges], first, len(edges) - 1))

    def _decoded(self, sources: Sources, edges: np.ndarray) -> Iterator[Step]:
        model = self._model
        ((scores, repeats, present),) = model.apply_to(
            [model.alignment.window("", sources, edges)], self._memory
        )
        confidences, numbers = scores.softmax(dim=1).max(dim=1)
        for at, (start, end) in enumerate(itertools.pairwise(edges.tolist())):
            label, confidence = model.config.classes[numbers[at]], float(confidences[at])
            if not present[at].any():
                label, confidence = BACKGROUND, 0.0
            was_repeating, self._repeating = self._repeating, bool(repeats[at] > 0)
            again = self._repeating and not was_repeating and label != BACKGROUND
            yield Step(Segment(start, end, label, confidence), again)


def _whole(gestures: list[Segment]) -> Iterator[Step]:
    """Yield each gesture as one step, and then the background that ends it."""
    for each in gestures:
        yield Step(each, again=True)
        yield Step(Segment(each.end, each.end, BACKGROUND), again=False)

"""Finds a model's classes of clips in continuous time, by sliding windows and non-maximum suppression."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from kinesic.data.types import BACKGROUND, SLACK_SECONDS, RecordingLabels, Segment, background_gaps
from kinesic.train.heads.model import Model, Sources
from kinesic.train.heads.open_set import MIN_MOVING
from kinesic.train.heads.windows import MAX_BATCH_STEPS

MIN_PROBABILITY = 0.5
# Windows of one length start this many times in that length.
HOPS = 6
# Two gestures may overlap by this share of the shorter.
MAX_OVERLAP = 0.25
BLOCK_STEPS = 1024


class Spotter:
    """Takes one recording's steps in order, a piece at a time. The pieces' sizes do not change the result.

    Attributes:
        history: How many earlier steps a piece needs: the longest window, and two for accelerations.
    """

    def __init__(self, model: Model) -> None:
        assert model.open_set
        self._model, self._open_set = model, model.open_set
        self._lengths = sorted(set(self._open_set.lengths.tolist()))
        self._reach: int = self._lengths[-1]
        self.history = self._reach + 2
        # The windows that may yet be suppressed, with their scores; and those that have been accepted.
        self._waiting: list[tuple[float, Segment]] = []
        self._found: list[Segment] = []

    def feed(self, id: str, sources: Sources, edges: np.ndarray, first: int, fresh: int) -> list[Segment]:
        """Score the windows that end in the last `fresh` steps, and return the gestures that are now certain.

        Args:
            edges: The edges of the new steps, and of up to `history` steps before them.
            first: The index in the recording of the step that starts at `edges[0]`.
        """
        self._waiting += self._scored(id, sources, edges, first, fresh)
        return self.settle(edges[-1] - self._reach / self._model.alignment.rate)

    def _scored(
        self, id: str, sources: Sources, edges: np.ndarray, first: int, fresh: int
    ) -> Iterator[tuple[float, Segment]]:
        model, steps = self._model, len(edges) - 1
        whole = model.alignment.window(id, sources, edges)
        standardised, stored = model.standardised(whole)
        covered = whole.present.any(dim=1, keepdim=True)
        moving = self._open_set.moving(standardised, stored, whole.present) & covered
        stops = np.arange(steps - fresh + 1, steps + 1)
        spans = (
            slice(stop - length, stop)
            for length in self._lengths
            for stop in stops[(stops >= length) & ((first + stops) % math.ceil(length / HOPS) == 0)].tolist()
        )
        shares = ((part, float(moving[part].float().mean(dim=0).min())) for part in spans)
        parts = [(part, share) for part, share in shares if share >= MIN_MOVING]
        size = max(1, MAX_BATCH_STEPS // self._reach)
        for batch in (parts[at : at + size] for at in range(0, len(parts), size)):
            windows = [whole.take(torch.arange(part.start, part.stop)) for part, _ in batch]
            outputs = model.apply_to(windows)
            for (part, share), (scores, _, present) in zip(batch, outputs, strict=True):
                mean = scores.mean(dim=0)
                label, probability = model.config.classes[mean.argmax()], model.plain_probability(mean)
                novel = self._open_set.is_novel([x[part] for x in standardised], present)
                if probability >= MIN_PROBABILITY and self._open_set.accepts(probability, novel=novel):
                    start, end = float(edges[part.start]), float(edges[part.stop])
                    # Of equally sure windows, the one that explains the most motion wins.
                    score = probability * share * (end - start) ** 0.5
                    yield score, Segment(start, end, label, float(mean.softmax(dim=0).max()))

    def settle(self, until: float = math.inf) -> list[Segment]:
        """Return, in order, the windows that end by `until` and that no rival can suppress any more."""
        found: list[Segment] = []
        waiting: list[tuple[float, Segment]] = []
        for score, each in sorted(self._waiting, key=lambda pair: (-pair[0], pair[1].end)):
            if any(_rivals(each, other) for other in self._found + found):
                continue
            if each.end > until or any(_rivals(each, other) for _, other in waiting):
                waiting.append((score, each))
            else:
                found.append(each)
        earliest = min([until, *(each.start for _, each in waiting)]) - SLACK_SECONDS
        self._waiting, self._found = waiting, [each for each in self._found + found if each.end >= earliest]
        return sorted((each for each in found if each.label != BACKGROUND), key=lambda each: each.start)


def _rivals(one: Segment, other: Segment) -> bool:
    """Tell whether two windows show the same gesture: they overlap much, or touch and have one class."""
    overlap = min(one.end, other.end) - max(one.start, other.start)
    shorter = min(one.end - one.start, other.end - other.start)
    return overlap > (-SLACK_SECONDS if one.label == other.label else MAX_OVERLAP * shorter + SLACK_SECONDS)


def spot(model: Model, id: str, sources: Sources) -> RecordingLabels:
    """Label a whole recording. Where two gestures overlap, they meet in the middle."""
    spotter, edges, found = Spotter(model), model.alignment.edges(id, sources), []
    for start in range(0, len(edges) - 1, BLOCK_STEPS):
        first, stop = max(0, start - spotter.history), min(start + BLOCK_STEPS, len(edges) - 1)
        found += spotter.feed(id, sources, edges[first : stop + 1], first, stop - start)
    found = sorted(found + spotter.settle(), key=lambda each: each.start)
    for at in range(1, len(found)):
        if (middle := (found[at - 1].end + found[at].start) / 2) > found[at].start:
            found[at - 1 : at + 1] = replace(found[at - 1], end=middle), replace(found[at], start=middle)
    gaps = background_gaps(found, model.alignment.extent(id, sources))
    return RecordingLabels(tuple(sorted(found + gaps, key=lambda each: each.start)), {})

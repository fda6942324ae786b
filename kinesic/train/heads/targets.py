"""What a head should say at each step of a labelled recording."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kinesic.data.store import Store
from kinesic.data.types import BACKGROUND, runs_of, segment_at
from kinesic.models.heads.losses import UNSCORED
from kinesic.train.examples import Example
from kinesic.train.heads.model import ModelConfig
from kinesic.train.heads.viterbi import SegmentPrior, fit_prior

# A repeat is marked on this many steps, since its start is known no better.
REPEAT_STEPS = 2


@dataclass(frozen=True, slots=True)
class Targets:
    """The truth for consecutive steps.

    Attributes:
        labels: (steps,): class numbers, or `UNSCORED`.
        segments: (steps,): a number that changes wherever a segment starts, even one of the same class.
        background: The number of that class, or `UNSCORED` if there is none. None for a clip.
    """

    labels: np.ndarray
    segments: np.ndarray
    background: int | None

    @classmethod
    def of(cls, example: Example, edges: np.ndarray, config: ModelConfig) -> "Targets":
        """Take the truth at the middle of each step. `?`, unknown classes and later time are not scored."""
        numbers = config.class_numbers
        background, end = numbers.get(BACKGROUND, UNSCORED), example.extent.end
        table = np.array([*(numbers.get(each.label, UNSCORED) for each in example.truth), background])
        segments = segment_at(example.truth, np.minimum((edges[:-1] + edges[1:]) / 2, np.nextafter(end, 0)))
        labels = table[segments]
        if config.clips:
            return cls(labels, segments, None)
        labels[edges[:-1] >= end] = UNSCORED
        # Background is one stretch, however it was written down.
        segments = np.where(labels == UNSCORED, -2, np.where(labels == background, -1, segments))
        return cls(labels, segments, background)

    def part(self, first: int, stop: int) -> "Targets":
        return dataclasses.replace(self, labels=self.labels[first:stop], segments=self.segments[first:stop])

    def without(self, classes: np.ndarray) -> "Targets":
        """Return these with some classes not scored."""
        hidden = np.isin(self.labels, classes)
        labels, segments = np.where(hidden, UNSCORED, self.labels), np.where(hidden, -2, self.segments)
        return dataclasses.replace(self, labels=labels, segments=segments)

    def states(self, count: int) -> np.ndarray:
        """(steps,): which of `count` equal parts of its gesture each step lies in. A pause has no parts."""
        firsts, stops = runs_of(self.segments)
        lengths = stops - firsts
        progress = (np.arange(len(self.labels)) + 0.5 - firsts.repeat(lengths)) / lengths.repeat(lengths)
        is_gesture = (self.labels != UNSCORED) & (self.labels != self.background)
        return np.where(is_gesture, (count * progress).astype(int), UNSCORED)

    @property
    def repeats(self) -> np.ndarray:
        """(steps,): true at the start of a gesture that directly follows one of its class."""
        firsts = runs_of(self.segments)[0][1:]
        labels = self.labels[firsts]
        firsts = firsts[(labels == self.labels[firsts - 1]) & (labels != self.background)]
        marks = np.zeros(len(self.labels) + REPEAT_STEPS, bool)
        marks[firsts[:, None] + np.arange(REPEAT_STEPS)] = True
        return marks[: len(self.labels)]


def prior_of(examples: Sequence[Example], stores: Mapping[str, Store], config: ModelConfig) -> SegmentPrior:
    """Count the orders and durations of some recordings' labels, in a model's steps."""
    targets = (
        Targets.of(each, config.alignment.edges(each.id, each.sources(stores)), config) for each in examples
    )
    return fit_prior(((each.labels, each.segments) for each in targets), len(config.classes))

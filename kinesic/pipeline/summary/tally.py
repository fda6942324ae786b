"""Adds up one tier's gestures, with predictions filling the time that nobody annotated."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from kinesic.data.types import BACKGROUND, SLACK_SECONDS, UNLABELLED, Extent, Segment
from kinesic.pipeline.unlabelled import within


@dataclass
class Tally:
    """The sums of one tier over a group of recordings. A length that is unknown is infinite.

    Attributes:
        annotated: The seconds that people annotated, rest included.
        observed: The annotated seconds, plus the seconds that predictions cover.
        counts: The gestures of each class.
        predicted: How many of those only the predictions have.
    """

    recordings: int = 0
    annotated: float = 0.0
    observed: float = 0.0
    counts: Counter[str] = field(default_factory=Counter)
    predicted: Counter[str] = field(default_factory=Counter)
    seconds: dict[str, float] = field(default_factory=dict)

    def add(self, truth: Sequence[Segment], predicted: Sequence[Segment] | None, extent: Extent) -> bool:
        """Add a recording, and tell whether any of it was observed. `predicted` is None if it has none."""
        gaps = [each for each in truth if each.label == UNLABELLED]
        pieces = list(within(gaps, predicted or ()))
        unseen = gaps if predicted is None else [each for each in pieces if each.label == UNLABELLED]
        if (observed := _seconds_outside(unseen, extent)) < SLACK_SECONDS:
            return False
        self.recordings += 1
        self.observed += observed
        self.annotated += _seconds_outside(gaps, extent)
        # Where a gesture runs on across the edge of the annotated time, it is still one gesture.
        edges = {(round(time, 3), each.label) for each in truth for time in (each.start, each.end)}
        fresh = [
            p for p in pieces if edges.isdisjoint((round(time, 3), p.label) for time in (p.start, p.end))
        ]
        self.counts.update(each.label for each in (*truth, *fresh))
        self.predicted.update(each.label for each in fresh)
        for each in *truth, *pieces:
            if each.label not in (BACKGROUND, UNLABELLED):
                self.seconds[each.label] = self.seconds.get(each.label, 0.0) + each.end - each.start
        return True


def _seconds_outside(gaps: Sequence[Segment], extent: Extent) -> float:
    edges = [extent.start, *(time for each in gaps for time in (each.start, each.end)), extent.end]
    return sum((end - start for start, end in zip(edges[::2], edges[1::2], strict=True) if end > start), 0.0)

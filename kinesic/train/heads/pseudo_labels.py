"""Self-training: a network labels unlabelled recordings, and then goes on learning from those labels too.

The first round keeps only the surest segments of each class, so that rare classes keep their share.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from kinesic.data.store import Store
from kinesic.data.types import UNLABELLED, Segment
from kinesic.train.examples import Example
from kinesic.train.heads.model import Model

# The share of each class's segments that each round keeps, and its share of the first network's updates.
KEPT_SHARES, UPDATES_SHARE = (0.6, 1.0), 2 / 3
# The least and the most unlabelled time that is used, as multiples of the labelled time.
LEAST_RATIO, MOST_RATIO = 1, 8


def labelled_seconds(examples: Iterable[Example]) -> float:
    """Return the time that some recordings' labels cover, rest included."""
    return sum(
        each.extent.duration - sum(s.end - s.start for s in each.truth if s.label == UNLABELLED)
        for each in examples
    )


def drawn_from(unlabelled: Sequence[Example], seconds: float, rng: np.random.Generator) -> list[Example]:
    """Sample unlabelled recordings, given the labelled `seconds`. Each one's `extent` is the part to use."""
    # No part is longer than the labelled time, unless there are too few recordings to fill the quota.
    room, drawn = MOST_RATIO * seconds, list[Example]()
    longest = max(seconds, room / max(1, len(unlabelled)))
    for index in rng.permutation(len(unlabelled)):
        if room > 0:
            extent = unlabelled[index].extent
            start = extent.start + rng.uniform(0, max(0.0, extent.duration - longest))
            part = dataclasses.replace(extent, start=start, end=min(extent.end, start + longest))
            drawn.append(dataclasses.replace(unlabelled[index], extent=part))
            room -= part.duration
    return drawn


def pseudo_labelled(
    teacher: Model, unlabelled: Sequence[Example], stores: Mapping[str, Store], share: float
) -> list[Example]:
    """Return the recordings with the teacher's segments as their truth, and `?` for those not kept."""
    pairs = [(each.id, each.sources(stores)) for each in unlabelled]
    wholes = [teacher.alignment.extent(*pair) for pair in pairs]
    labels = [teacher.label(*each).segments for each in zip(teacher.scores(pairs), wholes, strict=True)]
    confidences = defaultdict(list)
    for segment in (segment for own in labels for segment in own):
        confidences[segment.label].append(segment.confidence or 0)
    least = {name: np.quantile(own, 1 - share) for name, own in confidences.items()}

    def kept(segment: Segment, example: Example) -> Segment:
        inside = segment.start < example.extent.end and segment.end > example.extent.start
        sure = segment.confidence and segment.confidence >= least[segment.label]
        return Segment(segment.start, segment.end, segment.label if inside and sure else UNLABELLED)

    return [
        dataclasses.replace(each, extent=whole, truth=tuple(kept(segment, each) for segment in own))
        for each, whole, own in zip(unlabelled, wholes, labels, strict=True)
    ]

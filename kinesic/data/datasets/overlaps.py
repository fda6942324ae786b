"""Mends the overlaps in published labels, which their users cannot be asked to correct."""

import itertools
import logging
from collections import Counter, defaultdict
from dataclasses import replace

from kinesic.data.types import UNLABELLED, Recording, Segment
from kinesic.errors import listing

log = logging.getLogger(__name__)


def without_overlaps(recordings: list[Recording]) -> list[Recording]:
    """Join overlaps of one class, mark time that has two classes as not annotated, and say so."""
    mended = [replace(each, segments=_disjoint(each.segments or ())) for each in recordings]
    if ids := [old.id for old, new in zip(recordings, mended, strict=True) if old.segments != new.segments]:
        log.warning("Segments overlap in %s. Time that has two classes is not used.", listing(ids, limit=5))
    if lost := _classes(recordings) - _classes(mended):
        log.warning("%s never occurs without another class, so it is not used at all.", listing(sorted(lost)))
    return mended


def _classes(recordings: list[Recording]) -> set[str]:
    return {segment.label for each in recordings for segment in each.segments or ()}


def _disjoint(segments: tuple[Segment, ...]) -> tuple[Segment, ...]:
    """Give each moment one label. Segments that only touch stay two."""
    opened: dict[float, list[str]] = defaultdict(list)
    closed: dict[float, list[str]] = defaultdict(list)
    for segment in segments:
        opened[segment.start].append(segment.label)
        closed[segment.end].append(segment.label)
    result: list[Segment] = []
    active: Counter[str] = Counter()
    for start, end in itertools.pairwise(sorted({*opened, *closed})):
        going_on = active - Counter(closed[start])
        if active := going_on + Counter(opened[start]):
            label = next(iter(active)) if len(active) == 1 else UNLABELLED
            joins = going_on and result[-1].label == label
            result.append(Segment(result.pop().start if joins else start, end, label))
    return tuple(result)

"""Resolves overlaps in other tools' labels: each moment gets one class, or `?` if it has two."""

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from kinesic.data.tiers import joined
from kinesic.data.types import UNLABELLED, Recording, Segment, by_tier
from kinesic.errors import listing

log = logging.getLogger(__name__)


def without_overlaps(recordings: Sequence[Recording]) -> list[Recording]:
    """Make each tier's segments `disjoint`, and say where that changed them."""
    mended, changed = [], []
    for each in recordings:
        tiers = by_tier(each.segments or ())
        if (apart := {tier: disjoint(own) for tier, own in tiers.items()}) != tiers:
            changed.append(each.id)
            each = replace(each, segments=joined(apart))
        mended.append(each)
    if changed:
        log.warning(
            "Segments overlap or have no length in %s. Time that has two classes is not used.",
            listing(changed, limit=5),
        )
    if lost := _classes(recordings) - _classes(mended) - {UNLABELLED}:
        log.warning(
            "%s always overlaps another class or has no length, so it is not used.", listing(sorted(lost))
        )
    return mended


def _classes(recordings: Sequence[Recording]) -> set[str]:
    return {segment.label for each in recordings for segment in each.segments or ()}


def disjoint(segments: Sequence[Segment]) -> list[Segment]:
    """Join overlaps of one class, and make those of two `?`. Segments that only touch stay two.

    A segment with no length is left out. If one is reversed, all are returned unmended, to be reported.
    """
    kept = sorted((each for each in segments if each.start != each.end), key=lambda each: each.start)
    if any(s.end < s.start for s in kept) or all(a.end <= b.start for a, b in itertools.pairwise(kept)):
        return kept
    opened: dict[float, list[str]] = defaultdict(list)
    closed: dict[float, list[str]] = defaultdict(list)
    for segment in kept:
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
    return result


def underlaid(segments: Iterable[Segment], under: Iterable[Segment]) -> list[Segment]:
    """Return `segments` in time order, with the parts of the disjoint `under` that they leave free."""
    result = sorted(segments, key=lambda each: each.start)
    pending, free, reach = result[::-1], [], -float("inf")
    for each in sorted(under, key=lambda each: each.start):
        while pending and pending[-1].start < each.end:
            cover = pending.pop()
            free.append(replace(each, start=max(each.start, reach), end=cover.start))
            reach = max(reach, cover.end)
        free.append(replace(each, start=max(each.start, reach)))
    return sorted([*result, *(each for each in free if each.start < each.end)], key=lambda each: each.start)

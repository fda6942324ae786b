"""Takes tiers apart, so that each can be treated as a recording's only labels, and joins them again."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from kinesic.data.types import BACKGROUND, UNLABELLED, Manifest, Segment, by_tier, segment_at
from kinesic.errors import KinesicError, listing


def of_tier(segments: Iterable[Segment], tier: str) -> tuple[Segment, ...]:
    """Return one tier's segments, without its name."""
    return tuple(replace(each, tier="") for each in segments if each.tier == tier)


def joined(tiers: Mapping[str, Iterable[Segment]]) -> tuple[Segment, ...]:
    """Return the segments of all tiers in time order, each with its tier's name."""
    named = (replace(each, tier=tier) for tier, segments in tiers.items() for each in segments)
    return tuple(sorted(named, key=lambda each: each.start))


def refuse_tiers(manifest: Manifest, what: str) -> None:
    """Refuse a manifest with several tiers, for work that takes one label for each moment."""
    if len(manifest.tiers) > 1:
        raise KinesicError(
            f"{manifest.path} has the tiers {listing(manifest.tiers)}, and {what} takes only one. Give it a "
            "manifest whose annotations have one tier, as `kinesic import elan` writes with one --tier."
        )


def caption(segment: Segment) -> str:
    """Return a segment's label, after the name of its tier if it has one."""
    return f"{segment.tier}: {segment.label}" if segment.tier else segment.label


def overlaid(segments: Sequence[Segment]) -> tuple[Segment, ...]:
    """Return disjoint segments that each name all tiers' gestures, with the least of their confidences."""
    if len(tiers := by_tier(segments)) < 2:
        return tuple(segments)
    edges = sorted({time for each in segments for time in (each.start, each.end)})
    held = [(own, segment_at(own, np.array(edges))) for own in tiers.values()]
    result = []
    for at, (start, end) in enumerate(itertools.pairwise(edges)):
        now = [own[index[at]] for own, index in held if index[at] >= 0 and own[index[at]].label != BACKGROUND]
        confidence = min((each.confidence or 0 for each in now), default=None)
        unknown = any(each.label == UNLABELLED for each in now)
        label = UNLABELLED if unknown else ", ".join(map(caption, now)) or BACKGROUND
        result.append(Segment(start, end, label, confidence))
    return tuple(result)

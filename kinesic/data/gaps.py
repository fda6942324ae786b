"""Tells time that nobody annotated from rest, by the pauses between the labels of all recordings.

People annotate the first minutes of a recording, or samples of it. What is left is far longer than a pause.
"""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from kinesic.data.types import BACKGROUND, DEFAULT_RATE, UNLABELLED, Extent, Gaps, Recording, Segment

# Rest may last up to `PAUSES` times the longest pause between labels, or `PERIODS` times the mean time from
# the start of one label to the start of the next.
PAUSES, PERIODS = 3, 5
# A gap between labels is always rest up to `MAX_SECONDS`. One before the first label or after the last is
# rest up to half of the annotated time, kept within these two limits.
MIN_SECONDS, MAX_SECONDS = 15.0, 120.0
# With fewer pauses than this, all gaps are rest.
MIN_PAUSES = 3
# A recording with fewer labels may be mostly idle, so the time before its first label counts as a pause.
FEW_LABELS = 10


def with_gaps(recordings: Sequence[Recording], tiers: Sequence[str]) -> list[Recording]:
    """Give each annotated recording its `gaps`: those of all tiers together, and those of each alone."""
    found: dict[str, list[Gaps]] = {each.id: [] for each in recordings}
    groups = [tuple(tiers) or ("",), *((tier,) for tier in tiers if len(tiers) > 1)]
    for unit, group in itertools.product(("seconds", "frames"), groups):
        rows = [
            (each, [segment for segment in each.segments if segment.tier in group])
            for each in recordings
            if each.segments and each.unit == unit
        ]
        if not (rest := _longest_rest(rows)):
            continue
        for each, own in rows:
            holes = [(end, after.start) for _, end, after in _neighbours(own) if after.start - end > rest]
            first, last = (own[0].start, max(segment.end for segment in own)) if own else (0, 0)
            found[each.id].append(Gaps(group, (first, *itertools.chain(*holes), last), rest))
    return [replace(each, gaps=tuple(found[each.id])) if found[each.id] else each for each in recordings]


def _neighbours(segments: Sequence[Segment]) -> Iterator[tuple[Segment, float, Segment]]:
    """Yield each segment, the latest end up to it, and the next segment."""
    return zip(
        segments, itertools.accumulate((each.end for each in segments), max), segments[1:], strict=False
    )


def _longest_rest(rows: Sequence[tuple[Recording, list[Segment]]]) -> float:
    """Return how long rest may last, in the annotations' unit, or 0 if they do not tell."""
    pauses, heads, second = [], [], 1.0
    for recording, segments in rows:
        in_frames, stream = recording.unit == "frames", recording.first_stream
        second = (stream.rate or DEFAULT_RATE) if in_frames else 1
        for before, end, after in _neighbours(segments):
            if not {before.label, after.label} & {BACKGROUND, UNLABELLED}:
                pauses.append((after.start - end, after.start - before.start))
        if 0 < len(segments) < FEW_LABELS:
            heads.append(segments[0].start - stream.start * second)
    if len(pauses) < MIN_PAUSES:
        return 0.0
    lengths, periods = np.array(sorted(pauses)).T
    counts = np.arange(1, len(pauses) + 1)
    longest = lengths.clip(min=statistics.median_low(heads or [0]))
    rests = np.maximum(PAUSES * longest, PERIODS * periods.cumsum() / counts)
    # Up to a tenth of the gaps are not pauses, if they are far longer than all the others.
    apart = np.r_[lengths[1:], math.inf] > rests.clip(min=MAX_SECONDS * second)
    return float(rests[apart & (counts * FEW_LABELS >= len(pauses) * (FEW_LABELS - 1))][0])


def unannotated(
    recording: Recording, extent: Extent, seconds: Callable[[np.ndarray], np.ndarray]
) -> Iterator[Segment]:
    """Yield, as `?`, the gaps that are too long for rest. `seconds` tells when frames start."""
    found: dict[str, list[tuple[float, float]]] = {}
    for tiers, edges, rest in recording.gaps:
        if recording.unit == "frames":
            edges, rest = seconds(np.array(edges, float)).tolist(), rest / extent.rate
        spans = list(zip((extent.start, *edges[1::2]), (*edges[::2], extent.end), strict=True))
        outer = max(rest, MIN_SECONDS, min((sum(edges[1::2]) - sum(edges[::2])) / 2, MAX_SECONDS))
        for (start, end), limit in zip(spans, [outer, *[MAX_SECONDS] * (len(spans) - 2), outer], strict=True):
            if limit < end - start < math.inf:
                for tier in tiers:
                    found.setdefault(tier, []).append((max(start, extent.start), min(end, extent.end)))
    for tier, spans in found.items():
        reach = -math.inf  # A gap of all tiers lies within one of each tier alone.
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if reach <= start < end:
                reach = end
                yield Segment(start, end, UNLABELLED, tier=tier)

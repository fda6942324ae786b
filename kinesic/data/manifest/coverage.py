"""Tells time that nobody annotated from rest, by the pauses between the labels of all recordings.

People annotate the first minutes of a recording. What is left then lasts far longer than any pause.
"""

import itertools
import logging
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kinesic.data.types import BACKGROUND, UNLABELLED, Coverage, Extent, Recording, Segment

log = logging.getLogger(__name__)

# Rest may last this many times the longest pause, and the mean time from one label's start to the next's.
PAUSES, PERIODS = 3, 5
# It may always last the first of these. Up to the second, it may last half as long as the annotated part.
MIN_SECONDS, MAX_SECONDS = 15.0, 120.0
# Fewer pauses than this are no evidence.
MIN_PAUSES = 3
# Fewer labels than this may be one burst in an idle recording, so the time before them is a pause too.
FEW_LABELS = 10


def with_coverage(recordings: Sequence[Recording], tiers: Sequence[str]) -> list[Recording]:
    """Give each annotated recording its `coverage`: that of all tiers together, and that of each alone."""
    found: dict[str, list[Coverage]] = {each.id: [] for each in recordings}
    groups = [tuple(tiers) or ("",), *((tier,) for tier in tiers if len(tiers) > 1)]
    for unit, group in itertools.product(("seconds", "frames"), groups):
        rows = [
            (each, [segment for segment in each.segments if segment.tier in group])
            for each in recordings
            if each.segments and each.unit == unit
        ]
        for each, own in rows if (rest := _longest_rest(rows)) else ():
            first, last = (own[0].start, max(segment.end for segment in own)) if own else (0, 0)
            found[each.id].append(Coverage(group, first, last, rest))
    return [replace(each, coverage=tuple(found[each.id])) if found[each.id] else each for each in recordings]


def _longest_rest(rows: Sequence[tuple[Recording, list[Segment]]]) -> float:
    """Return how long rest may last, in the annotations' unit, or 0 if they do not tell."""
    pauses, periods, heads = [], [], []
    for recording, segments in rows:
        ends = itertools.accumulate((segment.end for segment in segments), max)
        for (before, after), end in zip(itertools.pairwise(segments), ends, strict=False):
            if UNLABELLED not in (before.label, after.label) and BACKGROUND not in (
                before.label,
                after.label,
            ):
                pauses.append(after.start - end)
                periods.append(after.start - before.start)
        if 0 < len(segments) < FEW_LABELS:
            heads.append(segments[0].start - recording.first_stream.start * (recording.unit == "seconds"))
    if len(pauses) < MIN_PAUSES:
        return 0.0
    longest = max(*pauses, statistics.median_low(heads or [0]))
    return max(PAUSES * longest, PERIODS * statistics.fmean(periods))


def unannotated(recording: Recording, extent: Extent, coverage: Sequence[Coverage]) -> Iterator[Segment]:
    """Yield, as `?`, the head and the tail of each tier that are too long for rest. All is in seconds."""
    heads, tails = dict[str, float](), dict[str, float]()
    for tiers, first, last, rest in coverage:
        limit = max(rest, MIN_SECONDS, min((last - first) / 2, MAX_SECONDS))
        for tier in tiers:
            if first - extent.start > limit:
                heads[tier] = max(min(first, extent.end), heads.get(tier, 0))
            if extent.end - last > limit:
                tails[tier] = min(max(last, extent.start), tails.get(tier, extent.end))
    spans = [(extent.start, min(end, tails.get(tier, end)), tier) for tier, end in heads.items()]
    for start, end, tier in [*spans, *((start, extent.end, tier) for tier, start in tails.items())]:
        if start < end:
            log.warning(
                "%s: %.1f to %.1f s%s has no label, and is far longer than any pause between labels, so it "
                "counts as not annotated. If it is rest, cover it with a segment labelled background in %s.",
                *(recording.id, start, end, tier and f" of the tier {tier!r}", recording.annotations),
            )
            yield Segment(start, end, UNLABELLED, tier=tier)

"""One recording's labels as the page edits them: every moment of every tier has exactly one."""

import bisect
import functools
import hashlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kinesic.data.types import BACKGROUND, UNLABELLED, Extent
from kinesic.errors import KinesicError, unknown

DIGITS = 6


class Interval(NamedTuple):
    """A segment, with the other cells of its row in the file. Its label is `?` if nobody has checked it.

    Attributes:
        cells: The other columns that are filled, as pairs of name and text.
    """

    start: float
    end: float
    label: str
    tier: str = ""
    cells: tuple[tuple[str, str], ...] = ()

    def rounded(self) -> "Interval":
        return self._replace(start=round(float(self.start), DIGITS), end=round(float(self.end), DIGITS))


@dataclass(frozen=True)
class Labels:
    """By tier, intervals that fill `[start, end)` in order."""

    start: float
    end: float
    tiers: Mapping[str, Sequence[Interval]]

    @classmethod
    def of(cls, extent: Extent, tiers: Sequence[str], intervals: Iterable[Interval]) -> "Labels":
        """Time that the intervals leave out is background."""
        whole = Interval(extent.start, extent.end, BACKGROUND).rounded()
        empty = cls(whole.start, whole.end, {tier: [whole._replace(tier=tier)] for tier in tiers})
        return empty.painted(intervals)

    @functools.cached_property
    def intervals(self) -> list[Interval]:
        """Those of all tiers, in time order."""
        return sorted(itertools.chain(*self.tiers.values()), key=lambda each: each.start)

    @functools.cached_property
    def version(self) -> str:
        """A digest of the labels, so that undoing an edit also restores the earlier version."""
        return hashlib.sha256(ascii(self.intervals).encode()).hexdigest()[:16]

    def painted(self, intervals: Iterable[Interval]) -> "Labels":
        """Put each interval in turn over whatever its tier has there. Every edit is made of this."""
        tiers = {tier: list(own) for tier, own in self.tiers.items()}
        for given in map(Interval.rounded, intervals):
            if given.tier not in tiers:
                raise unknown("tier", given.tier, tiers)
            if not given.start <= given.end:
                raise KinesicError(f"{given.label!r} ends at {given.end} s, before it starts.")
            new = given._replace(start=max(given.start, self.start), end=min(given.end, self.end))
            if new.start < new.end:
                own = tiers[new.tier]
                first, stop = _overlapping(own, new.start, new.end)
                pieces = own[first]._replace(end=new.start), new, own[stop - 1]._replace(start=new.end)
                low = max(0, first - 1)
                own[low : stop + 1] = _merged([*own[low:first], *pieces, *own[stop : stop + 1]])
        return Labels(self.start, self.end, tiers)

    def lost_in(self, later: "Labels") -> list[Interval]:
        """Return the intervals that undo the edits from here to `later`."""
        kept = set(later.intervals)
        return [each for each in self.intervals if each not in kept]

    def unchecked(self, start: float, end: float, tier: str | None = None) -> float:
        """Return the unchecked share of a stretch in one tier, or by default the largest among all tiers."""
        seconds = (
            sum(
                min(each.end, end) - max(each.start, start)
                for each in own[slice(*_overlapping(own, start, end))]
                if each.label == UNLABELLED
            )
            for name, own in self.tiers.items()
            if tier in (None, name)
        )
        return max(seconds, default=0) / (end - start)


def _overlapping(intervals: Sequence[Interval], start: float, end: float) -> tuple[int, int]:
    """Return the first of the intervals that overlap a stretch, and the one after the last."""
    first = bisect.bisect_right(intervals, start, key=lambda each: each.end)
    return first, bisect.bisect_left(intervals, end, key=lambda each: each.start)


def _merged(intervals: Iterable[Interval]) -> list[Interval]:
    """Join neighbouring rest, and neighbouring unchecked time. Two gestures of one class stay two."""
    merged: list[Interval] = []
    for each in (each for each in intervals if each.start < each.end):
        if merged and each.label in (BACKGROUND, UNLABELLED) and merged[-1][2:] == each[2:]:
            each = each._replace(start=merged.pop().start)
        merged.append(each)
    return merged

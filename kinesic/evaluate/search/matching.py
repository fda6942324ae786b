"""Finds the stretches that are like some examples.

The candidates are the subsequences that warp best onto an example, and all stretches of movement. Each is
then stretched to one length and compared as a whole, so that its speed counts for nothing.
"""

import functools
from collections.abc import Sequence

import numpy as np

from kinesic.evaluate.search.dtw import MAX_SLOPE, distances, warp
from kinesic.evaluate.search.steps import Description, Steps
from kinesic.evaluate.search.stretches import evenly, moving_spans, resampled

Span = tuple[int, int]

MAX_QUERY_STEPS, COMPARED_STEPS = 128, 24
# These sizes keep the arrays of one pass in the processor's cache.
SCANNED_STEPS, COMPARED_SPANS = 8192, 256
SHORTLIST, MIN_COHORT, MAX_COHORT = 400, 16, 256
# A stretch of movement may be this many times as long, or as short, as the example.
MAX_RATIO = 8
# A mirror image counts as this much further, so that a swipe to the left finds those to the left first.
MIRROR_COST = 0.05
# If the example is a clip, a recording with up to this many times its movement is matched only as a whole.
CLIP_RATIO = 2


class Matcher:
    """Searches the descriptors of all steps by example."""

    def __init__(self, steps: Steps, description: Description) -> None:
        self._steps, (self._values, self._present, _, self._mirror) = steps, description
        self._moves = moving_spans(steps, description)
        self._recordings = np.column_stack([steps.firsts, steps.stops])
        # Each recording without the rest at its ends.
        self._trimmed, owners = self._recordings.copy(), steps.owners[self._moves[:, 0]]
        moved, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
        self._trimmed[moved] = np.column_stack([self._moves[firsts, 0], self._moves[firsts + counts - 1, 1]])

    def find(self, examples: Sequence[Span], top: int) -> list[tuple[Span, float]]:
        """Return the best spans and their scores. None overlaps an example or another."""
        free = np.ones(len(self._present), bool)
        for first, stop in examples:
            free[first:stop] = False
        found = [self._candidates(example, free, max(SHORTLIST, 4 * top)) for example in examples]
        spans, scores = (np.concatenate(each) for each in zip(*found, strict=True))
        hits: list[tuple[Span, float]] = []
        for index in np.argsort(-scores, kind="stable"):
            first, stop = spans[index].tolist()
            if len(hits) < top and free[first:stop].all():
                free[first:stop] = False
                hits.append(((first, stop), float(scores[index])))
        return hits

    def _candidates(self, example: Span, free: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return (n, 2) spans that may overlap each other, and their scores against one example."""
        owner = self._steps.owners[example[0]]
        is_clip = example == tuple(self._recordings[owner])
        own = np.array([self._trimmed[owner] if is_clip else example])
        length = own[0, 1] - own[0, 0]
        clips = is_clip & (np.diff(self._trimmed)[:, 0] <= CLIP_RATIO * length)
        scanned = ~clips[self._steps.owners]
        moves = self._moves[scanned[self._moves[:, 0]]]
        fitting = abs(np.log(np.diff(moves)[:, 0] / length)) <= np.log(MAX_RATIO)
        query = evenly(self._values[slice(*own[0])][self._present[slice(*own[0])]], MAX_QUERY_STEPS)
        parts = self._subsequences(query, self._present & free & scanned, count)
        wholes = np.concatenate([self._trimmed[clips], moves[fitting]])
        spans = np.concatenate([wholes, parts])
        spans = spans[(_sums(~free, spans) == 0) & (_sums(self._present, spans) > 0)]
        if not len(spans):
            return spans, np.zeros(0)
        costs = self._costs(resampled(self._values, own, COMPARED_STEPS)[:, 0], spans)
        best = np.argsort(costs, kind="stable")[: 2 * count]
        cohort = evenly(wholes, MAX_COHORT)
        if len(cohort) < MIN_COHORT:
            firsts = evenly(np.flatnonzero(self._present), MAX_COHORT)
            stops = np.minimum(firsts + length, self._steps.stops[self._steps.owners[firsts]])
            cohort = np.column_stack([firsts, stops])
        # Some stretches are a little like everything. Cross-domain similarity local scaling (CSLS) marks
        # these hubs down, by how near they are to a sample of the recordings.
        hubness, usual = self._hubness(np.concatenate([own, spans[best]]), cohort)
        return spans[best], 1 - (costs[best] + (hubness[0] - hubness[1:]) / 2) / usual

    def _sides(self, query: np.ndarray) -> list[tuple[np.ndarray, float]]:
        """Return the query and any mirror image, each with the factor on its costs."""
        mirrored = query[..., self._mirror]
        return [(query, 1.0), *([] if np.array_equal(mirrored, query) else [(mirrored, 1 + MIRROR_COST)])]

    def _subsequences(self, query: np.ndarray, allowed: np.ndarray, count: int) -> np.ndarray:
        """Return the `count` spans of allowed steps that warp best onto the query, no two ending together."""
        reach, barriers = MAX_SLOPE * len(query), np.where(allowed, 0, np.inf).astype(np.float32)
        sides = self._sides(query)
        ends = np.full((len(sides), len(allowed)), np.inf, np.float32)
        numbers = np.flatnonzero(allowed | np.roll(allowed, 1))  # One barrier will do between runs.
        for first in range(0, len(numbers), SCANNED_STEPS):
            own = numbers[max(0, first - reach) : first + SCANNED_STEPS]
            values, lead = self._values[own], min(first, reach)
            for row, (side, factor) in zip(ends, sides, strict=True):
                costs = distances(side, values)
                costs += barriers[own]
                row[own[lead:]] = factor * warp(costs, anchored=False)[lead:]
        lasts: list[int] = []
        best, gap = ends.min(axis=0), max(1, len(query) // MAX_SLOPE)
        taken = ~np.isfinite(best)
        for last in np.argsort(best)[: 2 * gap * count].tolist():
            if not taken[last] and len(lasts) < count:
                taken[max(0, last - gap + 1) : last + gap] = True
                lasts.append(last)
        # Warping backwards from each end finds its start.
        back = np.maximum(0, np.array(lasts, int)[:, None] - np.arange(reach))
        queries = np.stack([side[::-1] for side, _ in sides])[ends[:, lasts].argmin(axis=0)]
        costs = distances(queries, self._values[back]) + barriers[back][:, None]
        lengths = warp(np.ascontiguousarray(costs.transpose(1, 2, 0)), anchored=True).argmin(axis=0) + 1
        return np.column_stack([back[:, 0] + 1 - lengths, back[:, 0] + 1])

    def _costs(self, query: np.ndarray, spans: np.ndarray) -> np.ndarray:
        """Return the cost of warping each whole span onto a query of `COMPARED_STEPS`."""
        results = []
        for some in np.split(spans, range(COMPARED_SPANS, len(spans), COMPARED_SPANS)):
            values = resampled(self._values, some, len(query)).reshape(-1, query.shape[1])
            costs = [
                factor * warp(distances(side, values).reshape(len(query), len(query), -1), anchored=True)[-1]
                for side, factor in self._sides(query)
            ]
            results.append(np.min(costs, axis=0))
        return np.concatenate(results)

    def _hubness(self, spans: np.ndarray, cohort: np.ndarray) -> tuple[np.ndarray, float]:
        """Return each span's distance to the nearest quarter of a cohort, and the first's to all of it."""
        ours, theirs = (resampled(self._values, each, COMPARED_STEPS) for each in (spans, cohort))
        totals = [functools.reduce(np.add, map(distances, side, theirs)) for side, _ in self._sides(ours)]
        apart = np.min(totals, axis=0) / COMPARED_STEPS
        usual = float(apart[0].mean()) or 1.0
        apart[(spans[:, :1] < cohort[:, 1]) & (cohort[:, 0] < spans[:, 1:])] = usual
        return np.sort(apart)[:, : 1 + len(cohort) // 4].mean(axis=1), usual


def _sums(flags: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Count the flags that are set in each span."""
    return np.diff(np.r_[0, np.cumsum(flags)][spans])[:, 0]

"""Finds the moments that a report lists: stretches, and the gestures that one side lacks."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kinesic.data.runs.records import RecordingResult
from kinesic.data.types import BACKGROUND, UNLABELLED, Segment, runs_of, segment_at
from kinesic.evaluate.agreement import unmatched
from kinesic.evaluate.metrics import labels_of


class PairedStretch(NamedTuple):
    """A stretch of recording number `row`, with both labels. A clip of unknown length ends at infinity."""

    row: int
    start: float
    end: float
    truth: str
    predicted: str
    confidence: float | None

    @property
    def wrong(self) -> bool:
        return self.truth not in (self.predicted, UNLABELLED)

    @property
    def reason(self) -> str:
        """Why it would be on the review list."""
        return "disputed" if self.wrong else "uncertain"


def stretches(row: int, result: RecordingResult, *, clip: bool) -> list[PairedStretch]:
    """Cut a recording into runs of frames over which neither the truth nor the prediction changes."""
    extent, truths = result.extent, labels_of(result.truth)
    guesses = [(each.label, each.confidence) for each in result.predicted] + [(BACKGROUND, None)]
    if clip:
        return [PairedStretch(row, extent.start, extent.end, truths[0], *guesses[0])]
    times, half = extent.centres(), 0.5 / extent.rate
    true, predicted = segment_at(result.truth, times), segment_at(result.predicted, times)
    firsts, stops = runs_of(true * len(guesses) + predicted)
    spans = np.clip([times[firsts] - half, times[stops - 1] + half], 0, None).tolist()
    runs = zip(*spans, true[firsts].tolist(), predicted[firsts].tolist(), strict=True)
    return [PairedStretch(row, start, end, truths[one], *guesses[other]) for start, end, one, other in runs]


def missed_and_extra(
    result: RecordingResult, own: Sequence[PairedStretch], ignore: Sequence[str]
) -> tuple[list[PairedStretch], list[PairedStretch]]:
    """Return the true and the predicted gestures that have no match, given the recording's `stretches`.

    Each takes its label on the other side from the longest stretch within it.
    """
    starts = [each.start for each in own]

    def moment(gesture: Segment) -> PairedStretch:
        start, end = max(gesture.start, result.extent.start), min(gesture.end, result.extent.end)
        inside = own[max(0, bisect_right(starts, start) - 1) : bisect_left(starts, end)]
        longest = max(inside, key=lambda s: (s.truth != UNLABELLED, min(s.end, end) - max(s.start, start)))
        return longest._replace(start=start, end=end)

    missed, extra = unmatched(result, ignore)
    return (
        [moment(each)._replace(truth=each.label) for each in missed],
        [moment(each)._replace(predicted=each.label, confidence=each.confidence) for each in extra],
    )

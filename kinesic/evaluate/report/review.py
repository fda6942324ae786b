"""Picks the moments most worth a second look, and hands them to ELAN."""

import heapq
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kinesic.data.formats.elan import write_eaf
from kinesic.data.names import safe_name
from kinesic.data.outputs import Outputs
from kinesic.data.runs.records import RecordingResult
from kinesic.data.types import BACKGROUND, UNLABELLED, Segment, runs_of, segment_at
from kinesic.errors import listing
from kinesic.evaluate.metrics import rows_by
from kinesic.evaluate.statistics import labels_of

log = logging.getLogger(__name__)

MAX_OF_A_KIND = 25
CERTAIN = 0.9


@dataclass(frozen=True, slots=True)
class ReviewItem:
    """A stretch of outcome number `row` over which neither the truth nor the prediction changes."""

    row: int
    start: float
    end: float
    truth: str
    predicted: str
    confidence: float | None

    @property
    def disputed(self) -> bool:
        return self.truth not in (self.predicted, UNLABELLED)

    @property
    def reason(self) -> str:
        return "disputed" if self.disputed else "uncertain"


def review_list(outcomes: Sequence[RecordingResult], *, clips: bool) -> list[ReviewItem]:
    """Return the most disputed stretches, by seconds × confidence, then the least certain of the others."""
    stretches = _whole_clip if clips else _stretches
    disputed, uncertain = [], []
    for row, outcome in enumerate(outcomes):
        for mark in stretches(row, outcome):
            sure = 1 if mark.confidence is None else mark.confidence
            seconds = 1 if clips else mark.end - mark.start
            if mark.disputed:
                disputed.append((sure * seconds, mark))
            elif sure < CERTAIN:
                uncertain.append((-sure, mark))
    firsts = (heapq.nlargest(MAX_OF_A_KIND, kind, key=lambda pair: pair[0]) for kind in (disputed, uncertain))
    return [mark for kind in firsts for _, mark in kind]


def _whole_clip(row: int, outcome: RecordingResult) -> Iterator[ReviewItem]:
    extent, guess = outcome.extent, outcome.predicted[0]
    yield ReviewItem(row, extent.start, extent.end, outcome.truth[0].label, guess.label, guess.confidence)


def _stretches(row: int, outcome: RecordingResult) -> Iterator[ReviewItem]:
    times, half = outcome.extent.centres(), 0.5 / outcome.extent.rate
    true, predicted = segment_at(outcome.truth, times), segment_at(outcome.predicted, times)
    truths, guesses = labels_of(outcome.truth), [*outcome.predicted, Segment(0, 0, BACKGROUND)]
    for first, stop in zip(*runs_of(true * len(guesses) + predicted), strict=True):
        start, end = np.clip([times[first] - half, times[stop - 1] + half], 0, None).tolist()
        guess = guesses[predicted[first]]
        yield ReviewItem(row, start, end, truths[true[first]], guess.label, guess.confidence)


def write_review(
    folder: Path, outcomes: Sequence[RecordingResult], marks: Sequence[ReviewItem]
) -> dict[int, str]:
    """Write `review/<id>.eaf` for each marked recording, and return the files' names by row.

    A file that the user has corrected is kept as it is.
    """
    outputs, names, kept = Outputs("evaluate"), {}, []
    for row, positions in rows_by(mark.row for mark in marks).items():
        outcome = outcomes[row]
        path = folder / "review" / f"{safe_name(outcome.id)}.eaf"
        names[row] = path.name
        if path.exists() and not outputs.is_own(path):
            kept.append(path.name)
            continue
        own = sorted((marks[position] for position in positions), key=lambda mark: mark.start)
        tiers = {
            "gestures": outcome.truth,
            "predicted": [segment for segment in outcome.predicted if segment.label != BACKGROUND],
            "review": [Segment(mark.start, mark.end, mark.reason) for mark in own],
        }
        write_eaf(path, tiers, folder / outcome.media if outcome.media else None)
    if kept:
        log.info("Kept %s in %s, which may hold your corrections.", listing(kept), folder / "review")
    return names

"""Ranks predictions by how much they are worth labelling next."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from kinesic.data.tables.table import write_table
from kinesic.data.types import SLACK_SECONDS, Segment
from kinesic.evaluate.text_table import text_table

STRETCH_SECONDS = 10.0
SHOWN = 5


@dataclass(frozen=True)
class Candidate:
    """A recording, or a stretch of one, that may be worth labelling.

    Attributes:
        id: The recording's id.
        start: Where its proposals start, in seconds.
        end: Where they end, in seconds.
        seconds: How much of the time between `start` and `end` has proposals, summed over tiers.
        uncertainty: 1 minus the mean confidence over that time.
    """

    id: str
    start: float
    end: float
    seconds: float
    uncertainty: float

    def worth(self, *, clips: bool) -> float:
        """Return the priority. It grows with length up to a full stretch, so that no sliver comes first."""
        return self.uncertainty * (1 if clips else min(self.seconds, STRETCH_SECONDS))


@dataclass(frozen=True)
class Ranking:
    """What to label next, by least-confidence sampling. The most uncertain comes first.

    Attributes:
        recordings: Whole recordings.
        stretches: Stretches of up to ten seconds. Empty for clips.
    """

    recordings: tuple[Candidate, ...] = ()
    stretches: tuple[Candidate, ...] = ()

    @classmethod
    def of(cls, predicted: Mapping[str, Sequence[Segment]], *, clips: bool) -> "Ranking":
        """Rank predictions, given by recording."""
        recordings, stretches = [], []
        for id, segments in predicted.items():
            # A confidence of 0 marks time with no data, which teaches nothing, or a clip that got no class.
            if seen := [each for each in segments if (clips or each.confidence) and each.end > each.start]:
                recordings.append(_candidate(id, seen))
                stretches += [] if clips else [_candidate(id, part) for part in _stretches(seen)]
        for ranked in recordings, stretches:
            ranked.sort(key=lambda each: -each.worth(clips=clips))
        return cls(tuple(recordings), tuple(stretches))

    def write(self, path: Path) -> None:
        rows = (
            [kind, rank, id, *(round(number, 3) for number in numbers)]
            for kind, ranked in (("recording", self.recordings), ("stretch", self.stretches))
            for rank, (id, *numbers) in enumerate(map(astuple, ranked), 1)
        )
        write_table(path, ["kind", "rank", "id", "start", "end", "seconds", "uncertainty"], rows)

    def __str__(self) -> str:
        rows = [
            [kind, each.id, each.start, each.end, 100 * each.uncertainty]
            for kind, ranked in (("recording", self.recordings), ("stretch", self.stretches))
            for each in ranked[:SHOWN]
        ]
        return "\n".join(text_table(["Label next", "id", "start", "end", "uncertainty %"], rows))


def _candidate(id: str, segments: Sequence[Segment]) -> Candidate:
    seconds = sum(each.end - each.start for each in segments)
    sure = sum((each.end - each.start) * (each.confidence or 0) for each in segments)
    start, end = min(each.start for each in segments), max(each.end for each in segments)
    return Candidate(id, start, end, seconds, 1 - sure / seconds)


def _stretches(segments: Sequence[Segment]) -> Iterator[list[Segment]]:
    """Cut segments at every multiple of `STRETCH_SECONDS`, and yield each unbroken group of pieces."""
    groups: dict[int, list[Segment]] = defaultdict(list)
    for each in segments:
        for n in range(int(each.start // STRETCH_SECONDS), math.ceil(each.end / STRETCH_SECONDS)):
            start, end = max(each.start, n * STRETCH_SECONDS), min(each.end, (n + 1) * STRETCH_SECONDS)
            groups[n].append(replace(each, start=start, end=end))
    for pieces in groups.values():
        first, *others = sorted(pieces, key=lambda each: each.start)
        group = [first]
        for piece in others:
            if piece.start > max(each.end for each in group) + SLACK_SECONDS:
                yield group
                group = []
            group.append(piece)
        yield group

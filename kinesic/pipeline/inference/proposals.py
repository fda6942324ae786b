"""Proposals for the time that has no labels, and what in them is most worth labelling next."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from kinesic.data.gaps import unannotated
from kinesic.data.store import Store, store_paths
from kinesic.data.tables.table import write_table
from kinesic.data.timeline import Timeline
from kinesic.data.types import DEFAULT_RATE, SLACK_SECONDS, UNLABELLED, Extent, Manifest, Recording, Segment
from kinesic.data.video.reader import open_video
from kinesic.errors import KinesicError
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
        """Less than a stretch counts in proportion, so that no sliver comes first."""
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
            groups[n].append(_cut(each, n * STRETCH_SECONDS, (n + 1) * STRETCH_SECONDS))
    for pieces in groups.values():
        first, *others = sorted(pieces, key=lambda each: each.start)
        group = [first]
        for piece in others:
            if piece.start > max(each.end for each in group) + SLACK_SECONDS:
                yield group
                group = []
            group.append(piece)
        yield group


def _cut(segment: Segment, start: float, end: float) -> Segment:
    return replace(segment, start=max(segment.start, start), end=min(segment.end, end))


def wanting_labels(manifest: Manifest, features: Path | None) -> tuple[Recording, ...]:
    """Return the recordings that have no labels, or some time that nobody annotated. No video is decoded."""

    def wants(recording: Recording) -> bool:
        if not recording.labelled or any(each.label == UNLABELLED for each in recording.segments or ()):
            return True
        if not recording.gaps:
            return False
        stream, column = recording.first_stream, next(iter(recording.streams), "")
        try:
            if held := [store for store in stores if recording.id in store]:
                timeline = Timeline.of_stores(recording, held, next(iter(manifest.streams), None))
            elif manifest.streams.get(column) == "pictures" and (whole := open_video(stream).declared()).end:
                timeline = Timeline(Extent(stream.start, min(stream.end or math.inf, whole.end), whole.rate))
            else:
                timeline = Timeline.of_source(stream)
        except KinesicError:  # Labelling it names the fault.
            return True
        return any(unannotated(recording, timeline.extent, timeline.seconds))

    with contextlib.ExitStack() as stack:
        stores = (
            [stack.enter_context(Store(path)) for path in store_paths(features).values()] if features else []
        )
        return tuple(filter(wants, manifest.recordings))


def where_unlabelled(
    predicted: Sequence[Segment], manifest: Manifest, recording: Recording, stores: Mapping[str, Store] | None
) -> tuple[Segment, ...]:
    """Cut predictions to their tier's `?` time. Frames are timed by the stores, or else by the source."""
    timeline = Timeline(Extent(predicted[0].start, max(each.end for each in predicted), DEFAULT_RATE))
    if recording.unit == "frames":
        timeline = (
            Timeline.of_stores(recording, [*stores.values()], next(iter(manifest.streams), None))
            if stores
            else Timeline.of_source(recording.first_stream)
        )
    marked = tuple(each for each in recording.segments or () if each.label == UNLABELLED)
    spans = timeline.truth(replace(recording, segments=marked))
    pieces = (
        _cut(each, span.start, span.end)
        for span in spans
        for each in predicted
        if each.start < span.end
        and each.end > span.start
        and (each.tier == span.tier or len(manifest.tiers) < 2)
    )
    return tuple(each for each in pieces if each.end - each.start > SLACK_SECONDS)

"""Segments, streams, recordings and manifests.

Times are seconds from a recording's first frame, and intervals are half-open.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np

from kinesic.schema import file_format

BACKGROUND = "background"
UNLABELLED = "?"
# The column of annotations and of manifests, and its value, that mark a label which began as a proposal.
LABEL_SOURCE, PROPOSAL = "label_source", "proposal"
# The frames or samples per second of a stream that has neither a clock nor a rate column.
DEFAULT_RATE = 30.0
# Matroska keeps whole milliseconds, so times this close are the same moment.
SLACK_SECONDS = 1e-3
# Times that a program added up can overlap by this much without meaning to.
ROUNDING_SECONDS = 1e-6


@file_format("start end label confidence", added="tier")
@dataclass(frozen=True, slots=True)
class Segment:
    """One label over the interval `[start, end)`.

    Attributes:
        start: Where it starts, in seconds from the recording's first frame.
        end: Where it ends, in seconds.
        label: Its class.
        confidence: For a prediction, a number from 0 to 1. An annotation has None.
        tier: Its tier, or an empty string. Segments overlap only if they are on different tiers.
    """

    start: float
    end: float
    label: str
    confidence: float | None = None
    tier: str = ""


def by_tier(segments: Iterable[Segment]) -> dict[str, list[Segment]]:
    """Return each tier's segments in the given order, with the tiers sorted by name."""
    tiers: dict[str, list[Segment]] = {}
    for segment in segments:
        tiers.setdefault(segment.tier, []).append(segment)
    return dict(sorted(tiers.items()))


@file_format("start end rate", added="aspect")
@dataclass(frozen=True, slots=True)
class Extent:
    """The part of a stream that was read, `[start, end)`, and its mean frames or samples per second.

    Attributes:
        aspect: The frame's width over its height, where rows hold points as fractions of those.
    """

    start: float
    end: float
    rate: float
    aspect: float = field(default=1.0, compare=False)

    @property
    def duration(self) -> float:
        return self.end - self.start

    def centres(self, rate: float | None = None) -> np.ndarray:
        """Return the middle of each source frame, or of each step at `rate`: at least one time.

        Labels are looked up at these times, so that rounding in an annotation moves no frame.
        """
        count = max(1, round(self.duration * (rate or self.rate)))
        return self.start + (np.arange(count) + 0.5) * min(1 / (rate or self.rate), self.duration)


def segment_at(segments: Sequence[Segment], times: np.ndarray) -> np.ndarray:
    """Return the index of the segment that holds each time, or -1. Segments are in order and disjoint."""
    starts = np.array([segment.start for segment in segments])
    ends = np.array([*(segment.end for segment in segments), -np.inf])
    index = np.searchsorted(starts, times, side="right") - 1
    return np.where(times < ends[index], index, -1)


def runs_of(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first index, and the index after the last, of each maximal run of one value."""
    edges = np.flatnonzero(np.r_[True, values[1:] != values[:-1], True]) if len(values) else np.zeros(1, int)
    return edges[:-1], edges[1:]


Task = Literal["segment", "classify"]
StreamKind = Literal["pictures", "signal"]
SplitName = Literal["train", "val", "test"]
Unit = Literal["seconds", "frames"]


@dataclass(frozen=True, slots=True)
class Stream:
    """A video, a picture, a folder of frames or a signal, and the part of it to use.

    Attributes:
        rate: Samples per second from the `<stream>_rate` column, for a stream with no clock of its own.
        start: The first second of the recording to use. It is not before `offset`.
        end: The second to stop before, or None for the whole stream.
        crop: Left, top, right and bottom, as fractions: the part of the frame that the row is about.
        person: Whom it is about: a number from 1, counted from the left, or a name in a keypoint file.
        offset: The second of the recording at which it starts, from the `<stream>_offset` column.
        lined_up: Its start as found by comparing its timestamps with another signal's, if both are at hand.
    """

    path: Path
    rate: float | None = None
    start: float = 0.0
    end: float | None = None
    crop: tuple[float, ...] | None = None
    person: str | None = None
    offset: float | None = None
    lined_up: float | None = None

    def unshifted(self) -> "Stream":
        """Return the same part of the source, timed from the source's own first frame."""
        offset = self.offset or 0.0
        end = None if self.end is None else self.end - offset
        return replace(self, start=max(0.0, self.start - offset), end=end, offset=None)


class Gaps(NamedTuple):
    """The stretches of a recording in which some tiers have no segment.

    Attributes:
        edges: The start and the end of each stretch of segments. The gaps are before, between and after.
        rest: The longest gap that can be rest.
    """

    tiers: tuple[str, ...]
    edges: Sequence[float]
    rest: float


@dataclass(frozen=True, slots=True)
class Recording:
    """One row of a manifest.

    Attributes:
        streams: By column. A stream whose cell is empty is left out.
        label: The class of the whole recording, in the classify task.
        segments: The annotations in time order, in the segment task. None if the cell is empty.
        annotations: The file that the segments came from.
        where: The file and line of the row, for messages.
        unit: What the segments count. `Timeline.truth` gives them in seconds.
        segment_lines: The line of each segment in its file, where known.
        span: The row's `start` and `end`, if it has either. Each of its streams has them too.
        gaps: The stretches without segments, in `unit`. `Timeline.truth` marks the overlong ones `?`.
        eaf: The user's ELAN file, a copy of which takes the predictions.
        proposed: Some of its labels began as a model's proposals.
    """

    id: str
    streams: dict[str, Stream]
    label: str | None = None
    segments: tuple[Segment, ...] | None = None
    annotations: Path | None = None
    subject: str | None = None
    split: SplitName | None = None
    camera: str | None = None
    notes: dict[str, str] = field(default_factory=dict)
    where: str = ""
    unit: Unit = "seconds"
    segment_lines: tuple[int, ...] = field(default=(), compare=False)
    span: tuple[float, float | None] | None = field(default=None, compare=False)
    gaps: tuple[Gaps, ...] = field(default=(), compare=False)
    eaf: Path | None = field(default=None, compare=False)
    proposed: bool = field(default=False, compare=False)

    @property
    def first_stream(self) -> Stream:
        """The stream that sets the clock, or one with an empty path if the row names none."""
        return next(iter(self.streams.values()), Stream(Path()))

    @property
    def labelled(self) -> bool:
        return self.label is not None or self.segments is not None


@dataclass(frozen=True)
class Manifest:
    """Recordings in input order.

    Attributes:
        path: The table, folder or first file that they were read from.
        streams: The kind of each stream column, in column order.
        task: None if no recording is labelled.
        tiers: The values of the annotations' `tier` column, sorted.
    """

    path: Path
    recordings: tuple[Recording, ...]
    streams: dict[str, StreamKind]
    task: Task | None
    tiers: tuple[str, ...] = ()


def background_gaps(segments: Sequence[Segment], extent: Extent) -> list[Segment]:
    """Return the stretches of over half a frame that no segment covers, as background."""
    edges = [extent.start, *(time for each in segments for time in (each.start, each.end)), extent.end]
    spans = zip(edges[::2], edges[1::2], strict=True)
    return [Segment(start, end, BACKGROUND) for start, end in spans if (end - start) * extent.rate > 0.5]


class RecordingLabels(NamedTuple):
    """One recording's predicted segments and, for a clip, its likeliest classes, best first."""

    segments: tuple[Segment, ...]
    probabilities: dict[str, float]

    @classmethod
    def of_clip(
        cls, extent: Extent, probabilities: Iterable[tuple[str, float]], limit: int | None = None
    ) -> Self:
        """Label a whole clip with the likeliest of its classes, and keep the first `limit` of them."""
        ranked = sorted(probabilities, key=lambda pair: -pair[1])[:limit]
        return cls((Segment(extent.start, extent.end, *ranked[0]),), dict(ranked))

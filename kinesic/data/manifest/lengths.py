"""Detects a mistyped rate, by comparing a stream's length with those of the recording's other streams."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kinesic.data.types import Extent, Recording
from kinesic.data.video.frames import VIDEO_SUFFIXES

# Streams whose lengths differ by less than this factor, or these seconds, agree.
AGREEING_RATIO, AGREEING_SECONDS = 1.15, 0.5
# A wrong rate stretches all of its recordings by the same ratio, to within this factor.
STEADY_RATIO = 1.1
# A stream this much longer than its video is refused even if its rate fits other recordings.
SUSPECT_RATIO = 1.75


@dataclass(frozen=True)
class Length:
    """The extent of a stream with a typed rate, and the `seconds` of the `other` stream nearest in length."""

    recording: Recording
    column: str
    own: Extent
    other: str
    seconds: float

    @property
    def ratio(self) -> float:
        return self.own.duration / self.seconds

    @property
    def agrees(self) -> bool:
        close = abs(self.own.duration - self.seconds) < max(AGREEING_SECONDS, 2 / self.own.rate)
        return close or 1 / AGREEING_RATIO < self.ratio < AGREEING_RATIO

    @property
    def suspect(self) -> bool:
        other = self.recording.streams.get(self.other)
        beside_video = other is not None and other.path.suffix.lower() in VIDEO_SUFFIXES
        return beside_video and self.ratio >= SUSPECT_RATIO and not self.agrees

    def __str__(self) -> str:
        return (
            f"with {self.column}_rate {self.own.rate:g}, {self.column} lasts {self.own.duration:.1f} s, "
            f"but {self.other} lasts {self.seconds:.1f} s. A rate of about {self.own.rate * self.ratio:.3g} "
            "would fit. Correct the rate; or, if it is right, cut the recording with an end column"
        )


def typed_lengths(recording: Recording, extents: Mapping[str, Extent]) -> Iterator[Length]:
    """Yield the length of each stream that has no clock but its rate column, given all streams' extents."""
    for column, own in extents.items():
        stream = recording.streams.get(column)
        # Streams that start apart may last equally long, or stop together.
        spans = ((n, s) for n, each in extents.items() for s in (each.duration, each.end - own.start))
        others = [(name, seconds) for name, seconds in spans if name != column and seconds > 0]
        if others and stream and stream.rate and math.isclose(stream.rate, own.rate):
            nearest = min(others, key=lambda other: abs(math.log(other[1] / own.duration)))
            yield Length(recording, column, own, *nearest)


def mistyped(lengths: Sequence[Length]) -> Iterator[Length]:
    """Yield the lengths that a wrong rate explains better than a stream that stopped early or late.

    Those are the recordings of a rate that fits none of them, and that stretches them all alike.
    """
    by_rate: dict[tuple[str, float], list[Length]] = defaultdict(list)
    for each in lengths:
        by_rate[each.column, each.own.rate].append(each)
    for (column, typed), group in by_rate.items():
        ratios = [each.ratio for each in group]
        steady = max(ratios) < STEADY_RATIO * min(ratios) and not any(each.agrees for each in group)
        fitting = typed * ratios[0]
        # A lone recording shows no pattern, unless the rate of the column's other rows would fit it.
        rates = (rate for name, rate in by_rate if name == column)
        telling = len(group) > 1 or any(max(rate / fitting, fitting / rate) < STEADY_RATIO for rate in rates)
        yield from (each for each in group if each.suspect or (steady and telling))

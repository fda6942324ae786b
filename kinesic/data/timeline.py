"""The one place where frames become seconds, and where labels are fitted to a recording's length."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kinesic.data.gaps import unannotated
from kinesic.data.keypoints.reader import is_openpose
from kinesic.data.signals.reader import SIGNAL_SUFFIXES, read_signal
from kinesic.data.store import Store
from kinesic.data.types import (
    DEFAULT_RATE,
    ROUNDING_SECONDS,
    UNLABELLED,
    Extent,
    Recording,
    Segment,
    Stream,
)
from kinesic.data.video.reader import open_video
from kinesic.errors import KinesicError, file_line, raise_faults

log = logging.getLogger(__name__)

MAX_FRAMES = 50_000_000
# A first stream that starts later than this after another does not mark where the recording starts.
LATE_SECONDS = 0.1


@dataclass(frozen=True)
class Timeline:
    """A recording's clock, which is that of its first stream. Make one with an `of_…` method.

    Attributes:
        frame_times: When each frame starts, and when the last ends. None if the frames are evenly spaced.
        offset: When frame 0 starts, if they are evenly spaced.
    """

    extent: Extent
    frame_times: np.ndarray | None = None
    offset: float = 0.0

    @classmethod
    def of_source(cls, stream: Stream) -> "Timeline":
        """Read a whole stream, to learn its times."""
        if stream.path.suffix.lower() in SIGNAL_SUFFIXES or is_openpose(stream.path):
            signal = read_signal(stream)
            return cls(signal.extent, offset=signal.offset)
        video = open_video(stream)
        try:
            frames, times = np.array([frame[:2] for frame in video]).T
        except KinesicError as error:
            raise KinesicError(f"{stream.path}: {error}.") from error
        return cls._interpolated(video.extent, frames, times)

    @classmethod
    def of_rows(
        cls, recording: Recording, column: str, extent: Extent, frames: np.ndarray, times: np.ndarray
    ) -> "Timeline":
        """Use the frame numbers and the times of the rows that were sampled from the stream `column`."""
        if recording.unit != "frames":
            return cls(extent)
        if next(iter(recording.streams), column) == column:
            return cls._interpolated(extent, frames, times)
        first = recording.first_stream  # Labels count its frames, and no other's.
        if first.rate:
            return cls(replace(extent, rate=first.rate), offset=first.offset or 0)
        own = cls.of_source(first)
        return cls(replace(extent, rate=own.extent.rate), offset=first.offset or own.offset)

    @classmethod
    def of_stores(cls, recording: Recording, stores: Sequence[Store], first_column: str | None) -> "Timeline":
        """Use the store of the first stream. If the labels outlast that, end with the longest stream.

        Args:
            stores: Those that have the recording.
            first_column: The manifest's first stream, which the row or the stores may lack.
        """
        id = recording.id
        store = next((each for each in stores if each.recipe.stream == first_column), stores[0])
        own, earliest = store.extent(id), min(each.extent(id).start for each in stores)
        if own.start - earliest > max(2 / own.rate, LATE_SECONDS):
            own = replace(own, start=earliest)
        rows = (store.frames(id), store.times(id)) if recording.unit == "frames" else (np.empty(0),) * 2
        timeline = cls.of_rows(recording, store.recipe.stream, own, *rows)
        if timeline._overruns(recording).max(initial=0) <= timeline.tolerance:
            return timeline
        longest = limit = max(each.extent(id).end for each in stores)
        if store.recipe.stream != first_column:  # Its length is unknown, but a wrong unit is far longer.
            limit = max(limit, own.end + own.duration)
        limit = min(limit, recording.first_stream.end or limit)
        timeline = cls.of_rows(recording, store.recipe.stream, replace(own, end=limit), *rows)
        ends = [min(end, limit) for start, end in timeline._spans(recording).tolist() if start < limit]
        return replace(timeline, extent=replace(timeline.extent, end=max([longest, *ends])))

    @classmethod
    def of_annotations(cls, recording: Recording, *, otherwise: float = 0.0) -> "Timeline":
        """Estimate a clock without reading the source. It ends with the last label, or at `otherwise`."""
        stream = recording.first_stream
        rate = stream.rate or DEFAULT_RATE
        per_second = rate if recording.unit == "frames" else 1
        offset = (stream.offset or 0) if recording.unit == "frames" else 0
        end = stream.end or max(
            (offset + s.end / per_second for s in recording.segments or ()), default=otherwise
        )
        if end * rate > MAX_FRAMES:
            raise KinesicError(f"{recording.id} would have over {MAX_FRAMES:,} frames. Check its times' unit")
        return cls(Extent(stream.start, max(end, stream.start + 1 / rate), rate), offset=offset)

    @classmethod
    def _interpolated(cls, extent: Extent, frames: np.ndarray, times: np.ndarray) -> "Timeline":
        """Interpolate all frames' times from those of some, so that a variable rate is followed."""
        count = max(frames[-1] + 1, frames[0] + round((extent.end - times[0]) * extent.rate))
        known = np.r_[0, frames, count], np.r_[0, times, extent.end]
        return cls(extent, np.interp(np.arange(count + 1), *known))

    @property
    def tolerance(self) -> float:
        """The seconds that labels may run past the end: two frames, or 1% of the length up to 0.5 s."""
        return max(2 / self.extent.rate, min(0.01 * self.extent.end, 0.5)) + ROUNDING_SECONDS

    def seconds(self, frames: np.ndarray) -> np.ndarray:
        """Return when frames start. Past the last, they go on at the mean rate."""
        if self.frame_times is None:
            return self.offset + frames / self.extent.rate
        known = np.minimum(frames, len(self.frame_times) - 1)
        return self.frame_times[known.astype(int)] + (frames - known) / self.extent.rate

    def truth(self, recording: Recording) -> tuple[Segment, ...]:
        """Return a recording's labels in seconds, cut to the extent. Refuse any that run well past it.

        A clip is one segment. A recording with no labels is one segment of `?`, as is each gap that is too
        long to be rest.
        """
        extent, segments = self.extent, recording.segments
        if recording.label is not None or segments is None:
            return (Segment(extent.start, extent.end, recording.label or UNLABELLED),)
        spans, overruns, allowed = self._spans(recording), self._overruns(recording), self.tolerance

        def describe(index: np.intp) -> str:
            line = recording.segment_lines[index] if recording.segment_lines else 0
            where, end = file_line(recording.annotations or recording.where, line), spans[index, 1]
            frame = segments[index].end if recording.unit == "frames" else end * extent.rate
            return (
                f"{where}: {segments[index].label!r} ends at {end:.3f} s (frame {frame:.0f}), "
                f"but {recording.id} ends at {extent.end:.3f} s ({extent.end * extent.rate:.0f} frames)"
            )

        raise_faults(
            f"Labels run past the end of {recording.id} by more than the {allowed:.3f} s allowed. "
            "Check their unit, the frame rate, and that the recording is whole",
            [describe(index) for index in np.flatnonzero(overruns > allowed)],
        )
        if overruns.max(initial=0) * extent.rate > 0.5:
            log.warning("%s. That is within %.3f s, so it is cut.", describe(overruns.argmax()), allowed)
        cut = zip(spans.clip(extent.start, extent.end).tolist(), segments, strict=True)
        truth = [Segment(a, b, each.label, tier=each.tier) for (a, b), each in cut if b - a > 1e-9]
        for gap in unannotated(recording, extent, self.seconds):
            truth.append(gap)
            log.warning(
                "%s: %.1f to %.1f s%s is far longer than the pauses between labels, so it counts as not "
                "annotated. If it is rest, cover it with a segment labelled background in %s.",
                *(recording.id, gap.start, gap.end, gap.tier and f" of {gap.tier!r}", recording.annotations),
            )
        return tuple(sorted(truth, key=lambda each: each.start))

    def _spans(self, recording: Recording) -> np.ndarray:
        """Return (segments, 2): the start and end of each annotation, in seconds."""
        spans = np.array([(each.start, each.end) for each in recording.segments or ()], float).reshape(-1, 2)
        return self.seconds(spans) if recording.unit == "frames" else spans

    def _overruns(self, recording: Recording) -> np.ndarray:
        """Return how far each annotation runs past the end. `?`, and time after the row's `end`, do not."""
        (starts, ends), wanted_end = self._spans(recording).T, recording.first_stream.end or math.inf
        labelled = np.array([each.label != UNLABELLED for each in recording.segments or ()], bool)
        return np.where(labelled & (starts < wanted_end), np.minimum(ends, wanted_end) - self.extent.end, 0)

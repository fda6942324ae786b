"""Splits a long video into sections that decoders read side by side, and joins their rows again.

The rows are exactly those of one pass. Each section first reads the samples before its start, on which
its own depend. It also reads one frame past its end, and unless that is the next section's first frame
in index, time and pixels, the video is read again in one pass.
"""

import dataclasses
import math
import pickle
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from kinesic.data.types import Extent
from kinesic.data.video.frames import bytes_of
from kinesic.data.video.reader import open_video
from kinesic.extract.jobs import Chunk, Finished, Job, Message, SectionFinished

# Several sections for each decoder let the faster ones take more.
SECTIONS_PER_DECODER = 3
MIN_BYTES, MIN_SECONDS = 1 << 17, 4.0
# Two samples precede a section's first row. One more is read, as the first frame after a seek is always due.
LEAD_SAMPLES = 3
# AVI stamps a keyframe a few frames before it is shown.
KEYFRAME_MARGIN_SECONDS = 0.2


@dataclasses.dataclass(frozen=True)
class Bounds:
    """A section is the frames in `[start, end)`, and is read from `lead_seconds` earlier."""

    start: float
    end: float
    lead_seconds: float


def section_counts(jobs: Sequence[Job], decoders: int) -> list[tuple[Job, int]]:
    """Return the jobs, largest first, each with the most sections that keep all decoders busy to the end."""
    if decoders == 1 or not any(map(_can_split, jobs)):
        return [(job, 1) for job in jobs]
    sizes = [bytes_of(job.stream.path) for job in jobs]
    share = max(sum(sizes) / (SECTIONS_PER_DECODER * decoders), MIN_BYTES)
    return [
        (job, max(1, round(size / share)) if _can_split(job) else 1)
        for size, job in sorted(zip(sizes, jobs, strict=True), key=lambda pair: -pair[0])
    ]


def _can_split(job: Job) -> bool:
    """The other samplings depend on every earlier frame, or on the number of all."""
    return all(not recipe.is_signal and recipe.sampling == "all" for recipe in job.recipes.values())


def section_bounds(job: Job) -> Bounds | None:
    """Return a job's section, or None if the video has too few. Every decoder works out the same cuts."""
    assert job.section
    (number, count), stream = job.section, job.stream
    video = open_video(stream)
    points, declared = video.seek_points(), video.declared()
    period = 1 / declared.rate
    intervals = [1 / recipe.fps for recipe in job.recipes.values() if not isinstance(recipe.fps, str)]
    lead_seconds = LEAD_SAMPLES * max([period, *intervals]) + period
    least_seconds = max(MIN_SECONDS, 5 * lead_seconds)
    end = min(stream.end or math.inf, max([declared.end, *points[-1:]]))
    # A cut comes just after a keyframe, so that little more than its lead-in is decoded twice.
    places = points + KEYFRAME_MARGIN_SECONDS + lead_seconds
    places = places[(places > stream.start + least_seconds / 2) & (places < end - least_seconds / 2)]
    count = min(count, int((end - stream.start) / least_seconds)) if len(places) else 1
    evenly = np.linspace(stream.start, end, max(count, 1) + 1)[1:-1]
    cuts = [stream.start, *sorted({float(places[abs(places - each).argmin()]) for each in evenly}), math.inf]
    return Bounds(cuts[number], cuts[number + 1], lead_seconds) if number + 1 < len(cuts) else None


class SplitJob:
    """Keeps the rows of a job's sections on disk until all have ended.

    Args:
        scratch: The folder for that. By default, the system's temporary one.
    """

    def __init__(self, job: Job, count: int, scratch: Path | None) -> None:
        self.job, self._scratch = job, scratch
        self.sections = [dataclasses.replace(job, section=(number, count)) for number in range(count)]
        self._kept: dict[tuple[int, int] | None, tuple[list[int], object]] = {}
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def keep(self, section: Job, messages: Iterable[Message | SectionFinished]) -> bool:
        """Take a section's messages, and tell whether it was the last to end."""
        positions = []
        for message in messages:
            if isinstance(message, Chunk):
                with self._lock:
                    self._file = self._file or tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
                    positions.append(self._file.tell())
                    pickle.dump(message, self._file, protocol=5)
        with self._lock:
            self._kept[section.section] = positions, message
            return len(self._kept) == len(self.sections)

    def joined(self) -> Iterator[Message] | None:
        """Return the messages of one pass over the job, or None if its sections do not fit together."""
        positions, ends = [], list[SectionFinished]()
        for own, end in (self._kept[each.section] for each in self.sections):
            if (
                not isinstance(end, SectionFinished)
                or not end.first
                or (ends and ends[-1].following != end.first)
            ):
                return None
            positions += own
            ends.append(end)
            if isinstance(last := end.following, Finished):
                assert ends[0].first
                start, stop = ends[0].first.seconds, last.extent.end
                extent = Extent(start, stop, sum(each.count for each in ends) / (stop - start))
                note = max(each.decoder_note for each in ends)
                return self._replayed(positions, Finished(extent, last.remarks, note))
        return None

    def _replayed(self, positions: list[int], end: Finished) -> Iterator[Message]:
        assert self._file
        for position in positions:
            self._file.seek(position)
            yield pickle.load(self._file)
        yield end

    def close(self) -> None:
        if self._file:
            self._file.close()

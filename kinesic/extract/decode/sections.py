"""Splits a long video into sections that decoders read in parallel, and joins their rows again.

The rows are exactly those of one pass. Each section first reads the samples before its start, on which
its own depend. It also reads one frame past its end, and unless that is the next section's first frame
in index, time and pixels, the video is read again in one pass.
"""

import contextlib
import dataclasses
import functools
import math
import pickle
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from kinesic.data.recipe import Recipe
from kinesic.data.types import Extent, Stream
from kinesic.data.video.frames import bytes_of
from kinesic.data.video.reader import open_video
from kinesic.extract.jobs import Chunk, Finished, Job, Message, SectionFinished
from kinesic.extract.views import View

# Several sections for each decoder let the faster ones take more.
SECTIONS_PER_DECODER = 3
MIN_BYTES, MIN_SECONDS = 1 << 17, 4.0
# AVI stamps a keyframe a few frames before it is shown.
KEYFRAME_MARGIN_SECONDS = 0.2


@dataclasses.dataclass(frozen=True)
class Bounds:
    """A section is the frames in `[start, end)`, and is read from `lead_seconds` earlier.

    Attributes:
        origin: The time of the stream's first frame, unless the section begins with it.
    """

    start: float
    end: float = math.inf
    lead_seconds: float = 0.0
    origin: float | None = None


def lead_samples(view: type[View], recipe: Recipe) -> int:
    """Return how many samples are read before a section.

    They are those that the view depends on, one for `change` pooling, one for a crop that follows motion,
    and one more, since the first frame after a seek is always due.
    """
    earlier = (view.history(recipe) or 0) + (recipe.pooling == "change")
    return earlier + (recipe.follow != "none") + 1


def section_counts(jobs: Sequence[Job], decoders: int) -> list[tuple[Job, int]]:
    """Return the jobs, largest first, each with enough sections to keep all decoders busy to the end."""
    if decoders == 1 or not any(map(_can_split, jobs)):
        return [(job, 1) for job in jobs]
    sizes = [bytes_of(job.stream.path) for job in jobs]
    share = max(sum(sizes) / (SECTIONS_PER_DECODER * decoders), MIN_BYTES)
    return [
        (job, max(1, round(size / share)) if _can_split(job) else 1)
        for size, job in sorted(zip(sizes, jobs, strict=True), key=lambda pair: -pair[0])
    ]


def _can_split(job: Job) -> bool:
    """Tell whether each row depends on only a few earlier frames, as a section needs."""
    return all(
        not recipe.is_signal
        and recipe.sampling == "all"
        and recipe.follow != "person"
        and not recipe.is_windowed
        and job.views[name].history(recipe) is not None
        for name, recipe in job.recipes.items()
    )


def section_bounds(job: Job) -> Bounds | None:
    """Return a job's section, or None if the video has too few. Every decoder works out the same cuts."""
    assert job.section
    number, count = job.section
    start, (points, declared, origin) = job.stream.start, _probe(job.stream)
    period = 1 / declared.rate
    lead_seconds = period + max(
        lead_samples(job.views[name], recipe) * max(period, 0 if recipe.fps == "native" else 1 / recipe.fps)
        for name, recipe in job.recipes.items()
    )
    min_seconds = max(MIN_SECONDS, 5 * lead_seconds)
    end = min(job.stream.end or math.inf, max([declared.end, *points[-1:]]))
    # A cut comes just after a keyframe, so that little more than its lead-in is decoded twice.
    places = points + KEYFRAME_MARGIN_SECONDS + lead_seconds
    places = places[(places > start + min_seconds / 2) & (places < end - min_seconds / 2)]
    count = min(count, int((end - start) / min_seconds)) if len(places) else 1
    evenly = np.linspace(start, end, max(count, 1) + 1)[1:-1]
    cuts = [start, *sorted({float(places[abs(places - each).argmin()]) for each in evenly}), math.inf]
    if number + 1 >= len(cuts):
        return None
    return Bounds(cuts[number], cuts[number + 1], lead_seconds, origin if number else None)


@functools.lru_cache(4)  # A decoding process lasts for one command, and reads several sections of a video.
def _probe(stream: Stream) -> tuple[np.ndarray, Extent, float]:
    """Return a stream's seek points, its declared extent, and the time of its first frame."""
    video = open_video(stream, threads=1)
    with contextlib.closing(iter(video)) as frames:
        points, declared = video.seek_points(), video.declared()
        return points, declared, next(frames)[1] if stream.start or stream.offset else 0.0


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
        positions: list[int] = []
        ends: list[SectionFinished] = []
        for section in self.sections:
            own, end = self._kept[section.section]
            if not isinstance(end, SectionFinished) or not end.first:
                return None
            if not ends:
                start = end.first.seconds
            elif ends[-1].following != end.first:
                return None
            positions += own
            ends.append(end)
            if isinstance(last := end.following, Finished):
                rate = sum(each.count for each in ends) / (last.extent.end - start)
                extent = dataclasses.replace(last.extent, start=start, rate=rate)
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

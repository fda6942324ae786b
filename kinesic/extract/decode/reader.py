"""Reads one stream once, and turns it into chunks for every modality that reads it."""

import contextlib
import dataclasses
import functools
import itertools
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from kinesic.data.recipe import Recipe
from kinesic.data.signals.reader import read_signal
from kinesic.data.store import BLOCK_BYTES
from kinesic.data.video.file import Frame
from kinesic.data.video.reader import VideoReader, open_video
from kinesic.extract.decode.sections import LEAD_SAMPLES, section_bounds
from kinesic.extract.decode.shared_memory import BUFFER_BYTES
from kinesic.extract.jobs import Chunk, Finished, InputSpec, Job, Seam, SectionFinished
from kinesic.extract.sampling import PICKS, Sampler
from kinesic.extract.views import RAW_SIZE, VIEWS

ROW_CHUNK_BYTES = 1 << 20

Stack = Callable[[Sequence[np.ndarray]], np.ndarray]


class FrameProcessor:
    """Samples and views one stream's frames for one modality, and gathers them into chunks.

    Args:
        feed: How the modality's encoder wants its pictures. With none, the view is pooled into rows.
        stack: Stacks a chunk's pictures.
    """

    def __init__(
        self, modality: str, recipe: Recipe, feed: InputSpec | None, sampler: Sampler, stack: Stack = np.stack
    ) -> None:
        view = VIEWS[recipe.view](recipe, feed.size if feed else recipe.size or RAW_SIZE)
        self._view = view.cells if not feed else view.unresized if feed.resizes else view
        self._modality, self._feed, self._sampler = modality, feed, sampler
        self._stack = stack if feed else np.stack
        self._samples: list[tuple[int, float, np.ndarray, int]] = []
        self._lead: deque[Frame] = deque(maxlen=LEAD_SAMPLES)

    def skip(self, frame: Frame) -> bool:
        """Pass over a frame before a section, and tell whether enough have been sampled to begin it."""
        if self._sampler.rows(*frame[1:]):
            self._lead.append(frame)
        return len(self._lead) == LEAD_SAMPLES

    def see(self, index: int, seconds: float, load: Callable[[], np.ndarray]) -> Iterator[Chunk]:
        """Take the next frame, and yield any chunk that is full."""
        if self._lead:  # Flow needs the sample before, and `change` pooling the picture before.
            lead = [(frame[0], frame[1], self._view(frame[2]()), 0) for frame in list(self._lead)[-2:]]
            self._samples = lead[-1:] if self._feed else []
            self._lead.clear()
        if not (repeats := int(self._sampler.rows(seconds, load))):
            return
        values = self._view(load())
        if self._samples and (self._is_full() or values.shape != self._samples[0][2].shape):
            yield from self.flush()
        self._samples.append((index, seconds, values, repeats))
        if self._is_full():
            yield from self.flush()

    def flush(self) -> Iterator[Chunk]:
        """Yield what has been gathered."""
        if self._samples:
            frames, times, values, repeats = zip(*self._samples, strict=True)
            self._samples = []
            yield Chunk(
                self._modality, np.array(frames), np.array(times), self._stack(values), np.array(repeats)
            )

    def _is_full(self) -> bool:
        count, each_bytes = len(self._samples), self._samples[0][2].nbytes
        if not self._feed:
            return count * each_bytes >= ROW_CHUNK_BYTES
        return count >= min(self._feed.chunk_size, BUFFER_BYTES // each_bytes)


@dataclasses.dataclass(frozen=True)
class JobReader:
    """Reads jobs in this process.

    Attributes:
        feeds: By modality, for those that have an encoder.
        threads: Of the codec.
        gpu: The GPU whose NVDEC may be used.
        stack: Stacks a chunk's pictures, perhaps into shared memory.
        alive: Is called at every frame.
    """

    feeds: Mapping[str, InputSpec]
    threads: int = 0
    gpu: int | None = None
    stack: Stack = np.stack
    alive: Callable[[], None] = lambda: None

    def read(self, job: Job) -> Iterator[Chunk | Finished | SectionFinished]:
        """Yield a job's chunks, and then how it ended."""
        if all(recipe.is_signal for recipe in job.recipes.values()):
            return _signal(job)
        return self._section(job) if job.section else self._whole(job)

    def _whole(self, job: Job) -> Iterator[Chunk | Finished]:
        times = []
        if any(recipe.sampling in PICKS for recipe in job.recipes.values()):
            times = [seconds for _, seconds, _ in self._frames(self._pictures(job, job.stream.start))]
        pictures, processors = self._pictures(job, job.stream.start), self._processors(job, times=times)
        for frame in self._frames(pictures):
            for processor in processors:
                yield from processor.see(*frame)
        for processor in processors:
            yield from processor.flush()
        yield _finished(pictures)

    def _section(self, job: Job) -> Iterator[Chunk | SectionFinished]:
        if not (bounds := section_bounds(job)):
            yield SectionFinished()
            return
        pictures, frames, processors = self._lead_in(job, bounds.start, bounds.lead_seconds)
        first, count = None, 0
        following: Seam | None = None
        for frame in frames:
            first = first or _seam(frame)
            if frame[1] >= bounds.end:
                following = _seam(frame)
                break
            count += 1
            for processor in processors:
                yield from processor.see(*frame)
        for processor in processors:
            yield from processor.flush()
        yield SectionFinished(first, count, following or _finished(pictures), pictures.decoder_note)

    def _lead_in(
        self, job: Job, start: float, lead_seconds: float
    ) -> tuple[VideoReader, Iterable[Frame], list[FrameProcessor]]:
        """Return the frames from `start` on, and viewers in the state that the earlier frames would leave."""
        origin = 0.0 if start > job.stream.start else None
        if origin is not None and job.stream.start:
            with contextlib.closing(iter(open_video(job.stream, threads=1))) as opening:
                origin = next(opening)[1]
        while True:
            pictures = self._pictures(job, max(job.stream.start, start - lead_seconds))
            frames, processors, ready = self._frames(pictures), self._processors(job, origin=origin), []
            for frame in frames:
                if origin is None or frame[1] >= start:
                    break
                ready = [processor.skip(frame) for processor in processors]
            else:
                return pictures, (), processors
            if (ready and all(ready)) or pictures.stream.start == job.stream.start:
                return pictures, itertools.chain([frame], frames), processors
            lead_seconds *= 8  # At a variable rate, the lead-in can fall into a gap.

    def _pictures(self, job: Job, start: float) -> VideoReader:
        return open_video(dataclasses.replace(job.stream, start=start), threads=self.threads, gpu=self.gpu)

    def _frames(self, pictures: VideoReader) -> Iterator[Frame]:
        """Yield frames that are converted once, however many modalities look at them."""
        for index, seconds, load in pictures:
            self.alive()
            yield index, seconds, functools.cache(load)

    def _processors(
        self, job: Job, *, times: Sequence[float] = (), origin: float | None = None
    ) -> list[FrameProcessor]:
        return [
            FrameProcessor(name, recipe, self.feeds.get(name), Sampler(recipe, times, origin), self.stack)
            for name, recipe in job.recipes.items()
        ]


def _finished(pictures: VideoReader) -> Finished:
    return Finished(pictures.extent, tuple(pictures.remarks), pictures.decoder_note)


def _seam(frame: Frame) -> Seam:
    index, seconds, load = frame
    return Seam(index, seconds, zlib.crc32(load().data))


def _signal(job: Job) -> Iterator[Chunk | Finished]:
    signal = read_signal(job.stream, next(iter(job.recipes.values())).channels)
    times, values, extent = signal.times, signal.values, signal.extent
    step = max(1, BLOCK_BYTES // values[0].nbytes)
    for first in range(0, len(times), step):
        part, frames = times[first : first + step], signal.samples[first : first + step]
        rows = np.ascontiguousarray(values[first : first + step], np.float32)
        for name in job.recipes:
            yield Chunk(name, frames, part, rows, np.ones(len(part), int))
    yield Finished(extent)

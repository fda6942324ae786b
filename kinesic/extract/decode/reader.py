"""Reads one stream once, and turns it into chunks for every modality that reads it."""

import dataclasses
import functools
import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from kinesic.data.signals.reader import read_signal
from kinesic.data.store import BLOCK_BYTES
from kinesic.data.video.file import Frame
from kinesic.data.video.reader import VideoReader, open_video
from kinesic.extract.decode.processors import FrameProcessor, LandmarkProcessor, Stack
from kinesic.extract.decode.sections import Bounds, section_bounds
from kinesic.extract.follow.follower import followers_of
from kinesic.extract.jobs import Chunk, Finished, Job, Seam, SectionFinished
from kinesic.extract.runtimes.base import InputSpec
from kinesic.extract.sampling import PICKS, Sampler
from kinesic.extract.views import Landmarks


@dataclasses.dataclass(frozen=True)
class JobReader:
    """Reads jobs in this process.

    Attributes:
        specs: The encoder's input, for each modality that has an encoder.
        threads: The number of the codec's threads. Unless it is 1, landmarks get threads of their own too.
        gpu: The GPU whose NVDEC may be used.
        stack: Stacks a chunk's pictures, perhaps into shared memory.
        alive: A heartbeat, which is called at every frame.
    """

    specs: Mapping[str, InputSpec]
    threads: int = 0
    gpu: int | None = None
    stack: Stack = np.stack
    alive: Callable[[], None] = lambda: None

    def read(self, job: Job) -> Iterator[Chunk | Finished | SectionFinished]:
        """Yield a job's chunks, and then how it ended."""
        if all(recipe.is_signal for recipe in job.recipes.values()):
            yield from _signal(job)
        elif bounds := section_bounds(job) if job.section else Bounds(job.stream.start):
            yield from self._video(job, bounds)
        else:
            yield SectionFinished()

    def _video(self, job: Job, bounds: Bounds) -> Iterator[Chunk | Finished | SectionFinished]:
        video, frames, processors = self._lead_in(job, bounds)
        first, following, count, aspect = None, None, 0, 1.0
        for frame in frames:
            if not count and any(recipe.keypoints for recipe in job.recipes.values()):
                aspect = float(np.divide(*frame[2]().shape[1::-1]))
            if job.section and not first:
                first = _seam(frame)
            if frame[1] >= bounds.end:
                following = _seam(frame)
                break
            count += 1
            for processor in processors:
                yield from processor.see(*frame)
        for processor in processors:
            yield from processor.finish()
        if following:
            yield SectionFinished(first, count, following, video.decoder_note)
        else:
            remarks = *video.remarks, *(remark for each in processors for remark in each.remarks())
            end = Finished(dataclasses.replace(video.extent, aspect=aspect), remarks, video.decoder_note)
            yield SectionFinished(first, count, end, video.decoder_note) if job.section else end

    def _lead_in(self, job: Job, bounds: Bounds) -> tuple[VideoReader, Iterable[Frame], list[FrameProcessor]]:
        """Open the video at the bounds' start, with processors that have seen the samples just before it."""
        times, lead_seconds = [], bounds.lead_seconds
        if any(recipe.sampling in PICKS for recipe in job.recipes.values()):
            times = [seconds for _, seconds, _ in self._frames(self._open(job, job.stream.start))]
        while True:
            video = self._open(job, max(job.stream.start, bounds.start - lead_seconds))
            frames, processors, ready = self._frames(video), self._processors(job, times, bounds.origin), []
            for frame in frames:
                if bounds.origin is None or frame[1] >= bounds.start:
                    break
                ready = [processor.skip(frame) for processor in processors]
            else:
                return video, (), processors
            if (ready and all(ready)) or video.stream.start == job.stream.start:
                return video, itertools.chain([frame], frames), processors
            lead_seconds *= 8  # At a variable rate, the lead-in can fall into a gap.

    def _open(self, job: Job, start: float) -> VideoReader:
        return open_video(dataclasses.replace(job.stream, start=start), threads=self.threads, gpu=self.gpu)

    def _frames(self, video: VideoReader) -> Iterator[Frame]:
        """Yield frames that are converted once, however many modalities look at them."""
        for index, seconds, load in video:
            self.alive()
            yield index, seconds, functools.cache(load)

    def _processors(self, job: Job, times: Sequence[float], origin: float | None) -> list[FrameProcessor]:
        recipes = {name: recipe.focused_on(job.stream) for name, recipe in job.recipes.items()}
        followers, processors = followers_of(recipes, job.stream), list[FrameProcessor]()
        for name, recipe in recipes.items():
            spec, sampler, view = self.specs.get(name), Sampler(recipe, times, origin), job.views[name]
            follower = followers.get(name)
            if view is Landmarks and self.threads != 1 and not (follower or recipe.is_windowed):
                processors.append(LandmarkProcessor(name, recipe, sampler))
            else:
                processors.append(FrameProcessor(name, recipe, spec, sampler, self.stack, view, follower))
        return processors


def _seam(frame: Frame) -> Seam:
    index, seconds, load = frame
    return Seam(index, seconds, zlib.crc32(load().data))


def _signal(job: Job) -> Iterator[Chunk | Finished]:
    recipe = next(iter(job.recipes.values()))
    signal = read_signal(job.stream, recipe.channels, recipe.keypoints)
    step = max(1, BLOCK_BYTES // signal.values[0].nbytes)
    for first in range(0, len(signal.times), step):
        block = slice(first, first + step)
        rows = np.ascontiguousarray(signal.values[block], np.float32)
        for name in job.recipes:
            yield Chunk(name, signal.samples[block], signal.times[block], rows, np.ones(len(rows), int))
    yield Finished(signal.extent, signal.remarks)

"""Reads one stream once, and turns it into chunks for every modality that reads it."""

import dataclasses
import functools
import itertools
import math
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from kinesic.data.recipe import Recipe
from kinesic.data.signals.reader import read_signal
from kinesic.data.store import BLOCK_BYTES
from kinesic.data.video.file import Frame
from kinesic.data.video.reader import VideoReader, open_video
from kinesic.extract.decode.sections import Bounds, lead_samples, section_bounds
from kinesic.extract.decode.shared_memory import BUFFER_BYTES
from kinesic.extract.follow.follower import Follower, followers_of
from kinesic.extract.follow.squares import Square
from kinesic.extract.jobs import Chunk, Finished, Job, Seam, SectionFinished
from kinesic.extract.runtimes.base import InputSpec
from kinesic.extract.sampling import PICKS, Sampler
from kinesic.extract.views import RAW_SIZE, View, view_of
from kinesic.extract.window import FrameWindow

ROW_CHUNK_BYTES = 1 << 20

Stack = Callable[[Sequence[np.ndarray]], np.ndarray]


class FrameProcessor:
    """Samples and views one stream's frames for one modality, and gathers them into chunks.

    Args:
        spec: How the modality's encoder wants its pictures. With none, the view gives rows.
        stack: Stacks a chunk's pictures.
        view: By default, the one that the recipe names.
        follower: Chooses the square that the view is shown. It also applies the recipe's crop.
    """

    def __init__(
        self,
        modality: str,
        recipe: Recipe,
        spec: InputSpec | None,
        sampler: Sampler,
        stack: Stack = np.stack,
        view: type[View] | None = None,
        follower: Follower | None = None,
    ) -> None:
        recipe = dataclasses.replace(recipe, crop=Recipe.crop) if follower else recipe
        self._follower = follower
        self._square: Square | None = None
        self._before: np.ndarray | None = None
        self._view = (view or view_of(recipe))(recipe, spec.size if spec else recipe.size or RAW_SIZE)
        self._window = FrameWindow(recipe, self._view) if recipe.is_windowed else None
        self._modality, self._spec, self._sampler = modality, spec, sampler
        self._stack = stack if spec else np.stack
        self._pools_change, self._was_absent = recipe.pooling == "change", False
        self._samples: list[tuple[int, float, np.ndarray, int, bool]] = []
        self._lead: deque[Frame] = deque(maxlen=lead_samples(type(self._view), recipe))

    def skip(self, frame: Frame) -> bool:
        """Pass over a frame before a section, and tell whether enough have been sampled to begin it."""
        if self._sampler.rows(*frame[1:]):
            self._lead.append(frame)
        return len(self._lead) == self._lead.maxlen

    def see(self, index: int, seconds: float, load: Callable[[], np.ndarray]) -> Iterator[Chunk]:
        """Take the next frame, and yield any chunk that is full."""
        if self._follower:
            self._follower.see(seconds, load)
        if self._lead:
            yield from self._catch_up()
        repeats = int(self._sampler.rows(seconds, load))
        if self._window:
            yield from self._see_window(self._window, index, seconds, load, repeats)
        elif repeats:
            *again, picture = self._followed(load())
            for each in again:
                values, absent = self._look(each)
                if self._pools_change:
                    yield from self._add(index, seconds, values, 0, absent)
            values, absent = self._look(picture)
            # The first picture after an absence is compared with itself, as a first frame is.
            if self._pools_change and self._was_absent and not absent:
                yield from self._add(index, seconds, values, 0, absent)
            yield from self._add(index, seconds, values, repeats, absent)

    def flush(self) -> Iterator[Chunk]:
        """Yield what has been gathered."""
        if self._samples:
            frames, times, values, repeats, absences = zip(*self._samples, strict=True)
            self._samples = []
            stacked, absent = self._stack(values), np.flatnonzero(absences).tolist()
            yield Chunk(self._modality, np.array(frames), np.array(times), stacked, np.array(repeats), absent)

    def remarks(self) -> list[str]:
        return self._view.remarks()

    def _see_window(
        self, window: FrameWindow, index: int, seconds: float, load: Callable[[], np.ndarray], repeats: int
    ) -> Iterator[Chunk]:
        """Fill the window, which starts afresh after an absence, and when the crop moves."""
        if not (window.due(seconds) or repeats):
            return
        *again, (values, absent) = map(self._look, self._followed(load()))
        window.add(seconds, values, restart=bool(again) or absent or self._was_absent)
        self._was_absent = absent
        if repeats and self._pools_change and window.restarted and not absent:
            yield from self._add(index, seconds, window.take(), 0, absent)
        if repeats:
            yield from self._add(index, seconds, window.take(), repeats, absent)

    def _catch_up(self) -> Iterator[Chunk]:
        """Show the view the samples before a section, and give `change` pooling the last of them."""
        if len(self._lead) == self._lead.maxlen:
            self._lead.popleft()  # It only set the sampler's phase.
        while self._lead:
            index, seconds, load = self._lead.popleft()
            values, absent = self._look(self._followed(load())[-1])
            if self._pools_change and not self._lead:
                yield from self._add(index, seconds, values, 0, absent)

    def _followed(self, picture: np.ndarray) -> list[np.ndarray]:
        """Return a sample as the view is to see it.

        If the crop has moved, the sample before comes first, in the new crop, so that the scene stands still.
        """
        if not self._follower:
            return [picture]
        frame, before = self._follower.frame(picture), self._before
        square = self._follower.square(frame, before)
        frames = [frame] if before is None or square == self._square else [before, frame]
        self._before, self._square = frame, square
        return [square.cut(each, self._view.size) for each in frames] if square else frames

    def _look(self, picture: np.ndarray) -> tuple[np.ndarray, bool]:
        """Return a frame's row or pictures, and whether the view's subject is absent from it."""
        view = self._view
        if not self._spec:
            row = np.asarray(view.row(picture), np.float32)
            return row, bool(np.isnan(row[0]) and np.isnan(row).all())
        if (pictures := view.unresized(picture) if self._spec.resizes else view(picture)) is None:
            black = np.zeros((view.stack_size, view.size, view.size, 3), np.uint8)
            return black if view.stack_size > 1 else black[0], True
        return pictures, False

    def _add(
        self, index: int, seconds: float, values: np.ndarray, repeats: int, absent: bool
    ) -> Iterator[Chunk]:
        if self._samples and values.shape != self._samples[0][2].shape:
            yield from self.flush()
        self._samples.append((index, seconds, values, repeats, absent))
        self._was_absent = absent
        if self._spec:
            limit = min(self._spec.chunk_size, BUFFER_BYTES // values.nbytes)
        else:
            limit = math.ceil(ROW_CHUNK_BYTES / values.nbytes)
        if len(self._samples) >= limit:
            yield from self.flush()


@dataclasses.dataclass(frozen=True)
class JobReader:
    """Reads jobs in this process.

    Attributes:
        specs: The encoder's input, for each modality that has an encoder.
        threads: The number of the codec's threads.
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
            yield from processor.flush()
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
        followers, processors = followers_of(recipes, job.stream), []
        for name, recipe in recipes.items():
            spec, sampler, view = self.specs.get(name), Sampler(recipe, times, origin), job.views[name]
            processors.append(
                FrameProcessor(name, recipe, spec, sampler, self.stack, view, followers.get(name))
            )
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

"""Turns a stream's frames into chunks for one modality."""

import dataclasses
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from kinesic.data.recipe import Recipe
from kinesic.data.video.file import Frame
from kinesic.extract.decode.sections import lead_samples
from kinesic.extract.decode.shared_memory import BUFFER_BYTES
from kinesic.extract.follow.follower import Follower
from kinesic.extract.follow.squares import Square
from kinesic.extract.jobs import Chunk
from kinesic.extract.runtimes.base import InputSpec
from kinesic.extract.sampling import Sampler
from kinesic.extract.views import RAW_SIZE, Landmarks, View, view_of
from kinesic.extract.window import FrameWindow

ROW_CHUNK_BYTES = 1 << 20
# Decoding runs this many sampled frames ahead of the landmarks.
PENDING_FRAMES = 8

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

    def finish(self) -> Iterator[Chunk]:
        """Yield all that is left, after the last frame."""
        return self.flush()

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
            return row, _is_absent(row)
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


class LandmarkProcessor(FrameProcessor):
    """Finds bodies in one thread and hands in another, while the caller goes on decoding.

    Tracking cannot be split into sections, but its stages can overlap. Each sees the frames in order, so
    the rows are exactly those of one thread. More threads inside these small networks would gain little.
    """

    _view: Landmarks

    def __init__(self, modality: str, recipe: Recipe, sampler: Sampler) -> None:
        super().__init__(modality, recipe, None, sampler)
        self._bodies, self._hands = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._pending: deque[tuple[int, float, int, Future[np.ndarray]]] = deque()

    def see(self, index: int, seconds: float, load: Callable[[], np.ndarray]) -> Iterator[Chunk]:
        if repeats := int(self._sampler.rows(seconds, load)):
            started = self._bodies.submit(self._view.start_row, load())
            self._pending.append((index, seconds, repeats, self._hands.submit(lambda: started.result()())))
        if len(self._pending) > PENDING_FRAMES:
            yield from self._collect()

    def finish(self) -> Iterator[Chunk]:
        while self._pending:
            yield from self._collect()
        yield from self.flush()

    def _collect(self) -> Iterator[Chunk]:
        index, seconds, repeats, row = self._pending.popleft()
        yield from self._add(index, seconds, row.result(), repeats, _is_absent(row.result()))


def _is_absent(row: np.ndarray) -> bool:
    return bool(np.isnan(row[0]) and np.isnan(row).all())

"""Fills an encoder's batches from any recordings, and keeps all of its lanes busy."""

import queue
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

# Takes up to a batch of (size, size, 3) uint8 RGB pictures, and returns (pictures, width) float32;
# or (pictures, cells, channels), where the pooling needs the previous frame too.
Lane = Callable[[Sequence[np.ndarray]], np.ndarray]


@dataclass(frozen=True)
class Runtime:
    """A loaded encoder. Its lanes can run at the same time: one per core, or two per GPU."""

    lanes: list[Lane]
    size: int
    batch_size: int


class Batcher:
    """Takes pictures in, and gives their rows back in the same order."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._pool = ThreadPoolExecutor(len(runtime.lanes))
        self._idle: queue.SimpleQueue[Lane] = queue.SimpleQueue()
        for lane in runtime.lanes:
            self._idle.put(lane)
        self._pictures: list[np.ndarray] = []
        self._running: deque[Future[np.ndarray]] = deque()
        self._rows: deque[np.ndarray] = deque()

    def put(self, pictures: np.ndarray) -> None:
        """Add pictures. This waits while the encoder is behind, which keeps memory flat."""
        for picture in pictures:
            self._pictures.append(picture)
            if len(self._pictures) == self._runtime.batch_size:
                self._submit()

    def take(self, count: int, *, wait: bool) -> np.ndarray | None:
        """Return the next `count` rows; or None if they are not ready and `wait` is false."""
        while len(self._rows) < count:
            if wait and not self._running:
                self._submit()
            if not (self._running and (wait or self._running[0].done())):
                return None
            self._rows.extend(self._running.popleft().result())
        return np.stack([self._rows.popleft() for _ in range(count)])

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _submit(self) -> None:
        batch, self._pictures = self._pictures, []
        self._running.append(self._pool.submit(self._encode, batch))
        if len(self._running) > 3 * len(self._runtime.lanes):
            self._rows.extend(self._running.popleft().result())

    def _encode(self, batch: list[np.ndarray]) -> np.ndarray:
        lane = self._idle.get()
        try:
            return lane(batch)
        finally:
            self._idle.put(lane)

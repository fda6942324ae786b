"""Joins decoders to encoders: jobs in, rows out."""

import contextlib
import dataclasses
from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Sequence

import joblib
import numpy as np

from kinesic.data.recipe import Recipe
from kinesic.extract.batching import Batcher, Runtime
from kinesic.extract.changes import Changes
from kinesic.extract.decode import Chunk, Job, Message
from kinesic.extract.decoders import Decoders
from kinesic.extract.runtimes import load_runtime, network_of
from kinesic.extract.settings import ExtractSettings

MAX_DECODERS = 64
# A half-filled batch holds up at most this many messages before it runs as it is.
MAX_BACKLOG = 256


class Engine:
    """Extracts features. It loads each encoder when first needed, and keeps it for later calls."""

    def __init__(self, settings: ExtractSettings, device: str = "auto") -> None:
        self.settings, self.device = settings, device
        self._runtimes: dict[str, Runtime] = {}

    def runtime(self, recipe: Recipe) -> Runtime:
        """Return a recipe's encoder. Recipes that differ only in what it is shown share one."""
        if (key := network_of(recipe)) not in self._runtimes:
            self._runtimes[key] = load_runtime(recipe, self.settings, self.device)
        return self._runtimes[key]

    def decoders(self, jobs: int) -> contextlib.closing[Decoders]:
        """Start as many decoders as `jobs` can keep busy."""
        cores = joblib.cpu_count()
        count = min(self.settings.decoders or min(cores, MAX_DECODERS), jobs)
        threads = max(1, cores // count)
        return contextlib.closing(Decoders(count, threads=threads, timeout_seconds=self.settings.timeout))

    def run(self, jobs: Sequence[Job]) -> Generator[tuple[Job, Message]]:
        """Yield each job's chunks of rows, in the dtype that they are stored in, and then how it ended."""
        if not jobs:
            return
        recipes = {name: recipe for job in jobs for name, recipe in job.recipes.items()}
        with self.decoders(len(jobs)) as decoders, contextlib.ExitStack() as stack:
            runtimes = {name: self.runtime(recipe) for name, recipe in recipes.items() if recipe.encoder}
            shared = {id(runtime): Batcher(runtime) for runtime in runtimes.values()}
            for batcher in shared.values():
                stack.callback(batcher.close)
            batchers = {name: shared[id(runtime)] for name, runtime in runtimes.items()}
            backlog: deque[tuple[Job, Message]] = deque()
            finishers: dict[int, Finisher] = defaultdict(Finisher)

            def release(down_to: int) -> Iterator[tuple[Job, Message]]:
                """Yield, in order, the messages whose rows are ready; wait for those past `down_to`."""
                while backlog:
                    job, message = backlog[0]
                    if isinstance(message, Chunk):
                        rows: np.ndarray | None = message.values
                        if message.modality in batchers:
                            waiting = len(backlog) > down_to
                            rows = batchers[message.modality].take(len(message.times), wait=waiting)
                        if rows is None:
                            return
                        message = finishers[id(job)](message, rows, recipes[message.modality])
                    else:
                        finishers.pop(id(job), None)
                    backlog.popleft()
                    yield job, message

            messages = decoders.listen(jobs, {name: runtime.size for name, runtime in runtimes.items()})
            stack.callback(messages.close)
            for item in messages:
                if item:
                    if isinstance(chunk := item[1], Chunk) and chunk.modality in batchers:
                        batchers[chunk.modality].put(chunk.values)
                    backlog.append(item)
                # In a lull, finished recordings are not kept waiting for a full batch.
                yield from release(MAX_BACKLOG if item else 0)
            yield from release(0)


class Finisher:
    """Turns what one stream's chunks were encoded to into the rows that are stored."""

    def __init__(self) -> None:
        self._changes: dict[str, Changes] = defaultdict(Changes)

    def __call__(self, chunk: Chunk, encoded: np.ndarray, recipe: Recipe) -> Chunk:
        rows = self._changes[chunk.modality](encoded) if recipe.pooling == "change" else encoded
        return dataclasses.replace(chunk, values=as_stored(rows, recipe))


def as_stored(rows: np.ndarray, recipe: Recipe) -> np.ndarray:
    """Return rows in float16, unless a feature overflows it or a signal would lose digits."""
    with np.errstate(over="ignore"):
        half = rows.astype(np.float16)
    fits = np.array_equal(half, rows) if recipe.view == "signal" else np.isfinite(half).all()
    return half if fits else rows

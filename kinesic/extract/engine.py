"""Joins decoders to encoders: jobs in, rows out."""

import contextlib
import dataclasses
import logging
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from kinesic.data.recipe import Recipe
from kinesic.errors import KinesicError
from kinesic.extract.decode.pool import Decoder, Decoders
from kinesic.extract.decode.sections import SplitJob, section_counts
from kinesic.extract.jobs import Chunk, Failed, Finished, Job, Message
from kinesic.extract.pooling import ChangePooling
from kinesic.extract.runtimes.base import Runtime
from kinesic.extract.runtimes.selection import load_runtimes
from kinesic.extract.settings import ExtractSettings
from kinesic.extract.views import prepare_views
from kinesic.extract.weights import network_of
from kinesic.machine import cores, processes_on

log = logging.getLogger(__name__)

MAX_DECODERS = 64
# A process that uses NVDEC has a CUDA context of its own, and most of the memory is left to the encoder.
MAX_NVDEC_DECODERS, NVDEC_GIB = 8, 4
NOT_FINITE = "its features are not finite. If the encoder overflows, use --precision bf16 or fp32"


class NotFiniteError(KinesicError):
    """A row has a NaN or an infinity, though its view did not mark it absent."""


class ChunkSink(Protocol):
    """Takes the chunks of one modality of one job, as a list does."""

    def append(self, chunk: Chunk, /) -> None: ...


Sink = TypeVar("Sink", bound=ChunkSink)


class Engine:
    """Extracts features. It loads each encoder when first needed, and keeps it for later calls."""

    def __init__(self, settings: ExtractSettings, device: str = "auto") -> None:
        self.settings, self.device = settings, device
        self._runtimes: dict[str, list[Runtime]] = {}
        self._max_decoders = settings.decoders or min(cores(), MAX_DECODERS)
        self._logged = {""}

    def runtimes(self, recipe: Recipe) -> list[Runtime]:
        """Return a recipe's encoder on each device. Recipes with the same network share one copy."""
        if (key := network_of(recipe)) not in self._runtimes:
            self._runtimes[key] = load_runtimes(recipe, self.settings, self.device)
        return self._runtimes[key]

    def decoders(self, tasks: int) -> contextlib.closing[Decoders]:
        """Start as many decoders as `tasks` can keep busy."""
        count = min(self._max_decoders, tasks)
        threads = max(1, cores() // count)
        return contextlib.closing(Decoders(count, threads=threads, timeout_seconds=self.settings.timeout))

    def run(self, jobs: Sequence[Job], scratch: Path | None = None) -> Generator[tuple[Job, Message]]:
        """Yield each job's chunks of rows, in the dtype that they are stored in, and then how it ended.

        Args:
            scratch: Where the rows of a split video wait. By default, in the system's temporary folder.
        """
        if not jobs:
            return
        prepare_views(recipe for job in jobs for recipe in job.recipes.values())
        with contextlib.ExitStack() as stack:
            tasks: list[tuple[Job, SplitJob | None]] = []
            for job, count in section_counts(jobs, self._max_decoders):
                if count == 1:
                    tasks.append((job, None))
                else:
                    split = stack.enter_context(contextlib.closing(SplitJob(job, count, scratch)))
                    tasks += [(section, split) for section in split.sections]
            decoders = stack.enter_context(self.decoders(len(tasks)))
            recipes = {name: recipe for job in jobs for name, recipe in job.recipes.items() if recipe.encoder}
            runtimes = {name: self.runtimes(recipe) for name, recipe in recipes.items()}
            results = decoders.map(lambda decoder, task: self._work(decoder, *task, runtimes), tasks)
            for job, message in stack.enter_context(contextlib.closing(results)):
                if isinstance(message, Finished) and message.decoder_note not in self._logged:
                    self._logged.add(message.decoder_note)
                    log.info("%s", message.decoder_note)
                yield job, message

    def collect(
        self, jobs: Sequence[Job], new_sink: Callable[[Job, str], Sink], scratch: Path | None = None
    ) -> Generator[tuple[Job, dict[str, Sink], Finished | Failed]]:
        """Yield each job as it ends, with the sink that took each modality's chunks, and how it ended."""
        sinks: dict[int, dict[str, Sink]] = {}
        with contextlib.closing(self.run(jobs, scratch)) as messages:
            for job, message in messages:
                if not isinstance(message, Chunk):
                    yield job, sinks.pop(id(job), {}), message
                    continue
                if id(job) not in sinks:
                    sinks[id(job)] = {name: new_sink(job, name) for name in job.recipes}
                sinks[id(job)][message.modality].append(message)

    def _work(
        self, decoder: Decoder, job: Job, split: SplitJob | None, runtimes: Mapping[str, list[Runtime]]
    ) -> Iterator[tuple[Job, Message]]:
        """Extract a whole job, or a section. The section that ends last gives the whole job's messages."""
        if not split:
            yield from ((job, message) for message in self._rows(decoder, job, runtimes))
        elif split.keep(job, self._rows(decoder, job, runtimes)):
            with contextlib.closing(split):
                messages = split.joined() or self._rows(decoder, split.job, runtimes)
                yield from ((split.job, message) for message in messages)

    def _rows(self, decoder: Decoder, job: Job, runtimes: Mapping[str, list[Runtime]]) -> Iterator[Any]:
        """Decode and encode a job. The decoders are dealt out to the GPUs, and the first few use NVDEC."""
        own, gpu = {}, None
        for name in job.recipes.keys() & runtimes.keys():
            turn, place = divmod(decoder.number, len(runtimes[name]))
            own[name] = runtime = runtimes[name][place]
            if runtime.device.startswith("cuda") and turn < self._nvdec_decoders(runtime.device):
                gpu = int(runtime.device.partition(":")[2])
        encoder = StreamEncoder(job.recipes, own)
        messages = decoder.read(job, {name: runtime.input_spec for name, runtime in own.items()}, gpu)
        try:
            for message in messages:
                yield encoder(message) if isinstance(message, Chunk) else message
        except NotFiniteError as error:
            for _ in messages:  # The decoder takes no other job until it has finished this one.
                pass
            yield Failed(str(error))

    def _nvdec_decoders(self, gpu: str) -> int:
        asked = self.settings.nvdec
        return processes_on(gpu, each_gib=NVDEC_GIB, limit=MAX_NVDEC_DECODERS) if asked is None else asked


class StreamEncoder:
    """Turns one stream's chunks, in order, into the rows that are stored, or raises `NotFiniteError`."""

    def __init__(self, recipes: Mapping[str, Recipe], runtimes: Mapping[str, Runtime]) -> None:
        self._recipes, self._runtimes = recipes, runtimes
        # By modality and place in the view's stack.
        self._changes: dict[tuple[str, int], ChangePooling] = defaultdict(ChangePooling)

    def __call__(self, chunk: Chunk) -> Chunk:
        """Return the chunk with rows in float16, unless one overflows it or a signal would lose digits."""
        rows = self._encoded(chunk) if chunk.modality in self._runtimes else chunk.values
        if chunk.absent:
            rows[chunk.absent] = np.nan
        largest = abs(np.delete(rows, chunk.absent, axis=0) if chunk.absent else rows).max(initial=0)
        if not np.isfinite(largest):
            raise NotFiniteError(NOT_FINITE)
        if largest <= np.finfo(np.float16).max:
            half = rows.astype(np.float16)
            if not self._recipes[chunk.modality].is_signal or np.array_equal(half, rows):
                rows = half
        return dataclasses.replace(chunk, values=rows)

    def _encoded(self, chunk: Chunk) -> np.ndarray:
        name, parts = chunk.modality, []
        axes = len(self._runtimes[name].input_spec.shape)
        stacks = chunk.values.reshape(len(chunk.values), -1, *chunk.values.shape[-axes:])
        for place in range(stacks.shape[1]):
            changes = self._changes[name, place] if self._recipes[name].pooling == "change" else None
            parts.append(self._runtimes[name].encode(stacks[:, place], changes))
        return np.hstack(parts) if len(parts) > 1 else parts[0]  # A needless copy would stall a GPU.

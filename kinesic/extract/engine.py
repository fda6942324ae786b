"""Joins decoders to encoders: jobs in, rows out."""

import contextlib
import dataclasses
import logging
from collections.abc import Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kinesic.data.recipe import Recipe
from kinesic.extract.decode.pool import Decoder, Decoders
from kinesic.extract.decode.sections import SplitJob, section_counts
from kinesic.extract.jobs import Chunk, Finished, Job, Message
from kinesic.extract.pooling import ChangePooling
from kinesic.extract.runtimes.base import Runtime
from kinesic.extract.runtimes.selection import load_runtimes
from kinesic.extract.settings import ExtractSettings
from kinesic.extract.weights import network_of
from kinesic.machine import cores, processes_on

log = logging.getLogger(__name__)

MAX_DECODERS = 64
# A process that uses NVDEC has a CUDA context of its own, and most of the memory is left to the encoder.
MAX_NVDEC_DECODERS, NVDEC_GIB = 8, 4


class Engine:
    """Extracts features. It loads each encoder when first needed, and keeps it for later calls."""

    def __init__(self, settings: ExtractSettings, device: str = "auto") -> None:
        self.settings, self.device = settings, device
        self._runtimes: dict[str, list[Runtime]] = {}
        self._logged = {""}

    def runtimes(self, recipe: Recipe) -> list[Runtime]:
        """Return a recipe's encoder on each device. Recipes that differ only in what it is shown share it."""
        if (key := network_of(recipe)) not in self._runtimes:
            self._runtimes[key] = load_runtimes(recipe, self.settings, self.device)
        return self._runtimes[key]

    @property
    def most_decoders(self) -> int:
        return self.settings.decoders or min(cores(), MAX_DECODERS)

    def decoders(self, tasks: int) -> contextlib.closing[Decoders]:
        """Start as many decoders as `tasks` can keep busy."""
        count = min(self.most_decoders, tasks)
        threads = max(1, cores() // count)
        return contextlib.closing(Decoders(count, threads=threads, timeout_seconds=self.settings.timeout))

    def run(self, jobs: Sequence[Job], scratch: Path | None = None) -> Generator[tuple[Job, Message]]:
        """Yield each job's chunks of rows, in the dtype that they are stored in, and then how it ended.

        Args:
            scratch: Where the rows of a split video wait. By default, in the system's temporary folder.
        """
        if not jobs:
            return
        with contextlib.ExitStack() as stack:
            tasks: list[tuple[Job, SplitJob | None]] = []
            for job, count in section_counts(jobs, self.most_decoders):
                split = (
                    stack.enter_context(contextlib.closing(SplitJob(job, count, scratch)))
                    if count > 1
                    else None
                )
                tasks += [(each, split) for each in (split.sections if split else [job])]
            decoders = stack.enter_context(self.decoders(len(tasks)))
            recipes = {name: recipe for job in jobs for name, recipe in job.recipes.items() if recipe.encoder}
            runtimes = {name: self.runtimes(recipe) for name, recipe in recipes.items()}
            results = decoders.map(lambda decoder, task: self._work(decoder, *task, runtimes), tasks)
            for job, message in stack.enter_context(contextlib.closing(results)):
                if isinstance(message, Finished) and message.decoder_note not in self._logged:
                    self._logged.add(message.decoder_note)
                    log.info("%s", message.decoder_note)
                yield job, message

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
        for message in decoder.read(job, {name: runtime.feed for name, runtime in own.items()}, gpu):
            yield encoder(message) if isinstance(message, Chunk) else message

    def _nvdec_decoders(self, gpu: str) -> int:
        asked = self.settings.nvdec
        return processes_on(gpu, each_gib=NVDEC_GIB, limit=MAX_NVDEC_DECODERS) if asked is None else asked


class StreamEncoder:
    """Turns one stream's chunks, in order, into the rows that are stored."""

    def __init__(self, recipes: Mapping[str, Recipe], runtimes: Mapping[str, Runtime]) -> None:
        self._recipes, self._runtimes = recipes, runtimes
        self._changes = {
            name: ChangePooling() for name, recipe in recipes.items() if recipe.pooling == "change"
        }

    def __call__(self, chunk: Chunk) -> Chunk:
        name, rows = chunk.modality, chunk.values
        if name in self._runtimes:
            rows = self._runtimes[name].encode(rows, self._changes.get(name))
        return dataclasses.replace(chunk, values=as_stored(rows, self._recipes[name]))


def as_stored(rows: np.ndarray, recipe: Recipe) -> np.ndarray:
    """Return rows in float16, unless a feature overflows it or a signal would lose digits."""
    if not abs(rows).max() <= np.finfo(np.float16).max:
        return rows
    half = rows.astype(np.float16)
    return half if not recipe.is_signal or np.array_equal(half, rows) else rows

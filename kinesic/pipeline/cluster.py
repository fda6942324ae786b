"""Runs work on a Dask cluster whose workers see the same files under the same paths."""

import dataclasses
import functools
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from kinesic.errors import KinesicError, require
from kinesic.extract.decode import Finished, Job
from kinesic.extract.engine import Engine
from kinesic.extract.parts import is_whole, read_part
from kinesic.extract.settings import ExtractSettings
from kinesic.extract.update import Worker
from kinesic.extract.work import Ending, write_parts

log = logging.getLogger(__name__)

T = TypeVar("T")

MOST_TASKS = 256


def on_cluster(address: str, calls: Sequence[Callable[[], T]]) -> Iterator[T]:
    """Yield the result of each call as it ends. Dask repeats the calls of a worker that dies."""
    require("distributed", extra="dask", purpose="--scheduler")
    from distributed import Client, KilledWorker, as_completed

    try:
        client = Client(address, set_as_default=False, timeout=20)
    except (OSError, ValueError) as error:
        raise KinesicError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        if not client.nthreads():
            log.warning("The scheduler at %s has no workers yet; waiting for one.", address)
        futures = [client.submit(_alone, call, pure=False) for call in calls]
        try:
            for future in as_completed(futures, loop=client.loop):
                yield future.result()
        except KilledWorker as error:
            raise KinesicError(
                "One task kept killing its workers. Give them more memory, and rerun."
            ) from error


_TURN = threading.Lock()


def _alone(call: Callable[[], Any]) -> Any:
    """Run one call at a time in a worker: each uses all of its cores, and they share one model."""
    with _TURN:
        return call()


def extracting_on(address: str) -> Worker:
    """Return a stand-in for `write_parts` that spreads the jobs over a cluster."""

    def work(engine: Engine, jobs: Sequence[Job], folders: dict[str, Path]) -> Iterator[Ending]:
        places = {name: folder.resolve() for name, folder in folders.items()}
        # Workers have working folders of their own.
        jobs = [
            dataclasses.replace(job, stream=dataclasses.replace(job.stream, path=job.stream.path.absolute()))
            for job in jobs
        ]
        count = min(MOST_TASKS, -(-len(jobs) // 2))
        calls = [
            functools.partial(_extract, engine.settings, engine.device, jobs[first::count], places)
            for first in range(count)
        ]
        for ends in on_cluster(address, calls) if calls else ():
            yield from ends

    return work


_engine = functools.lru_cache(1)(Engine)


def _extract(
    settings: ExtractSettings, device: str, jobs: Sequence[Job], folders: dict[str, Path]
) -> list[Ending]:
    """Extract on a worker, which keeps its encoders, and skips what a dead worker had finished."""
    endings: list[Ending] = []
    todo = []
    for job in jobs:
        parts = [folders[name] / job.fingerprint for name in job.recipes]
        if all(map(is_whole, parts)):
            endings.append((job.fingerprint, Finished(read_part(parts[0], job.id).extent)))
        else:
            todo.append(job)
    return [*endings, *write_parts(_engine(settings, device), todo, folders)]

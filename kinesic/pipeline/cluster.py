"""Runs work on a Dask cluster whose workers see the same files under the same paths."""

import contextlib
import functools
import logging
import math
import multiprocessing
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from kinesic.data.video.frames import bytes_of
from kinesic.errors import KinesicError, require
from kinesic.extract.engine import Engine
from kinesic.extract.jobs import Finished, Job
from kinesic.extract.parts import JobResult, is_whole, read_part, write_parts
from kinesic.extract.settings import ExtractSettings
from kinesic.machine import cores
from kinesic.progress import logged

log = logging.getLogger(__name__)

T = TypeVar("T")
U = TypeVar("U")

# A task keeps all of a worker's cores busy, and starts its decoders anew. So there are only enough tasks
# for workers that join late, and for a steady count of progress.
MIN_TASKS, MAX_TASKS, TASK_BYTES = 16, 256, 1 << 28
MIN_WORKER_BYTES = 4 << 30


@contextlib.contextmanager
def _connected(address: str) -> Iterator[Any]:
    """Yield a client, once the cluster has a worker."""
    require("distributed", extra="dask", purpose="--scheduler")
    from distributed import Client, KilledWorker

    try:
        client = Client(address, set_as_default=False, timeout=20)
    except (OSError, ValueError) as error:
        raise KinesicError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        if not client.nthreads():
            log.warning("The scheduler at %s has no workers yet; waiting for one.", address)
            client.wait_for_workers(1)
        limits = [each["memory_limit"] for each in client.scheduler_info()["workers"].values()]
        if (limit := min(filter(None, limits), default=MIN_WORKER_BYTES)) < MIN_WORKER_BYTES:
            gib = limit / 2**30
            log.warning("Dask kills a worker at %.1f GiB. Start workers with --memory-limit 0.", gib)
        try:
            yield client
        except KilledWorker as error:
            raise KinesicError(
                "One task kept killing its workers. Start them with --memory-limit 0, and rerun."
            ) from error


def _results(
    client: Any, work: Callable[[Sequence[U]], list[T]], items: Sequence[U], tasks: int
) -> Iterator[T]:
    """Deal items out to tasks, and yield results as they come. Dask repeats a dead worker's task."""
    from distributed import as_completed

    calls = [functools.partial(work, items[first::tasks]) for first in range(min(tasks, len(items)))]
    for future in as_completed(
        [client.submit(_exclusively, call, pure=False) for call in calls], loop=client.loop
    ):
        yield from future.result()


def in_bundles(address: str, work: Callable[[Sequence[U]], list[T]], items: Sequence[U]) -> list[T]:
    """Run `work` on bundles of items on a cluster. Every worker gets some, at most one item for each core."""
    with _connected(address) as client:
        offered = client.run(cores).values()
        tasks = max(len(offered), math.ceil(len(items) / max(offered, default=1)))
        return list(logged(_results(client, work, items, tasks), "training", total=len(items)))


_WORKER_LOCK = threading.Lock()


def _exclusively(call: Callable[[], Any]) -> Any:
    """Run one call at a time in a worker: each uses all of its cores, and they share one model."""
    # Dask makes its workers daemons, which may start no pool. kinesic's pools end with their parent anyway.
    multiprocessing.current_process().daemon = False
    with _WORKER_LOCK:
        return call()


def write_parts_on(
    address: str, engine: Engine, jobs: Sequence[Job], folders: dict[str, Path]
) -> Iterator[JobResult]:
    """Do the work of `write_parts` on a cluster."""
    if not jobs:
        return
    # Workers have working folders of their own.
    folders = {name: folder.resolve() for name, folder in folders.items()}
    jobs = [replace(job, stream=replace(job.stream, path=job.stream.path.absolute())) for job in jobs]
    tasks = min(sum(bytes_of(job.stream.path) for job in jobs) // TASK_BYTES, MAX_TASKS)
    extract = functools.partial(_extract, engine.settings, engine.device, folders)
    with _connected(address) as client:
        yield from _results(client, extract, jobs, max(tasks, MIN_TASKS, len(client.nthreads())))


_engine = functools.lru_cache(1)(Engine)


def _extract(
    settings: ExtractSettings, device: str, folders: dict[str, Path], jobs: Sequence[Job]
) -> list[JobResult]:
    """Extract on a worker, which keeps its encoders, and skips what a dead worker had finished."""
    results: list[JobResult] = []
    todo = []
    for job in jobs:
        parts = [folders[name] / job.fingerprint for name in job.recipes]
        if all(map(is_whole, parts)):
            results.append((job.fingerprint, Finished(read_part(parts[0], job.id).extent)))
        else:
            todo.append(job)
    return [*results, *write_parts(_engine(settings, device), todo, folders)]

"""Trains networks in parallel, wherever they are faster: on cores, on GPUs or on a cluster."""

import functools
import logging
import math
import multiprocessing
import os
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import joblib
from tqdm import tqdm

from kinesic.machine import ask_driver, cores, describe, devices, exit_with, processes_on
from kinesic.models.heads.registry import HeadFactory, add_head, head_factory
from kinesic.pipeline.cluster import in_bundles
from kinesic.progress import SHOW_PROGRESS, logged
from kinesic.train.heads.workload import Workload

log = logging.getLogger(__name__)

T = TypeVar("T")
# A piece of training, which takes a device and a number of threads.
Call = Callable[[str, int], T]

# A worker process takes seconds to start, and longer with CUDA. Less work than this does not repay them.
WORKERS_FROM_SECONDS, GPU_FROM_SECONDS = 8.0, 30.0
MAX_THREADS = 4
# A head is too small to fill a GPU, so several processes share one, as far as its memory goes.
WORKERS_PER_GPU, WORKER_GIB = 8, 2


@dataclass(frozen=True)
class Placement:
    """Where networks are trained: in `workers` processes of `threads` threads, dealt out to `devices`."""

    devices: tuple[str, ...]
    workers: int
    threads: int

    def __str__(self) -> str:
        processes = f", in {self.workers} processes" if self.workers > 1 else ""
        return ", ".join(map(describe, self.devices[: self.workers])) + processes


def place(request: str, workload: Workload, calls: int) -> Placement:
    """Decide where to run some calls of this workload. `auto` uses a GPU only if the CPU would be slow."""
    workers = min(calls, cores()) if calls * workload.seconds() >= WORKERS_FROM_SECONDS else 1
    threads = min(MAX_THREADS, cores() // workers) if workload.gains_from_threads else 1
    brief = math.ceil(calls / workers) * workload.seconds(threads) < GPU_FROM_SECONDS
    if (chosen := ["cpu"] if request == "auto" and brief else devices(request)) == ["cpu"]:
        return Placement(("cpu",), workers, threads)
    # A GPU in exclusive mode admits one process, which may be this one if it has just extracted there.
    if not chosen[0].startswith("cuda") or any("Exclusive" in mode for mode in ask_driver("compute_mode")):
        return Placement((chosen[0],), 1, 1)
    room = min(processes_on(gpu, each_gib=WORKER_GIB, limit=WORKERS_PER_GPU) for gpu in chosen)
    return Placement(tuple(chosen), min(workers, len(chosen) * max(1, room)), 1)


def train_all(
    calls: Sequence[Call[T]],
    request: str,
    workload: Workload,
    scheduler: str | None = None,
    *,
    placed_as: int = 0,
) -> list[T]:
    """Return the calls' results, in any order. `placed_as` overrides their count in `place`."""
    if not calls:
        return []
    if scheduler:  # Each of a cluster's workers finds its own cores and GPUs.
        work = functools.partial(train_all, request=request, workload=workload)
        return in_bundles(scheduler, work, calls)
    log.info("Training on %s.", placement := place(request, workload, placed_as or len(calls)))
    return parallel_map(calls, placement)


def with_head(name: str, call: Call[T]) -> Call[T]:
    """Send a head's factory along with a call, since a worker lacks the heads that a user added."""
    return functools.partial(_call_with_head, name, head_factory(name), call)


def _call_with_head(name: str, factory: HeadFactory, call: Call[T], device: str, threads: int) -> T:
    add_head(name, factory)
    return call(device, threads)


def parallel_map(calls: Sequence[Call[T]], placement: Placement) -> list[T]:
    """Return the calls' results, in any order. With one worker, they run in this process."""
    if min(placement.workers, len(calls)) <= 1:
        return [call(placement.devices[0], placement.threads) for call in logged(calls, "training")]
    # Only one worker at a time can draw a bar without garbling another's.
    bars = [SHOW_PROGRESS.get() and index % placement.workers == 0 for index in range(len(calls))]
    jobs = (joblib.delayed(_call)(*each, placement, os.getpid()) for each in zip(calls, bars, strict=True))
    options = {"batch_size": 1, "max_nbytes": None, "return_as": "generator_unordered"}
    with warnings.catch_warnings():
        # loky replaces a worker that has grown between two calls, which loses nothing, and warns of it.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        results = joblib.Parallel(placement.workers, backend="loky", **options)(jobs)
        return list(logged(results, "training", total=len(calls)))


def _call(call: Call[T], bar: bool, placement: Placement, parent: int) -> T:
    exit_with(parent)
    SHOW_PROGRESS.set(bar)
    tqdm.set_lock(threading.RLock())  # Its own lock is a semaphore, which a stopped worker would leak.
    # Workers are numbered in a row, so each keeps to one GPU, whichever calls it is given.
    number = int(re.split("[-:]", multiprocessing.current_process().name)[-1])
    return call(placement.devices[number % len(placement.devices)], placement.threads)

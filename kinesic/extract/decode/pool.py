"""Reads jobs in worker processes, so that a video that crashes or hangs the decoder fails alone.

The workers are plain subprocesses. A pool's workers could not be killed one at a time, could not be
started from a Dask worker, and would import the user's script again.
"""

import contextlib
import dataclasses
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import av
import cv2
import numpy as np

from kinesic.errors import KinesicError
from kinesic.extract.decode.reader import JobReader
from kinesic.extract.decode.shared_memory import BUFFER_BYTES, SharedBuffer
from kinesic.extract.jobs import Chunk, Failed, Job
from kinesic.extract.runtimes.base import InputSpec
from kinesic.machine import QUIET_LIBRARIES, exit_with

T = TypeVar("T")
R = TypeVar("R")

POLL_SECONDS = 0.5
# These make glibc reuse a frame's memory, instead of returning it to the system each time. Dask's workers
# set the opposite, which halves a decoder's speed.
WORKER_VARIABLES = {
    "MALLOC_TRIM_THRESHOLD_": str(1 << 28),
    "MALLOC_MMAP_THRESHOLD_": str(1 << 25),
    "OPENBLAS_NUM_THREADS": "1",
}


class Decoder:
    """One worker process, started again whenever it dies.

    Attributes:
        number: Its place among the decoders, from 0.
        silent_seconds: How long the parent has waited for its next message, or None if it is not waiting.
    """

    def __init__(self, number: int, threads: int) -> None:
        self.number = number
        self.silent_seconds: float | None = None
        self._threads, self._hung, self._clock = threads, False, threading.Lock()
        self._buffer = SharedBuffer()
        self._process = self._start()

    def _start(self) -> Any:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(os.getpid()), self._buffer.handle],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=self._buffer.descriptors,
            env=QUIET_LIBRARIES | os.environ | WORKER_VARIABLES | {"PYTHONPATH": os.pathsep.join(sys.path)},
            # Ctrl-C goes to the parent, which ends its workers itself.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )

    def read(self, job: Job, specs: Mapping[str, InputSpec], gpu: int | None = None) -> Iterator[Any]:
        """Yield what `JobReader.read` does, or end with `Failed`.

        A chunk's pictures lie in shared memory, and last only until the next message is asked for.
        """
        if self._process.poll() is not None:
            self._end_process()
            self._process, self._hung = self._start(), False
        try:
            self._reset_clock(waiting=True)
            self._send((job, specs, self._threads, gpu))
            while True:
                self._reset_clock(waiting=True)
                message, shape = pickle.load(self._process.stdout)
                self._reset_clock(waiting=False)
                if shape:
                    yield dataclasses.replace(message, values=self._buffer.array(shape))
                    self._send("the buffer is free")
                elif message:
                    yield message
                    if not isinstance(message, Chunk):
                        return
        except (EOFError, OSError, pickle.UnpicklingError):
            self._reset_clock(waiting=False)
            self.kill()  # It may still be alive, having written something that is not a message.
            status = self._process.wait()
            yield Failed("it hung the decoder" if self._hung else f"it crashed the decoder (status {status})")

    def wait_more(self, seconds: float, limit_seconds: float) -> None:
        """Count `seconds` of silence, and kill the worker once that has passed the limit."""
        with self._clock:
            if self.silent_seconds is not None:
                self.silent_seconds += seconds
                if self.silent_seconds > limit_seconds:
                    self._hung = True
                    self.kill()

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self._end_process()
        self._buffer.close()

    def _send(self, request: object) -> None:
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()

    def _reset_clock(self, *, waiting: bool) -> None:
        with self._clock:
            self.silent_seconds = 0.0 if waiting else None

    def _end_process(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError), self._process:
            pass


class Decoders:
    """A set of workers. They start at once, and so get ready while the encoder loads."""

    def __init__(self, count: int, *, threads: int, timeout_seconds: float) -> None:
        self._decoders = [Decoder(number, threads) for number in range(count)]
        self._timeout_seconds = timeout_seconds

    def pictures(self, jobs: Sequence[Job], size: int) -> Generator[tuple[Job, Any]]:
        """Yield the messages of all jobs, interleaved, with every modality's pictures at one size."""

        def copied(decoder: Decoder, job: Job) -> Iterator[tuple[Job, Any]]:
            for message in decoder.read(job, dict.fromkeys(job.recipes, InputSpec(size))):
                if isinstance(message, Chunk):
                    message = dataclasses.replace(message, values=message.values.copy())
                yield job, message

        return self.map(copied, jobs)

    def map(self, work: Callable[[Decoder, T], Iterator[R]], tasks: Sequence[T]) -> Generator[R]:
        """Yield all that `work` yields for the tasks, interleaved. It waits while the caller is busy.

        `work` runs in one thread for each decoder.
        """
        todo, stopping = iter(tasks), threading.Event()
        results: queue.Queue[R | Exception | None] = queue.Queue(2 * len(self._decoders))

        def relay(decoder: Decoder) -> None:
            try:
                while not stopping.is_set() and (task := next(todo, None)):
                    for result in work(decoder, task):
                        results.put(result)
                        if stopping.is_set():
                            return
                results.put(None)
            except Exception as error:
                results.put(error)

        threads = [threading.Thread(target=relay, args=[each], daemon=True) for each in self._decoders]
        for thread in threads:
            thread.start()
        working, checked = len(threads), time.monotonic()
        try:
            while working:
                if (passed := time.monotonic() - checked) >= POLL_SECONDS / 2:
                    checked += passed
                    # A long pause means that this process was suspended or busy, so it counts for little.
                    for decoder in self._decoders:
                        decoder.wait_more(min(passed, 2 * POLL_SECONDS), self._timeout_seconds)
                try:
                    item = results.get(timeout=POLL_SECONDS)
                except queue.Empty:
                    continue
                if isinstance(item, Exception):
                    raise item
                if item is None:
                    working -= 1
                else:
                    yield item
        finally:
            stopping.set()
            while any(thread.is_alive() for thread in threads):
                for decoder in self._decoders if working else ():
                    decoder.kill()
                with contextlib.suppress(queue.Empty):
                    results.get(timeout=0.002)

    def close(self) -> None:
        for decoder in self._decoders:  # All at once, since one that used a GPU is slow to end.
            decoder.kill()
        for decoder in self._decoders:
            decoder.close()


class _Worker:
    """Answers jobs from stdin, on stdout."""

    def __init__(self, buffer: SharedBuffer) -> None:
        self._buffer, self._lent, self._last_sent = buffer, False, 0.0
        self._requests: Any = sys.stdin.buffer
        self._replies = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # What a codec prints must not get among the replies.

    def serve(self) -> None:
        while self._requests.peek(1):
            job, specs, threads, gpu = pickle.load(self._requests)
            try:
                for message in JobReader(specs, threads, gpu, self._stack, self._alive).read(job):
                    if isinstance(message, Chunk) and message.modality in specs:
                        self._send(dataclasses.replace(message, values=np.empty(0)), message.values.shape)
                        self._lent = True
                    else:
                        self._send(message)
            except BrokenPipeError:
                raise
            except (KinesicError, OSError, MemoryError, av.FFmpegError, cv2.error) as error:
                self._send(Failed(str(error).strip()))
            self._reclaim()

    def _stack(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        if pictures[0].nbytes > BUFFER_BYTES:
            raise KinesicError(f"one sample's pictures take over {BUFFER_BYTES >> 20} MiB. Lower the size")
        self._reclaim()
        return np.stack(pictures, out=self._buffer.array((len(pictures), *pictures[0].shape)))

    def _reclaim(self) -> None:
        """Wait until the parent is done with the pictures in the buffer."""
        if self._lent:
            pickle.load(self._requests)
            self._lent = False

    def _alive(self) -> None:
        """Send a heartbeat, so that a long stretch of skipped frames is not taken for a hang."""
        if time.monotonic() - self._last_sent > 0.25:
            self._send(None)

    def _send(self, message: object, shape: tuple[int, ...] = ()) -> None:
        pickle.dump((message, shape), self._replies, protocol=5)
        self._replies.flush()
        self._last_sent = time.monotonic()


if __name__ == "__main__":
    exit_with(int(sys.argv[1]))
    cv2.setNumThreads(1)
    with contextlib.suppress(BrokenPipeError, EOFError):  # The parent is gone.
        _Worker(SharedBuffer(sys.argv[2])).serve()
    os._exit(0)

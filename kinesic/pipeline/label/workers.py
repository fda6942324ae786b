"""Runs the page's background work in separate processes, so that it never holds up an edit."""

import contextlib
import os
import pickle
import pkgutil
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

from kinesic.errors import KinesicError
from kinesic.machine import QUIET_LIBRARIES, exit_with
from kinesic.progress import ON_PROGRESS, Report

STATUS_SECONDS = 0.25


class Status(NamedTuple):
    """What a worker is doing, or what has gone wrong.

    Attributes:
        share: How much is done, from 0 to 1, or None if the worker is idle.
        change: Once the work has succeeded, the change that it was for.
    """

    text: str = ""
    share: float | None = None
    failed: bool = False
    change: int | None = None


class Request(NamedTuple):
    """Asks for results for the files as they were at `change`, and for the recording `focus` first."""

    change: int
    focus: str


class Connection:
    """A worker's end of its connection to the server."""

    def __init__(self, requests: IO[bytes], results: IO[bytes]) -> None:
        self._requests, self._results, self._woken, self._shown = requests, results, threading.Event(), 0.0
        self.request: Request = pickle.load(requests)

    def send(self, result: object) -> None:
        self._results.write(pickle.dumps(result))  # One write, so that threads cannot interleave.
        self._results.flush()

    def show(self, text: str, share: float) -> None:
        """Send a status, unless one has just been sent."""
        if time.monotonic() > self._shown + STATUS_SECONDS:
            self._shown = time.monotonic()
            self.send(Status(text, share))

    def serve(self, work: Callable[["Connection"], Status]) -> None:
        """Do the work whenever the files have changed since it last began."""
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            change = self.request.change
            try:
                self.send(work(self)._replace(change=change))
            except Exception as error:
                if not isinstance(error, KinesicError | OSError):
                    traceback.print_exc()
                self.send(Status(str(error), failed=True))
            while self.request.change == change:
                self._woken.wait()
                self._woken.clear()

    def _listen(self) -> None:
        with contextlib.suppress(EOFError):
            while True:
                self.request = pickle.load(self._requests)
                self._woken.set()


class WorkerProcess:
    """The server's end. The process ends with the server, however that ends.

    Args:
        name: A class of this package, as `module:Class`, so that only the new process imports it. The process
            makes an instance from `arguments`, and calls it with a `Connection`.
        niceness: How far the process gives way to others.
    """

    def __init__(self, name: str, *arguments: object, niceness: int) -> None:
        self._status, self._request, self._lock = Status("Starting", 0.0), Request(0, ""), threading.Lock()
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as w; w.main({os.getpid()}, {niceness})"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=QUIET_LIBRARIES | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            # Ctrl-C goes to the server, which ends its workers itself.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._send(self._request, (f"{__package__}.{name}", arguments))

    @property
    def status(self) -> Status:
        """What the worker is doing. It counts as busy until it has finished the latest change."""
        status = self._status
        return status if status.change in (None, self._request.change) else Status("Working", 0.0)

    def listen(self, on_result: Callable[[Any], None]) -> None:
        """Have a thread keep `status` up to date, and pass on all else that the worker sends."""
        threading.Thread(target=self._read, args=[on_result], daemon=True).start()

    def request(self, change: int, focus: str) -> None:
        with self._lock:
            if (request := Request(change, focus)) != self._request:
                self._request = request
                self._send(request)

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError), self._process:
            pass

    def _send(self, *messages: object) -> None:
        with contextlib.suppress(OSError, ValueError):  # The status says that the process has ended.
            self._process.stdin.write(b"".join(map(pickle.dumps, messages)))
            self._process.stdin.flush()

    def _read(self, on_result: Callable[[Any], None]) -> None:
        with contextlib.suppress(EOFError, ValueError, pickle.UnpicklingError):
            while True:
                if isinstance(result := pickle.load(self._process.stdout), Status):
                    self._status = result
                else:
                    on_result(result)
        ended = f"The background work ended with status {self._process.wait()}."
        fix = "Your edits are still saved. To get it back, start `kinesic label` again."
        self._status = Status(f"{ended} {fix}", failed=True)


@contextlib.contextmanager
def reporting_to(report: Report) -> Iterator[None]:
    """Send the progress of the enclosed work to `report`."""
    token = ON_PROGRESS.set(report)
    try:
        yield
    finally:
        ON_PROGRESS.reset(token)


def main(parent: int, niceness: int) -> None:
    """Run a worker in this process, until the process `parent` ends."""
    exit_with(parent)
    if hasattr(os, "nice"):
        os.nice(niceness)
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must not be taken for a result.
    server = Connection(sys.stdin.buffer, results)
    name, arguments = pickle.load(sys.stdin.buffer)
    with contextlib.suppress(BrokenPipeError):
        server.serve(pkgutil.resolve_name(name)(*arguments))
    os._exit(0)

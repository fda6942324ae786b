"""Work that goes on behind the page, in processes of its own, so that it never holds up an edit."""

import contextlib
import os
import pickle
import pkgutil
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import IO, Any, NamedTuple

from kinesic.errors import KinesicError
from kinesic.machine import QUIET_LIBRARIES, exit_with

STATUS_SECONDS = 0.25


class Status(NamedTuple):
    """What a worker is doing, with the share that is done while it is busy, or what has gone wrong."""

    text: str = ""
    share: float | None = None
    failed: bool = False


class Wish(NamedTuple):
    """What the page wants: results for the files as they were at `change`, and for `focus` first."""

    change: int
    focus: str


class Link:
    """A worker's end of its connection to the server."""

    def __init__(self, wishes: IO[bytes], results: IO[bytes]) -> None:
        self._wishes, self._results, self._woken, self._shown = wishes, results, threading.Event(), 0.0
        self.wish: Wish = pickle.load(wishes)

    def send(self, result: object) -> None:
        self._results.write(pickle.dumps(result))  # In one call, which keeps threads apart.
        self._results.flush()

    def show(self, text: str, share: float) -> None:
        """Send a status, unless one has just been sent."""
        if time.monotonic() > self._shown + STATUS_SECONDS:
            self._shown = time.monotonic()
            self.send(Status(text, share))

    def serve(self, work: Callable[["Link"], Status]) -> None:
        """Do the work whenever the files have changed since it last began."""
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            change = self.wish.change
            try:
                self.send(work(self))
            except Exception as error:
                if not isinstance(error, KinesicError | OSError):
                    traceback.print_exc()
                self.send(Status(str(error), failed=True))
            while self.wish.change == change:
                self._woken.wait()
                self._woken.clear()

    def _listen(self) -> None:
        with contextlib.suppress(EOFError):
            while True:
                self.wish = pickle.load(self._wishes)
                self._woken.set()


class WorkerProcess:
    """The server's end. The process ends with the server, however that ends.

    Args:
        name: A class of this package, as `module:Class`, so that only the new process imports it. That makes
            one from `arguments`, and calls it with a `Link`.
        niceness: How far the process gives way to others.
    """

    def __init__(self, name: str, *arguments: object, niceness: int) -> None:
        self.status, self._wish, self._lock = Status("Starting", 0.0), Wish(0, ""), threading.Lock()
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as w; w.main({os.getpid()}, {niceness})"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=QUIET_LIBRARIES | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            # Ctrl-C goes to the server, which ends its workers itself.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._send(self._wish, (f"{__package__}.{name}", arguments))

    def listen(self, on_result: Callable[[Any], None]) -> None:
        """Have a thread keep `status` up to date, and pass on all else that the worker sends."""
        threading.Thread(target=self._read, args=[on_result], daemon=True).start()

    def wish(self, change: int, focus: str) -> None:
        with self._lock:
            if (wish := Wish(change, focus)) != self._wish:
                self._wish = wish
                self._send(wish)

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
                    self.status = result
                else:
                    on_result(result)
        fix = "Your edits are still saved. To get it back, start `kinesic label` again"
        self.status = Status(
            f"The background work ended with status {self._process.wait()}. {fix}.", None, True
        )


def main(server: int, niceness: int) -> None:
    """Be a worker."""
    exit_with(server)
    if hasattr(os, "nice"):
        os.nice(niceness)
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must not be taken for a result.
    link = Link(sys.stdin.buffer, results)
    name, arguments = pickle.load(sys.stdin.buffer)
    with contextlib.suppress(BrokenPipeError):
        link.serve(pkgutil.resolve_name(name)(*arguments))
    os._exit(0)

"""Progress, which stays hidden unless the command line turns it on: bars in a terminal, or lines in a log."""

import functools
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextvars import ContextVar
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
Report = Callable[[str, int, int | None], None]

SHOW_PROGRESS = ContextVar("show_progress", default=False)
# While this is set, it is called with the description, the count so far and the total.
ON_PROGRESS: ContextVar[Report | None] = ContextVar("on_progress", default=None)
LINE_SECONDS = 30.0


def progress(
    items: Iterable[T], description: str, *, initial: int = 0, total: int | None = None
) -> Iterable[T]:
    """Count `items` on stderr, if progress is on."""
    if report := ON_PROGRESS.get():
        return _reported(items, functools.partial(report, description), initial, total)
    if SHOW_PROGRESS.get() and sys.stderr.isatty():
        return tqdm(items, description, leave=False, initial=initial, total=total)
    return logged(items, description, initial=initial, total=total)


def logged(
    items: Iterable[T], description: str, *, initial: int = 0, total: int | None = None
) -> Iterable[T]:
    """Count `items` in a line now and then, if progress is on and stderr is no terminal."""
    if not SHOW_PROGRESS.get() or sys.stderr.isatty():
        return items
    return _with_lines(
        items, description, initial, total or (len(items) if isinstance(items, Sized) else None)
    )


def _reported(
    items: Iterable[T], report: Callable[[int, int | None], None], done: int, total: int | None
) -> Iterator[T]:
    report(done, total)
    for count, item in enumerate(items, done + 1):
        yield item
        report(count, total)


def _with_lines(items: Iterable[T], description: str, done: int, total: int | None) -> Iterator[T]:
    """A thread writes the lines, since one item can take an hour."""
    began, ended = time.monotonic(), threading.Event()

    def report() -> None:
        while not ended.wait(LINE_SECONDS):
            count = f"{done} of {total}" if total else done
            sys.stderr.write(
                f"{description}: {count} after {tqdm.format_interval(time.monotonic() - began)}\n"
            )
            sys.stderr.flush()

    threading.Thread(target=report, daemon=True).start()
    try:
        for item in items:
            yield item
            done += 1
    finally:
        ended.set()

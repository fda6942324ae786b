"""Keeps a second process out of a folder."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from pathlib import Path

from kinesic.errors import KinesicError

log = logging.getLogger(__name__)


@contextlib.contextmanager
def locked(path: Path, refusal: str) -> Iterator[None]:
    """Hold a lock on a file, or raise `refusal`. On a file system that has no locks, go on without one."""
    with path.open("a") as file:
        try:
            _lock(file.fileno())
        except (BlockingIOError, PermissionError):
            raise KinesicError(refusal) from None
        except OSError:
            log.debug("%s cannot be locked.", path)
        yield


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

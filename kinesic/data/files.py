"""Writes files so that a reader sees the old one or the whole new one."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path

# While this is set, finished temporary files wait in it, by their final paths, for `Outputs.writing`.
PENDING_FILES: ContextVar[dict[Path, Path] | None] = ContextVar("pending_files", default=None)


def version_of(path: Path) -> tuple[int, ...]:
    """Return what changes when a file does. On Windows, `st_ctime` alone is the time of its creation."""
    state = path.stat()
    return state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns


def temp_path(path: Path) -> Path:
    """Return a fresh hidden name beside `path`, with the same suffix."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}.draft{path.suffix}")


def temp_files_of(path: Path) -> list[Path]:
    """Return the temporary files of `path` that running or killed writers have left."""
    prefix = f".{path.name}."
    return [temp for temp in path.parent.glob(".*.draft*") if temp.name.startswith(prefix)]


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary file to write, which takes the place of `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temp, held = temp_path(path), PENDING_FILES.get()
    try:
        yield temp
        with temp.open("r+b") as written:
            os.fsync(written.fileno())
        if held is None:
            temp.replace(path)
        elif held.setdefault(path, temp) != temp:
            temp.replace(held[path])
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        if not held or held.get(path) != temp:
            temp.unlink(missing_ok=True)


def write_folder_once(folder: Path, write: Callable[[Path], object]) -> None:
    """Have `write` fill `folder` atomically, unless it exists. If several try at once, the first wins."""
    if folder.is_dir():
        return
    temp = temp_path(folder)
    try:
        temp.mkdir(parents=True)
        write(temp)
        with contextlib.suppress(OSError):  # Renaming onto a folder that holds anything fails.
            temp.rename(folder)
    finally:
        shutil.rmtree(temp, ignore_errors=True)


def place_copy(source: Path, path: Path) -> None:
    """Hard-link a file that is never modified, or copy it where links are not possible."""
    if not (path.exists() and path.samefile(source)):
        with atomic_write(path) as temp:
            try:
                os.link(source, temp)
            except OSError:
                shutil.copyfile(source, temp)


def write_text(path: Path, text: str) -> None:
    """Replace `path` with UTF-8 text, keeping its line ends as given."""
    write_bytes(path, text.encode())


def write_bytes(path: Path, content: bytes) -> None:
    """Replace `path` with `content`."""
    with atomic_write(path) as temp:
        temp.write_bytes(content)

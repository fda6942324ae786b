"""Finds a data set's files wherever its archives were unpacked, and reads them."""

import gzip
import json
import os
import re
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any

from kinesic.data.names import suffix
from kinesic.data.text import open_text
from kinesic.data.types import Stream
from kinesic.data.video.frames import PICTURE_SUFFIXES, RARE_SUFFIXES, VIDEO_SUFFIXES, natural_key
from kinesic.errors import KinesicError, listing

MAX_BYTES = 200_000_000
# A folder whose first entries are this many pictures holds frames, which are too many to list.
FRAMES_SEEN = 8


class FileTree:
    """The files and folders under `root`, looked up by the end of their path, in any case."""

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise KinesicError(f"{root} is not a folder. Give the folder that holds the data set.")
        self.root = root
        self._by_name: dict[str, list[str]] = defaultdict(list)
        folders, seen = [str(root.absolute())], set()
        while folders:
            folder = folders.pop()
            stat = Path(folder).stat()
            if (stat.st_dev, stat.st_ino) not in seen and os.access(folder, os.R_OK):
                seen.add((stat.st_dev, stat.st_ino))
                folders += self._list(folder)

    def _list(self, folder: str) -> list[str]:
        inner = []
        with os.scandir(folder) as entries:
            pictures = others = 0
            for entry in entries:
                name = entry.name.lower()
                if suffix(name) in PICTURE_SUFFIXES:
                    pictures += 1
                    if pictures == FRAMES_SEEN and not others and folder != str(self.root.absolute()):
                        break
                elif not name.startswith((".", "__macosx")):
                    others += 1
                    self._by_name[name].append(entry.path)
                    inner += [entry.path] if entry.is_dir() else []
        return inner

    def find(self, *tails: str) -> Path | None:
        """Return the path that ends with the first of `tails` that any path ends with."""
        for tail in tails:
            ending = f"/{tail.lower()}".replace("/", os.sep)
            paths = self._by_name.get(tail.lower().rpartition("/")[2], [])
            found = [path for path in paths if path.lower().endswith(ending)]
            if len(found) > 1:
                raise KinesicError(f"{tail} is there more than once: {listing(sorted(found))}. Keep one.")
            if found:
                return Path(found[0])
        return None

    def need(self, *tails: str) -> Path:
        """Like `find`, for a file that must be there."""
        if path := self.find(*tails):
            return path
        raise KinesicError(f"There is no {' or '.join(tails)} under {self.root}. See docs/datasets.md.")

    def video(self, *stems: str) -> Path | None:
        """Return the video that has one of these names, with any suffix."""
        suffixes = [*sorted(VIDEO_SUFFIXES - RARE_SUFFIXES), *sorted(RARE_SUFFIXES)]
        return self.find(*(stem + suffix for stem in stems for suffix in suffixes))

    def matching(self, pattern: str) -> list[tuple[Path, re.Match[str]]]:
        """Return, in natural order, the paths whose end matches a pattern written with forward slashes."""
        ending = re.compile(f"/(?:{pattern})$", re.IGNORECASE)
        paths = (path.replace(os.sep, "/") for paths in self._by_name.values() for path in paths)
        matches = sorted(filter(None, map(ending.search, paths)), key=lambda match: natural_key(match.string))
        return [(Path(match.string), match) for match in matches]


def read_text(path: Path) -> str:
    """Return a file's text."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise KinesicError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB for a file of labels.")
        with open_text(path) as file:
            return file.read()
    except OSError as error:
        raise KinesicError(f"{path} cannot be read: {error.strerror}.") from error


def read_json(path: Path) -> Any:
    """Return the value of a JSON file, which may be compressed."""
    try:
        if path.suffix.lower() != ".gz":
            return json.loads(read_text(path))
        with gzip.open(path) as file:
            if len(content := file.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise KinesicError(f"{path} unpacks to over the limit of {MAX_BYTES // 10**6} MB.")
        return json.loads(content)
    except (ValueError, RecursionError, OSError, EOFError, zlib.error) as error:
        raise KinesicError(f"{path} is not JSON: {error}.") from error


def streams(rate: float | None = None, **paths: Path | None) -> dict[str, Stream]:
    """Return a stream for each path that was found."""
    return {name: Stream(path, rate) for name, path in paths.items() if path}


def linked_file(folder: Path, *links: str) -> Path | None:
    """Follow a path saved on another machine, or else look in `folder` for the longest end of it."""
    paths = [link.replace("\\", "/") for link in links if link]
    # A path that starts with two slashes would reach for another host on Windows.
    local = [path for path in paths if not path.startswith("//")]
    ends = (path[slash.end() :] for path in paths for slash in re.finditer("/+", path))
    places = [folder / path for path in (*local, *ends)]
    return next((Path(os.path.normpath(place)) for place in places if os.path.isfile(place)), None)  # noqa: PTH113

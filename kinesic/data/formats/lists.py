"""Reads the lists that data sets are published with: of labels, and of who is in which split."""

import logging
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from kinesic.data.formats.discovery import FileTree, read_text
from kinesic.data.names import SPLITS
from kinesic.data.types import Recording, Segment, SplitName
from kinesic.errors import KinesicError, listing, raise_faults

log = logging.getLogger(__name__)


def read_lines(path: Path, pattern: str, example: str) -> list[tuple[Any, ...]]:
    """Return the groups of `pattern` on each line. Lines of only commas and spaces are skipped."""
    rule, rows, faults = re.compile(pattern), [], []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if match := rule.fullmatch(line.strip()):
            rows.append(match.groups())
        elif line.strip(", \t"):
            faults.append(f"line {number}: {line[:80]!r}")
    raise_faults(f"Each line of {path} should look like {example!r}, and these do not", faults)
    return rows


def read_split(tree: FileTree, number: int) -> dict[str, SplitName]:
    """Return each recording's part in one of a data set's published splits, if it has those lists.

    A line names a recording, with or without folders and a suffix. JIGSAWS has that in a second column.
    """
    part = "(train|val|test)"
    names = rf"{part}\.split{number}\.bundle|split_?{number}/{part}\.txt"
    lists = tree.matching(rf"{names}|GestureRecognition/UserOut/{number}_Out/itr_1/{part}\.txt")
    parts: dict[str, SplitName] = {}
    faults = []
    for file, match in sorted(lists, key=lambda pair: "test" in pair[0].name.lower()):
        own = SPLITS[match[match.lastindex or 0].lower()]
        for line in map(str.strip, read_text(file).split("\n")):
            name = re.sub(r"\.(txt|npy|gz|avi|mp4)$", "", re.split(r"[\\/\t]| {2,}", line)[-1])
            if name and line[0] != "#" and parts.setdefault(name, own) != own:
                faults.append(f"{file}: {name} is also in another list of this split")
    raise_faults(f"Split {number} of {tree.root} cannot be used", faults)
    return parts


def in_split(tree: FileTree, number: int | None, recordings: list[Recording]) -> list[Recording]:
    """Keep the recordings that a published split lists, by their ids with or without `rgb-`."""
    if number is None:
        return recordings
    parts = {name.removeprefix("rgb-"): part for name, part in read_split(tree, number).items()}
    if not parts:
        raise KinesicError(f"There are no lists of split {number} under {tree.root}. Choose another --split.")
    marked = [replace(each, split=parts.get(each.id.removeprefix("rgb-"))) for each in recordings]
    if absent := [each.id for each in marked if not each.split]:
        log.warning("Left out, as split %d does not list them: %s.", number, listing(absent, limit=5))
    return [each for each in marked if each.split]


def from_frames(rows: Iterable[tuple[Any, Any, str]], rate: float) -> tuple[Segment, ...]:
    """Convert `(first, last, label)`, counted from 1 with the last frame included, to segments.

    A frame that ends one gesture and also starts the next goes to the next.
    """
    spans = sorted((max(1, int(first)), int(last), label) for first, last, label in rows)
    starts = {first for first, _, _ in spans}
    return tuple(
        Segment((first - 1) / rate, (last - 1 if first < last and last in starts else last) / rate, label)
        for first, last, label in spans
    )

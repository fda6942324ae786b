"""Decides which columns of a manifest are streams."""

import contextlib
import re
from collections import Counter
from pathlib import Path

from kinesic.data.keypoints.reader import is_openpose
from kinesic.data.names import suffix
from kinesic.data.signals.reader import SIGNAL_SUFFIXES
from kinesic.data.tables.numbers import PLAIN
from kinesic.data.tables.table import Table, read_table
from kinesic.data.types import StreamKind
from kinesic.data.video.frames import PICTURE_SUFFIXES, VIDEO_SUFFIXES, frame_files
from kinesic.guesses import report_guess

RESERVED = ("id", "label", "annotations", "subject", "split", "start", "end", "camera", "crop", "eaf")
USUAL_STREAMS = frozenset({"video", "frames", "rgb", "color", "colour", "depth", "flow", "image", "mask"})
KINDS: dict[str, StreamKind] = {
    **dict.fromkeys(VIDEO_SUFFIXES | PICTURE_SUFFIXES, "pictures"),
    **dict.fromkeys(SIGNAL_SUFFIXES, "signal"),
}
URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]{1,30}://")
SAMPLE_CELLS = 200
SAMPLE_FOLDERS = 20


def manifest_table(path: Path) -> Table:
    """Read a manifest's cells."""
    return read_table(path, expect={*RESERVED, *USUAL_STREAMS})


def stream_columns(table: Table, *, sources: bool) -> dict[str, StreamKind]:
    """Return the kind of each stream column, in column order.

    A column is a stream if most of its cells name media or array files, or if they name folders of frames.
    If the folders may be absent, it is judged by its name, its rate column, and whether its cells are paths.
    """
    found: dict[str, StreamKind] = {}
    doubtful = []
    for name in table.header:
        cells = [] if name in RESERVED else [cell for cell in table.column(name) if cell]
        sample = [cell.replace("\\", "/") for cell in cells[:: len(cells) // SAMPLE_CELLS + 1]]
        if not sample:
            continue
        kinds = Counter(kind for cell in sample if (kind := KINDS.get(suffix(cell))))
        has_rate = f"{name}_rate" in table.header
        announced = has_rate or name in USUAL_STREAMS
        pathlike = all(map(_looks_like_path, sample)) and (announced or _one_each(table, sample))
        absent_folders = has_rate and not sources and not any(map(PLAIN.fullmatch, sample))
        if not announced and all(map(URL.match, sample)):
            doubtful.append(name)
        elif kinds and (announced or 2 * kinds.total() >= len(sample)):
            found[name] = kinds.most_common(1)[0][0]
        elif any(is_openpose(table.path.parent / cell) for cell in sample[:SAMPLE_FOLDERS]):
            found[name] = "signal"
        elif (pathlike and announced) or absent_folders or _names_frames(table, sample, announced=announced):
            found[name] = "pictures"
        elif pathlike and not sources:
            report_guess(table.path, f"the column {name!r} is taken for a stream, as it seems to hold paths")
            found[name] = "pictures"
        elif announced or pathlike:
            doubtful.append(name)
    if doubtful and not found:  # The likeliest column is taken, so that its missing files get reported.
        name = min(doubtful, key=lambda name: name not in USUAL_STREAMS)
        report_guess(table.path, f"the column {name!r} is taken for a stream, as no other is one")
        found[name] = "pictures"
    return found


def _looks_like_path(cell: str) -> bool:
    return "/" in cell and " / " not in cell and len(cell) > 3 and any(map(str.isalpha, cell))


def _one_each(table: Table, sample: list[str]) -> bool:
    """Say whether cells differ from row to row, as sources do and names of groups do not."""
    return 2 * len(set(sample)) > len(sample) or "start" in table.header or "end" in table.header


def _names_frames(table: Table, sample: list[str], *, announced: bool) -> bool:
    """Say whether cells name folders of frames, and not just folders that hold other columns' files."""
    folders = {cell.rstrip("/") for cell in sample}
    if not announced:
        others = (cell.replace("\\", "/").rstrip("/") for row in table.rows[:SAMPLE_CELLS] for cell in row)
        above = {cell.rsplit("/", depth)[0] for cell in others if "/" in cell for depth in (1, 2, 3)}
        if folders & above or not _one_each(table, sample):
            return False
    for folder in sorted(folders)[:SAMPLE_FOLDERS]:
        with contextlib.suppress(OSError, ValueError):
            if frame_files(table.path.parent / folder):
                return True
    return False

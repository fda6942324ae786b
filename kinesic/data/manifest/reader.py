"""Reads and writes manifests: the list of recordings that every command starts from."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from kinesic.data.formats.annotations import write_annotations
from kinesic.data.keypoints.tables import table_header
from kinesic.data.kinds import is_store, refuse_other_kind
from kinesic.data.manifest.columns import KINDS, RESERVED, URL
from kinesic.data.manifest.folders import as_text, read_folder, read_sources
from kinesic.data.manifest.rows import RowReader
from kinesic.data.names import safe_name
from kinesic.data.tables.sheets import TABLE_SUFFIXES
from kinesic.data.tables.table import column_name, write_table
from kinesic.data.types import Manifest, Recording
from kinesic.data.video.probe import is_video
from kinesic.errors import KinesicError, raise_faults

MANIFEST_NAME = "data_manifest.csv"


def read_manifest(*inputs: str | Path, sources: bool = True, labels: bool = True) -> Manifest:
    """Read recordings, and raise one error that lists all that is wrong with them.

    Args:
        inputs: One table; a folder that holds `data_manifest.csv` or class folders; or any number of
            videos, arrays, keypoint files, folders of videos and folders of frames.
        sources: Whether the files of the streams must exist.
        labels: Whether to read labels. If not, every recording is unlabelled and the task is None.
    """
    if not inputs:
        raise KinesicError("Give a manifest, a folder or a video.")
    raise_faults("Nothing can be read from", [fault for each in inputs if (fault := _input_fault(str(each)))])
    paths = [path / MANIFEST_NAME if (path / MANIFEST_NAME).is_file() else path for path in map(Path, inputs)]
    for path in paths:
        is_stream = path.suffix.lower() in KINDS and not is_store(path)
        if not is_stream and (path.is_file() or _holds_only_results(path)):
            refuse_other_kind(path, "a manifest or a recording")
    if len(paths) > 1:
        if tables := [path for path in paths if is_manifest_table(path)]:
            raise KinesicError(f"{tables[0]} is read as a manifest, so it must be the only input.")
    elif paths[0].is_dir():
        return read_folder(paths[0], labels=labels)
    elif is_manifest_table(paths[0]) or not (paths[0].suffix.lower() in KINDS or is_video(paths[0])):
        return RowReader(paths[0], sources=sources, labels=labels).read()
    return read_sources(paths)


def is_manifest_table(path: Path) -> bool:
    """Tell whether a path is a table of recordings, and not a pose tool's table of points."""
    if not path.is_file() or path.suffix.lower() not in TABLE_SUFFIXES:
        return False
    with contextlib.suppress(KinesicError):  # Reading it as a manifest says what is wrong.
        # A manifest may note a place or two, but most of a pose tool's columns are points.
        if header := table_header(path):
            return "point" not in header.roles and 2 * len(header.columns) < len(header.names)
    return True


def write_manifest(path: str | Path, recordings: Iterable[Recording]) -> None:
    """Write a manifest with paths relative to it. Segments go to a folder `<name>_annotations` beside it."""
    path, recordings = Path(path), list(recordings)
    folder = path.parent.resolve()
    # Column order matters, since the first stream sets the clock. Take it from the rows with most streams.
    fullest = sorted(recordings, key=lambda recording: -len(recording.streams))
    streams = list(dict.fromkeys(name for recording in fullest for name in recording.streams))
    own = ["id", *(name + what for name in streams for what in ("", "_rate", "_offset")), *RESERVED[1:]]
    rows = []
    for recording in recordings:
        row: dict[str, object] = {}
        for name, text in recording.notes.items():
            row[f"note_{name}" if column_name(name) in own else name] = text
        row |= {name: getattr(recording, name) for name in ("id", "label", "subject", "split", "camera")}
        for name, stream in recording.streams.items():
            row |= {name: relative_cell(stream.path, folder), f"{name}_rate": stream.rate}
            start = (recording.span or [0])[0] if stream.offset else stream.start
            row[f"{name}_offset"] = stream.offset
            row |= {"start": start or (None if stream.end is None else 0), "end": stream.end}
            row |= {"crop": " ".join(map(str, stream.crop))} if stream.crop else {}
            row |= {"person": stream.person} if stream.person else {}
        if recording.segments is not None:
            file = folder / f"{path.stem}_annotations" / f"{safe_name(recording.id)}.csv"
            write_annotations(file, recording.segments, unit=recording.unit, proposed=recording.proposed)
            row["annotations"] = relative_cell(file, folder)
        elif recording.annotations:
            row["annotations"] = relative_cell(recording.annotations, folder)
        rows.append(row | {"eaf": recording.eaf and relative_cell(recording.eaf, folder)})
    filled = dict.fromkeys(name for row in rows for name, value in row.items() if value is not None)
    header = [name for name in dict.fromkeys([*own, *filled]) if name in filled or name == "id"]
    write_table(path, header, ([row.get(name) for name in header] for row in rows))


def _holds_only_results(folder: Path) -> bool:
    """Tell a run, or a folder that has nothing but HDF5 files, from one that may hold recordings."""
    shown = (each for each in folder.iterdir() if not each.name.startswith("."))
    return (folder / "run.json").is_file() or all(each.suffix == ".h5" for each in shown)


def _input_fault(text: str) -> str | None:
    if URL.match(text):
        return f"{text}: URLs are never opened. Download the file first"
    if os.path.isfile(text) or os.path.isdir(text):  # noqa: PTH112, PTH113 (these never raise)
        return None
    return f"{text}: there is no such file or folder"


def relative_cell(path: Path, folder: Path) -> str:
    """Spell a path as a manifest in `folder` names it."""
    try:
        return as_text(os.path.relpath(path, folder)).replace(os.sep, "/")
    except ValueError:  # On Windows, another drive has no relative path.
        return path.absolute().as_posix()

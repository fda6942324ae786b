"""MARS: tracklets of pedestrians, for re-identification."""

import contextlib
import filecmp
import os
import zlib
from pathlib import Path

import numpy as np

from kinesic.data.files import write_bytes
from kinesic.data.formats.discovery import FileTree, streams
from kinesic.data.formats.lists import read_lines
from kinesic.data.types import Recording
from kinesic.errors import KinesicError, require
from kinesic.progress import progress


def read(path: Path, *, copies: Path) -> list[Recording]:
    """Read the lists of the evaluation kit, and gather each tracklet's frames in a folder under `copies`.

    MARS keeps all of a person's tracklets in one folder, and all the distractors in another.
    """
    require("scipy", extra="mars", purpose="Reading MARS")
    tree, recordings = FileTree(path), []
    queries = set(_matrix(tree.need("query_IDX.mat"), "query_IDX").ravel().tolist())
    for split in ("train", "test"):
        boxes, listed = tree.need(f"bbox_{split}"), tree.need(f"{split}_name.txt")
        names = [name for (name,) in read_lines(listed, r"([\d-]{4}C\dT\d+F\d+\.jpg)", "0001C1T0001F001.jpg")]
        info = tree.need(f"tracks_{split}_info.mat")
        tracks = _matrix(info, f"track_{split}_info")
        if tracks.shape[1:] != (4,) or not all(1 <= row[0] <= row[1] <= len(names) for row in tracks):
            raise KinesicError(f"{info} does not fit the {len(names)} names of {listed}. Fetch both again.")
        for number, (first, last, person, camera) in enumerate(progress(tracks.tolist(), split), 1):
            frames = [boxes / name[:4] / name for name in names[first - 1 : last]]
            id = f"{split}/{number:05}_{frames[0].name.partition('F')[0]}"
            video = streams(video=_gather(frames, copies / id))
            notes = {"role": "query" if number in queries else "gallery"} if split == "test" else {}
            recordings.append(Recording(id, video, str(person), split=split, camera=str(camera), notes=notes))
    return recordings


def _matrix(path: Path, name: str) -> np.ndarray:
    from scipy import io  # type: ignore[import-not-found,import-untyped,unused-ignore]

    errors = (OSError, ValueError, LookupError, TypeError, zlib.error, io.matlab.MatReadError)
    try:
        return io.loadmat(str(path), variable_names=[name])[name].astype(int)
    except errors as error:
        raise KinesicError(f"{path} does not hold the matrix {name}. Fetch it again.") from error


def _gather(frames: list[Path], folder: Path) -> Path | None:
    """Link the frames into `folder`, which takes no room, or copy them if it is on another disk."""
    if not all(frame.is_file() for frame in frames):
        return None
    folder.mkdir(parents=True, exist_ok=True)
    for frame in frames:
        target = folder / frame.name
        with contextlib.suppress(OSError):
            os.link(frame, target)
        if not (target.exists() and filecmp.cmp(frame, target)):
            write_bytes(target, frame.read_bytes())
    return folder

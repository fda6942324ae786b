"""JIGSAWS: surgical gestures, with video and robot kinematics that are aligned frame by frame."""

import itertools
from pathlib import Path

import numpy as np

from kinesic.data.formats.discovery import FileTree, from_frames, read_lines, read_text
from kinesic.data.signals.reader import write_array
from kinesic.data.types import UNLABELLED, Recording, Segment, Stream
from kinesic.errors import KinesicError

RATE = 30


def read(path: Path, *, copies: Path) -> list[Recording]:
    """Read the transcribed part of each trial, and save its kinematics as an array under `copies`."""
    tree, recordings = FileTree(path), []
    for file, match in tree.matching(r"transcriptions/(\w+_([A-Z])\d{3})\.txt"):
        trial = match[1]
        segments = from_frames(read_lines(file, r"(\d+)\s+(\d+)\s+(\w+)", "45 85 G12"), RATE)
        if not segments:
            continue
        gaps = [
            Segment(a.end, b.start, UNLABELLED) for a, b in itertools.pairwise(segments) if a.end < b.start
        ]
        table = tree.find(f"AllGestures/{trial}.txt")
        paths = {
            "video": tree.video(f"{trial}_capture1", f"{trial}_capture2"),
            "kinematics": table and write_array(copies / "kinematics" / f"{trial}.npy", _numbers(table)),
        }
        start, end = segments[0].start, segments[-1].end
        recordings.append(
            Recording(
                trial,
                {name: Stream(found, RATE, start, end) for name, found in paths.items() if found},
                segments=tuple(sorted([*segments, *gaps], key=lambda segment: segment.start)),
                subject=match[2],
            )
        )
    return recordings


def _numbers(path: Path) -> np.ndarray:
    if not (text := read_text(path).strip()):
        raise KinesicError(f"{path} is empty. Fetch it again, or delete it to go on without it.")
    try:
        return np.loadtxt(text.splitlines(), np.float32, ndmin=2)
    except ValueError as error:
        raise KinesicError(f"{path} is not a table of numbers: {error}") from error

"""IPN Hand: continuous gestures in front of a screen, split by subject."""

from collections import defaultdict
from pathlib import Path
from typing import Literal

from kinesic.data.formats.discovery import FileTree, from_frames, header_of, read_lines, streams
from kinesic.data.types import Recording

RATE = 30
NO_GESTURE = "D0X"
LISTS: dict[Literal["train", "test"], str] = {"train": "Annot_TrainList.txt", "test": "Annot_TestList.txt"}


def read(path: Path) -> list[Recording]:
    """Read both annotation lists. The labels count the published frames, so those come before videos."""
    tree, recordings = FileTree(path), []
    for split, name in LISTS.items():
        videos = defaultdict(list)
        lines = read_lines(
            tree.need(name),
            r"([^,]+),(\w+),\d+,(\d+),(\d+),\d+|video,label.*",
            "1CM1_4_R_#229,G11,14,18,55,38",
        )
        for video, label, first, last in lines:
            if video:
                videos[video].append((first, last, label))
        for video, rows in videos.items():
            # Some downloads turn the `#` of a file name into `_`.
            names = [video, video.replace("#", "_")]
            frames, flow, mask = (
                tree.find(*(f"{folder}/{name}" for name in names)) for folder in ("frames", "flow", "segment")
            )
            file = None if frames else tree.video(*names)
            # The videos are at 30 or at 29.97 frames a second, and skip repeated frames.
            rate = (file and header_of(file)[0]) or RATE
            recordings.append(
                Recording(
                    video,
                    streams(video=file) | streams(rate, video=frames, flow=flow, mask=mask),
                    segments=tuple(each for each in from_frames(rows, rate) if each.label != NO_GESTURE),
                    subject="_".join(video.split("_")[:2]),
                    split=split,
                )
            )
    return recordings

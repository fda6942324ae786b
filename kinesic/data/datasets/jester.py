"""Jester: one gesture a clip, as numbered folders of frames."""

from pathlib import Path
from typing import Literal

from kinesic.data.formats.discovery import FileTree, read_lines, streams
from kinesic.data.types import Recording

RATE = 12
LISTS: dict[Literal["train", "val", "test"], tuple[str, ...]] = {
    "train": ("jester-v1-train.csv", "train.csv"),
    "val": ("jester-v1-validation.csv", "validation.csv"),
    "test": ("jester-v1-test-answers.csv", "test-answers.csv"),
}


def read(path: Path) -> list[Recording]:
    """Read the labelled lists."""
    tree = FileTree(path)
    tree.need(*LISTS["train"])
    return [
        Recording(id, streams(RATE, video=tree.find(id)), label=label, split=split)
        for split, names in LISTS.items()
        if (file := tree.find(*names))
        for id, label in read_lines(file, r"(\d+);(.+)", "34870;Drumming Fingers")
    ]

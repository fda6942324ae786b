"""ChaLearn LAP ConGD (continuous) and IsoGD (isolated): colour `M` and depth `K` videos."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kinesic.data.datasets.overlaps import without_overlaps
from kinesic.data.formats.discovery import FileTree, from_frames, read_lines, streams
from kinesic.data.types import Recording, SplitName

RATE = 10
SPLITS: dict[str, SplitName] = {"train": "train", "valid": "val", "test": "test"}


def read_congd(path: Path) -> list[Recording]:
    """Read `train.txt`, `valid.txt` and `test.txt`."""
    tree = FileTree(path)
    rule, example = r"(\d+/\d+)((?:\s+\d+,\d+:\d+)+)?", "110/05452 1,33:233 34,71:71"
    recordings = [
        Recording(
            f"{part}/{name}",
            streams(RATE, video=tree.find(f"{part}/{name}.M.avi"), depth=tree.find(f"{part}/{name}.K.avi")),
            segments=from_frames(re.findall(r"(\d+),(\d+):(\d+)", spans), RATE),
            split=SPLITS[part],
        )
        for part, (name, spans) in _labelled(tree, ".txt", rule, example)
    ]
    return without_overlaps(recordings)


def read_isogd(path: Path) -> list[Recording]:
    """Read `train_list.txt`, `valid_list.txt` and `test_list.txt`."""
    tree = FileTree(path)
    rule, example = r"(\S+\.avi)\s+(\S+\.avi)(?:\s+(\d+))?", "train/001/M_00001.avi train/001/K_00001.avi 26"
    return [
        Recording(
            colour.removesuffix(".avi"),
            streams(video=tree.find(colour), depth=tree.find(depth)),
            label=label,
            split=SPLITS[part],
        )
        for part, (colour, depth, label) in _labelled(tree, "_list.txt", rule, example)
    ]


def _labelled(tree: FileTree, ending: str, rule: str, example: str) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Yield each part's labelled rows. The challenge's lists had none for `valid` and `test` at first."""
    tree.need(f"train{ending}")
    for part in SPLITS:
        lists = tree.matching(f"(label_)?{part}{re.escape(ending)}")
        # A list is often there twice, once in each phase's archive.
        rows = dict.fromkeys(row for file, _ in lists for row in read_lines(file, rule, example))
        yield from ((part, row) for row in rows if row[-1])

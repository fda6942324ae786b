"""EgoGesture: continuous gestures in colour and depth, split by subject."""

from pathlib import Path

from kinesic.data.formats.discovery import FileTree, from_frames, read_lines, streams
from kinesic.data.types import Recording

RATE = 30
VAL = {1, 7, 12, 13, 24, 29, 33, 34, 35, 37}
TEST = {2, 9, 11, 14, 18, 19, 28, 31, 41, 47}


def read(path: Path) -> list[Recording]:
    """Read each `subjectNN/SceneN/GroupN.csv`, with its frame folders or else its videos."""
    tree, recordings = FileTree(path), []
    for labels, match in tree.matching(r"subject(\d+)/scene(\d+)/group(\d+)\.csv"):
        subject, group = int(match[1]), match[3]
        scene = f"Subject{match[1]}/Scene{match[2]}"
        colour, depth = f"{scene}/Color/rgb{group}", f"{scene}/Depth/depth{group}"
        rows = read_lines(labels, r"(\d+),(\d+),(\d+),*", "7,67,112")
        recordings.append(
            Recording(
                f"{scene}/Group{group}",
                streams(
                    RATE, video=tree.find(colour, f"{colour}.avi"), depth=tree.find(depth, f"{depth}.avi")
                ),
                segments=from_frames(((first, last, label) for label, first, last in rows), RATE),
                subject=f"Subject{match[1]}",
                split="val" if subject in VAL else "test" if subject in TEST else "train",
            )
        )
    return recordings

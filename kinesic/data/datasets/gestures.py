"""The gesture data sets whose labels are lists of text, or the names of their files."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kinesic.data.formats.discovery import FileTree, read_text, streams
from kinesic.data.formats.lists import from_frames, in_split, read_lines
from kinesic.data.formats.overlaps import underlaid
from kinesic.data.names import SPLITS
from kinesic.data.signals.arrays import write_array
from kinesic.data.types import UNLABELLED, Recording, Segment, SplitName, Stream
from kinesic.data.video.probe import rate_and_length
from kinesic.errors import KinesicError

# Frames per second.
CONGD_RATE = 10
EGOGESTURE_RATE = 30
IPN_RATE = 30
JESTER_RATE = 12
JIGSAWS_RATE = 30
NVGESTURE_RATE = 30
EGOGESTURE_SPLITS: dict[int, SplitName] = {
    **dict.fromkeys((1, 7, 12, 13, 24, 29, 33, 34, 35, 37), "val"),
    **dict.fromkeys((2, 9, 11, 14, 18, 19, 28, 31, 41, 47), "test"),
}
IPN_BACKGROUND = "D0X"


def read_congd(path: Path) -> list[Recording]:
    """Read ChaLearn LAP ConGD: continuous gestures in colour (`M`) and depth (`K`) videos."""
    tree, recordings = FileTree(path), []
    pattern, example = r"(\d+/\d+)((?:\s+\d+,\d+:\d+)+)?", "110/05452 1,33:233 34,71:71"
    for part, (name, spans) in _chalearn_rows(tree, ".txt", pattern, example):
        id = f"{part}/{name}"
        videos = streams(CONGD_RATE, video=tree.find(f"{id}.M.avi"), depth=tree.find(f"{id}.K.avi"))
        segments = from_frames(re.findall(r"(\d+),(\d+):(\d+)", spans), CONGD_RATE)
        recordings.append(Recording(id, videos, segments=segments, split=SPLITS[part]))
    return recordings


def read_isogd(path: Path) -> list[Recording]:
    """Read ChaLearn LAP IsoGD: isolated gestures in colour and depth videos."""
    tree, example = FileTree(path), "train/001/M_00001.avi train/001/K_00001.avi 26"
    rows = _chalearn_rows(tree, "_list.txt", r"(\S+\.avi)\s+(\S+\.avi)(?:\s+(\d+))?", example)
    recordings = []
    for part, (colour, depth, label) in rows:
        videos = streams(video=tree.find(colour), depth=tree.find(depth))
        recordings.append(Recording(colour.removesuffix(".avi"), videos, label=label, split=SPLITS[part]))
    return recordings


def _chalearn_rows(tree: FileTree, ending: str, pattern: str, example: str) -> Iterator[tuple[str, Any]]:
    """Yield each part's labelled rows. The challenge's lists had none for `valid` and `test` at first."""
    tree.need(f"train{ending}")
    for part in ("train", "valid", "test"):
        lists = tree.matching(f"(label_)?{part}{re.escape(ending)}")
        # A list is often there twice, once in each phase's archive.
        rows = dict.fromkeys(row for file, _ in lists for row in read_lines(file, pattern, example))
        yield from ((part, row) for row in rows if row[-1])


def read_egogesture(path: Path) -> list[Recording]:
    """Read EgoGesture: continuous gestures in colour and depth, as frame folders or else videos."""
    tree, recordings = FileTree(path), []
    for labels, match in tree.matching(r"subject(\d+)/scene(\d+)/group(\d+)\.csv"):
        subject, group = f"Subject{match[1]}", match[3]
        scene = f"{subject}/Scene{match[2]}"
        stems = f"{scene}/Color/rgb{group}", f"{scene}/Depth/depth{group}"
        rows = read_lines(labels, r"(\d+),(\d+),(\d+),*", "7,67,112")
        colour, depth = (tree.find(stem, f"{stem}.avi") for stem in stems)
        videos = streams(EGOGESTURE_RATE, video=colour, depth=depth)
        segments = from_frames(((first, last, label) for label, first, last in rows), EGOGESTURE_RATE)
        id, split = f"{scene}/Group{group}", EGOGESTURE_SPLITS.get(int(match[1]), "train")
        recordings.append(Recording(id, videos, segments=segments, subject=subject, split=split))
    return recordings


def read_ipn(path: Path) -> list[Recording]:
    """Read IPN Hand. Its labels count the published frames, so those come before videos."""
    tree, recordings = FileTree(path), []
    pattern, example = r"([^,]+),(\w+),\d+,(\d+),(\d+),\d+|video,label.*", "1CM1_4_R_#229,G11,14,18,55,38"
    for split in ("train", "test"):
        videos = defaultdict(list)
        annotations = tree.need(f"Annot_{split.title()}List.txt")
        for id, label, first, last in read_lines(annotations, pattern, example):
            if id:
                videos[id].append((first, last, label))
        for id, rows in videos.items():
            names = [id, id.replace("#", "_")]  # Some downloads turn the `#` of a file name into `_`.
            tails = ([f"{folder}/{name}" for name in names] for folder in ("frames", "flow", "segment"))
            frames, flow, mask = (tree.find(*each) for each in tails)
            file = None if frames else tree.video(*names)
            # The videos are at 30 or at 29.97 frames a second, and skip repeated frames.
            rate = (file and rate_and_length(file)[0]) or IPN_RATE
            found = streams(video=file) | streams(rate, video=frames, flow=flow, mask=mask)
            segments = tuple(each for each in from_frames(rows, rate) if each.label != IPN_BACKGROUND)
            subject = "_".join(id.split("_")[:2])
            recordings.append(Recording(id, found, segments=segments, subject=subject, split=SPLITS[split]))
    return recordings


def read_jester(path: Path) -> list[Recording]:
    """Read Jester: one gesture a clip, as numbered folders of frames."""
    tree = FileTree(path)
    tree.need("jester-v1-train.csv", "train.csv")
    lists = {"train": "train.csv", "val": "validation.csv", "test": "test-answers.csv"}
    return [
        Recording(id, streams(JESTER_RATE, video=tree.find(id)), label=label, split=SPLITS[split])
        for split, name in lists.items()
        if (file := tree.find(f"jester-v1-{name}", name))
        for id, label in read_lines(file, r"(\d+);(.+)", "34870;Drumming Fingers")
    ]


def read_jigsaws(path: Path, *, copies: Path, split: int | None = None) -> list[Recording]:
    """Read the transcribed part of each JIGSAWS trial, and save its kinematics as an array under `copies`."""
    tree, recordings = FileTree(path), []
    for file, match in tree.matching(r"transcriptions/(\w+_([A-Z])\d{3})\.txt"):
        trial, subject = match.groups()
        labelled = from_frames(read_lines(file, r"(\d+)\s+(\d+)\s+(\w+)", "45 85 G12"), JIGSAWS_RATE)
        if not labelled:
            continue
        start, end = labelled[0].start, max(each.end for each in labelled)
        segments = tuple(underlaid(labelled, [Segment(start, end, UNLABELLED)]))
        table = tree.find(f"AllGestures/{trial}.txt")
        paths = {
            "video": tree.video(f"{trial}_capture1", f"{trial}_capture2"),
            "kinematics": table and write_array(copies / "kinematics" / f"{trial}.npy", _read_numbers(table)),
        }
        found = {name: Stream(source, JIGSAWS_RATE, start, end) for name, source in paths.items() if source}
        recordings.append(Recording(trial, found, segments=segments, subject=subject))
    return in_split(tree, split, recordings)


def _read_numbers(path: Path) -> np.ndarray:
    if not (text := read_text(path).strip()):
        raise KinesicError(f"{path} is empty. Fetch it again, or delete it to go on without it.")
    try:
        return np.loadtxt(text.splitlines(), np.float32, ndmin=2)
    except ValueError as error:
        raise KinesicError(f"{path} is not a table of numbers: {error}") from error


def read_lsa64(path: Path) -> list[Recording]:
    """Read LSA64: one sign a video, named `SIGN_SUBJECT_REPETITION.mp4`. It has no official split."""
    videos = FileTree(path).matching(r"(\d{3})_(\d{3})_\d{3}\.mp4")
    return [Recording(file.stem, streams(video=file), match[1], subject=match[2]) for file, match in videos]


def read_nvgesture(path: Path) -> list[Recording]:
    """Read NVGesture: the listed frames of each colour and depth video, from 0 and without the last."""
    tree, recordings = FileTree(path), []
    pattern = r"path:\S*(class_\d+/(subject\d+)_r\w+)\s.*color:sk_color:(\d+):(\d+)\s.*label:(\d+)"
    example = "path:./Video_data/class_01/subject3_r0 depth:sk_depth:146:226 color:sk_color:146:226 label:1"
    for split in ("train", "test"):
        listed = tree.need(
            *(f"nvgesture_{split}_correct{end}.lst" for end in ("_cvpr2016_v2", "_cvpr2016", ""))
        )
        for id, subject, first, stop, label in dict.fromkeys(read_lines(listed, pattern, example)):
            span = int(first) / NVGESTURE_RATE, int(stop) / NVGESTURE_RATE
            files = {"video": tree.find(f"{id}/sk_color.avi"), "depth": tree.find(f"{id}/sk_depth.avi")}
            found = {name: Stream(file, NVGESTURE_RATE, *span) for name, file in files.items() if file}
            recordings.append(Recording(id, found, label, subject=subject, split=SPLITS[split]))
    return recordings

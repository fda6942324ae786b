"""Reads OpenPose's output: a folder with a JSON file for each frame."""

import json
import os
import re
from pathlib import Path

import numpy as np

from kinesic.data.keypoints.detections import Detections, blank, check_size
from kinesic.errors import KinesicError, listing

FRAME_FILE = re.compile(r"(?!\.)(.*?)(\d{1,15})_keypoints\.json", re.IGNORECASE)
MAX_FRAME_BYTES = 16 << 20
PEEKED_FRAMES = 50
PARTS = {"pose": "pose", "hand_left": "left_hand", "hand_right": "right_hand", "face": "face"}
_UPPER = "nose neck right_shoulder right_elbow right_wrist left_shoulder left_elbow left_wrist"
_LOWER = (
    "right_hip right_knee right_ankle left_hip left_knee left_ankle right_eye left_eye right_ear left_ear"
)
_FEET = "left_big_toe left_small_toe left_heel right_big_toe right_small_toe right_heel"
# The models COCO and BODY_25, by their numbers of points.
BODIES = {18: f"{_UPPER} {_LOWER}".split(), 25: f"{_UPPER} mid_hip {_LOWER} {_FEET}".split()}


def openpose_files(folder: Path) -> list[Path]:
    """Return a folder's files of frames."""
    return [folder / name for name in sorted(filter(FRAME_FILE.fullmatch, os.listdir(folder)))]  # noqa: PTH208


def read_openpose(folder: Path, *, peek: bool) -> Detections:
    """Read the points in the picture's plane. A file's name gives its frame."""
    names = [match for file in openpose_files(folder) if (match := FRAME_FILE.fullmatch(file.name))]
    if not names:
        raise KinesicError(f"{folder} holds no files of OpenPose, such as clip_000000000000_keypoints.json.")
    if len(videos := sorted({match[1] for match in names})) > 1:
        raise KinesicError(f"{folder} mixes the videos {listing(videos)}. Give each a folder of its own.")
    frames: list[int] = []
    people: list[dict[str, np.ndarray]] = []
    sizes: dict[str, int] = {}
    for match in names[:: len(names) // PEEKED_FRAMES + 1 if peek else 1]:
        for person in _people(folder / match[0]) or [{}]:
            for part, points in person.items():
                if sizes.setdefault(part, len(points)) != len(points):
                    unlike = f"{len(points)} points of the {part}, and earlier frames have {sizes[part]}"
                    raise KinesicError(f"{folder / match[0]} has {unlike}. Run one model on all frames.")
            frames.append(int(match[2]))
            people.append(person)
        check_size(folder, len(people), sum(sizes.values()), 3)
    values = blank(folder, len(people), sum(sizes.values()), 3)
    labels: list[str] = []
    for part in filter(sizes.__contains__, PARTS.values()):
        for row, person in zip(values, people, strict=True):
            row[len(labels) : len(labels) + sizes[part]] = person.get(part, np.nan)
        known = BODIES.get(sizes[part]) if part == "pose" else None
        labels += known or [f"{part}_{index}" for index in range(sizes[part])]
    return Detections(labels, np.array(frames), values, sparse=not labels)


def _people(file: Path) -> list[dict[str, np.ndarray]]:
    """Return each person's (points, 3) by part. Before version 1.3, the keys did not end in `_2d`."""
    if file.stat().st_size > MAX_FRAME_BYTES:
        raise KinesicError(f"{file} is over {MAX_FRAME_BYTES >> 20} MiB, the limit for one frame.")
    try:
        return [
            {
                part: np.array(numbers, np.float32).reshape(-1, 3)
                for key, part in PARTS.items()
                if (numbers := person.get(f"{key}_keypoints_2d") or person.get(f"{key}_keypoints"))
            }
            for person in json.loads(file.read_bytes())["people"]
        ]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise KinesicError(
            f"{file} is damaged, or not from OpenPose. Delete it, to skip its frame."
        ) from None

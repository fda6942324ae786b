"""ActivityNet's JSON, which THUMOS and other detection data sets borrow. Times are seconds."""

import math
from pathlib import Path
from typing import Any

from kinesic.data.formats.discovery import FileTree, read_json, streams
from kinesic.data.types import Recording, Segment, SplitName
from kinesic.errors import KinesicError, raise_faults

SPLITS: dict[str, SplitName] = {"tra": "train", "val": "val", "tes": "test"}


def read(path: Path) -> list[Recording]:
    """Read the JSON file at `path`. Its videos, `ID.*` or `v_ID.*`, are anywhere under its folder."""
    document = read_json(path)
    if not isinstance(document, dict) or not isinstance(document.get("database"), dict):
        raise KinesicError(f"{path} has no `database` of videos, so it is not in ActivityNet's format.")
    tree, recordings, faults = FileTree(path.parent), [], []
    for id, video in document["database"].items():
        try:
            segments = _segments(video)
            split = SPLITS[video["subset"][:3].lower()] if "subset" in video else None
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            faults.append(f"{id}: {error!r}")
            continue
        # The labels of the test videos are withheld.
        if segments or split != "test":
            found = streams(video=tree.video(f"v_{id}", id))
            recordings.append(Recording(id, found, segments=segments, split=split))
    raise_faults(f"In {path}, each video needs `annotations` with a `segment` and a `label`", faults)
    return recordings


def _segments(video: Any) -> tuple[Segment, ...]:
    """Return the part of each segment that is within the video, if there is any."""
    segments, duration = [], float(video.get("duration", math.inf))
    for each in video["annotations"]:
        start, end = map(float, each["segment"])
        if not -math.inf < start <= end < math.inf:
            raise ValueError(f"the segment {each['segment']} ends before it starts")
        if (start := max(start, 0.0)) < (end := min(end, duration)):
            segments.append(Segment(start, end, str(each["label"])))
    return tuple(sorted(segments, key=lambda segment: segment.start))

"""The cooking data sets of action segmentation, as their authors ship them: GTEA, 50 Salads and Breakfast."""

import bisect
import re
from dataclasses import replace
from pathlib import Path

from kinesic.data.formats.discovery import FileTree, streams
from kinesic.data.formats.lists import from_frames, in_split, read_lines
from kinesic.data.types import BACKGROUND, Recording, Segment
from kinesic.errors import KinesicError

# Frames per second.
BREAKFAST_RATE = 15
GTEA_RATE = 15
SALADS_RATE = 30
# The last subject that each split tests.
BREAKFAST_SPLITS = (15, 28, 41, 54)
GTEA_SPLITS = (1, 2, 3, 4)
SALADS_PHASES = ("prep", "core", "post")


def read_gtea(path: Path, *, split: int | None = None) -> list[Recording]:
    """Read GTEA. An action's class is its verb, and the lines that name only an object are left out."""
    tree, recordings = FileTree(path), []
    pattern, example = r"<([^<>]+)>(<[^<>]*>)?\s*\((\d+)-(\d+)\).*", "<take><bread> (16-72) [0]"
    for file, match in tree.matching(r"(?<!groundTruth/)(S\d_[a-z]+_C\d)\.txt"):
        id, rows = match[1], read_lines(file, pattern, example)
        segments = from_frames(((first, last, verb) for verb, nouns, first, last in rows if nouns), GTEA_RATE)
        video = streams(GTEA_RATE, video=tree.video(id) or tree.find(id))
        recordings.append(Recording(id, video, segments=segments, subject=id[:2]))
    return _by_subject(recordings, split, GTEA_SPLITS)


def read_breakfast(path: Path, *, split: int | None = None) -> list[Recording]:
    """Read Breakfast's coarse labels, from their own archive or else from beside the videos."""
    tree, recordings = FileTree(path), dict[str, Recording]()
    coarse = tree.matching(r"segmentation_coarse/(?:[^/]+/)?(P\d+)_([a-z]+\d+)_P\d+_([a-z]+)\.txt")
    for file, match in coarse or tree.matching(r"(P\d+)/(\w+)/P\d+_([a-z]+)(?:_ch\d)?\.avi\.labels"):
        subject, camera, dish = match.groups()
        stem = f"{subject}/{re.sub('^stereo.*', 'stereo', camera)}/{subject}_{dish}"
        id = f"{subject}_{re.sub('^stereo$', 'stereo01', camera)}_{subject}_{dish}"
        rows = read_lines(file, r"(\d+)-(\d+)\s+(\S+)", "31-150 take_bowl")
        spans = ((first, last, BACKGROUND if label == "SIL" else label) for first, last, label in rows)
        video = streams(BREAKFAST_RATE, video=tree.video(stem, f"{stem}_ch0", f"{stem}_ch1"))
        segments = from_frames(spans, BREAKFAST_RATE)
        recordings.setdefault(id, Recording(id, video, segments=segments, subject=subject, camera=camera))
    return _by_subject(list(recordings.values()), split, BREAKFAST_SPLITS)


def _by_subject(recordings: list[Recording], split: int | None, lasts: tuple[int, ...]) -> list[Recording]:
    """Mark the split that tests the subjects after one of `lasts`, up to the next."""
    if split is None:
        return recordings
    if not 1 <= split <= len(lasts):
        raise KinesicError(f"There is no split {split}. Choose from 1 to {len(lasts)}.")
    tested = (bisect.bisect_left(lasts, int(str(each.subject)[1:])) == split - 1 for each in recordings)
    return [replace(r, split="test" if own else "train") for r, own in zip(recordings, tested, strict=True)]


def read_salads(path: Path, *, split: int | None = None) -> list[Recording]:
    """Read the 17 mid-level actions of 50 Salads. Their times are on the clock that stamps the frames."""
    tree, recordings = FileTree(path), []
    for file, match in tree.matching(r"((\d\d)-\d)-activityAnnotation\.txt"):
        id = f"rgb-{match[1]}"
        if not (video := tree.video(id)):
            recordings.append(Recording(id, {}))
            continue
        stamped = read_lines(
            tree.need(f"timestamps-{match[1]}.txt"), r"(\d+)(?:\s.*)?", "32101164 32101218-d.pgm"
        )
        stamps = [int(stamp) for (stamp,) in stamped]
        rows = read_lines(
            file, r"(\d+)\s+(\d+)\s+(\w+?)(?:_(prep|core|post))?", "53704 76774 cut_tomato_prep"
        )
        segments: list[Segment] = []
        before = len(SALADS_PHASES)
        for first, last, label, phase in sorted((int(a), int(b), c, d) for a, b, c, d in rows if d):
            start, end = (bisect.bisect_left(stamps, time) / SALADS_RATE for time in (first, last))
            if SALADS_PHASES.index(phase) > before and segments[-1].label == label:
                start = segments.pop().start
            segments.append(Segment(start, end, label))
            before = SALADS_PHASES.index(phase)
        found = streams(SALADS_RATE, video=video)
        recordings.append(Recording(id, found, segments=tuple(segments), subject=match[2]))
    return in_split(tree, split, recordings)

"""Checks and trims what `import` writes, so that the other commands will accept it."""

import contextlib
import logging
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kinesic.data.files import PENDING_FILES
from kinesic.data.manifest.rows import RowReader
from kinesic.data.names import safe_name
from kinesic.data.timeline import Timeline
from kinesic.data.types import UNLABELLED, Recording
from kinesic.data.video.frames import VIDEO_SUFFIXES
from kinesic.data.video.probe import last_frame_time
from kinesic.data.video.reader import open_video
from kinesic.errors import KinesicError, listing, raise_faults
from kinesic.progress import progress

log = logging.getLogger(__name__)

# Labels may overrun a video by this much, since other tools use the sound's length or another decoder.
MAX_CUT_SECONDS = 1.0


def cut_to_videos(recordings: Sequence[Recording]) -> tuple[list[Recording], list[str]]:
    """Cut labels to their videos. Return the recordings that fit, and a fault for each that does not."""
    kept, faults, cut = [], [], []
    for each in progress(recordings, "measuring videos"):
        last = max((s.end for s in each.segments or () if s.label != UNLABELLED), default=0)
        if (end := _short_end(each, last)) is None:
            kept.append(each)
        elif last - end <= MAX_CUT_SECONDS:
            segments = (replace(s, end=min(s.end, end)) for s in each.segments or () if s.start < end)
            kept.append(replace(each, segments=tuple(segments)))
            cut.append(each.id)
        else:
            faults.append(
                f"{each.where or each.id}: the labels run to {last:.3f} s, but {each.first_stream.path} ends "
                f"at {end:.3f} s. Check that it is the whole video that was labelled, and its offset"
            )
    if cut:
        log.warning("Labels run just past the video's end in %s, and are cut there.", listing(cut, limit=5))
    return kept, faults


def _short_end(recording: Recording, last: float) -> float | None:
    """Return when a video ends, if that is too early for a label that ends at `last`."""
    stream = recording.first_stream
    if last and (stream.path.suffix.lower() in VIDEO_SUFFIXES or stream.path.is_dir()):
        with contextlib.suppress(KinesicError):  # `extract` names a damaged video, and goes on without it.
            declared = Timeline(open_video(stream).declared())
            end = min(declared.extent.end, math.inf if stream.path.is_dir() else last_frame_time(stream.path))
            if last > end + declared.tolerance / 2:  # A header may be wrong.
                next(open_video(stream).pictures_at([stream.start]))  # Damage is the likelier cause.
                timeline = Timeline.of_source(stream)
                return timeline.extent.end if last > timeline.extent.end + timeline.tolerance else None
    return None


def with_subjects(path: Path, recordings: list[Recording], unnamed: str | None) -> list[Recording]:
    """Give rows with no subject the `unnamed` one. Training refuses them beside rows that have one."""
    recordings = [each if each.subject else replace(each, subject=unnamed) for each in recordings]
    labelled = [each for each in recordings if each.labelled]
    if any(each.subject for each in labelled):
        raise_faults(
            f"Some recordings of {path} name their subject and these do not, so one person could be both "
            "trained and tested on. Name them there, or call them all alike with --unnamed NAME",
            [each.where or each.id for each in labelled if not each.subject and not each.split],
        )
    return recordings


def read_back(manifest: Path, path: Path, recordings: Sequence[Recording]) -> None:
    """Check the draft of a manifest by reading it. Faults name the imported files, and not the drafts."""
    drafts = {str(file.resolve()): str(draft) for file, draft in (PENDING_FILES.get() or {}).items()}
    draft = Path(drafts[str(manifest.resolve())])
    try:
        RowReader(draft, sources=True, labels=True, drafts=drafts).read()
    except KinesicError as error:
        places = {f"{draft}, line {line}": each.where or each.id for line, each in enumerate(recordings, 2)}
        names = {f"{safe_name(each.id)}.csv": each.where or each.id for each in recordings}
        places |= {own: names.get(Path(file).name, file) for file, own in drafts.items()}
        text = str(error).replace(f"{draft} cannot be used", f"{path} cannot be imported")
        folders = "|".join({re.escape(str(Path(own).parent / "_")[:-1]) for own in drafts.values()})
        text = re.sub(
            rf"((?:{folders})\.[^/\\]+?\.draft\.\w+)(, line \d+)?",
            lambda match: places.get(match[0]) or places.get(match[1], match[0]),
            text,
        )
        raise KinesicError(text) from None

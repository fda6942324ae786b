"""Gathers a report's media: a link to each video, and frames from the video or from an earlier report."""

import contextlib
import json
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kinesic.data.runs.records import RecordingResult
from kinesic.errors import KinesicError, counted
from kinesic.evaluate.report.moments import PairedStretch
from kinesic.evaluate.report.thumbnails import open_media, thumbnails

log = logging.getLogger(__name__)

PLAYABLE = {".m4v", ".mkv", ".mov", ".mp4", ".ogv", ".webm"}


def media_of(
    folder: Path,
    results: Mapping[int, RecordingResult],
    listed: Iterable[PairedStretch],
    others: Iterable[PairedStretch],
    earlier: Sequence[Path],
) -> tuple[dict[int, dict[str, Any]], str]:
    """Return each row's `file`, `frames` and `video`, and a sentence on the videos that are absent.

    Args:
        listed: The moments that need a frame, the most important first. `others` may get one.
        earlier: Reports whose frames stand in for those of absent videos.
    """
    paths = {row: folder / each.media for row, each in results.items() if each.media}
    present = {row: results[row] for row, path in paths.items() if path.exists()}
    absent = [row for row in paths if row not in present]
    frames, note = thumbnails(folder, present, listed, others), ""
    if absent:
        stored = [entry for path in earlier for entry in _entries(path) if entry.get("frames")]
        kept = {(entry["id"], entry.get("file")): entry["frames"] for entry in stored}
        for row in absent:
            id = results[row].id  # A report from 1.0 names no files.
            frames[row] = kept.get((id, paths[row].name)) or kept.get((id, None), [])
        count, example = sum(bool(frames[row]) for row in absent), results[absent[0]].media
        note = f"The video of {counted(len(absent), 'recording')} was not found, such as {example}. "
        note += f"The earlier report's frames are kept for {count:,}." if count else "No frames are shown."
        log.warning("%s", note)
    media: dict[int, dict[str, Any]] = {}
    for row, path in paths.items():
        media[row] = {"file": path.name, "frames": frames.get(row, [])}
        if path.suffix.lower() in PLAYABLE and path.is_file():
            url = "./" + quote(os.fsencode(Path(os.path.relpath(path, folder)).as_posix()))
            with contextlib.suppress(KinesicError):
                pace, offset = open_media(folder, results[row])[1], results[row].media_offset or 0
                media[row]["video"] = {"url": url, "pace": pace, "offset": offset}
    return media, note


def _entries(report: Path) -> list[dict[str, Any]]:
    """Return the recordings of a report, or none if it is absent or cannot be read."""
    with contextlib.suppress(OSError, ValueError, LookupError):
        text = report.read_text("utf-8").split('<script id="data" type="application/json">')[1]
        return list(json.JSONDecoder().raw_decode(text)[0]["recordings"])
    return []

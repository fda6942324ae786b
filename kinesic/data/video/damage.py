"""Asks FFmpeg what is wrong with a video file, since its demuxers pass over damage without an error."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import av

from kinesic.data.video.container import format_of, open_by_content, video_tracks

# These formats state their own length, so damage shows. The others are meant to survive being cut.
CHECKED_FORMATS = "avi", "mov", "matroska"
ENDED = "ended prematurely"

_log_lock = threading.Lock()


def flaw_in(path: Path) -> Literal["cut short", "damaged"] | None:
    """Read all packets of an AVI, MP4 or Matroska file, and say what is wrong with them."""
    kind, cut, lost, end = "", False, False, 0
    with _logged_errors() as errors, contextlib.suppress(av.FFmpegError), open_by_content(path) as container:
        kind = format_of(container)
        for track in video_tracks(container)[:1]:
            ends, count = [entry.pos + entry.size for entry in track.index_entries], 0
            cut = max(ends, default=0) > container.size
            for packet in container.demux():
                cut |= packet.is_corrupt
                count += packet.stream is track and packet.size > 0
                end = max(end, (packet.pos or 0) + packet.size)
            if kind == "matroska" and not container.duration and container.size - end < 32:
                errors[:] = [each for each in errors if ENDED not in each[2]]  # As a browser's recorder ends.
            lost = kind == "avi" and count < len(ends)
    # Matroska's demuxer reports damage only in the log. MP4's log counts only if the file did not open.
    demuxers = "matroska" if kind else ("matroska", "mov")
    said = " ".join(text for _, name, text in errors if name.startswith(demuxers))
    if cut or ENDED in said or "moov atom not found" in said:
        return "cut short"
    return "damaged" if lost or said else None


@contextlib.contextmanager
def _logged_errors() -> Iterator[list[Any]]:
    """Collect this thread's errors from FFmpeg's log, which PyAV otherwise leaves off."""
    with _log_lock, av.logging.Capture() as errors:
        level, skips = av.logging.get_level(), av.logging.get_skip_repeated()
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)
        try:
            yield errors
        finally:
            av.logging.set_level(level)
            av.logging.set_skip_repeated(skips)

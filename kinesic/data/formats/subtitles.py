"""SubRip and WebVTT subtitles: one cue a gesture."""

import html
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from kinesic.data.files import write_text
from kinesic.data.types import Segment

# SubRip has no escapes. An invisible word joiner breaks up a tag, an override, an entity or an arrow.
SUBRIP_MARKUP = re.compile(r"[<{\\]|&(?=#?\w+;)|-(?=->)")


def write_srt(path: Path, segments: Sequence[Segment], media: Path | None) -> None:
    """Write one recording's segments as SubRip."""
    write_text(path, _cues(segments, ",", lambda text: SUBRIP_MARKUP.sub("\\g<0>\u2060", text)))


def write_vtt(path: Path, segments: Sequence[Segment], media: Path | None) -> None:
    """Write one recording's segments as WebVTT."""
    write_text(path, "WEBVTT\n\n" + _cues(segments, ".", lambda text: html.escape(text, quote=False)))


def _cues(segments: Sequence[Segment], point: str, escape: Callable[[str], str]) -> str:
    spans = [(round(each.start * 1000), round(each.end * 1000), each.label) for each in segments]
    return "".join(
        # A line break in a name would end its cue.
        f"{number}\n{_clock(start, point)} --> {_clock(end, point)}\n{escape(' '.join(label.split()))}\n\n"
        for number, (start, end, label) in enumerate((span for span in spans if span[0] < span[1]), 1)
    )


def _clock(milliseconds: int, point: str) -> str:
    seconds = milliseconds // 1000
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{milliseconds % 1000:03}"

"""Writes BORIS projects."""

import datetime
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from kinesic.data.files import write_text
from kinesic.data.formats.boris import DESCRIPTION
from kinesic.data.types import Segment, Stream
from kinesic.data.video.probe import picture_delay, player_lag, rate_and_length


def write(path: Path, predictions: Mapping[str, Sequence[Segment]], media: Mapping[str, Stream]) -> None:
    """Write one project (format 7.0), with an observation a recording and a state event a class.

    A tier is a subject, since BORIS lets only different subjects do the same thing at once.
    """
    tiers = sorted({segment.tier for segments in predictions.values() for segment in segments} - {""})
    now = datetime.datetime.now().isoformat(timespec="seconds")
    classes = sorted({segment.label for segments in predictions.values() for segment in segments})
    blank = dict.fromkeys(("key", "description", "color", "category", "excluded", "coding map"), "")
    ethogram = [{"type": "State event", "code": name, "modifiers": {}, **blank} for name in classes]
    project = {
        "project_format_version": "7.0",
        "project_name": path.stem,
        "project_date": now,
        "project_description": DESCRIPTION,
        "time_format": "hh:mm:ss",
        "behaviors_conf": {str(index): behaviour for index, behaviour in enumerate(ethogram)},
        "observations": {id: _observation(each, media.get(id), now) for id, each in predictions.items()},
        **{name: [] for name in ("behavioral_categories", "behaviors_coding_map")},
        "subjects_conf": {
            str(n): {"key": "", "name": name, "description": ""} for n, name in enumerate(tiers)
        },
        **{name: {} for name in ("independent_variables", "coding_map", "converters")},
    }
    # BORIS reads in the locale's encoding, so all but ASCII stays escaped.
    write_text(path, json.dumps(project))


def _observation(segments: Sequence[Segment], video: Stream | None, date: str) -> dict[str, object]:
    events: list[tuple[float, str, str, str, str]] = []
    lag = player_lag(video)
    for each in (each for each in segments if each.end + lag > 0):
        comment = "" if each.confidence is None else f"confidence {float(each.confidence)}"
        events.append((max(0.0, float(each.start) + lag), each.tier, each.label, "", comment))
        events.append((float(each.end) + lag, each.tier, each.label, "", ""))
    if any(each.tier for each in segments):
        events.sort(key=lambda event: event[0])
    entry: dict[str, object] = {"date": date, "description": "", "time offset": 0.0, "events": events}
    entry |= {"independent_variables": {}, "close_behaviors_between_videos": False}
    if video is None:
        return entry | {"type": "LIVE", "file": {}}
    file, (rate, seconds) = str(video.path.resolve()), rate_and_length(video.path)
    facts = {"length": seconds + picture_delay(video.path), "fps": rate, "hasVideo": True, "hasAudio": False}
    return entry | {
        "type": "MEDIA",
        "file": {str(player): [file] if player == 1 else [] for player in range(1, 9)},
        "media_info": {"offset": {"1": 0.0}, **{name: {file: value} for name, value in facts.items()}},
    }

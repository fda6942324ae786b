"""Writes predictions in the format that a file's suffix names."""

import html
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from kinesic.data.files import write_text
from kinesic.data.formats import boris_writer, elan_writer
from kinesic.data.formats.annotations import write_predictions
from kinesic.data.names import safe_name
from kinesic.data.tiers import caption
from kinesic.data.types import BACKGROUND, Recording, Segment, Stream
from kinesic.data.video.probe import player_lag
from kinesic.errors import KinesicError, listing
from kinesic.schema import to_plain

Predictions = Mapping[str, Sequence[Segment]]
# SubRip has no escapes. An invisible word joiner breaks up a tag, an override, an entity or an arrow.
SUBRIP_MARKUP = re.compile(r"[<{\\]|&(?=#?\w+;)|-(?=->)")


def _write_json(path: Path, predictions: Predictions, media: Mapping[str, Stream]) -> None:
    document = {id: to_plain(segments) for id, segments in predictions.items()}
    write_text(path, json.dumps(document, ensure_ascii=False, indent=1, default=float) + "\n")


def _write_subtitles(path: Path, predictions: Predictions, media: Mapping[str, Stream]) -> None:
    """Write one recording as SubRip or WebVTT, with a cue for each segment."""
    ((id, segments),) = predictions.items()
    is_vtt, lag = path.suffix.lower() == ".vtt", player_lag(media.get(id))
    cues: list[str] = []
    for segment in segments:
        start, end = (max(0, round((time + lag) * 1000)) for time in (segment.start, segment.end))
        if start < end:
            times = f"{_timestamp(start)} --> {_timestamp(end)}".replace(".", "." if is_vtt else ",")
            name = " ".join(caption(segment).split())  # A line break in a name would end its cue.
            text = html.escape(name, quote=False) if is_vtt else SUBRIP_MARKUP.sub("\\g<0>\u2060", name)
            cues.append(f"{len(cues) + 1}\n{times}\n{text}\n\n")
    write_text(path, ("WEBVTT\n\n" if is_vtt else "") + "".join(cues))


def _timestamp(milliseconds: int) -> str:
    seconds = milliseconds // 1000
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{milliseconds % 1000:03}"


WRITERS: dict[str, Callable[[Path, Predictions, Mapping[str, Stream]], None]] = {
    ".csv": lambda path, predictions, media: write_predictions(path, predictions),
    ".json": _write_json,
    ".srt": _write_subtitles,
    ".vtt": _write_subtitles,
    ".eaf": elan_writer.write,
    ".boris": boris_writer.write,
}
# The formats that hold any number of recordings in one file. The others' writers get one at a time.
HOLD_MANY = (".csv", ".json", ".boris")
# The writers that are given background. ELAN's writes it as a gap, but needs it to keep an empty tier.
KEEP_BACKGROUND = (".csv", ".json", ".eaf")


def named_for(path: Path, id: str) -> Path:
    """Return where one of several recordings goes, in a format that holds one a file."""
    return path.with_name(f"{path.stem}.{safe_name(id)}{path.suffix}")


def check_suffix(path: Path, *, others: Sequence[str] = ()) -> None:
    """Refuse an output whose suffix is neither a format of labels nor one of the caller's `others`."""
    if path.suffix.lower() not in (accepted := [*WRITERS, *others]):
        raise KinesicError(f"{path}: the suffix picks the format. Use one of {listing(accepted)}.")


def label_files(path: Path, recordings: Iterable[Recording]) -> dict[Path, list[Recording]]:
    """Return the files to write for an output, and the recordings in each. Those of one ELAN file share."""
    suffix, groups = path.suffix.lower(), defaultdict[object, list[Recording]](list)
    for each in recordings:
        groups[suffix in HOLD_MANY or (suffix == ".eaf" and each.eaf) or each.id].append(each)
    if len(groups) == 1:
        return {path: next(iter(groups.values()))}
    files: dict[Path, list[Recording]] = {}
    for own in sorted(groups.values(), key=len):
        shared = named_for(path, own[0].id.partition("#")[0])  # As `import` names the people in a file.
        files[shared if len(own) > 1 and shared not in files else named_for(path, own[0].id)] = own
    return files


def write_labels(
    path: Path,
    predictions: Predictions,
    media: Mapping[str, Stream],
    *,
    recordings: Iterable[Recording] = (),
    classes: Sequence[str] = (),
) -> list[Path]:
    """Write predictions in the format that the suffix names, and return the files written.

    Args:
        media: Each recording's video, whose clock subtitles, ELAN and BORIS go by. Ids may be missing.
        recordings: The manifest's rows. One that has an ELAN file gets a copy of it, with further tiers.
        classes: For the vocabulary of those tiers.
    """
    check_suffix(path)
    suffix, rows = path.suffix.lower(), {each.id: each for each in recordings}
    if suffix not in KEEP_BACKGROUND:
        predictions = {id: [s for s in row if s.label != BACKGROUND] for id, row in predictions.items()}
    files = label_files(path, (rows.get(id) or Recording(id, {}) for id in predictions))
    for file, own in files.items():
        if suffix == ".eaf" and own[0].eaf:
            elan_writer.write_copy(file, own[0].eaf, [(each, predictions[each.id]) for each in own], classes)
        else:
            WRITERS[suffix](file, {each.id: predictions[each.id] for each in own}, media)
    return list(files)

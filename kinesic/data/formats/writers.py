"""Writes predictions in the format that a file's suffix names."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from kinesic.data.files import write_text
from kinesic.data.formats import boris, elan, subtitles
from kinesic.data.formats.annotations import write_predictions
from kinesic.data.names import safe_name
from kinesic.data.types import BACKGROUND, Segment
from kinesic.errors import KinesicError, listing

Predictions = Mapping[str, Sequence[Segment]]
Writer = Callable[[Path, Predictions, Mapping[str, Path]], list[Path]]


def _write_csv(path: Path, predictions: Predictions, media: Mapping[str, Path]) -> list[Path]:
    write_predictions(path, predictions)
    return [path]


def _write_json(path: Path, predictions: Predictions, media: Mapping[str, Path]) -> list[Path]:
    document = {id: [dataclasses.asdict(each) for each in segments] for id, segments in predictions.items()}
    write_text(path, json.dumps(document, ensure_ascii=False, indent=1, default=float) + "\n")
    return [path]


def _gestures(write: Writer) -> Writer:
    """Leave out background, which these formats show as a gap."""
    return lambda path, predictions, media: write(
        path,
        {id: [each for each in row if each.label != BACKGROUND] for id, row in predictions.items()},
        media,
    )


def named_for(path: Path, id: str) -> Path:
    """Return where one of several recordings goes, in a format that holds one a file."""
    return path.with_name(f"{path.stem}.{safe_name(id)}{path.suffix}")


def _file_each(write: Callable[[Path, Sequence[Segment], Path | None], None]) -> Writer:
    """Adapt a format that holds one recording a file."""

    def write_all(path: Path, predictions: Predictions, media: Mapping[str, Path]) -> list[Path]:
        paths = [named_for(path, id) for id in predictions]
        paths = [path] if len(paths) == 1 else paths
        for file, (id, segments) in zip(paths, predictions.items(), strict=True):
            write(file, segments, media.get(id))
        return paths

    return write_all


WRITERS: dict[str, Writer] = {
    ".csv": _write_csv,
    ".json": _write_json,
    ".srt": _gestures(_file_each(subtitles.write_srt)),
    ".vtt": _gestures(_file_each(subtitles.write_vtt)),
    ".eaf": _gestures(_file_each(elan.write)),
    ".boris": _gestures(boris.write),
}
# The formats that hold any number of recordings in one file.
HOLD_MANY = (".csv", ".json", ".boris")


def check_suffix(path: Path, *, others: Sequence[str] = ()) -> None:
    """Refuse an output whose suffix is neither a format of labels nor one of the caller's `others`."""
    if path.suffix.lower() not in (accepted := [*WRITERS, *others]):
        raise KinesicError(f"{path}: the suffix picks the format. Use one of {listing(accepted)}.")


def write_labels(path: Path, predictions: Predictions, media: Mapping[str, Path]) -> list[Path]:
    """Write predictions in the format that the suffix names, and return the files written.

    Subtitles and ELAN files hold one recording, so several go to `<stem>.<safe id><suffix>` beside `path`.

    Args:
        media: Each recording's video, for the formats that link to it. It need not have every id.
    """
    check_suffix(path)
    return WRITERS[path.suffix.lower()](path, predictions, media)

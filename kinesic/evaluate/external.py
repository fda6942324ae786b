"""Pairs another tool's predictions with the truth of a manifest."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

from kinesic.data.formats.annotations import read_predictions
from kinesic.data.runs.records import RecordingResult
from kinesic.data.timeline import Timeline
from kinesic.data.types import BACKGROUND, DEFAULT_RATE, Extent, Manifest, Recording, Segment, Stream
from kinesic.errors import KinesicError, counted, listing, raise_faults
from kinesic.evaluate.statistics import class_names
from kinesic.progress import progress


def external_results(manifest: Manifest, path: Path, folder: Path) -> tuple[list[RecordingResult], list[str]]:
    """Return the outcomes of the predictions at `path`, with media relative to `folder`, and notes."""
    predictions = read_predictions(path)
    recordings, notes = _to_score(manifest, path, list(predictions))
    outcomes, faults, home = [], [], folder.resolve()
    for recording in progress(recordings, "measuring recordings"):
        try:
            outcomes.append(_outcome(manifest, recording, predictions[recording.id], home))
        except KinesicError as error:
            faults.append(str(error))
    raise_faults(f"{path} cannot be scored against {manifest.path}", faults)
    absent = [each.id for each in recordings if not _is_there(each.first_stream)]
    if absent and manifest.task == "segment":
        notes.append(
            f"The media of {listing(absent, limit=3)} are absent, so each is scored to its last annotation, "
            f"at its stream's rate column or else {DEFAULT_RATE:g} frames a second."
        )
    if manifest.task == "classify":
        notes.append("The table ranks one class for each clip, so top-5 equals accuracy.")
    true = class_names(outcome.truth for outcome in outcomes) | {BACKGROUND}
    if strange := sorted(class_names(outcome.predicted for outcome in outcomes) - true):
        notes.append(f"Predicted, but never in the truth: {listing(map(repr, strange))}.")
    return outcomes, notes


def _to_score(manifest: Manifest, path: Path, predicted: Sequence[str]) -> tuple[list[Recording], list[str]]:
    """Return the labelled test recordings, or with no split those that are predicted, and who is left out."""
    recordings, ids = manifest.recordings, set(predicted)
    known = {recording.id for recording in recordings}
    split = any(recording.split for recording in recordings)
    wanted = [each for each in recordings if (each.split == "test" if split else each.id in ids)]
    chosen = [recording for recording in wanted if recording.labelled]
    faults = []
    if strange := [id for id in predicted if id not in known]:
        faults.append(
            f"the manifest has no {listing(strange)}. Its ids are {listing(sorted(known), limit=3)}"
        )
    if lacking := [recording.id for recording in chosen if recording.id not in ids]:
        faults.append(
            f"these test recordings are not predicted: {listing(lacking, limit=200)}. "
            "One with no gesture needs a row labelled background"
        )
    if not chosen and not faults:
        faults.append(f"no {'test' if split else 'predicted'} recording has a label or annotations")
    raise_faults(f"{path} does not fit {manifest.path}", faults)
    reasons = {
        "not in the test split" if split else "not predicted": len(recordings) - len(wanted),
        "not labelled": len(wanted) - len(chosen),
    }
    return chosen, [f"Left out as {why}: {counted(n, 'recording')}." for why, n in reasons.items() if n]


def _outcome(
    manifest: Manifest, recording: Recording, predicted: Sequence[Segment], folder: Path
) -> RecordingResult:
    stream, last = recording.first_stream, predicted[-1].end
    if manifest.task == "classify":
        if len(predicted) > 1:
            raise KinesicError(f"{recording.id} is a clip, so it takes one row, not {len(predicted)}")
        # No clip's score depends on its length, so none is decoded.
        end = last if stream.start < last < math.inf else stream.start + 1
        timeline = Timeline(Extent(stream.start, stream.end or end, stream.rate or DEFAULT_RATE))
    elif last == math.inf:
        raise KinesicError(f"{recording.id} is scored by segments, so its rows need a start and an end")
    elif _is_there(stream):
        timeline = Timeline.of_source(stream)
        if stream.end is None and last > 1.5 * (end := timeline.extent.end) + 1:
            raise KinesicError(
                f"{recording.id} ends at {end:.2f} s, but is predicted up to {last:g}. Give seconds"
            )
    else:
        timeline = Timeline.of_annotations(recording, otherwise=last)
    pictures = (each.path for name, each in recording.streams.items() if manifest.streams[name] == "pictures")
    media = next((os.path.relpath(path.resolve(), folder) for path in pictures), None)
    extent, truth = timeline.extent, timeline.truth(recording)
    return RecordingResult(recording.id, recording.subject, extent, truth, tuple(predicted), media=media)


def _is_there(stream: Stream) -> bool:
    return stream.path != Path() and stream.path.exists()

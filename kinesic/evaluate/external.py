"""Pairs another tool's predictions with the truth of a manifest."""

import math
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from kinesic.data.formats.annotations import read_predictions
from kinesic.data.provenance import proposal_notes, proposed_ids
from kinesic.data.runs.records import RecordingResult
from kinesic.data.timeline import Timeline
from kinesic.data.types import BACKGROUND, DEFAULT_RATE, Extent, Manifest, Recording, Segment, Stream
from kinesic.errors import KinesicError, counted, listing, raise_faults
from kinesic.evaluate.metrics import class_names
from kinesic.progress import progress


def external_results(manifest: Manifest, path: Path, folder: Path) -> tuple[list[RecordingResult], list[str]]:
    """Return the results of the predictions at `path`, with media relative to `folder`, and notes."""
    predictions = read_predictions(path)
    recordings, notes = _to_score(manifest, path, predictions)
    results, faults, folder = [], [], folder.resolve()
    for recording in progress(recordings, "measuring recordings"):
        try:
            results.append(_result(manifest, recording, predictions[recording.id], folder))
        except KinesicError as error:
            faults.append(str(error))
    raise_faults(f"{path} cannot be scored against {manifest.path}", faults)
    if manifest.task == "classify":
        notes.append("The table ranks one class for each clip, so top-5 equals accuracy.")
    elif absent := [each.id for each in recordings if not source_exists(each.first_stream)]:
        notes.append(
            f"The media of {listing(absent, limit=3)} are absent, so each is scored to its last annotation, "
            f"at its stream's rate column or else {DEFAULT_RATE:g} frames a second."
        )
    true = class_names(result.truth for result in results) | {BACKGROUND}
    if never_true := sorted(class_names(result.predicted for result in results) - true):
        notes.append(f"Predicted, but never in the truth: {listing(map(repr, never_true))}.")
    return results, notes


def _to_score(manifest: Manifest, path: Path, ids: Collection[str]) -> tuple[list[Recording], list[str]]:
    """Return the labelled recordings to score, and notes on the others.

    They are those of the test split, or all the predicted `ids` if the manifest has no split.
    """
    recordings = manifest.recordings
    known = {recording.id for recording in recordings}
    split = any(recording.split for recording in recordings)
    wanted = [each for each in recordings if (each.split == "test" if split else each.id in ids)]
    chosen = [recording for recording in wanted if recording.labelled]
    faults, notes = [], []
    if extra := [id for id in ids if id not in known]:
        faults.append(f"the manifest has no {listing(extra)}. Its ids are {listing(sorted(known), limit=3)}")
    if lacking := [recording.id for recording in chosen if recording.id not in ids]:
        fix = "One with no gesture needs a row labelled background"
        faults.append(f"these test recordings are not predicted: {listing(lacking, limit=200)}. {fix}")
    if not chosen and not faults:
        faults.append(f"no {'test' if split else 'predicted'} recording has a label or annotations")
    raise_faults(f"{path} does not fit {manifest.path}", faults)
    if unwanted := len(recordings) - len(wanted):
        reason = "not in the test split" if split else "not predicted"
        notes.append(f"Left out as {reason}: {counted(unwanted, 'recording')}.")
    if unlabelled := len(wanted) - len(chosen):
        notes.append(f"Left out as not labelled: {counted(unlabelled, 'recording')}.")
    return chosen, notes + proposal_notes(proposed_ids(chosen), ids)


def _result(
    manifest: Manifest, recording: Recording, predicted: Sequence[Segment], folder: Path
) -> RecordingResult:
    id, stream, last = recording.id, recording.first_stream, predicted[-1].end
    if manifest.task == "classify":
        if len(predicted) > 1:
            raise KinesicError(f"{id} is a clip, so it takes one row, not {len(predicted)}")
        timeline = clip_timeline(stream)
    elif last == math.inf:
        raise KinesicError(f"{id} is scored by segments, so its rows need a start and an end")
    elif source_exists(stream):
        timeline = Timeline.of_source(stream)
        check_seconds(recording, timeline.extent, predicted)
    else:
        timeline = Timeline.of_annotations(recording, otherwise=last)
    video = next(
        (each for name, each in recording.streams.items() if manifest.streams[name] == "pictures"), None
    )
    extent, truth = timeline.extent, timeline.truth(recording)
    return with_media(RecordingResult(id, recording.subject, extent, truth, tuple(predicted)), video, folder)


def clip_timeline(stream: Stream) -> Timeline:
    """Time a clip without decoding it, as no score depends on its length. With no `end`, it is endless."""
    return Timeline(Extent(stream.start, stream.end or math.inf, stream.rate or DEFAULT_RATE))


def with_media(result: RecordingResult, video: Stream | None, folder: Path) -> RecordingResult:
    """Name a result's video, relative to `folder`."""
    if video is None:
        return result
    media = os.path.relpath(video.path.resolve(), folder)
    return replace(result, media=media, media_rate=video.rate, media_offset=video.offset)


def check_seconds(recording: Recording, extent: Extent, predicted: Sequence[Segment]) -> None:
    """Refuse predictions that run so far past the end that they must count something else."""
    id, last = recording.id, max((each.end for each in predicted), default=0)
    if recording.first_stream.end is None and math.inf > last > 1.5 * extent.end + 1:
        raise KinesicError(f"{id} ends at {extent.end:.2f} s, but is predicted up to {last:g}. Give seconds")


def source_exists(stream: Stream) -> bool:
    """Tell whether a stream's file or folder is on this machine."""
    return stream.path != Path() and stream.path.exists()

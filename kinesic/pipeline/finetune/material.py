"""Gets a syllabus ready to be taught: decodes its frames, times its labels and opens its run."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kinesic.data.fingerprints import fingerprints
from kinesic.data.runs.records import (
    Run,
    started_run,
    unfinished_folds,
)
from kinesic.data.timeline import Timeline
from kinesic.data.types import UNLABELLED, Recording
from kinesic.errors import Failure, KinesicError, raise_faults
from kinesic.extract.engine import Engine
from kinesic.pipeline.finetune.frame_cache import cached_footage, checked_pairs, frames_allowed
from kinesic.pipeline.finetune.plan import Syllabus
from kinesic.train.examples import Example
from kinesic.train.folder import check_settings, data_digest, open_run
from kinesic.train.leakage import refuse_leaks
from kinesic.train.pixels.classifier import LabelledFrames
from kinesic.train.pixels.dataset import CachedFrames, Sample

# By recording id, then by column.
Digests = dict[str, dict[str, str | None]]


@dataclass(frozen=True)
class Material:
    """An opened run, and its readable recordings: `takes` to classify, or `pairs` for pix2pix."""

    run: Run
    digests: Digests
    failures: tuple[Failure, ...] = ()
    takes: dict[str, LabelledFrames] = dataclasses.field(default_factory=dict)
    pairs: dict[str, list[Sample]] = dataclasses.field(default_factory=dict)


def prepare(syllabus: Syllabus, folder: Path, cache: Path, overwrite: bool) -> Material:
    """Decode the frames and open the run, unless it is already finished on the same data."""
    recordings, recipe, config = syllabus.recordings, syllabus.recipe, syllabus.config
    if not overwrite:
        check_settings(folder, syllabus.settings_record())
    found = iter(fingerprints([stream for each in recordings for stream in each.streams.values()]))
    digests = {each.id: {column: next(found) for column in each.streams} for each in recordings}
    run = Run(
        "pixels",
        syllabus.manifest.task or "classify",
        (),
        {recipe.stream: recipe},
        {},
        tuple(split.among(digests) for split in syllabus.splits),
        syllabus.settings_record(),
        data_digest(
            (r.id, r.subject, r.label, r.segments, r.camera, r.notes.get("role"), digests[r.id])
            for r in recordings
        ),
    )
    refuse_leaks(
        run.recipes, {r.id: (r.subject, list(digests[r.id].values())) for r in recordings}, run.splits
    )
    if not overwrite and (before := started_run(folder)):
        same = dataclasses.replace(before, classes=(), config=run.config) == run
        if same and not unfinished_folds(folder, run):
            return Material(before, digests)

    most = frames_allowed(config.finetune, len(recordings) * len(syllabus.columns), recipe.size or 0)
    footage, failures = [], []
    for column, view in zip(syllabus.columns, (recipe.view, "colour"), strict=False):
        streams = {each.id: (each.streams[column], digests[each.id][column]) for each in recordings}
        shown = dataclasses.replace(recipe, stream=column, view=view)
        frames, failed = cached_footage(cache, streams, shown, most, Engine(config.extract))
        footage.append(frames)
        failures += failed
    readable = {each.id: each for each in recordings if all(each.id in frames for frames in footage)}
    run = dataclasses.replace(run, splits=tuple(split.among(readable) for split in run.splits))
    if not all(split.train for split in run.splits):
        raise_faults("No training recording can be read", [str(failure) for failure in failures])
        raise KinesicError(f"No training recording has {recipe.stream}.")
    if config.finetune.kind == "pix2pix":
        pairs = checked_pairs(list(readable.values()), syllabus.columns, footage)
        material = Material(run, digests, tuple(failures), pairs=pairs)
    else:
        takes = _takes(list(readable.values()), recipe.stream, footage[0], digests, folder)
        taught = {id for split in run.splits for id in split.train + split.val}
        classes = {label for id in taught for label in takes[id].labels()} - {UNLABELLED}
        if len(classes) < 2:
            raise KinesicError(
                "The training frames have fewer than two classes, so there is nothing to learn."
            )
        run = dataclasses.replace(run, classes=tuple(sorted(classes)))
        material = Material(run, digests, tuple(failures), takes=takes)
    open_run(folder, run, overwrite=overwrite)
    return material


def _takes(
    recordings: Sequence[Recording],
    column: str,
    footage: dict[str, CachedFrames],
    digests: Digests,
    run: Path,
) -> dict[str, LabelledFrames]:
    takes, faults, home = {}, [], run.resolve()
    for each in recordings:
        own = footage[each.id]
        try:
            timeline = Timeline.of_rows(each, column, own.extent, own.frames, own.times)
            extent, truth = timeline.extent, timeline.truth(each)
        except KinesicError as error:
            faults.append(str(error))
            continue
        sources, media = (digests[each.id][column] or "",), os.path.relpath(each.streams[column].path, home)
        takes[each.id] = LabelledFrames(
            Example(each.id, each.subject, extent, truth, (column,), sources, media), own
        )
    raise_faults("The labels do not fit the recordings", faults)
    return takes

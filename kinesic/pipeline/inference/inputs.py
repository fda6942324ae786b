"""Matches new inputs to the streams that a run was trained on."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from kinesic.data.manifest.columns import manifest_table
from kinesic.data.manifest.reader import is_manifest_table, read_manifest
from kinesic.data.runs.records import Run
from kinesic.data.signals.probe import is_newly_timed, lacks_times
from kinesic.data.types import DEFAULT_RATE, Manifest, Recording, Stream, StreamKind
from kinesic.data.video.probe import lacks_rate
from kinesic.errors import KinesicError, listing
from kinesic.evaluate.tiers import check_tiers
from kinesic.pipeline.unlabelled import needing_labels

log = logging.getLogger(__name__)

RateOf = Callable[[str], float | None]


def columns_of(run: Run) -> dict[str, StreamKind]:
    """Return the kind of each stream that a run reads."""
    return {each.stream: "signal" if each.is_signal else "pictures" for each in run.recipes.values()}


def videos_of(manifest: Manifest, recording: Recording) -> dict[str, Stream]:
    """Return a row's videos by column, the best to show first: in column order, but with depth last."""
    columns = [column for column in recording.streams if manifest.streams[column] == "pictures"]
    return {column: recording.streams[column] for column in sorted(columns, key=lambda name: "depth" in name)}


def bare_column(run: Run, kind: StreamKind) -> str:
    """Return the stream that a file stands for when no manifest names its column."""
    columns = [column for column, own in columns_of(run).items() if own == kind]
    if not columns:
        what = "signal" if kind == "signal" else "video"
        raise KinesicError(f"The run was trained on no {what}: it reads {listing(columns_of(run))}.")
    if kind == "signal" and len(columns) > 1:
        raise KinesicError(f"A signal could be any of {listing(columns)}. Name its column in a manifest.")
    depths = {recipe.stream for recipe in run.recipes.values() if recipe.view == "depth"}
    return min(columns, key=lambda column: column in depths or "depth" in column)


def read_inputs(
    run: Run,
    inputs: Sequence[str | Path],
    *,
    rate: float | None,
    trained_rate: RateOf,
    sources: bool = True,
    unlabelled: bool = False,
    features: Path | None = None,
) -> Manifest:
    """Read inputs as recordings whose streams have the run's names, and say which streams are missing.

    Args:
        rate: Samples per second of bare inputs that carry no clock.
        trained_rate: Returns the rate that a stream had in training, if the run records it.
        sources: Whether the files of the streams must exist.
        unlabelled: Read the labels, and keep only the recordings that lack some.
        features: A folder of stores, which tell how long the recordings are.
    """
    manifest, wanted = read_manifest(*inputs, sources=sources, labels=unlabelled), columns_of(run)
    if unlabelled:
        if manifest.task:
            check_tiers("the run", run.tiers, manifest.tiers, fix=f"Train again on {manifest.path}")
        manifest = dataclasses.replace(manifest, recordings=needing_labels(manifest, features))
        if not manifest.recordings:
            raise KinesicError(f"All of {manifest.path} is labelled. To predict it, leave --unlabelled out.")
    if not is_manifest_table(manifest.path) and len(manifest.streams) == 1:
        manifest = _renamed(manifest, run, rate, trained_rate)
    elif rate:
        raise KinesicError(f"--rate is for bare files. In {manifest.path}, use a <stream>_rate column.")
    _check_columns(manifest, wanted)
    first = next(iter(wanted))
    if run.revision == 1 and run.task == "classify" and trained_rate(first) == DEFAULT_RATE:
        recordings = tuple(_at_default_rate(each, first) for each in manifest.recordings)
        manifest = dataclasses.replace(manifest, recordings=recordings)
    return manifest


def _check_columns(manifest: Manifest, wanted: dict[str, StreamKind]) -> None:
    """Refuse columns that do not suit the run, and warn of the streams that some recordings lack."""
    shared = [column for column in wanted if column in manifest.streams]
    if manifest.streams and not shared:
        raise KinesicError(
            f"The run reads {listing(wanted)}, but the streams of {manifest.path} are "
            f"{listing(manifest.streams)}. Rename its columns to match."
        )
    for column in shared:
        if manifest.streams[column] != wanted[column]:
            raise KinesicError(
                f"{manifest.path}: {column} holds {manifest.streams[column]}, "
                f"but the run was trained on {wanted[column]} there."
            )
    usable = [each for each in manifest.recordings if each.streams.keys() & wanted.keys()]
    for column in wanted:
        if ids := [each.id for each in usable if column not in each.streams]:
            log.warning("The run also reads %s, which is missing from %s.", column, listing(ids, limit=3))


def _renamed(manifest: Manifest, run: Run, rate: float | None, trained_rate: RateOf) -> Manifest:
    """Put bare files in the run's column, and give a rate to those that have no clock."""
    ((name, kind),) = manifest.streams.items()
    column = bare_column(run, kind)
    clockless = {each.id for each in manifest.recordings if _clockless(each.streams[name], kind)}
    if clockless and not rate:
        trained = trained_rate(column)
        if kind == "signal" and not trained:
            raise KinesicError(f"{listing(sorted(clockless), limit=3)}: the rate is unknown. Add --rate N.")
        assumed = trained or DEFAULT_RATE
        log.info("Inputs without a clock are read at %g a second. If that is wrong, add --rate N.", assumed)
        rate = None if assumed == DEFAULT_RATE else assumed  # A stated rate is part of a fingerprint.
    recordings = (
        dataclasses.replace(
            each, streams={column: Stream(each.streams[name].path, rate if each.id in clockless else None)}
        )
        for each in manifest.recordings
    )
    return dataclasses.replace(manifest, recordings=tuple(recordings), streams={column: kind})


def _at_default_rate(recording: Recording, column: str) -> Recording:
    """Read a table at the default rate if 1.0 did so, because it did not recognise the table's clock."""
    stream = recording.streams.get(column)
    if not stream or stream.rate or not is_newly_timed(stream.path):
        return recording
    stream = dataclasses.replace(stream, rate=DEFAULT_RATE)
    return dataclasses.replace(recording, streams=recording.streams | {column: stream})


def _clockless(stream: Stream, kind: StreamKind) -> bool:
    return lacks_times(stream.path) if kind == "signal" else lacks_rate(stream.path)


def input_files(manifest: Manifest) -> Iterator[Path]:
    """Yield the files that a manifest names, with the annotations even if they were not read."""
    yield manifest.path
    yield from (each.eaf for each in manifest.recordings if each.eaf)
    for path in (stream.path for each in manifest.recordings for stream in each.streams.values()):
        yield from path.iterdir() if path.is_dir() else [path]
    table = manifest_table(manifest.path) if is_manifest_table(manifest.path) else None
    if table and "annotations" in table.header:
        yield from (manifest.path.parent / cell.replace("\\", "/") for cell in table.column("annotations"))

"""Labelled recordings and their stores, checked against each other."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kinesic.data.fingerprints import fingerprint_of, fingerprints_by_stream
from kinesic.data.manifest.lengths import AGREEING_RATIO, Length, mistyped, typed_lengths
from kinesic.data.runs.records import RecordingResult
from kinesic.data.store import Store
from kinesic.data.tiers import of_tier
from kinesic.data.timeline import Timeline
from kinesic.data.types import (
    BACKGROUND,
    UNLABELLED,
    Extent,
    Manifest,
    Recording,
    RecordingLabels,
    Segment,
    Stream,
)
from kinesic.errors import KinesicError, command, listing, raise_faults

log = logging.getLogger(__name__)

NO_LABELLED_TIME = "The training recordings have no labelled time: all of it is marked `?`."


@dataclass(frozen=True, slots=True)
class Example:
    """One labelled recording.

    Attributes:
        extent: That of its first stream, on whose frames it is scored, extended to cover any later labels.
        modalities: The stores that have it.
        media: Its first video, relative to the run.
        video: That video's stream.
    """

    id: str
    subject: str | None
    extent: Extent
    truth: tuple[Segment, ...]
    modalities: tuple[str, ...]
    fingerprints: tuple[str, ...]
    media: str | None
    video: Stream | None = None

    def sources(self, stores: Mapping[str, Store]) -> dict[str, Store]:
        """Return the stores that have this recording."""
        return {name: stores[name] for name in self.modalities}

    def result(self, labels: RecordingLabels) -> RecordingResult:
        """Pair the truth with a prediction."""
        truth = self.id, self.subject, self.extent, self.truth
        clock = (self.video.rate, self.video.offset) if self.video else (None, None)
        return RecordingResult(*truth, *labels, self.media, self.fingerprints, *clock)


def examples_of(manifest: Manifest, stores: dict[str, Store], run: Path) -> dict[str, Example]:
    """Return the labelled recordings, after listing any whose features are missing, stale or damaged."""
    recordings = [recording for recording in manifest.recordings if recording.labelled]
    _check_stores(manifest, recordings, stores)
    examples, faults, lengths, home = {}, [], list[Length](), run.resolve()
    for recording in recordings:
        if not (held := _stores_of(recording, manifest, stores)):
            log.warning("Left out, having none of the modalities: %s.", recording.id)
            continue
        own = list(typed_lengths(recording, {s.recipe.stream: s.extent(recording.id) for s in held.values()}))
        try:
            timeline = Timeline.of_stores(recording, [*held.values()], next(iter(manifest.streams), None))
            extent, truth = timeline.extent, timeline.truth(recording)
        except KinesicError as error:
            faults.append(str(error))
            lengths += own
            continue
        # Annotations that go on after the shorter stream has ended show that the longer one is right.
        labelled = max((each.end for each in truth if each.label != UNLABELLED), default=0) - extent.start
        lengths += [each for each in own if recording.label or labelled < AGREEING_RATIO * each.seconds]
        videos = [each for name, each in recording.streams.items() if manifest.streams[name] == "pictures"]
        id, media = recording.id, os.path.relpath(videos[0].path, home) if videos else None
        digests = tuple(dict.fromkeys(store.fingerprint(id) for store in held.values()))
        examples[id] = Example(id, recording.subject, extent, truth, tuple(held), digests, media, *videos[:1])
    raise_faults(
        "Streams differ in length as if a rate were mistyped",
        [f"{each.recording.where or each.recording.id}: {each}" for each in mistyped(lengths)],
    )
    raise_faults("The labels do not fit the recordings", faults)
    if not examples:
        raise KinesicError(f"No labelled recording of {manifest.path} is in the stores {listing(stores)}.")
    return examples


def unlabelled_examples(manifest: Manifest, stores: Mapping[str, Store]) -> dict[str, Example]:
    """Return the rows that have no labels, and whose features are intact and up to date."""
    rows = [each for each in manifest.recordings if not each.labelled]
    digests = fingerprints_by_stream(rows, next(iter(stores.values())).path.parent)
    faults = (ids for store in stores.values() for ids in store_faults(store, rows, digests).values())
    unusable, examples = set[str]().union(*faults), {}
    for row in rows:
        if row.id not in unusable and (held := _stores_of(row, manifest, stores)):
            extent = next(iter(held.values())).extent(row.id)
            own = tuple(dict.fromkeys(store.fingerprint(row.id) for store in held.values()))
            examples[row.id] = Example(row.id, row.subject, extent, (), tuple(held), own, None)
    return examples


def _stores_of(recording: Recording, manifest: Manifest, stores: Mapping[str, Store]) -> dict[str, Store]:
    """Return the stores that hold a recording, except those of a column that its row leaves empty."""
    return {
        name: store
        for name, store in stores.items()
        if recording.id in store
        and (store.recipe.stream in recording.streams or store.recipe.stream not in manifest.streams)
    }


def examples_by_tier(examples: dict[str, Example], tiers: Sequence[str]) -> dict[str, dict[str, Example]]:
    """Return the examples with each tier's own labels. With no tiers, the only key is ""."""

    def narrowed(each: Example, tier: str) -> Example:
        # Each of several tiers has its run one folder further down.
        media = str(Path("..", each.media)) if each.media and len(tiers) > 1 else each.media
        return replace(each, truth=of_tier(each.truth, tier), media=media)

    by_tier = {tier: {id: narrowed(each, tier) for id, each in examples.items()} for tier in tiers}
    return by_tier or {"": examples}


def classes_of(examples: Sequence[Example], tier: str, *, background: bool) -> tuple[str, ...]:
    """Return the labelled classes, and background too if any frame is left without a segment."""
    names = {segment.label for example in examples for segment in example.truth} - {UNLABELLED}
    gaps = (each.extent.duration - sum(part.end - part.start for part in each.truth) for each in examples)
    if background and any(gap * each.extent.rate > 0.5 for gap, each in zip(gaps, examples, strict=True)):
        names.add(BACKGROUND)
    if not names:
        raise KinesicError(f"The tier {tier!r}: {NO_LABELLED_TIME}" if tier else NO_LABELLED_TIME)
    return tuple(sorted(names))


def _check_stores(manifest: Manifest, recordings: list[Recording], stores: dict[str, Store]) -> None:
    folder, faults = next(iter(stores.values())).path.parent, []
    digests = fingerprints_by_stream(recordings, folder)
    for store in stores.values():
        for fault, ids in store_faults(store, recordings, digests).items():
            faults += [f"{store.path} {fault}: {listing(ids)}"] if ids else []
    fix = command("extract", manifest.path, "-o", folder)
    raise_faults(f"The features are not ready. Run `{fix}`, with the options that made them", faults)


def store_faults(
    store: Store, recordings: Sequence[Recording], digests: Mapping[Stream, str | None]
) -> dict[str, list[str]]:
    """Return the ids that a store cannot serve, by what is wrong, given each stream's fingerprint."""
    column = store.recipe.stream
    due = {each.id: digests[each.streams[column]] for each in recordings if column in each.streams}
    held = [each for each in recordings if each.id in store]
    stale = [each.id for each in held if due.get(each.id) not in (None, store.fingerprint(each.id))]
    recut = [each.id for each in held if not due.get(each.id) and cut_otherwise(each, store)]
    behind = [e.id for e in held if column in e.streams and store.is_left_behind(e.id, e.streams[column])]
    return {
        "lacks": [id for id in due if id not in store],
        "is older than the source of": stale,
        "was made with another start, end, rate or offset for": recut,
        "has an earlier release's reading of": behind,
        "is damaged in": store.damaged([each.id for each in held]),
    }


def cut_otherwise(recording: Recording, store: Store) -> bool:
    """Tell, without the source, whether a row's range or rate is not the one that was extracted."""
    id, stream = recording.id, recording.streams.get(store.recipe.stream)
    if stream and store.content(id):
        return not store.fingerprint(id).startswith(fingerprint_of(store.content(id), stream))
    if not (stream or recording.span):
        return False
    # An `end` beyond the stored one proves nothing, as the source may have stopped sooner.
    extent, (start, end) = store.extent(id), recording.span or (0.0, None)
    start = max(start, stream.start) if stream else start
    return max(abs(extent.start - start), extent.end - (end or extent.end)) > 1.5 / extent.rate

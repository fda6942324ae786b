"""Turns another tool's data set into a manifest."""

import inspect
import logging
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kinesic.data.datasets.readers import READERS
from kinesic.data.formats.overlaps import without_overlaps
from kinesic.data.manifest.reader import read_manifest, write_manifest
from kinesic.data.outputs import Outputs, refuse_inputs
from kinesic.data.types import BACKGROUND, UNLABELLED, Recording
from kinesic.errors import KinesicError, listing, raise_faults, unknown
from kinesic.evaluate.text_table import text_table
from kinesic.pipeline.tools.import_checks import cut_to_videos, read_back, with_subjects

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Imported:
    """What `import_` wrote.

    Attributes:
        manifest: The path of the manifest.
        recordings: The number of recordings in it.
        classes: The names of the classes.
        subjects: The number of subjects.
        splits: The number of recordings in each split.
        missing: The ids that were left out because their media was not found.
        tiers: The names of the tiers, if the annotations have any.
        unfit: A message for each recording that was left out because its labels run well past its video.
    """

    manifest: Path
    recordings: int
    classes: tuple[str, ...]
    subjects: int
    splits: dict[str, int]
    missing: tuple[str, ...]
    tiers: tuple[str, ...] = ()
    unfit: tuple[str, ...] = ()

    def __str__(self) -> str:
        counts = {"recordings": self.recordings, "classes": len(self.classes), "subjects": self.subjects}
        rows = [(name, count) for name, count in (counts | self.splits).items() if count]
        lines = [f"Wrote {self.manifest}", *(f"  {line}" for line in text_table(["", ""], rows))]
        if self.tiers:
            lines.append(f"Tiers: {listing(self.tiers)}")
        if self.missing:
            lines.append(f"Left out, as their media was not found: {listing(self.missing, limit=200)}")
        return "\n".join([*lines, *(f"Left out: {fault}." for fault in self.unfit)])


def import_(
    format: str,
    path: str | Path,
    output: str | Path,
    *,
    classes: str | Collection[str] | None = None,
    rate: float | None = None,
    split: int | None = None,
    tier: str | Sequence[str] | None = None,
    person: Mapping[str, int | str] | None = None,
    subject: str | None = None,
    modifiers: bool = False,
    point_seconds: float | None = None,
    unnamed: str | None = None,
    overwrite: bool = False,
) -> Imported:
    """Write a manifest for an ELAN corpus, a BORIS project or a public data set.

    This is the command `kinesic import`. The name has an underscore because `import` is a Python keyword.

    Args:
        format: `elan`, `boris`, `folders`, `mstcn`, or the name of a public data set, such as `jigsaws`.
        path: The file or folder to read.
        output: The manifest to write, a `.csv` file.
        classes: Keep only these classes. Other clips are left out, and other segments become background.
        rate: For `mstcn`, the number of feature rows per second.
        split: The number of the published split, for `mstcn`, `gtea`, `50salads`, `breakfast` or `jigsaws`.
        tier: For `elan`, the tiers to read. Give each as `NAME`, or as `NAME=NEW` to rename it.
        person: For `elan`, where each participant is, by name: a number counted from the left, a crop, or a
            linked video such as `video2`.
        subject: For `boris`, the subject whose events to read.
        modifiers: For `boris`, make a behaviour's modifiers part of its class.
        point_seconds: For `boris`, the duration to give each point event.
        unnamed: The subject to give to recordings that name none.
        overwrite: Replace files that this function did not write, or that have been edited since.

    Returns:
        What the manifest holds, and which recordings were left out.

    Raises:
        KinesicError: If no recording is found, or the format does not take one of the options.
    """
    path, output = Path(path), Path(output)
    classes = [classes] if isinstance(classes, str) else classes
    if format not in READERS:
        raise unknown("format", format, READERS)
    if output.suffix.lower() != ".csv" or output.is_dir():
        raise KinesicError(f"{output}: a manifest is a .csv file. Give one, such as -o data_manifest.csv.")
    if rate is not None and not 0 < rate < math.inf:
        raise KinesicError(f"The rate is {rate}. Give the rows per second, above 0.")
    if point_seconds is not None and not 0 < point_seconds < math.inf:
        raise KinesicError(f"--point-seconds is {point_seconds}. Give a length above 0.")
    accepted = inspect.signature(READERS[format]).parameters
    given = {"rate": rate, "split": split, "tier": tier or None, "person": person or None, "subject": subject}
    given |= {"modifiers": modifiers or None, "point_seconds": point_seconds}
    options: dict[str, object] = {name: value for name, value in given.items() if value is not None}
    if unused := [f"--{name}".replace("_", "-") for name in options if name not in accepted]:
        raise KinesicError(f"The format {format} does not take {listing(unused)}.")
    if "copies" in accepted:
        options["copies"] = output.parent.resolve() / f"{output.stem}_files"
    if "classes" in accepted:
        options["classes"] = classes

    refuse_inputs([output], [path])
    with Outputs("import", output, overwrite=overwrite).writing():
        listed = READERS[format](path, **options)
        listed = _only(listed, set(classes)) if classes and "classes" not in accepted else listed
        recordings = [each for each in listed if each.streams]
        missing = tuple(each.id for each in listed if not each.streams)
        if not recordings:
            ids = listing(missing, limit=5)
            cause = f"No media was found for {ids}" if missing else "No recording was found"
            raise KinesicError(f"{cause} in {path}. For {format}, see docs/datasets.md or docs/formats.md.")
        recordings, unfit = cut_to_videos(without_overlaps(recordings))
        raise_faults(f"{path} cannot be imported", [] if recordings else unfit)
        recordings = with_subjects(path, recordings, unnamed)
        recordings = recordings if format == "folders" else _with_test_split(recordings)
        recordings = _with_added_columns(recordings, output)
        write_manifest(output, recordings)
        read_back(output, path, recordings)
    counts = Counter(each.split for each in recordings)
    splits: dict[str, int] = {name: counts[name] for name in ("train", "val", "test") if counts[name]}
    subjects = {each.subject for each in recordings if each.subject}
    names = tuple(sorted(_classes(recordings)))
    tiers = sorted({part.tier for each in recordings for part in each.segments or ()} - {""})
    return Imported(
        output, len(recordings), names, len(subjects), splits, missing, tuple(tiers), tuple(unfit)
    )


def _with_added_columns(recordings: list[Recording], manifest: Path) -> list[Recording]:
    """Keep the notes, subjects and splits that were typed into an earlier import, where this one has none."""
    try:
        rows = read_manifest(manifest, sources=False, labels=False).recordings
    except KinesicError:
        return recordings
    earlier = {each.id: each for each in rows}
    pairs = [(each, earlier.get(each.id, each)) for each in recordings]
    # A subject in some rows only would be refused, so that column is kept only if it is full.
    lacking = [name for name in ("subject", "split") if not any(getattr(each, name) for each in recordings)]
    kept = [name for name in lacking if name == "split" or all(getattr(old, name) for _, old in pairs)]
    return [
        replace(new, notes=old.notes | new.notes, **{name: getattr(old, name) for name in kept})
        for new, old in pairs
    ]


def _classes(recordings: list[Recording]) -> set[str]:
    names = {segment.label for each in recordings for segment in each.segments or ()}
    return (names | {each.label for each in recordings if each.label}) - {BACKGROUND, UNLABELLED}


def _only(recordings: list[Recording], wanted: set[str]) -> list[Recording]:
    known = _classes(recordings)
    if absent := sorted(wanted - known):
        raise unknown("class", absent[0], sorted(known))
    kept = wanted | {UNLABELLED, BACKGROUND}
    return [
        replace(each, segments=each.segments and tuple(part for part in each.segments if part.label in kept))
        for each in recordings
        if each.label is None or each.label in wanted
    ]


def _with_test_split(recordings: list[Recording]) -> list[Recording]:
    """Make the validation set the test set if there is none, as papers do where test labels are withheld."""
    splits = {each.split for each in recordings}
    if "test" in splits or "val" not in splits:
        return recordings
    log.info("There are no labelled test recordings, so the validation set is the test split.")
    return [replace(each, split="test") if each.split == "val" else each for each in recordings]

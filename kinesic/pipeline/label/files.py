"""Reads the page's labels from annotation files, and writes them back as ordinary ones."""

import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kinesic.data.formats.annotations import HEADERS
from kinesic.data.gaps import MIN_SECONDS
from kinesic.data.names import safe_name
from kinesic.data.tables.sheets import TABLE_SUFFIXES
from kinesic.data.tables.table import Table, read_table, write_table
from kinesic.data.timeline import Timeline
from kinesic.data.types import BACKGROUND, LABEL_SOURCE, PROPOSAL, UNLABELLED, Recording
from kinesic.pipeline.label.labels import DIGITS, Interval, Labels

OWN_COLUMNS = {*HEADERS["seconds"], *HEADERS["frames"], "tier"}


def read_labels(recording: Recording, timeline: Timeline, tiers: Sequence[str]) -> Labels:
    """Return a recording's labels just as training would take them, with its file's other columns."""
    extent, truth = timeline.extent, timeline.truth(recording)
    if recording.segments is None:
        cells = ((LABEL_SOURCE, PROPOSAL),) * recording.proposed
        whole = (Interval(extent.start, extent.end, truth[0].label, tier, cells) for tier in tiers)
        return Labels.of(extent, tiers, whole)
    rows = dict(table.records()) if (table := _table(recording)) else {}
    starts = np.array([each.start for each in recording.segments], float)
    starts = (timeline.seconds(starts) if recording.unit == "frames" else starts).clip(min=extent.start)
    others = {
        (each.tier, round(start, DIGITS)): tuple(
            sorted(cell for cell in rows.get(line, {}).items() if cell[1] and cell[0] not in OWN_COLUMNS)
        )
        for each, start, line in zip(
            recording.segments, starts.tolist(), recording.segment_lines, strict=True
        )
    }
    intervals = (
        Interval(s.start, s.end, s.label, s.tier, others.get((s.tier, round(s.start, DIGITS)), ()))
        for s in truth
    )
    return Labels.of(extent, tiers, intervals)


def is_editable(recording: Recording) -> bool:
    """Tell whether `write_labels` would keep all that a row's file holds, and its unit."""
    table = _table(recording)
    if not table or table.path.suffix.lower() != ".csv" or table.title:
        return False
    start, end = recording.span or (0, None)
    known = (each for each in recording.segments or () if each.label != UNLABELLED)
    if any(each.start < start or each.end > (end or math.inf) for each in known):
        return False
    return OWN_COLUMNS.intersection(table.header) - {"tier"} == set(HEADERS["seconds"])


def write_labels(path: Path, labels: Labels) -> None:
    """Write `?` for unchecked time. Rest is left out, unless it could be taken for unchecked."""

    def needed(each: Interval) -> bool:
        alone = len(labels.tiers[each.tier]) == 1
        return each.label != BACKGROUND or bool(each.cells) or alone or each.end - each.start >= MIN_SECONDS

    # Another stream may turn out to start sooner, and nobody has checked that time.
    before = [Interval(0.0, labels.start, UNLABELLED, tier) for tier in labels.tiers if labels.start > 0]
    rows = [
        {"start": each.start, "end": each.end, "label": each.label, "tier": each.tier, **dict(each.cells)}
        for each in (*before, *filter(needed, labels.intervals))
    ]
    header = [*HEADERS["seconds"], *(name for row in rows for name in row if row[name] != "")]
    header = list(dict.fromkeys(header))
    write_table(path, header, ([row.get(name) for name in header] for row in rows))


def new_file(manifest: Path, id: str) -> Path:
    """Return a name for a recording's annotations, which no file has in any letter case."""
    folder = manifest.parent.resolve() / f"{manifest.stem}_annotations"
    stem = re.sub(r"[./]", "_", id)
    stem = stem if stem.isascii() and safe_name(stem.lower()) == stem.lower() else safe_name(id)
    taken = {path.name.casefold() for path in folder.glob("*")}
    names = (f"{stem}{f'.{number}' * (number > 1)}.csv" for number in itertools.count(1))
    return folder / next(name for name in names if name.casefold() not in taken)


def progress_of(recording: Recording) -> str:
    """Tell from its rows alone whether `none`, `part` or `all` of a recording is checked."""
    labels = {each.label for each in recording.segments or ()}
    if not recording.labelled or labels == {UNLABELLED}:
        return "none"
    return "part" if UNLABELLED in labels else "all"


def _table(recording: Recording) -> Table | None:
    path = recording.annotations
    return read_table(path, expect=OWN_COLUMNS) if path and path.suffix.lower() in TABLE_SUFFIXES else None

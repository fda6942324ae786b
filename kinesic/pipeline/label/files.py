"""Reads the page's labels from annotation files, and writes them back as ordinary ones."""

import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kinesic.data.formats.annotations import HEADERS
from kinesic.data.formats.elan_text import read_export
from kinesic.data.names import safe_name
from kinesic.data.tables.sheets import TABLE_SUFFIXES, open_rows, trimmed
from kinesic.data.tables.table import MAX_TABLE_BYTES, Table, read_table, write_table
from kinesic.data.timeline import Timeline
from kinesic.data.types import LABEL_SOURCE, PROPOSAL, SLACK_SECONDS, UNLABELLED, Recording
from kinesic.pipeline.label.labels import DIGITS, Interval, Labels

OWN_COLUMNS = {*HEADERS["seconds"], *HEADERS["frames"], "tier"}
# After a row's `end`, this much time is marked as unchecked.
LATER_SECONDS = 86_400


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


def is_editable(recording: Recording, labels: Labels) -> bool:
    """Tell whether writing a row's labels into its file would keep all that the file holds, and its unit."""
    table = _table(recording)
    if not table or table.path.suffix.lower() != ".csv" or table.title:
        return False
    with open_rows(table.path, max_bytes=MAX_TABLE_BYTES) as (_, rows):
        has_unnamed = any(len(trimmed(cells)) > len(table.header) for _, cells in rows)
    known = (each for each in recording.segments or () if each.label != UNLABELLED and recording.span)
    if has_unnamed or any(
        each.start < labels.start - SLACK_SECONDS or each.end > labels.end + SLACK_SECONDS for each in known
    ):
        return False
    return OWN_COLUMNS.intersection(table.header) - {"tier"} == set(HEADERS["seconds"])


def write_labels(path: Path, labels: Labels, *, cut: bool = False) -> None:
    """Write rest as `background` and unchecked time as `?`, so that no gap is left to be guessed at.

    Args:
        cut: The recording goes on after the labels. If its row is later widened, that time is unchecked.
    """
    outside = (0.0, labels.start), (labels.end, labels.end + cut * LATER_SECONDS)
    unknown = [
        Interval(*span, UNLABELLED, tier) for span in outside for tier in labels.tiers if span[0] < span[1]
    ]
    rows = [
        {"start": each.start, "end": each.end, "label": each.label, "tier": each.tier, **dict(each.cells)}
        for each in sorted([*labels.intervals, *map(Interval.rounded, unknown)], key=lambda each: each.start)
    ]
    header = [*HEADERS["seconds"], *(name for row in rows for name in row if row[name] != "")]
    header = list(dict.fromkeys(header))
    write_table(path, header, ([row.get(name) for name in header] for row in rows))


def new_file(manifest: Path, id: str) -> Path:
    """Return a path for a recording's annotations that no file has, in any letter case."""
    folder = manifest.parent.resolve() / f"{manifest.stem}_annotations"
    stem = re.sub(r"[./]", "_", id)
    stem = stem if stem.isascii() and safe_name(stem.lower()) == stem.lower() else safe_name(id)
    taken = {path.name.casefold() for path in folder.glob("*")}
    names = (f"{stem}{f'.{number}' * (number > 1)}.csv" for number in itertools.count(1))
    return folder / next(name for name in names if name.casefold() not in taken)


def progress_of(recording: Recording) -> str:
    """Tell from its rows alone whether `none`, `part` or `all` of a recording is checked."""
    start, end = recording.first_stream.start, recording.first_stream.end or math.inf
    inside = (each for each in recording.segments or () if each.end > start + 0.1 and each.start < end - 0.1)
    labels = {each.label for each in (inside if recording.unit == "seconds" else recording.segments or ())}
    if not recording.labelled or labels == {UNLABELLED}:
        return "none"
    return "part" if UNLABELLED in labels else "all"


def _table(recording: Recording) -> Table | None:
    path = recording.annotations
    if not path or path.suffix.lower() not in TABLE_SUFFIXES or read_export(path):
        return None
    return read_table(path, expect=OWN_COLUMNS)

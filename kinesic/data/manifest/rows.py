"""Turns the rows of a manifest table into recordings, and finds all that is wrong with them."""

import contextlib
import functools
import os
import re
import stat
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from kinesic.data.formats import elan
from kinesic.data.formats.annotations import Annotations, gather_annotations
from kinesic.data.gaps import with_gaps
from kinesic.data.keypoints.reader import is_openpose
from kinesic.data.manifest.cells import ManifestRow, person_in
from kinesic.data.manifest.columns import KINDS, RESERVED, URL, manifest_table, stream_columns
from kinesic.data.manifest.header import (
    column_faults,
    require_manifest,
    warn_of_later_edits,
    warn_of_lookalikes,
    warn_of_unread_files,
)
from kinesic.data.manifest.offsets import lined_up
from kinesic.data.names import SPLITS, class_faults, subject_faults, suffix, tier_faults
from kinesic.data.signals.arrays import ARRAY_SUFFIXES
from kinesic.data.signals.probe import clock_of, lacks_times
from kinesic.data.tables.numbers import PLAIN
from kinesic.data.tables.sheets import TABLE_SUFFIXES
from kinesic.data.types import (
    BACKGROUND,
    LABEL_SOURCE,
    PROPOSAL,
    UNLABELLED,
    Manifest,
    Recording,
    Stream,
    Task,
)
from kinesic.data.video.probe import lacks_rate
from kinesic.errors import KinesicError, file_line, listing, raise_faults

RATE_RANGE = (1e-4, 1e7)
MAX_OFFSET_SECONDS = 1e7


class RowReader:
    """Reads one manifest table. Faults are collected, so that one error can list them all.

    Args:
        timed: A table with no column of labels is about to get annotations, so its streams need clocks.
    """

    def __init__(
        self,
        path: Path,
        *,
        sources: bool,
        labels: bool,
        timed: bool = False,
        drafts: Mapping[str, str] | None = None,
    ) -> None:
        self.drafts = drafts or {}  # Where the files are that have yet to be put in place.
        self.table = manifest_table(path)
        self.sources, self.labels = sources, labels
        self.folder = str(path.parent.resolve())
        self.kinds = stream_columns(self.table, sources=sources)
        used = {
            *RESERVED,
            *self.kinds,
            *(f"{name}_{what}" for name in self.kinds for what in ("rate", "offset")),
        }
        self.notes = [name for name in self.table.header if name not in used]
        self.timed = timed and not {"label", "annotations"} & set(self.table.header)
        self.needs_clock = self.timed or "annotations" in self.table.header or len(self.kinds) > 1
        self.faults: list[str] = []
        self.classes: dict[str, str] = {}
        self.subjects: dict[str, str] = {}
        self.annotations: dict[tuple[object, ...], Annotations] = {}
        self.tiers: dict[str, str] = {}
        self._clock_of = functools.cache(lambda path, rate: clock_of(Stream(path, rate)))

    def read(self) -> Manifest:
        """Return the manifest, or raise an error that lists all its faults."""
        table, path = self.table, self.table.path
        require_manifest(table, self.kinds, sources=self.sources)
        self.faults += (f"{path}: {fault}" for fault in column_faults(table, self.kinds, self.notes))
        recordings = [
            self._recording(
                ManifestRow(table, cells, file_line(path, line), self.faults, self.folder, self.drafts)
            )
            for line, cells in table.records()
        ]
        if self.labels:
            warn_of_lookalikes(table, self.notes, recordings)
            warn_of_later_edits(path, recordings)
        warn_of_unread_files(table, self.notes)
        recordings = self._with_distinct_ids(recordings)
        clip = next((each for each in recordings if each.label is not None), None)
        timed = next((each for each in recordings if each.segments is not None), None)
        if clip and timed:
            clash = f"{clip.where}: it has a label, but there are annotations too ({timed.where})"
            self.faults.append(f"{clash}. Keep one of the two columns, or rename the other")
        task: Task | None = "segment" if timed else "classify" if clip else None
        built_in = {BACKGROUND: "kinesic's name for time with no gesture"} if timed else {}
        self.faults += class_faults(built_in | self.classes) + subject_faults(self.subjects)
        self.faults += tier_faults(self.tiers)
        raise_faults(f"{path} cannot be used", list(dict.fromkeys(self.faults)))
        tiers = tuple(sorted(filter(None, self.tiers)))
        return Manifest(path, tuple(with_gaps(recordings, tiers)), self.kinds, task, tiers)

    def _recording(self, row: ManifestRow) -> Recording:
        cells, start, end = row.cells, row.seconds("start") or 0.0, row.seconds("end")
        if start < 0:
            row.fault(f"start is {start:g}, before the recording begins")
        if end is not None and end <= start:
            row.fault(f"end ({end:g}) is not after start ({start:g})")
        streams = self._streams(row, start, end)
        id = cells.get("id") or (cells[next(iter(streams))].replace("\\", "/") if streams else "")
        if not streams and (self.sources or not id):
            row.fault(f"it names no file under {listing(self.kinds) or 'any column'}")
        split = cells.get("split", "")
        if split and split.lower() not in SPLITS:
            row.fault(f"split is {split!r}. Write train, val or test")
        if subject := cells.get("subject"):
            self.subjects.setdefault(subject, row.where)
        label = cells.get("label") if self.labels and cells.get("label") != UNLABELLED else None
        if label:
            self.classes.setdefault(label, row.where)
        recording = Recording(
            id,
            streams,
            label=label or None,
            subject=subject or None,
            split=SPLITS.get(split.lower()),
            camera=cells.get("camera") or None,
            notes={name: cells[name] for name in self.notes if cells[name]},
            where=row.where,
            span=(start, end) if start or end else None,
            eaf=_elan_file(row),
            proposed=bool(label) and cells.get(LABEL_SOURCE) == PROPOSAL,
        )
        return self._annotated(recording, row) if self.labels and cells.get("annotations") else recording

    def _streams(self, row: ManifestRow, start: float, end: float | None) -> dict[str, Stream]:
        """Return a row's streams, lined up by the offsets in its ELAN file and then by their time stamps."""
        streams = {name: self._stream(row, name, start, end) for name in self.kinds if row.cells[name]}
        if len(streams) < 2:
            return streams
        if eaf := _elan_file(row) or _elan_file(row, TABLE_SUFFIXES):
            with contextlib.suppress(KinesicError):  # Reading its annotations says what is wrong.
                for name, lag in elan.offsets_of(eaf, streams).items():
                    streams[name] = replace(streams[name], start=max(start, lag), offset=lag)
        return lined_up(streams, lambda stream: self._clock_of(stream.path, stream.rate))

    def _stream(self, row: ManifestRow, name: str, start: float, end: float | None) -> Stream:
        cell, rate, column_kind = row.cells[name], row.rate(name), self.kinds[name]
        if rate is not None and not RATE_RANGE[0] <= rate <= RATE_RANGE[1]:
            row.fault(f"{name}_rate is {rate:g}. Give the samples per second")
        path = row.path(name)
        wanted = self.sources or (self.timed and os.path.exists(path))  # noqa: PTH110 (this never raises)
        mode = row.mode(name, path) if path and wanted else 0
        stream, kind = Stream(Path(path), rate, start, end), KINDS.get(suffix(cell))
        if (offset := row.offset(name)) is not None:
            stream = replace(stream, start=max(start, offset), offset=offset)
            if abs(offset) > MAX_OFFSET_SECONDS or (end is not None and offset >= end):
                row.fault(f"{name}_offset is {offset:g}, outside the recording. Give its start in seconds")
        if not kind:  # A folder holds frames, or else OpenPose's files.
            poses = column_kind == "signal" and (is_openpose(stream.path) or not stream.path.exists())
            kind = "signal" if poses else "pictures"
        if kind != column_kind:
            row.fault(f"{cell!r} is unlike the other files under {name}, which hold {column_kind}")
        # These go into the fingerprint, so they must be the same where the file is absent.
        if kind == "pictures":
            stream = replace(stream, crop=row.crop(), person=self._person_number(row))
        elif row.cells.get("person") and suffix(cell) not in ARRAY_SUFFIXES:
            stream = replace(stream, person=person_in(row.cells))
        timed = self.needs_clock or offset or start or end is not None
        is_signal = stat.S_ISREG(mode) and kind == "signal"
        clockless = lacks_times(stream.path) if is_signal else bool(mode) and lacks_rate(stream.path)
        if clockless and timed and not row.cells.get(f"{name}_rate"):
            row.fault(f"{cell!r} carries no times. Give its samples per second in a column {name}_rate")
        return stream

    def _person_number(self, row: ManifestRow) -> str | None:
        """Return a person's number from the left. A name means nothing in a video."""
        typed = row.cells.get("person", "")
        if re.fullmatch(r"[1-9][0-9]{0,8}", person := person_in(row.cells).lstrip("0") or typed):
            return person
        if PLAIN.fullmatch(person) and "signal" not in self.kinds.values():
            row.fault(f"person is {typed!r}. Count from the left from 1, or rename the column")
        return None

    def _annotated(self, recording: Recording, row: ManifestRow) -> Recording:
        path = row.path("annotations")
        if not path or not row.mode("annotations", path):
            return recording
        file, streams = Path(path), recording.streams.values()
        # Each video of an ELAN file or export has its own offset.
        key = (path, *((each.path, each.offset) for each in streams))
        if (found := self.annotations.get(key)) is None:
            found = self.annotations[key] = gather_annotations(file, self.faults, streams)
            for line, segment in zip(found.lines, found.segments, strict=True):
                if segment.label not in self.classes:
                    self.classes[segment.label] = file_line(path, line)
                if segment.tier not in self.tiers:
                    self.tiers[segment.tier] = file_line(path, line)
        if found.blank:
            return recording
        segments, unit = found.segments, found.unit
        first = next(iter(self.kinds), None)
        if unit == "frames" and first and first not in recording.streams:
            # Another stream may have another frame rate, so the missing stream's rate must be given.
            if (rate := row.rate(first) or 0) > 0:
                at, unit = row.offset(first) or 0, "seconds"
                segments = tuple(
                    replace(s, start=at + s.start / rate, end=at + s.end / rate) for s in segments
                )
            else:
                cell = row.cells["annotations"]
                row.fault(f"{cell!r} counts frames of {first}, which this row lacks. Give its {first}_rate")
        recording = replace(recording, annotations=file, proposed=found.proposed)
        return replace(recording, segments=segments, unit=unit, segment_lines=found.lines)

    def _with_distinct_ids(self, recordings: list[Recording]) -> list[Recording]:
        """Tell parts of one file apart by their ranges and people, and report the ids that still repeat."""
        counts = Counter(each.id for each in recordings)
        ids = []
        for each, typed in zip(recordings, self.table.column("id"), strict=True):
            start, end = ("" if time is None else f"{time:.12g}" for time in each.span or (None, None))
            ranged = counts[each.id] > 1 and not typed and each.streams and each.span
            ids.append(f"{each.id}@{start}-{end}" if ranged else each.id)
        counts = Counter(ids)
        seen: dict[str, str] = {}
        distinct = []
        for each, id, typed in zip(recordings, ids, self.table.column("id"), strict=True):
            if counts[id] > 1 and not typed and (person := person_in(each.notes)):
                id += f"#{person}"
            if id and seen.setdefault(id, each.where) != each.where:
                self.faults.append(f"{each.where}: the id {id!r} is already used ({seen[id]})")
            distinct.append(each if id == each.id else replace(each, id=id))
        return distinct


def _elan_file(row: ManifestRow, suffixes: Collection[str] = (".eaf",)) -> Path | None:
    """Return the row's ELAN file if it is on this machine. A table's suffixes find an ELAN export."""
    for column in "eaf", "annotations":
        cell = row.cells.get(column, "")
        if suffix(cell) in suffixes and not URL.match(cell) and os.path.isfile(path := row.path(column)):  # noqa: PTH113
            return Path(path)
    return None

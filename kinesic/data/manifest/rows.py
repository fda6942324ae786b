"""Turns the rows of a manifest table into recordings, and finds all that is wrong with them."""

import contextlib
import functools
import logging
import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path

from kinesic.data.formats import elan
from kinesic.data.formats.annotations import Annotations, gather_annotations
from kinesic.data.gaps import with_gaps
from kinesic.data.keypoints.reader import is_openpose
from kinesic.data.kinds import OTHER_KINDS, UNREAD
from kinesic.data.manifest.columns import (
    KINDS,
    RESERVED,
    URL,
    manifest_table,
    stream_columns,
    suffix,
)
from kinesic.data.manifest.offsets import lined_up
from kinesic.data.names import SPLITS, WINDOWS_DEVICE, class_faults, subject_faults, tier_faults
from kinesic.data.signals.arrays import ARRAY_SUFFIXES
from kinesic.data.signals.probe import clock_of, lacks_times
from kinesic.data.tables.numbers import PLAIN
from kinesic.data.tables.samples import is_number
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

log = logging.getLogger(__name__)

RATE_RANGE = (1e-4, 1e7)
MAX_OFFSET_SECONDS = 1e7
# Columns that are only notes, though their writer may well have meant them as more.
LOOKALIKES = {
    "subject": ("subjects", "subject_id", "signer", "participant", "person", "user"),
    "split": ("splits", "subset", "partition"),
    "label": ("labels", "class", "gesture", "sign", "annotation"),
}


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
        self.where = str(path)
        self._clock_of = functools.cache(lambda path, rate: clock_of(Stream(path, rate)))

    def read(self) -> Manifest:
        """Return the manifest, or raise an error that lists all its faults."""
        self._check_header()
        path = self.table.path
        recordings = []
        for line, cells in self.table.records():
            self.where = file_line(path, line)
            recordings.append(self._recording(cells))
        self._warn_of_lookalikes(recordings)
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

    def _check_header(self) -> None:
        path, header = self.table.path, self.table.header
        if any(suffix(name) in KINDS for name in self.table.typed_header):
            raise KinesicError(f"{path} has no header. Add a first line that names the columns: video,label.")
        if not self.table.rows:
            raise KinesicError(f"{path} lists no recordings.")
        if not self.kinds and (self.sources or "id" not in header):
            advice = ""
            if {"start", "label"} <= set(header) or {"start_frame", "label"} <= set(header):
                advice = " It looks like labels, which go in a manifest's column annotations."
            elif all(is_number(cell) for cell in self.table.rows[-1] if cell):
                advice = " It looks like a signal: list it in a manifest, or give the folder that holds it."
            raise KinesicError(
                f"{path}: no column names videos, folders of frames or signals. Its columns are "
                f"{listing(header)}, and paths count from {self.folder}.{advice}"
            )
        for name in self.kinds:
            if len(name.encode()) > 100 or WINDOWS_DEVICE.fullmatch(name):
                self._fault(f"the column {name!r} cannot give its name to a file. Rename it")
        for name in self.notes:
            edge, _, unit = name.partition("_")
            if edge in ("start", "end") and unit in ("frame", "ms") and edge not in header:
                self._fault(f"{name} cannot cut a recording. Give {edge} in seconds, or rename the column")
            if re.sub(r"_offset_(s|ms|frames?)$", "", name) in self.kinds:
                self._fault(
                    f"{name} cannot shift a stream. Name it <stream>_offset and give seconds, or rename it"
                )

    def _warn_of_lookalikes(self, recordings: list[Recording]) -> None:
        path, header = self.table.path, self.table.header
        listed = (each for each in recordings if each.streams and "person" in each.notes)
        pairs = {(each.first_stream.path, _person(each.notes)) for each in listed}
        # `person` is surely meant to pick someone if it never varies, or if it varies within one file.
        picks = len({who for _, who in pairs}) == 1 or len(dict(pairs)) < len(pairs)
        notes = set(self.notes) - ({"person"} if picks else set())
        for meant, names in LOOKALIKES.items():
            absent = meant not in header and (meant != "label" or "annotations" not in header)
            if self.labels and absent and (name := next((name for name in names if name in notes), "")):
                does = "only picks someone in a recording" if name == "person" else "is only a note"
                log.warning("%s: the column %r %s. Did you mean %r?", path, name, does, meant)
        for name in self.notes:
            kind, fix = OTHER_KINDS.get(suffix(next(filter(None, self.table.column(name)), "")), ("", ""))
            if kind == UNREAD:
                log.warning("%s: the column %r is only a note, as it is %s. %s", path, name, kind, fix)

    def _recording(self, cells: dict[str, str]) -> Recording:
        start = self._number(cells, "start", self.table.numbers.seconds) or 0.0
        end = self._number(cells, "end", self.table.numbers.seconds)
        if start < 0:
            self._fault(f"start is {start:g}, before the recording begins")
        if end is not None and end <= start:
            self._fault(f"end ({end:g}) is not after start ({start:g})")
        streams = {name: self._stream(cells, name, start, end) for name in self.kinds if cells[name]}
        if len(streams) > 1 and (eaf := self._eaf(cells) or self._eaf(cells, TABLE_SUFFIXES)):
            with contextlib.suppress(KinesicError):  # Reading its annotations says what is wrong.
                for name, lag in elan.offsets_of(eaf, streams).items():
                    streams[name] = replace(streams[name], start=max(start, lag), offset=lag)
        if len(streams) > 1:
            streams = lined_up(streams, lambda stream: self._clock_of(stream.path, stream.rate))
        id = cells.get("id") or (cells[next(iter(streams))].replace("\\", "/") if streams else "")
        if not streams and (self.sources or not id):
            self._fault(f"it names no file under {listing(self.kinds) or 'any column'}")
        split = cells.get("split", "")
        if split and split.lower() not in SPLITS:
            self._fault(f"split is {split!r}. Write train, val or test")
        if subject := cells.get("subject"):
            self.subjects.setdefault(subject, self.where)
        label = cells.get("label") if self.labels and cells.get("label") != UNLABELLED else None
        if label:
            self.classes.setdefault(label, self.where)
        recording = Recording(
            id,
            streams,
            label=label or None,
            subject=subject or None,
            split=SPLITS.get(split.lower()),
            camera=cells.get("camera") or None,
            notes={name: cells[name] for name in self.notes if cells[name]},
            where=self.where,
            span=(start, end) if start or end else None,
            eaf=self._eaf(cells),
            proposed=bool(label) and cells.get(LABEL_SOURCE) == PROPOSAL,
        )
        return self._annotated(recording, cells) if self.labels and cells.get("annotations") else recording

    def _eaf(self, cells: dict[str, str], suffixes: Collection[str] = (".eaf",)) -> Path | None:
        """Return the row's own ELAN file, or what may be its export, if it is on this machine."""
        named = (cells.get(name, "") for name in ("eaf", "annotations"))
        paths = (
            self._path(cell, "eaf") for cell in named if suffix(cell) in suffixes and not URL.match(cell)
        )
        return next(map(Path, filter(os.path.isfile, paths)), None)

    def _stream(self, cells: dict[str, str], name: str, start: float, end: float | None) -> Stream:
        cell, column = cells[name], f"{name}_rate"
        rate = self._number(cells, column, self.table.numbers.number)
        if rate is not None and not RATE_RANGE[0] <= rate <= RATE_RANGE[1]:
            self._fault(f"{column} is {rate:g}. Give the samples per second")
        path = self._path(cell, name)
        wanted = self.sources or (self.timed and os.path.exists(path))  # noqa: PTH110 (this never raises)
        mode = self._mode(path, cell, name) if path and wanted else 0
        stream, kind = Stream(Path(path), rate, start, end), KINDS.get(suffix(cell))
        if (offset := self._number(cells, f"{name}_offset", self._signed_seconds)) is not None:
            stream = replace(stream, start=max(start, offset), offset=offset)
            if abs(offset) > MAX_OFFSET_SECONDS or (end is not None and offset >= end):
                self._fault(f"{name}_offset is {offset:g}, outside the recording. Give its start in seconds")
        if (
            not kind
            and self.kinds[name] == "signal"
            and (is_openpose(stream.path) or not stream.path.exists())
        ):
            kind = "signal"
        if (kind := kind or "pictures") != self.kinds[name]:
            self._fault(f"{cell!r} is unlike the other files under {name}, which hold {self.kinds[name]}")
        # These go into the fingerprint, so they must be the same where the file is absent.
        if kind == "pictures":
            stream = replace(stream, crop=self._crop(cells.get("crop", "")), person=self._place(cells))
        elif cells.get("person") and suffix(cell) not in ARRAY_SUFFIXES:
            stream = replace(stream, person=_person(cells))
        timed = self.needs_clock or offset or start or end is not None
        is_signal = stat.S_ISREG(mode) and kind == "signal"
        clockless = lacks_times(stream.path) if is_signal else bool(mode) and lacks_rate(stream.path)
        if clockless and timed and not cells.get(column):
            self._fault(f"{cell!r} carries no times. Give its samples per second in a column {column}")
        return stream

    def _signed_seconds(self, text: str) -> float:
        seconds = self.table.numbers.seconds
        return -seconds(text[1:]) if text[0] == "-" and ":" in text else seconds(text)

    def _place(self, cells: dict[str, str]) -> str | None:
        """Return a person's number from the left. A name means nothing in a video."""
        if re.fullmatch(r"[1-9][0-9]{0,8}", person := _person(cells).lstrip("0") or cells.get("person", "")):
            return person
        if PLAIN.fullmatch(person) and "signal" not in self.kinds.values():
            self._fault(f"person is {cells['person']!r}. Count from the left from 1, or rename the column")
        return None

    def _crop(self, cell: str) -> tuple[float, ...] | None:
        """Read four fractions, with spaces, semicolons or commas between them."""
        words = re.split(r"[,;]?\s+|;" if re.search(r"[\s;]", cell) else ",", cell.strip("[]() "))
        with contextlib.suppress(ValueError):
            left, top, right, bottom = box = tuple(float(word.replace(",", ".")) for word in words)
            if 0 <= left < right <= 1 and 0 <= top < bottom <= 1:
                return box
        if cell:
            fix = "Give left, top, right and bottom from 0 to 1, as in 0 0 0.5 1, or rename the column"
            self._fault(f"crop is {cell!r}. {fix}")
        return None

    def _annotated(self, recording: Recording, cells: dict[str, str]) -> Recording:
        cell = cells["annotations"]
        path = self._path(cell, "annotations")
        if not path or not self._mode(path, cell, "annotations"):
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
            # Another stream's frames may tick at another rate, so only a stated rate will do.
            if (rate := self._number(cells, f"{first}_rate", self.table.numbers.number) or 0) > 0:
                at = self._number(cells, f"{first}_offset", self._signed_seconds) or 0
                segments = tuple(
                    replace(s, start=at + s.start / rate, end=at + s.end / rate) for s in segments
                )
                unit = "seconds"
            else:
                self._fault(f"{cell!r} counts frames of {first}, which this row lacks. Give its {first}_rate")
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
            if counts[id] > 1 and not typed and (person := _person(each.notes)):
                id += f"#{person}"
            if id and seen.setdefault(id, each.where) != each.where:
                self.faults.append(f"{each.where}: the id {id!r} is already used ({seen[id]})")
            distinct.append(each if id == each.id else replace(each, id=id))
        return distinct

    def _path(self, cell: str, column: str) -> str:
        """Return the absolute path that a cell names, or "" after reporting that it names none."""
        if URL.match(cell) or "\0" in cell:
            self._fault(f"{column} {cell!r} is not a path. URLs are never opened: download the file first")
            return ""
        # The file system's spelling of UTF-8 text, which differs under a legacy locale.
        name = os.fsdecode(cell.replace("\\", "/").encode())
        path = os.path.normpath(os.path.join(self.folder, name))  # noqa: PTH118 (Path is 5 times slower)
        return self.drafts.get(path, path)

    def _mode(self, path: str, cell: str, column: str) -> int:
        """Return the mode of a file or folder, or 0 after reporting that there is none."""
        try:
            mode = os.stat(path).st_mode  # noqa: PTH116
        except OSError as error:
            reason = "does not exist" if isinstance(error, FileNotFoundError) else error.strerror
            self._fault(f"{column} {cell!r} {reason} (looked for {path})")
            return 0
        if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
            self._fault(f"{column} {cell!r} is neither a file nor a folder")
            return 0
        return mode

    def _number(self, cells: dict[str, str], column: str, parse: Callable[[str], float]) -> float | None:
        try:
            return parse(text) if (text := cells.get(column)) else None
        except ValueError as error:
            self._fault(f"{column} {error}")
            return None

    def _fault(self, text: str) -> None:
        self.faults.append(f"{self.where}: {text}")


def _person(cells: dict[str, str]) -> str:
    """Return the cell `person`. A data frame writes 1 as 1.0 if the column has an empty cell."""
    return cells.get("person", "").removesuffix(".0")

"""A manifest that is being labelled. The files are the only state: an edit counts once it is in them."""

import contextlib
import dataclasses
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kinesic.data.files import temp_files_of, version_of
from kinesic.data.manifest.columns import RESERVED, USUAL_STREAMS
from kinesic.data.manifest.reader import read_manifest, relative_cell
from kinesic.data.names import class_faults, folded, tier_faults
from kinesic.data.outputs import Outputs
from kinesic.data.tables.editing import set_cells
from kinesic.data.tables.table import Table, read_table, write_table
from kinesic.data.timeline import Timeline
from kinesic.data.types import BACKGROUND, LABEL_SOURCE, UNLABELLED, Manifest, Recording
from kinesic.data.video.frames import natural_key
from kinesic.errors import KinesicError, listing, raise_faults, unknown
from kinesic.pipeline.label.files import is_editable, new_file, progress_of, read_labels, write_labels
from kinesic.pipeline.label.labels import Interval, Labels

MAX_NAME_LENGTH = 200


class Edit(NamedTuple):
    """Intervals to paint over a recording's labels, if those are still at `version`."""

    id: str
    version: str
    intervals: Sequence[Interval]


class ConflictError(KinesicError):
    """An edit was made to labels that have changed since, in another tab or in their file."""


class Project:
    """The recordings, classes and labels of a manifest. Its methods may be called from any thread.

    Args:
        classes_file: Keeps the order of the classes, and those that no label has yet.
        timeline_of: Gives a recording's clock.
        tiers: Those to label, if no annotations have any yet.

    Attributes:
        loads: How often the manifest has been read, which it is again after any outside change.
        edits: How many edits have been saved.
        progress: By id, whether `none`, `part` or `all` is checked.
    """

    def __init__(
        self,
        path: Path,
        classes_file: Path,
        timeline_of: Callable[[Manifest, Recording], Timeline],
        tiers: Sequence[str] = (),
    ) -> None:
        self.path, self._classes_file, self._timeline_of, self._new_tiers = (
            path,
            classes_file,
            timeline_of,
            tiers,
        )
        self._lock, self._outputs = threading.RLock(), Outputs("label", overwrite=True)
        self._timelines: dict[tuple[object, ...], Timeline] = {}
        self.loads = self.edits = 0
        self.classes = read_table(classes_file).column("label") if classes_file.exists() else []
        self._load()

    def recording(self, id: str) -> Recording:
        """Return a row as its files now stand."""
        with self._lock:
            self.refresh(id)
            if id not in self._rows:
                raise unknown("recording", id, list(self._rows)[:1000])
            return self._rows[id]

    def refresh(self, *ids: str) -> None:
        """Read everything again if the manifest, or one of these recordings' files, has been changed."""
        with self._lock:
            files = [self.path, *(self._rows[id].annotations for id in ids if id in self._rows)]
            if any(_version(file) != self._versions.get(file) for file in files if file):
                self._load()

    def labels(self, id: str) -> Labels:
        """Return a recording's labels."""
        with self._lock:
            recording = self.recording(id)
            if id not in self._labels:
                # The clock is kept, since a version would change with it when the features arrive.
                key = id, recording.unit, *recording.streams.items()
                if key not in self._timelines:
                    self._timelines[key] = self._timeline_of(self.manifest, recording)
                self._note(id, read_labels(recording, self._timelines[key], self.tiers))
            return self._labels[id]

    def opened(self, id: str) -> Labels | None:
        """Return a recording's labels if they have been read."""
        return self._labels.get(id)

    def apply(self, edits: Sequence[Edit]) -> list[Edit]:
        """Save edits, each of another recording, and return those that undo them. All are checked first."""
        with self._lock:
            self.refresh(*(edit.id for edit in edits))
            before = {edit.id: self.labels(edit.id) for edit in edits}
            if stale := [edit.id for edit in edits if edit.version != before[edit.id].version]:
                raise ConflictError(
                    f"The labels of {listing(stale)} were changed elsewhere, so your last edit was not made."
                )
            names = {each.label for edit in edits for each in edit.intervals}
            for name in names - {BACKGROUND, UNLABELLED, *self.classes}:
                raise unknown("class", name, self.classes)
            after = {id: before[id].painted(intervals) for id, _, intervals in edits}
            if self.clips and any(len(each.intervals) > 1 for each in after.values()):
                raise KinesicError("A clip has one label, for all of its length.")
            self._save({id: labels for id, labels in after.items() if labels != before[id]})
            return [Edit(id, after[id].version, before[id].lost_in(after[id])) for id in after]

    def add_class(self, typed: str) -> str:
        """Add a class, unless there is one that differs at most in case and spaces. Return its name."""
        with self._lock:
            name, known = typed.strip(), [*self.classes, *[BACKGROUND] * (not self.clips)]
            if same := [each for each in known if folded(each) == folded(name)]:
                return same[0]
            if name in ("", UNLABELLED) or len(name) > MAX_NAME_LENGTH:
                raise KinesicError(
                    f"A class needs a name of 1 to {MAX_NAME_LENGTH} characters, other than ?."
                )
            raise_faults("The class was not added", class_faults(dict.fromkeys([*known, name], "its name")))
            write_table(self._classes_file, ["label"], ([each] for each in [*self.classes, name]))
            self.classes = [*self.classes, name]
            return name

    def _load(self) -> None:
        """Take nothing from a manifest that has a fault, so that no edit is saved until it is mended."""
        versions = {self.path: _version(self.path)}
        manifest, table = read_manifest(self.path, sources=False), self._table()
        tiers = manifest.tiers or ([] if manifest.task else list(self._new_tiers))
        clips = manifest.task == "classify" or (
            not manifest.task and "label" in table.header and "annotations" not in table.header
        )
        if self._new_tiers and (clips or set(self._new_tiers) - set(tiers)):
            own = f"the tiers {listing(tiers)}" if manifest.tiers else "labels without tiers"
            raise KinesicError(f"{self.path} has {own}, and all its files must agree. Leave --tier out.")
        raise_faults("These cannot be tiers", tier_faults(dict.fromkeys(tiers, "--tier")))
        self.manifest, self.tiers, self.clips = manifest, tuple(sorted({*tiers})) or ("",), clips
        self._rows = {each.id: each for each in manifest.recordings}
        self._users = Counter(each.annotations for each in manifest.recordings)
        self._versions = versions | {file: _version(file) for file in self._users if file}
        self._labels: dict[str, Labels] = {}
        self._written: set[Path] = set()
        self.progress = {id: progress_of(each) for id, each in self._rows.items()}
        used = {each.label for row in manifest.recordings for each in row.segments or ()} - {BACKGROUND}
        used = (used | {row.label or UNLABELLED for row in manifest.recordings}) - {UNLABELLED}
        # A class that no label has gives way to a new spelling of it.
        spellings = {folded(name) for name in used}
        kept = [name for name in self.classes if name in used or folded(name) not in spellings]
        self.classes = list(dict.fromkeys([*kept, *sorted(used, key=natural_key)]))
        self.loads += 1

    def _table(self) -> Table:
        return read_table(self.path, expect={*RESERVED, *USUAL_STREAMS})

    def _note(self, id: str, labels: Labels) -> None:
        unchecked = [each.label == UNLABELLED for each in labels.intervals]
        self._labels[id] = labels
        self.progress[id] = "none" if all(unchecked) else "part" if any(unchecked) else "all"

    def _save(self, changed: Mapping[str, Labels]) -> None:
        """Write the annotations before the manifest that names them, so that a kill leaves both sound."""
        cells: dict[str, dict[str, str]] = {}
        files: dict[str, Path] = {}
        try:
            for id, labels in changed.items():
                row = self._rows[id]
                if self.clips:
                    (clip,) = labels.intervals
                    label = "" if clip.label == UNLABELLED else clip.label
                    cells[id] = {"label": label, LABEL_SOURCE: dict(clip.cells).get(LABEL_SOURCE, "")}
                    continue
                if not (file := row.annotations) or not self._is_editable(row, file):
                    file = files[id] = new_file(self.path, id)
                    cells[id] = {"annotations": self._cell(file)}
                    cells[id] |= {"eaf": self._cell(row.eaf)} if row.eaf else {}
                with self._writing(file):
                    write_labels(file, labels)
            if cells:
                places = {id: index for index, id in enumerate(self._rows)}
                with self._writing(self.path):
                    set_cells(self._table(), {places[id]: own for id, own in cells.items()})
        except BaseException:
            self._versions = {}  # Only the files know how far it got.
            raise
        for id, file in files.items():
            self._rows[id] = dataclasses.replace(self._rows[id], annotations=file)
        for id, labels in changed.items():
            self._note(id, labels)
        self.edits += bool(changed)

    def _is_editable(self, row: Recording, file: Path) -> bool:
        return file in self._written or (self._users[file] == 1 and is_editable(row))

    @contextlib.contextmanager
    def _writing(self, file: Path) -> Iterator[None]:
        """Replace a file atomically. Unless it is this page's own unchanged work, a backup is kept."""
        for temp in temp_files_of(file) if file not in self._written else ():
            temp.unlink()  # A killed server has left it.
        with self._outputs.writing():
            yield
        self._versions[file] = _version(file)
        self._written.add(file)

    def _cell(self, file: Path) -> str:
        return relative_cell(file, self.path.parent.resolve())


def _version(path: Path) -> tuple[int, ...] | None:
    with contextlib.suppress(OSError):
        return version_of(path)
    return None

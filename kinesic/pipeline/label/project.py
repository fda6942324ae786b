"""A manifest that is being labelled. The files are the only state: an edit counts once it is in them."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from kinesic.data.manifest.rows import RowReader
from kinesic.data.names import class_faults, folded, tier_faults
from kinesic.data.tables.table import read_table, write_table
from kinesic.data.timeline import Timeline
from kinesic.data.types import BACKGROUND, UNLABELLED, Manifest, Recording
from kinesic.data.video.frames import natural_key
from kinesic.errors import KinesicError, listing, raise_faults, unknown
from kinesic.pipeline.label.files import progress_of, read_labels
from kinesic.pipeline.label.labels import Interval, Labels
from kinesic.pipeline.label.saving import Saver, file_version
from kinesic.train.splits import classes_in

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
        folder: Holds the list of classes, and a copy of the manifest as it was last saved.
        timeline_of: Returns a recording's timeline.
        tiers: The tiers to label, if the manifest has no annotations yet.

    Attributes:
        loads: How often the manifest has been read. It is read again after any outside change.
        edits: How many edits have been saved.
        progress: By id, whether `none`, `part` or `all` is checked.
    """

    def __init__(
        self,
        path: Path,
        folder: Path,
        timeline_of: Callable[[Manifest, Recording], Timeline],
        tiers: Sequence[str] = (),
    ) -> None:
        self.path, self._folder, self._timeline_of, self._new_tiers = path, folder, timeline_of, tiers
        self._lock, self._classes_file = threading.RLock(), folder / "classes.csv"
        self._timelines: dict[tuple[object, ...], Timeline] = {}
        self.loads = self.edits = 0
        self.classes = read_table(self._classes_file).column("label") if self._classes_file.exists() else []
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
            if not self.saver.is_current(*ids):
                self._load()

    def labels(self, id: str) -> Labels:
        """Return a recording's labels."""
        with self._lock:
            recording = self.recording(id)
            if id not in self._labels:
                # The first timeline is kept. The stores' may differ a little, which would change the version.
                key = id, recording.unit, *recording.streams.items()
                if key not in self._timelines:
                    self._timelines[key] = self._timeline_of(self.manifest, recording)
                self._remember(id, read_labels(recording, self._timelines[key], self.tiers))
            return self._labels[id]

    def opened(self, id: str) -> Labels | None:
        """Return a recording's labels if they have been read."""
        return self._labels.get(id)

    def apply(self, edits: Sequence[Edit]) -> list[Edit]:
        """Check and save edits, one for each recording, and return the edits that undo them."""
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
            changed = {id: labels for id, labels in after.items() if labels != before[id]}
            self.saver.save(changed, clips=self.clips)
            for id, labels in changed.items():
                self._remember(id, labels)
            self.edits += bool(changed)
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
            self._keep_classes([*self.classes, name])
            return name

    def remove_class(self, name: str) -> None:
        """Remove a class that no label has."""
        with self._lock:
            self._load()
            if ids := [id for id, row in self._rows.items() if name in classes_in(row)]:
                raise KinesicError(f"{name!r} labels part of {listing(ids, limit=3)}. Relabel that first.")
            self._keep_classes([each for each in self.classes if each != name])

    def _keep_classes(self, classes: list[str]) -> None:
        write_table(self._classes_file, ["label"], ([each] for each in classes))
        self.classes = classes

    def _load(self) -> None:
        """Read the manifest. If it has a fault, nothing is kept, and no edit is saved until it is mended."""
        version = file_version(self.path)
        reader = RowReader(self.path, sources=False, labels=True, timed=True)
        manifest, header = reader.read(), reader.table.header
        tiers = manifest.tiers or ([] if manifest.task else list(self._new_tiers))
        clips = manifest.task == "classify" or ("label" in header and "annotations" not in header)
        if self._new_tiers and (clips or set(self._new_tiers) - set(tiers)):
            own = f"the tiers {listing(tiers)}" if manifest.tiers else "labels without tiers"
            raise KinesicError(f"{self.path} has {own}, and all its files must agree. Leave --tier out.")
        raise_faults("These cannot be tiers", tier_faults(dict.fromkeys(tiers, "--tier")))
        self.manifest, self.tiers, self.clips = manifest, tuple(sorted({*tiers})) or ("",), clips
        self._rows = {each.id: each for each in manifest.recordings}
        self.saver = Saver(manifest, reader.table, version, self._folder / f"last{self.path.suffix}")
        self._labels: dict[str, Labels] = {}
        self.progress = {id: progress_of(each) for id, each in self._rows.items()}
        used = set().union(*map(classes_in, manifest.recordings)) - (set() if clips else {BACKGROUND})
        # An unused class is dropped if the labels have it in another spelling.
        spellings = {folded(name) for name in used}
        kept = [name for name in self.classes if name in used or folded(name) not in spellings]
        self.classes = list(dict.fromkeys([*kept, *sorted(used, key=natural_key)]))
        self.loads += 1

    def _remember(self, id: str, labels: Labels) -> None:
        unchecked = [each.label == UNLABELLED for each in labels.intervals]
        self._labels[id] = labels
        self.progress[id] = "none" if all(unchecked) else "part" if any(unchecked) else "all"

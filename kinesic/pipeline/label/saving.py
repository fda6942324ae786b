"""Saves labels into a manifest's files atomically, and backs up any of the user's files that it replaces."""

import contextlib
import logging
import os
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from kinesic.data.files import atomic_write, temp_files_of, version_of
from kinesic.data.manifest.columns import manifest_table
from kinesic.data.manifest.reader import relative_cell
from kinesic.data.outputs import Outputs, backup_name
from kinesic.data.tables.editing import set_cells
from kinesic.data.tables.table import Table
from kinesic.data.types import LABEL_SOURCE, UNLABELLED, Manifest, Recording
from kinesic.errors import counted
from kinesic.pipeline.label.files import is_editable, new_file, write_labels
from kinesic.pipeline.label.labels import Labels

log = logging.getLogger(__name__)


class Saver:
    """Writes the files of a manifest, and notices when another program has changed them.

    Args:
        table: The manifest's cells.
        version: The manifest's `file_version`, from before it was read.
        last_saved: A copy of the manifest as the page last wrote it.

    Attributes:
        files: By id, the annotations that the manifest names.
        notice: What the user should know of where the labels are.
    """

    def __init__(self, manifest: Manifest, table: Table, version: object, last_saved: Path) -> None:
        self._path, self._last_saved = manifest.path, last_saved
        self._rows = {each.id: (index, each) for index, each in enumerate(manifest.recordings)}
        self.files = {each.id: each.annotations for each in manifest.recordings if each.annotations}
        self._rows_naming = Counter(map(os.path.realpath, self.files.values()))
        self._versions = {file: file_version(file) for file in self.files.values()} | {self._path: version}
        self._outputs, self._written = Outputs("label", overwrite=True), set[Path]()
        self.notice = self._rescue(table)

    def is_current(self, *ids: str) -> bool:
        """Tell whether the manifest, and these recordings' files, have not been changed elsewhere."""
        files = [self._path, *(self.files[id] for id in ids if id in self.files)]
        return all(file_version(file) == self._versions.get(file, ()) for file in files)

    def save(self, changed: Mapping[str, Labels], *, clips: bool) -> None:
        """Write the annotations before the manifest that names them, so that a kill leaves both sound."""
        try:
            save = self._clip_cells if clips else self._save_segments
            cells = {self._rows[id][0]: own for id, labels in changed.items() if (own := save(id, labels))}
            if cells:
                with self._writing(self._path) as path:
                    set_cells(manifest_table(path), cells)
                with atomic_write(self._last_saved) as temp:
                    shutil.copyfile(path, temp)
        except BaseException:
            self._versions.clear()  # It is unknown what was written, so everything must be read again.
            raise

    def _clip_cells(self, _id: str, labels: Labels) -> dict[str, str]:
        (clip,) = labels.intervals
        label = "" if clip.label == UNLABELLED else clip.label
        return {"label": label, LABEL_SOURCE: dict(clip.cells).get(LABEL_SOURCE, "")}

    def _save_segments(self, id: str, labels: Labels) -> dict[str, str]:
        """Write a recording's annotations, and return the manifest's cells that have to change."""
        row, file, named = self._rows[id][1], self.files.get(id), {}
        if not file or not (file in self._written or self._can_edit(file, row, labels)):
            old, file = file, new_file(self._path, id)
            self.files[id], named = file, {"annotations": file, "eaf": row.eaf}
            if old:
                self.notice = (
                    f"{id} is now saved in {file}. {old.name} stays as it was, and is no longer read for it."
                )
        with self._writing(file) as path:
            write_labels(path, labels, cut=bool(row.span and row.span[1]))
        return {
            name: relative_cell(each, self._path.parent.resolve()) for name, each in named.items() if each
        }

    def _can_edit(self, file: Path, row: Recording, labels: Labels) -> bool:
        return self._rows_naming[os.path.realpath(file)] == 1 and is_editable(row, labels)

    @contextlib.contextmanager
    def _writing(self, file: Path) -> Iterator[Path]:
        """Yield the path to write, with links resolved. A file that the page did not write is backed up."""
        path = file.resolve()
        for temp in temp_files_of(path) if file not in self._written else ():
            temp.unlink()  # A killed server has left it.
        with self._outputs.writing():
            yield path
        self._versions[file] = file_version(file)
        self._written.add(file)

    def _rescue(self, table: Table) -> str:
        """If another program has saved the manifest without some labels, keep our last copy as a backup."""
        if not self._last_saved.exists():
            return ""
        tables = manifest_table(self._last_saved), table
        before, now = (
            Counter(filter(None, each.column("label") + each.column("annotations"))) for each in tables
        )
        if not (lost := (before - now).total()):
            return ""
        backup = self._last_saved.rename(backup_name(self._path))
        notice = (
            f"{self._path.name} was changed elsewhere, and has lost the labels of {counted(lost, 'row')}. If "
            f"you did not mean that, get them back from {backup.name}."
        )
        log.warning("%s", notice)
        return notice


def file_version(path: Path) -> object:
    """Return what changes when a file does, or None if it is not there."""
    with contextlib.suppress(OSError):
        return version_of(path)
    return None

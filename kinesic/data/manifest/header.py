"""Checks a manifest's header. A note is a column that kinesic keeps, but gives no meaning to."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from kinesic.data.kinds import OTHER_KINDS, UNREAD
from kinesic.data.manifest.cells import person_in
from kinesic.data.manifest.columns import KINDS
from kinesic.data.names import WINDOWS_DEVICE, suffix
from kinesic.data.tables.samples import is_number
from kinesic.data.tables.table import Table
from kinesic.data.types import Recording
from kinesic.errors import KinesicError, listing

log = logging.getLogger(__name__)

# Files that were copied together may differ by this much in age.
COPYING_SECONDS = 10
# For each reserved column, the names that people often give it by mistake.
LOOKALIKES = {
    "subject": ("subjects", "subject_id", "signer", "participant", "person", "user"),
    "split": ("splits", "subset", "partition"),
    "label": ("labels", "class", "gesture", "sign", "annotation"),
}


def require_manifest(table: Table, streams: Collection[str], *, sources: bool) -> None:
    """Refuse a table that has no header, no rows, or no column that names recordings."""
    path, header = table.path, table.header
    if any(suffix(name) in KINDS for name in table.typed_header):
        raise KinesicError(f"{path} has no header. Add a first line that names the columns: video,label.")
    if not table.rows:
        raise KinesicError(f"{path} lists no recordings.")
    if not streams and (sources or "id" not in header):
        advice = ""
        if "label" in header and ("start" in header or "start_frame" in header):
            advice = " It looks like labels, which go in a manifest's column annotations."
        elif all(is_number(cell) for cell in table.rows[-1] if cell):
            advice = " It looks like a signal: list it in a manifest, or give the folder that holds it."
        raise KinesicError(
            f"{path}: no column names videos, folders of frames or signals. Its columns are "
            f"{listing(header)}, and paths count from {path.parent.resolve()}.{advice}"
        )


def column_faults(table: Table, streams: Collection[str], notes: Sequence[str]) -> Iterator[str]:
    """Yield a fault for each stream that cannot name a store, and each note that looks like a time."""
    for name in streams:
        if len(name.encode()) > 100 or WINDOWS_DEVICE.fullmatch(name):
            yield f"the column {name!r} cannot give its name to a file. Rename it"
    for name in notes:
        edge, _, unit = name.partition("_")
        if edge in ("start", "end") and unit in ("frame", "ms") and edge not in table.header:
            yield f"{name} cannot cut a recording. Give {edge} in seconds, or rename the column"
        if re.sub(r"_offset_(s|ms|frames?)$", "", name) in streams:
            yield f"{name} cannot shift a stream. Name it <stream>_offset and give seconds, or rename it"


def warn_of_lookalikes(table: Table, notes: Sequence[str], recordings: Sequence[Recording]) -> None:
    """Warn of each note that was probably meant as the column `subject`, `split` or `label`."""
    listed = (each for each in recordings if each.streams and "person" in each.notes)
    pairs = {(each.first_stream.path, person_in(each.notes)) for each in listed}
    # `person` is surely meant to pick someone if it never varies, or if it varies within one file.
    picks = len({who for _, who in pairs}) == 1 or len(dict(pairs)) < len(pairs)
    suspects = set(notes) - ({"person"} if picks else set())
    for meant, names in LOOKALIKES.items():
        absent = meant not in table.header and (meant != "label" or "annotations" not in table.header)
        if absent and (name := next((name for name in names if name in suspects), "")):
            does = "only picks someone in a recording" if name == "person" else "is only a note"
            log.warning("%s: the column %r %s. Did you mean %r?", table.path, name, does, meant)


def warn_of_unread_files(table: Table, notes: Sequence[str]) -> None:
    """Warn of each note that names files in a format that kinesic does not read."""
    for name in notes:
        kind, fix = OTHER_KINDS.get(suffix(next(filter(None, table.column(name)), "")), ("", ""))
        if kind == UNREAD:
            log.warning("%s: the column %r is only a note, as it is %s. %s", table.path, name, kind, fix)


def warn_of_later_edits(manifest: Path, recordings: list[Recording]) -> None:
    """Name the ELAN files that were saved after `import` took their annotations."""
    saved = [
        each.eaf.name
        for each in recordings
        if each.eaf and each.annotations and each.annotations.parent.name == f"{manifest.stem}_annotations"
        if each.eaf.stat().st_mtime > each.annotations.stat().st_mtime + COPYING_SECONDS
    ]
    if saved:
        fix = "Any edits count only after you repeat `kinesic import elan`"
        log.warning("%s is older than %s. %s.", manifest, listing(dict.fromkeys(saved), limit=3), fix)

"""Merges parts and the published store into a new store, with no lock.

A merge creates its temporary file, deletes every other one, and only then reads the published store. So a
rival merge has either renamed its file already, and its work is read here, or finds the file gone and starts
again. A dead writer leaves nothing but a temporary file, and the file system needs no locks.
"""

import contextlib
import functools
import logging
import os
import random
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from kinesic.data.files import temp_files_of, temp_path
from kinesic.data.fingerprints import fingerprint_of
from kinesic.data.outputs import back_up
from kinesic.data.recipe import Recipe
from kinesic.data.store import DamagedRowsError, DamagedStoreError, Store, reader_mark
from kinesic.data.store_writer import StoreRecord, write_store
from kinesic.data.types import Stream
from kinesic.errors import KinesicError, listing
from kinesic.extract.parts import is_whole, parts_folder, read_part

log = logging.getLogger(__name__)

# A rival's temporary file that has not grown for this long is taken for a dead writer's.
QUIET_SECONDS = 15


@dataclass(frozen=True)
class StreamSource:
    """One cell of a manifest. The digest of its bytes and its fingerprint are "" if it cannot be read."""

    id: str
    column: str
    stream: Stream
    content: str

    @functools.cached_property
    def fingerprint(self) -> str:
        return self.content and fingerprint_of(self.content, self.stream) + reader_mark(self.stream)


@dataclass
class StoreUpdate:
    """One store, and what it should come to hold.

    Attributes:
        wanted: The manifest's sources by id. One that cannot be read now is left out, and keeps its rows.
        damaged: The recordings that failed their checksum.
        outdated: Whether the published store has damage, or lacks a wanted source.
    """

    path: Path
    recipe: Recipe
    overwrite: bool
    wanted: dict[str, StreamSource] = field(default_factory=dict)
    damaged: set[str] = field(default_factory=set)
    outdated: bool = False

    @property
    def parts(self) -> Path:
        return parts_folder(self.path.parent, self.path.stem, self.recipe)

    @contextlib.contextmanager
    def published(self) -> Iterator[Store | None]:
        """Open the published store, if it is there and of this recipe."""
        try:
            store = Store(self.path) if self.path.exists() else None
        except DamagedStoreError:
            if not self.overwrite:
                raise
            store = None
        with store if store is not None else contextlib.nullcontext():
            changes = [] if store is None else store.recipe.differences(self.recipe)
            if changes and not self.overwrite:
                raise KinesicError(
                    f"{self.path} was made by another recipe: {'; '.join(changes)}. "
                    "Extract into another folder, or replace it with --overwrite."
                )
            yield None if changes else store

    def find_damage(self, *, whole_store: bool) -> None:
        """Find the damaged recordings, among all or else among the wanted ones."""
        with self.published() as store:
            if store is not None:
                ids = [id for id in store.ids if whole_store or id in self.wanted]
                self.damaged = set(store.damaged(ids))
        if self.damaged:
            fix = "Those in this manifest are extracted again, and any others are dropped"
            log.warning("%s is damaged in: %s. %s.", self.path, listing(sorted(self.damaged)), fix)

    def missing_sources(self) -> list[StreamSource]:
        """Note whether the store is outdated, and return the wanted sources that no store or part holds."""
        with self.published() as store:
            pairs = [] if store is None else zip(store.ids, store.fingerprints, strict=True)
            held = {id: fingerprint for id, fingerprint in pairs if id not in self.damaged}
        wanted = {id: source.fingerprint for id, source in self.wanted.items()}
        self.outdated = bool(self.damaged) or not wanted.items() <= held.items()
        needed, parts = set(wanted.values()) - set(held.values()), self.parts
        for part in parts.glob("*"):
            if part.name in needed and is_whole(part):
                needed.remove(part.name)
            elif part.name in needed:
                part.unlink(missing_ok=True)
        if needed:
            parts.mkdir(parents=True, exist_ok=True)
            self._warn_of_other_parts(needed)
        return [source for source in self.wanted.values() if source.fingerprint in needed]

    def _warn_of_other_parts(self, needed: set[str]) -> None:
        folders = (
            each for each in self.parts.parent.iterdir() if each.name.rpartition("-")[0] == self.path.stem
        )
        if any(part.name in needed for folder in folders for part in folder.glob("*")):
            fix = "To use it, stop this command and repeat it with the options that the shards had"
            log.warning("There is unmerged work for %s that was done with other options. %s.", self.path, fix)

    def sweep_parts(self) -> None:
        """Delete the parts that are now in the published store, and any unfinished copies of them."""
        with self.published() as store:
            taken = set() if store is None else set(store.fingerprints)
        for part in self.parts.glob("*"):
            if part.name.lstrip(".").split(".")[0] in taken:
                part.unlink(missing_ok=True)


def merge(update: StoreUpdate) -> dict[str, str]:
    """Publish the store, and return by fingerprint why any wanted source is not in it.

    Every checksum is verified. If the store is copied, that happens during the copy.

    Raises:
        DamagedRowsError: If a recording that is not in `update.damaged` is damaged. Nothing is published.
    """
    if not update.outdated:
        with update.published() as store:
            _verify(store)
        return {}
    while True:
        temp = temp_path(update.path)
        temp.touch()
        try:
            return _merge_into(temp, update)
        except OSError as error:
            error.filename = error.filename or str(update.path)
            if not temp.exists():
                pass  # A rival has deleted it.
            elif not _is_in_use(error):
                raise
            elif Path(error.filename) in set(temp_files_of(update.path)) - {temp}:
                temp.unlink(missing_ok=True)  # A rival is writing its own, and goes first.
            else:
                raise KinesicError(
                    f"{update.path} cannot be replaced while a program has it open. Close it, and repeat "
                    "the command: the new rows are kept."
                ) from error
            _wait_for_rivals(update.path)
        finally:
            temp.unlink(missing_ok=True)


def _is_in_use(error: OSError) -> bool:
    """Windows neither deletes nor replaces an open file: it denies access (5) or sharing (32)."""
    return getattr(error, "winerror", None) in (5, 32)


def _merge_into(temp: Path, update: StoreUpdate) -> dict[str, str]:
    """Merge once. If a rival deletes the temporary file, this fails with an OSError."""
    for rival in set(temp_files_of(update.path)) - {temp}:
        rival.unlink(missing_ok=True)
    with update.published() as store, ThreadPoolExecutor(1) as pool:
        records, misfits = _of_usual_width(list(_records(update, store, pool)), update)
        held = {} if store is None else dict(zip(store.ids, store.fingerprints, strict=True))
        changed = bool(update.damaged) or held != {record.id: record.fingerprint for record in records}
        if changed and records:
            with temp.open("r+b") as file:
                write_store(file, update.recipe, records)
                file.flush()
                os.fsync(file.fileno())
        elif not changed:
            _verify(store)
    if changed and records:
        if store is None and update.path.exists() and not _is_store(update.path):
            back_up(update.path)
        temp.replace(update.path)
    elif changed:  # All that it held is stale.
        temp.unlink()
        update.path.unlink(missing_ok=True)
    missing = {each.fingerprint for each in update.wanted.values()} - {each.fingerprint for each in records}
    lost = f"its rows are not in {update.parts}, which every worker must share. Repeat the command"
    return {fingerprint: misfits.get(fingerprint, lost) for fingerprint in missing}


def _verify(store: Store | None) -> None:
    if store is not None and (ids := store.damaged(store.ids)):
        raise DamagedRowsError.of(store.path, ids)


def _is_store(path: Path) -> bool:
    with contextlib.suppress(DamagedStoreError), Store(path):
        return True
    return False


def _records(update: StoreUpdate, store: Store | None, pool: Executor) -> Iterator[StoreRecord]:
    """Yield the wanted recordings that are at hand, and then the store's other recordings."""
    sound = [] if store is None else [id for id in store.ids if id not in update.damaged or store.intact(id)]
    holders = {} if store is None else {store.marked_fingerprint(id): id for id in sound}
    parts = update.parts
    for id, source in update.wanted.items():
        if store is not None and source.fingerprint in holders:
            yield replace(_stored(store, holders[source.fingerprint], pool), id=id, content=source.content)
        elif (parts / source.fingerprint).exists():
            yield replace(read_part(parts / source.fingerprint, id), content=source.content)
    if store is not None:
        yield from (_stored(store, id, pool) for id in sound if id not in update.wanted)


def _stored(store: Store, id: str, pool: Executor) -> StoreRecord:
    first, stop = store.rows(id)
    return StoreRecord(
        id,
        store.marked_fingerprint(id),
        store.extent(id),
        (stop - first, store.width),
        store.dtype,
        lambda: (store.times(id), store.frames(id)),
        lambda: store.checked_blocks(id, pool),
        store.checksum(id),
        store.content(id),
    )


def _of_usual_width(
    records: list[StoreRecord], update: StoreUpdate
) -> tuple[list[StoreRecord], dict[str, str]]:
    """Return the records with the commonest number of channels, and by fingerprint why others are dropped.

    If the store has recordings that this manifest does not list, they decide, as they cannot be made again.
    """
    voters = [record for record in records if record.id not in update.wanted] or records
    usual = statistics.mode([record.shape[1] for record in voters] or [0])
    misfits = {
        each.fingerprint: f"it has {each.shape[1]} channels, and the others have {usual}. Rows must be time"
        for each in records
        if each.shape[1] != usual
    }
    return [record for record in records if record.fingerprint not in misfits], misfits


def _wait_for_rivals(path: Path) -> None:
    """Let a living rival finish, so that two merges do not keep cancelling each other."""
    seen, since = None, time.monotonic()
    while time.monotonic() - since < QUIET_SECONDS:
        time.sleep(0.05 + random.SystemRandom().random() / 5)
        with contextlib.suppress(FileNotFoundError):
            if not (stamps := [temp.stat().st_mtime_ns for temp in temp_files_of(path)]):
                return
            if stamps != seen:
                seen, since = stamps, time.monotonic()

"""Merges parts and the published store into a new store, with no lock.

A merge creates its draft, deletes every other draft, and only then reads the published store. So a rival
either renamed its draft before that, and its work is read here, or finds its draft gone and starts again.
A dead writer leaves nothing but a draft, and the file system needs no locks.
"""

import contextlib
import os
import random
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from kinesic.data.files import temp_files_of, temp_path
from kinesic.data.outputs import back_up
from kinesic.data.recipe import Recipe
from kinesic.data.store import DamagedStoreError, Store
from kinesic.data.store_writer import StoreRecord, write_store
from kinesic.errors import KinesicError
from kinesic.extract.parts import parts_folder, read_part

# A rival's draft that has not grown for this long is taken for a dead writer's.
QUIET_SECONDS = 15


@dataclass
class StoreUpdate:
    """One store, and what it should come to hold.

    Attributes:
        wanted: The fingerprint of each recording's source, in order; None if it cannot be read.
        contents: The digest of each wanted source's bytes, by its fingerprint.
        damaged: The recordings that failed their checksum.
        outdated: Whether the published store is other than wanted.
    """

    path: Path
    recipe: Recipe
    overwrite: bool
    wanted: dict[str, str | None] = field(default_factory=dict)
    contents: dict[str, str] = field(default_factory=dict)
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


def merge(target: StoreUpdate) -> dict[str, str]:
    """Publish the store, and return by fingerprint why any wanted source is not in it."""
    while True:
        temp = temp_path(target.path)
        temp.touch()
        try:
            return _merge_into(temp, target)
        except OSError as error:
            error.filename = error.filename or str(target.path)
            if not temp.exists():
                pass  # A rival has deleted it.
            elif not _is_in_use(error):
                raise
            elif Path(error.filename) in set(temp_files_of(target.path)) - {temp}:
                temp.unlink(missing_ok=True)  # A rival is writing its own, and goes first.
            else:
                raise KinesicError(
                    f"{target.path} cannot be replaced while a program has it open. Close it, and repeat "
                    "the command: the new rows are kept."
                ) from error
            _wait_for_rivals(target.path)
        finally:
            temp.unlink(missing_ok=True)


def _is_in_use(error: OSError) -> bool:
    """Windows neither deletes nor replaces an open file: it denies access (5) or sharing (32)."""
    return getattr(error, "winerror", None) in (5, 32)


def _merge_into(temp: Path, target: StoreUpdate) -> dict[str, str]:
    """Merge once. If a rival deletes the draft, this fails with an OSError."""
    for rival in set(temp_files_of(target.path)) - {temp}:
        rival.unlink(missing_ok=True)
    with target.published() as store:
        entries, misfits = _fitting(list(_entries(target, store)), target)
        held = {} if store is None else dict(zip(store.ids, store.fingerprints, strict=True))
        changed = bool(target.damaged) or held != {entry.id: entry.fingerprint for entry in entries}
        if changed and entries:
            with temp.open("r+b") as file:
                write_store(file, target.recipe, entries)
                file.flush()
                os.fsync(file.fileno())
    if changed and entries:
        if store is None and target.path.exists() and not _is_store(target.path):
            back_up(target.path)
        temp.replace(target.path)
    elif changed:  # All that it held is stale.
        temp.unlink()
        target.path.unlink(missing_ok=True)
    absent = set(target.wanted.values()) - {entry.fingerprint for entry in entries}
    lost = f"its rows are not in {target.parts}, which every worker must share. Repeat the command"
    return {fingerprint: misfits.get(fingerprint, lost) for fingerprint in absent if fingerprint}


def _is_store(path: Path) -> bool:
    with contextlib.suppress(DamagedStoreError), Store(path):
        return True
    return False


def _entries(target: StoreUpdate, store: Store | None) -> Iterator[StoreRecord]:
    """Yield the wanted recordings that are at hand, and then the store's other recordings."""
    sound = [] if store is None else [id for id in store.ids if id not in target.damaged or store.intact(id)]
    holders = {} if store is None else {store.fingerprint(id): id for id in sound}
    parts = target.parts
    for id, fingerprint in target.wanted.items():
        if store is not None and fingerprint in holders:
            entry = _stored(store, holders[fingerprint], id)
        elif fingerprint and (parts / fingerprint).exists():
            entry = read_part(parts / fingerprint, id)
        else:
            continue
        yield replace(entry, content=target.contents[entry.fingerprint])
    if store is not None:
        # A source that cannot be read just now is no reason to lose its features.
        yield from (_stored(store, id, id) for id in sound if target.wanted.get(id) is None)


def _stored(store: Store, holder: str, id: str) -> StoreRecord:
    first, stop = store.rows(holder)
    return StoreRecord(
        id,
        store.fingerprint(holder),
        store.extent(holder),
        (stop - first, store.width),
        store.dtype,
        lambda: (store.times(holder), store.frames(holder)),
        lambda: store.blocks(holder),
        store.checksum(holder),
        store.content(holder),
    )


def _fitting(entries: list[StoreRecord], target: StoreUpdate) -> tuple[list[StoreRecord], dict[str, str]]:
    """Set apart the signals whose number of channels is not the usual one.

    Recordings that could not be extracted again from this manifest are never outvoted.
    """
    voters = [entry for entry in entries if target.wanted.get(entry.id) is None] or entries
    usual = max(widths := Counter(entry.shape[1] for entry in voters), key=widths.__getitem__, default=0)
    misfits = {
        entry.fingerprint: f"it has {entry.shape[1]} channels, and the others have {usual}. Rows must be time"
        for entry in entries
        if entry.shape[1] != usual
    }
    return [entry for entry in entries if entry.fingerprint not in misfits], misfits


def sweep_parts(target: StoreUpdate) -> None:
    """Delete the parts, and dead writers' drafts of them, that the published store has taken in."""
    with target.published() as store:
        taken = set() if store is None else set(store.fingerprints)
    for part in target.parts.glob("*"):
        if part.name.lstrip(".").split(".")[0] in taken:
            part.unlink(missing_ok=True)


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

"""The one rule for writing: a command replaces only its own unchanged output, and deletes only that.

With --overwrite, the file that -o names is replaced whatever it holds, and any other file that is in the
way is kept beside its successor as `<name>.N.bak`. An input is never replaced.

Each folder that is written to has a hidden ledger, with a line for each file: the command that wrote it,
its SHA-256 and its name. Lines are only added, and before the file is in place, so several commands can
share a folder, and a kill never makes a command's output look like the user's.
"""

import contextlib
import filecmp
import hashlib
import itertools
import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from kinesic.data.files import PENDING_FILES, place_copy
from kinesic.errors import KinesicError, raise_faults

log = logging.getLogger(__name__)

LEDGER = ".kinesic-written"
# What a run from 1.0 has in its review folder instead.
REVIEW_LEDGER = ".written.json"


class Outputs:
    """The files that one command writes.

    Args:
        writer: The command. What another one wrote, such as an imported manifest, counts as the user's.
        named: The file or folder that -o names.
        reserved: The names are kinesic's own in this folder, as in a run. A file there that no ledger
            knows is backed up without being asked, since older releases kept no ledger.
    """

    def __init__(
        self, writer: str, named: Path | None = None, *, overwrite: bool = False, reserved: bool = False
    ) -> None:
        self._writer, self._named, self._overwrite, self._reserved = writer, named, overwrite, reserved
        self._ledgers: dict[Path, dict[str, set[tuple[str, str]]]] = {}

    def check(self, paths: Iterable[Path], inputs: Iterable[Path] = ()) -> None:
        """Refuse, before any work is done, files that may not be replaced."""
        paths = [path for path in paths if path.exists()]
        refuse_inputs(paths, inputs)
        self._refuse([path for path in paths if not self.is_own(path)])

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Keep the block's files as drafts, and put them all in place only if it ends without an error."""
        temps: dict[Path, Path] = {}
        try:
            token = PENDING_FILES.set(temps)
            try:
                yield
            finally:
                PENDING_FILES.reset(token)
            self._commit(temps)
        finally:
            for temp in temps.values():
                temp.unlink(missing_ok=True)

    def is_own(self, path: Path) -> bool:
        """Tell whether a file is, byte for byte, what this command once wrote under that name."""
        entries = self._entries(path)
        return bool(entries) and path.is_file() and (self._writer, _digest(path)) in entries

    def clear(self, paths: Iterable[Path]) -> None:
        """Delete outputs that are out of date. One that the user has changed is backed up instead."""
        for path in (path for path in paths if path.is_file()):
            if self.is_own(path):
                path.unlink()
            else:
                back_up(path)

    def _commit(self, temps: dict[Path, Path]) -> None:
        taken = {path for path in temps if path.exists()}
        same = {path for path in taken if filecmp.cmp(path, temps[path], shallow=False)}
        foreign = [path for path in temps if path in taken and path not in same and not self.is_own(path)]
        self._refuse(foreign)
        lines = defaultdict(list)
        for path, temp in temps.items():
            if (entry := (self._writer, _digest(temp))) not in self._entries(path):
                self._entries(path).add(entry)
                lines[path.parent].append(json.dumps([*entry, path.name]))
        for folder, own in lines.items():
            # Another user's ledger may be closed to us. These files then count as the user's later on.
            with (
                contextlib.suppress(PermissionError),
                (folder / LEDGER).open("a", encoding="ascii") as ledger,
            ):
                ledger.write("".join(f"\n{line}" for line in own))
        for path in foreign:
            if path != self._named:
                back_up(path, keep=True)
        for path, temp in temps.items():
            if path not in same:
                temp.replace(path)

    def _refuse(self, foreign: list[Path]) -> None:
        for path in foreign:
            if path.is_dir():
                raise KinesicError(f"{path} is a folder, where a file is to be written. Choose another -o.")
        if not self._overwrite:
            raise_faults(
                f"`kinesic {self._writer}` did not write these files, or they have been changed since, so "
                "they are not replaced. Choose another -o, or add --overwrite",
                [str(path) for path in foreign if not self._reserved or self._entries(path)],
                limit=20,
            )

    def _entries(self, path: Path) -> set[tuple[str, str]]:
        """Return the commands and the digests that the ledger records for a file's name."""
        if path.parent not in self._ledgers:
            entries = self._ledgers[path.parent] = defaultdict(set)
            ledger = path.parent / LEDGER
            for line in ledger.read_bytes().splitlines() if ledger.is_file() else ():
                # A full disk can cut a line short.
                with contextlib.suppress(ValueError, TypeError, RecursionError):
                    writer, digest, name = json.loads(line)
                    entries[name].add((writer, digest))
            with contextlib.suppress(OSError, ValueError, RecursionError):
                for name, digest in json.loads((path.parent / REVIEW_LEDGER).read_bytes()).items():
                    entries[name].add(("evaluate", digest))
        return self._ledgers[path.parent][path.name]


def refuse_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse to write over an input, under any of its names."""

    def identity(path: Path) -> tuple[int, int]:
        return path.stat().st_dev, path.stat().st_ino

    taken = {identity(path): path for path in outputs if path.exists()}
    for path in inputs if taken else ():
        if path.exists() and identity(path) in taken:
            raise KinesicError(f"{taken[identity(path)]} is an input. Choose another name with -o.")


def backup_name(path: Path) -> Path:
    """Return the first `<name>.N.bak` that is free."""
    names = (path.with_name(f"{path.name}.{number}.bak") for number in itertools.count(1))
    return next(name for name in names if not name.exists())


def back_up(path: Path, *, keep: bool = False) -> None:
    """Move a file to `<name>.N.bak`. With `keep`, it also stays in place, until its successor replaces it."""
    backup = backup_name(path)
    if keep:
        place_copy(path, backup)
    else:
        path.rename(backup)
    log.warning("%s may hold your own work, so it is kept as %s.", path, backup.name)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

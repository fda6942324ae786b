"""Errors that users are meant to read, and helpers that word them."""

import difflib
import importlib.util
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path


class KinesicError(Exception):
    """A request that cannot go on. The message names the cause and the fix."""


@dataclass(frozen=True)
class Failure:
    """A recording's stream that could not be used. The other recordings are finished all the same."""

    id: str
    path: Path
    reason: str

    def __str__(self) -> str:
        place = "" if str(self.path) in self.reason else f"{self.path}: "
        return f"{self.id}: {place}{self.reason.rstrip('.')}."


def raise_faults(heading: str, faults: Sequence[str], *, limit: int = 200) -> None:
    """Raise one error that lists all the faults, if there are any."""
    if faults:
        lines = [*faults[:limit], *([f"and {len(faults) - limit} more"] if len(faults) > limit else [])]
        raise KinesicError("\n  ".join([f"{heading}:", *lines]))


def listing(names: Iterable[object], *, limit: int = 20) -> str:
    """Join names for a message, counting those past the first few."""
    words = [str(name) for name in names]
    return ", ".join(words[:limit]) + (f" and {len(words) - limit} more" if len(words) > limit else "")


def unknown(what: str, name: object, known: Iterable[object]) -> KinesicError:
    """Make the error for a name outside a known set, suggesting the nearest."""
    choices = [str(choice) for choice in known]
    nearest = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return KinesicError(f"Unknown {what} {name!r}.{hint} Choose from: {listing(choices, limit=40)}.")


def command(*words: object) -> str:
    """Spell a kinesic command that is safe to paste into a shell."""
    return shlex.join(["kinesic", *map(str, words)])


def require(module: str, *, extra: str, purpose: str) -> None:
    """Refuse, with the install command, unless an optional dependency is there."""
    if importlib.util.find_spec(module) is None:
        raise KinesicError(f"{purpose} needs {module}. In kinesic's folder, run: pip install '.[{extra}]'")


def file_line(path: Path | str, line: int) -> str:
    """Name a line of a file, for messages."""
    return f"{path}, line {line}" if line else str(path)


def counted(number: int, noun: str) -> str:
    """Spell `1 clip` or `2,000 clips`."""
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"

"""Errors that users are meant to read, and helpers that word them."""

import difflib
import importlib.util
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

MAX_CHOICES = 40


class KinesicError(Exception):
    """Raised when a request cannot start or go on. The message names the cause and the fix.

    The command line prints the same message, and exits with status 2.
    """


@dataclass(frozen=True)
class Failure:
    """A recording's stream that could not be used. The other recordings are finished all the same.

    Attributes:
        id: The recording's id.
        path: The file that failed.
        reason: What was wrong with it.
    """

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
    choices = list(dict.fromkeys(map(str, known)))
    nearest = difflib.get_close_matches(str(name), choices, n=3)
    fault = f"Unknown {what} {name!r}."
    if len(choices) <= MAX_CHOICES:
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        return KinesicError(f"{fault}{hint} Choose from: {', '.join(choices)}.")
    if not (alike := _containing(str(name), choices) or nearest):
        return KinesicError(f"{fault} None is like it: they are {listing(choices, limit=8)}.")
    others = f" Also like it: {listing(alike[1:], limit=7)}." if alike[1:] else ""
    return KinesicError(f"{fault} Did you mean {alike[0]!r}?{others}")


def _containing(name: str, choices: list[str]) -> list[str]:
    """Return the choices that contain all the words of a name, best first. Very short words match nothing."""
    words = re.findall(r"[^\W_]+", name.lower())
    if not any(len(word) > 2 for word in words):
        return []
    found = (each for each in choices if all(word in re.sub(r"[\W_]", "", each.lower()) for word in words))
    return sorted(found, key=lambda each: (not each.lower().startswith(words[0]), len(each)))


def command(*words: object) -> str:
    """Spell a kinesic command that is safe to paste into a shell."""
    return shlex.join(["kinesic", *map(str, words)])


def require(module: str, *, extra: str, purpose: str) -> None:
    """Refuse, with the install command, unless an optional dependency is there."""
    if importlib.util.find_spec(module) is None:
        raise KinesicError(f"{purpose} needs {module}. {install_hint(extra)}")


def install_hint(extra: str) -> str:
    """Say how to install an extra."""
    return f"Install kinesic again with the extra {extra}, as in a clone with: pip install '.[{extra}]'"


def file_line(path: Path | str, line: int) -> str:
    """Name a line of a file, for messages."""
    return f"{path}, line {line}" if line else str(path)


def counted(number: int, noun: str) -> str:
    """Spell `1 clip` or `2,000 clips`."""
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"

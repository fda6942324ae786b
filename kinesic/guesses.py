"""Tells the user what was guessed about a file."""

import logging
from pathlib import Path

log = logging.getLogger(__name__)

REPORTED: set[str] = set()


def report_guess(path: Path | str, text: str) -> None:
    """Log a guess once in a process, naming the first file that needed it.

    Args:
        text: A clause without a full stop. It must not name the file: equal texts are one guess.
    """
    if text not in REPORTED and log.isEnabledFor(logging.INFO):
        REPORTED.add(text)
        log.info("%s (and any like it): %s.", path, text)

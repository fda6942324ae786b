"""Reads the cells of one manifest row as paths, numbers and crops."""

import contextlib
import os
import re
import stat
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from kinesic.data.manifest.columns import URL
from kinesic.data.tables.table import Table


@dataclass(slots=True)
class ManifestRow:
    """One row of a table. A cell that cannot be read adds to `faults`, and gives an empty value.

    Attributes:
        where: The file and line, for messages.
        folder: The folder that relative paths count from.
        drafts: For each file that has yet to be put in place, where it is now.
    """

    table: Table
    cells: dict[str, str]
    where: str
    faults: list[str]
    folder: str
    drafts: Mapping[str, str]

    def fault(self, text: str) -> None:
        self.faults.append(f"{self.where}: {text}")

    def path(self, column: str) -> str:
        """Return the absolute path that a cell names, or "" if it is not a path."""
        if URL.match(cell := self.cells[column]) or "\0" in cell:
            self.fault(f"{column} {cell!r} is not a path. URLs are never opened: download the file first")
            return ""
        # The file system's spelling of UTF-8 text, which differs under a legacy locale.
        name = os.fsdecode(cell.replace("\\", "/").encode())
        path = os.path.normpath(os.path.join(self.folder, name))  # noqa: PTH118 (Path is 5 times slower)
        return self.drafts.get(path, path)

    def mode(self, column: str, path: str) -> int:
        """Return the `st_mode` of the file or folder at a cell's path, or 0 if there is none."""
        try:
            mode = os.stat(path).st_mode  # noqa: PTH116
        except OSError as error:
            reason = "does not exist" if isinstance(error, FileNotFoundError) else error.strerror
            self.fault(f"{column} {self.cells[column]!r} {reason} (looked for {path})")
            return 0
        if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
            self.fault(f"{column} {self.cells[column]!r} is neither a file nor a folder")
            return 0
        return mode

    def seconds(self, column: str) -> float | None:
        return self._parsed(column, self.table.numbers.seconds)

    def rate(self, stream: str) -> float | None:
        return self._parsed(f"{stream}_rate", self.table.numbers.number)

    def offset(self, stream: str) -> float | None:
        return self._parsed(f"{stream}_offset", self._signed_seconds)

    def crop(self) -> tuple[float, ...] | None:
        """Read four fractions, with spaces, semicolons or commas between them."""
        if not (cell := self.cells.get("crop")):
            return None
        words = re.split(r"[,;]?\s+|;" if re.search(r"[\s;]", cell) else ",", cell.strip("[]() "))
        with contextlib.suppress(ValueError):
            left, top, right, bottom = box = tuple(float(word.replace(",", ".")) for word in words)
            if 0 <= left < right <= 1 and 0 <= top < bottom <= 1:
                return box
        fix = "Give left, top, right and bottom from 0 to 1, as in 0 0 0.5 1, or rename the column"
        self.fault(f"crop is {cell!r}. {fix}")
        return None

    def _signed_seconds(self, text: str) -> float:
        seconds = self.table.numbers.seconds
        return -seconds(text[1:]) if text[0] == "-" and ":" in text else seconds(text)

    def _parsed(self, column: str, parse: Callable[[str], float]) -> float | None:
        try:
            return parse(text) if (text := self.cells.get(column)) else None
        except ValueError as error:
            self.fault(f"{column} {error}")
            return None


def person_in(cells: Mapping[str, str]) -> str:
    """Return the cell `person`. A data frame writes 1 as 1.0 if the column has an empty cell."""
    return cells.get("person", "").removesuffix(".0")

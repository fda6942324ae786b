"""Reads numbers and times as people and spreadsheets spell them."""

import math
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from kinesic.guesses import report_guess

PLAIN = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
# 1,234 is a little over one in Berlin and over a thousand in Boston, and 1.234 is the reverse.
AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
FRACTION = re.compile(r"[+-]?[0-9]*([.,])[0-9]+(?:[eE][+-]?[0-9]+)?")
GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([., '\xa0\u202f])[0-9]{3}(?:\1[0-9]{3})*(?:(?!\1)[.,][0-9]+)?")
CLOCK = re.compile(r"(?:([0-9]{1,6}):(?=[0-5]?[0-9]:))?([0-9]{1,6}):([0-5][0-9](?:[.,][0-9]+)?)")


class Numbers:
    """Parses one table's cells. Where a comma or a point is ambiguous, the other cells settle it.

    Both parsers raise ValueError, with words that can follow the column's name in a message.
    """

    def __init__(self, path: Path, rows: Sequence[Sequence[str]], delimiter: str) -> None:
        self.path, self.rows, self.delimiter = path, rows, delimiter

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The marks that some cell uses in a way that cannot be a thousands separator."""
        marks = set()
        for mark in ".,":
            cells = (cell.strip() for row in self.rows for cell in row if mark in cell)
            if any(FRACTION.fullmatch(cell) and not AMBIGUOUS.fullmatch(cell) for cell in cells):
                marks.add(mark)
        return marks | {"."} if self.delimiter == "," and not marks else marks

    def number(self, text: str) -> float:
        """Parse a finite number, with a decimal point or a decimal comma."""
        plain = text.replace("−", "-")
        if match := AMBIGUOUS.fullmatch(plain):
            if not self._is_decimal(match[1]):
                whole, fraction = plain.split(match[1])
                raise ValueError(f"{text!r} is ambiguous: write {whole}{fraction} or {whole}.{fraction}0")
        elif match := GROUPED.fullmatch(plain):
            plain = plain.replace(match[1], "")
        pointed = plain.replace(",", ".")
        if not PLAIN.fullmatch(pointed) or not math.isfinite(value := float(pointed)):
            raise ValueError(f"{text[:60]!r} is not a number" if text else "is empty")
        if "," in plain:
            report_guess(self.path, "a comma in a number is taken as the decimal mark")
        return value

    def seconds(self, text: str) -> float:
        """Parse a number of seconds, `mm:ss.fff` or `hh:mm:ss.fff`."""
        if ":" not in text:
            return self.number(text)
        if not (match := CLOCK.fullmatch(text)):
            raise ValueError(f"{text[:60]!r} is not a time: write seconds, mm:ss.fff or hh:mm:ss.fff")
        return round(3600 * int(match[1] or 0) + 60 * int(match[2]) + float(match[3].replace(",", ".")), 9)

    def _is_decimal(self, mark: str) -> bool:
        if mark == ".":
            return self.delimiter == "," or self.decimal_marks != {","}
        return self.decimal_marks == {","} or (self.delimiter == ";" and not self.decimal_marks)

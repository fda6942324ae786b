"""Opens text as editors, spreadsheets and devices save it."""

from pathlib import Path
from typing import TextIO

import charset_normalizer

from kinesic.errors import KinesicError
from kinesic.guesses import report_guess

ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def open_text(path: Path, *, newline: str | None = None, sample_bytes: int = -1) -> TextIO:
    """Open UTF-8, UTF-16 with its byte-order mark, or Windows-1252.

    Args:
        sample_bytes: Go by the start of the file alone, where only its header has words.
    """
    with path.open("rb") as file:
        sample = bytearray(file.read(sample_bytes))
        while sample[-1:] > b"\x7f" and (more := file.read(2)):  # It must not end within a character.
            sample += more
    # With no chunks to weigh, the first encoding that fits wins. Letter statistics misjudge short files.
    match = charset_normalizer.from_bytes(
        sample, steps=1, chunk_size=0, cp_isolation=ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None or "\0" in str(match):
        raise KinesicError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    if match.encoding == "cp1252":
        report_guess(path, "the text is taken as Windows-1252. If letters look wrong, save it as UTF-8")
    encoding = match.encoding.replace("utf_8", "utf_8_sig")
    return path.open(encoding=encoding, errors="replace", newline=newline)

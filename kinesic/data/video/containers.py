"""Finds damage in a video file's structure, which FFmpeg passes over in silence.

AVI, MP4 and Matroska are chains of chunks that each state their length. A file that was cut short ends
inside one, and a hole breaks the chain. MPEG-TS is a row of packets that each start with the same byte.
"""

from pathlib import Path
from typing import Literal

import numpy as np

Flaw = Literal["cut short", "damaged"]

# Matroska's Segment and Cluster, which hold the frames.
_NESTS = (b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75")


def flaw_in(path: Path) -> Flaw | None:
    """Walk the chunks of an AVI, MP4 or Matroska file, and say what is wrong with them."""
    size, position, declared = path.stat().st_size, 0, 0
    with path.open("rb") as file:
        first = file.read(16)
        measure = _riff if first[:4] == b"RIFF" else _ebml if first[:4] == b"\x1aE\xdf\xa3" else _box
        if measure is _box and first[4:8] not in (b"ftyp", b"moov", b"mdat", b"wide"):
            return None
        while position + 16 <= size:
            file.seek(position)
            step, length = measure(file.read(16))
            if not step:  # Cameras append notes and padding after the last chunk.
                return "damaged" if position + 16 < declared else None
            declared = max(declared, position + length)
            if declared > size + 1:  # RIFF may leave out its last byte of padding.
                return "cut short"
            position += step
    return None


def packet_flaw_in(path: Path) -> Flaw | None:
    """Say what is wrong with the packets of an MPEG-TS file. Camcorders put 4 bytes before each."""
    data = np.memmap(path, np.uint8, "r")
    for lead, length in ((0, 188), (4, 192)):
        marks = data[lead::length]
        if len(marks) > 4 and (marks[:4] == 0x47).all():
            return "damaged" if marks.min() != marks.max() else "cut short" if len(data) % length else None
    return None


# Each function takes a chunk's first 16 bytes. It returns the distance to the next chunk, which may lie
# inside this one, and this one's whole length. Both are 0 if the bytes start no chunk.


def _riff(head: bytes) -> tuple[int, int]:
    if not head[:4].replace(b" ", b"").isalnum():
        return 0, 0
    length = 8 + int.from_bytes(head[4:8], "little")
    nests = head[8:12] in (b"AVI ", b"AVIX", b"movi") and head[:4] in (b"RIFF", b"LIST")
    # A writer that cannot seek leaves its lengths at their greatest.
    return 12 if nests else length + length % 2, 0 if head[4:8] == b"\xff" * 4 else length


def _box(head: bytes) -> tuple[int, int]:
    length = int.from_bytes(head[:4]) if head[4:8].isalnum() else 0
    length = int.from_bytes(head[8:16]) if length == 1 else length
    return length, length


def _ebml(head: bytes) -> tuple[int, int]:
    name = 9 - head[0].bit_length()
    digits = 9 - head[name].bit_length()
    if name > 4 or digits > 8:
        return 0, 0
    unknown = (1 << 7 * digits) - 1
    content = int.from_bytes(head[name : name + digits]) & unknown
    length = 0 if content == unknown else name + digits + content
    return name + digits if head[:name] in _NESTS else length, length

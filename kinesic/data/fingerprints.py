"""Identifies a source by its content, so that an edited file is extracted again and a moved one is not."""

import contextlib
import hashlib
import json
import os
import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kinesic.data.files import version_of, write_text
from kinesic.data.keypoints.openpose import openpose_files
from kinesic.data.signals.reader import STAMPED_SUFFIXES
from kinesic.data.types import Recording, Stream
from kinesic.data.video.frames import files_of
from kinesic.data.video.probe import misread_by_first_release
from kinesic.progress import progress

# File times are coarse, so a file this new could change again unnoticed. Its digest is not remembered.
SETTLING_NS = 2_000_000_000
# Digests by the files' sizes, inodes and times, so that a command with no features folder reads a file once.
_process_digests: dict[str, str] = {}


def fingerprints(streams: Sequence[Stream], memo: Path | None = None) -> list[str | None]:
    """Return a digest of each stream's bytes, rate and range, or None where it cannot be read."""
    digests = content_digests([stream.path for stream in streams], memo)
    return [(content := digests[stream.path]) and fingerprint_of(content, stream) for stream in streams]


def fingerprints_by_stream(recordings: Iterable[Recording], memo: Path | None) -> dict[Stream, str | None]:
    """Return the `fingerprints` of all the streams that some recordings name."""
    streams = list({stream for each in recordings for stream in each.streams.values()})
    return dict(zip(streams, fingerprints(streams, memo), strict=True))


def fingerprint_of(content: str, stream: Stream) -> str:
    """Return a stream's fingerprint, given the digest of its bytes.

    A signal that was lined up with another stream's clock gets a second part, after a hyphen.
    """
    focus = (stream.crop, stream.person) if stream.crop or stream.person else ()
    # An offset of 0 changes nothing, unless it overrides a signal's time stamps.
    stamped = stream.offset == 0 and stream.path.suffix.lower() in STAMPED_SUFFIXES
    offset = (stream.offset,) if stream.offset or stamped else ()
    own = _hash(content, stream.rate, stream.start, stream.end, *focus, *offset)
    return own if stream.lined_up is None else f"{own}-{_hash(stream.lined_up)[:8]}"


def content_digests(sources: Sequence[Path], memo: Path | None = None) -> dict[Path, str | None]:
    """Return a digest of each source's bytes, or None where it cannot be read.

    Args:
        memo: A features folder, in which digests are remembered for files that stay untouched.
    """
    memo_file = memo / ".digests.json" if memo else None
    known: dict[str, str] = {}
    if memo_file:
        with contextlib.suppress(OSError, ValueError, RecursionError):
            known = json.loads(memo_file.read_bytes())
    remembered, stopping = len(known), threading.Event()

    def digest(path: Path) -> str | None:
        with contextlib.suppress(OSError):
            return content_digest(files_of(path) or openpose_files(path), known)
        return None

    paths = list(dict.fromkeys(sources))
    step = max(1, len(paths) // 256)
    batches = [paths[first : first + step] for first in range(0, len(paths), step)]
    digests: dict[Path, str | None] = {}
    with ThreadPoolExecutor(4) as pool:
        try:
            done = pool.map(
                lambda batch: {path: digest(path) for path in batch if not stopping.is_set()}, batches
            )
            for batch in progress(done, "checking sources", total=len(batches)):
                digests |= batch
        finally:
            stopping.set()  # Ctrl-C waits only for the files that are open.
    if memo_file and len(known) > remembered:
        with contextlib.suppress(OSError):  # A read-only folder only costs the next call its time.
            write_text(memo_file, json.dumps(known))
    return digests


def content_digest(files: Sequence[Path], known: dict[str, str]) -> str:
    """Digest the bytes of `files`, reading them only if `known` lacks their sizes, inodes and times.

    A video that 1.0 misread gets another digest than it had then, which makes its old rows stale.
    """
    versions = [version_of(file) for file in files]
    stamp, first_release_stamp = _hash(versions), _hash(*versions)
    settled = all(time.time_ns() - changed > SETTLING_NS for *_, changed in versions)
    if not (digest := known.get(stamp) or _process_digests.get(stamp)):
        digest = known.get(first_release_stamp) or _read_digest(files)
        digest = _hash(digest) if len(files) == 1 and misread_by_first_release(files[0]) else digest
    if settled:
        known[stamp] = _process_digests[stamp] = digest
    return digest


def _read_digest(files: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update((size := file.stat().st_size).to_bytes(8))
        if len(files) > 1:  # The names of frames decide their times.
            digest.update(os.fsencode(file.name))
        with file.open("rb") as source:
            while block := source.read(min(size + 1, 1 << 20)):
                digest.update(block)
    return digest.hexdigest()[:32]


def _hash(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]

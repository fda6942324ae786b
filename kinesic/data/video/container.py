"""Opens a file with FFmpeg, within the limit of size, and finds its video track."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
from av.stream import Disposition

from kinesic.errors import KinesicError

MAX_PIXELS = 8192 * 8192
# FFmpeg decodes a frame as it opens a file, so it needs a limit of its own. That one counts padding too.
DECODER_OPTIONS = {"max_pixels": str(MAX_PIXELS * 9 // 8)}


def check_size(width: int, height: int, what: str = "its frames are") -> None:
    """Refuse frames past the limit of size."""
    if width * height > MAX_PIXELS:
        raise KinesicError(f"{what} {width} × {height}, past the limit of 8192 × 8192. Scale it down")


def open_container(source: Any, hwaccel: Any = None, **options: str) -> Any:
    """Open a file's name or object with options for its demuxer."""
    # The timestamps that PyAV makes up by default are out of order where there are B-frames.
    options["fflags"] = "-genpts"
    return av.open(
        source, options=DECODER_OPTIONS, container_options=options, metadata_errors="replace", hwaccel=hwaccel
    )


@contextlib.contextmanager
def open_by_content(path: Path) -> Iterator[Any]:
    """Open a file without its name, from which FFmpeg would guess. A playlist is not followed."""
    with (
        path.open("rb") as file,
        io.FileIO(file.fileno(), closefd=False) as nameless,
        open_container(nameless, protocol_whitelist="none") as container,
    ):
        yield container


def format_of(container: Any) -> str:
    """Return the first of FFmpeg's names for a format, which is `mov` for MP4 and `matroska` for WebM."""
    return container.format.name.partition(",")[0]


def video_tracks(container: Any) -> list[Any]:
    """Return the video tracks that can be decoded, without covers and thumbnails."""
    stills = Disposition.attached_pic | Disposition.timed_thumbnails
    return [each for each in container.streams.video if each.codec_context and not each.disposition & stills]

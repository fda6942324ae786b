"""LSA64: Argentinian signs, one a video, named `SIGN_SUBJECT_REPETITION.mp4`. It has no official split."""

from pathlib import Path

from kinesic.data.formats.discovery import FileTree, streams
from kinesic.data.types import Recording


def read(path: Path) -> list[Recording]:
    """Read the signs and the subjects from the file names."""
    return [
        Recording(video.stem, streams(video=video), label=match[1], subject=match[2])
        for video, match in FileTree(path).matching(r"(\d{3})_(\d{3})_\d{3}\.mp4")
    ]

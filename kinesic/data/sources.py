"""Questions that any stream can answer, be it pictures or a signal."""

from kinesic.data.frames import PICTURE_SUFFIXES, VIDEO_SUFFIXES
from kinesic.data.recordings import Stream
from kinesic.data.segments import Extent
from kinesic.data.signals import read_signal
from kinesic.data.video import Pictures
from kinesic.errors import KinesicError


def extent_of(stream: Stream) -> Extent:
    """Measure a stream by reading it through."""
    if not stream.path.is_dir() and stream.path.suffix.lower() not in VIDEO_SUFFIXES | PICTURE_SUFFIXES:
        return read_signal(stream).extent
    pictures = Pictures(stream)
    try:
        for _ in pictures:
            pass
    except KinesicError as error:
        raise KinesicError(f"{stream.path}: {error}.") from error
    return pictures.extent


def rate_of(stream: Stream) -> float:
    """Return a stream's frames or samples per second: as typed, or else as measured."""
    return stream.rate or extent_of(stream).rate

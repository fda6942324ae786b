"""What a manifest describes: recordings, their streams and their labels."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from kinesic.data.segments import Segment

Task = Literal["segment", "classify"]
StreamKind = Literal["pictures", "signal"]
Split = Literal["train", "val", "test"]
Unit = Literal["seconds", "frames"]


@dataclass(frozen=True, slots=True)
class Stream:
    """A video, a picture, a folder of frames or a signal, and the part of it to use.

    Attributes:
        rate: Samples per second from the `<stream>_rate` column, for a stream with no clock of its own.
        start: The first second to use. Times still count from the stream's first frame.
        end: The second to stop before, or None for the whole stream.
    """

    path: Path
    rate: float | None = None
    start: float = 0.0
    end: float | None = None


@dataclass(frozen=True, slots=True)
class Recording:
    """One row of a manifest.

    Attributes:
        streams: By column. A stream whose cell is empty is left out.
        label: The class of the whole recording, in the classify task.
        segments: The annotations in time order, in the segment task. None if the cell is empty.
        annotations: The file that the segments came from.
        where: The file and line of the row, for messages.
        unit: What the segments count. `annotations.timed_segments` gives them in seconds.
        segment_lines: The line of each segment in its file, where known.
        span: The row's `start` and `end`, if it has either. Each of its streams has them too.
    """

    id: str
    streams: dict[str, Stream]
    label: str | None = None
    segments: tuple[Segment, ...] | None = None
    annotations: Path | None = None
    subject: str | None = None
    split: Split | None = None
    camera: str | None = None
    notes: dict[str, str] = field(default_factory=dict)
    where: str = ""
    unit: Unit = "seconds"
    segment_lines: tuple[int, ...] = field(default=(), compare=False)
    span: tuple[float, float | None] | None = field(default=None, compare=False)

    @property
    def labelled(self) -> bool:
        return self.label is not None or self.segments is not None


@dataclass(frozen=True)
class Manifest:
    """Recordings in input order.

    Attributes:
        path: The table, folder or first file that they were read from.
        streams: The kind of each stream column, in column order.
        task: None if no recording is labelled.
    """

    path: Path
    recordings: tuple[Recording, ...]
    streams: dict[str, StreamKind]
    task: Task | None

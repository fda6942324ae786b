"""What a decoder is asked for, and what it answers."""

from dataclasses import dataclass, field

import numpy as np

from kinesic.data.recipe import Recipe
from kinesic.data.types import Extent, Stream
from kinesic.extract.views import View, view_of


@dataclass(frozen=True, slots=True)
class Job:
    """One stream of one recording, and the recipes to apply to it, by modality.

    Attributes:
        section: `(i, n)` to read only the i-th, from 0, of at most n stretches of the stream.
        views: Each modality's class of view. It is looked up here, as a worker's `VIEWS` lacks a user's own.
    """

    id: str
    stream: Stream
    recipes: dict[str, Recipe]
    fingerprint: str = ""
    section: tuple[int, int] | None = None
    views: dict[str, type[View]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, recipe in self.recipes.items():
            if name not in self.views and not recipe.is_signal:
                self.views[name] = view_of(recipe)


@dataclass(frozen=True, slots=True)
class Chunk:
    """Consecutive samples of one modality.

    Attributes:
        frames: (n,) the index of each in its source.
        times: (n,) seconds.
        values: (n, width) rows, or on their way to an encoder, uint8 RGB pictures as the view gives them:
            (n, height, width, 3) or (n, stack_size, height, width, 3). A window is an axis before the height.
        repeats: (n,) how many rows each stands for, so that a repeated frame is encoded once. It is 0 for
            a picture that only gives `change` pooling something to compare the next with.
        absent: The positions of those in which the view did not find its subject. Their pictures are black.
    """

    modality: str
    frames: np.ndarray
    times: np.ndarray
    values: np.ndarray
    repeats: np.ndarray
    absent: list[int] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Seam:
    """The first frame of a section. The previous section's decoder reads it too, and the two must agree."""

    index: int
    seconds: float
    checksum: int


@dataclass(frozen=True, slots=True)
class Finished:
    """A stream was read to its end. The attributes are those of its `VideoReader`."""

    extent: Extent
    remarks: tuple[str, ...] = ()
    decoder_note: str = ""


@dataclass(frozen=True, slots=True)
class SectionFinished:
    """A section of `count` frames was read.

    Attributes:
        first: None if the section lies past the stream's end.
        following: The next section's first frame, or else how the stream ended.
    """

    first: Seam | None = None
    count: int = 0
    following: Seam | Finished | None = None
    decoder_note: str = ""


@dataclass(frozen=True, slots=True)
class Failed:
    """A stream could not be read. Its earlier chunks are void."""

    reason: str


Message = Chunk | Finished | Failed

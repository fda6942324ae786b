"""A modality's recipe: all that decides the values in its store."""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from kinesic.data.types import Stream
from kinesic.errors import KinesicError
from kinesic.schema import Count, Positive, Weight, Whole, file_format

ColourValue = tuple[Whole, Whole, Whole]
PointLayout = Literal["xy", "xyz", "xyc", "xyzc"]
Side = Annotated[int, "a size from 16 to 2048 pixels", lambda value: 16 <= value <= 2048]
Cells = Annotated[int, "a whole number from 1 to 128", lambda value: 1 <= value <= 128]

# The green and red gloves of the CNN-LSTM paper, as (low, high) in BGR.
PAPER_GLOVES = (((0, 120, 0), (140, 255, 100)), ((25, 0, 75), (180, 38, 255)))


@file_format(
    "stream fps sampling frames motion seed crop view depth_range mask_space mask_ranges size encoder stage "
    "pooling grid precision weights trained_on calibration",
    added="channels options keypoints person follow window window_seconds",
)
@dataclass(frozen=True)
class Recipe:
    """Stream → sampling → crop → view → encoder → pooling.

    Attributes:
        stream: The manifest column that is read.
        fps: Frames sampled per second, or every frame. Signals keep every sample.
        sampling: Which of those frames are kept: all; `frames` of them, evenly spread; the CNN-LSTM
            paper's rule for `frames` of them; those that differ from the last kept by `motion`;
            `frames` at random; or the first alone.
        motion: The mean change in grey level, out of 255, that motion sampling waits for.
        seed: Seeds random sampling.
        crop: Left, top, right and bottom, as fractions of the upright frame.
        view: A name in `extract.views.VIEWS`, or `signal`.
        depth_range: The 16-bit depths that become black and white. Depth in 8 bits is used as it is.
        mask_space: The colour space of `mask_ranges`, on OpenCV's scales.
        mask_ranges: The (low, high) colours that the glove view keeps.
        size: The side of the square that the frame is resized to. By default, the encoder's own.
        encoder: A timm name, a weights file, a `finetune` folder or a video model. With none, the view
            itself is averaged over a grid.
        stage: The encoder's stage to read, as an index into its feature maps. By default, its last.
        pooling: The mean over space; the mean of each cell of a `grid` × `grid`; the whole map; an
            encoder's `change` since the previous frame; or the grid of raw flow in four `directions`.
        precision: The encoder's number format. `auto` is the fastest floating-point one that the device
            has in hardware. `fastest` is `int8` where that is faster and needs no calibration, or `auto`.
        weights: The SHA-256 of the encoder's weights. Filled in by `extract`.
        trained_on: The subjects and recordings that a fine-tuned encoder has seen. Filled in by `extract`.
        calibration: The int8 network's range for each activation; None in floating point. Filled in by
            `extract`.
        channels: The names of a signal's channels, if its tables have a header. Filled in by `extract`.
        options: The view's own settings, which its class declares.
        keypoints: If a row is a list of points, what each has: coordinates, and perhaps a confidence, which
            is 0 where the point is missing. Filled in by `extract`.
        person: Whom a view looks at, counted from the left from 1, where the manifest does not say.
        follow: Show the view a square around what moves, or around the person where one is found. `hands` is
            as `motion`, and records that the videos show hands alone. `auto` becomes what suits the column's
            videos. For landmarks, `auto` leaves the modality out if they show no people.
        window: How many frames the encoder sees for a row, of which the row's own is the last. `extract`
            fills in that of MKTB or a video model.
        window_seconds: The time that those frames are spread over. Filled in likewise.
    """

    stream: str = ""
    fps: Positive | Literal["native"] = 5.0
    sampling: Literal["all", "count", "paper", "motion", "random", "first"] = "all"
    frames: Count = 80
    motion: Weight = 2.0
    seed: Whole = 0
    crop: tuple[Weight, Weight, Weight, Weight] = (0.0, 0.0, 1.0, 1.0)
    view: str = "colour"
    depth_range: tuple[Weight, Weight] | None = None
    mask_space: Literal["bgr", "hsv"] = "bgr"
    mask_ranges: tuple[tuple[ColourValue, ColourValue], ...] = PAPER_GLOVES
    size: Side | None = None
    encoder: str | None = None
    stage: int | None = None
    pooling: Literal["mean", "grid", "flatten", "change", "directions"] = "mean"
    grid: Cells = 2
    precision: Literal["auto", "fastest", "fp32", "bf16", "fp16", "int8"] = "auto"
    weights: str | None = None
    trained_on: dict[str, tuple[str, ...]] | None = None
    calibration: dict[str, tuple[float, float]] | None = None
    channels: tuple[str, ...] | None = None
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    keypoints: PointLayout | None = None
    person: Count | None = None
    follow: Literal["none", "motion", "hands", "person", "auto"] = "none"
    window: Cells | None = None
    window_seconds: Positive | None = None

    def __post_init__(self) -> None:
        left, top, right, bottom = self.crop
        if not (left < right <= 1 and top < bottom <= 1):
            raise KinesicError(
                f"crop {list(self.crop)} is not a box. Give left, top, right and bottom from 0 to 1."
            )
        if self.depth_range and self.depth_range[0] >= self.depth_range[1]:
            raise KinesicError(f"depth_range {list(self.depth_range)} must go from near to far.")
        if self.pooling == "change" and not self.encoder:
            raise KinesicError("pooling: change needs an encoder. Name one, or set pooling to grid.")
        if self.is_windowed and not self.encoder:
            raise KinesicError("A window needs an encoder that sees motion. Name one, or leave window out.")
        if self.pooling == "directions" and (self.encoder or self.view != "flow"):
            raise KinesicError("pooling: directions is for raw flow, with no encoder. Set pooling to grid.")

    @property
    def is_signal(self) -> bool:
        return self.view == "signal"

    @property
    def is_windowed(self) -> bool:
        return (self.window or 1) > 1

    def focused_on(self, stream: Stream) -> "Recipe":
        """Return this recipe for one row of a manifest. Its crop is taken within the row's."""
        left, top, right, bottom = stream.crop or (0.0, 0.0, 1.0, 1.0)
        edges = zip(self.crop, (left, top) * 2, (right - left, bottom - top) * 2, strict=True)
        crop: Any = tuple(min(1.0, start + share * size) for share, start, size in edges)
        return dataclasses.replace(
            self, crop=crop, person=int(stream.person) if stream.person else self.person
        )

    def differences(self, wanted: "Recipe") -> list[str]:
        """Say in what this recipe's values would differ from those of `wanted`.

        An encoder is known by its weights, so that its file can move.
        """
        ours, theirs = dataclasses.asdict(self), dataclasses.asdict(wanted)
        if self.weights == wanted.weights:
            del ours["encoder"]
        if self.precision != wanted.precision or not wanted.calibration:
            del ours["calibration"]
        if {self.follow, wanted.follow} == {"motion", "hands"}:
            del ours["follow"]
        for key in ("channels", "keypoints"):  # Older stores know neither.
            if not (ours[key] and theirs[key]):
                del ours[key]
        changed = [key for key in ours if ours[key] != theirs[key] and key != "trained_on"]
        return [f"{key} {ours[key]!s:.60} → {theirs[key]!s:.60}" for key in changed]

"""What a run records: what was trained, on what, and its predictions for the held-out recordings."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from kinesic.data.files import write_text
from kinesic.data.recipe import Recipe
from kinesic.data.tiers import joined
from kinesic.data.types import BACKGROUND, Extent, Segment, Stream, Task
from kinesic.errors import KinesicError
from kinesic.schema import FORMAT_VERSION, build, check_version, file_format, to_plain

T = TypeVar("T")

RUN_FILE, RESULT_FILE, CONFIG_FILE = "run.json", "result.json", "config.yaml"
MODEL_FILE = "model.safetensors"
# The final model counts as one more fold, after the last.
FINAL, FINAL_FOLDER = -1, "fold-final"
# The two files that make a `finetune` folder an encoder.
ENCODER_CARD, ENCODER_WEIGHTS = "encoder.json", "encoder.safetensors"
# Those of a video model, as transformers saves it. The weights are in either of two formats.
VIDEO_CONFIGS = ("config.json", "preprocessor_config.json", "video_preprocessor_config.json")
VIDEO_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
# The keys of a recipe that decide what a fine-tuned encoder was shown in training. Its card keeps them.
SHOWN = ("view", "size", "fps", "crop", "depth_range", "mask_space", "mask_ranges")


@file_format("train val test")
@dataclass(frozen=True)
class Split:
    """The recordings on each side of one fold.

    Attributes:
        train: The ids of the training recordings.
        val: The ids of the validation recordings.
        test: The ids of the test recordings.
    """

    train: tuple[str, ...]
    val: tuple[str, ...]
    test: tuple[str, ...]

    def __iter__(self) -> Iterator[tuple[str, ...]]:
        return iter((self.train, self.val, self.test))

    def among(self, ids: Container[str]) -> "Split":
        """Return this split without the recordings that are not in `ids`."""
        return Split(*(tuple(id for id in side if id in ids) for side in self))


@file_format(
    "id subject extent truth predicted probabilities media fingerprints", added="media_rate media_offset"
)
@dataclass(frozen=True)
class RecordingResult:
    """The truth and the prediction for one held-out recording. A clip has one segment of each.

    Attributes:
        truth: As annotated: time that no segment covers is background.
        predicted: In time order.
        probabilities: For a clip, its likeliest classes, best first.
        media: The recording's first video or folder of frames, relative to the run.
        fingerprints: Of each stream that the prediction was made from.
        media_rate: The frames per second that the manifest states for `media`.
        media_offset: The second of the recording at which `media` starts, if the manifest states one.
    """

    id: str
    subject: str | None
    extent: Extent
    truth: tuple[Segment, ...]
    predicted: tuple[Segment, ...]
    probabilities: dict[str, float] = dataclasses.field(default_factory=dict)
    media: str | None = None
    fingerprints: tuple[str, ...] = ()
    media_rate: float | None = None
    media_offset: float | None = None

    def video(self, folder: Path) -> Stream | None:
        """Return `media` as a stream, given the folder that its path counts from."""
        return Stream(folder / self.media, self.media_rate, offset=self.media_offset) if self.media else None


@file_format("rule epoch seed history outcomes validation rate scores recipes")
@dataclass(frozen=True)
class FoldResult:
    """One finished fold.

    Attributes:
        rule: How the epoch was chosen, in words.
        epoch: The chosen epoch, from 1.
        history: Per epoch: `loss`, `accuracy` and, with validation data, `val_loss` and `val_accuracy`.
        outcomes: On the test recordings.
        validation: The same on the validation recordings, by which settings may be ranked.
        rate: The steps per second that a head works at.
        scores: Test scores that outcomes do not give: those of re-identification, or of masks.
        recipes: The fold's own, if encoders were fine-tuned inside each. The run's are then the first's.
    """

    rule: str
    epoch: int
    seed: int
    history: tuple[dict[str, float], ...]
    outcomes: tuple[RecordingResult, ...]
    validation: tuple[RecordingResult, ...] = ()
    rate: float | None = None
    scores: dict[str, float] = dataclasses.field(default_factory=dict)
    recipes: dict[str, Recipe] | None = None

    def moved(self, old: Path, new: Path) -> "FoldResult":
        """Return this result of the run `old`, with its media relative to the folder `new`."""
        old, new = old.resolve(), new.resolve()
        outcomes, validation = (
            tuple(dataclasses.replace(o, media=o.media and os.path.relpath(old / o.media, new)) for o in side)
            for side in (self.outcomes, self.validation)
        )
        return dataclasses.replace(self, outcomes=outcomes, validation=validation)

    @staticmethod
    def of_tiers(tiers: Mapping[str, "FoldResult"]) -> "FoldResult":
        """Join the tiers' results on the same recordings. The history and the epoch are the first tier's."""

        def merged(*results: RecordingResult) -> RecordingResult:
            own = dict(zip(tiers, results, strict=True)).items()
            truth, predicted = joined({t: r.truth for t, r in own}), joined({t: r.predicted for t, r in own})
            return dataclasses.replace(results[0], truth=truth, predicted=predicted)

        folds = list(tiers.values())
        outcomes = tuple(map(merged, *(each.outcomes for each in folds)))
        validation = tuple(map(merged, *(each.validation for each in folds)))
        return dataclasses.replace(folds[0], outcomes=outcomes, validation=validation)


@file_format("kind task classes recipes widths splits config data", added="rates refit tiers proposed")
@dataclass(frozen=True)
class Run:
    """What all folds of a run share.

    Attributes:
        kind: `head` for a temporal head over stores, `pixels` for a network trained on frames.
        recipes: By modality, in the order that the model takes them.
        widths: The width of each modality's rows.
        config: The resolved configuration, as in config.yaml.
        data: A digest of the labels and sources, which tells a resumed run from a changed one.
        rates: By stream, the values that its rate column had.
        refit: The recordings that the final model learns from. Empty if the folds label new recordings.
        tiers: Those of the annotations. If there are several, each has a run of its own within this one.
        proposed: The recordings whose labels began as a model's proposals.
    """

    kind: Literal["head", "pixels"]
    task: Task
    classes: tuple[str, ...]
    recipes: dict[str, Recipe]
    widths: dict[str, int]
    splits: tuple[Split, ...]
    config: dict[str, Any]
    data: str
    rates: dict[str, tuple[float, ...]] = dataclasses.field(default_factory=dict)
    refit: tuple[str, ...] = ()
    tiers: tuple[str, ...] = ()
    proposed: tuple[str, ...] = ()

    @property
    def ignore(self) -> list[str]:
        """The classes that are not gestures."""
        return list(self.config.get("ignore", [BACKGROUND]))

    @property
    def revision(self) -> int:
        """The revision of the default settings that the run was made with."""
        return int(self.config.get("defaults", 2 if "splice" in self.config.get("train", ()) else 1))

    @property
    def has_first_release_heads(self) -> bool:
        """Whether 1.0, which had no splicing, trained its heads. They cannot be trained further."""
        return self.kind == "head" and "splice" not in self.config["train"]

    def has_data_of(self, other: "Run") -> bool:
        """Tell whether two runs have the same labels, sources, splits and recipes."""
        if (self.data, self.splits, list(self.recipes)) != (other.data, other.splits, list(other.recipes)):
            return False
        if self.refit and self.refit != other.refit:
            return False
        return not any(self.recipes[name].differences(recipe) for name, recipe in other.recipes.items())


def data_digest(rows: Iterable[tuple[object, ...]]) -> str:
    """Digest the labels and sources that a run is trained on. Their spelling is part of format 1."""

    def spelling(value: object) -> str:
        if isinstance(value, Segment):
            times = f"start={value.start!r}, end={value.end!r}"
            return f"Segment({times}, label={value.label!r}, confidence={value.confidence!r}){value.tier}"
        if isinstance(value, tuple):
            return f"({', '.join(map(spelling, value))}{',' * (len(value) == 1)})"
        return repr(value)

    return hashlib.sha256("".join(map(spelling, rows)).encode()).hexdigest()[:32]


def write_record(path: Path, record: Any) -> None:
    """Save a dataclass as JSON, under the format version."""
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, **to_plain(record)}, ensure_ascii=False))


def read_record(path: Path, kind: type[T]) -> T:
    """Load a dataclass that `write_record` saved."""
    try:
        fields = json.loads(path.read_bytes())
        check_version(path, fields.pop("format_version"))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise KinesicError(f"{path} is damaged ({error}). Train again with --overwrite.") from error
    return build(kind, fields, str(path))


def read_card(encoder: str) -> dict[str, Any] | None:
    """Return an encoder's card, if it is a `finetune` folder."""
    path = Path(encoder).expanduser() / ENCODER_CARD
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else None
    except (ValueError, TypeError, RecursionError) as error:
        raise KinesicError(f"{path} is damaged ({error}). Fine-tune again with --overwrite.") from error

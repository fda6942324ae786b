"""The run folder: what was trained, on what, and what it made of the recordings that it never saw.

RUN/config.yaml                the resolved configuration
RUN/run.json                   a `Run`
RUN/fold-N/model.safetensors   weights, normalisation and decoding statistics
RUN/fold-N/result.json         a `FoldResult`, written last: the fold is finished once it is there
"""

import dataclasses
import json
import os
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from kinesic.data.files import write_text
from kinesic.data.recipe import Recipe
from kinesic.data.schema import build
from kinesic.data.types import BACKGROUND, Extent, Segment, Task
from kinesic.errors import KinesicError

T = TypeVar("T")

FORMAT_VERSION = 1
RUN_FILE, RESULT_FILE = "run.json", "result.json"


@dataclass(frozen=True)
class Split:
    """The ids on each side of one fold."""

    train: tuple[str, ...]
    val: tuple[str, ...]
    test: tuple[str, ...]

    def among(self, ids: Container[str]) -> "Split":
        """Return this split without the recordings that are not in `ids`."""
        return Split(*(tuple(id for id in side if id in ids) for side in (self.train, self.val, self.test)))


@dataclass(frozen=True)
class RecordingResult:
    """The truth and the prediction for one held-out recording. A clip has one segment of each.

    Attributes:
        truth: As annotated: time that no segment covers is background.
        predicted: In time order.
        probabilities: For a clip, its likeliest classes, best first.
        media: The recording's first video or folder of frames, relative to the run.
        fingerprints: Of each stream that the prediction was made from.
    """

    id: str
    subject: str | None
    extent: Extent
    truth: tuple[Segment, ...]
    predicted: tuple[Segment, ...]
    probabilities: dict[str, float] = dataclasses.field(default_factory=dict)
    media: str | None = None
    fingerprints: tuple[str, ...] = ()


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

    @property
    def ignore(self) -> list[str]:
        """The classes that are no gestures."""
        return list(self.config.get("ignore", [BACKGROUND]))


def fold_folder(run: Path, fold: int) -> Path:
    """Return the folder of one fold, counted from 0."""
    return run / f"fold-{fold}"


def encoder_folder(run: Path, recipe: Recipe) -> Path:
    """Return where a run keeps its copy of an encoder that was a local file."""
    return run / "encoders" / (recipe.weights or "")[:16]


def check_version(path: Path, version: int) -> None:
    """Refuse a file from a later format than this release reads."""
    if version > FORMAT_VERSION:
        raise KinesicError(
            f"{path} has format version {version}, and this kinesic reads up to {FORMAT_VERSION}. "
            "Upgrade kinesic to open it."
        )


def write_record(path: Path, record: Any) -> None:
    """Save a dataclass as JSON, under the format version."""
    fields = {"format_version": FORMAT_VERSION, **vars(record)}
    write_text(path, json.dumps(fields, default=_fields, ensure_ascii=False))


def _fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def read_record(path: Path, kind: type[T]) -> T:
    """Load a dataclass that `write_record` saved."""
    try:
        fields = json.loads(path.read_bytes())
        check_version(path, fields.pop("format_version"))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise KinesicError(f"{path} is damaged ({error}). Train again with --overwrite.") from error
    return build(kind, fields, str(path))


def is_run(folder: Path) -> bool:
    """Tell whether a training has been started in `folder`."""
    return (folder / RUN_FILE).is_file()


def started_run(folder: Path) -> Run | None:
    """Open a run, finished or not. None if `folder` holds none."""
    return read_record(folder / RUN_FILE, Run) if is_run(folder) else None


def unfinished_folds(folder: Path, run: Run) -> list[int]:
    """Return the folds that have no result yet."""
    return [n for n in range(len(run.splits)) if not (fold_folder(folder, n) / RESULT_FILE).is_file()]


def read_run(folder: Path) -> Run:
    """Open a run whose training has finished."""
    if not (run := started_run(folder)):
        raise KinesicError(f"{folder} is not a run: it has no run.json. Make one with `kinesic run`.")
    if unfinished_folds(folder, run):
        raise KinesicError(
            f"{folder} is not usable yet: its training did not finish. "
            "Repeat the command that started it, and it will resume."
        )
    return run


def read_results(folder: Path, run: Run) -> list[FoldResult]:
    """Return the result of every fold."""
    folds = range(len(run.splits))
    return [read_record(fold_folder(folder, fold) / RESULT_FILE, FoldResult) for fold in folds]

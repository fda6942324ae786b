"""Plans training on pixels: which recordings, columns and splits. It is checked before any decoding."""

import dataclasses
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kinesic.data.recipe import Recipe
from kinesic.data.runs.records import Split
from kinesic.data.schema import to_plain
from kinesic.data.types import Manifest, Recording
from kinesic.errors import KinesicError, listing, raise_faults, unknown
from kinesic.evaluate.reid import JUNK
from kinesic.extract.views import VIEWS
from kinesic.extract.weights import identified, locate
from kinesic.models.encoders import pix2pix
from kinesic.models.encoders.backbones import load_backbone
from kinesic.models.encoders.sources import SHOWN
from kinesic.pipeline.config import Config
from kinesic.pipeline.train import earlier_splits, plan_splits
from kinesic.train.overlaps import excerpts_of
from kinesic.train.pixels.settings import FinetuneSettings
from kinesic.train.splits import make_splits

log = logging.getLogger(__name__)

FRAME_CACHE = ".frames"
SMALLEST_SIZE = 32


@dataclass(frozen=True)
class Syllabus:
    """What is to be learnt.

    Attributes:
        recordings: Those that have the stream, and labels if any are needed.
        columns: The stream; and for pix2pix, then its masks.
        recipe: What the network is shown, and the backbone that it starts from.
        reid: The test recordings are of people who are not among the classes.
    """

    manifest: Manifest
    config: Config
    recordings: tuple[Recording, ...]
    columns: tuple[str, ...]
    recipe: Recipe
    splits: tuple[Split, ...]
    reid: bool = False

    @classmethod
    def plan(
        cls,
        manifest: Manifest,
        config: Config,
        splits: tuple[Split, ...] | None = None,
        run: Path | None = None,
    ) -> "Syllabus":
        """Plan for a configuration whose `finetune` section is completed, and for the folder `run`."""
        settings = config.finetune
        columns = _columns(manifest, settings)
        if settings.kind == "pix2pix":
            recordings = manifest.recordings
            faults = [
                f"{r.where or r.id}: it has no {c}."
                for r in recordings
                for c in columns
                if c not in r.streams
            ]
            raise_faults("pix2pix needs a picture and its mask in every row", faults)
            # Masks can be alike by chance, as empty ones are, so only the pictures show copies.
            pictures = [
                dataclasses.replace(r, streams={columns[0]: r.streams[columns[0]]}) for r in recordings
            ]
            splits = _splits(pictures, config, config.train.validation, run)
            return cls(manifest, config, recordings, columns, _recipe(config, columns[0]), splits)
        if settings.kind == "mktb" and manifest.task == "segment":
            raise KinesicError(
                f"MKTB labels whole clips, and {manifest.path} has annotations. Give each gesture a row, "
                "with start, end and label; or train on single frames, with --model resnet50."
            )
        usable = {
            each.id: each for each in manifest.recordings if each.labelled and columns[0] in each.streams
        }
        recordings = tuple(usable.values())
        if reid := not splits and _reidentifies(recordings, settings):
            splits = _identity_splits(recordings, config)
        splits = splits or plan_splits(manifest, config, run=run)
        if left_out := [each.id for each in manifest.recordings if each.id not in usable]:
            log.warning("Left out, having no %s or no labels: %s.", columns[0], listing(left_out))
        return cls(manifest, config, recordings, columns, _recipe(config, columns[0]), splits, reid)

    def settings_record(self) -> dict[str, Any]:
        """Return the part of the configuration that bears on the result, so that no other blocks a rerun."""
        plain = to_plain(self.config)
        picture = {
            key: value for key, value in plain["modalities"].get("picture", {}).items() if key in SHOWN
        }
        for key in ("view", "size", "fps"):
            picture.pop(key, None)
        return {
            **{key: plain[key] for key in ("seed", "split_seed", "device", "folds", "ignore", "finetune")},
            "train": {"validation": plain["train"]["validation"]},
            "modalities": {"picture": picture},
        }


def _columns(manifest: Manifest, settings: FinetuneSettings) -> tuple[str, ...]:
    pictures = [column for column, kind in manifest.streams.items() if kind == "pictures"]
    for name in {settings.stream, settings.mask} - {None, *pictures}:
        raise unknown("column of pictures", name, pictures)
    mask = settings.mask or ("mask" if "mask" in pictures else None)
    others = [column for column in pictures if column != mask]
    stream = settings.stream or next(iter(others), None)
    if not stream:
        raise KinesicError(f"{manifest.path} has no column of videos or pictures to train on.")
    if settings.kind != "pix2pix":
        return (stream,)
    masks = [mask] if mask else [column for column in others if column != stream]
    if len(masks) != 1 or masks == [stream]:
        raise KinesicError(
            f"pix2pix needs a column of pictures and one of masks, and {manifest.path} has "
            f"{listing(pictures)}. Name them image and mask, or set finetune.stream and finetune.mask."
        )
    return stream, masks[0]


def _recipe(config: Config, stream: str) -> Recipe:
    """Return what the network is shown. The crop and the ranges are those of the `picture` modality."""
    settings, picture = config.finetune, config.modalities.get("picture", Recipe())
    if settings.view not in VIEWS:
        raise unknown("view", settings.view, VIEWS)
    if settings.kind == "pix2pix":
        encoder, size = None, settings.size or pix2pix.SIZE
        if size % pix2pix.STRIDE:
            raise KinesicError(f"pix2pix needs a finetune.size that divides by {pix2pix.STRIDE}, not {size}.")
    else:
        source = locate(encoder := settings.encoder or "")
        if not source.file or (source.card and source.card["kind"] == "pix2pix"):
            raise KinesicError(f"{encoder} cannot be a backbone. Give a timm model, or its weights file.")
        size = settings.size or load_backbone(source).size
    if size < SMALLEST_SIZE:
        raise KinesicError(f"finetune.size must be at least {SMALLEST_SIZE} pixels, not {size}.")
    shown: dict[str, Any] = {key: getattr(picture, key) for key in SHOWN} | {
        "view": settings.view,
        "size": size,
        "fps": settings.fps,
    }
    return identified(Recipe(stream=stream, encoder=encoder, **shown))


def _splits(
    recordings: Sequence[Recording], config: Config, validation: float, run: Path | None = None
) -> tuple[Split, ...]:
    return make_splits(
        recordings,
        excerpts_of(recordings),
        folds=config.folds,
        validation=validation,
        seed=config.split_seed,
        earlier=earlier_splits(config, None, run),
    )


def _reidentifies(recordings: Sequence[Recording], settings: FinetuneSettings) -> bool:
    if settings.reid is not None:
        return settings.reid
    tested = {each.label for each in recordings if each.split == "test" and each.camera} - {None, JUNK}
    return bool(tested) and not any(each.label in tested for each in recordings if each.split != "test")


def _identity_splits(recordings: Sequence[Recording], config: Config) -> tuple[Split, ...]:
    """Hold whole identities out. There is no validation, since new identities are no class."""
    if not recordings or any(each.label is None for each in recordings):
        raise KinesicError("Re-identification needs each clip's identity in the label column.")
    people = [
        dataclasses.replace(each, subject=each.label, label=None)
        for each in recordings
        if each.label != JUNK or each.split == "test"
    ]
    return tuple(Split(each.train + each.val, (), each.test) for each in _splits(people, config, 0))

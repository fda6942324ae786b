"""The configuration: defaults, then presets and files, then options, then `--set`."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

import yaml

from kinesic.data.kinds import refuse_other_kind
from kinesic.data.recipe import Recipe
from kinesic.data.runs.records import read_card
from kinesic.data.store import stored_recipes
from kinesic.data.text import open_text
from kinesic.data.types import BACKGROUND
from kinesic.errors import KinesicError, unknown
from kinesic.extract.settings import ExtractSettings
from kinesic.models.heads.settings import HeadSettings
from kinesic.pipeline.defaults import (
    DEFAULT_MODALITIES,
    REVISION,
    default_recipe,
    former_defaults,
    revision_of,
)
from kinesic.schema import build, check_nesting
from kinesic.train.heads.settings import TrainSettings
from kinesic.train.pixels.settings import FinetuneSettings

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.yaml"))}


# The options that stand for one key each.
KEYS = {
    "device": "device",
    "seed": "seed",
    "folds": "folds",
    "head": "head.name",
    "epochs": "train.epochs",
    "modalities": "train.modalities",
}


class Options(TypedDict, total=False):
    """The keyword arguments that several functions share. Each is the command-line option of the same name.

    Attributes:
        config: A preset's name, a YAML file or a dictionary of settings. In a list of them, later ones win.
        set: Single settings by dotted key, as in `{"train.learning_rate": 0.001}`. These win over all others.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        seed: The seed for the initial weights, the batches and the augmentation. It does not change the
            split.
        folds: Cross-validate. `subject` holds out each subject in turn, and a number makes that many groups.
        head: `tmmf`, `mstcn`, `lstm`, or a name given to `add_head`.
        epochs: The number of passes over the training data.
        modalities: The modalities to use, as a list or separated by commas.
        encoder: A timm model's name, a weights file, a `finetune` folder, a video model, or a name given to
            `add_encoder`. It replaces the default modalities with one for each video column.
        fps: The frames per second to extract, or `native` for all of them.
        precision: The encoder's number format: `auto`, `fastest`, `fp32`, `bf16`, `fp16` or `int8`.
    """

    config: str | Path | Mapping[str, Any] | Sequence[str | Path | Mapping[str, Any]] | None
    set: Mapping[str, Any] | None
    device: str | None
    seed: int | None
    folds: int | str | None
    head: str | None
    epochs: int | None
    modalities: Sequence[str] | str | None
    encoder: str | Path | None
    fps: float | str | None
    precision: str | None


Seed = Annotated[int, "a whole number from 0 to 4294967295", lambda value: 0 <= value < 2**32]
Revision = Annotated[int, f"a whole number from 1 to {REVISION}", lambda value: 1 <= value <= REVISION]
Folds = Annotated[int, "a whole number from 2", lambda value: value >= 2]


@dataclass(frozen=True)
class Config:
    """All settings.

    Attributes:
        defaults: The revision of the defaults, which a folder keeps from when it was made.
        seed: Decides the initial weights, the order of batches and the augmentation.
        split_seed: Decides who is held out. It is separate, so that seeds are compared on the same split.
        folds: Cross-validate: leave out each subject in turn, or each of this many groups.
        classes: If given, any other label is a fault, which catches misspellings.
        ignore: The classes that are no gestures, and so count for no segment score.
        modalities: Recipes by name. One without a `stream` applies to every video column.
        keypoints: By signal column, the values of each point, or `none`. By default, the files show this.
    """

    defaults: Revision = REVISION
    seed: Seed = 0
    split_seed: Seed = 0
    device: str = "auto"
    folds: Literal["subject"] | Folds | None = None
    classes: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = (BACKGROUND,)
    modalities: dict[str, Recipe] = field(default_factory=dict)
    keypoints: dict[str, Literal["xy", "xyz", "xyc", "xyzc", "none"]] = field(default_factory=dict)
    extract: ExtractSettings = field(default_factory=ExtractSettings)
    head: HeadSettings = field(default_factory=HeadSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    finetune: FinetuneSettings = field(default_factory=FinetuneSettings)


def resolve(options: Options, features: Path | None = None, output: Path | None = None) -> Config:
    """Work out the configuration that a command's options ask for.

    Args:
        features: A folder of stores. The default modalities keep the sizes that they have there.
        output: A run or a sweep, which keeps the defaults that it was made with.
    """
    for name in options.keys() - Options.__annotations__.keys():
        raise unknown("option", name, Options.__annotations__)
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    check_nesting(given, "A setting")
    values: dict[str, Any] = {"defaults": revision_of(output) if output else REVISION}
    sources = given.get("config", ())
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        _merge(values, source if isinstance(source, Mapping) else read_config(source))
    if implied := not values.get("modalities"):
        own = {"picture": {"encoder": str(given["encoder"])}} if "encoder" in given else DEFAULT_MODALITIES
        _merge(values, {"modalities": own})
    _apply_options(values, given)

    former = former_defaults(build(Config, {"defaults": values["defaults"]}).defaults)
    settings: dict[str, Any] = {}
    _merge(settings, {key: old for key, old in former.items() if not key.startswith("modalities")})
    _merge(settings, values)
    config = build(Config, settings)
    for name, recipe in list(config.modalities.items()):  # An older folder does not gain later modalities.
        if implied and recipe.follow == "auto" and f"modalities.{name}" in former:
            del config.modalities[name]
    if implied and "encoder" not in given and not config.finetune.model:
        _complete_default_modalities(config, values["modalities"], features)
    return config


def for_tiers(config: Config, tiers: Sequence[str]) -> Config:
    """Turn automatic mirroring off where there are several tiers, as it would swap a left and a right one."""
    if len(tiers) > 1 and config.train.mirror == "auto":
        return dataclasses.replace(config, train=dataclasses.replace(config.train, mirror=0.0))
    return config


def _apply_options(values: dict[str, Any], given: dict[str, Any]) -> None:
    """Put the options that stand for settings, and then `set`, over the values from presets and files."""
    for recipe in _recipes(values):
        if "fps" in given:
            recipe["fps"] = given["fps"]
        if recipe.get("encoder"):
            recipe |= {name: str(given[name]) for name in ("encoder", "precision") if name in given}
    if isinstance(given.get("modalities"), str):
        given["modalities"] = [name.strip() for name in given["modalities"].split(",")]
    if re.fullmatch(r"\d+", str(given.get("folds"))):
        given["folds"] = int(given["folds"])
    _merge(values, {KEYS[name]: value for name, value in given.items() if name in KEYS})
    _merge(values, given.get("set", {}))
    if isinstance(values["modalities"], dict):
        values["modalities"] = {name: each for name, each in values["modalities"].items() if each is not None}
    for recipe in _recipes(values):
        _show_as_trained(recipe)


def _complete_default_modalities(config: Config, asked: Mapping[str, Any], features: Path | None) -> None:
    """Fill in the keys that depend on the revision and on the stores, unless they were `asked` for."""
    modalities, stored = config.modalities, list(stored_recipes(features)) if features else []
    for name, recipe in modalities.items():
        if name in DEFAULT_MODALITIES and recipe.encoder == DEFAULT_MODALITIES[name].get("encoder"):
            defaults = default_recipe(name, recipe, config.defaults, stored)
            unasked = {key: value for key, value in defaults.items() if key not in asked[name]}
            modalities[name] = dataclasses.replace(recipe, **unasked)
    if {"picture", "landmarks"} <= modalities.keys():  # The landmarks take the picture's crop and person.
        keys = {"crop", "person"} - asked["landmarks"].keys()
        shared = {key: getattr(modalities["picture"], key) for key in keys}
        modalities["landmarks"] = dataclasses.replace(modalities["landmarks"], **shared)


def _show_as_trained(recipe: dict[str, Any]) -> None:
    """Give a fine-tuned encoder the view and size that it was trained on, where the recipe names none."""
    if card := recipe.get("encoder") and read_card(str(recipe["encoder"])):
        shown = card["shown"]
        # Of all views, only flow looks different at another rate.
        for key in shown if shown["view"] == "flow" else shown.keys() - {"fps"}:
            recipe.setdefault(key, shown[key])
        if recipe["view"] != shown["view"]:
            raise KinesicError(
                f"{recipe['encoder']} was fine-tuned on the {shown['view']} view, and would be shown "
                f"{recipe['view']}. Give that modality another encoder, or leave its view out."
            )


def read_config(source: str | Path) -> Mapping[str, Any]:
    """Read a preset or a YAML file."""
    path = Path(source) if Path(source).is_file() else PRESETS.get(str(source))
    if path is None:
        raise unknown("preset or file", str(source), PRESETS)
    if path.suffix.lower() != ".json":
        refuse_other_kind(path, "a file of settings")
    try:
        with open_text(path) as file:
            values = yaml.safe_load(file) or {}
    except RecursionError:
        raise KinesicError(f"{path} is nested too deeply. Settings have only a few levels.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise KinesicError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(values, dict):
        raise KinesicError(f"{path} must hold keys and values, such as `seed: 1`.")
    check_nesting(values, path)
    return values


def _recipes(values: dict[str, Any]) -> list[dict[str, Any]]:
    section = values["modalities"]
    return [each for each in section.values() if isinstance(each, dict)] if isinstance(section, dict) else []


def _merge(values: dict[str, Any], changes: Mapping[str, Any]) -> None:
    """Copy `changes` over `values`, section by section. A dotted key reaches into sections."""
    for dotted, change in changes.items():
        key, _, below = str(dotted).partition(".")
        change = {below: change} if below else change
        if isinstance(change, Mapping):
            values[key] = values[key] if isinstance(values.get(key), dict) else {}
            _merge(values[key], change)
        else:
            values[key] = str(change) if isinstance(change, Path) else change

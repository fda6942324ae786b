"""Applies the configuration's recipes to a manifest's columns."""

import dataclasses
import re

from kinesic.data.recipe import Recipe
from kinesic.data.types import Manifest
from kinesic.errors import KinesicError, unknown
from kinesic.extract.views import VIEWS
from kinesic.guesses import report_guess
from kinesic.pipeline.config import Config


def recipes_for(manifest: Manifest, config: Config) -> dict[str, Recipe]:
    """Return a recipe for each store, in column order.

    A recipe that names its stream gives a store of the recipe's name. Any other applies to every video
    column: `picture` gives a store named after the column, and the rest give `<column>_<name>`. Each
    signal column gives a store of its own name.
    """
    named: list[tuple[str, Recipe]] = []
    for name, recipe in config.modalities.items():
        if not re.fullmatch(r"\w[\w -]*", name):
            raise KinesicError(f"The modality {name!r} must be named with letters, digits, - and _.")
        if recipe.stream and recipe.stream not in manifest.streams:
            raise unknown(f"stream of modality {name!r}:", recipe.stream, manifest.streams)
        if recipe.view not in VIEWS and manifest.streams.get(recipe.stream) != "signal":
            raise unknown("view", recipe.view, VIEWS)
    signals = [column for column, kind in manifest.streams.items() if kind == "signal"]
    for column in config.keypoints.keys() - signals:
        raise unknown("signal under keypoints:", column, signals)
    for column, kind in manifest.streams.items():
        if kind == "signal":
            options = {"keypoints": config.keypoints[column]} if column in config.keypoints else {}
            named.append((column, Recipe(stream=column, view="signal", fps="native", options=options)))
            continue
        for name, recipe in config.modalities.items():
            if recipe.stream in ("", column):
                store = name if recipe.stream else column if name == "picture" else f"{column}_{name}"
                view = "depth" if recipe.view == "colour" and "depth" in column else recipe.view
                if view != recipe.view:
                    report_guess(manifest.path, f"the column {column!r} is taken for depth, by its name")
                named.append((store, dataclasses.replace(recipe, stream=column, view=view)))

    recipes = dict(named)
    if len({name.casefold() for name in recipes}) < len(named):
        raise KinesicError(
            f"Two modalities share a name, among: {', '.join(name for name, _ in named)}. Rename one."
        )
    for name in set(config.train.modalities or ()) - recipes.keys():
        raise unknown("modality", name, recipes)
    if not recipes:
        raise KinesicError(f"The configuration has no modality for the streams of {manifest.path}.")
    return {name: recipe for name, recipe in recipes.items() if name in (config.train.modalities or recipes)}

"""Applies the configuration's recipes to a manifest's columns."""

import dataclasses
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from kinesic.data.recipe import Recipe
from kinesic.data.store import stored_recipes
from kinesic.data.types import Manifest
from kinesic.errors import KinesicError, unknown
from kinesic.extract.follow.presence import Subject, subject_of
from kinesic.extract.views import VIEWS, Landmarks
from kinesic.guesses import report_guess
from kinesic.pipeline.config import Config

log = logging.getLogger(__name__)


def recipes_for(manifest: Manifest, config: Config, features: Path | None = None) -> dict[str, Recipe]:
    """Return a recipe for each store, in column order.

    A recipe that names its stream gives a store of the recipe's name. Any other applies to every video
    column: `picture` gives a store named after the column, and the rest give `<column>_<name>`. Each
    signal column gives a store of its own name.

    Args:
        features: A folder of stores. A column's existing stores decide what `follow: auto` means for it.
    """
    _check_names(manifest, config)
    named: list[tuple[str, Recipe]] = []
    for column, kind in manifest.streams.items():
        if kind == "signal":
            options = {"keypoints": config.keypoints[column]} if column in config.keypoints else {}
            named.append((column, Recipe(stream=column, view="signal", fps="native", options=options)))
        else:
            named += _video_recipes(manifest, config, column, features)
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


def _check_names(manifest: Manifest, config: Config) -> None:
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


def _video_recipes(
    manifest: Manifest, config: Config, column: str, features: Path | None
) -> Iterator[tuple[str, Recipe]]:
    """Yield the name and the recipe of each store of a video column."""
    own = {name: recipe for name, recipe in config.modalities.items() if recipe.stream in ("", column)}
    undecided = any(recipe.follow == "auto" for recipe in own.values())
    subject = _subject(manifest, column, features) if undecided else "motion"
    for name, asked in own.items():
        store = name if asked.stream else column if name == "picture" else f"{column}_{name}"
        in_manifest = (asked.view, asked.follow) == ("landmarks", "auto") and store in manifest.streams
        if not in_manifest and (recipe := _following(asked, subject)):
            view = "depth" if recipe.view == "colour" and "depth" in column else recipe.view
            if view != recipe.view:
                report_guess(manifest.path, f"the column {column!r} is taken for depth, by its name")
            yield store, dataclasses.replace(recipe, stream=column, view=view)


def _following(recipe: Recipe, subject: Subject) -> Recipe | None:
    """Decide `follow: auto`. Landmarks use the whole frame, and are left out where there are no people."""
    if recipe.view == "landmarks":
        is_useless = recipe.follow == "auto" and subject == "motion"
        return None if is_useless else dataclasses.replace(recipe, follow="none")
    return dataclasses.replace(recipe, follow=subject) if recipe.follow == "auto" else recipe


def _subject(manifest: Manifest, column: str, features: Path | None) -> Subject:
    """Decide what to follow in a column, from its existing stores or else from a few of its frames."""
    stored = [each for each in (stored_recipes(features) if features else ()) if each.stream == column]
    follows = {each.follow for each in stored if each.view != "landmarks"}
    if "person" in follows or "hands" in follows:
        return "person" if "person" in follows else "hands"
    least: Subject = "hands" if any(each.view == "landmarks" for each in stored) else "motion"
    having = [each for each in manifest.recordings if column in each.streams]
    streams = [each.streams[column] for each in [each for each in having if each.split != "test"] or having]
    if follows or "depth" in column or not streams:
        return least
    try:
        Landmarks.prepare()
    except KinesicError as error:
        log.warning("The column %r gets no landmarks, and its crop follows motion. %s", column, error)
        return least
    if (subject := "person" if any(stream.person for stream in streams) else subject_of(streams)) == "motion":
        return least
    shown = "people" if subject == "person" else "hands alone"
    report_guess(manifest.path, f"the column {column!r} is taken to show {shown}")
    return subject

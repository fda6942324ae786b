"""Completes the recipe that the user asked for, so that new rows match those that a store already holds."""

import contextlib
import dataclasses
import logging
from pathlib import Path

from kinesic.data.recipe import Recipe
from kinesic.data.signals.layout import Layout, usual_layout
from kinesic.data.signals.probe import fitted_to
from kinesic.data.store import DamagedStoreError, Store
from kinesic.data.types import Manifest
from kinesic.extract.calibration import fastest
from kinesic.extract.engine import Engine
from kinesic.extract.merge import StoreUpdate
from kinesic.extract.views import view_of
from kinesic.extract.weights import identified
from kinesic.schema import to_plain

log = logging.getLogger(__name__)


def store_update(
    path: Path, recipe: Recipe, manifest: Manifest, overwrite: bool, engine: Engine | None
) -> StoreUpdate:
    """Complete a recipe from its weights and the published store, and refuse a store of another recipe.

    Args:
        engine: The engine that will extract, or None if a cluster will.
    """
    stored, held, width = None, set[str](), 0
    if path.exists():
        with contextlib.suppress(DamagedStoreError), Store(path) as store:
            stored, held, width = store.recipe, set(store.ids), store.width
    if recipe.is_signal:
        recipe = _with_layout(recipe, manifest, stored, held, width)
        # The columns have changed in the very files that the store was made from, so all of it is stale.
        overwrite |= bool(stored and stored.channels and stored.channels != recipe.channels)
    else:
        # The store records every option, and keeps those that are not given, whatever the defaults become.
        held_options = stored.options if stored and stored.view == recipe.view and not overwrite else {}
        recipe = dataclasses.replace(recipe, options=held_options | recipe.options)
        recipe = dataclasses.replace(recipe, options=to_plain(view_of(recipe).settings_of(recipe)))
        recipe = view_of(recipe).completed(recipe)
    recipe = identified(recipe, None if overwrite else stored)
    if stored and recipe.precision in ("auto", "fastest"):
        kept = dataclasses.replace(recipe, precision=stored.precision)
        if not overwrite or (recipe.precision == "fastest" and not stored.differences(kept)):
            recipe = kept
    if recipe.precision == "fastest":
        recipe = fastest(recipe, path, engine)
    if stored and not stored.differences(recipe):
        recipe = dataclasses.replace(recipe, calibration=stored.calibration)
    update = StoreUpdate(path, recipe, overwrite)
    with update.published():
        return update


def _with_layout(
    recipe: Recipe, manifest: Manifest, stored: Recipe | None, held: set[str], width: int
) -> Recipe:
    """Fill in a signal's channels and keypoints. A store keeps its own for as long as it keeps any rows.

    Args:
        stored: The recipe of the published store, if there is one.
        held: The ids in that store.
        width: The number of its channels.
    """
    column = recipe.stream
    streams = {each.id: each.streams[column] for each in manifest.recordings if column in each.streams}
    if stored and not (stored.is_signal and recipe.options in ({}, stored.options)):
        stored = None
    if recipe.channels and (not stored or stored.channels in (None, recipe.channels)):
        return recipe  # A trained run has named the channels that it needs.
    all_listed = held <= streams.keys()
    if stored and not all_listed and (fitted := fitted_to(stored, width, streams.values())) != stored:
        fix = "as this manifest does not list all its recordings. To leave it out, extract into a new folder"
        log.warning("The store of %s keeps a counter or a clock among its channels, %s.", column, fix)
        stored = fitted
    options = stored.options if stored else recipe.options
    # A store of plain signals is never changed to keypoints, since 1.0 stored keypoints as plain signals.
    asked = (stored.keypoints or "none") if stored else options.get("keypoints")
    # The order of the channels comes from the files that the store already holds, if any.
    layout = usual_layout([stream for id, stream in streams.items() if id in held], asked)
    if stored and stored.channels:
        changed = layout.channels and all_listed and set(layout.channels) != set(stored.channels)
        layout = layout if changed else Layout(stored.channels, stored.keypoints)
    elif not layout.channels:
        layout = usual_layout(list(streams.values()), asked)
        layout = Layout(None, stored.keypoints) if stored and stored.keypoints else layout
    return dataclasses.replace(recipe, channels=layout.channels, keypoints=layout.keypoints, options=options)

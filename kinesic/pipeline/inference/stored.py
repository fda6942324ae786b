"""Finds the features of recordings in stores, after adding those whose source files are available."""

import contextlib
import dataclasses
import logging
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from kinesic.data.fingerprints import fingerprints_by_stream
from kinesic.data.recipe import Recipe
from kinesic.data.runs.records import Run
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.signals.probe import fitted_to
from kinesic.data.store import Store
from kinesic.data.types import Manifest, Recording, Stream
from kinesic.errors import Failure, KinesicError, listing
from kinesic.extract.engine import Engine
from kinesic.extract.update import update_stores
from kinesic.train.examples import store_faults

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredFeatures:
    """For each recording's id, the stores that have it by modality, and why any store cannot serve it."""

    sources: dict[str, dict[str, Store]]
    failures: dict[str, list[Failure]]


@contextlib.contextmanager
def stored_features(
    folder: Path, manifest: Manifest, run: Run, run_dir: RunDir, engine: Engine
) -> Iterator[StoredFeatures]:
    """Open the stores of a run's recipes. A manifest with no stream column is matched by id alone."""
    if folder.is_file():
        raise KinesicError(f"{folder} is a file. Give --features the folder that holds the stores.")
    folder = stores_home(folder, run)
    digests = fingerprints_by_stream(manifest.recordings, folder if folder.is_dir() else None)
    columns = {column for each in manifest.recordings for column in each.streams}
    recipes = {
        name: each for name, each in run.recipes.items() if each.stream in columns or not manifest.streams
    }
    with matching_stores(folder, recipes, run.widths) as stores:
        found = _survey(folder, manifest, recipes, stores, digests)
        rows = with_readable_streams(manifest.recordings, digests, {each.stream for each in recipes.values()})
        if not any(each.id in found.failures for each in rows):
            if absent := [f"{name}.h5" for name in recipes if name not in stores]:
                raise KinesicError(
                    f"{folder} lacks {listing(absent)}, and the sources are not here. Name the folder that "
                    "the run was trained from, or repeat this where the sources are."
                )
            yield found
            return
        # A store keeps its own path to an encoder, since the run's copy goes when the run is replaced.
        asked = {name: stores[name].recipe if name in stores else each for name, each in recipes.items()}
    for name, recipe in asked.items():
        if not Path(recipe.encoder or "").exists():
            recipe = run_dir.with_own_encoder(recipe)
        streams = (each.streams[recipe.stream] for each in rows if recipe.stream in each.streams)
        asked[name] = fitted_to(recipe, run.widths[name], streams)
    # All rows are brought up to date, so that a store never mixes the readings of two releases.
    extraction = update_stores(dataclasses.replace(manifest, recordings=tuple(rows)), folder, asked, engine)
    log.info("%s", extraction)
    with matching_stores(folder, recipes, run.widths) as stores:
        found, unread = _survey(folder, manifest, recipes, stores, digests), defaultdict(list)
        for failure in extraction.failures:
            unread[failure.id].append(failure)
        yield StoredFeatures(found.sources, found.failures | unread)


def stores_home(features: Path, run: Run) -> Path:
    """Return the folder of the first fold's stores. A fold that fine-tuned its encoders has its own."""
    own = features / "fold-0"
    return own if run.config.get("finetune", {}).get("model") and own.is_dir() else features


@contextlib.contextmanager
def matching_stores(
    folder: Path, recipes: Mapping[str, Recipe], widths: Mapping[str, int]
) -> Iterator[dict[str, Store]]:
    """Open the stores that exist for these recipes, and refuse one that another recipe made."""
    with contextlib.ExitStack() as stack:
        paths = {name: folder / f"{name}.h5" for name in recipes}
        stores = {name: stack.enter_context(Store(path)) for name, path in paths.items() if path.exists()}
        for name, store in stores.items():
            changes = [f"width {widths[name]} → {store.width}"] if store.width != widths[name] else []
            if changes := recipes[name].differences(store.recipe) or changes:
                raise KinesicError(
                    f"{store.path} was made by another recipe than the run's: {'; '.join(changes)}. Name the "
                    "folder that the run was trained from, or a new one, which is filled from the sources."
                )
        yield stores


def _survey(
    folder: Path,
    manifest: Manifest,
    recipes: Mapping[str, Recipe],
    stores: Mapping[str, Store],
    digests: Mapping[Stream, str | None],
) -> StoredFeatures:
    sources, failures = defaultdict[str, dict[str, Store]](dict), defaultdict[str, list[Failure]](list)
    for name, recipe in recipes.items():
        path, store = folder / f"{name}.h5", stores.get(name)
        rows = [each for each in manifest.recordings if recipe.stream in each.streams or not manifest.streams]
        faults = (
            {"lacks": [each.id for each in rows]} if store is None else store_faults(store, rows, digests)
        )
        for fault, id in ((fault, id) for fault, ids in faults.items() for id in ids):
            failures[id].append(Failure(id, path, f"{path} {fault} it. Repeat this where its source is"))
        for each in rows:
            if store is not None and each.id in store:
                sources[each.id][name] = store
    return StoredFeatures(dict(sources), {id: own[:1] for id, own in failures.items()})


def with_readable_streams(
    recordings: Iterable[Recording], digests: Mapping[Stream, str | None], columns: Container[str]
) -> list[Recording]:
    """Return the recordings that have a readable stream in `columns`, each with only those streams."""
    rows = (
        dataclasses.replace(
            each, streams={c: s for c, s in each.streams.items() if c in columns and digests[s]}
        )
        for each in recordings
    )
    return [each for each in rows if each.streams]

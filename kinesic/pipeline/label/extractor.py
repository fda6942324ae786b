"""Fills the stores behind the page, a few recordings at a time, so that proposals can begin early."""

import dataclasses
import time
from dataclasses import dataclass
from pathlib import Path

from kinesic.data.fingerprints import fingerprints_by_stream
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.recipe import Recipe
from kinesic.data.store import Store, store_paths
from kinesic.data.types import Manifest, Recording
from kinesic.errors import Failure, counted, listing
from kinesic.extract.parts import REACHED
from kinesic.pipeline.config import Config
from kinesic.pipeline.extract import fill_stores
from kinesic.pipeline.label.workers import Link, Status
from kinesic.pipeline.modalities import recipes_for
from kinesic.progress import ON_PROGRESS

# Each batch rewrites the stores. Batches double while one takes under this, or a tenth of the time so far.
BATCH_SECONDS, BATCH_SHARE = 20.0, 0.1


@dataclass(frozen=True)
class Extractor:
    """Extracts what the stores lack, and sends the number of recordings after each batch.

    Attributes:
        as_stored: No options ask for recipes, so a column that has stores keeps just those.
    """

    manifest: Path
    features: Path
    config: Config
    as_stored: bool

    def __call__(self, link: Link) -> Status:
        manifest = read_manifest(self.manifest, sources=False)
        recipes, due = self._plan(manifest)
        failures: list[Failure] = []
        total, size, began, finished = len(due), 1, time.monotonic(), 0

        def report(description: str, done: int, of: int | None) -> None:
            nonlocal finished
            if description == "extracting" and of:
                finished = total - len(due) + len(batch) * done // of
            # One recording can take an hour.
            within = f", and {done // 60} min of the next" if description == REACHED and done >= 120 else ""
            link.show(f"Extracting features: {finished:,} of {total:,}{within}", finished / total)

        while due:
            due.sort(key=lambda each: (each.id != link.wish.focus, not each.labelled))
            batch, now = tuple(due[:size]), time.monotonic()
            columns = {column for each in batch for column in each.streams}
            own = {name: recipe for name, recipe in recipes.items() if recipe.stream in columns}
            ON_PROGRESS.set(report)
            part = dataclasses.replace(manifest, recordings=batch)
            failures += fill_stores(part, self.features, self.config, recipes=own).failures
            ON_PROGRESS.set(None)
            del due[:size]
            link.send(len(batch))
            size *= 1 + (time.monotonic() - now < max(BATCH_SECONDS, BATCH_SHARE * (now - began)))
        if failures:
            failed = counted(len({each.id for each in failures}), "recording")
            return Status(f"{failed} could not be extracted. {listing(failures, limit=3)}", failed=True)
        return Status()

    def _plan(self, manifest: Manifest) -> tuple[dict[str, Recipe], list[Recording]]:
        """Return the recipes, and the recordings that need them, with the streams that are at hand."""
        digests = fingerprints_by_stream(manifest.recordings, self.features)
        rows = [
            dataclasses.replace(each, streams={c: s for c, s in each.streams.items() if digests[s]})
            for each in manifest.recordings
        ]
        names, held = self.config.train.modalities, dict[str, dict[str, str]]()
        recipes: dict[str, Recipe] = {}
        for name, path in store_paths(self.features).items():
            with Store(path) as store:
                if store.recipe.stream in manifest.streams and name in (names or [name]):
                    recipes[name] = store.recipe
                    held[name] = dict(zip(store.ids, store.fingerprints, strict=True))
        covered = {each.stream for each in recipes.values()} if self.as_stored else set()
        lacking = {column for each in rows for column in each.streams} - covered
        if lacking and not (self.as_stored and names and recipes.keys() >= set(names)):
            asked = recipes_for(manifest, self.config, self.features).items()
            recipes = {name: each for name, each in recipes.items() if each.stream in covered}
            recipes |= {name: each for name, each in asked if each.stream not in covered}

        def is_due(row: Recording) -> bool:
            own = ((name, row.streams.get(recipe.stream)) for name, recipe in recipes.items())
            return any(stream and held.get(name, {}).get(row.id) != digests[stream] for name, stream in own)

        return recipes, list(filter(is_due, rows))

"""Fills the stores behind the page, a few recordings at a time, so that proposals can begin early."""

import contextlib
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
from kinesic.pipeline.inference.stored import with_readable_streams
from kinesic.pipeline.label.workers import Connection, Status, reporting_to
from kinesic.pipeline.modalities import recipes_for
from kinesic.train.examples import store_faults

# Each batch rewrites the stores. Batches double while one takes under this, or a tenth of the time so far.
BATCH_SECONDS, BATCH_SHARE = 20.0, 0.1


@dataclass(frozen=True)
class Extractor:
    """Extracts what the stores lack, and sends the number of recordings after each batch.

    Attributes:
        as_stored: No option changes the recipes, so a column that has stores keeps only those.
    """

    manifest: Path
    features: Path
    config: Config
    as_stored: bool

    def __call__(self, server: Connection) -> Status:
        manifest, failures, tried = read_manifest(self.manifest, sources=False), list[Failure](), set[str]()
        # Adding rows to a store from 1.0 can outdate its other rows, so the stores are checked again.
        while True:
            recipes, due = self._plan(manifest)
            if not (due := [each for each in due if each.id not in tried]):
                break
            tried.update(each.id for each in due)
            failures += self._extract(server, manifest, recipes, due)
        if failures:
            failed = counted(len({each.id for each in failures}), "recording")
            return Status(f"{failed} could not be extracted. {listing(failures, limit=3)}", failed=True)
        return Status()

    def _plan(self, manifest: Manifest) -> tuple[dict[str, Recipe], list[Recording]]:
        """Return the recipes, and the recordings that need work, with only their readable streams."""
        digests = fingerprints_by_stream(manifest.recordings, self.features)
        rows, due = with_readable_streams(manifest.recordings, digests, manifest.streams), set[str]()
        with contextlib.ExitStack() as stack:
            stores = {name: stack.enter_context(Store(p)) for name, p in store_paths(self.features).items()}
            recipes = self._recipes(manifest, rows, {name: each.recipe for name, each in stores.items()})
            for name, recipe in recipes.items():
                own = [each for each in rows if recipe.stream in each.streams]
                if name in stores:
                    due.update(*store_faults(stores[name], own, digests).values())
                else:
                    due.update(each.id for each in own)
        return recipes, [each for each in rows if each.id in due]

    def _recipes(
        self, manifest: Manifest, rows: list[Recording], stored: dict[str, Recipe]
    ) -> dict[str, Recipe]:
        """Return the stored recipes that are kept, and the configuration's for the other columns."""
        names = self.config.train.modalities
        stored = {
            n: each for n, each in stored.items() if each.stream in manifest.streams and n in (names or [n])
        }
        covered = {each.stream for each in stored.values()} if self.as_stored else set()
        has_all_named = self.as_stored and names and stored.keys() >= set(names)
        if has_all_named or {column for each in rows for column in each.streams} <= covered:
            return stored
        asked = recipes_for(manifest, self.config, self.features)
        kept = {name: each for name, each in stored.items() if each.stream in covered}
        return kept | {name: each for name, each in asked.items() if each.stream not in covered}

    def _extract(
        self, server: Connection, manifest: Manifest, recipes: dict[str, Recipe], due: list[Recording]
    ) -> list[Failure]:
        """Extract in batches: first the recording that is open, then the labelled ones, then the rest."""
        failures: list[Failure] = []
        total, size, began, finished = len(due), 1, time.monotonic(), 0

        def report(description: str, done: int, of: int | None) -> None:
            nonlocal finished
            if description == "extracting" and of:
                finished = total - len(due) + len(batch) * done // of
            # One recording can take an hour.
            within = f", and {done // 60} min of the next" if description == REACHED and done >= 120 else ""
            server.show(f"Extracting features: {finished:,} of {total:,}{within}", finished / total)

        while due:
            due.sort(key=lambda each: (each.id != server.request.focus, not each.labelled))
            batch, now = tuple(due[:size]), time.monotonic()
            columns = {column for each in batch for column in each.streams}
            own = {name: recipe for name, recipe in recipes.items() if recipe.stream in columns}
            with reporting_to(report):
                part = dataclasses.replace(manifest, recordings=batch)
                failures += fill_stores(part, self.features, self.config, recipes=own).failures
            del due[:size]
            server.send(len(batch))
            if time.monotonic() - now < max(BATCH_SECONDS, BATCH_SHARE * (now - began)):
                size *= 2
        return failures

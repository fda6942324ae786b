"""Retrains a head after edits, and proposes labels for the time that nobody has checked.

A quick round continues from the last model for a fixed number of updates. If no edit has come by its end, a
new model is trained on the full schedule, and so forgets any label that was taken back.
"""

import contextlib
import dataclasses
import shutil
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from kinesic.data.manifest.reader import read_manifest
from kinesic.data.runs.records import MODEL_FILE, Run, Split, data_digest
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.store import Store, open_stores, store_paths
from kinesic.data.tiers import joined
from kinesic.data.types import Manifest, Recording, runs_of
from kinesic.pipeline.config import Config, for_tiers
from kinesic.pipeline.inference.ranking import Ranking
from kinesic.pipeline.label.proposals import Proposals
from kinesic.pipeline.label.workers import Connection, Status, reporting_to
from kinesic.pipeline.unlabelled import needing_labels, where_unlabelled
from kinesic.train.examples import Example, classes_of, examples_by_tier, examples_of
from kinesic.train.heads.fold import Fold
from kinesic.train.heads.model import Model, StepScores, load_model
from kinesic.train.heads.pseudo_labels import labelled_seconds
from kinesic.train.seeding import seeded

# The tiers share these updates, so that the wait for proposals does not grow with their number.
QUICK_UPDATES, FEWEST_UPDATES = 80, 40
# While edits keep coming, each round still gives this long to the recordings whose proposals are oldest.
PROPOSING_SECONDS = 1.0
DOUBT_LEVELS = 10
TOO_FEW = "Mark two classes, or one and some rest, to get proposals."


class SupersededError(Exception):
    """The labels have changed, so the present work is abandoned."""


class Learner:
    """Keeps a model for each tier in `folder`. Rows marked `test` are neither learnt nor proposed."""

    def __init__(self, manifest: Path, features: Path, folder: Path, config: Config) -> None:
        self._path, self._features, self._folder, self._config = manifest, features, folder, config
        self._change = 0
        # By tier: the model, and a digest of the data that it has learnt.
        self._models: dict[str, Model] = {}
        self._digests: dict[str, str] = {}
        # The tiers whose models have had only a quick round.
        self._quick: set[str] = set()
        # When each recording last got proposals.
        self._proposed: dict[str, float] = {}

    def __call__(self, server: Connection) -> Status:
        self._change, manifest = server.request.change, read_manifest(self._path, sources=False)
        if not store_paths(self._features):
            return Status("Proposals need features, which are not extracted yet.")
        with open_stores(self._features, manifest, self._config.train.modalities) as stores:
            rows = (each for each in manifest.recordings if each.split != "test" and _sources(each, stores))
            manifest = dataclasses.replace(manifest, recordings=tuple(rows))
            tiers = self._examples(manifest, stores)
            self._models = {tier: model for tier, model in self._models.items() if tier in tiers}
            if not tiers:
                server.send(None)
                return Status(TOO_FEW)
            with contextlib.suppress(SupersededError):
                self._learn(server, tiers, manifest, stores)
        return Status("The proposals are up to date.")

    def _learn(
        self,
        server: Connection,
        tiers: dict[str, list[Example]],
        manifest: Manifest,
        stores: dict[str, Store],
    ) -> None:
        """Give each changed tier a quick round, and then the full schedule. Propose after both."""
        updates = max(FEWEST_UPDATES, QUICK_UPDATES // len(tiers))
        for tier, examples in tiers.items():
            digest = data_digest([tuple(stores), *((e.id, e.truth, e.fingerprints) for e in examples)])
            if tier not in self._models or digest != self._digests[tier]:
                self._train(server, tier, examples, manifest, stores, updates=updates)
                self._digests[tier] = digest
        self._propose(server, manifest, stores)
        if quick := self._quick & tiers.keys():
            for tier in quick:
                self._train(server, tier, tiers[tier], manifest, stores)
            self._propose(server, manifest, stores)

    def _examples(self, manifest: Manifest, stores: dict[str, Store]) -> dict[str, list[Example]]:
        """Return what each tier can learn from, leaving out the tiers that have under two classes."""
        rows = tuple(each for each in manifest.recordings if each.labelled)
        examples = (
            examples_of(dataclasses.replace(manifest, recordings=rows), stores, self._folder) if rows else {}
        )
        tiers = {}
        for tier, own in examples_by_tier(examples, manifest.tiers).items():
            checked = [each for each in own.values() if labelled_seconds([each]) * each.extent.rate > 0.5]
            if checked and len(classes_of(checked, tier, background=manifest.task == "segment")) > 1:
                tiers[tier] = checked
        return tiers

    def _train(
        self,
        server: Connection,
        tier: str,
        examples: list[Example],
        manifest: Manifest,
        stores: dict[str, Store],
        *,
        updates: int | None = None,
    ) -> None:
        """Train a quick round of so many `updates`, or else the full schedule, which an edit interrupts."""

        def report(_: str, done: int, total: int | None) -> None:
            if not updates and server.request.change != self._change:
                raise SupersededError
            server.show("Learning your labels" if updates else "Refining the model", done / (total or 1))

        shutil.rmtree(self._folder, ignore_errors=True)
        fold, last = self._fold(tier, examples, manifest, stores), self._models.get(tier)
        (job,) = fold.jobs()
        if updates and last and last.alignment.widths == job.config.alignment.widths:
            last.save(self._folder)
            job = dataclasses.replace(job, start=(self._folder / MODEL_FILE, 0))
        with reporting_to(report):
            # One thread leaves a core to the browser, and a head is too small to gain from a GPU.
            dataclasses.replace(job, max_updates=updates)("cpu", 1)
        fold.finish("cpu", 1)
        self._models[tier] = load_model(fold.run_dir.fold(0))
        self._quick = self._quick | {tier} if updates else self._quick - {tier}

    def _fold(self, tier: str, examples: list[Example], manifest: Manifest, stores: dict[str, Store]) -> Fold:
        """Return a fold that trains one network on all the examples."""
        config, task = for_tiers(self._config, manifest.tiers), manifest.task or "segment"
        by_id, classes = {e.id: e for e in examples}, classes_of(examples, tier, background=task == "segment")
        splits = (Split(tuple(by_id), (), ()),)
        run = Run("head", task, classes, recipes={}, widths={}, splits=splits, config={}, data="")
        settings = dataclasses.replace(config.train, members=1, refit=1.0, open_set=False)
        return Fold(RunDir(self._folder), 0, run, by_id, stores, config.head, settings, config.seed, False)

    def _propose(self, server: Connection, manifest: Manifest, stores: dict[str, Store]) -> None:
        """Send proposals for the recording that is open, and then for the others, oldest first."""
        rows = sorted(
            needing_labels(manifest, self._features), key=lambda each: self._proposed.get(each.id, 0)
        )
        due, began = {each.id: each for each in rows}, time.monotonic()
        while due:
            if server.request.change != self._change and time.monotonic() > began + PROPOSING_SECONDS:
                raise SupersededError
            row = due.pop(server.request.focus if server.request.focus in due else next(iter(due)))
            server.send(self._proposals(row, manifest, _sources(row, stores)))
            server.show("Proposing labels", 1 - len(due) / len(rows))
            self._proposed[row.id] = time.monotonic()

    def _proposals(self, row: Recording, manifest: Manifest, sources: dict[str, Store]) -> Proposals:
        tiers, doubts, clips = {}, {}, manifest.task == "classify"
        for tier, model in self._models.items():
            with seeded(0, threads=1):
                scored = next(model.scores([(row.id, sources)]))
            labels = model.label(scored, model.alignment.extent(row.id, sources))
            # A confidence of 0 marks time with no data, about which the model knows nothing.
            tiers[tier] = [each for each in labels.segments if each.confidence]
            doubts[tier] = np.empty((0, 3)) if clips else _doubt(scored)
        segments = wanted = joined(tiers)
        if row.labelled and segments:
            wanted = where_unlabelled(segments, manifest, row, sources.values())
        ranking = Ranking.of({row.id: wanted}, clips=clips)
        return Proposals(
            row.id, self._change, segments, doubts, ranking.recordings if clips else ranking.stretches
        )


def _sources(row: Recording, stores: Mapping[str, Store]) -> dict[str, Store]:
    """Return the stores of a row's streams, or none while any of them still lacks it."""
    own = {
        name: each
        for name, each in stores.items()
        if each.recipe.stream in (row.streams or [each.recipe.stream])
    }
    return own if all(row.id in each for each in own.values()) else {}


def _doubt(scored: StepScores) -> np.ndarray:
    """Return (n, 3): the start, end and level of each run of steps with the same rounded uncertainty."""
    levels = ((1 - scored.scores.softmax(dim=1).amax(dim=1).numpy()) * DOUBT_LEVELS).round() * scored.covered
    firsts, stops = runs_of(levels)
    runs = np.column_stack([scored.edges[firsts], scored.edges[stops], levels[firsts] / DOUBT_LEVELS])
    return runs[levels[firsts] > 0]

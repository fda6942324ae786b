"""The `predict` command, and the loaded run behind it."""

import contextlib
import dataclasses
import functools
import importlib
import logging
import threading
from collections import defaultdict
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kinesic.data.manifest.lengths import typed_lengths
from kinesic.data.recipe import Recipe
from kinesic.data.runs.records import Run, encoder_folder, fold_folder, read_run
from kinesic.data.types import Manifest, Recording, Stream
from kinesic.errors import Failure, KinesicError, command, listing
from kinesic.extract.in_memory import RecordingFeatures, gather
from kinesic.extract.jobs import Job
from kinesic.models.encoders.sources import read_card
from kinesic.pipeline.inference.inputs import columns_of
from kinesic.pipeline.inference.predictor import Inputs, Labeller, Prediction
from kinesic.progress import progress

if TYPE_CHECKING:
    from kinesic.train.heads.model import Model

log = logging.getLogger(__name__)


class Predictor(Labeller):
    """A run of a temporal head. Its encoders and heads are loaded once, when first needed.

    Attributes:
        tuned: Each fold has encoders of its own, so that folds cannot label a recording together.
    """

    def __init__(self, folder: str | Path, *, device: str | None = None) -> None:
        super().__init__(Path(folder), read_head_run(Path(folder)), device)
        self.tuned = bool(self.run.config.get("finetune", {}).get("model") and self._results[0].recipes)

    @functools.cached_property
    def models(self) -> list["Model"]:
        """Each fold's model. A head is small, so it stays on the CPU, and leaves a GPU to the encoder."""
        from kinesic.train.heads.model import load_model

        folds = range(len(self.run.splits))
        return [load_model(fold_folder(self.folder, fold)) for fold in folds]

    def recipes(self, fold: int = 0) -> dict[str, Recipe]:
        """Return what a fold's model reads, with local encoders taken from the run's own copies."""
        recipes = (self.tuned and self._results[fold].recipes) or self.run.recipes
        return {name: self._at_home(recipe) for name, recipe in recipes.items()}

    def folds_for(self, id: str, streams: Sequence[Stream]) -> list[int]:
        """Return the folds that label a recording together. They share their recipes."""
        return self._unseen_by(id, streams)[: 1 if self.tuned else None]

    def _label(self, manifest: Manifest) -> Prediction:
        # Torch takes seconds to import, and features often need none of it.
        importer = threading.Thread(target=importlib.import_module, args=["torch"])
        importer.start()
        wanted = columns_of(self.run)
        read = {r.id: {c: s for c, s in r.streams.items() if c in wanted} for r in manifest.recordings}
        rows = {each.id: each for each in manifest.recordings}
        folds = {id: self.folds_for(id, [*streams.values()]) for id, streams in read.items() if streams}
        reason = f"it has none of the run's streams: {listing(wanted)}"
        labels, failures = {}, {id: [Failure(id, manifest.path, reason)] for id in read.keys() - folds.keys()}
        with contextlib.closing(self._gather(read, folds)) as gathered:
            for id, recording in progress(gathered, "labelling", total=len(folds)):
                for remark in recording.remarks:
                    log.warning("%s", remark)
                recording.failures += self._wrong_rates(rows[id], recording)
                if recording.failures:
                    failures[id] = recording.failures
                    continue
                importer.join()
                from kinesic.train.heads.model import ensemble_labels

                labels[id] = ensemble_labels([self.models[fold] for fold in folds[id]], id, recording.rows)
        done = [id for id in read if id in labels]
        missing = {id: tuple(column for column in wanted if column not in read[id]) for id in done}
        return Prediction(
            segments={id: labels[id][0] for id in done},
            probabilities={id: labels[id][1] for id in done if labels[id][1]},
            missing={id: columns for id, columns in missing.items() if columns},
            failures=tuple(failure for id in read for failure in failures.get(id, ())),
        )

    def _wrong_rates(self, row: Recording, recording: RecordingFeatures) -> list[Failure]:
        """Fail a stream whose length disagrees with the others', unless training had that very rate."""
        extents = {self.run.recipes[name].stream: rows.span for name, rows in recording.rows.items()}
        return [
            Failure(row.id, row.streams[each.column].path, str(each))
            for each in typed_lengths(row, extents)
            if not each.agrees and each.own.rate not in self.run.rates.get(each.column, ())
            if each.suspect or self.run.rates  # A run from 1.0 does not know its rates.
        ]

    def _gather(
        self, streams: dict[str, dict[str, Stream]], folds: dict[str, list[int]]
    ) -> Generator[tuple[str, RecordingFeatures]]:
        """Yield each recording's features. Those that share recipes are extracted together."""
        groups = defaultdict(list)
        for id, own in folds.items():
            groups[own[0] if self.tuned else 0].append(id)
        for fold, ids in groups.items():
            recipes = self.recipes(fold).items()
            jobs = [
                Job(id, stream, {name: recipe for name, recipe in recipes if recipe.stream == column})
                for id in ids
                for column, stream in streams[id].items()
            ]
            yield from gather(self.engine, jobs, self.run.widths)

    def _at_home(self, recipe: Recipe) -> Recipe:
        copy = encoder_folder(self.folder.resolve(), recipe) / Path(recipe.encoder or "").name
        return dataclasses.replace(recipe, encoder=str(copy)) if recipe.encoder and copy.exists() else recipe


def read_head_run(folder: Path) -> Run:
    """Open a finished run of a temporal head."""
    run = read_run(folder)
    if run.kind == "pixels":
        way = command("run", "MANIFEST", "-o", "RUN", "--encoder", folder)
        raise KinesicError(f"{folder} was trained on pixels, and has no head to apply. Train one: {way}")
    return run


def load(run: str | Path, *, device: str | None = None) -> Predictor:
    """Load a run's encoders and heads, to `predict` with many times."""
    predictor = Predictor(run, device=device)
    for recipe in predictor.recipes().values():
        if recipe.encoder:
            predictor.engine.runtimes(recipe)
    _ = predictor.models
    return predictor


def predict(
    run: str | Path,
    inputs: Inputs,
    output: str | Path | None = None,
    *,
    device: str | None = None,
    rate: float | None = None,
    overwrite: bool = False,
) -> Prediction:
    """Label new recordings with a run's own recipes and model. It needs no stores.

    A recording that cannot be read is listed in the result's `failures`, and the rest are labelled.

    Args:
        inputs: A manifest, whose columns are matched by name; or videos, signals and folders of them.
        output: A file, whose suffix picks a format of labels or a video with the labels drawn on it.
        rate: Samples per second of bare arrays and folders of frames.
        overwrite: Replace files that this command did not write, or that have been changed since.
    """
    if "design" in (read_card(str(run)) or ()):
        from kinesic.pipeline.inference.pixels import PixelPredictor

        return PixelPredictor(run, device=device).predict(inputs, output, rate=rate, overwrite=overwrite)
    return Predictor(run, device=device).predict(inputs, output, rate=rate, overwrite=overwrite)

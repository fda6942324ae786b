"""Labels recordings with a run of temporal heads."""

import contextlib
import functools
import importlib
import logging
import math
import threading
from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from kinesic.data.manifest.lengths import typed_lengths
from kinesic.data.recipe import Recipe
from kinesic.data.runs.records import FINAL, Run
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.signals.probe import fitted_to
from kinesic.data.types import Recording, RecordingLabels
from kinesic.errors import Failure, KinesicError, listing
from kinesic.extract.engine import Engine
from kinesic.extract.in_memory import gather
from kinesic.extract.jobs import Job

if TYPE_CHECKING:
    from kinesic.train.heads.model import Model, Sources

log = logging.getLogger(__name__)

# Version 1.0 read a clock as seconds if its steps were below 2. A misread clock gave at most this rate.
MISREAD_RATE = 2.1
# So many recordings are labelled at a time, so that short ones share a batch.
BATCH_RECORDINGS = 64
# A recording this many times as long as a long training clip probably holds several gestures.
LONG_CLIP = 3


class HeadBackend:
    """A `Backend`. Its encoders and heads are loaded once, when first needed."""

    def __init__(self, run_dir: RunDir, run: Run, engine: Engine) -> None:
        self._run_dir, self._run, self._engine = run_dir, run, engine
        tuned = run.config.get("finetune", {}).get("model")
        self._own_recipes = [each.recipes for each in run_dir.results() if each.recipes] if tuned else []
        self.ensembles = not self._own_recipes

    @functools.cached_property
    def models(self) -> list["Model"]:
        """Each fold's model, and then any final one. They stay on the CPU, and leave a GPU to the encoder."""
        from kinesic.train.heads.model import load_model

        numbers = [*range(len(self._run.splits)), *([FINAL] if self._run.refit else [])]
        return [load_model(self._run_dir.fold(number)) for number in numbers]

    def recipes(self, fold: int = 0) -> dict[str, Recipe]:
        """Return what a fold's model reads, with local encoders taken from the run's own copies."""
        recipes = self._own_recipes[fold] if self._own_recipes else self._run.recipes
        return {name: self._run_dir.with_own_encoder(recipe) for name, recipe in recipes.items()}

    def load(self) -> None:
        for recipe in self.recipes().values():
            if recipe.encoder:
                self._engine.runtimes(recipe)
        _ = self.models

    def label_features(
        self, recordings: Mapping[str, "Sources"], folds: Sequence[int]
    ) -> dict[str, RecordingLabels]:
        """Label recordings, given by id, from their features by modality."""
        from kinesic.train.heads.ensemble import ensemble_labels

        models = [self.models[fold] for fold in folds]
        if limits := models[0].open_set:
            steps = {id: len(models[0].alignment.edges(id, own)) - 1 for id, own in recordings.items()}
            if long := [id for id in steps if steps[id] > LONG_CLIP * int(limits.lengths[-1])]:
                fix = "To find several gestures in it, add --spot"
                log.warning(
                    "Far longer than the training clips, but given one label: %s. %s.",
                    listing(long, limit=3),
                    fix,
                )
        return ensemble_labels(models, recordings)

    def label(
        self, recordings: Sequence[Recording], folds: Mapping[str, list[int]]
    ) -> Generator[tuple[str, RecordingLabels | list[Failure]]]:
        # Torch takes seconds to import, and features often need none of it.
        importer = threading.Thread(target=importlib.import_module, args=["torch"])
        importer.start()
        rows, groups = {each.id: each for each in recordings}, defaultdict(list)
        for each in recordings:  # Those that share recipes are extracted together.
            groups[0 if self.ensembles else folds[each.id][0]].append(each)
        for fold, group in groups.items():
            recipes, widths = self.recipes(fold).items(), self._run.widths
            jobs = [
                Job(
                    each.id,
                    stream,
                    {n: fitted_to(r, widths[n], [stream]) for n, r in recipes if r.stream == column},
                )
                for each in group
                for column, stream in each.streams.items()
            ]
            with contextlib.closing(gather(self._engine, jobs, widths)) as gathered:
                for id, features in gathered:
                    for remark in features.remarks:
                        log.warning("%s", remark)
                    importer.join()
                    if features.failures:
                        yield id, features.failures
                    else:
                        yield from self.label_rows([(rows[id], features.rows)], folds)

    def label_rows(
        self, rows: Iterable[tuple[Recording, "Sources"]], folds: Mapping[str, list[int]]
    ) -> Generator[tuple[str, RecordingLabels | list[Failure]]]:
        """Label a manifest's rows, in any order, from features that are stored or have just been made."""
        waiting: dict[tuple[int, ...], dict[str, Sources]] = defaultdict(dict)
        for row, sources in rows:
            if failures := self._wrong_rates(row, sources) or self._wrong_unit(row, sources):
                yield row.id, failures
                continue
            waiting[own := tuple(folds[row.id])][row.id] = sources
            if len(waiting[own]) == BATCH_RECORDINGS:
                yield from self.label_features(waiting.pop(own), own).items()
        for own, recordings in waiting.items():
            yield from self.label_features(recordings, own).items()

    def check_spotting(self) -> None:
        """Refuse a run that cannot find its classes in long recordings."""
        run_dir, run = self._run_dir, self._run
        if run.task != "classify":
            raise KinesicError(
                f"{run_dir} was trained on segments, so it already finds them. Leave --spot out."
            )
        if any(recipe.sampling != "all" for recipe in run.recipes.values()):
            raise KinesicError(
                f"{run_dir} samples frames from a whole clip, so it cannot spot. "
                "Train it with `sampling: all`."
            )
        if not self.models[0].open_set:
            raise KinesicError(
                f"{run_dir} has no open-set model, so it cannot tell its classes from pauses. "
                "Train it again with --overwrite, and with `train.open_set` and `head.standardise` on."
            )

    def _wrong_rates(self, row: Recording, sources: "Sources") -> list[Failure]:
        """Fail a stream whose length disagrees with the others', unless training had the same stated rate."""
        extents = {self._run.recipes[name].stream: rows.extent(row.id) for name, rows in sources.items()}
        return [
            Failure(row.id, row.streams[each.column].path, str(each))
            for each in typed_lengths(row, extents)
            if not each.agrees and each.own.rate not in self._run.rates.get(each.column, ())
            if each.suspect or self._run.rates  # A run from 1.0 does not know its rates.
        ]

    def _wrong_unit(self, row: Recording, sources: "Sources") -> list[Failure]:
        """Fail a signal if a run from 1.0 learnt it from a clock whose ticks were mistaken for seconds."""
        name, recipe = next(iter(self._run.recipes.items()))
        rate = sources[name].extent(row.id).rate if recipe.is_signal and name in sources else 0
        if self._run.revision > 1 or rate < 5 * MISREAD_RATE or self._fastest_rate > MISREAD_RATE:
            return []
        rates = f"it has {rate:,.0f} samples a second, but the run learnt from {self._fastest_rate:.3g}"
        fix = "Version 1.0 took its clock for seconds: extract and train again, with --overwrite"
        return [Failure(row.id, row.first_stream.path, f"{rates}. {fix}")]

    @functools.cached_property
    def _fastest_rate(self) -> float:
        outcomes = (each for fold in self._run_dir.results() for each in fold.outcomes + fold.validation)
        return max((each.extent.rate for each in outcomes), default=math.inf)


class SpotBackend(HeadBackend):
    """Finds the classes of a clip classifier in long recordings. It uses one fold for each recording."""

    def __init__(self, run_dir: RunDir, run: Run, engine: Engine) -> None:
        super().__init__(run_dir, run, engine)
        self.check_spotting()

    def label_features(
        self, recordings: Mapping[str, "Sources"], folds: Sequence[int]
    ) -> dict[str, RecordingLabels]:
        from kinesic.train.heads.spotting import spot
        from kinesic.train.seeding import seeded

        with seeded(0, threads=1):  # The other cores are at work on the next recordings.
            return {id: spot(self.models[folds[0]], id, sources) for id, sources in recordings.items()}

"""The Predictor, which is behind `predict`, `load`, `live` and `export` for every kind of run."""

import contextlib
import copy
import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from kinesic.data.fingerprints import fingerprints
from kinesic.data.runs.records import FINAL, FoldResult
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.store import Store
from kinesic.data.types import Manifest, Recording, RecordingLabels, Segment, Stream
from kinesic.errors import Failure, KinesicError, command, counted, listing
from kinesic.extract.engine import Engine
from kinesic.extract.settings import ExtractSettings
from kinesic.machine import devices
from kinesic.pipeline.inference.heads import HeadBackend, SpotBackend
from kinesic.pipeline.inference.inputs import columns_of, read_inputs
from kinesic.pipeline.inference.output import PredictionWriter
from kinesic.pipeline.inference.ranking import Ranking
from kinesic.pipeline.inference.stored import StoredFeatures, stored_features
from kinesic.pipeline.inference.tiers import TierBackend
from kinesic.pipeline.unlabelled import where_unlabelled
from kinesic.progress import progress
from kinesic.schema import build

Inputs = str | Path | Sequence[str | Path]
Outcome = RecordingLabels | list[Failure]


@dataclass(frozen=True)
class Prediction:
    """The labels that `predict` gave, by recording id and in the order of the inputs.

    Attributes:
        segments: Each recording's segments. They cover the whole recording, background included, or with
            `unlabelled` only its `?` time. A clip has one segment.
        probabilities: For each clip, the probabilities of its likeliest classes, highest first.
        missing: The streams that a recording lacked, and was labelled without.
        failures: The streams that could not be read. Their recordings have no labels.
        files: The files that were written.
        ranking: With `unlabelled`, what is most worth labelling next.
    """

    segments: dict[str, tuple[Segment, ...]] = field(repr=False)
    probabilities: dict[str, dict[str, float]] = field(repr=False)
    missing: dict[str, tuple[str, ...]]
    failures: tuple[Failure, ...]
    files: tuple[Path, ...] = ()
    ranking: Ranking = field(default=Ranking(), repr=False)

    def __str__(self) -> str:
        written = f" Wrote {listing(self.files, limit=5)}." if self.files else ""
        ranked = f"\n{self.ranking}" if self.ranking.recordings else ""
        return f"Labelled {counted(len(self.segments), 'recording')}.{written}{ranked}"


class Backend(Protocol):
    """The part of predicting that depends on the kind of run.

    Attributes:
        ensembles: Whether the folds share their features, and so can label a recording together.
    """

    ensembles: bool

    def load(self) -> None:
        """Load the networks now, and not when they are first needed."""

    def label(
        self, recordings: Sequence[Recording], folds: Mapping[str, list[int]]
    ) -> Generator[tuple[str, Outcome]]:
        """Yield each recording's id, in any order, with the labels of its folds or with why it failed."""


class Predictor:
    """A trained run that is ready to label recordings. `load` returns one."""

    def __init__(self, folder: str | Path, *, device: str | None = None) -> None:
        self.run_dir = RunDir(folder)
        self.run = run = self.run_dir.read()
        self.engine = Engine(build(ExtractSettings, run.config.get("extract", {})), device or "auto")
        devices(self.engine.device)  # A device that is not there is refused at once.
        self.backend: Backend
        if run.kind == "head":
            self.backend = (TierBackend if run.tiers else HeadBackend)(self.run_dir, run, self.engine)
        elif run.classes:
            from kinesic.pipeline.inference.pixels import PixelBackend

            self.backend = PixelBackend(self.run_dir, run, self.engine)
        else:
            raise self._no_head()

    @property
    def heads(self) -> HeadBackend:
        """The run's temporal heads. A run that was trained on pixels is refused."""
        if not isinstance(self.backend, HeadBackend):
            raise self._no_head()
        return self.backend

    @functools.cached_property
    def _spotter(self) -> "Predictor":
        if self.run.kind != "head":
            raise self._no_head()
        spotter = copy.copy(self)
        spotter.backend = SpotBackend(self.run_dir, self.run, self.engine)
        return spotter

    def _no_head(self) -> KinesicError:
        way = command("run", "MANIFEST", "-o", "RUN", "--encoder", self.run_dir)
        return KinesicError(
            f"{self.run_dir} was trained on pixels, and has no head to apply. Train one: {way}"
        )

    def predict(
        self,
        inputs: Inputs,
        output: str | Path | None = None,
        *,
        features: str | Path | None = None,
        unlabelled: bool = False,
        spot: bool = False,
        rate: float | None = None,
        overwrite: bool = False,
    ) -> Prediction:
        """Label recordings. The arguments, result and errors are those of `kinesic.predict`."""
        if rate is not None and not 0 < rate < math.inf:
            raise KinesicError(f"--rate must be a number above 0, not {rate}.")
        if spot:
            return self._spotter.predict(
                inputs, output, features=features, unlabelled=unlabelled, rate=rate, overwrite=overwrite
            )
        given = [inputs] if isinstance(inputs, str | Path) else list(inputs)
        stores = None if features is None else Path(features)
        manifest = read_inputs(
            self.run,
            given,
            rate=rate,
            trained_rate=self._trained_rate,
            sources=not stores,
            unlabelled=unlabelled,
            features=stores,
        )
        if output is None:
            return self._label(manifest, stores, unlabelled)
        writer = PredictionWriter(
            Path(output), manifest, self.run_dir, ranked=unlabelled, overwrite=overwrite
        )
        result = self._label(manifest, stores, unlabelled)
        files = writer.write(self.run, result.segments, result.ranking) if result.segments else ()
        return dataclasses.replace(result, files=files)

    def folds_for(self, id: str = "", streams: Sequence[Stream] = ()) -> list[int]:
        """Return the folds that held these streams out, or else the folds that label new recordings."""
        return self._folds(id, fingerprints(streams) if self.run.refit or len(self.run.splits) > 1 else [])

    def _folds(self, id: str, digests: Sequence[str | None]) -> list[int]:
        holding = [self._held_out.get(each, set()) for each in digests]
        held = sorted(set.intersection(*holding)) if holding else []
        usual = [FINAL] if self.run.refit else list(range(len(self.run.splits)))
        # Copies of one file can have been in several folds.
        folds = [fold for fold in held if id in self.run.splits[fold].test] or held[:1] or usual
        return folds if self.backend.ensembles else folds[:1]

    def _label(self, manifest: Manifest, features: Path | None, unlabelled: bool) -> Prediction:
        wanted, rows = columns_of(self.run), {each.id: each for each in manifest.recordings}
        reason = f"it has none of the run's streams: {listing(wanted)}"
        # This stays the result of any recording that is never passed to the backend.
        results: dict[str, Outcome] = {id: [Failure(id, manifest.path, reason)] for id in rows}
        having = {id: {c: s for c, s in each.streams.items() if c in wanted} for id, each in rows.items()}
        usable = [dataclasses.replace(rows[id], streams=own) for id, own in having.items() if own]
        columns = {id: set(own) for id, own in having.items()}
        with contextlib.ExitStack() as stack:
            sources: dict[str, dict[str, Store]] = {}
            if features:
                found = stack.enter_context(self._stored(manifest, features))
                sources = {id: own for id, own in found.sources.items() if id not in found.failures}
                columns = {id: {store.recipe.stream for store in own.values()} for id, own in sources.items()}
                results.update(found.failures)
                folds = {
                    id: self._folds(
                        id, [] if unlabelled else [store.fingerprint(id) for store in own.values()]
                    )
                    for id, own in sources.items()
                }
                labelled = self.heads.label_rows(((rows[id], own) for id, own in sources.items()), folds)
            else:
                folds = {
                    r.id: self.folds_for(r.id, [] if unlabelled else [*r.streams.values()]) for r in usable
                }
                labelled = stack.enter_context(contextlib.closing(self.backend.label(usable, folds)))
            results.update(progress(labelled, "labelling", total=len(folds)))
            labels = {id: each for id, each in results.items() if isinstance(each, RecordingLabels)}
            segments = {id: each.segments for id, each in labels.items()}
            for id in (id for id in labels if rows[id].labelled):
                segments[id] = where_unlabelled(
                    segments[id], manifest, rows[id], sources.get(id, {}).values()
                )
        missing = {id: tuple(column for column in wanted if column not in columns[id]) for id in labels}
        clips = any(each.probabilities for each in labels.values())
        return Prediction(
            segments=segments,
            probabilities={id: each.probabilities for id, each in labels.items() if each.probabilities},
            missing={id: own for id, own in missing.items() if own},
            failures=tuple(
                failure for each in results.values() if isinstance(each, list) for failure in each
            ),
            ranking=Ranking.of(segments if unlabelled else {}, clips=clips),
        )

    def _stored(
        self, manifest: Manifest, features: Path
    ) -> contextlib.AbstractContextManager[StoredFeatures]:
        if not self.heads.ensembles and len(self.run.splits) > 1:
            raise KinesicError(f"Each fold of {self.run_dir} has encoders of its own. Leave --features out.")
        return stored_features(features, manifest, self.run, self.run_dir, self.engine)

    @functools.cached_property
    def _results(self) -> list[FoldResult]:
        return self.run_dir.results()

    @functools.cached_property
    def _held_out(self) -> dict[str | None, set[int]]:
        folds: dict[str | None, set[int]] = defaultdict(set)
        for fold, result in enumerate(self._results):
            outcomes = result.outcomes + (result.validation if self.run.refit else ())
            for digest in (digest for outcome in outcomes for digest in outcome.fingerprints):
                folds[digest].add(fold)
        return folds

    def _trained_rate(self, column: str) -> float | None:
        """Return the rate that a stream had throughout training. A run records only its first stream's."""
        rates = {round(o.extent.rate, 6) for each in self._results for o in each.outcomes + each.validation}
        return rates.pop() if len(rates) == 1 and column == next(iter(columns_of(self.run))) else None


def load(run: str | Path, *, device: str | None = None) -> Predictor:
    """Load a run once, so that you can label many recordings without loading it again.

    Args:
        run: The run folder.
        device: Where the encoder runs: `cpu`, `cuda`, `cuda:N` or `mps`. The default is `auto`.

    Returns:
        A predictor. Call its `predict` method with each recording.

    Raises:
        KinesicError: If the folder does not hold a finished run.
    """
    predictor = Predictor(run, device=device)
    predictor.backend.load()
    return predictor


def predict(
    run: str | Path,
    inputs: Inputs,
    output: str | Path | None = None,
    *,
    features: str | Path | None = None,
    unlabelled: bool = False,
    spot: bool = False,
    device: str | None = None,
    rate: float | None = None,
    overwrite: bool = False,
) -> Prediction:
    """Label recordings with a trained run. Features are extracted in the same way as for its training.

    Args:
        run: The run folder.
        inputs: A manifest, whose stream columns are matched to the run's by name. It can also be videos,
            signal files, or folders of them.
        output: A file to write. Its suffix selects a format for the labels, such as `.csv` or `.eaf`, or a
            video with the labels drawn on it, such as `.mp4`. By default nothing is written.
        features: A features folder to read, so that no videos or encoder are needed. Recordings that its
            stores lack are first added to them, if their source files are available.
        unlabelled: Label only the rows that have no labels, and the `?` time of the others. Also rank what is
            most worth labelling next, and write that beside `output` as `<stem>.next.csv`.
        spot: Use a run that was trained on clips to find its classes in long recordings.
        device: Where the encoder runs: `cpu`, `cuda`, `cuda:N` or `mps`. The default is `auto`.
        rate: The samples or frames per second of inputs that have no clock, such as arrays and folders of
            frames.
        overwrite: Replace files that this function did not write, or that have been edited since.

    Returns:
        The segments of each recording. A recording that cannot be read is listed in `failures`, and the rest
        are labelled.

    Raises:
        KinesicError: If the folder does not hold a finished run, or the inputs or stores do not suit it.
    """
    return Predictor(run, device=device).predict(
        inputs, output, features=features, unlabelled=unlabelled, spot=spot, rate=rate, overwrite=overwrite
    )

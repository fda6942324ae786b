"""The Predictor, which is behind `predict`, `load`, `live` and `export` for every kind of run."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from kinesic.data.fingerprints import fingerprints
from kinesic.data.formats.writers import HOLD_MANY, check_suffix, named_for, write_labels
from kinesic.data.outputs import Outputs, refuse_inputs
from kinesic.data.runs.records import FoldResult
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.types import Manifest, Recording, RecordingLabels, Segment, Stream
from kinesic.errors import Failure, KinesicError, command, counted, listing
from kinesic.evaluate.video.overlay import CODECS, write_video
from kinesic.extract.engine import Engine
from kinesic.extract.settings import ExtractSettings
from kinesic.machine import devices
from kinesic.pipeline.inference.heads import HeadBackend
from kinesic.pipeline.inference.inputs import columns_of, input_files, read_inputs
from kinesic.pipeline.inference.skeleton import landmarks_for
from kinesic.progress import progress
from kinesic.schema import build

Inputs = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class Prediction:
    """Labels by recording id, in input order. A recording with a stream in `failures` has none.

    Attributes:
        segments: They fill the recording, background included. A clip has one.
        probabilities: For each clip, its likeliest classes, best first.
        missing: The run's streams that a recording was labelled without.
        files: What was written.
    """

    segments: dict[str, tuple[Segment, ...]] = field(repr=False)
    probabilities: dict[str, dict[str, float]] = field(repr=False)
    missing: dict[str, tuple[str, ...]]
    failures: tuple[Failure, ...]
    files: tuple[Path, ...] = ()

    def __str__(self) -> str:
        written = f" Wrote {listing(self.files, limit=5)}." if self.files else ""
        return f"Labelled {counted(len(self.segments), 'recording')}.{written}"


class Backend(Protocol):
    """The part of predicting that depends on the kind of run.

    Attributes:
        ensembles: The folds share their features, and so can label a recording together.
    """

    ensembles: bool

    def load(self) -> None:
        """Load the networks now, and not when they are first needed."""

    def label(
        self, recordings: Sequence[Recording], folds: Mapping[str, list[int]]
    ) -> Generator[tuple[str, RecordingLabels | list[Failure]]]:
        """Yield each recording's id, in any order, with the labels of its folds or with why it failed."""


class Predictor:
    """A finished run, ready for new recordings."""

    def __init__(self, folder: str | Path, *, device: str | None = None) -> None:
        self.run_dir = RunDir(folder)
        self.run = run = self.run_dir.read()
        self.engine = Engine(build(ExtractSettings, run.config.get("extract", {})), device or "auto")
        devices(self.engine.device)  # A device that is not there is refused at once.
        self.backend: Backend
        if run.kind == "head":
            self.backend = HeadBackend(self.run_dir, run, self.engine)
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
        rate: float | None = None,
        overwrite: bool = False,
    ) -> Prediction:
        """Label recordings. The arguments are those of `kinesic.predict`."""
        if rate is not None and not 0 < rate < math.inf:
            raise KinesicError(f"--rate must be a number above 0, not {rate}.")
        given = [inputs] if isinstance(inputs, str | Path) else list(inputs)
        manifest = read_inputs(self.run, given, rate=rate, trained_rate=self._trained_rate)
        if output is None:
            return self._label(manifest)
        path = Path(output)
        outputs = Outputs("predict", path, overwrite=overwrite)
        videos = self._check_output(path, manifest, outputs)
        result = self._label(manifest)
        if not result.segments:
            return result
        if path.suffix.lower() not in CODECS:
            with outputs.writing():
                files = write_labels(path, result.segments, {id: video.path for id, video in videos.items()})
            return dataclasses.replace(result, files=tuple(files))
        files = [path if len(manifest.recordings) == 1 else named_for(path, id) for id in result.segments]
        recordings = {each.id: each for each in manifest.recordings}
        for file, (id, segments) in zip(progress(files, "drawing"), result.segments.items(), strict=True):
            landmarks_at = landmarks_for(recordings[id], videos[id], self.run.recipes.values())
            with outputs.writing():
                write_video(file, videos[id], segments, self.run.classes, landmarks_at)
        return dataclasses.replace(result, files=tuple(files))

    def folds_for(self, id: str, streams: Sequence[Stream]) -> list[int]:
        """Return the folds that label a recording: those that held these very streams out, or else any."""
        folds = list(range(len(self.run.splits)))
        if len(folds) > 1:
            held = sorted(
                set.intersection(*(self._held_out.get(each, set()) for each in fingerprints(streams)))
            )
            # Copies of one file can have been in several folds.
            folds = [fold for fold in held if id in self.run.splits[fold].test] or held[:1] or folds
        return folds if self.backend.ensembles else folds[:1]

    def _label(self, manifest: Manifest) -> Prediction:
        wanted, usable, results = columns_of(self.run), [], dict[str, RecordingLabels | list[Failure]]()
        for each in manifest.recordings:  # Until the backend says otherwise, each has failed for this reason.
            results[each.id] = [
                Failure(each.id, manifest.path, f"it has none of the run's streams: {listing(wanted)}")
            ]
            if streams := {column: stream for column, stream in each.streams.items() if column in wanted}:
                usable.append(dataclasses.replace(each, streams=streams))
        folds = {each.id: self.folds_for(each.id, [*each.streams.values()]) for each in usable}
        with contextlib.closing(self.backend.label(usable, folds)) as labelled:
            results.update(progress(labelled, "labelling", total=len(usable)))
        labels = {id: each for id, each in results.items() if isinstance(each, RecordingLabels)}
        missing = {
            each.id: tuple(column for column in wanted if column not in each.streams) for each in usable
        }
        return Prediction(
            segments={id: each.segments for id, each in labels.items()},
            probabilities={id: each.probabilities for id, each in labels.items() if each.probabilities},
            missing={id: missing[id] for id in labels if missing[id]},
            failures=tuple(
                failure for each in results.values() if isinstance(each, list) for failure in each
            ),
        )

    def _check_output(self, path: Path, manifest: Manifest, outputs: Outputs) -> dict[str, Stream]:
        """Refuse an output that cannot or must not be written, and return each recording's video."""
        check_suffix(path, others=list(CODECS))
        recordings = manifest.recordings
        each_apart = len(recordings) > 1 and path.suffix.lower() not in HOLD_MANY
        files = [named_for(path, each.id) for each in recordings] if each_apart else [path]
        model = (file for pattern in ("run.json", "fold-*/*") for file in self.run_dir.path.glob(pattern))
        refuse_inputs([path, *files], itertools.chain(model, input_files(manifest)))
        outputs.check(files)
        columns = [column for column, kind in manifest.streams.items() if kind == "pictures"]
        columns.sort(key=lambda column: "depth" in column)
        videos = {
            each.id: each.streams[column]
            for each in recordings
            for column in reversed(columns)
            if column in each.streams
        }
        if path.suffix.lower() in CODECS and (ids := [r.id for r in recordings if r.id not in videos]):
            raise KinesicError(f"{listing(ids)}: there is no video to draw on. Write a .csv instead.")
        return videos

    @functools.cached_property
    def _results(self) -> list[FoldResult]:
        return self.run_dir.results()

    @functools.cached_property
    def _held_out(self) -> dict[str | None, set[int]]:
        folds: dict[str | None, set[int]] = defaultdict(set)
        for fold, result in enumerate(self._results):
            for digest in (digest for outcome in result.outcomes for digest in outcome.fingerprints):
                folds[digest].add(fold)
        return folds

    def _trained_rate(self, column: str) -> float | None:
        """Return a stream's rate in training, if it had only one. A run keeps that of its first stream."""
        rates = {round(o.extent.rate, 6) for each in self._results for o in each.outcomes + each.validation}
        return rates.pop() if len(rates) == 1 and column == next(iter(columns_of(self.run))) else None


def load(run: str | Path, *, device: str | None = None) -> Predictor:
    """Load a run's networks, to `predict` with many times."""
    predictor = Predictor(run, device=device)
    predictor.backend.load()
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
    return Predictor(run, device=device).predict(inputs, output, rate=rate, overwrite=overwrite)

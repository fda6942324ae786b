"""What applying any run involves: its inputs, its outputs, and which fold is fair for a recording."""

import abc
import dataclasses
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kinesic.data.fingerprints import fingerprints
from kinesic.data.formats.writers import HOLD_MANY, check_suffix, named_for, write_labels
from kinesic.data.outputs import Outputs, refuse_inputs
from kinesic.data.runs.records import FoldResult, Run, read_results
from kinesic.data.schema import build
from kinesic.data.types import Manifest, Segment, Stream
from kinesic.errors import Failure, KinesicError, counted, listing
from kinesic.evaluate.video.overlay import CODECS, write_video
from kinesic.extract.engine import Engine
from kinesic.extract.settings import ExtractSettings
from kinesic.machine import devices
from kinesic.pipeline.inference.inputs import columns_of, input_files, read_inputs
from kinesic.progress import progress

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


class Labeller(abc.ABC):
    """A finished run, ready for new recordings."""

    def __init__(self, folder: Path, run: Run, device: str | None) -> None:
        self.folder, self.run = folder, run
        self.engine = Engine(build(ExtractSettings, run.config.get("extract", {})), device or "auto")
        devices(self.engine.device)  # A device that is not there is refused at once.

    @abc.abstractmethod
    def _label(self, manifest: Manifest) -> Prediction: ...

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
        for file, (id, segments) in zip(progress(files, "drawing"), result.segments.items(), strict=True):
            with outputs.writing():
                write_video(file, videos[id], segments, self.run.classes)
        return dataclasses.replace(result, files=tuple(files))

    def _unseen_by(self, id: str, streams: Sequence[Stream]) -> list[int]:
        """Return the folds that held these very streams out, or else all of them."""
        every = list(range(len(self.run.splits)))
        if len(every) == 1:
            return every
        folds = sorted(set.intersection(*(self._held_out.get(each, set()) for each in fingerprints(streams))))
        # Copies of one file can have been in several folds.
        return [fold for fold in folds if id in self.run.splits[fold].test] or folds[:1] or every

    def _check_output(self, path: Path, manifest: Manifest, outputs: Outputs) -> dict[str, Stream]:
        """Refuse an output that cannot or must not be written, and return each recording's video."""
        check_suffix(path, others=list(CODECS))
        recordings = manifest.recordings
        each_apart = len(recordings) > 1 and path.suffix.lower() not in HOLD_MANY
        files = [named_for(path, each.id) for each in recordings] if each_apart else [path]
        model = (file for pattern in ("run.json", "fold-*/*") for file in self.folder.glob(pattern))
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
        return read_results(self.folder, self.run)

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

"""Labels recordings with a classifier that `finetune` trained."""

import functools
import tempfile
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path

from kinesic.data.runs.records import Run
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.types import Recording, RecordingLabels
from kinesic.errors import Failure
from kinesic.extract.engine import Engine
from kinesic.extract.weights import locate
from kinesic.machine import devices
from kinesic.models.encoders.backbones import load_network
from kinesic.pipeline.finetune.frame_cache import cache_frames
from kinesic.pipeline.finetune.runner import task_of
from kinesic.schema import build
from kinesic.train.pixels.classifier import Classifier
from kinesic.train.pixels.settings import FinetuneSettings


class PixelBackend:
    """A `Backend`, which keeps one fold's network in memory at a time."""

    ensembles = False

    def __init__(self, run_dir: RunDir, run: Run, engine: Engine) -> None:
        self._run_dir, self._run, self._engine = run_dir, run, engine
        self._settings = build(FinetuneSettings, run.config["finetune"])
        self._task, self._classifier = task_of(self._settings), functools.lru_cache(1)(self._load)

    def load(self) -> None:
        self._classifier(0)

    def _load(self, fold: int) -> Classifier:
        network, device = load_network(locate(str(self._run_dir.fold(fold)))), devices(self._engine.device)[0]
        return Classifier(network, self._settings, device, whole_clips=self._task.whole_clips)

    def label(
        self, recordings: Sequence[Recording], folds: Mapping[str, list[int]]
    ) -> Generator[tuple[str, RecordingLabels | list[Failure]]]:
        ((column, recipe),), clips = self._run.recipes.items(), self._run.task == "classify"
        streams = {each.id: each.streams[column] for each in recordings}
        limit = self._task.frame_limit(self._settings, len(streams), recipe.size or 0)
        with tempfile.TemporaryDirectory() as cache:
            frames, failures = cache_frames(Path(cache), streams, recipe, limit, self._engine)
            yield from ((failure.id, [failure]) for failure in failures)
            for fold in sorted({folds[id][0] for id in frames}):
                ids = [id for id in frames if folds[id][0] == fold]
                outputs = self._classifier(fold).predict([frames[id] for id in ids], clips=clips)
                yield from zip(ids, (labels for labels, _ in outputs), strict=True)

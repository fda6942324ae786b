"""Labels new recordings with a network that `finetune` trained."""

import tempfile
from collections import defaultdict
from pathlib import Path

from kinesic.data.fingerprints import fingerprints
from kinesic.data.runs.records import fold_folder, read_run
from kinesic.data.schema import build
from kinesic.data.types import Manifest
from kinesic.errors import Failure
from kinesic.extract.weights import locate
from kinesic.machine import devices
from kinesic.models.encoders.backbones import load_network
from kinesic.pipeline.finetune.frame_cache import cached_footage, frames_allowed
from kinesic.pipeline.inference.predictor import Labeller, Prediction
from kinesic.train.pixels.classifier import Classifier
from kinesic.train.pixels.settings import FinetuneSettings


class PixelPredictor(Labeller):
    """A `finetune` run. A recording goes to the fold that held it out, or else to the first."""

    def __init__(self, folder: str | Path, *, device: str | None = None) -> None:
        super().__init__(Path(folder), read_run(Path(folder)), device)

    def _label(self, manifest: Manifest) -> Prediction:
        settings = build(FinetuneSettings, self.run.config["finetune"])
        ((column, recipe),) = self.run.recipes.items()
        streams = {each.id: each.streams[column] for each in manifest.recordings if column in each.streams}
        reason = f"it has no {column}"
        failures = [
            Failure(each.id, manifest.path, reason) for each in manifest.recordings if each.id not in streams
        ]
        sources = dict(
            zip(streams, zip(streams.values(), fingerprints([*streams.values()]), strict=True), strict=True)
        )
        most, labels = frames_allowed(settings, len(streams), recipe.size or 0), {}
        with tempfile.TemporaryDirectory() as cache:
            footage, failed = cached_footage(Path(cache), sources, recipe, most, self.engine)
            by_fold = defaultdict(list)
            for id in footage:
                by_fold[self._unseen_by(id, [streams[id]])[0]].append(id)
            for fold, ids in by_fold.items():
                network = load_network(locate(str(fold_folder(self.folder, fold))))
                classifier = Classifier(network, settings, devices(self.engine.device)[0])
                for id, (log_probs, _) in zip(
                    ids, classifier.outputs([footage[id] for id in ids]), strict=True
                ):
                    labels[id] = classifier.label(footage[id], log_probs, clip=self.run.task == "classify")
        return Prediction(
            segments={id: labels[id][0] for id in footage},
            probabilities={id: labels[id][1] for id in footage if labels[id][1]},
            missing={},
            failures=(*failed, *failures),
        )

"""The tasks that learn classes: a backbone on single frames, and MKTB on clips."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from kinesic.data.runs.records import Split
from kinesic.data.tiers import refuse_tiers
from kinesic.data.timeline import Timeline
from kinesic.data.types import UNLABELLED, Recording
from kinesic.errors import KinesicError, listing, raise_faults
from kinesic.evaluate.reid import JUNK, rank_scores
from kinesic.extract.weights import checked_source, is_video_model, locate
from kinesic.models.encoders.backbones import LastMap, load_backbone, load_timm
from kinesic.models.encoders.mktb import TSN, TSNConfig
from kinesic.pipeline.config import Config
from kinesic.pipeline.finetune.task import FinetuneTask, Prepared
from kinesic.pipeline.splits import plan_splits, split_recordings
from kinesic.train.distributed import ProcessGroup
from kinesic.train.examples import Example
from kinesic.train.pixels.classifier import Classifier, ClassifierModule, LabelledFrames
from kinesic.train.pixels.dataset import CachedFrames
from kinesic.train.pixels.settings import FinetuneSettings

log = logging.getLogger(__name__)


class FrameTask(FinetuneTask):
    """Trains a backbone to classify single frames.

    Attributes:
        reid: Re-identification: the test recordings are of people who are not among the classes.
    """

    kind = "frames"
    defaults: ClassVar = {"fps": 5.0, "epochs": 5, "batch_size": 32, "learning_rate": 3e-4, "frozen": 3}

    def _network_config(self, classes: tuple[str, ...]) -> TSNConfig:
        return TSNConfig(classes, dropout=self.settings.dropout)

    def _select(self, splits: tuple[Split, ...] | None) -> tuple[Sequence[Recording], tuple[Split, ...]]:
        refuse_tiers(self.manifest, "fine-tuning")
        column, listed = self.stream, self.manifest.recordings
        usable = {each.id: each for each in listed if each.labelled and column in each.streams}
        recordings = list(usable.values())
        self.reid = not splits and _reidentifies(recordings, self.settings)
        if self.reid:
            splits = _identity_splits(recordings, self.config)
        splits = splits or plan_splits(self.manifest, self.config, run_dir=self.run_dir)
        if left_out := [each.id for each in listed if each.id not in usable]:
            log.warning("Left out, having no %s or no labels: %s.", column, listing(left_out))
        return recordings, splits

    def _backbone(self) -> tuple[str, int]:
        encoder = self.settings.encoder or ""
        source = None if is_video_model(encoder) else locate(encoder)
        if not (source and source.file) or (source.card and "backbone" not in source.card):
            raise KinesicError(f"{encoder} cannot be a backbone. Give a timm model, or its weights file.")
        return encoder, self.settings.size or load_backbone(source).size

    def _data(self, prepared: Prepared, frames: dict[str, list[CachedFrames]]) -> Prepared:
        data, faults, column, home = {}, [], self.stream, self.run_dir.path.resolve()
        for each in (each for each in self.recordings if each.id in frames):
            (own,), stream = frames[each.id], each.streams[column]
            sources, media = (prepared.digests[each.id][column] or "",), os.path.relpath(stream.path, home)
            try:
                timeline = Timeline.of_rows(each, column, own.extent, own.frames, own.times)
                extent, truth = timeline.extent, timeline.truth(each)
                example = Example(each.id, each.subject, extent, truth, (column,), sources, media, stream)
                data[each.id] = LabelledFrames(example, own)
            except KinesicError as error:
                faults.append(str(error))
        raise_faults("The labels do not fit the recordings", faults)
        learnt = {id for split in prepared.run.splits for id in split.train + split.val}
        classes = tuple(sorted({label for id in learnt for label in data[id].labels()} - {UNLABELLED}))
        if len(classes) < 2:
            raise KinesicError(
                "The training frames have fewer than two classes, so there is nothing to learn."
            )
        return replace(prepared, run=replace(prepared.run, classes=classes), data=data)

    def _train_fold(self, prepared: Prepared, number: int, group: ProcessGroup) -> None:
        run, folder = prepared.run, self.run_dir.fold(number)
        train, val, test = ([prepared.data[id] for id in side] for side in run.splits[number])
        body = load_timm(checked_source(self.recipe), size=self.recipe.size)
        network = TSN(LastMap(body), self._network_config(run.classes))
        classifier = Classifier(network, self.settings, group.device, whole_clips=self.whole_clips)
        module = ClassifierModule(classifier, group, self.config.seed)
        if not module.labelled(train):
            raise KinesicError("The training recordings have no labelled frame: all are marked `?`.")
        fitted = module.fit(folder, lambda rng: module.labelled(train, rng), module.labelled(val))

        def finish() -> None:
            held_out, clips = val + test, run.task == "classify"
            outputs = [*classifier.predict([each.frames for each in held_out], clips=clips)]
            results = tuple(
                each.example.result(labels) for each, (labels, _) in zip(held_out, outputs, strict=True)
            )
            embeddings = np.array([embedding for _, embedding in outputs[len(val) :]])
            scores = self._reid_scores(run.splits[number].test, embeddings) if clips and test else {}
            if self.whole_clips and network.staged:
                shown = [each.frames for each in test or val or train]
                classifier.write_activations(folder / "activations.png", shown)
            timm_card, tested = body.pretrained_cfg, () if self.reid else results[len(val) :]
            name = ".".join(timm_card[key] for key in ("architecture", "tag") if timm_card.get(key))
            result = replace(fitted, outcomes=tested, validation=results[: len(val)], scores=scores)
            design = {"backbone": name, "design": network.config} | _window(network.config, train)
            self._finish_fold(prepared, number, network, design, result)

        group.on_rank_zero(finish)

    def _reid_scores(self, ids: Sequence[str], embeddings: np.ndarray) -> dict[str, float]:
        """Rank all test clips for each query: those whose `role` is `query`, or else every one."""
        recordings = {each.id: each for each in self.recordings}
        gallery = [recordings[id] for id in ids]
        if not self.reid and not all(each.camera for each in gallery):
            return {}
        queries = np.array([each.notes.get("role") == "query" for each in gallery])
        identities, cameras = [each.label for each in gallery], [each.camera for each in gallery]
        try:
            return rank_scores(embeddings, identities, cameras, queries | (not queries.any()))
        except KinesicError:
            if self.reid:
                raise
            return {}


class ClipTask(FrameTask):
    """Trains a backbone with MKTB and GRB to classify whole clips."""

    kind, whole_clips = "mktb", True
    defaults: ClassVar = FrameTask.defaults | {
        "encoder": "resnet50",
        "fps": "native",
        "epochs": 20,
        "batch_size": 8,
        "frozen": 2,
    }

    def _network_config(self, classes: tuple[str, ...]) -> TSNConfig:
        own = self.settings
        branches = tuple((3, gap) for gap in own.dilations) or tuple((size, 1) for size in own.kernels)
        blocks = own.blocks if branches else ()
        return TSNConfig(classes, own.segments, blocks, branches, own.width, own.refinement, own.dropout)

    def _select(self, splits: tuple[Split, ...] | None) -> tuple[Sequence[Recording], tuple[Split, ...]]:
        if self.manifest.task == "segment":
            raise KinesicError(
                f"MKTB labels whole clips, and {self.manifest.path} has annotations. Give each gesture a "
                "row, with start, end and label; or train on single frames, with --model resnet50."
            )
        return super()._select(splits)


def _window(config: TSNConfig, clips: Sequence[LabelledFrames]) -> dict[str, float]:
    """Return the window that a network with temporal blocks gets as an encoder: a typical clip's length."""
    if not config.blocks and config.refinement == "none":
        return {}
    seconds = np.median([each.frames.extent.end - each.frames.extent.start for each in clips])
    return {"window": config.segments, "window_seconds": float(f"{seconds:.3g}")}


def _reidentifies(recordings: Sequence[Recording], settings: FinetuneSettings) -> bool:
    if settings.reid is not None:
        return settings.reid
    tested = {each.label for each in recordings if each.split == "test" and each.camera} - {None, JUNK}
    return bool(tested) and not any(each.label in tested for each in recordings if each.split != "test")


def _identity_splits(recordings: Sequence[Recording], config: Config) -> tuple[Split, ...]:
    """Hold whole identities out. None is kept for validation, as the classifier could not name it."""
    if not recordings or any(each.label is None for each in recordings):
        raise KinesicError("Re-identification needs each clip's identity in the label column.")
    kept = (each for each in recordings if each.label != JUNK or each.split == "test")
    people = [replace(each, subject=each.label, label=None) for each in kept]
    splits = split_recordings(people, replace(config, train=replace(config.train, validation=0)))
    return tuple(Split(each.train + each.val, (), each.test) for each in splits)

"""Classifies single frames with a backbone, or clips with MKTB and GRB, and trains either."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kinesic.data.types import BACKGROUND, UNLABELLED, RecordingLabels, segment_at
from kinesic.errors import KinesicError
from kinesic.models.encoders.encoder import fold_batch_norms
from kinesic.models.encoders.mktb import MKTB, TSN
from kinesic.train.distributed import ProcessGroup
from kinesic.train.examples import Example
from kinesic.train.heads.viterbi import segments_of
from kinesic.train.pixels.dataset import (
    CachedFrames,
    FrameBatch,
    FrameDataset,
    FrameRef,
    Sample,
    normalised,
    segment_frames,
    write_sheet,
)
from kinesic.train.pixels.module import PixelModule, channels_last
from kinesic.train.pixels.settings import FinetuneSettings
from kinesic.train.trainer import MixedPrecision
from kinesic.transfers import upload

MAPPED_CLIPS = 6


@dataclass(frozen=True)
class LabelledFrames:
    """A labelled recording, and its frames."""

    example: Example
    frames: CachedFrames

    def labels(self) -> list[str]:
        """Return the label of each frame, as it is in the middle of the frame's showing."""
        names = [*(segment.label for segment in self.example.truth), BACKGROUND]
        middles = self.frames.times + 0.5 / self.frames.extent.rate
        times = middles.clip(self.example.extent.start, self.example.extent.end - 1e-6)
        return [names[index] for index in segment_at(self.example.truth, times)]


class Classifier:
    """Scores recordings with a network.

    Args:
        whole_clips: A recording is one sample, with a frame from each segment. Otherwise each frame is one.
    """

    def __init__(self, network: TSN, settings: FinetuneSettings, device: str, *, whole_clips: bool) -> None:
        self.network: Any = channels_last(network, device)
        self.settings, self.device, self.whole_clips = settings, device, whole_clips
        self.precision = MixedPrecision(settings.precision, device)

    def samples(self, frames: CachedFrames, rng: np.random.Generator | None = None) -> list[Sample]:
        if self.whole_clips:
            picks = segment_frames(len(frames), self.settings.segments, rng)
            return [Sample(tuple((frames, index) for index in picks))]
        return [Sample(((frames, index),)) for index in range(len(frames))]

    def predict(
        self, recordings: Sequence[CachedFrames], *, clips: bool
    ) -> Iterator[tuple[RecordingLabels, np.ndarray]]:
        """Yield each recording's labels, and its (width,) embedding."""
        samples = [self.samples(frames) for frames in recordings]
        outputs, classes = self._outputs([*itertools.chain(*samples)]), self.network.config.classes
        for frames, own in zip(recordings, samples, strict=True):
            log_probs, embeddings = map(torch.stack, zip(*itertools.islice(outputs, len(own)), strict=True))
            extent, times = frames.extent, frames.times
            if clips:
                probabilities = log_probs.mean(dim=0).softmax(dim=0).tolist()
                labels = RecordingLabels.of_clip(extent, zip(classes, probabilities, strict=True))
            else:
                edges = np.r_[extent.start, (times[:-1] + times[1:] + 1 / extent.rate) / 2, extent.end]
                path = log_probs.argmax(dim=1).numpy()
                labels = RecordingLabels(segments_of(path, log_probs.numpy(), edges, classes), {})
            yield labels, embeddings.mean(dim=0).numpy()

    def _outputs(self, samples: Sequence[Sample]) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each sample's log-probabilities and embedding."""
        dataset = FrameDataset.centred(samples, self.settings.test_crop)
        for _, pictures in dataset.batches(self.settings.batch_size or 1, self.device):
            with torch.no_grad(), self.precision.autocast():
                embeddings = self.network.forward_features(self.inputs(pictures.flatten(0, 1)))
                log_probs = self.network.classifier(embeddings).float().log_softmax(dim=1)
            yield from zip(log_probs.cpu(), embeddings.float().cpu(), strict=True)

    @torch.no_grad()
    def write_activations(self, path: Path, clips: Sequence[CachedFrames]) -> None:
        """Draw a few clips, each above the strength of its maps after the first block from res3 on."""
        rows, stage = [], min((each for each in self.network.config.blocks if each >= 3), default=3)
        chosen = [self.samples(frames)[0] for frames in clips[:: -(-len(clips) // MAPPED_CLIPS)]]
        for _, (frames,) in FrameDataset.centred(chosen, self.settings.test_crop).batches(1, self.device):
            maps = nn.Sequential(*self.network.layers(stage))(self.inputs(frames)).norm(dim=1, keepdim=True)
            maps = F.interpolate(maps - maps.min(), frames.shape[1:3], mode="bilinear")[:, 0].cpu()
            shades = (255 * maps / maps.max().clamp(min=1e-6)).byte().numpy()
            heat = [cv2.applyColorMap(each, cv2.COLORMAP_INFERNO)[..., ::-1] for each in shades]
            rows += [list(frames.cpu().numpy()), heat]
        write_sheet(path, rows)

    def inputs(self, pictures: Tensor) -> Tensor:
        card = self.network.trunk.body.pretrained_cfg
        return normalised(pictures, card["mean"], card["std"])


class ClassifierModule(PixelModule):
    """A classifier in training.

    The frozen layers ahead of the first trained one run as a copy with its norms folded away. Where
    nothing is augmented, their output for each frame is cached, so that later epochs skip them. There is no
    such cache on a GPU, where computing the output is quicker than uploading it.
    """

    def __init__(self, classifier: Classifier, group: ProcessGroup, seed: int) -> None:
        super().__init__(settings := classifier.settings, group, seed)
        self.classifier, network, self.test_crop = classifier, classifier.network, settings.test_crop
        self.network, self._frozen = network, _frozen_layers(network, settings.frozen or 0)
        for layer in self._frozen:
            layer.requires_grad_(False)
        ahead = itertools.takewhile(lambda layer: layer in self._frozen, network.layers())
        self._prefix = copy.deepcopy(nn.Sequential(*ahead)).eval()
        fold_batch_norms(self._prefix)
        channels_last(self._prefix, self.device)
        self._cache: dict[FrameRef, Tensor] = {}
        self._room_bytes = settings.memo_mb << 20

        old = [weight for weight in network.trunk.parameters() if weight.requires_grad]
        new = [weight for name, weight in network.named_parameters() if not name.startswith("trunk.")]
        rate, decay = settings.learning_rate or 0, settings.weight_decay
        groups: Any = [{"params": old, "lr": rate}, {"params": new, "lr": rate * settings.boost}]
        if settings.optimiser == "sgd":
            fused = self.device.startswith("cuda") or None
            self.optimisers = [torch.optim.SGD(groups, momentum=0.9, weight_decay=decay, fused=fused)]
        else:
            self.optimisers = [torch.optim.AdamW(groups, weight_decay=decay, fused=True)]
        self._ddp = group.wrap_ddp(network, unused_weights=not network.staged)

    def labelled(
        self, recordings: Sequence[LabelledFrames], rng: np.random.Generator | None = None
    ) -> list[Sample]:
        """Return the samples that have a class."""
        numbers = {name: number for number, name in enumerate(self.classifier.network.config.classes)}
        return [
            Sample(sample.frames, numbers[label])
            for each in recordings
            for sample, label in zip(self.classifier.samples(each.frames, rng), each.labels(), strict=False)
            if label != UNLABELLED
        ]

    def training_step(self, batch: FrameBatch) -> Tensor:
        for layer in self._frozen:
            layer.eval()
        loss, totals = self._loss(self._ddp, *batch, cached=not self.settings.augments)
        self.precision.step(self.optimisers[0], loss)
        return totals

    def validation_step(self, batch: FrameBatch) -> Tensor:
        return self._loss(self.network, *batch, cached=True)[1]

    def _loss(
        self, network: nn.Module, samples: list[Sample], pictures: Tensor, *, cached: bool
    ) -> tuple[Tensor, Tensor]:
        labels, skip = upload(torch.tensor([each.label for each in samples]), self.device), len(self._prefix)
        with self.precision.autocast():
            if cached and skip and self.device == "cpu":
                maps = self._cached([ref for each in samples for ref in each.frames], pictures.flatten(0, 1))
            else:
                maps = self._prefix(self.classifier.inputs(pictures.flatten(0, 1)))
            scores = network(maps, skip).float()
        smoothing, right = self.settings.label_smoothing, scores.argmax(dim=1) == labels
        losses = F.cross_entropy(scores, labels, reduction="none", label_smoothing=smoothing)
        return losses.mean(), torch.stack([losses.detach(), right, torch.ones_like(right)]).sum(dim=1)

    def _cached(self, refs: list[FrameRef], frames: Tensor) -> Tensor:
        """Return the frozen layers' output. All of it is rounded to bf16, whether it is cached or not."""
        fresh: dict[FrameRef, Tensor] = {}
        if missing := [at for at, ref in enumerate(refs) if ref not in self._cache]:
            maps = self._prefix(self.classifier.inputs(frames[missing])).permute(0, 2, 3, 1).bfloat16()
            fresh = {refs[at]: each for at, each in zip(missing, maps, strict=True)}
            if maps.nbytes <= self._room_bytes:
                self._room_bytes -= maps.nbytes
                self._cache |= fresh
        rounded = (fresh[ref] if ref in fresh else self._cache[ref] for ref in refs)
        # Under autocast to fp16, bf16 cannot be stacked.
        return torch.stack([each.to(self.precision.dtype) for each in rounded]).permute(0, 3, 1, 2)


def _frozen_layers(network: TSN, stages: int) -> list[nn.Module]:
    """Return the backbone's first stages: a ResNet's five, or else those that timm lists."""
    if network.staged or not stages:
        layers = network.layers(min(stages, 5)) if stages else []
        return [layer for layer in layers if not isinstance(layer, MKTB)]
    modules = dict(network.trunk.body.named_modules())
    ends = [stage["module"] for stage in getattr(network.trunk.body, "feature_info", ())]
    if not ends or (last := ends[:stages][-1]) not in modules:
        raise KinesicError("timm does not list this backbone's stages. Add --set finetune.frozen=0.")
    before = itertools.takewhile(lambda name: name != last, modules)
    return [modules[last], *(modules[name] for name in before if name and not last.startswith(f"{name}."))]

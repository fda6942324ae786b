"""Trains a backbone on labelled frames, or with MKTB and GRB on clips."""

import copy
import dataclasses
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

from kinesic.data.runs.records import RecordingResult
from kinesic.data.types import BACKGROUND, UNLABELLED, Segment, segment_at
from kinesic.errors import KinesicError
from kinesic.models.encoders.backbones import LastMap, load_timm
from kinesic.models.encoders.encoder import fold_batch_norms
from kinesic.models.encoders.mktb import MKTB, TSN, TSNConfig
from kinesic.models.encoders.sources import WeightsSource
from kinesic.train.examples import Example
from kinesic.train.heads.viterbi import segments_of
from kinesic.train.pixels.course import Course, Precision, placed
from kinesic.train.pixels.dataset import (
    CachedFrames,
    FrameRef,
    Sample,
    in_batches,
    loaded,
    normalised,
    segment_frames,
    write_sheet,
)
from kinesic.train.pixels.settings import FinetuneSettings
from kinesic.train.trainer import FitResult
from kinesic.transfers import upload

MAPPED_CLIPS = 6


@dataclass(frozen=True)
class LabelledFrames:
    """A labelled recording, and its frames."""

    example: Example
    footage: CachedFrames

    def labels(self) -> list[str]:
        """Return the label of each frame, as it is in the middle of the frame's showing."""
        names = [*(segment.label for segment in self.example.truth), BACKGROUND]
        middles = self.footage.times + 0.5 / self.footage.extent.rate
        times = middles.clip(self.example.extent.start, self.example.extent.end - 1e-6)
        return [names[index] for index in segment_at(self.example.truth, times)]


def design_of(settings: FinetuneSettings, classes: tuple[str, ...]) -> TSNConfig:
    """Return the network that the settings describe."""
    if settings.kind != "mktb":
        return TSNConfig(classes, dropout=settings.dropout)
    branches = tuple((3, gap) for gap in settings.dilations) or tuple((size, 1) for size in settings.kernels)
    blocks = settings.blocks if branches else ()
    return TSNConfig(
        classes, settings.segments, blocks, branches, settings.width, settings.refinement, settings.dropout
    )


class Classifier:
    """Scores frames or clips with a network."""

    def __init__(self, network: TSN, settings: FinetuneSettings, device: str) -> None:
        self.network: Any = placed(network, device)
        self.settings, self.device, self.precision = settings, device, Precision(settings.precision, device)

    def items(self, footage: CachedFrames, rng: np.random.Generator | None = None) -> list[Sample]:
        """Return a recording's frames one by one; or for MKTB, one frame from each segment together."""
        if self.settings.kind == "mktb":
            picks = segment_frames(len(footage), self.settings.segments, rng)
            return [Sample(tuple((footage, index) for index in picks))]
        return [Sample(((footage, index),)) for index in range(len(footage))]

    def outputs(self, footages: Sequence[CachedFrames]) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each recording's (items, classes) log-probabilities, and its (width,) embedding."""
        items = [self.items(footage) for footage in footages]

        def rows() -> Iterator[tuple[Tensor, Tensor]]:
            for _, pictures in loaded(
                in_batches([*itertools.chain(*items)], self.settings.batch_size or 1), device=self.device
            ):
                with torch.no_grad(), self.precision.cast():
                    embeddings = self.network.embed(self._inputs(pictures.flatten(0, 1)))
                    log_probs = self.network.classifier(embeddings).float().log_softmax(dim=1)
                yield from zip(log_probs.cpu(), embeddings.float().cpu(), strict=True)

        stream = rows()
        for own in items:
            log_probs, embeddings = zip(*itertools.islice(stream, len(own)), strict=True)
            yield torch.stack(log_probs), torch.stack(embeddings).mean(dim=0)

    def label(
        self, footage: CachedFrames, log_probs: Tensor, *, clip: bool
    ) -> tuple[tuple[Segment, ...], dict[str, float]]:
        """Return a recording's segments; and for a clip, every class's probability, best first."""
        classes, extent = self.network.design.classes, footage.extent
        if clip:
            chances = zip(classes, log_probs.mean(dim=0).softmax(dim=0).tolist(), strict=True)
            ranked = dict(sorted(chances, key=lambda pair: -pair[1]))
            return (Segment(extent.start, extent.end, *next(iter(ranked.items()))),), ranked
        edges = np.r_[
            extent.start, (footage.times[:-1] + footage.times[1:] + 1 / extent.rate) / 2, extent.end
        ]
        return segments_of(log_probs.argmax(dim=1).numpy(), log_probs.numpy(), edges, classes), {}

    def outcomes(
        self, takes: Sequence[LabelledFrames], *, clips: bool
    ) -> tuple[tuple[RecordingResult, ...], np.ndarray]:
        """Return what is made of held-out recordings, and their (recordings, width) embeddings."""
        outcomes, embeddings = [], []
        for take, (log_probs, embedding) in zip(takes, self.outputs([t.footage for t in takes]), strict=True):
            each = take.example
            facts = each.id, each.subject, each.extent, each.truth
            answer = self.label(take.footage, log_probs, clip=clips)
            outcomes.append(
                RecordingResult(*facts, *answer, media=each.media, fingerprints=each.fingerprints)
            )
            embeddings.append(embedding.numpy())
        return tuple(outcomes), np.array(embeddings)

    @torch.no_grad()
    def write_activations(self, path: Path, takes: Sequence[LabelledFrames]) -> None:
        """Draw a few clips, each above the strength of its res3 maps."""
        rows = []
        chosen = [self.items(take.footage)[:1] for take in takes[:: -(-len(takes) // MAPPED_CLIPS)]]
        for _, (frames,) in loaded(chosen, device=self.device):
            maps = nn.Sequential(*self.network.layers(3))(self._inputs(frames)).norm(dim=1, keepdim=True)
            maps = F.interpolate(maps - maps.min(), frames.shape[1:3], mode="bilinear")[:, 0].cpu()
            shades = (255 * maps / maps.max().clamp(min=1e-6)).byte().numpy()
            heat = [cv2.applyColorMap(each, cv2.COLORMAP_INFERNO)[..., ::-1] for each in shades]
            rows += [list(frames.cpu().numpy()), heat]
        write_sheet(path, rows)

    def _inputs(self, pictures: Tensor) -> Tensor:
        card = self.network.trunk.body.pretrained_cfg
        return normalised(pictures, card["mean"], card["std"])


class ClassifierLearner(Classifier):
    """A classifier in training.

    The frozen layers ahead of the first trained one run as a copy with its norms folded away. Where
    nothing is augmented, their output for each frame is kept, so that later epochs skip them. A GPU
    works it out again sooner than it could be sent.
    """

    def __init__(self, course: Course, source: WeightsSource, size: int, classes: tuple[str, ...]) -> None:
        settings = course.settings
        network = TSN(LastMap(load_timm(source, size=size)), design_of(settings, classes))
        super().__init__(network, settings, course.team.device)
        self.course, self._frozen = course, _frozen_layers(network, settings.frozen or 0)
        for layer in self._frozen:
            layer.requires_grad_(False)
        ahead = itertools.takewhile(lambda layer: layer in self._frozen, network.layers())
        self._prefix = copy.deepcopy(nn.Sequential(*ahead)).eval()
        self._skip = len(self._prefix)
        fold_batch_norms(self._prefix)
        placed(self._prefix, self.device)
        self._memo: dict[FrameRef, Tensor] = {}
        self._room_bytes = settings.memo_mb << 20

        old = [weight for weight in network.trunk.parameters() if weight.requires_grad]
        new = [weight for name, weight in network.named_parameters() if not name.startswith("trunk.")]
        rate = settings.learning_rate or 0
        groups: Any = [{"params": old, "lr": rate}, {"params": new, "lr": rate * settings.boost}]
        self.optimisers: list[torch.optim.Optimizer] = [
            torch.optim.SGD(
                groups,
                momentum=0.9,
                weight_decay=settings.weight_decay,
                fused=self.device.startswith("cuda") or None,
            )
            if settings.optimiser == "sgd"
            else torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)
        ]
        self._shared = course.team.together(network, spare_weights=not network.staged)

    def teach(self, train: Sequence[LabelledFrames], val: Sequence[LabelledFrames]) -> FitResult:
        """Train to the end, leaving the chosen weights in the network."""
        numbers = {name: number for number, name in enumerate(self.network.design.classes)}

        def labelled(takes: Sequence[LabelledFrames], rng: np.random.Generator | None = None) -> list[Sample]:
            return [
                dataclasses.replace(item, label=numbers[label])
                for take in takes
                for item, label in zip(self.items(take.footage, rng), take.labels(), strict=False)
                if label != UNLABELLED
            ]

        if not labelled(train):
            raise KinesicError("The training recordings have no labelled frame: all are marked `?`.")
        return self.course.teach(self, lambda rng: labelled(train, rng), labelled(val))

    def learn(self, batch: Sequence[Sample], pictures: Tensor) -> Tensor:
        for layer in self._frozen:
            layer.eval()
        steady = not (self.settings.jitter or self.settings.flip)
        loss, tally = self._loss(self._shared, batch, pictures, remember=steady)
        self.precision.descend(self.optimisers[0], loss)
        return tally

    def check(self, batch: Sequence[Sample], pictures: Tensor) -> Tensor:
        return self._loss(self.network, batch, pictures, remember=True)[1]

    def _loss(
        self, network: nn.Module, batch: Sequence[Sample], pictures: Tensor, *, remember: bool
    ) -> tuple[Tensor, Tensor]:
        labels, frames = (
            upload(torch.tensor([item.label for item in batch]), self.device),
            pictures.flatten(0, 1),
        )
        with self.precision.cast():
            if remember and self._skip and self.device == "cpu":
                maps = self._remembered([shot for item in batch for shot in item.shots], frames)
            else:
                maps = self._prefix(self._inputs(frames))
            scores = network(maps, self._skip).float()
        losses, right = F.cross_entropy(scores, labels, reduction="none"), scores.argmax(dim=1) == labels
        return losses.mean(), torch.stack([losses.detach(), right, torch.ones_like(right)]).sum(dim=1)

    def _remembered(self, shots: list[FrameRef], frames: Tensor) -> Tensor:
        """Return the frozen layers' output. It is rounded as the memo keeps it, whether kept or not."""
        fresh: dict[FrameRef, Tensor] = {}
        if missing := [at for at, shot in enumerate(shots) if shot not in self._memo]:
            maps = self._prefix(self._inputs(frames[missing])).permute(0, 2, 3, 1).bfloat16()
            fresh = {shots[at]: each for at, each in zip(missing, maps, strict=True)}
            if maps.nbytes <= self._room_bytes:
                self._room_bytes -= maps.nbytes
                self._memo |= fresh
        rounded = (fresh[shot] if shot in fresh else self._memo[shot] for shot in shots)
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

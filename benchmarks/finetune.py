"""Times training steps, loading included, against a plain fp32 loop on the same network.

All contenders freeze the same layers and use AdamW. Run: python benchmarks/finetune.py [BACKBONE [SIZE]]
"""

import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import timm
import torch
from PIL import Image
from timing import compare, seconds
from torchvision import transforms

from kinesic.data.recipe import Recipe
from kinesic.data.types import Stream
from kinesic.extract.engine import Engine
from kinesic.extract.settings import ExtractSettings
from kinesic.extract.weights import locate
from kinesic.models.encoders.backbones import LastMap, load_timm
from kinesic.models.encoders.mktb import TSN, TSNConfig
from kinesic.models.encoders.sources import IMAGENET_MEAN, IMAGENET_STD
from kinesic.pipeline.finetune.frame_cache import cache_frames
from kinesic.pipeline.finetune.runner import completed
from kinesic.train.distributed import ProcessGroup
from kinesic.train.pixels.augment import Transform
from kinesic.train.pixels.classifier import Classifier, ClassifierModule
from kinesic.train.pixels.dataset import FrameDataset, Sample
from kinesic.train.pixels.settings import FinetuneSettings

FRAMES, BATCH, STEPS, ROUNDS = 120, 12, 2, 3
PICKS = np.random.default_rng(0).choice(FRAMES, STEPS * BATCH, replace=False)


def write_frames(folder):
    """Write a sliding texture at 640 × 480, as a video and as JPEG files."""
    texture = cv2.resize(np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8), (640, 480))
    video = cv2.VideoWriter(str(folder / "clip.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 30, (640, 480))
    for index in range(FRAMES):
        video.write(frame := np.roll(texture, 3 * index, axis=1))
        cv2.imwrite(str(folder / f"{index}.jpg"), frame)
    video.release()


def plain(source, size, read):
    """Return the usual loop, which decodes and transforms each frame as it needs it."""
    network = timm.create_model(source.name, pretrained=True, pretrained_cfg_overlay={"file": source.file})
    network.reset_classifier(2)
    for layer in list(network.children())[:6]:
        layer.requires_grad_(False).eval()
    optimiser = torch.optim.AdamW([each for each in network.parameters() if each.requires_grad], 3e-4)
    crop, scale = (
        transforms.RandomResizedCrop(size, (0.56, 1)),
        transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD),
    )
    transform = transforms.Compose([crop, transforms.ToTensor(), scale])

    def steps():
        for batch in PICKS.reshape(STEPS, BATCH):
            scores = network(torch.stack([transform(read(index)) for index in batch]))
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(scores, torch.from_numpy(batch % 2)).backward()
            optimiser.step()

    return steps


def ours(source, frames, jitter):
    """Return the same steps as `finetune` takes them."""
    settings, rng = completed(FinetuneSettings(model=source.name, jitter=jitter)), np.random.default_rng(0)
    network = TSN(
        LastMap(load_timm(source, size=frames.size)), TSNConfig(("a", "b"), dropout=settings.dropout)
    )
    module = ClassifierModule(Classifier(network, settings, "cpu", whole_clips=False), ProcessGroup("cpu"), 0)
    samples = [Sample(((frames, index),), index % 2) for index in PICKS.tolist()]

    def steps():
        transforms = [Transform.draw(frames.size, settings, slice(None), rng) for _ in samples]
        for batch in FrameDataset(samples, transforms).batches(BATCH, "cpu"):
            module.training_step(batch)

    return steps


def main(backbone="resnet50", size="224"):
    """Print each loop's rate."""
    source, size = locate(backbone), int(size)
    with tempfile.TemporaryDirectory() as name:
        write_frames(folder := Path(name))

        def from_video(index):
            capture = cv2.VideoCapture(str(folder / "clip.mp4"))
            capture.set(cv2.CAP_PROP_POS_FRAMES, index)
            return Image.fromarray(cv2.cvtColor(capture.read()[1], cv2.COLOR_BGR2RGB))

        began, streams = time.perf_counter(), {"clip": Stream(folder / "clip.mp4")}
        recipe, engine = Recipe(size=size, fps="native"), Engine(ExtractSettings())
        frames = cache_frames(folder, streams, recipe, FRAMES, engine)[0]["clip"]
        print(f"Filling the cache with {FRAMES} frames, once: {time.perf_counter() - began:.1f} s")
        loops = {
            "plain fp32, reading the video": plain(source, size, from_video),
            "plain fp32, reading JPEG frames": plain(source, size, lambda n: Image.open(folder / f"{n}.jpg")),
            "kinesic": ours(source, frames, FinetuneSettings.jitter),
            "kinesic, jitter=0, after the first epoch": ours(source, frames, 0),
        }
        for steps in loops.values():
            steps()
        rates = {name: lambda steps=steps: len(PICKS) / seconds(steps) for name, steps in loops.items()}
        compare(f"Frames trained: {source.name} at {size} pixels, in batches of {BATCH}", rates, ROUNDS)


if __name__ == "__main__":
    main(*sys.argv[1:])

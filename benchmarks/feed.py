"""How fast the host can feed an encoder that takes no time, and how many cores one long video keeps busy.

The ceiling is the rate at which the parent process would need a whole core for itself. It covers all from
a decoder's message to the rows in a part, for the default `change` pooling of ResNet-50's maps at 224 pixels.
"""

import tempfile
import time
from pathlib import Path

import click
import numpy as np
import psutil
from videos import looped, scene, write_h264

from kinesic.data.recipe import Recipe
from kinesic.data.types import Stream
from kinesic.extract.engine import Engine
from kinesic.extract.jobs import Finished, Job
from kinesic.extract.parts import write_parts
from kinesic.extract.runtimes.base import InputSpec
from kinesic.extract.settings import ExtractSettings
from kinesic.machine import cores, devices

SIZE, CELLS, CHANNELS = 224, 14, 1024


class StandIn:
    """Does what a GPU's runtime leaves to the host: it stages the pictures, and hands pooled rows back."""

    device, description, input_spec = "cpu", "a stand-in", InputSpec(SIZE, 32, resizes=True)

    def __init__(self):
        self._staging = np.empty(1 << 26, np.uint8)
        self._rows = np.random.default_rng(0).random((self.input_spec.chunk_size, 2 * CHANNELS), np.float32)

    def encode(self, pictures, changes=None):
        self._staging[: pictures.size] = pictures.ravel()
        return self._rows[: len(pictures)].copy()


def instant_runtime(device):
    """On a GPU, return the real runtime around a network of one tiny convolution."""
    if device == "cpu":
        return StandIn()
    from torch import nn

    from kinesic.extract.runtimes.torch_runtime import torch_runtime
    from kinesic.models.encoders.encoder import Encoder
    from kinesic.models.encoders.sources import Backbone

    network = Backbone(nn.Conv2d(3, CHANNELS, 1, stride=SIZE // CELLS), SIZE)
    return torch_runtime(Encoder(network, None, flat=False), device, "auto", None)


def feed(video, frames, runtime, **settings):
    """Return the pictures a second, the parent's ceiling, and the mean number of busy cores."""
    engine, recipe = (
        Engine(ExtractSettings(**settings)),
        Recipe(fps="native", encoder="none", pooling="change"),
    )
    engine.runtimes = lambda _: [runtime]
    (parts := video.parent / ".parts" / "feed").mkdir(parents=True, exist_ok=True)
    before, began = psutil.Process().cpu_times(), time.perf_counter()
    ((_, end),) = write_parts(engine, [Job("", Stream(video), {"": recipe}, "rows")], {"": parts})
    taken, spent = time.perf_counter() - began, np.subtract(psutil.Process().cpu_times(), before)
    assert isinstance(end, Finished), end
    return frames / taken, frames / spent[:2].sum(), spent[:4].sum() / taken


def measure(folder, device):
    """Feed one long video, whose small frames cost the decoders little."""
    short = write_h264(folder / "small.mp4", scene((SIZE, SIZE), 60), (SIZE, SIZE), bit_rate=100_000)
    frames = looped(short, folder / "small-long.mp4", 12_000 * cores())
    return feed(folder / "small-long.mp4", frames, instant_runtime(devices(device)[0]))


@click.command()
@click.option("--device", default="cpu")
def main(device):
    """Time the feed."""
    with tempfile.TemporaryDirectory() as name:
        rate, ceiling, busy = measure(Path(name), device)
    print(f"{rate:.0f} pictures/s, on {busy:.1f} of {cores()} cores. The host's ceiling is {ceiling:.0f}.")


if __name__ == "__main__":
    main()

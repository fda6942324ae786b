"""How near each shape of extraction comes to its limit: the time that the bare encoder or decoder needs.

Inputs are made from the given video, or from the sample. `--scale 10` makes the 2,000 clips.
"""

import functools
import itertools
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import cv2
import joblib
import numpy as np
from timing import seconds
from videos import write_h264

import kinesic
from kinesic.data.recipe import Recipe
from kinesic.extract.engine import Engine
from kinesic.extract.settings import ExtractSettings
from kinesic.extract.weights import identified

ENCODER = "resnet50.tv_in1k"


def encoder_rate(runtime):
    """Return the frames per second of the encoder alone, at its best of three."""
    pictures = np.zeros(
        (48 * joblib.cpu_count(), runtime.input_spec.size, runtime.input_spec.size, 3), np.uint8
    )
    return len(pictures) / min(seconds(lambda: runtime.encode(pictures)) for _ in range(3))


def decoder_seconds(videos):
    """Return how long all cores take to decode videos, without converting a frame."""

    def drain(video):
        threads = max(1, joblib.cpu_count() // len(videos))
        capture = cv2.VideoCapture(str(video), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, threads])
        while capture.grab():
            pass

    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        return seconds(lambda: list(pool.map(drain, videos)))


@click.command()
@click.argument(
    "video", default=Path(__file__).parents[1] / "sample" / "a1_colour.webm", type=click.Path(exists=True)
)
@click.option("--scale", default=1.0)
def main(video, scale):
    """Time the whole `kinesic extract` command on each shape of work."""
    capture = cv2.VideoCapture(str(video))
    pictures = itertools.cycle([frame for decoded, frame in (capture.read() for _ in range(601)) if decoded])
    take, count = functools.partial(itertools.islice, pictures), round(200 * scale)
    runtime = Engine(ExtractSettings()).runtimes(identified(Recipe(encoder=ENCODER)))[0]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Each clip has a size of its own, because identical files are extracted once.
        sizes = [(150 + n % 50 * 2, 80 + n // 50 * 2) for n in range(count)]
        clips = [write_h264(folder / f"clip{n}.mp4", take(24), size, 12) for n, size in enumerate(sizes)]
        large = [write_h264(folder / f"large{n}.mp4", take(count), (1920, 1080)) for n in range(2)]
        usual = [write_h264(folder / f"usual{n}.mp4", take(count), (640, 480)) for n in range(2)]
        long = [write_h264(folder / "long.mp4", take(90 * count), (640, 480))]
        jpegs = [folder / "left", folder / "right"]
        for index, picture in enumerate(take(2 * count)):
            jpegs[index % 2].mkdir(exist_ok=True)
            cv2.imwrite(str(jpegs[index % 2] / f"{index}.jpg"), cv2.resize(picture, (640, 480)))
        views = [
            f"--set=modalities.{view}={{encoder: {ENCODER}, view: {view}, fps: 10}}"
            for view in ("grey", "flow")
        ]
        shapes = {
            f"{count} two-second clips": (clips, ["--fps=1"]),
            "1080p H.264": (large, ["--fps=native"]),
            "folders of JPEGs": (jpegs, ["--fps=native"]),
            "three modalities from each video": (usual, ["--fps=10", *views]),
            f"a {count / 20:g}-minute video at 0.1 frames/s": (long, ["--fps=0.1"]),
            "one two-second clip": (clips[:1], ["--fps=native"]),
        }
        for number, (title, (inputs, options)) in enumerate(shapes.items()):
            stores, rate = folder / f"features{number}", encoder_rate(runtime)
            command = [
                sys.executable,
                "-m",
                "kinesic",
                "extract",
                *inputs,
                f"--encoder={ENCODER}",
                *options,
                "-o",
                stores,
            ]
            taken = seconds(functools.partial(subprocess.run, command, check=True, capture_output=True))
            rows = sum(kinesic.open_store(path).offsets[-1] for path in stores.glob("*.h5"))
            rate = max(rate, encoder_rate(runtime))  # A slow moment must not pass for the limit.
            encoding, decoding = rows / rate, 0 if inputs is jpegs else decoder_seconds(inputs)
            print(
                f"{title:38} {rows:6} rows in {taken:5.1f} s. "
                f"Alone: encoder {encoding:5.1f} s, decoder {decoding:4.1f} s. "
                f"Share of the slower: {max(encoding, decoding) / taken:.0%}; "
                f"of both: {(encoding + decoding) / taken:.0%}",
                flush=True,
            )


if __name__ == "__main__":
    main()

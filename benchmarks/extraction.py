"""`kinesic extract` against the usual loop: decode, torchvision transforms, and eager fp32.

Both run as whole commands on the same videos, and encode the same sampled frames. "Once running" starts
when the network is loaded. Rates count source frames, sampled or not.
"""

import json
import logging
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
from timing import spread

SAMPLE = sorted(Path(__file__).parents[1].glob("sample/*_colour.webm"))
RESNET, DEFAULT_FPS = "resnet50.tv_in1k", 5


def usual_loop(videos, *, encoder, fps, device, seconds=math.inf, limit_seconds=math.inf, output=None):
    """Extract as most scripts do. Returns the source frames per second after the first batch.

    Args:
        fps: None takes every frame. The others are not even converted.
        seconds: Of each video.
        limit_seconds: Stop after running for this long.
    """
    import cv2
    import timm
    import torch
    from torchvision import transforms

    from kinesic.extract.sampling import RateSampler
    from kinesic.extract.weights import locate

    weights = {"file": str(locate(encoder).file)}
    network = timm.create_model(encoder, pretrained=True, pretrained_cfg_overlay=weights, num_classes=0)
    card, batch_size = network.eval().to(device).pretrained_cfg, 8 if device == "cpu" else 64
    resize, normalise = (
        transforms.Resize(card["input_size"][1:]),
        transforms.Normalize(card["mean"], card["std"]),
    )
    transform = transforms.Compose([transforms.ToPILImage(), resize, transforms.ToTensor(), normalise])
    rows, frames = [], 0

    @torch.no_grad()
    def encode(batch):
        return network.forward_features(torch.stack(batch).to(device)).mean((2, 3)).cpu()

    encode([torch.zeros(card["input_size"])] * batch_size)
    began = time.perf_counter()
    for video in videos:
        capture, ticks, batch, index = cv2.VideoCapture(video), RateSampler(fps or "native"), [], 0
        rate = capture.get(cv2.CAP_PROP_FPS)
        while (
            index / rate < seconds - 0.001 and time.perf_counter() - began < limit_seconds and capture.grab()
        ):
            if ticks.due(index / rate):
                batch.append(transform(cv2.cvtColor(capture.retrieve()[1], cv2.COLOR_BGR2RGB)))
            if len(batch) == batch_size:
                rows.append(encode(batch))
                batch = []
            index += 1
        rows += [encode(batch)] if batch else []
        frames += index
    rate = frames / (time.perf_counter() - began)
    if output:
        np.save(output, torch.cat(rows).numpy())
    return {"rate": rate, "frames": frames}


def kinesic_command(*arguments):
    """Run the command line. Returns its log, and the seconds from loading the encoder to the end."""
    from kinesic.cli.main import main

    records, handler = [], logging.Handler()
    handler.emit = records.append
    logging.getLogger("kinesic").addHandler(handler)
    sys.argv = ["kinesic", *arguments]
    try:
        main()
    except SystemExit as stop:
        if stop.code:
            raise
    loaded = [record.created for record in records if record.getMessage().startswith("Encoding on")]
    return {"running": time.time() - min(loaded, default=0), "log": [each.getMessage() for each in records]}


def as_command(function, *arguments, **options):
    """Call one of the two in a fresh process. Returns its result, with the `whole` time added."""
    code = (
        "import json, sys, extraction; arguments, options = json.loads(sys.argv[1]); "
        f"print(json.dumps(extraction.{function.__name__}(*arguments, **options)))"
    )
    began = time.perf_counter()
    command = [sys.executable, "-c", code, json.dumps([arguments, options], default=str)]
    # Importing kinesic sets this, and the usual loop is to have the default.
    env = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
    done = subprocess.run(
        command, cwd=Path(__file__).parent, env=env, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise click.ClickException(done.stderr)
    return json.loads(done.stdout.splitlines()[-1]) | {"whole": time.perf_counter() - began}


def _cosines(store, truth):
    import h5py

    with h5py.File(store) as file:
        rows = file["features"][:].astype(np.float32)
    cosines = (rows * truth).sum(1) / np.linalg.norm(rows, axis=1) / np.linalg.norm(truth, axis=1)
    return f"cosine mean {cosines.mean():.5f}, minimum {cosines.min():.5f}"


@click.command()
@click.argument("videos", nargs=-1, type=click.Path(exists=True, resolve_path=True))
@click.option("--seconds", default=math.inf, help="How much of each video to use. By default, all.")
@click.option("--encoder", help="Time this encoder at every frame, in place of the job with no options.")
@click.option("--device", default="cpu")
@click.option("--rounds", default=3)
@click.option("--paths", default="auto", help="Which of kinesic's paths to time: auto, int8, torch.")
def main(videos, seconds, encoder, device, rounds, paths):
    """Compare extraction of VIDEOS, or of the sample."""
    ways = {"auto": [], "int8": ["--precision=int8"], "torch": ["--set=extract.runtime=torch"]}
    videos, end = videos or SAMPLE, "" if seconds == math.inf else seconds
    with tempfile.TemporaryDirectory() as name:
        folder, baseline, results = Path(name), [], {way: [] for way in paths.split(",")}
        (manifest := folder / "manifest.csv").write_text(
            "video,end\n" + "".join(f"{v},{end}\n" for v in videos)
        )
        (brief := folder / "brief.csv").write_text(f"video,end\n{videos[0]},0.1\n")
        options = [f"--device={device}", *([f"--encoder={encoder}", "--fps=native"] if encoder else [])]
        first = as_command(kinesic_command, "extract", brief, *options, "-o", folder / "warm")
        print(f"A short first call, which converts the encoder if it is not cached: {first['whole']:.1f} s")
        usual = {"encoder": encoder or RESNET, "fps": None if encoder else DEFAULT_FPS, "device": device}
        for turn in range(rounds):
            baseline.append(
                as_command(usual_loop, videos, seconds=seconds, output=folder / "usual.npy", **usual)
            )
            for way, timings in results.items():
                stores = folder / f"{way}{turn}"
                timings.append(
                    as_command(kinesic_command, "extract", manifest, *options, *ways[way], "-o", stores)
                )

        truth, frames = np.load(folder / "usual.npy"), baseline[0]["frames"]
        rates, times = np.transpose([(each["rate"], each["whole"]) for each in baseline])
        print(f"{len(truth)} of {frames} frames are encoded. The usual loop: {spread(rates, 1)} frames/s")
        for way, timings in results.items():
            running, whole = np.transpose([(each["running"], each["whole"]) for each in timings])
            print(
                f"  {' '.join(timings[0]['log'][:2])}\n"
                f"  {way:6} {np.median(frames / running):6.1f} frames/s   "
                f"once running × {spread(frames / running / rates)}   "
                f"whole command × {spread(times / whole)}   "
                + (_cosines(folder / f"{way}0" / "video.h5", truth) if encoder else "")
            )


if __name__ == "__main__":
    main()

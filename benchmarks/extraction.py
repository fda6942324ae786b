"""`kinesic extract` against the usual loop: decode, torchvision transforms, eager fp32, batch 8.

Both run as whole commands on the same videos, at every frame. "Once running" is the rate between the
first rows and the last, inside the same processes.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
from timing import spread

SAMPLE = sorted(Path(__file__).parents[1].glob("sample/*_colour.webm"))


def usual_loop(videos, seconds, encoder, device, output):
    """Extract as most scripts do. Returns the frames per second after the first batch."""
    import cv2
    import timm
    import torch
    from torchvision import transforms

    network = timm.create_model(encoder, pretrained=True, num_classes=0).eval().to(device)
    card = network.pretrained_cfg
    resize, normalise = (
        transforms.Resize(card["input_size"][1:]),
        transforms.Normalize(card["mean"], card["std"]),
    )
    transform = transforms.Compose([transforms.ToPILImage(), resize, transforms.ToTensor(), normalise])
    rows, began = [], None
    for video in videos:
        capture, batch, more = cv2.VideoCapture(video), [], True
        wanted = np.ceil((seconds - 0.001) * capture.get(cv2.CAP_PROP_FPS))
        while more:
            more, frame = capture.read()
            if more := more and (wanted := wanted - 1) >= 0:
                batch.append(transform(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)))
            if len(batch) == 8 or (batch and not more):
                with torch.no_grad():
                    rows.append(network.forward_features(torch.stack(batch).to(device)).mean((2, 3)).cpu())
                batch, began = [], began or time.perf_counter()
    rate = sum(map(len, rows[1:])) / (time.perf_counter() - began)
    np.save(output, torch.cat(rows).numpy())
    return rate


def kinesic_command(*arguments):
    """Run the command line. Returns the frames per second after the encoder's first batch."""
    from kinesic.cli.main import main
    from kinesic.extract.batching import Batcher

    ends, encode = {}, Batcher._encode

    def timed(batcher, batch):
        rows = encode(batcher, batch)
        ends.setdefault(batcher, []).append((time.perf_counter(), len(rows)))
        return rows

    Batcher._encode, sys.argv = timed, ["kinesic", *arguments]
    try:
        main()
    except SystemExit as stop:
        if stop.code:
            raise
    times, counts = zip(*[*ends.values()][-1], strict=True)
    return sum(counts[1:]) / (times[-1] - times[0])


def as_command(function, *arguments):
    """Call one of the two in a fresh process. Returns its rate once running, and the whole time."""
    code = f"import json, sys, extraction; print(extraction.{function}(*json.loads(sys.argv[1])))"
    began = time.perf_counter()
    command = [sys.executable, "-c", code, json.dumps(arguments, default=str)]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, check=False)
    if done.returncode:
        raise click.ClickException(done.stderr)
    return float(done.stdout.split()[-1]), time.perf_counter() - began


@click.command()
@click.argument("videos", nargs=-1, type=click.Path(exists=True, resolve_path=True))
@click.option("--seconds", default=15.0, help="How much of each video to use.")
@click.option("--encoder", default="resnet50.tv_in1k")
@click.option("--device", default="cpu")
@click.option("--rounds", default=3)
@click.option("--paths", default="auto,int8,torch", help="Which of kinesic's paths to time.")
def main(videos, seconds, encoder, device, rounds, paths):
    """Compare extraction of VIDEOS, or of the sample."""
    import h5py

    videos, ways = (
        videos or SAMPLE,
        {"auto": [], "int8": ["--precision=int8"], "torch": ["--set=extract.runtime=torch"]},
    )
    with tempfile.TemporaryDirectory() as name:
        folder, results = Path(name), {}
        (manifest := folder / "manifest.csv").write_text(
            "video,end\n" + "".join(f"{video},{seconds}\n" for video in videos)
        )
        common = ["extract", manifest, f"--encoder={encoder}", f"--device={device}"]
        first = as_command("kinesic_command", *common, "--fps=1", "-o", folder / "warm")[1]
        print(f"A short first call, which converts the encoder if it is not cached: {first:.1f} s")
        for turn in range(rounds):
            usual = as_command("usual_loop", videos, seconds, encoder, device, folder / "usual.npy")
            results.setdefault("usual loop", []).append(usual)
            for way in paths.split(","):
                timing = as_command(
                    "kinesic_command", *common, "--fps=native", *ways[way], "-o", folder / f"{way}{turn}"
                )
                results.setdefault(way, []).append(timing)

        truth, baseline = np.load(folder / "usual.npy"), np.array(results.pop("usual loop"))
        print(f"{encoder}, {len(truth)} frames. The usual loop: {spread(baseline[:, 0], 1)} frames/s")
        for way, timings in results.items():
            with h5py.File(folder / f"{way}0" / "video.h5") as store:
                rows = store["features"][:].astype(np.float32)
            cosines = (rows * truth).sum(1) / np.linalg.norm(rows, axis=1) / np.linalg.norm(truth, axis=1)
            rates, times = np.transpose(timings)
            print(
                f"  {way:6} {np.median(rates):6.1f} frames/s   "
                f"once running × {spread(rates / baseline[:, 0])}   "
                f"whole command × {spread(baseline[:, 1] / times)}   "
                f"cosine mean {cosines.mean():.5f}, least {cosines.min():.5f}"
            )


if __name__ == "__main__":
    main()

"""Runs the GPU tests, and times extraction and cross-validation beside the usual loops, with no network.

It makes its own videos and features, in amounts that follow the number of cores.
"""

import csv
import datetime
import importlib.metadata
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
os.environ["HF_HUB_OFFLINE"] = "1"

import click
import feed
import heads
import numpy as np
import videos
from extraction import DEFAULT_FPS, RESNET, as_command, kinesic_command, usual_loop

from kinesic.errors import KinesicError
from kinesic.machine import cores, describe, devices
from tests.gpu.weights import write_weights

USUAL_SECONDS, TEST_SECONDS = 6, 360
# Each is a picture size, a bit rate, a number of videos, and the frames of all for each core beside a GPU.
FOOTAGE = {"480p": ((854, 480), 1_500_000, 12, 4000), "1080p": ((1920, 1080), 10_000_000, 1, 2000)}
JOBS = {"no options": [], "ResNet-50, every frame": [f"--encoder={RESNET}", "--fps=native"]}
SUBJECTS, RECORDINGS, STEPS, WIDTH, MEMBERS = 8, 32, 300, 2048, 2


def run_tests(device):
    """Return pytest's last line, and whether all passed."""
    words = [sys.executable, "-m", "pytest", "-q", "-rs", "--tb=short", "tests/gpu", f"--device={device}"]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True, check=False, timeout=TEST_SECONDS)
    print(done.stdout, done.stderr, flush=True)
    return done.stdout.strip().splitlines()[-1], done.returncode == 0


def extraction_rows(folder, device, notes):
    """Yield a row for each job on each kind of footage, in source frames a second."""
    for kind, (size, bit_rate, count, frames_per_core) in FOOTAGE.items():
        short = videos.write_h264(folder / "short.mp4", videos.scene(size, 60), size, bit_rate=bit_rate)
        paths = [folder / f"{kind}-{number}.mp4" for number in range(1 if device == "cpu" else count)]
        wanted = 120 * cores() if device == "cpu" else frames_per_core * cores()
        frames = sum(videos.looped(short, path, wanted / len(paths)) for path in paths)
        megabits = 8e-6 * sum(path.stat().st_size for path in paths) * videos.RATE / frames
        notes.append(f"{kind}: {frames:,} frames of H.264 at {megabits:.1f} Mb/s, in {len(paths)} file(s).")
        for number, (job, options) in enumerate(JOBS.items()):
            fps, stores = None if options else DEFAULT_FPS, folder / f"{kind}-features-{number}"
            usual = as_command(
                usual_loop, paths, encoder=RESNET, fps=fps, device=device, limit_seconds=USUAL_SECONDS
            )
            ours = as_command(
                kinesic_command, "extract", *paths, *options, f"--device={device}", "-o", stores
            )
            notes += ours["log"]
            yield f"{kind}, {job}: frames/s", usual["rate"], frames / ours["running"], frames / ours["whole"]


def training_rows(folder, device, notes):
    """Yield a row for cross-validation on each device, in networks a minute."""
    folder.mkdir()
    labels = heads.make_data(folder, RECORDINGS, STEPS, WIDTH, clips=False)
    with (manifest := folder / "manifest.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    with manifest.open("w", newline="") as file:
        subjects = ([*row[:-1], f"s{number % SUBJECTS}"] for number, row in enumerate(rows))
        csv.writer(file).writerows([[*header[:-1], "subject"], *subjects])
    epochs, share = 2 if device == "cpu" else 30, (SUBJECTS - 1) / SUBJECTS
    epoch = heads.plain_epoch(heads.DEFAULT_TMMF(WIDTH), folder, labels, 2, device)
    usual = 60 * np.median([epoch() for _ in range(9)]) / (epochs * share * RECORDINGS * STEPS)
    notes.append(f"Cross-validation: {SUBJECTS} folds of {MEMBERS} networks, {epochs} epochs each.")
    for request in dict.fromkeys(["auto", device]):
        words = "train", manifest, "--features", folder / "features", "--folds=subject", f"--epochs={epochs}"
        ours = as_command(
            kinesic_command, *words, f"--device={request}", "-o", folder / request.replace(":", "")
        )
        notes += [f"--device {request}: {line}" for line in ours["log"]]
        yield (
            f"cross-validation, --device {request}: networks/min",
            usual,
            None,
            60 * SUBJECTS * MEMBERS / ours["whole"],
        )


def table(rows):
    """Lay rows of a name and three rates out in Markdown."""
    lines = [["Job", "The usual loop, running", "kinesic, running", "kinesic, whole command"], ["---"] * 4]
    for name, usual, *ours in rows:
        lines.append(
            [name, f"{usual:,.0f}", *(f"{each:,.0f} ({each / usual:.1f}×)" if each else "" for each in ours)]
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines]


@click.command()
@click.option("--device", default="cuda", help="cuda, cuda:N, mps, or cpu to try the check itself.")
@click.option("-o", "--output", default="gpu-check.md", type=click.Path(path_type=Path))
def main(device, output):
    """Check a GPU, and write a table of its speed. The exit status is 1 if a test fails."""
    began, rows, notes = time.perf_counter(), [], []
    try:
        device = devices(device)[0]
    except KinesicError as error:
        raise click.ClickException(str(error)) from error
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("torch", "av"))
    title = f"# kinesic on {describe(device)}: {cores()} cores, {versions}, {datetime.date.today()}"

    def report():
        """Write what is known so far, so that a check that breaks off leaves it."""
        lines = [title, "", *(f"- {note}" for note in dict.fromkeys(notes)), "", *table(rows), ""]
        output.write_text(text := "\n".join(lines), encoding="utf-8")
        return text

    with tempfile.TemporaryDirectory() as name:
        trained = write_weights((folder := Path(name)) / "weights")
        os.environ["KINESIC_WEIGHTS"] = str(folder / "weights")
        tests, passed = run_tests(device)
        notes += [
            f"Tests: {re.sub(' in .*', '', tests)}.",
            "The weights are trained."
            if trained
            else "The weights are untrained, as ResNet-50's are not here.",
        ]
        report()
        for part in (extraction_rows(folder, device, notes), training_rows(folder / "heads", device, notes)):
            for row in part:
                print(table([row])[-1], flush=True)
                rows.append(row)
                report()
        rate, ceiling, busy = feed.measure(folder, device)
    notes += [
        f"An instant encoder is fed {rate:,.0f} pictures/s from one video, on {busy:.1f} cores. "
        f"The parent process takes a core for every {ceiling:,.0f}.",
        f"The check took {time.perf_counter() - began:.0f} s.",
    ]
    print(f"\n{report()}", end="")
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()

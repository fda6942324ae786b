"""Time and peak memory of each command at one and ten times the size.

Each command runs as its own process. Memory is the largest resident set of it or any of its workers.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import cv2
import numpy as np

FLOW_ONLY = ["--set=modalities.picture=null", "--set=modalities.flow.size=32"]
ONE_PASS = ["--epochs=1", "--set=train.members=1"]


def measure(*arguments):
    """Run a kinesic command. Returns its seconds and megabytes."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "kinesic", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"kinesic {arguments[0]} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def many_clips(folder, size):
    """Write 15,000 × size short signals, of 27 classes and 100 subjects."""
    rng, lines = np.random.default_rng(0), ["signal,label,subject"]
    for index in range(round(15_000 * size)):
        np.save(folder / f"{index}.npy", rng.normal(index % 27, 1, (12, 8)).astype(np.float16))
        lines.append(f"{index}.npy,c{index % 27},s{index // 27 % 100}")
    return lines, []


def long_video(folder, size):
    """Write two videos of 12 × size minutes, at 10 frames a second, in which a bar moves or rests."""
    for name, shade in ("a", 255), ("b", 200):
        writer = cv2.VideoWriter(str(folder / f"{name}.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 10, (96, 64))
        for frame in range(frames := round(7200 * size)):
            picture = np.zeros((64, 96, 3), np.uint8)
            picture[:, 2 * max(0, frame % 60 - 30) :][:, :20] = shade
            writer.write(picture)
        writer.release()
    moves = "".join(f"{first + 30},{first + 60},move\n" for first in range(0, frames - 59, 60))
    (folder / "labels.csv").write_text(f"start_frame,end_frame,label\n{moves}")
    return ["video,annotations,split", "a.mp4,labels.csv,train", "b.mp4,labels.csv,test"], FLOW_ONLY


def large_store(folder, size):
    """Write wide signals that make a store of 0.4 × size gigabytes."""
    rows, lines = np.random.default_rng(0).random((2000, 2048)).astype(np.float16), ["x,x_rate,annotations"]
    (folder / "labels.csv").write_text(
        "start,end,label\n" + "".join(f"{at},{at + 1},g\n" for at in range(0, 200, 2))
    )
    for index in range(round(50 * size)):
        np.save(folder / f"{index}.npy", np.roll(rows, index, axis=0))
        lines.append(f"{index}.npy,10,labels.csv")
    return lines, []


SHAPES = {"clips": many_clips, "video": long_video, "store": large_store}


@click.command()
@click.argument("shapes", nargs=-1, type=click.Choice(SHAPES))
@click.option("--sizes", default="1,10")
def main(shapes, sizes):
    """Measure SHAPES, or all of them."""
    for shape in shapes or SHAPES:
        for size in map(float, sizes.split(",")):
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                manifest, features, run = folder / "manifest.csv", folder / "features", folder / "run"
                lines, options = SHAPES[shape](folder, size)
                manifest.write_text("\n".join(lines[:-10] if shape == "store" else lines))
                figures = {"extract": measure("extract", manifest, "-o", features, *options)}
                if shape == "store":
                    manifest.write_text("\n".join(lines))
                    figures["add ten"] = measure("extract", manifest, "-o", features)
                    began = time.perf_counter()
                    subprocess.run(
                        [
                            "dd",
                            f"if={features / 'x.h5'}",
                            f"of={folder / 'copy'}",
                            "bs=8M",
                            "conv=fsync",
                            "status=none",
                        ],
                        check=True,
                    )
                    figures["one synced copy"] = time.perf_counter() - began, 0
                figures["train"] = measure("train", manifest, "--features", features, "-o", run, *ONE_PASS)
                figures["evaluate"], figures["inspect"] = (
                    measure("evaluate", run),
                    measure("inspect", features),
                )
            cells = (
                f"{command} {seconds:.1f} s, {megabytes:.0f} MB"
                for command, (seconds, megabytes) in figures.items()
            )
            print(f"{shape} × {size:g}: {'; '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()

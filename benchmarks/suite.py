"""Tries a change of settings on every data set and on five drawn sensor studies, with `kinesic sweep`.

    python benchmarks/suite.py DATA/*/data_manifest.csv -o FOLDER -- --vary train.splice=auto,0 --seeds 0,1,2

What follows `--` goes to each sweep. A data set is tested on each subject in turn, or in four groups if it
has over ten subjects or names none. A sensor study is tested on recordings that are unlike those of its
training. A repeated command trains only what is missing.
"""

import argparse
import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np

from kinesic.data.manifest.reader import read_manifest, write_manifest
from kinesic.data.types import Extent, background_gaps

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.sensor_studies import RATE, mixed, spaced, states, write


def sensor_studies(rng):
    """Return each study's plans for training and for testing, and its kind of sensor."""
    usual, shake, hold = [mixed(rng) for _ in range(12)], {"kind": "shake"}, {"kind": "hold"}
    poses = [[("-", 600)], [("-", 1), ("A", 60), ("-", 1)], *([(label, 2)] for label in "ABC")]
    orders = [spaced([order], rng)[1:-1] for order in ["ABC" * 3] * 12 + ["CBACBA", "ACACAC"] * 3]
    return {
        "idle": (usual, [[("-", 600)], spaced("ABC", rng, rest=(100, 200))], shake),
        "held_pose": (usual, poses, hold),
        "repeats": (usual, [spaced(label * 10, rng, rest=(0.4, 0.4)) for label in "ABC"], shake),
        "brief": ([states(rng) for _ in range(8)], [states(rng) for _ in range(3)], hold),
        "scripted": (orders[:12], orders[12:], shake | {"noise": 0.7}),
    }


def with_background(row):
    """Label a recording's pauses, since a long one would otherwise count as not annotated."""
    whole = Extent(0, len(np.load(row.first_stream.path)) / RATE, RATE)
    segments = [*row.segments, *background_gaps(row.segments, whole)]
    return dataclasses.replace(row, segments=tuple(sorted(segments, key=lambda each: each.start)))


def drawn(folder):
    """Write the sensor studies, and yield their manifests."""
    rng = np.random.default_rng(0)
    for name, (*sides, options) in sensor_studies(rng).items():
        (home := folder / name).mkdir(parents=True, exist_ok=True)
        rows = [
            dataclasses.replace(with_background(row), split=split, subject=f"{split}{row.subject}")
            for split, plans in zip(("train", "test"), sides, strict=True)
            for row in read_manifest(write(home, split, plans, rng, **options)[0]).recordings
        ]
        write_manifest(manifest := home / "data_manifest.csv", rows)
        yield manifest


def folds_of(manifest):
    """Return the option that cross-validates a data set, unless it marks its own test recordings."""
    rows = read_manifest(manifest, sources=False).recordings
    if any(row.split == "test" for row in rows):
        return []
    return ["--folds", "subject" if 1 < len({row.subject for row in rows}) <= 10 else "4"]


def main():
    """Print each sweep's table, and exit with the worst of their statuses."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("manifests", nargs="*", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    arguments, statuses = parser.parse_args(sys.argv[1:split]), []
    for manifest in [*drawn(arguments.output / "drawn"), *arguments.manifests]:
        name = f"{manifest.resolve().parent.name}-{manifest.stem}".removesuffix("-data_manifest")
        print(f"\n{name}", flush=True)
        words = [
            "sweep",
            manifest,
            "-o",
            arguments.output / name,
            *folds_of(manifest),
            *sys.argv[split + 1 :],
        ]
        statuses.append(subprocess.run([sys.executable, "-m", "kinesic", *words]).returncode)
    sys.exit(max(statuses))


if __name__ == "__main__":
    main()

"""Kills kinesic at random moments, and checks that nothing is lost or corrupted.

After each `kill -9`, every published file must read, and a rerun must end with a clean run's result.

    python benchmarks/kills.py --kills 100
"""

import argparse
import itertools
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import h5py
import numpy as np
import yaml
from safetensors.numpy import load_file

import kinesic

CLIPS, FRAMES = 12, 60
SETTINGS = {
    "modalities": {
        # Wide rows make a merge last long enough to be hit.
        "picture": {"pooling": "flatten", "size": 64, "fps": "native"},
        "flow": {"view": "flow", "pooling": "grid", "size": 32, "fps": 10},
    },
    "head": {"channels": 8},
}
TRAINING = {"modalities": "video_flow", "epochs": 12}
TUNING = {"model": "resnet18", "epochs": 3, "config": {"finetune": {"size": 32, "frozen": 4}}}
# The two that import torch start slowly, so they get fewer kills.
TURNS = [*["extract", "merge"] * 4, "train", *["extract", "merge"] * 4, "extract", "train", "finetune"]


@dataclass
class Stage:
    """A command to kill.

    Attributes:
        before: The folder that it starts from.
        begun: The pattern of a file in that folder which shows that its work has begun.
        finish: Does the same work in this process.
    """

    words: list[object]
    before: Path
    begun: str
    finish: Callable[[Path], object]


def write_data(folder: Path) -> None:
    """Write clips of a square that goes left or right, a manifest of them, and one of the first half."""
    rows = ["video,label,subject"]
    for number in range(CLIPS):
        writer = cv2.VideoWriter(str(folder / f"{number}.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 30, (96, 64))
        for frame in range(FRAMES):
            picture = np.full((64, 96, 3), 5 * number, np.uint8)
            left = frame if number % 2 else FRAMES - frame
            picture[20:40, left : left + 20] = 255
            writer.write(picture)
        writer.release()
        rows.append(f"{number}.avi,{'right' if number % 2 else 'left'},s{number // 2}")
    (folder / "all.csv").write_text("\n".join(rows))
    (folder / "half.csv").write_text("\n".join(rows[: 1 + CLIPS // 2]))
    (folder / "settings.yaml").write_text(yaml.safe_dump(SETTINGS))
    (folder / "tuning.yaml").write_text(yaml.safe_dump(TUNING["config"]))


def prepare(root: Path) -> dict[str, Stage]:
    """Make the data, and the state that each stage starts from."""
    write_data(root)
    manifest, config, features = root / "all.csv", root / "settings.yaml", root / "features"

    def extract(folder: Path, **options: str) -> object:
        return kinesic.extract(manifest, folder, config=config, **options)

    def train(folder: Path) -> object:
        return kinesic.train(manifest, features, folder, config=config, **TRAINING)

    kinesic.extract(root / "half.csv", root / "half", config=config)
    extract(shutil.copytree(root / "half", root / "parts"), shard="0/1")
    extract(shutil.copytree(root / "parts", features))
    (root / "empty").mkdir()
    flags = [f"--{name}={value}" for name, value in TRAINING.items()]
    return {
        "extract": Stage(["extract", manifest, "-c", config], root / "half", ".parts/*/*", extract),
        "merge": Stage(["extract", manifest, "-c", config], root / "parts", ".*.draft.h5", extract),
        "train": Stage(
            ["train", manifest, "-c", config, "--features", features, *flags],
            root / "empty",
            "run.json",
            train,
        ),
        "finetune": Stage(
            [
                "finetune",
                manifest,
                "-c",
                root / "tuning.yaml",
                f"--model={TUNING['model']}",
                f"--epochs={TUNING['epochs']}",
            ],
            root / "empty",
            "run.json",
            lambda folder: kinesic.finetune(manifest, folder, **TUNING),
        ),
    }


def published(folder: Path) -> dict[str, bytes]:
    """Read every array of every store and weights file, and check the stores' checksums."""
    arrays: dict[str, bytes] = {}
    for path in folder.glob("[!.]*.h5"):
        with kinesic.open_store(path) as store, h5py.File(path) as file:
            if not all(map(store.intact, store.ids)):
                raise ValueError(f"{path.name} fails its checksums")
            arrays |= {f"{path.name}/{name}": file[name][:].tobytes() for name in file if name != "ids"}
            arrays |= {f"{path.name}/ids/{id}": b"" for id in store.ids}
    for path in folder.rglob("[!.]*.safetensors"):
        arrays |= {
            f"{path.relative_to(folder)}/{key}": each.tobytes() for key, each in load_file(path).items()
        }
    return arrays


def attempt(stage: Stage, folder: Path, delay_seconds: float | None) -> tuple[bool, float]:
    """Run a stage and kill it this long into its work. Return whether that hit, and when it last wrote."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(stage.before, folder)
    words = [sys.executable, "-m", "kinesic", *map(str, stage.words), "-o", str(folder)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        while process.poll() is None and not any(folder.glob(stage.begun)):
            time.sleep(0.002)
        began = time.time()
        if delay_seconds is not None:
            time.sleep(delay_seconds)
            process.kill()
        said = process.communicate()[0]
    if process.returncode not in (0, -9):
        raise SystemExit(f"{' '.join(words)} failed:\n{said}")
    return process.returncode == -9, max(path.stat().st_ctime for path in folder.rglob("*")) - began


def fault_after_kill(stage: Stage, folder: Path, clean: dict[str, bytes]) -> str | None:
    """Check what a kill left, and then what a rerun makes of it."""
    try:
        if lost := published(stage.before).keys() - published(folder).keys():
            return f"lost {sorted(lost)}"
        stage.finish(folder)
        return None if published(folder) == clean else "the rerun differs from a clean run"
    except Exception as error:
        return repr(error)


def main() -> None:
    """Kill, check and count."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=sorted(set(TURNS)), help="kill this stage alone")
    options = parser.parse_args()
    rng, faults = random.Random(options.seed), 0
    turns = list(itertools.islice(itertools.cycle([options.only] if options.only else TURNS), options.kills))
    with tempfile.TemporaryDirectory() as temporary:
        stages, folder = prepare(Path(temporary)), Path(temporary, "out")
        for name, count in Counter(turns).items():
            stage = stages[name]
            _, seconds = attempt(stage, folder, None)
            clean = published(folder)
            for _ in range(count):
                # A command that ended before its kill does not count.
                while not attempt(stage, folder, delay := rng.uniform(0, max(seconds, 0)))[0]:
                    seconds *= 0.9
                if fault := fault_after_kill(stage, folder, clean):
                    faults += 1
                    print(f"{name}, killed after {delay:.3f} s: {fault}")
            print(f"{name}: {count} killed within {seconds:.2f} s of work", flush=True)
    print(f"{len(turns)} kills, {faults} faults")
    raise SystemExit(bool(faults))


if __name__ == "__main__":
    main()

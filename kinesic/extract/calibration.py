"""Calibrates int8 quantisation, either on the user's own frames or from a built-in table of ranges."""

import dataclasses
import json
import math
from pathlib import Path

import numpy as np

from kinesic.data.files import write_folder_once, write_text
from kinesic.data.recipe import Recipe
from kinesic.data.types import Recording
from kinesic.errors import KinesicError, require
from kinesic.extract.engine import Engine
from kinesic.extract.jobs import Chunk, Job
from kinesic.extract.parts import parts_folder
from kinesic.extract.runtimes.selection import runs_in_openvino
from kinesic.extract.views import view_of

MAX_RECORDINGS, MAX_FRAMES, MAX_SECONDS = 8, 24, 30.0
RESNET50_RANGES = Path(__file__).with_name("resnet50_ranges.json")


def fastest(recipe: Recipe, store: Path, engine: Engine | None) -> Recipe:
    """Resolve `precision: fastest` for a new store. The first choice is saved, so that all shards agree.

    The choice is kept in the recipe, since int8's rounding shows in `change` rows of a still scene. Its
    ranges come from a table, so that neither a dark first video nor a test recording decides them.

    Args:
        engine: The engine that will extract, or None if a cluster will.
    """
    floating, table = dataclasses.replace(recipe, precision="auto"), json.loads(RESNET50_RANGES.read_bytes())
    if recipe.weights != table["weights"] or recipe.view not in ("colour", "depth", "grey"):
        return floating
    stages = table["stages"] if recipe.stage in (None, -1) else table["stages"][: recipe.stage + 1]
    ranges = {name: tuple(pair) for stage in stages for name, pair in stage.items()}
    int8 = dataclasses.replace(recipe, precision="int8", calibration=ranges)
    choice = parts_folder(store.parent, f"{store.stem}-precision", floating)
    write_folder_once(choice, lambda temp: (temp / ("int8" if _int8_gains(engine) else "auto")).mkdir())
    return int8 if (choice / "int8").is_dir() else floating


def _int8_gains(engine: Engine | None) -> bool:
    if not engine or not runs_in_openvino(engine.settings, engine.device):
        return False
    from kinesic.extract.runtimes.openvino_runtime import gains_from_int8

    return gains_from_int8()


def calibrated(recipe: Recipe, recordings: tuple[Recording, ...], engine: Engine, folder: Path) -> Recipe:
    """Add a calibration to a recipe. The first shard saves it in `folder`, and the others read it there."""
    require("openvino", extra="cpu", purpose="Calibrating int8")

    def write(temp: Path) -> None:
        write_text(temp / "calibration.json", json.dumps(_measure(recipe, recordings, engine)))

    write_folder_once(folder, write)
    saved = json.loads((folder / "calibration.json").read_bytes())
    return dataclasses.replace(recipe, calibration={name: tuple(pair) for name, pair in saved.items()})


def _measure(
    recipe: Recipe, recordings: tuple[Recording, ...], engine: Engine
) -> dict[str, tuple[float, float]]:
    from kinesic.extract.runtimes.openvino_runtime import OpenVinoRuntime, float_model
    from kinesic.extract.runtimes.quantise import range_probe, ranges_from

    usable = [recording for recording in recordings if recipe.stream in recording.streams]
    usable = [recording for recording in usable if recording.split != "test"] or usable
    chosen = usable[:: math.ceil(len(usable) / MAX_RECORDINGS)]
    # A view that depends on earlier samples needs the recipe's own rate; others can be sampled sparsely.
    sparse, seconds = recipe, MAX_SECONDS / 6
    if view_of(recipe).history(recipe) == 0 and not recipe.is_windowed:
        sparse, seconds = dataclasses.replace(recipe, fps=1.0, sampling="all"), MAX_SECONDS
    jobs = []
    for recording in chosen:
        stream = recording.streams[recipe.stream]
        stream = dataclasses.replace(stream, end=min(stream.end or np.inf, stream.start + seconds))
        jobs.append(Job(recording.id, stream, {"": sparse}))
    with engine.decoders(len(jobs)) as decoders:
        probe, names = range_probe(float_model(recipe))
        runtime = OpenVinoRuntime(probe, "fp32", 1)
        seen: dict[str, list[np.ndarray]] = {job.id: [] for job in jobs}
        for job, message in decoders.pictures(jobs, runtime.input_spec.size):
            if isinstance(message, Chunk):
                present = np.delete(message.values, message.absent, axis=0)
                seen[job.id].extend(present.reshape(-1, *runtime.input_spec.shape))
    pictures = [picture for job in jobs for picture in seen[job.id]]
    if not pictures:
        raise KinesicError(f"int8 needs frames to calibrate on, and {jobs[0].stream.path} gave none.")
    sample = np.stack(pictures[:: math.ceil(len(pictures) / MAX_FRAMES)])
    return ranges_from(runtime.encode(sample), names)

"""Fine-tunes encoders inside each fold of a run, so that none has seen whom its head is tested on.

RUN/tuned/fold-N/encoders/<modality>/   a `finetune` folder
RUN/tuned/fold-N/head/                  a run of that one fold, which RUN/fold-N is made from
FEATURES/fold-N/<modality>.h5           the fold's stores
"""

import functools
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from kinesic.data.files import place_copy
from kinesic.data.recipe import Recipe
from kinesic.data.runs.records import FINAL, MODEL_FILE, Split, data_digest, read_card
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.types import Manifest
from kinesic.errors import KinesicError, command
from kinesic.extract.update import Extraction
from kinesic.extract.weights import is_video_model
from kinesic.machine import devices
from kinesic.pipeline.config import Config
from kinesic.pipeline.extract import fill_stores
from kinesic.pipeline.finetune.classification import FrameTask
from kinesic.pipeline.finetune.runner import completed, task_of
from kinesic.pipeline.finetune.task import FRAME_CACHE
from kinesic.pipeline.modalities import recipes_for
from kinesic.pipeline.train import Training
from kinesic.train.distributed import ProcessGroup

# Trains a head, given what was extracted, the folder of stores, the run's folder and its splits.
FitHeads = Callable[[Extraction, Path, RunDir, tuple[Split, ...]], Training]


def train_per_fold(
    manifest: Manifest,
    stores: Path,
    run_dir: RunDir,
    config: Config,
    splits: tuple[Split, ...],
    fit_heads: FitHeads,
    *,
    overwrite: bool,
    scheduler: str | None,
) -> tuple[Extraction, Training]:
    """Fine-tune every pretrained encoder on each fold's training side, then extract and train that fold."""
    if not issubclass(task_of(config.finetune), FrameTask):
        way = command("finetune", "MANIFEST", "--model", "pix2pix", "-o", "HANDS")
        raise KinesicError(
            f"pix2pix learns from masks, so train it apart: `{way}`. "
            "Then add it here, with --set modalities.hands.encoder=HANDS."
        )
    recipes, cache = recipes_for(manifest, config, stores), run_dir.path / "tuned" / FRAME_CACHE
    homes = [run_dir.path / "tuned" / f"fold-{number}" for number in range(len(splits))]
    tuned = {
        name: each
        for name, each in recipes.items()
        if each.encoder and not (read_card(each.encoder) or is_video_model(each.encoder))
    }
    if not tuned:
        raise KinesicError(
            "finetune.model is set, but no modality has a pretrained image encoder to fine-tune."
        )
    for name, recipe in tuned.items():
        own_config = _encoder_config(config, recipe)
        for home, split in zip(homes, splits, strict=True):
            task = task_of(config.finetune)(manifest, own_config, RunDir(home / "encoders" / name), (split,))
            # An encoder outlives an --overwrite that changes only the head.
            stale = overwrite and not task.run_dir.holds_settings(task.settings_record())
            task.train(cache, ProcessGroup(devices(config.device)[0]), overwrite=stale)
        shutil.rmtree(cache, ignore_errors=True)

    fill = functools.partial(fill_stores, manifest, config=config, scheduler=scheduler)
    fixed = {name: recipe for name, recipe in recipes.items() if name not in tuned}
    common = fill(stores, recipes=fixed, overwrite=overwrite) if fixed else Extraction({}, 0, 0, ())
    extractions, heads = [], [RunDir(home / "head") for home in homes]
    for home, head, split in zip(homes, heads, splits, strict=True):
        own = {
            name: replace(each, encoder=str(home.resolve() / "encoders" / name))
            for name, each in tuned.items()
        }
        # Stores of an earlier encoder are replaced unasked, unless other runs may share their folder.
        made = fill(stores / home.name, recipes=own, overwrite=overwrite or stores.parent == run_dir.path)
        for path in common.stores.values():
            place_copy(path, stores / home.name / path.name)
        failures = tuple(dict.fromkeys(made.failures + common.failures))
        extractions.append(replace(made, stores=made.stores | common.stores, failures=failures))
        fit_heads(extractions[-1], stores / home.name, head, (split,))
        shutil.rmtree(head.path / "encoders", ignore_errors=True)
    return extractions[0], _gather(heads, run_dir, overwrite)


def _encoder_config(config: Config, recipe: Recipe) -> Config:
    """Configure an encoder to learn from its modality's view. Flow keeps its rate, which changes its look."""
    fps = recipe.fps if recipe.view == "flow" else config.finetune.fps
    settings = replace(config.finetune, stream=recipe.stream, view=recipe.view, size=recipe.size, fps=fps)
    return replace(config, modalities={"picture": recipe}, finetune=completed(settings))


def _gather(heads: list[RunDir], run_dir: RunDir, overwrite: bool) -> Training:
    """Make one run of runs that have a fold each. Its own recipes are the first fold's."""
    runs = [head.read() for head in heads]
    classes = tuple(sorted({name for run in runs for name in run.classes}))
    data = data_digest((run.data, [each.weights for each in run.recipes.values()]) for run in runs)
    whole = replace(runs[0], classes=classes, splits=tuple(run.splits[0] for run in runs), data=data)
    run_dir.start(whole, overwrite=overwrite)
    for number, (head, run) in enumerate(zip(heads, runs, strict=True)):
        run_dir.keep_encoders(run.recipes.values())
        for file in head.fold(0).glob("*.safetensors"):
            place_copy(file, run_dir.fold(number) / file.name)
        if run.refit:
            place_copy(head.fold(FINAL) / MODEL_FILE, run_dir.fold(FINAL) / MODEL_FILE)
        result = head.results()[0].moved(head.path, run_dir.path)
        run_dir.write_result(number, replace(result, recipes=run.recipes))
    return Training.of(run_dir)

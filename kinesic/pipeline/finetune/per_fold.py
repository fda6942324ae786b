"""Fine-tunes encoders inside each fold of a run, so that none has seen whom its head is tested on.

RUN/tuned/fold-N/encoders/<modality>/   a `finetune` folder
RUN/tuned/fold-N/head/                  a run of that one fold, which RUN/fold-N is made from
FEATURES/fold-N/<modality>.h5           the fold's stores
"""

import dataclasses
import shutil
from collections.abc import Callable
from pathlib import Path

from kinesic.data.files import place_copy
from kinesic.data.recipe import Recipe
from kinesic.data.runs.records import RESULT_FILE, Split, fold_folder, read_results, read_run, write_record
from kinesic.data.types import Manifest
from kinesic.errors import KinesicError, command
from kinesic.extract.update import Extraction
from kinesic.machine import devices
from kinesic.models.encoders.sources import read_card
from kinesic.pipeline.config import Config
from kinesic.pipeline.extract import fill_stores
from kinesic.pipeline.finetune.plan import FRAME_CACHE, Syllabus
from kinesic.pipeline.finetune.tuner import tune
from kinesic.pipeline.modalities import recipes_for
from kinesic.pipeline.train import Training, keep_encoders
from kinesic.train.distributed import ProcessGroup
from kinesic.train.folder import check_settings, data_digest, open_run

# Trains a head, given what was extracted, the folder of stores, the run's folder and its splits.
HeadTrainer = Callable[[Extraction, Path, Path, tuple[Split, ...]], Training]


def train_tuned(
    manifest: Manifest,
    stores: Path,
    folder: Path,
    config: Config,
    splits: tuple[Split, ...],
    train_head: HeadTrainer,
    *,
    overwrite: bool,
    scheduler: str | None,
) -> tuple[Extraction, Training]:
    """Fine-tune every pretrained encoder on each fold's training side, then extract and train that fold."""
    if config.finetune.kind == "pix2pix":
        way = command("finetune", "MASKS", "--model", "pix2pix", "-o", "HANDS")
        raise KinesicError(
            f"pix2pix learns from masks, so train it apart: `{way}`. "
            "Then add it here, with --set modalities.hands.encoder=HANDS."
        )
    recipes, homes = (
        recipes_for(manifest, config),
        [fold_folder(folder / "tuned", n) for n in range(len(splits))],
    )
    tuned = {name: each for name, each in recipes.items() if each.encoder and not read_card(each.encoder)}
    if not tuned:
        raise KinesicError("finetune.model is set, but no modality has a pretrained encoder to fine-tune.")
    cache = folder / "tuned" / FRAME_CACHE
    for name, recipe in tuned.items():
        for home, split in zip(homes, splits, strict=True):
            _tune(manifest, config, recipe, split, home / "encoders" / name, cache, overwrite)
        shutil.rmtree(cache, ignore_errors=True)

    def fill(place: Path, wanted: dict[str, Recipe], *, replace: bool) -> Extraction:
        return fill_stores(manifest, place, config, recipes=wanted, overwrite=replace, scheduler=scheduler)

    fixed = {name: recipe for name, recipe in recipes.items() if name not in tuned}
    common = fill(stores, fixed, replace=overwrite) if fixed else Extraction({}, 0, 0, ())
    extractions = []
    for home, split in zip(homes, splits, strict=True):
        own = {
            n: dataclasses.replace(r, encoder=str(home.resolve() / "encoders" / n)) for n, r in tuned.items()
        }
        # A fold's stores follow its encoders, unless they are in a folder that other runs may share.
        made = fill(stores / home.name, own, replace=overwrite or stores.parent == folder)
        for path in common.stores.values():
            place_copy(path, stores / home.name / path.name)
        failures = tuple(dict.fromkeys(made.failures + common.failures))
        extractions.append(dataclasses.replace(made, stores=made.stores | common.stores, failures=failures))
        train_head(extractions[-1], stores / home.name, home / "head", (split,))
        shutil.rmtree(home / "head" / "encoders", ignore_errors=True)
    return extractions[0], _gather([home / "head" for home in homes], folder, overwrite)


def _tune(
    manifest: Manifest,
    config: Config,
    recipe: Recipe,
    split: Split,
    folder: Path,
    cache: Path,
    overwrite: bool,
) -> None:
    """Train one encoder on what its modality shows it. Only flow's look depends on the rate."""
    settings = dataclasses.replace(
        config.finetune,
        stream=recipe.stream,
        view=recipe.view,
        size=recipe.size,
        fps=recipe.fps if recipe.view == "flow" else config.finetune.fps,
    )
    own = dataclasses.replace(config, modalities={"picture": recipe}, finetune=settings.completed())
    syllabus = Syllabus.plan(manifest, own, (split,))
    try:  # An encoder outlives an --overwrite that changes only the head.
        check_settings(folder, syllabus.settings_record())
        overwrite = False
    except KinesicError:
        if not overwrite:
            raise
    tune(syllabus, folder, cache, ProcessGroup(devices(config.device)[0]), overwrite=overwrite)


def _gather(heads: list[Path], folder: Path, overwrite: bool) -> Training:
    """Make one run of runs that have a fold each. Its own recipes are the first fold's."""
    runs = [read_run(head) for head in heads]
    whole = dataclasses.replace(
        runs[0],
        classes=tuple(sorted({name for run in runs for name in run.classes})),
        splits=tuple(run.splits[0] for run in runs),
        data=data_digest((run.data, [each.weights for each in run.recipes.values()]) for run in runs),
    )
    open_run(folder, whole, overwrite=overwrite)
    epochs = []
    for number, (head, run) in enumerate(zip(heads, runs, strict=True)):
        (result,), place = read_results(head, run), fold_folder(folder, number)
        keep_encoders(folder, run.recipes)
        for file in fold_folder(head, 0).glob("*.safetensors"):
            place_copy(file, place / file.name)
        write_record(
            place / RESULT_FILE, dataclasses.replace(result.moved(head, folder), recipes=run.recipes)
        )
        epochs.append(result.epoch)
    return Training(folder, whole.classes, tuple(whole.recipes), whole.splits, tuple(epochs))

"""The `train` command."""

import contextlib
import dataclasses
import functools
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from kinesic.data.files import atomic_write
from kinesic.data.formats.annotations import undeclared_labels
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.recipe import Recipe
from kinesic.data.runs.records import (
    Run,
    Split,
    encoder_folder,
    fold_folder,
    read_results,
    started_run,
    unfinished_folds,
)
from kinesic.data.schema import to_plain
from kinesic.data.signals.reader import usual_channels
from kinesic.data.store import Store, stored_recipes
from kinesic.data.types import BACKGROUND, UNLABELLED, Manifest
from kinesic.errors import KinesicError, command, raise_faults, unknown
from kinesic.models.encoders.sources import ENCODER_CARD, ENCODER_WEIGHTS
from kinesic.models.heads.registry import HeadFactory, add_head, head_factory
from kinesic.pipeline.config import Config, Options, resolve
from kinesic.pipeline.parallel import Placement, parallel_map, place, train_all
from kinesic.train.examples import Example, examples_of, open_stores
from kinesic.train.folder import data_digest, open_run, sole_writer
from kinesic.train.heads.fold import Fold
from kinesic.train.heads.member import NO_LABELLED_TIME
from kinesic.train.heads.workload import Workload
from kinesic.train.leakage import refuse_label_channels, refuse_leaks
from kinesic.train.overlaps import excerpts_of
from kinesic.train.splits import classes_in, make_splits
from kinesic.train.trainer import seeded

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Training:
    """A trained run.

    Attributes:
        epochs: The epoch whose weights each fold kept.
    """

    folder: Path
    classes: tuple[str, ...]
    modalities: tuple[str, ...]
    splits: tuple[Split, ...] = dataclasses.field(repr=False)
    epochs: tuple[int, ...]

    def __str__(self) -> str:
        first, folds = self.splits[0], len(self.splits)
        sides = ", ".join(f"{len(ids)} {side}" for side, ids in vars(first).items())
        following = (
            command("evaluate", self.folder) if first.test else command("predict", self.folder, "VIDEO")
        )
        return (
            f"Trained {len(self.classes)} classes on {', '.join(self.modalities)} "
            f"({f'{folds} folds' if folds > 1 else f'recordings: {sides}'}).\nNext: {following}"
        )


def train(
    manifest: str | Path,
    features: str | Path,
    output: str | Path,
    *,
    overwrite: bool = False,
    scheduler: str | None = None,
    **options: Unpack[Options],
) -> Training:
    """Fit a temporal head on the stores in `features`, and write the run to `output`.

    It needs no videos and no encoder weights. Repeated after an interruption, it resumes.

    Args:
        overwrite: Replace a run that `output` already holds.
        scheduler: The address of a Dask scheduler whose workers see the same files.
    """
    config = resolve(options, Path(features))
    described = read_manifest(manifest, sources=False)
    return fit_heads(
        described, Path(features), Path(output), config, overwrite=overwrite, scheduler=scheduler
    )


def plan_splits(
    manifest: Manifest, config: Config, features: Path | None = None, run: Path | None = None
) -> tuple[Split, ...]:
    """Split a manifest's labelled recordings, after checking that the request can be trained at all.

    Args:
        features: The folder of stores, by which copies are known where the sources are absent.
        run: The folder that is trained into.
    """
    head_factory(config.head.name)
    if manifest.task is None:
        raise KinesicError(
            f"{manifest.path} has no labels to learn. Give it a label or an annotations column."
        )
    labelled = [recording for recording in manifest.recordings if recording.labelled]
    if config.classes:
        raise_faults("Some labels are not among `classes`", [*undeclared_labels(labelled, config.classes)])
    if manifest.task == "segment":
        known = {BACKGROUND, *(config.classes or ())}.union(*map(classes_in, labelled))
        for name in set(config.ignore) - known:
            raise unknown("class to ignore", name, sorted(known))
    return make_splits(
        labelled,
        excerpts_of(labelled, features),
        folds=config.folds,
        validation=config.train.validation,
        seed=config.split_seed,
        shared_validation=config.train.shared_validation,
        earlier=earlier_splits(config, features, run),
    )


def earlier_splits(config: Config, features: Path | None, run: Path | None) -> Iterator[tuple[Split, ...]]:
    """Yield the splits of the run that is there, and of its fine-tuned encoders, if they have these settings.

    Keeping them saves a finished model, and never tests an encoder on whom it has learnt from.
    """

    def key(plain: Mapping[str, Any]) -> tuple[object, ...]:
        train = plain.get("train", {})
        return (
            plain.get("folds"),
            plain.get("split_seed"),
            train.get("validation"),
            bool(train.get("shared_validation")),
        )

    recipes = [*config.modalities.values(), *(stored_recipes(features) if features else ())]
    for folder in filter(None, [run, *(each.encoder for each in recipes)]):
        with contextlib.suppress(KinesicError):  # A damaged run is refused, or replaced, when it is opened.
            if (earlier := started_run(Path(folder))) and key(earlier.config) == key(to_plain(config)):
                yield earlier.splits


def fit_heads(
    manifest: Manifest,
    features: Path,
    folder: Path,
    config: Config,
    *,
    modalities: Sequence[str] | None = None,
    splits: tuple[Split, ...] | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
    threads: int | None = None,
) -> Training:
    """Train every fold that is not finished.

    Args:
        splits: They may name recordings that have no features.
        threads: Stay in this process, with this many threads on `config.device`, as a sweep's worker does.
    """
    splits = splits or plan_splits(manifest, config, features, folder)
    assert manifest.task
    with contextlib.ExitStack() as stack:
        stores = open_stores(features.resolve(), manifest, modalities or config.train.modalities)
        for store in stores.values():
            stack.enter_context(store)
        examples = examples_of(manifest, stores, folder)
        splits = tuple(split.among(examples) for split in splits)
        if not all(split.train for split in splits):
            raise KinesicError(f"None of the training recordings has features in {features}.")
        recipes = {name: _named(store, manifest) for name, store in stores.items()}
        refuse_label_channels(examples.values(), stores, recipes, config.train.trusted_channels)
        refuse_leaks(
            recipes, {id: (each.subject, each.fingerprints) for id, each in examples.items()}, splits
        )
        taught = [examples[id] for id in {id for split in splits for id in split.train + split.val}]
        classes = _classes(taught, background=manifest.task == "segment")
        facts = ((each.id, each.subject, each.truth, each.fingerprints) for each in examples.values())
        widths = {name: store.width for name, store in stores.items()}
        data, rates = data_digest(facts), _typed_rates(manifest)
        run = Run("head", manifest.task, classes, recipes, widths, splits, to_plain(config), data, rates)
        stack.enter_context(sole_writer(folder))
        open_run(folder, run, overwrite=overwrite)
        keep_encoders(folder, recipes)

        marked = not config.folds and any(recording.split == "val" for recording in manifest.recordings)
        shared = manifest.task, classes, examples, stores, config.head, config.train, config.seed, not marked
        folds = [Fold(fold_folder(folder.resolve(), n), split, *shared) for n, split in enumerate(splits)]
        _train_folds(folds, unfinished_folds(folder, run), config, threads, scheduler)
    epochs = tuple(result.epoch for result in read_results(folder, run))
    return Training(folder, classes, tuple(stores), splits, epochs)


def _named(store: Store, manifest: Manifest) -> Recipe:
    """Return a store's recipe. If it lacks its channels' names, the sources that it holds may have them."""
    recipe = store.recipe
    if not recipe.is_signal or recipe.channels:
        return recipe
    held = (each.streams.get(recipe.stream) for each in manifest.recordings if each.id in store)
    names = usual_channels([stream for stream in held if stream])
    return dataclasses.replace(recipe, channels=names if len(names or ()) == store.width else None)


def _typed_rates(manifest: Manifest) -> dict[str, tuple[float, ...]]:
    streams = [(column, stream) for each in manifest.recordings for column, stream in each.streams.items()]
    return {
        name: tuple(sorted({stream.rate for column, stream in streams if column == name and stream.rate}))
        for name in manifest.streams
    }


def _train_folds(
    folds: list[Fold], unfinished: list[int], config: Config, threads: int | None, scheduler: str | None
) -> None:
    """Train the members side by side, and then finish each fold."""
    waiting = [folds[number] for number in unfinished]
    jobs = [job for fold in waiting for job in fold.jobs()]
    if threads:
        placement = Placement((config.device,), 1, threads)
    else:
        workload = Workload.of(folds[0].stores.values(), config.head, config.train)
        # Finished networks count too, so that a resumed run is placed as it began.
        placement = place("cpu" if scheduler else config.device, workload, len(folds) * config.train.members)
    if scheduler:
        train_all(jobs, config.device, workload, scheduler)
    elif jobs:
        log.log(logging.DEBUG if threads else logging.INFO, "Training on %s.", placement)
        parallel_map(jobs, placement)
    finishing = [functools.partial(_finish, fold, head_factory(config.head.name)) for fold in waiting]
    parallel_map(finishing, Placement(("cpu",), 1 if scheduler else placement.workers, 1))


def _finish(fold: Fold, factory: HeadFactory, _device: str, threads: int) -> None:
    add_head(fold.head.name, factory)  # A worker knows nothing of a user's own head.
    with seeded(0, threads=threads):
        fold.finish()


def _classes(examples: Sequence[Example], *, background: bool) -> tuple[str, ...]:
    """Return the labelled classes, and background too if any frame is left without a segment."""
    names = {segment.label for example in examples for segment in example.truth} - {UNLABELLED}
    gaps = (each.extent.duration - sum(part.end - part.start for part in each.truth) for each in examples)
    if background and any(gap * each.extent.rate > 0.5 for gap, each in zip(gaps, examples, strict=True)):
        names.add(BACKGROUND)
    if not names:
        raise KinesicError(NO_LABELLED_TIME)
    return tuple(sorted(names))


def keep_encoders(run: Path, recipes: dict[str, Recipe]) -> None:
    """Copy encoders that are local files into `run/encoders/<weights hash>/`, so that the run is whole."""
    for recipe in recipes.values():
        source, home = Path(recipe.encoder or ""), encoder_folder(run, recipe)
        files = [source / ENCODER_WEIGHTS, source / ENCODER_CARD] if source.is_dir() else [source]
        for file in files if source.is_absolute() and source.exists() else ():
            if not (copy := home / file.relative_to(source.parent)).exists():
                with atomic_write(copy) as temp:
                    shutil.copyfile(file, temp)

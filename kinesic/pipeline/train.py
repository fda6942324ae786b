"""The `train` command."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from kinesic.data.manifest.reader import read_manifest
from kinesic.data.provenance import proposed_ids
from kinesic.data.recipe import Recipe
from kinesic.data.runs.records import FINAL, Run, Split, data_digest
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.signals.probe import usual_channels
from kinesic.data.store import Store, open_stores
from kinesic.data.types import Manifest
from kinesic.errors import KinesicError, command
from kinesic.pipeline.config import Config, Options, for_tiers, resolve
from kinesic.pipeline.parallel import Placement, parallel_map, place, train_all, with_head
from kinesic.pipeline.self_training import unlabelled_by_fold
from kinesic.pipeline.splits import plan_splits
from kinesic.schema import to_plain
from kinesic.train.examples import Example, classes_of, examples_by_tier, examples_of
from kinesic.train.heads.fold import Fold
from kinesic.train.heads.refit import Refit
from kinesic.train.heads.workload import Workload
from kinesic.train.leakage import refuse_label_channels, refuse_leaks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Training:
    """What `train` made.

    Attributes:
        folder: The run folder.
        classes: The names of the classes.
        modalities: The modalities that the model reads.
        splits: The training, validation and test recordings of each fold.
        epochs: The epoch whose weights each fold kept.
        refit: The ids that the final model has learnt from. Empty if the run has no final model.
    """

    folder: Path
    classes: tuple[str, ...]
    modalities: tuple[str, ...]
    splits: tuple[Split, ...] = dataclasses.field(repr=False)
    epochs: tuple[int, ...]
    refit: tuple[str, ...] = dataclasses.field(default=(), repr=False)

    @classmethod
    def of(cls, run_dir: RunDir) -> "Training":
        run, epochs = run_dir.read(), tuple(result.epoch for result in run_dir.results())
        return cls(run_dir.path, run.classes, tuple(run.recipes), run.splits, epochs, run.refit)

    def __str__(self) -> str:
        first, folds = self.splits[0], len(self.splits)
        sides = ", ".join(f"{len(ids)} {side}" for side, ids in vars(first).items())
        words = ("evaluate", self.folder) if first.test else ("predict", self.folder, "VIDEO")
        final = f" The final model, for new recordings, learnt from {len(self.refit)}." if self.refit else ""
        return (
            f"Trained {len(self.classes)} classes on {', '.join(self.modalities)} "
            f"({f'{folds} folds' if folds > 1 else f'recordings: {sides}'}).{final}\nNext: {command(*words)}"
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
    """Train a head on extracted features, and write it to a run folder.

    It needs no videos and no encoder weights. If it is interrupted, the same call resumes it.

    Args:
        manifest: A manifest with labels or annotations, or class folders.
        features: The features folder that `extract` filled.
        output: The run folder. Pass it to `evaluate` for the scores.
        overwrite: Replace a run that is already in `output`.
        scheduler: The address of a Dask scheduler, whose workers must see the same files.
        **options: Settings such as `head`, `folds`, `epochs` and `modalities`. See `Options`.

    Returns:
        The run's classes, modalities and splits.

    Raises:
        KinesicError: If features are missing or stale, the split would leak test data into training, or
            `output` holds a run with other settings.
    """
    stores, run_dir = Path(features), RunDir(output)
    config = resolve(options, stores, None if overwrite else run_dir.path)
    described = read_manifest(manifest, sources=False)
    return fit_heads(described, stores, run_dir, config, overwrite=overwrite, scheduler=scheduler)


def fit_heads(
    manifest: Manifest,
    features: Path,
    run_dir: RunDir,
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
        splits: By default, they are planned here. They may name recordings that have no features.
        threads: Stay in this process, with this many threads on `config.device`, as a sweep's worker does.
    """
    splits = splits or plan_splits(manifest, config, features, run_dir)
    with open_stores(features.resolve(), manifest, modalities or config.train.modalities) as stores:
        examples = examples_of(manifest, stores, run_dir.path)
        splits = tuple(split.among(examples) for split in splits)
        if not all(split.train for split in splits):
            raise KinesicError(f"None of the training recordings has features in {features}.")
        recipes = {name: _named(store, manifest) for name, store in stores.items()}
        tiers = examples_by_tier(examples, manifest.tiers)
        for labelled in tiers.values():
            refuse_label_channels(labelled.values(), stores, recipes, config.train.trusted_channels)
        refuse_leaks(
            recipes, {id: (each.subject, each.fingerprints) for id, each in examples.items()}, splits
        )
        learnt = {id for split in splits for id in split.train + split.val}
        classes = {tier: _classes(manifest, tier, labelled, learnt) for tier, labelled in tiers.items()}
        refit = _refitted(manifest, config, splits[0])
        sides = dict(enumerate(splits)) | ({FINAL: Split(refit, (), ())} if refit else {})
        unlabelled = unlabelled_by_fold(manifest, features, stores, examples, sides, config.train)
        used = examples | {each.id: each for own in unlabelled.values() for each in own}
        assert manifest.task
        run = Run(
            kind="head",
            task=manifest.task,
            classes=tuple(sorted(set().union(*classes.values()))),
            recipes=recipes,
            widths={name: store.width for name, store in stores.items()},
            splits=splits,
            config=to_plain(config),
            data=data_digest(
                (each.id, each.subject, each.truth, each.fingerprints) for each in used.values()
            ),
            rates=_stated_rates(manifest),
            refit=refit,
            tiers=manifest.tiers,
            proposed=proposed_ids(manifest.recordings),
        )
        config = for_tiers(config, manifest.tiers)
        fitting = _Fitting(manifest, stores, unlabelled, config, threads, scheduler)
        with run_dir.lock():
            run_dir.start(run, overwrite=overwrite)
            run_dir.keep_encoders(recipes.values())
            for tier, folder in run_dir.tiers(run).items():
                own = dataclasses.replace(run, classes=classes[tier])
                if folder is not run_dir:
                    log.info("Training the tier %r.", tier)
                    own = dataclasses.replace(own, config=to_plain(config), tiers=(tier,))
                    folder.start(own, overwrite=overwrite)
                    folder.keep_encoders(recipes.values())
                fitting.train_tier(folder, own, tier, tiers[tier])
    return Training.of(run_dir)


@dataclass(frozen=True)
class _Fitting:
    """What the tiers of one run share while they are trained."""

    manifest: Manifest
    stores: dict[str, Store]
    unlabelled: Mapping[int, list[Example]]
    config: Config
    threads: int | None
    scheduler: str | None

    def train_tier(self, folder: RunDir, run: Run, tier: str, examples: dict[str, Example]) -> None:
        """Train a tier's unfinished folds, and then its final model."""
        config, home = self.config, RunDir(folder.path.resolve())  # Workers have other working folders.
        spare_val = bool(config.folds) or all(each.split != "val" for each in self.manifest.recordings)
        shared = examples, self.stores, config.head, config.train, config.seed, spare_val
        unfinished = folder.unfinished_folds(folder.started() or run)
        if numbers := [number for number in unfinished if number != FINAL]:
            self._train([Fold(home, n, run, *shared, self.unlabelled.get(n, ())) for n in numbers])
        if FINAL in unfinished:
            log.info("The final model also learns from the recordings that were held out.")
            final = dataclasses.replace(run, classes=_classes(self.manifest, tier, examples, run.refit))
            self._train([Refit(home, FINAL, final, *shared, self.unlabelled.get(FINAL, ()))])

    def _train(self, folds: list[Fold]) -> None:
        """Train the members in parallel, and then finish each fold."""
        config, scheduler = self.config, self.scheduler
        jobs, workers = [with_head(config.head.name, job) for fold in folds for job in fold.jobs()], 1
        if self.threads:
            parallel_map(jobs, Placement((config.device,), 1, self.threads))
        else:
            workload = Workload.of(self.stores.values(), config.head, config.train)
            # Finished networks count too, so that a resumed run is placed as it began.
            networks = len(folds[0].run.splits) * config.train.members
            train_all(jobs, config.device, workload, scheduler, placed_as=networks)
            workers = 1 if scheduler else place(config.device, workload, networks).workers
        finishing = [with_head(config.head.name, fold.finish) for fold in folds]
        parallel_map(finishing, Placement(("cpu",), workers, 1))


def _classes(
    manifest: Manifest, tier: str, examples: Mapping[str, Example], ids: Iterable[str]
) -> tuple[str, ...]:
    return classes_of([examples[id] for id in ids], tier, background=manifest.task == "segment")


def _refitted(manifest: Manifest, config: Config, split: Split) -> tuple[str, ...]:
    """Return what the final model learns from, or nothing if the folds have learnt all that they may."""
    marks, train = {each.split for each in manifest.recordings if each.labelled}, config.train
    if config.folds or train.shared_validation or not train.refit:
        return ()
    test = () if "test" in marks else split.test
    learnt_val = "val" not in marks and train.select == "last" and train.members > 1
    return split.train + split.val + test if test or (split.val and not learnt_val) else ()


def _named(store: Store, manifest: Manifest) -> Recipe:
    """Return a store's recipe, with the channels' names from the source files if the store lacks them."""
    recipe = store.recipe
    if not recipe.is_signal or recipe.channels:
        return recipe
    held = (each.streams.get(recipe.stream) for each in manifest.recordings if each.id in store)
    names = usual_channels([stream for stream in held if stream])
    return dataclasses.replace(recipe, channels=names if len(names or ()) == store.width else None)


def _stated_rates(manifest: Manifest) -> dict[str, tuple[float, ...]]:
    """Return the values in each stream's rate column."""
    streams = [(column, stream) for each in manifest.recordings for column, stream in each.streams.items()]
    return {
        name: tuple(sorted({stream.rate for column, stream in streams if column == name and stream.rate}))
        for name in manifest.streams
    }

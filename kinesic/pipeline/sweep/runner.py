"""The `sweep` command: trains variants over shared stores, and compares them in one table."""

import contextlib
import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from kinesic.data.manifest.reader import read_manifest
from kinesic.data.outputs import Outputs
from kinesic.data.provenance import proposal_notes, proposed_ids
from kinesic.data.runs.records import Split
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.store import open_stores
from kinesic.data.tiers import refuse_tiers
from kinesic.data.types import Manifest
from kinesic.errors import KinesicError
from kinesic.evaluate.metrics import score
from kinesic.evaluate.tiers import pooled
from kinesic.pipeline.config import Config, Options, Seed
from kinesic.pipeline.defaults import REVISION, revision_of
from kinesic.pipeline.extract import fill_stores
from kinesic.pipeline.modalities import recipes_for
from kinesic.pipeline.parallel import train_all, with_head
from kinesic.pipeline.run import without_failures
from kinesic.pipeline.splits import plan_splits
from kinesic.pipeline.sweep.folder import SweepDir
from kinesic.pipeline.sweep.table import RANKED_BY, Sweep, Variant, write_sweep
from kinesic.pipeline.sweep.variants import configured, read_plan, variants_of
from kinesic.pipeline.train import fit_heads
from kinesic.schema import build
from kinesic.train.heads.workload import Workload


def sweep(
    manifest: str | Path,
    output: str | Path,
    *,
    vary: Mapping[str, Sequence[Any]] | None = None,
    one_at_a_time: bool = False,
    plan: str | Path | None = None,
    seeds: Sequence[int] = (),
    features: str | Path | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    **options: Unpack[Options],
) -> Sweep:
    """Train and compare variants of the settings, and write `sweep.csv` and `sweep.html`.

    A repeated call trains only the runs that are missing.

    Args:
        manifest: A manifest or class folders.
        output: The folder for the table and the runs.
        vary: The values to try for each option or dotted setting, as in `{"head": ["tmmf", "lstm"]}`.
        one_at_a_time: Change one key at a time from the baseline, instead of trying every combination.
        plan: `tmmf` or `lstm` for that paper's ablations, or a YAML file of the same form.
        seeds: The seeds to train each variant with. The default is just the `seed` setting.
        features: A features folder to use as it is, for every variant that changes no recipe. By default the
            sweep extracts its own.
        scheduler: The address of a Dask scheduler, whose workers must see the same files.
        overwrite: Replace files that this function did not write, or that have been edited since.
        **options: Settings such as `config`, `epochs` and `folds`, which all variants share. See `Options`.

    Returns:
        The variants, ranked on validation data. A variant that fails is listed in `failures`, and the rest
        are finished.

    Raises:
        KinesicError: If a key or value is invalid, the manifest has several tiers, or no variant can be
            trained.
    """
    folder, described = Path(output).resolve(), read_manifest(manifest, sources=features is None)
    refuse_tiers(described, "a sweep")
    if folder.is_file():
        raise KinesicError(f"{output} is a file. Name a folder with -o.")
    chosen = read_plan(plan, vary or {}, one_at_a_time=one_at_a_time)
    given = Path(features).resolve() if features else None
    if (revision := revision_of(folder)) < REVISION:
        options = options | {"set": {"defaults": revision, **(options.get("set") or {})}}
    base = configured(chosen, options, {}, given)
    if given:
        with open_stores(given, described, base.train.modalities) as stores:
            names = sorted(stores)
    else:
        names = list(recipes_for(described, base))
    variants = variants_of(chosen, options, base.train.modalities or names, given)
    seeds = build(tuple[Seed, ...], list(dict.fromkeys(seeds)), "seeds")
    _check(described, variants.values(), seeds, given)
    tables = folder / "sweep.csv", folder / "sweep.html"
    outputs = Outputs("sweep", folder, overwrite=overwrite, reserved=(folder / "runs").is_dir())
    outputs.check(tables, [described.path])

    named = [
        (name, replace(each, seed=seed)) for name, each in variants.items() for seed in seeds or [each.seed]
    ]
    sweep_dir, failures, data = SweepDir(folder), list[object](), {}
    for name, config in variants.items():
        home, usable, modalities = given, described, config.train.modalities
        if not home or config.modalities != base.modalities:
            try:
                home = sweep_dir.features(recipes_for(described, config), config)
                extraction = fill_stores(described, home, config, scheduler=scheduler)
            except KinesicError as error:
                failures.append(f"{name}: {error}")
                continue
            usable, modalities = without_failures(described, extraction), tuple(extraction.stores)
            failures += extraction.failures
        data[name] = usable, home, modalities

    placed = zip(named, sweep_dir.run_dirs(named), strict=True)
    trials = [Trial(name, *data[name], run_dir, config) for (name, config), run_dir in placed if name in data]
    rows = train_trials(trials, base.device, scheduler, failures)
    failures = list(dict.fromkeys(failures))
    if not rows:
        raise KinesicError("\n  ".join(["No variant could be trained:", *map(str, failures)]))
    ranked = tuple(sorted(rows, key=lambda row: -row.scores["validation"][0]))
    runs = (RunDir(row.runs[0]).read() for row in ranked)
    scored = {id for run in runs for split in run.splits for id in split.val + split.test}
    notes = proposal_notes(proposed_ids(described.recordings), scored)
    result = Sweep(ranked, *tables, tuple(failures), tuple(notes))
    with outputs.writing():
        write_sweep(result, RANKED_BY[described.task or ""])
    return result


def _check(
    manifest: Manifest, configs: Collection[Config], seeds: Sequence[int], features: Path | None
) -> None:
    """Refuse, before any work, a sweep whose table would not say what its rows are named for."""
    if seeds and len({config.seed for config in configs}) > 1:
        raise KinesicError("--seeds replaces the seed of every variant. Give it, or vary seed, but not both.")
    for config in configs:
        if config.finetune.model:
            raise KinesicError(
                "A sweep does not fine-tune. Run `kinesic finetune` first, and vary encoder over its folders."
            )
        if not all(split.val for split in plan_splits(manifest, config, features)):
            raise KinesicError(
                "A sweep ranks on validation data, and none is left. Set train.validation above 0, add "
                "subjects, or mark rows as val in a split column and leave --folds out."
            )


@dataclass(frozen=True)
class Trial:
    """One variant with one seed. By default, it is split as its configuration asks."""

    name: str
    manifest: Manifest
    features: Path
    modalities: tuple[str, ...] | None
    run_dir: RunDir
    config: Config
    splits: tuple[Split, ...] | None = None

    def workload(self) -> Workload:
        config, folds = (
            self.config,
            len(self.splits or plan_splits(self.manifest, self.config, self.features)),
        )
        with open_stores(self.features, self.manifest, self.modalities) as stores:
            return Workload.of(stores.values(), config.head, config.train).times(folds * config.train.members)

    def __call__(self, device: str, threads: int) -> tuple[Path, dict[str, float] | str]:
        """Train, and return the run with its scores, or else with the reason why it stopped."""
        config, run_dir = replace(self.config, device=device), self.run_dir
        try:
            fit_heads(
                self.manifest,
                self.features,
                run_dir,
                config,
                modalities=self.modalities,
                splits=self.splits,
                threads=threads,
            )
        except KinesicError as error:
            return run_dir.path, str(error)
        task, results, tiers = run_dir.read().task, run_dir.results(), self.manifest.tiers
        sides = (
            [each for fold in results for each in fold.validation],
            [each for fold in results for each in fold.outcomes],
        )
        validated, tested = pooled(sides, tiers) if len(tiers) > 1 else sides
        validation = score(task, validated, ignore=config.ignore)
        scores = {"validation": statistics.fmean(validation[name] for name in RANKED_BY[task])}
        return run_dir.path, scores | (score(task, tested, ignore=config.ignore) if tested else {})


def train_trials(
    trials: Sequence[Trial], device: str, scheduler: str | None, failures: list[object]
) -> list[Variant]:
    """Return a row for each variant that could be trained, and add to `failures` why any trial stopped."""
    workloads = [Workload(0, 0)]
    for trial in {each.name: each for each in trials}.values():
        with contextlib.suppress(KinesicError):  # It fails by name when it is trained.
            workloads.append(trial.workload())
    calls = [with_head(trial.config.head.name, trial) for trial in trials]
    results = dict(train_all(calls, device, max(workloads, key=Workload.seconds), scheduler))
    scored: dict[str, dict[Path, dict[str, float]]] = defaultdict(dict)
    for trial in trials:
        if isinstance(result := results[trial.run_dir.path], str):
            failures.append(f"{trial.name}: {result}")
        else:
            scored[trial.name][trial.run_dir.path] = result
    return [Variant.of(name, runs) for name, runs in scored.items()]

"""The `sweep` command: trains variants over shared stores, and compares them in one table."""

import contextlib
import dataclasses
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from kinesic.data.manifest.reader import read_manifest
from kinesic.data.names import safe_name
from kinesic.data.outputs import Outputs
from kinesic.data.recipe import Recipe
from kinesic.data.runs.records import read_results, read_run
from kinesic.data.schema import build
from kinesic.data.store import stores_of
from kinesic.data.tables.table import write_table
from kinesic.data.types import Manifest
from kinesic.errors import KinesicError
from kinesic.evaluate.metrics import score
from kinesic.evaluate.pages import write_page
from kinesic.evaluate.text_table import text_table
from kinesic.models.heads.registry import HeadFactory, add_head, head_factory
from kinesic.pipeline.config import Config, Options, Seed
from kinesic.pipeline.extract import fill_stores
from kinesic.pipeline.modalities import recipes_for
from kinesic.pipeline.parallel import train_all
from kinesic.pipeline.run import without_failures
from kinesic.pipeline.sweep.variants import configured, read_plan, variants_of
from kinesic.pipeline.train import fit_heads, plan_splits
from kinesic.train.examples import open_stores
from kinesic.train.folder import data_digest
from kinesic.train.heads.workload import Workload

# Variants are ranked by the mean of these on the validation recordings.
RANKED_BY = {"segment": ("accuracy", "edit", "f1@10"), "classify": ("accuracy",)}

# A trial's scores, or the reason why it stopped.
TrialResult = dict[str, float] | str


@dataclass(frozen=True)
class Variant:
    """One row: the mean and standard deviation over seeds of `validation`, and of each test score."""

    name: str
    scores: dict[str, tuple[float, float]]
    runs: tuple[Path, ...]


@dataclass(frozen=True)
class Sweep:
    """The variants, best on validation data first, and the table that holds them."""

    variants: tuple[Variant, ...]
    csv: Path
    html: Path
    failures: tuple[object, ...]

    def __str__(self) -> str:
        header, *rows = (row[:5] for row in _readable(self.variants))
        return "\n".join([*text_table(header, rows), f"Table: {self.html}"])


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
    """Train every variant with every seed, and write sweep.csv and sweep.html. Repeated, it resumes.

    Args:
        vary: The values to try for each option or dotted setting.
        one_at_a_time: Change one key at a time, rather than trying every combination.
        plan: `tmmf` or `lstm` for a paper's ablations, or a YAML file of the same form.
        features: Stores to use as they are, for all variants that change no recipe.
        overwrite: Replace files that this command did not write, or that have been changed since.
    """
    folder, described = Path(output).resolve(), read_manifest(manifest, sources=features is None)
    if folder.is_file():
        raise KinesicError(f"{output} is a file. Name a folder with -o.")
    chosen = read_plan(plan, vary or {}, one_at_a_time=one_at_a_time)
    given = Path(features) if features else None
    base = configured(chosen, options, {}, given)
    names = _modalities(given, described, base) if given else list(recipes_for(described, base))
    variants = variants_of(chosen, options, base.train.modalities or names, given)
    seeds = build(tuple[Seed, ...], list(dict.fromkeys(seeds)), "seeds")
    _check(described, variants.values(), seeds, given)
    tables = folder / "sweep.csv", folder / "sweep.html"
    outputs = Outputs("sweep", folder, overwrite=overwrite, reserved=(folder / "runs").is_dir())
    outputs.check(tables, [described.path])

    trials, failures, shelf = list[_Trial](), list[object](), dict[tuple[str, str], Path]()
    for name, config in variants.items():
        stores, usable, modalities = Path(features or "").resolve(), described, config.train.modalities
        if not features or config.modalities != base.modalities:
            try:
                stores = _shelve(folder, recipes_for(described, config), config, shelf)
                extraction = fill_stores(described, stores, config, scheduler=scheduler)
            except KinesicError as error:
                failures.append(f"{name}: {error}")
                continue
            usable, modalities = without_failures(described, extraction), tuple(extraction.stores)
            failures += extraction.failures
        for seeded in (dataclasses.replace(config, seed=seed) for seed in seeds or [config.seed]):
            run = folder / "runs" / safe_name(f"{name[:60]}-{data_digest([seeded])[:8]}".lower())
            trials.append(
                _Trial(name, usable, stores, modalities, run, seeded, head_factory(config.head.name))
            )

    rows, stopped = _ranked(trials, _train(trials, base.device, scheduler))
    failures = list(dict.fromkeys([*failures, *stopped]))
    if not rows:
        raise KinesicError("\n  ".join(["No variant could be trained:", *map(str, failures)]))
    result = Sweep(tuple(rows), *tables, tuple(failures))
    with outputs.writing():
        _write(result, RANKED_BY[described.task or ""])
    return result


def _modalities(features: Path, manifest: Manifest, config: Config) -> list[str]:
    stores = stores_of(features, manifest, config.train.modalities)
    for store in stores.values():
        store.close()
    return list(stores)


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


def _shelve(
    folder: Path, recipes: dict[str, Recipe], config: Config, shelf: dict[tuple[str, str], Path]
) -> Path:
    """Return the features folder for a variant, linking into it the stores that others have already made."""
    home = folder / f"features-{data_digest([config.modalities])[:8]}"
    home.mkdir(parents=True, exist_ok=True)
    for name, recipe in recipes.items():
        # A published store never changes, so two folders can share the file.
        with contextlib.suppress(OSError):
            (home / f"{name}.h5").hardlink_to(shelf.setdefault((name, repr(recipe)), home / f"{name}.h5"))
    return home


@dataclass(frozen=True)
class _Trial:
    name: str
    manifest: Manifest
    features: Path
    modalities: tuple[str, ...] | None
    run: Path
    config: Config
    factory: HeadFactory

    def workload(self) -> Workload:
        with contextlib.ExitStack() as stack:
            stores = open_stores(self.features, self.manifest, self.modalities).values()
            one = Workload.of([*map(stack.enter_context, stores)], self.config.head, self.config.train)
        return one.times(
            len(plan_splits(self.manifest, self.config, self.features)) * self.config.train.members
        )

    def scores(self, device: str, threads: int) -> tuple[Path, TrialResult]:
        """Train, and return the run and how it ended."""
        add_head(self.config.head.name, self.factory)  # A worker knows nothing of a user's own head.
        try:
            fit_heads(
                self.manifest,
                self.features,
                self.run,
                dataclasses.replace(self.config, device=device),
                modalities=self.modalities,
                threads=threads,
            )
        except KinesicError as error:
            return self.run, str(error)
        run = read_run(self.run)
        results, ignore = read_results(self.run, run), self.config.ignore
        validation = score(
            run.task, [each for result in results for each in result.validation], ignore=ignore
        )
        tested = [each for result in results for each in result.outcomes]
        merit = statistics.fmean(validation[name] for name in RANKED_BY[run.task])
        return self.run, {"validation": merit, **(score(run.task, tested, ignore=ignore) if tested else {})}


def _train(trials: Sequence[_Trial], device: str, scheduler: str | None) -> dict[Path, TrialResult]:
    workloads = [Workload(0, 0)]
    for trial in {each.name: each for each in trials}.values():
        with contextlib.suppress(KinesicError):  # It fails by name when it is trained.
            workloads.append(trial.workload())
    return dict(
        train_all([each.scores for each in trials], device, max(workloads, key=Workload.seconds), scheduler)
    )


def _ranked(trials: Sequence[_Trial], endings: Mapping[Path, TrialResult]) -> tuple[list[Variant], list[str]]:
    """Return a row for each variant that was trained, best first, and why any trial stopped."""
    scored: dict[str, dict[Path, dict[str, float]]] = {}
    stopped = []
    for trial in trials:
        if isinstance(ending := endings[trial.run], str):
            stopped.append(f"{trial.name}: {ending}")
        else:
            scored.setdefault(trial.name, {})[trial.run] = ending
    rows = [Variant(name, _summary(list(runs.values())), tuple(runs)) for name, runs in scored.items()]
    return sorted(rows, key=lambda row: -row.scores["validation"][0]), stopped


def _summary(seeds: list[dict[str, float]]) -> dict[str, tuple[float, float]]:
    columns = {name: [scores[name] for scores in seeds] for name in seeds[0]}
    return {
        name: (statistics.fmean(each), statistics.stdev(each) if each[1:] else 0.0)
        for name, each in columns.items()
    }


def _readable(variants: Sequence[Variant]) -> list[list[str]]:
    rows = [
        [
            row.name,
            *(
                f"{mean:.1f} ± {std:.1f}" if row.runs[1:] else f"{mean:.1f}"
                for mean, std in row.scores.values()
            ),
        ]
        for row in variants
    ]
    return [["variant", *variants[0].scores], *rows]


def _write(result: Sweep, ranked_by: Sequence[str]) -> None:
    names = [f"{name}{suffix}" for name in result.variants[0].scores for suffix in ("", "_sd")]
    rows = [
        [
            rank,
            row.name,
            len(row.runs),
            *(round(value, 2) for pair in row.scores.values() for value in pair),
            row.runs[0].name,
        ]
        for rank, row in enumerate(result.variants, 1)
    ]
    write_table(result.csv, ["rank", "variant", "seeds", *names, "run"], rows)
    header, *cells = _readable(result.variants)
    note = (
        f"Ranked on the validation recordings, by {', '.join(ranked_by)}. The other columns are test scores, "
        "in percent, as a mean ± standard deviation over seeds."
    )
    write_page(result.html, "table.html", title=result.html.parent.name, note=note, header=header, rows=cells)

"""Brings a features folder up to date with a manifest, doing only what is missing or changed."""

import contextlib
import dataclasses
import heapq
import itertools
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kinesic.data.fingerprints import content_digests
from kinesic.data.recipe import Recipe
from kinesic.data.signals.layout import Layout, usual_layout
from kinesic.data.signals.probe import fitted_to
from kinesic.data.store import DamagedRowsError, DamagedStoreError, Store
from kinesic.data.types import Manifest, Recording
from kinesic.data.video.frames import bytes_of
from kinesic.errors import Failure, KinesicError
from kinesic.extract.calibration import calibrated, fastest
from kinesic.extract.engine import Engine
from kinesic.extract.jobs import Failed, Job
from kinesic.extract.merge import StoreUpdate, StreamSource, merge
from kinesic.extract.parts import JobResult, write_parts
from kinesic.extract.views import prepare_views, view_of
from kinesic.extract.weights import identified
from kinesic.progress import progress
from kinesic.schema import to_plain

log = logging.getLogger(__name__)

Worker = Callable[[Engine, Sequence[Job], dict[str, Path]], Iterable[JobResult]]


@dataclass(frozen=True)
class Extraction:
    """What `extract` did.

    Attributes:
        stores: The path of each modality's store. Empty for a shard, which writes no store.
        extracted: The number of recordings that were extracted.
        unchanged: The number of recordings that were already up to date.
        failures: The streams that could not be read.
        is_shard: Whether this was one shard, whose results are still to be merged.
    """

    stores: dict[str, Path]
    extracted: int
    unchanged: int
    failures: tuple[Failure, ...]
    is_shard: bool = False

    def __str__(self) -> str:
        failed = len({failure.id for failure in self.failures})
        counts = f"{self.extracted} extracted, {self.unchanged} up to date, {failed} failed"
        lines = [f"Recordings: {counts}.", *(f"  {path}" for path in self.stores.values())]
        unmerged = ["When all shards have finished, repeat the command without --shard to merge them."]
        return "\n".join(lines + unmerged * self.is_shard)


def update_stores(
    manifest: Manifest,
    folder: Path,
    recipes: dict[str, Recipe],
    engine: Engine,
    *,
    overwrite: bool = False,
    shard: tuple[int, int] | None = None,
    worker: Worker = write_parts,
) -> Extraction:
    """Fill `folder/<modality>.h5` for each recipe. A shard leaves its parts for a later call to merge."""
    if folder.is_file():
        raise KinesicError(f"{folder} is a file. Name a folder for the stores, one for each modality.")
    local_engine = engine if worker is write_parts else None
    updates = {
        name: _store_update(folder / f"{name}.h5", recipe, manifest, overwrite, local_engine)
        for name, recipe in recipes.items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    recordings = share_of(manifest.recordings, *shard) if shard else manifest.recordings
    sources = _sources(recordings, {recipe.stream for recipe in recipes.values()}, folder)
    for update in updates.values():
        recipe = update.recipe
        update.wanted = {each.id: each for each in sources if each.column == recipe.stream and each.content}
        if recipe.encoder and recipe.precision == "int8" and not recipe.calibration and update.wanted:
            update.recipe = calibrated(recipe, manifest.recordings, engine, update.parts)
        if shard:
            update.find_damage(whole_store=False)

    jobs = _plan(updates)
    reasons, stores = _work(list(jobs.values()), updates, engine, worker), dict[str, Path]()
    for name, update in () if shard else updates.items():
        try:
            missing = merge(update)
        except DamagedRowsError:
            update.find_damage(whole_store=True)
            jobs |= (more := _plan({name: update}))
            untried = [job for job in more.values() if job.fingerprint not in reasons]
            reasons |= _work(untried, {name: update}, engine, worker)
            missing = merge(update)
        update.sweep_parts()
        reasons = missing | reasons
        stores |= {name: update.path} if update.path.exists() else {}

    failures = []
    for source in sources:
        reason = reasons.get(source.fingerprint) if source.content else "it cannot be read"
        if reason is not None:
            failures.append(Failure(source.id, source.stream.path, reason))
    failed = {failure.id for failure in failures}
    worked = {each.id for each in sources if (each.column, each.fingerprint) in jobs} - failed
    return Extraction(
        stores, len(worked), len(recordings) - len(worked | failed), tuple(failures), bool(shard)
    )


def _sources(recordings: Sequence[Recording], columns: set[str], folder: Path) -> list[StreamSource]:
    cells = [(each.id, *cell) for each in recordings for cell in each.streams.items() if cell[0] in columns]
    contents = content_digests([stream.path for *_, stream in cells], folder)
    return [StreamSource(id, column, stream, contents[stream.path] or "") for id, column, stream in cells]


def _plan(updates: dict[str, StoreUpdate]) -> dict[tuple[str, str], Job]:
    """Return the jobs by column and fingerprint, so that identical sources are decoded once."""
    jobs: dict[tuple[str, str], Job] = {}
    for name, update in updates.items():
        for source in update.survey():
            key = source.column, source.fingerprint
            job = jobs.get(key) or Job(source.id, source.stream, {}, source.fingerprint)
            jobs[key] = dataclasses.replace(job, recipes=job.recipes | {name: update.recipe})
    return jobs


def _work(jobs: list[Job], updates: dict[str, StoreUpdate], engine: Engine, worker: Worker) -> dict[str, str]:
    """Turn jobs into parts, and return by fingerprint why any failed."""
    paths, reasons = {job.fingerprint: job.stream.path for job in jobs}, {}
    # A cluster's workers may share this machine's files, but not its network.
    prepare_views(recipe for job in jobs for recipe in job.recipes.values())
    results = worker(engine, jobs, {name: update.parts for name, update in updates.items()})
    for fingerprint, end in progress(results, "extracting", total=len(jobs)):
        if isinstance(end, Failed):
            reasons[fingerprint] = end.reason
            continue
        for remark in end.remarks:
            log.warning("%s: %s.", paths[fingerprint], remark)
    return reasons


def _store_update(
    path: Path, recipe: Recipe, manifest: Manifest, overwrite: bool, engine: Engine | None
) -> StoreUpdate:
    """Complete a recipe from its weights and the published store, and refuse a store of another recipe.

    Args:
        engine: The one that will do the work, if that is on this machine.
    """
    stored, held, width = None, set[str](), 0
    if path.exists():
        with contextlib.suppress(DamagedStoreError), Store(path) as store:
            stored, held, width = store.recipe, set(store.ids), store.width
    if recipe.is_signal:
        recipe = _with_layout(recipe, manifest, stored, held, width)
        # The columns have changed in the very files that the store was made from, so all of it is stale.
        overwrite |= bool(stored and stored.channels and stored.channels != recipe.channels)
    else:
        # The store records every option, and keeps those that are not given, whatever the defaults become.
        held_options = stored.options if stored and stored.view == recipe.view and not overwrite else {}
        recipe = dataclasses.replace(recipe, options=held_options | recipe.options)
        recipe = dataclasses.replace(recipe, options=to_plain(view_of(recipe).settings_of(recipe)))
        recipe = view_of(recipe).completed(recipe)
    recipe = identified(recipe, None if overwrite else stored)
    if stored and recipe.precision in ("auto", "fastest"):
        kept = dataclasses.replace(recipe, precision=stored.precision)
        if not overwrite or (recipe.precision == "fastest" and not stored.differences(kept)):
            recipe = kept
    if recipe.precision == "fastest":
        recipe = fastest(recipe, path, engine)
    if stored and not stored.differences(recipe):
        recipe = dataclasses.replace(recipe, calibration=stored.calibration)
    update = StoreUpdate(path, recipe, overwrite)
    with update.published():
        return update


def _with_layout(
    recipe: Recipe, manifest: Manifest, stored: Recipe | None, held: set[str], width: int
) -> Recipe:
    """Fill in a signal's channels and keypoints: the store's own, as long as any of its rows are kept."""
    column = recipe.stream
    streams = {each.id: each.streams[column] for each in manifest.recordings if column in each.streams}
    if stored and not (stored.is_signal and recipe.options in ({}, stored.options)):
        stored = None
    if recipe.channels and (not stored or stored.channels in (None, recipe.channels)):  # It is a run's own.
        return recipe
    if (
        stored
        and not held <= streams.keys()
        and (fitted := fitted_to(stored, width, streams.values())) != stored
    ):
        fix = "as this manifest does not list all its recordings. To leave it out, extract into a new folder"
        log.warning("The store of %s keeps a counter or a clock among its channels, %s.", column, fix)
        stored = fitted
    options = stored.options if stored else recipe.options
    # A store of ordinary signals stays one, since its rows may be from before keypoints were told apart.
    asked = (stored.keypoints or "none") if stored else options.get("keypoints")
    # The files that a store holds know its order best.
    layout = usual_layout([stream for id, stream in streams.items() if id in held], asked)
    if stored and stored.channels:
        changed = layout.channels and held <= streams.keys() and set(layout.channels) != set(stored.channels)
        layout = layout if changed else Layout(stored.channels, stored.keypoints)
    elif not layout.channels:
        layout = usual_layout(list(streams.values()), asked)
        layout = Layout(None, stored.keypoints) if stored and stored.keypoints else layout
    return dataclasses.replace(recipe, channels=layout.channels, keypoints=layout.keypoints, options=options)


def share_of(recordings: Sequence[Recording], index: int, count: int) -> tuple[Recording, ...]:
    """Return one of `count` shares of about equal bytes. Every shard works out the same shares."""
    sizes = [1 + sum(bytes_of(stream.path) for stream in each.streams.values()) for each in recordings]
    loads, shares = [(0, share) for share in range(count)], {}
    for size, position in sorted(zip(sizes, itertools.count()), reverse=True):
        load, shares[position] = loads[0]
        heapq.heapreplace(loads, (load + size, shares[position]))
    return tuple(each for position, each in enumerate(recordings) if shares[position] == index)

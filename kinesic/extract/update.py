"""Brings a features folder up to date with a manifest, doing only what is missing or changed."""

import dataclasses
import heapq
import itertools
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kinesic.data.fingerprints import content_digests
from kinesic.data.recipe import Recipe
from kinesic.data.store import DamagedRowsError
from kinesic.data.types import Manifest, Recording
from kinesic.data.video.frames import bytes_of
from kinesic.errors import Failure, KinesicError
from kinesic.extract.calibration import calibrated
from kinesic.extract.engine import Engine
from kinesic.extract.jobs import Failed, Job
from kinesic.extract.merge import StoreUpdate, StreamSource, merge
from kinesic.extract.parts import JobResult, write_parts
from kinesic.extract.recipes import store_update
from kinesic.extract.views import prepare_views
from kinesic.progress import progress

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
        name: store_update(folder / f"{name}.h5", recipe, manifest, overwrite, local_engine)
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
        except DamagedRowsError:  # Extract the damaged recordings again, and merge once more.
            update.find_damage(whole_store=True)
            repairs = _plan({name: update})
            untried = [job for job in repairs.values() if job.fingerprint not in reasons]
            jobs |= repairs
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
        for source in update.missing_sources():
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


def share_of(recordings: Sequence[Recording], index: int, count: int) -> tuple[Recording, ...]:
    """Return one of `count` shares of about equal bytes. Every shard works out the same shares."""
    sizes = [1 + sum(bytes_of(stream.path) for stream in each.streams.values()) for each in recordings]
    loads, shares = [(0, share) for share in range(count)], {}
    for size, position in sorted(zip(sizes, itertools.count()), reverse=True):
        load, shares[position] = loads[0]
        heapq.heapreplace(loads, (load + size, shares[position]))
    return tuple(each for position, each in enumerate(recordings) if shares[position] == index)

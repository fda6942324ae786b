"""Brings a features folder up to date with a manifest, doing only what is missing or changed."""

import contextlib
import dataclasses
import heapq
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kinesic.data.fingerprints import content_digests, fingerprint_of
from kinesic.data.recipe import Recipe
from kinesic.data.signals.reader import usual_channels
from kinesic.data.store import DamagedStoreError, Store
from kinesic.data.types import Manifest, Recording, Stream
from kinesic.data.video.frames import bytes_of
from kinesic.errors import Failure, listing
from kinesic.extract.calibration import calibrated, fastest
from kinesic.extract.engine import Engine
from kinesic.extract.jobs import Failed, Job
from kinesic.extract.merge import StoreUpdate, merge, sweep_parts
from kinesic.extract.parts import JobResult, is_whole, write_parts
from kinesic.extract.weights import identified
from kinesic.progress import progress

log = logging.getLogger(__name__)

Worker = Callable[[Engine, Sequence[Job], dict[str, Path]], Iterable[JobResult]]
# A recording's id and a stream's column.
Cell = tuple[str, str]


@dataclass(frozen=True)
class Extraction:
    """What `extract` did.

    Attributes:
        stores: By modality. A shard publishes none.
        extracted: The number of recordings that needed work and got it.
        unchanged: The number that needed none.
    """

    stores: dict[str, Path]
    extracted: int
    unchanged: int
    failures: tuple[Failure, ...]

    def __str__(self) -> str:
        failed = len({failure.id for failure in self.failures})
        counts = f"{self.extracted} extracted, {self.unchanged} up to date, {failed} failed"
        return "\n".join([f"Recordings: {counts}.", *(f"  {path}" for path in self.stores.values())])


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
    here = engine if worker is write_parts else None
    targets = {
        name: _target(folder / f"{name}.h5", recipe, manifest, overwrite, here)
        for name, recipe in recipes.items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    recordings = share_of(manifest.recordings, *shard) if shard else manifest.recordings
    columns = {recipe.stream for recipe in recipes.values()}
    streams = {
        (recording.id, column): stream
        for recording in recordings
        for column, stream in recording.streams.items()
        if column in columns
    }
    contents = content_digests([stream.path for stream in streams.values()], folder)
    digests = {
        cell: (content := contents[stream.path]) and fingerprint_of(content, stream)
        for cell, stream in streams.items()
    }
    by_fingerprint = {
        digest: contents[streams[cell].path] or "" for cell, digest in digests.items() if digest
    }
    for target in targets.values():
        recipe, target.contents = target.recipe, by_fingerprint
        target.wanted = {id: digest for (id, column), digest in digests.items() if column == recipe.stream}
        if recipe.encoder and recipe.precision == "int8" and not recipe.calibration and target.wanted:
            target.recipe = calibrated(recipe, manifest.recordings, engine, target.parts)

    jobs = _plan(targets, streams, whole_store=not shard)
    reasons = _work(list(jobs.values()), targets, engine, worker)
    stores = {}
    if not shard:
        for target in targets.values():
            if target.outdated:
                reasons = merge(target) | reasons
            sweep_parts(target)
        stores = {name: target.path for name, target in targets.items() if target.path.exists()}

    failures = tuple(
        Failure(id, streams[id, column].path, reasons[digest] if digest else "it cannot be read")
        for (id, column), digest in digests.items()
        if not digest or digest in reasons
    )
    failed = {failure.id for failure in failures}
    worked = {id for (id, column), digest in digests.items() if (column, digest) in jobs} - failed
    return Extraction(stores, len(worked), len(recordings) - len(worked | failed), failures)


def _plan(
    targets: dict[str, StoreUpdate], streams: dict[Cell, Stream], *, whole_store: bool
) -> dict[tuple[str, str], Job]:
    """Return the jobs by column and fingerprint, so that identical sources are decoded once."""
    jobs: dict[tuple[str, str], Job] = {}
    for name, target in targets.items():
        column = target.recipe.stream
        if missing := _survey(target, whole_store=whole_store):
            target.parts.mkdir(parents=True, exist_ok=True)
        for id, digest in missing.items():
            job = jobs.setdefault((column, digest), Job(id, streams[id, column], {}, digest))
            job.recipes[name] = target.recipe
    return jobs


def _work(jobs: list[Job], targets: dict[str, StoreUpdate], engine: Engine, worker: Worker) -> dict[str, str]:
    """Turn jobs into parts, and return by fingerprint why any failed."""
    paths, reasons = {job.fingerprint: job.stream.path for job in jobs}, {}
    endings = worker(engine, jobs, {name: target.parts for name, target in targets.items()})
    for digest, end in progress(endings, "extracting", total=len(jobs)):
        if isinstance(end, Failed):
            reasons[digest] = end.reason
            continue
        for remark in end.remarks:
            log.warning("%s: %s.", paths[digest], remark)
    return reasons


def _target(
    path: Path, recipe: Recipe, manifest: Manifest, overwrite: bool, engine: Engine | None
) -> StoreUpdate:
    """Complete a recipe from its weights and the published store, and refuse a store of another recipe.

    Args:
        engine: The one that will do the work, if that is on this machine.
    """
    stored, held = None, set[str]()
    if path.exists():
        with contextlib.suppress(DamagedStoreError), Store(path) as store:
            stored, held = store.recipe, set(store.ids)
    if recipe.is_signal:
        recipe = dataclasses.replace(recipe, channels=_channels(recipe.stream, manifest, stored, held))
        # The columns have changed in the very files that the store was made from, so all of it is stale.
        overwrite |= bool(stored and stored.channels and stored.channels != recipe.channels)
    recipe = identified(recipe, None if overwrite else stored)
    if stored and recipe.precision in ("auto", "fastest"):
        kept = dataclasses.replace(recipe, precision=stored.precision)
        if not overwrite or (recipe.precision == "fastest" and not stored.differences(kept)):
            recipe = kept
    if recipe.precision == "fastest":
        recipe = fastest(recipe, path, engine)
    if stored and not stored.differences(recipe):
        recipe = dataclasses.replace(recipe, calibration=stored.calibration)
    target = StoreUpdate(path, recipe, overwrite)
    with target.published():
        return target


def _channels(
    column: str, manifest: Manifest, stored: Recipe | None, held: set[str]
) -> tuple[str, ...] | None:
    """Return the names that a signal's store is to have: its own, as long as any of its rows are kept."""
    streams = {each.id: each.streams[column] for each in manifest.recordings if column in each.streams}
    of_held = usual_channels([stream for id, stream in streams.items() if id in held])
    if not (stored and stored.channels):  # The files that a store holds know its order best.
        return of_held or usual_channels(list(streams.values()))
    changed = of_held and held <= streams.keys() and set(of_held) != set(stored.channels)
    return of_held if changed else stored.channels


def _survey(target: StoreUpdate, *, whole_store: bool) -> dict[str, str]:
    """Note what is wrong with the store, and return the wanted recordings that no store or part holds."""
    held: dict[str, str] = {}
    with target.published() as store:
        if store is not None:
            ids = [id for id in store.ids if whole_store or id in target.wanted]
            target.damaged = set(store.damaged(ids))
            held = {id: store.fingerprint(id) for id in ids if id not in target.damaged}
    if target.damaged:
        log.warning(
            "%s is damaged in: %s. Those in this manifest are extracted again, and any others are dropped.",
            target.path,
            listing(sorted(target.damaged)),
        )
    wanted = {id: digest for id, digest in target.wanted.items() if digest}
    target.outdated = bool(target.damaged) or not wanted.items() <= held.items()
    needed, parts = set(wanted.values()) - set(held.values()), target.parts
    for digest in needed & {part.name for part in parts.glob("*")}:
        if is_whole(parts / digest):
            needed.remove(digest)
        else:
            (parts / digest).unlink(missing_ok=True)
    return {id: digest for id, digest in wanted.items() if digest in needed}


def share_of(recordings: Sequence[Recording], index: int, count: int) -> tuple[Recording, ...]:
    """Return one of `count` shares of about equal bytes. Every shard works out the same shares."""

    def size(recording: Recording) -> int:
        return 1 + sum(bytes_of(stream.path) for stream in recording.streams.values())

    loads, ours = [(0, share) for share in range(count)], []
    for weight, position in sorted(
        ((size(each), place) for place, each in enumerate(recordings)), reverse=True
    ):
        load, share = loads[0]
        heapq.heapreplace(loads, (load + weight, share))
        ours += [position] if share == index else []
    return tuple(recordings[position] for position in sorted(ours))

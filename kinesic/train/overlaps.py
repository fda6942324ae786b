"""Finds the recordings that read the same data: copies of a file, and overlapping ranges of one."""

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kinesic.data.fingerprints import content_digests
from kinesic.data.store import Store, store_paths
from kinesic.data.types import SLACK_SECONDS, Recording
from kinesic.errors import KinesicError


@dataclass(frozen=True, slots=True)
class Excerpt:
    """The seconds `[start, end)` of a source, which is named by a digest, or else by its path."""

    source: str
    start: float = 0.0
    end: float = math.inf


def excerpts_of(recordings: Sequence[Recording], features: Path | None = None) -> dict[str, list[Excerpt]]:
    """Return what each recording reads, first stream first.

    Args:
        features: A folder of stores, which know the digests of sources that are absent.
    """
    paths = [stream.path for each in recordings for stream in each.streams.values()]
    digests = content_digests(paths, features if features and features.is_dir() else None)
    absent = not all(digests.values()) or not all(each.streams for each in recordings)
    with contextlib.ExitStack() as stack:
        stores: dict[str, Store] = {}
        for path in store_paths(features).values() if features and absent else ():
            with contextlib.suppress(KinesicError):  # It is refused by name if it is trained on.
                store = stack.enter_context(Store(path))
                stores.setdefault(store.recipe.stream, store)
        found = {each.id: list(_excerpts(each, digests, stores)) for each in recordings}
    # A file that most rows share in a later column, such as one mask for all, does not link them.
    uses = Counter(part for parts in found.values() for part in {*parts[1:]} - {*parts[:1]})
    common = {part for part, count in uses.items() if count > max(2, len(recordings) / 2)}
    return {id: parts[:1] + [part for part in parts[1:] if part not in common] for id, parts in found.items()}


def _excerpts(
    recording: Recording, digests: Mapping[Path, str | None], stores: Mapping[str, Store]
) -> Iterator[Excerpt]:
    id = recording.id
    for column, stream in recording.streams.items():
        store = stores.get(column) if not digests[stream.path] and id in stores.get(column, ()) else None
        content = digests[stream.path] if store is None else store.content(id)
        own = stream.unshifted()
        yield Excerpt(content or str(stream.path), own.start, own.end or math.inf)
        if store is not None and not content:  # Its fingerprint still finds copies with the same range.
            yield Excerpt(store.fingerprint(id))
    for store in () if recording.streams else stores.values():
        if id in store:
            extent = store.extent(id)
            yield Excerpt(store.content(id) or store.fingerprint(id), extent.start, extent.end)


def overlapping(excerpts: Mapping[str, Sequence[Excerpt]]) -> Iterator[tuple[str, str]]:
    """Yield pairs of ids that share data: enough of them to link all that overlap, directly or in a chain."""
    by_source: dict[str, list[tuple[float, float, str]]] = defaultdict(list)
    for id, parts in excerpts.items():
        for part in parts:
            by_source[part.source].append((part.start, part.end, id))
    for ranges in by_source.values():
        reach, holder = -math.inf, ""
        for start, end, id in sorted(ranges):
            if start < reach - SLACK_SECONDS and id != holder:
                yield holder, id
            if end > reach:
                reach, holder = end, id

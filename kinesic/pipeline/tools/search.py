"""Searches stores by example, or proposes the stretches in which someone moves."""

import contextlib
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kinesic.data.formats.annotations import write_annotations
from kinesic.data.formats.writers import check_suffix, write_labels
from kinesic.data.names import safe_name
from kinesic.data.outputs import Outputs
from kinesic.data.store import Store, store_paths
from kinesic.data.tables.numbers import Numbers
from kinesic.data.tables.table import write_table
from kinesic.data.types import SLACK_SECONDS, Segment, Stream
from kinesic.errors import KinesicError, counted, listing, unknown
from kinesic.evaluate.search.descriptors import describe, preference
from kinesic.evaluate.search.matching import Matcher
from kinesic.evaluate.search.steps import Description, Steps, step_rate
from kinesic.evaluate.search.stretches import group, moving_spans

log = logging.getLogger(__name__)

DEFAULT_TOP = 20

Exemplar = tuple[str, float, float]


class Hit(NamedTuple):
    """A stretch of a recording that resembles an example.

    Attributes:
        id: The recording's id.
        start: Where the stretch starts, in seconds.
        end: Where it ends, in seconds.
        score: The similarity. A copy of the example scores 1, and an unrelated movement about 0.
    """

    id: str
    start: float
    end: float
    score: float


@dataclass(frozen=True)
class SearchResult:
    """What `search` found.

    Attributes:
        modalities: The stores that were compared.
        hits: The stretches that resemble the examples, best first.
        proposals: With no example, each recording's stretches of movement, labelled with their groups.
        output: Where the results were written, if anywhere.
    """

    modalities: tuple[str, ...]
    hits: tuple[Hit, ...] = ()
    proposals: dict[str, list[Segment]] = field(default_factory=dict, repr=False)
    output: Path | None = None

    def __str__(self) -> str:
        labels = [each.label for segments in self.proposals.values() for each in segments]
        found = f"{counted(len(labels), 'proposal')} in {counted(len({*labels}), 'group')}"
        lead = f"{found if self.proposals else counted(len(self.hits), 'hit')}, by {listing(self.modalities)}"
        best = [f"{hit.score:5.2f}  {hit.id}@{hit.start:.10g}-{hit.end:.10g}" for hit in self.hits[:5]]
        return "\n  ".join([lead + (f": {self.output}" if self.output else "."), *best])


def search(
    features: str | Path,
    output: str | Path | None = None,
    *,
    like: str | Sequence[str] = (),
    top: int | None = None,
    overwrite: bool = False,
) -> SearchResult:
    """Find stretches of recordings that resemble one or more examples.

    With no example, it proposes the stretches in which someone moves, and groups similar ones. It needs no
    labels and no trained run.

    Args:
        features: A features folder, or one store.
        output: A `.csv` file to write. Proposals can also go to any format that `predict` writes labels in,
            or to a folder that gets a table for each recording. By default nothing is written.
        like: The examples. Give each as `ID` for a whole recording, or as `ID@START-END` in seconds.
        top: How many hits to return, by default 20. With no example, keep only this many of the longest
            proposals.
        overwrite: Replace files that this function did not write, or that have been edited since.

    Returns:
        The hits, or with no example the proposals.

    Raises:
        KinesicError: If there are no stores, or an example is not in them.
    """
    features, path = Path(features), Path(output) if output else None
    texts = [like] if isinstance(like, str) else list(like)
    if top is not None and top < 1:
        raise KinesicError(f"--top is {top}. Give a whole number from 1.")
    if path and texts and path.suffix.lower() != ".csv":
        raise KinesicError(f"{path}: hits are written as a table. Give -o a name that ends in .csv.")
    if path and path.suffix:
        check_suffix(path)
    elif path and path.is_file():
        raise KinesicError(f"{path} is a file. Give -o a folder, or a name with a suffix such as .csv.")
    paths = {features.stem: features} if features.is_file() else store_paths(features)
    if not paths:
        raise KinesicError(
            f"{features} is not a store or a folder of stores. Make one with `kinesic extract`."
        )
    outputs = Outputs("search", path, overwrite=overwrite)
    outputs.check([path] if path and path.suffix else [], paths.values())
    with contextlib.ExitStack() as stack:
        stores = [stack.enter_context(Store(each)) for each in paths.values()]
        examples = [_example(text, stores, features) for text in texts]
        names, steps, description = _described(stores, examples)
        for_player = path and path.suffix.lower() not in ("", ".csv", ".json")
        videos = _shifted_videos(stores) if for_player else {}
    if examples:
        found = Matcher(steps, description).find(
            [steps.between(*each) for each in examples], top or DEFAULT_TOP
        )
        hits = tuple(Hit(*steps.seconds(*span), round(score, 4)) for span, score in found)
        result = SearchResult(names, hits=hits, output=path)
    else:
        result = SearchResult(names, proposals=_proposals(steps, description, top), output=path)
    if path:
        with outputs.writing():
            _write(path, result, videos)
    return result


def _example(text: str, stores: list[Store], features: Path) -> Exemplar:
    """Read `ID` or `ID@START-END`. Text that is itself an id is taken whole, even if it has an @."""
    id, span = text, None
    if "@" in text and not any(text in store for store in stores):
        id, _, span = text.rpartition("@")
    if not (extents := [store.extent(id) for store in stores if id in store]):
        raise unknown(
            f"recording in {features}:", id, dict.fromkeys(id for each in stores for id in each.ids)
        )
    first, last = min(each.start for each in extents), max(each.end for each in extents)
    if span is None:
        return id, first, last
    try:
        start, end = map(Numbers(features, [], ",").seconds, re.split("[-–]", span))
    except ValueError:
        raise KinesicError(f"--like {text}: give a start and an end in seconds, as in {id}@1.5-3.") from None
    if end <= start:
        raise KinesicError(f"--like {text} does not end after it starts.")
    # A step's worth of rounding past the end is no fault, but frames or milliseconds for seconds are.
    if end <= first or start >= last or start < first - 1 or end > last + 1:
        raise KinesicError(f"--like {text} is outside {id}. Give seconds from {first:.10g} to {last:.10g}.")
    return id, max(start, first), min(end, last)


def _described(stores: list[Store], examples: list[Exemplar]) -> tuple[tuple[str, ...], Steps, Description]:
    """Describe the stores of the most useful kind in which every example shows something."""
    usable = [store for store in stores if all(id in store for id, _, _ in examples)]
    for rank in sorted({preference(store.recipe) for store in usable}):
        chosen = [store for store in usable if preference(store.recipe) == rank]
        steps = Steps(chosen, step_rate(chosen, [end - start for _, start, end in examples]))
        description = describe(chosen, steps)
        spans = [slice(*steps.between(*each)) for each in examples]
        if all(description.values[span][description.present[span]].any() for span in spans):
            names = tuple(store.path.stem for store in chosen)
            shown = {steps.ids[owner] for owner in np.unique(steps.owners[description.present]).tolist()}
            if others := sorted({id for store in stores for id in store.ids} - shown):
                fix = "To search them, name another store in place of the folder"
                log.warning(
                    "Left out, as %s has nothing of them: %s. %s.", listing(names), listing(others), fix
                )
            for (id, _, _), span in zip(examples, spans, strict=True):
                if not description.active[span].any():
                    log.warning(
                        "Little moves in the example from %s, as far as %s shows.", id, listing(names)
                    )
            return names, steps, description
    raise KinesicError(
        f"No store in {stores[0].path.parent} shows something in every one of the examples "
        f"({listing(f'{id}@{start:.10g}-{end:.10g}' for id, start, end in examples)}). Mark stretches in "
        "which someone moves, in recordings that share a stream."
    )


def _proposals(steps: Steps, description: Description, top: int | None) -> dict[str, list[Segment]]:
    spans = moving_spans(steps, description)
    spans = spans[np.sort(np.argsort(-np.diff(spans)[:, 0], kind="stable")[:top])]
    proposals: dict[str, list[Segment]] = {id: [] for id in steps.ids}
    for span, number in zip(spans.tolist(), group(description, spans), strict=True):
        id, start, end = steps.seconds(*span)
        proposals[id].append(Segment(start, end, f"group{number + 1:02}"))
    return proposals


def _shifted_videos(stores: list[Store]) -> dict[str, Stream]:
    """Return a stand-in for each video that starts before or after its recording, where the stores agree.

    Players go by the video's own clock. A store keeps neither its path nor its offset, so the stand-in is
    named by the id, and the offset comes from the first row. That row shows it only if no `start` cuts it.
    """
    offsets = defaultdict[str, list[float]](list)
    for store in (each for each in stores if not each.recipe.is_signal):
        for id in store.ids:
            time, frame, rate = float(store.times(id)[0]), int(store.frames(id)[0]), store.extent(id).rate
            offsets[id].append(round(time - frame / rate, 3) if frame == 0 or time < 1 / rate else np.nan)
    agreed = {id: own[0] for id, own in offsets.items() if np.ptp(own) <= 2 * SLACK_SECONDS}
    return {id: Stream(Path(id), offset=offset) for id, offset in agreed.items() if offset}


def _write(path: Path, result: SearchResult, videos: dict[str, Stream]) -> None:
    if not result.proposals:
        write_table(path, Hit._fields, result.hits)
    elif path.suffix:
        write_labels(path, result.proposals, videos)
    else:
        uses = Counter(id.casefold() for id in result.proposals)
        for id, segments in result.proposals.items():
            is_plain = uses[id.casefold()] == 1 and safe_name(id.lower()) == id.lower()
            write_annotations(path / f"{id if is_plain else safe_name(id)}.csv", segments)

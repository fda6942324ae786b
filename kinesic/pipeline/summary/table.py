"""Groups a manifest's recordings, and writes a row for each group, tier and class."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kinesic.data.formats.annotations import read_predictions
from kinesic.data.manifest.columns import manifest_table
from kinesic.data.manifest.reader import is_manifest_table, read_manifest
from kinesic.data.names import class_faults
from kinesic.data.outputs import Outputs
from kinesic.data.store import Store, open_stores
from kinesic.data.tables.table import MAX_ROWS, column_name, write_table
from kinesic.data.tiers import joined
from kinesic.data.types import BACKGROUND, UNLABELLED, Manifest, Segment, by_tier
from kinesic.data.video.frames import natural_key
from kinesic.errors import Failure, KinesicError, counted, listing, raise_faults, unknown
from kinesic.evaluate.external import check_seconds, source_exists
from kinesic.evaluate.text_table import text_table
from kinesic.evaluate.tiers import check_tiers
from kinesic.guesses import report_guess
from kinesic.pipeline.summary.lengths import find_timeline
from kinesic.pipeline.summary.tally import Tally
from kinesic.progress import progress

MEASURES = (
    *("count", "seconds", "mean_seconds", "per_minute", "predicted_share"),
    *("recordings", "observed_seconds", "annotated_seconds"),
)
PRINTED_ROWS = 40

# By the cells of a group, and by tier.
Tallies = dict[tuple[tuple[str, ...], str], Tally]


@dataclass(frozen=True)
class Summary:
    """The table that `summary` wrote. Print it for the first rows.

    Attributes:
        path: The path of the table.
        rows: A dictionary for each row, with None for an empty cell. `pandas.DataFrame(rows)` accepts them.
        notes: Sentences that say what was left out or assumed.
        failures: The recordings that could not be measured, and were left out.
    """

    path: Path
    rows: list[dict[str, Any]] = field(repr=False)
    notes: tuple[str, ...] = ()
    failures: tuple[Failure, ...] = ()

    def __str__(self) -> str:
        rows = [list(row.values())[:-3] for row in self.rows[:PRINTED_ROWS]]
        lines = text_table(list(self.rows[0])[:-3], rows, decimals=2) if rows else []
        return "\n".join([*lines, *self.notes, f"Wrote {counted(len(self.rows), 'row')} to {self.path}"])


def summary(
    manifest: str | Path,
    output: str | Path,
    *,
    predictions: str | Path | None = None,
    by: str | Sequence[str] = (),
    features: str | Path | None = None,
    overwrite: bool = False,
) -> Summary:
    """Write a table of each class's count, duration and rate, for each group of recordings and each tier.

    Args:
        manifest: The manifest, whose annotations or labels are counted.
        output: The table to write, a `.csv` file.
        predictions: A table from `predict`. It fills in the rows that have no labels, and the `?` time of the
            others.
        by: The manifest's columns to group by, as a list or separated by commas. By default all recordings
            form one group.
        features: A features folder, which supplies the recordings' lengths if the videos are absent.
        overwrite: Replace a file that this function did not write, or that has been edited since.

    Returns:
        The table's rows and its path.

    Raises:
        KinesicError: If a column of `by` is unknown, or there are no labels or predictions to count.
    """
    path, source = Path(output), Path(predictions) if predictions else None
    if path.suffix.lower() != ".csv":
        raise KinesicError(f"{path}: the summary is a .csv file. Give one, such as -o summary.csv.")
    described = read_manifest(manifest, sources=False)
    outputs = Outputs("summary", path, overwrite=overwrite)
    inputs = described.path, source, *(each.annotations for each in described.recordings)
    outputs.check([path], filter(None, inputs))
    columns = _columns(described, by.split(",") if isinstance(by, str) else by)
    predicted, notes = _predictions(described, source) if source else ({}, [])
    with contextlib.ExitStack() as stack:
        stores = _stores(stack, described, features, source)
        tallies, failures = _tallies(described, columns, predicted, stores, notes)
    if not tallies:
        raise_faults(f"No recording of {described.path} could be measured", list(map(str, failures)))
        raise KinesicError(f"{described.path} has no labels. Annotate it, or give --predictions CSV.")
    tiered = any(tier for _, tier in tallies)
    names = [f"note_{name}" if name in MEASURES else name for name in columns]
    header = [*names, *["tier"] * tiered, "label", *MEASURES]
    rows = list(_rows(tallies, tiered))
    with outputs.writing():
        write_table(path, header, rows)
    return Summary(path, [dict(zip(header, row, strict=True)) for row in rows], tuple(notes), tuple(failures))


def _columns(manifest: Manifest, by: Sequence[str]) -> dict[str, list[str]]:
    """Return each recording's cell in the columns to group by. Tiers and labels are always told apart."""
    columns = {}
    if is_manifest_table(manifest.path):
        table = manifest_table(manifest.path)
        columns = {name: table.column(name) for name in table.header}
    columns["id"] = [each.id for each in manifest.recordings]
    if any(splits := [str(each.split or "") for each in manifest.recordings]):
        columns["split"] = splits
    names = [name for name in map(column_name, by) if name not in ("", "tier", "label")]
    for name in set(names) - columns.keys():
        raise unknown(f"column in {manifest.path}:", name, columns)
    return {name: columns[name] for name in names}


def _predictions(manifest: Manifest, path: Path) -> tuple[dict[str, list[Segment]], list[str]]:
    """Read the predictions of the manifest's recordings, and note any others."""
    read, ids = read_predictions(path), {each.id for each in manifest.recordings}
    extra = [id for id in read if id not in ids]
    lacking = any(not each.labelled and each.id not in read for each in manifest.recordings)
    if extra and (lacking or len(extra) == len(read)):
        raise KinesicError(
            f"{path} does not fit {manifest.path}, which has no {listing(extra, limit=5)}. Its ids are "
            f"{listing(sorted(ids), limit=3)}. Predict from this manifest, or correct the ids."
        )
    found = {id: segments for id, segments in read.items() if id in ids}
    places = {each.label: each.where for each in manifest.recordings if each.label}
    places |= {
        part.label: str(each.annotations) for each in manifest.recordings for part in each.segments or ()
    }
    others = {each.label: str(path) for segments in found.values() for each in segments}
    raise_faults(f"{path} does not fit {manifest.path}", class_faults(others | places))
    if places and found:
        check_tiers(path, {each.tier for own in found.values() for each in own}, manifest.tiers)
        if len(manifest.tiers) < 2:  # The only predicted tier takes the name of the only annotated one.
            found = {id: [*joined({"".join(manifest.tiers): own})] for id, own in found.items()}
    return found, [f"Left out, as the manifest lacks them: {listing(extra, limit=5)}."] if extra else []


def _stores(
    stack: contextlib.ExitStack, manifest: Manifest, features: str | Path | None, predictions: Path | None
) -> list[Store]:
    """Open the named stores or, if sources are absent, a folder `features` beside one of the tables."""
    if features:
        return list(stack.enter_context(open_stores(Path(features), manifest)).values())
    if not any(source_exists(each.first_stream) for each in manifest.recordings):
        for folder in (table.parent / "features" for table in (predictions, manifest.path) if table):
            with contextlib.suppress(KinesicError):
                stores = stack.enter_context(open_stores(folder, manifest))
                report_guess(
                    folder, "with the sources absent, the recordings' lengths come from these stores"
                )
                return list(stores.values())
    return []


def _tallies(
    manifest: Manifest,
    columns: Mapping[str, list[str]],
    predictions: Mapping[str, list[Segment]],
    stores: Sequence[Store],
    notes: list[str],
) -> tuple[Tallies, list[Failure]]:
    """Add each recording to its group, and say in `notes` which are unobserved or of unknown length."""
    predicted_tiers = {each.tier for segments in predictions.values() for each in segments}
    tiers = manifest.tiers or sorted(predicted_tiers) or [""]
    tallies: Tallies = defaultdict(Tally)
    failures, unobserved, endless = [], [], []
    for index, recording in enumerate(progress(manifest.recordings, "measuring recordings")):
        id, predicted = recording.id, predictions.get(recording.id, [])
        if not recording.labelled and not predicted:
            unobserved.append(id)
            continue
        try:
            timeline = find_timeline(manifest, recording, predicted, stores)
            extent, truth = timeline.extent, timeline.truth(recording)
            check_seconds(recording, extent, predicted)
        except KinesicError as error:
            failures.append(Failure(id, recording.first_stream.path, str(error)))
            continue
        group = tuple(cells[index] for cells in columns.values())
        annotated, guessed, seen = by_tier(truth), by_tier(predicted), False
        for tier in tiers:
            own = annotated.get(tier, []) if recording.segments is not None else truth
            filling = guessed.get(tier, []) if predicted and tier in predicted_tiers else None
            seen |= tallies[group, tier].add(own, filling, extent)
        if not seen:
            unobserved.append(id)
        elif extent.end == math.inf:
            endless.append(id)
    if unobserved:
        notes.append(f"Left out, with neither labels nor predictions: {listing(unobserved, limit=5)}.")
    if endless:
        notes.append(
            f"The length of {listing(endless, limit=3)} is unknown, so the cells that need it are empty. "
            "Give --features, the sources, or an end column."
        )
    return {key: tally for key, tally in tallies.items() if tally.recordings}, failures


def _rows(tallies: Tallies, tiered: bool) -> Iterator[list[Any]]:
    """Yield a row for each class of a tier in every group, even in one that never shows it."""
    found: dict[str, set[str]] = defaultdict(set)
    for (_, tier), tally in tallies.items():
        found[tier] |= tally.counts.keys() - {BACKGROUND, UNLABELLED}
    classes = {tier: sorted(names, key=_natural) for tier, names in found.items()}
    if (size := sum(len(classes[tier]) for _, tier in tallies)) > MAX_ROWS:
        raise KinesicError(
            f"The table would have {size:,} rows, over the limit of {MAX_ROWS:,}. Shorten --by."
        )
    for group, tier in sorted(tallies, key=lambda key: [_natural(name) for name in (*key[0], key[1])]):
        tally = tallies[group, tier]
        for label in classes[tier]:
            count, seconds = tally.counts[label], tally.seconds.get(label, 0.0)
            mean, share = (seconds / count, tally.predicted[label] / count) if count else (math.nan,) * 2
            rate = 60 * count / tally.observed if tally.observed < math.inf else math.nan
            numbers = count, seconds, mean, rate, share, tally.recordings, tally.observed, tally.annotated
            yield [
                *group,
                *[tier] * tiered,
                label,
                *(round(n, 6) if math.isfinite(n) else None for n in numbers),
            ]


def _natural(name: str) -> tuple[object, str]:
    return natural_key(name), name

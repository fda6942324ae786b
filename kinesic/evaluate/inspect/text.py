"""Lays out the summary of an inspection as tables and problems, for the terminal and the page alike."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from kinesic.data.recipe import Recipe
from kinesic.errors import counted, listing
from kinesic.evaluate.metrics import TITLES
from kinesic.evaluate.text_table import text_table
from kinesic.schema import to_plain

MAX_LINES = 40


class Section(NamedTuple):
    """A titled table. Either part may be empty."""

    title: str
    note: str
    header: list[str]
    rows: list[list[Any]]


def tables(summary: dict[str, Any]) -> Iterator[Section]:
    """Yield the tables of whatever `summary` has: a run, a manifest, stores."""
    if "folds" in summary.get("run", {}):
        yield from _run_tables(summary["run"])
    if "manifest" in summary:
        yield from _manifest_tables(summary["manifest"])
    if stores := summary.get("stores"):
        yield from _store_tables(stores)
    if covered := summary.get("coverage"):
        header = ["current", "stale", "missing", "unchecked", "no_stream", "extra"]
        rows = [[name, of["current"], *(len(of[key]) for key in header[1:])] for name, of in covered.items()]
        note = "Unchecked: stored, but the source cannot be read. Extra: stored, but not in the manifest."
        yield Section("Coverage", note, ["store", *(key.replace("_", " ") for key in header)], rows)
    if probes := summary.get("probes"):
        note = "The accuracy of ridge regression on sampled rows, cross-validated without test recordings."
        if not all(probes.values()):
            note += " It needs a manifest with two classes or more, in two such recordings or more."
        header = ["store", "accuracy", "always the commonest class", "points", "held apart"]
        rows = [[name, *probe.values()] for name, probe in probes.items() if probe]
        yield Section("Linear probe", note, header, rows)


def _run_tables(run: dict[str, Any]) -> Iterator[Section]:
    model = "A temporal head" if run["kind"] == "head" else "A network over frames"
    note = f"{model}, to {run['task']} {counted(len(run['classes']), 'class')}: {listing(run['classes'])}."
    rows = [[name, each["width"], _recipe(each["recipe"])] for name, each in run["modalities"].items()]
    yield Section("Model", note, ["modality", "width", "recipe"], rows)
    rows = [
        [str(number), of["train"], of["val"], of["test"], "finished" if of["finished"] else "unfinished"]
        for number, of in enumerate(run["folds"])
    ]
    yield Section("Folds", "", ["fold", "train", "val", "test", "training"], rows)
    if scores := run["scores"]:
        yield Section("Scores", "", [TITLES.get(name, name) for name in scores], [list(scores.values())])


def _manifest_tables(manifest: dict[str, Any]) -> Iterator[Section]:
    parts = [counted(manifest["recordings"], "recording")]
    parts += [f"{manifest['labelled']:,} labelled to {manifest['task']}" if manifest["task"] else "no labels"]
    parts += [counted(len(manifest["subjects"]), "subject")] if manifest["subjects"] else []
    parts += [f"{size:,} {split}" for split, size in manifest["splits"].items()]
    streams = manifest["streams"]
    rows = [[name, of["kind"], of["recordings"], len(of["absent"])] for name, of in streams.items()]
    yield Section("Manifest", f"{', '.join(parts)}.", ["stream", "kind", "recordings", "files absent"], rows)
    if classes := manifest["classes"]:
        keys = ["recordings"] if manifest["task"] == "classify" else ["recordings", "segments", "seconds"]
        unit = keys[-1]
        total = sum(of[unit] for of in classes.values()) or 1
        rows = [[name, *(of[key] for key in keys), 100 * of[unit] / total] for name, of in classes.items()]
        rows.sort(key=lambda row: -row[-1])
        note = "Time after the last annotation counts only if a store of the first stream gives the length."
        yield Section("Classes", note if unit == "seconds" else "", ["class", *keys, f"% of {unit}"], rows)


def _store_tables(stores: dict[str, Any]) -> Iterator[Section]:
    keys = ["recordings", "rows", "width", "dtype", "seconds", "rows_per_second"]
    sizes, checks = [], []
    for name, of in stores.items():
        rates = "–".join(dict.fromkeys(f"{rate:.4g}" for rate in of["source_rates"]))
        sizes.append([name, *map(of.get, keys), rates, of["bytes"] / 1e6])
        checksums = "not read" if of["damaged"] is None else "wrong" if of["damaged"] else "right"
        non_finite = sum(of["non_finite"].values())
        checks.append([name, of["rows_checked"], non_finite, len(of["dead_channels"]), checksums])
    header = ["store", "recordings", "rows", "width", "type", "seconds", "rows/s", "source rate", "MB"]
    yield Section("Stores", "", header, sizes)
    recipes = [[name, _recipe(of["recipe"])] for name, of in stores.items()]
    yield Section("Recipes", "", ["store", "recipe"], recipes)
    note = "A dead channel has one value in all the rows checked."
    if sampled := [name for name, of in stores.items() if of["rows_checked"] < of["rows"]]:
        note += f" Only a sample was read of {listing(sampled)}; --verify reads every row."
    if absent := [f"{of['absent_rows']:,} in {name}" for name, of in stores.items() if of["absent_rows"]]:
        note += f" Absent rows, where the extractor found nothing: {listing(absent)}."
    header = ["store", "rows checked", "non-finite", "dead channels", "checksums"]
    yield Section("Values", note, header, checks)


def _recipe(recipe: dict[str, Any]) -> str:
    """List a recipe's main settings, and any other that differs from its default."""
    always = ("stream", "view") if recipe["view"] == "signal" else ("stream", "fps", "view", "pooling")
    usual = to_plain(Recipe())
    shown = {key: value for key, value in recipe.items() if key in always or value != usual.get(key)}
    words = {
        "weights": f"weights {recipe['weights']!s:.12}",
        "trained_on": "fine-tuned",
        "calibration": "int8",
    }
    return ", ".join(words.get(key, f"{key} {value}") for key, value in shown.items())


def problems(summary: dict[str, Any]) -> Iterator[str]:
    """Yield a sentence for each thing that is wrong, with its fix."""
    yield from summary["unreadable"]
    if not summary.get("run", {}).get("finished", True):
        yield "This run is unfinished. Repeat the command that started it, and it will resume."
    for name, stream in summary.get("manifest", {}).get("streams", {}).items():
        if stream["absent"]:
            yield f"The {name} file is absent for {listing(stream['absent'])}."
    for name, store in summary.get("stores", {}).items():
        states = summary.get("coverage", {}).get(name, {})
        if ids := store["damaged"]:
            fix = "Rebuild it with `kinesic extract --overwrite`."
            yield f"The store {name} fails the checksum of {listing(ids)}. {fix}"
        if ids := store["non_finite"]:
            yield f"The store {name} has non-finite values in {listing(ids)}. Check the sources."
        if ids := states.get("stale"):
            yield f"The store {name} is stale for {listing(ids)}. Update it with `kinesic extract`."
        if ids := states.get("missing"):
            yield f"The store {name} is missing {listing(ids)}. Update it with `kinesic extract`."


def as_text(table: Section) -> str:
    """Set a table in columns, numbers flush right."""
    lines = [table.note] if table.note else []
    lines += text_table(table.header, table.rows[:MAX_LINES]) if table.rows else []
    if len(table.rows) > MAX_LINES:
        lines.append(f"and {len(table.rows) - MAX_LINES:,} more, which --json lists")
    return "\n  ".join([table.title, *lines])

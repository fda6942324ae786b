"""Words the facts of an inspection as tables and problems, for the terminal and the page alike."""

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


def tables(facts: dict[str, Any]) -> Iterator[Section]:
    """Yield the tables of whatever `facts` has: a run, a manifest, stores."""
    if "run" in facts:
        yield from _run_tables(facts["run"])
    if "manifest" in facts:
        yield from _manifest_tables(facts["manifest"])
    if stores := facts.get("stores"):
        yield from _store_tables(stores)
    if covered := facts.get("coverage"):
        header = ["current", "stale", "missing", "unchecked", "no_stream", "extra"]
        rows = [[name, of["current"], *(len(of[key]) for key in header[1:])] for name, of in covered.items()]
        note = "Unchecked: stored, but the source cannot be read. Extra: stored, but not in the manifest."
        yield Section("Coverage", note, ["store", *(key.replace("_", " ") for key in header)], rows)
    if probes := facts.get("probes"):
        note = "The accuracy of ridge regression on sampled rows, cross-validated without test recordings."
        if not all(probes.values()):
            note += " It needs a manifest with two classes or more, in two such recordings or more."
        header = ["store", "accuracy", "always the commonest class", "points", "held apart"]
        yield Section(
            "Linear probe", note, header, [[name, *of.values()] for name, of in probes.items() if of]
        )


def _run_tables(run: dict[str, Any]) -> Iterator[Section]:
    if "folds" not in run:
        return
    model = "A temporal head" if run["kind"] == "head" else "A network over frames"
    note = f"{model}, to {run['task']} {counted(len(run['classes']), 'class')}: {listing(run['classes'])}."
    rows = [[name, each["width"], _recipe(each["recipe"])] for name, each in run["modalities"].items()]
    yield Section("Model", note, ["modality", "width", "recipe"], rows)
    rows = [
        [
            str(number),
            fold["train"],
            fold["val"],
            fold["test"],
            "finished" if fold["finished"] else "unfinished",
        ]
        for number, fold in enumerate(run["folds"])
    ]
    yield Section("Folds", "", ["fold", "train", "val", "test", "training"], rows)
    if scores := run["scores"]:
        yield Section("Scores", "", [TITLES.get(name, name) for name in scores], [list(scores.values())])


def _manifest_tables(manifest: dict[str, Any]) -> Iterator[Section]:
    parts = [counted(manifest["recordings"], "recording")]
    parts += [f"{manifest['labelled']:,} labelled to {manifest['task']}" if manifest["task"] else "no labels"]
    parts += [counted(len(manifest["subjects"]), "subject")] if manifest["subjects"] else []
    parts += [f"{size:,} {split}" for split, size in manifest["splits"].items()]
    rows = [
        [name, of["kind"], of["recordings"], len(of["absent"])] for name, of in manifest["streams"].items()
    ]
    yield Section("Manifest", f"{', '.join(parts)}.", ["stream", "kind", "recordings", "files absent"], rows)
    if classes := manifest["classes"]:
        keys = ["recordings"] if manifest["task"] == "classify" else ["recordings", "segments", "seconds"]
        total = sum(of[keys[-1]] for of in classes.values()) or 1
        rows = [
            [name, *(of[key] for key in keys), 100 * of[keys[-1]] / total] for name, of in classes.items()
        ]
        note = "Time after the last annotation counts only if a store of the first stream gives the length."
        yield Section(
            "Classes",
            note if "seconds" in keys else "",
            ["class", *keys, f"% of {keys[-1]}"],
            sorted(rows, key=lambda row: -row[-1]),
        )


def _store_tables(stores: dict[str, Any]) -> Iterator[Section]:
    columns = {"recordings": "recordings", "rows": "rows", "width": "width", "dtype": "type"}
    columns |= {"seconds": "seconds", "rows_per_second": "rows/s"}
    rows = [
        [
            name,
            *(store[key] for key in columns),
            "–".join(dict.fromkeys(f"{rate:.4g}" for rate in store["source_rates"])),
            store["bytes"] / 1e6,
        ]
        for name, store in stores.items()
    ]
    yield Section("Stores", "", ["store", *columns.values(), "source rate", "MB"], rows)
    yield Section(
        "Recipes", "", ["store", "recipe"], [[name, _recipe(of["recipe"])] for name, of in stores.items()]
    )
    rows = []
    for name, of in stores.items():
        sums = "not read" if of["damaged"] is None else "wrong" if of["damaged"] else "right"
        rows.append(
            [name, of["rows_checked"], sum(of["non_finite"].values()), len(of["dead_channels"]), sums]
        )
    note = "A dead channel has one value in all the rows checked."
    if sampled := [name for name, of in stores.items() if of["rows_checked"] < of["rows"]]:
        note += f" Only a sample was read of {listing(sampled)}; --verify reads every row."
    yield Section("Values", note, ["store", "rows checked", "non-finite", "dead channels", "checksums"], rows)


def _recipe(recipe: dict[str, Any]) -> str:
    """Spell the settings that say most, and any other that is not at its default."""
    always = ("stream", "view") if recipe["view"] == "signal" else ("stream", "fps", "view", "pooling")
    usual = to_plain(Recipe())
    shown = {key: value for key, value in recipe.items() if key in always or value != usual.get(key)}
    words = {
        "weights": f"weights {recipe['weights']!s:.12}",
        "trained_on": "fine-tuned",
        "calibration": "int8",
    }
    return ", ".join(words.get(key, f"{key} {value}") for key, value in shown.items())


def problems(facts: dict[str, Any]) -> Iterator[str]:
    """Yield a sentence for each thing that is wrong, with its fix."""
    yield from facts["unreadable"]
    if not facts.get("run", {}).get("finished", True):
        yield "This run is unfinished. Repeat the command that started it, and it will resume."
    for name, stream in facts.get("manifest", {}).get("streams", {}).items():
        if stream["absent"]:
            yield f"The {name} file is absent for {listing(stream['absent'])}."
    for name, store in facts.get("stores", {}).items():
        states = facts.get("coverage", {}).get(name, {})
        rebuild, update = (
            "Rebuild it with `kinesic extract --overwrite`.",
            "Update it with `kinesic extract`.",
        )
        for ids, fault, fix in (
            (store["damaged"], "fails the checksum of", rebuild),
            (store["non_finite"], "has non-finite values in", "Check the sources."),
            (states.get("stale"), "is stale for", update),
            (states.get("missing"), "is missing", update),
        ):
            if ids:
                yield f"The store {name} {fault} {listing(ids)}. {fix}"


def as_text(table: Section) -> str:
    """Set a table in columns, numbers flush right."""
    lines = [table.note] if table.note else []
    lines += text_table(table.header, table.rows[:MAX_LINES]) if table.rows else []
    if len(table.rows) > MAX_LINES:
        lines.append(f"and {len(table.rows) - MAX_LINES:,} more, which --json lists")
    return "\n  ".join([table.title, *lines])

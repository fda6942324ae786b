"""Explains a store, a features folder, a manifest or a run."""

import contextlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kinesic.data.manifest.reader import read_manifest
from kinesic.data.outputs import Outputs
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.store import DamagedStoreError, Store, store_paths
from kinesic.data.tiers import overlaid
from kinesic.data.types import Recording
from kinesic.errors import KinesicError
from kinesic.evaluate.inspect.probe import draw_sample, linear_probe
from kinesic.evaluate.inspect.summary import (
    coverage,
    in_seconds,
    manifest_summary,
    run_summary,
    store_summary,
)
from kinesic.evaluate.inspect.text import as_text, problems, tables
from kinesic.evaluate.pages import write_page


@dataclass(frozen=True)
class Inspection:
    """What `inspect` found. Print it for a few tables.

    Attributes:
        kind: `store`, `features`, `manifest` or `run`.
        facts: Everything that was found, as `kinesic inspect --json` prints it.
        html: The path of the page, if one was asked for.
    """

    kind: str
    facts: dict[str, Any] = field(repr=False)
    html: Path | None

    @property
    def failed(self) -> bool:
        """Whether something could not be read, or fails its checksum."""
        stores = self.facts["stores"].values()
        return bool(self.facts["unreadable"]) or any(store["damaged"] for store in stores)

    def __str__(self) -> str:
        parts = [f"{self.facts['path']}: {_lead(self.facts)}", *map(as_text, tables(self.facts))]
        if self.facts["problems"]:
            parts.append("\n  ".join(["Problems", *self.facts["problems"]]))
        return "\n\n".join([*parts, *([f"Page: {self.html}"] if self.html else [])])


def inspect(
    path: str | Path,
    *,
    manifest: str | Path | None = None,
    features: str | Path | None = None,
    html: str | Path | None = None,
    verify: bool = False,
    overwrite: bool = False,
) -> Inspection:
    """Summarise a store, a features folder, a manifest or a run, and list any problems with it.

    Args:
        path: A store, a features folder, a manifest, class folders or a run folder.
        manifest: With stores, the manifest that gives their labels. The result then also shows which
            recordings are stale or missing.
        features: With a manifest or a run, the features folder. The default for a run is its own.
        html: A page to write, with heat maps, PCA plots and a linear probe.
        verify: Read every row and test the checksums. Otherwise a large store is only sampled.
        overwrite: Replace a file that this function did not write, or that has been edited since.

    Returns:
        The facts that were found.

    Raises:
        KinesicError: If `path` is none of those things, or is a store that cannot be opened.
    """
    path, page = Path(path), Path(html) if html else None
    kind = _kind(path)
    if (manifest and kind == "manifest") or (features and kind in ("store", "features")):
        option = "--manifest" if kind == "manifest" else "--features"
        raise KinesicError(f"{path} stands for {option}. Give only one.")
    if page and page.suffix.lower() not in (".html", ".htm"):
        raise KinesicError(f"--html names the page to write, so it must end in .html, and {page} does not.")
    outputs = Outputs("inspect", page, overwrite=overwrite)
    outputs.check([page] if page else [])
    folder = Path(features) if features else {"features": path, "run": path / "features"}.get(kind)
    paths = store_paths(folder) if folder else {}
    if kind == "store":
        paths = {path.stem: path}
    if features and not paths:
        raise KinesicError(f"{features} is not a folder of stores. Make one with `kinesic extract`.")
    summary: dict[str, Any] = {"path": str(path), "kind": kind, "unreadable": []}
    held_out: set[str] = set()
    if kind == "run":
        run = RunDir(path).started()
        summary["run"] = run_summary(path, run) if run else {"finished": False}
        held_out = set(run.splits[0].test) if run and len(run.splits) == 1 else set()
    with contextlib.ExitStack() as stack:
        stores = {}
        for name, file in paths.items():
            try:
                stores[name] = stack.enter_context(Store(file))
            except DamagedStoreError as error:
                if kind == "store":
                    raise
                summary["unreadable"].append(str(error))
        summary["stores"] = {name: store_summary(store, verify=verify) for name, store in stores.items()}
        recordings: list[Recording] = []
        if source := (path if kind == "manifest" else manifest):
            listed = read_manifest(source, sources=False)
            recordings = [in_seconds(each, stores, summary["unreadable"]) for each in listed.recordings]
            summary["manifest"] = manifest_summary(listed, recordings)
            summary["coverage"] = {name: coverage(store, listed) for name, store in stores.items()}
        summary["problems"] = list(problems(summary))
        if page:
            recordings = [replace(r, split="test") if r.id in held_out else r for r in recordings]
            recordings = [replace(r, segments=r.segments and overlaid(r.segments)) for r in recordings]
            with outputs.writing():
                _write_html(page, summary, stores, recordings)
    return Inspection(kind, summary, page)


def _kind(path: Path) -> str:
    if not path.exists():
        raise KinesicError(f"There is no {path}. Give a store, a features folder, a manifest or a run.")
    if path.is_file():
        return "store" if path.suffix.lower() in (".h5", ".hdf5") else "manifest"
    if RunDir(path).exists:
        return "run"
    if store_paths(path):
        return "features"
    if (path / ".parts").is_dir():
        raise KinesicError(f"{path} has no store yet. Finish it with `kinesic extract`, without --shard.")
    # A run has only these until its training starts.
    names = {entry.name for entry in path.iterdir() if not entry.name.startswith(".")}
    return "run" if names and names <= {"config.yaml", "features"} else "manifest"


def _lead(summary: dict[str, Any]) -> str:
    if summary["kind"] == "run":
        return "a run" if summary["run"]["finished"] else "an unfinished run"
    return {"store": "a store", "features": "a features folder", "manifest": "a manifest"}[summary["kind"]]


def _write_html(
    page: Path, summary: dict[str, Any], stores: dict[str, Store], listed: list[Recording]
) -> None:
    """Write the page, and add its probes to `summary`."""
    from kinesic.evaluate.inspect.plots import store_plots  # It imports matplotlib, which is slow.

    plots, summary["probes"] = {}, {}
    for name, store in stores.items():
        recordings = [each for each in listed if each.id in store] or [Recording(id, {}) for id in store.ids]
        sample = draw_sample(store, recordings)
        plots[name] = store_plots(store, recordings, sample)
        summary["probes"][name] = linear_probe(sample)
    heading = {"title": Path(summary["path"]).resolve().name, "lead": f"{_lead(summary).capitalize()}."}
    write_page(page, "inspect.html", **heading, summary=summary, tables=tables(summary), plots=plots)

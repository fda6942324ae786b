"""The `export` command."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kinesic.data.dataframe import write_parquet
from kinesic.data.files import atomic_write, write_text
from kinesic.data.formats import mstcn
from kinesic.data.formats.writers import write_labels
from kinesic.data.kinds import is_store
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.outputs import Outputs
from kinesic.data.recipe import Recipe
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.store import Store, open_stores, store_paths
from kinesic.data.types import Manifest
from kinesic.errors import KinesicError, command, listing, require, unknown
from kinesic.schema import FORMAT_VERSION, to_plain

if TYPE_CHECKING:
    from kinesic.train.heads.model import ModelConfig

SUFFIXES = {"onnx": ".onnx", "elan": ".eaf", "boris": ".boris", "parquet": ".parquet"}


@dataclass(frozen=True)
class Export:
    """What `export` wrote.

    Attributes:
        files: The files that were written, or the folder for `mstcn`.
        difference: For ONNX, the largest difference between its probabilities and PyTorch's in the check.
    """

    files: tuple[Path, ...]
    difference: float | None = None

    def __str__(self) -> str:
        check = "" if self.difference is None else f" It agrees with torch to within {self.difference:.1g}."
        return f"Wrote {listing(self.files, limit=5)}.{check}"


def export(
    source: str | Path,
    output: str | Path | None = None,
    *,
    format: str | None = None,
    fold: int | None = None,
    manifest: str | Path | None = None,
    overwrite: bool = False,
) -> Export:
    """Write a run's head as ONNX, its predictions for ELAN or BORIS, or features for Parquet or MS-TCN.

    Args:
        source: A run folder. To export features, it can also be a features folder or one store.
        output: The file to write, or the folder for `mstcn`. The default is `model.onnx`, `predictions.eaf`
            or `predictions.boris` in the run folder. `parquet` and `mstcn` have no default.
        format: `onnx`, `elan`, `boris`, `parquet` or `mstcn`. By default the suffix of `output` decides, and
            with no `output` it is `onnx`.
        fold: For `onnx`, the fold whose model to write, counted from 0. The default is the model that
            `predict` uses for new recordings.
        manifest: Supplies labels, subjects and splits. `mstcn` needs it, and `parquet` can use it.
        overwrite: Replace files that this function did not write, or that have been edited since.

    Returns:
        The files that were written.

    Raises:
        KinesicError: If the source does not suit the format, or the format's optional package is missing.
    """
    source, path = Path(source), Path(output) if output else None
    ending = path.suffix.lower() if path else ""
    format = format or _format_for(source, path)
    if format not in (*SUFFIXES, "mstcn"):
        raise unknown("format", format, [*SUFFIXES, "mstcn"])
    if (fold is not None and format != "onnx") or (manifest and format not in ("mstcn", "parquet")):
        raise KinesicError("--fold goes with --format onnx, and --manifest with --format mstcn or parquet.")
    if format == "mstcn":
        return _features(source, path, manifest, Outputs("export", path, overwrite=overwrite))
    if path and (ending != SUFFIXES[format] or path.is_dir()):
        raise KinesicError(f"{path}: for {format}, -o must name a file that ends in {SUFFIXES[format]}.")
    outputs = Outputs("export", path, overwrite=overwrite, reserved=format == "onnx" and not path)
    if format == "parquet":
        return _parquet(source, path, manifest, outputs)
    if format == "onnx":
        return _onnx(source, path or source / "model.onnx", fold, outputs)
    return _predictions(source, path or source / f"predictions{SUFFIXES[format]}", outputs)


def _format_for(source: Path, path: Path | None) -> str:
    """Go by the output's suffix. Where that names no format, list those that suit the source."""
    is_run = RunDir(source).exists
    for name, suffix in SUFFIXES.items():
        if path and path.suffix.lower() == suffix:
            return name
    if not path and (is_run or not (is_store(source) or store_paths(source))):
        return "onnx"
    features = "-o FILE.parquet, or --format mstcn -o DIR"
    ways = f"Features are written with {features}. For CSV, use kinesic.to_dataframe(STORE).to_csv(FILE)."
    if is_run:
        ways = (
            "A run's head is written as .onnx, its predictions as .eaf or .boris, and its features with "
            f"{features}. {source / 'predictions.csv'} has its predictions as a table."
        )
    raise KinesicError(f"{path}: its suffix names no format to export. {ways}" if path else ways)


def _onnx(folder: Path, path: Path, fold: int | None, outputs: Outputs) -> Export:
    require("onnx", extra="onnx", purpose="Export to ONNX")
    from kinesic.pipeline.inference.predictor import Predictor

    predictor = Predictor(folder, device="cpu")
    heads, folds = predictor.heads, range(len(predictor.run.splits))
    if fold is not None and fold not in folds:
        raise unknown("fold", fold, folds)
    models = [heads.models[number] for number in (predictor.folds_for() if fold is None else [fold])]
    if any(model.alignment != models[0].alignment for model in models):
        way = command("export", folder, "--fold", 0)
        raise KinesicError(f"The folds of {folder} step at different rates. Choose one, as in: {way}")
    from kinesic.train.heads.onnx import write_onnx

    card = path.with_name(f"{path.name}.json")
    with outputs.writing(), atomic_write(path) as temp:
        difference = write_onnx(temp, models)
        description = _card(heads.recipes(fold or 0), models[0].config)
        write_text(card, json.dumps(description, ensure_ascii=False, indent=1) + "\n")
    return Export((path, card), difference)


def _card(recipes: dict[str, Recipe], config: "ModelConfig") -> dict[str, Any]:
    """Describe what the graph takes and gives."""
    alignment = config.alignment
    inputs = {
        f"features_{name}": {
            "width": width,
            "step": "mean and standard deviation" if name in alignment.with_std else "mean",
            "recipe": to_plain(recipes[name]),
        }
        | ({"min_confidence": alignment.min_confidence} if name in alignment.keypoints else {})
        for name, width in zip(alignment.widths, alignment.inputs, strict=True)
    }
    return {
        "format_version": FORMAT_VERSION,
        "task": config.task,
        "classes": config.classes,
        "steps_per_second": None if alignment.by_rows else alignment.rate,
        "most_steps": None if config.head.causal else config.window,
        "causal": config.head.causal,
        "inputs": inputs,
    }


def _predictions(folder: Path, path: Path, outputs: Outputs) -> Export:
    outcomes = [outcome for result in RunDir(folder).results() for outcome in result.outcomes]
    if not outcomes:
        way = command("predict", folder, "MANIFEST", "-o", path)
        raise KinesicError(f"{folder} has no test recordings. To label others, run: {way}")
    media = {each.id: video for each in outcomes if (video := each.video(folder))}
    with outputs.writing():
        return Export(tuple(write_labels(path, {each.id: each.predicted for each in outcomes}, media)))


def _parquet(source: Path, path: Path | None, manifest: str | Path | None, outputs: Outputs) -> Export:
    """Write a file for each store, since modalities differ in their times."""
    if not path:
        raise KinesicError(
            f"Name the file to write, as in: {command('export', source, '-o', 'rows.parquet')}"
        )
    require("pyarrow", extra="tables", purpose="Export to Parquet")
    described = read_manifest(manifest, sources=False) if manifest else None
    with _stores(source, described) as stores:
        files = {name: path if len(stores) == 1 else path.with_stem(f"{path.stem}.{name}") for name in stores}
        outputs.check(files.values())
        with outputs.writing():
            for name, store in stores.items():
                write_parquet(files[name], store, described, list(stores.values()))
    return Export(tuple(files.values()))


@contextlib.contextmanager
def _stores(source: Path, manifest: Manifest | None) -> Iterator[dict[str, Store]]:
    """Open a store, or those of a features folder or of a run."""
    if source.is_file() or source.suffix == ".h5":
        with Store(source) as store:
            yield {source.stem: store}
        return
    home = source / "features" if RunDir(source).exists else source
    with open_stores(home, manifest or Manifest(Path("MANIFEST"), (), {}, None)) as stores:
        yield stores


def _features(source: Path, folder: Path | None, manifest: str | Path | None, outputs: Outputs) -> Export:
    if not (folder and manifest):
        way = command("export", source, "--format", "mstcn", "--manifest", "MANIFEST", "-o", "DIR")
        raise KinesicError(f"MS-TCN's layout needs labels and a folder: {way}")
    described = read_manifest(manifest, sources=False)
    with _stores(source, described) as stores, outputs.writing():
        return Export((mstcn.write(folder, [stores[name] for name in sorted(stores)], described),))

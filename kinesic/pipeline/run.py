"""The `run` command: extract, train and evaluate."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from kinesic.data.manifest.reader import read_manifest
from kinesic.data.runs.records import Split
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.types import Manifest
from kinesic.errors import Failure, KinesicError, raise_faults
from kinesic.extract.update import Extraction
from kinesic.pipeline.config import Options, resolve
from kinesic.pipeline.evaluate import Evaluation, evaluate
from kinesic.pipeline.extract import fill_stores
from kinesic.pipeline.splits import plan_splits
from kinesic.pipeline.train import Training, fit_heads
from kinesic.schema import to_plain

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunResult:
    """What `run` did.

    Attributes:
        extraction: The result of extracting features.
        training: The result of training.
        evaluation: The scores, or None if no recording was held out for testing.
        failures: The streams that could not be read.
        metrics: A shortcut to `evaluation.metrics`. Empty if there is no evaluation.
    """

    extraction: Extraction
    training: Training
    evaluation: Evaluation | None

    @property
    def failures(self) -> tuple[Failure, ...]:
        return self.extraction.failures

    @property
    def metrics(self) -> dict[str, Any]:
        return self.evaluation.metrics if self.evaluation else {}

    def __str__(self) -> str:
        return str(self.evaluation or f"No recording is held out, so none is scored. {self.training}")


def run(
    manifest: str | Path,
    output: str | Path,
    *,
    features: str | Path | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
    **options: Unpack[Options],
) -> RunResult:
    """Extract features, train a model and score it, in one call.

    A repeated call does only the work that is missing or has changed.

    Args:
        manifest: A manifest or class folders.
        output: The run folder, for the model, its scores and the report.
        features: The features folder. The default is `features` in the run folder.
        overwrite: Replace a run and stores that were made with other settings.
        scheduler: The address of a Dask scheduler, whose workers must see the same files.
        **options: Settings such as `config`, `encoder`, `head` and `folds`. See `Options`.

    Returns:
        The results of the three stages. A stream that cannot be read is listed in `failures`, and is treated
        as missing.

    Raises:
        KinesicError: If the manifest or a setting is invalid, the split would leak test data into training,
            or `output` holds a run with other settings.
    """
    run_dir = RunDir(output)
    stores = Path(features or run_dir.path / "features")
    config = resolve(options, stores, None if overwrite else run_dir.path)
    if config.finetune.model and (backbone := options.get("encoder")):
        config = replace(config, finetune=replace(config.finetune, encoder=str(backbone)))
    described = read_manifest(manifest)
    splits = plan_splits(described, config, stores, run_dir)
    run_dir.check_free()
    if not overwrite:
        run_dir.check_settings(to_plain(config))
    flags: dict[str, Any] = {"overwrite": overwrite, "scheduler": scheduler}

    def fit(extraction: Extraction, stores: Path, run_dir: RunDir, splits: tuple[Split, ...]) -> Training:
        log.info("%s", extraction)
        usable, names = without_failures(described, extraction), tuple(extraction.stores)
        try:
            return fit_heads(usable, stores, run_dir, config, modalities=names, splits=splits, **flags)
        except KinesicError as error:
            raise_faults(f"{error}\nBefore that, these failed", [str(each) for each in extraction.failures])
            raise

    if config.finetune.model:
        from kinesic.pipeline.finetune.per_fold import train_per_fold

        extraction, training = train_per_fold(described, stores, run_dir, config, splits, fit, **flags)
    else:
        extraction = fill_stores(described, stores, config, **flags)
        training = fit(extraction, stores, run_dir, splits)
    tested = any(split.test for split in training.splits)
    return RunResult(extraction, training, evaluate(output, overwrite=overwrite) if tested else None)


def without_failures(manifest: Manifest, extraction: Extraction) -> Manifest:
    """Return a manifest in which the streams that failed are missing."""
    failed, recordings = {(failure.id, failure.path) for failure in extraction.failures}, []
    for each in manifest.recordings:
        streams = {name: s for name, s in each.streams.items() if (each.id, s.path) not in failed}
        if each.unit == "frames" and list(streams)[:1] != list(each.streams)[:1]:
            log.warning("Left out, since its labels count the frames of a stream that failed: %s.", each.id)
        else:
            recordings.append(replace(each, streams=streams))
    return replace(manifest, recordings=tuple(recordings))

"""The `run` command: extract, train and evaluate."""

import dataclasses
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from kinesic.data.manifest.reader import read_manifest
from kinesic.data.runs.records import Split
from kinesic.data.schema import to_plain
from kinesic.data.types import Manifest
from kinesic.errors import Failure, KinesicError, raise_faults
from kinesic.extract.update import Extraction
from kinesic.pipeline.config import Options, resolve
from kinesic.pipeline.evaluate import Evaluation, evaluate
from kinesic.pipeline.extract import fill_stores
from kinesic.pipeline.train import Training, fit_heads, plan_splits
from kinesic.train.folder import check_free, check_settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunResult:
    """What `run` did. There is no evaluation if no recording was held out for testing."""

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
    """Go from a manifest or class folders to a trained model and a scored report in `output`.

    Repeated, it does only what is missing or changed. A stream that cannot be read is listed in the
    result's `failures`, and is treated as missing.

    Args:
        features: The folder of stores. By default, `output/features`.
        overwrite: Replace a run, and stores, that were made with other settings.
        scheduler: The address of a Dask scheduler whose workers see the same files.
    """
    folder = Path(output)
    config = resolve(options, stores := Path(features or folder / "features"))
    if config.finetune.model and (backbone := options.get("encoder")):
        config = dataclasses.replace(
            config, finetune=dataclasses.replace(config.finetune, encoder=str(backbone))
        )
    described = read_manifest(manifest)
    splits = plan_splits(described, config, stores, folder)
    check_free(folder)
    if not overwrite:
        check_settings(folder, to_plain(config))

    def train_head(extraction: Extraction, stores: Path, folder: Path, splits: tuple[Split, ...]) -> Training:
        log.info("%s", extraction)
        try:
            return fit_heads(
                without_failures(described, extraction),
                stores,
                folder,
                config,
                modalities=tuple(extraction.stores),
                splits=splits,
                overwrite=overwrite,
                scheduler=scheduler,
            )
        except KinesicError as error:
            raise_faults(f"{error}\nBefore that, these failed", [str(each) for each in extraction.failures])
            raise

    if config.finetune.model:
        from kinesic.pipeline.finetune.per_fold import train_tuned

        extraction, training = train_tuned(
            described, stores, folder, config, splits, train_head, overwrite=overwrite, scheduler=scheduler
        )
    else:
        extraction = fill_stores(described, stores, config, overwrite=overwrite, scheduler=scheduler)
        training = train_head(extraction, stores, folder, splits)
    tested = any(split.test for split in training.splits)
    return RunResult(extraction, training, evaluate(folder, overwrite=overwrite) if tested else None)


def without_failures(manifest: Manifest, extraction: Extraction) -> Manifest:
    """Return a manifest in which the streams that failed are missing."""
    failed, recordings = {(failure.id, failure.path) for failure in extraction.failures}, []
    for each in manifest.recordings:
        streams = {name: s for name, s in each.streams.items() if (each.id, s.path) not in failed}
        if each.unit == "frames" and list(streams)[:1] != list(each.streams)[:1]:
            log.warning("Left out, since its labels count the frames of a stream that failed: %s.", each.id)
        else:
            recordings.append(dataclasses.replace(each, streams=streams))
    return dataclasses.replace(manifest, recordings=tuple(recordings))

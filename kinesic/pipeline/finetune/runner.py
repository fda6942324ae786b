"""The `finetune` command."""

import contextlib
import dataclasses
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from kinesic.data.manifest.reader import read_manifest
from kinesic.data.runs.records import read_results, read_run
from kinesic.errors import Failure, KinesicError, command
from kinesic.pipeline.config import Config, Options, resolve
from kinesic.pipeline.evaluate import Evaluation, evaluate
from kinesic.pipeline.finetune.plan import FRAME_CACHE, Syllabus
from kinesic.pipeline.finetune.tuner import tune
from kinesic.train.distributed import assembled
from kinesic.train.folder import sole_writer

# The options that mean finetune's own keys here.
OWN_OPTIONS = ("encoder", "epochs", "fps", "precision")


@dataclass(frozen=True)
class Finetuning:
    """What `finetune` made. There is no evaluation if no recording was held out for testing."""

    folder: Path
    evaluation: Evaluation | None
    failures: tuple[Failure, ...]

    @property
    def metrics(self) -> dict[str, Any]:
        return self.evaluation.metrics if self.evaluation else {}

    def __str__(self) -> str:
        use = command("extract", "MANIFEST", "-o", "DIR", "--encoder", self.folder)
        return f"{self.evaluation or 'No recording is held out, so none is scored.'}\nAs an encoder: {use}"


def finetune(
    manifest: str | Path,
    output: str | Path,
    *,
    model: str | None = None,
    overwrite: bool = False,
    **options: Unpack[Options],
) -> Finetuning:
    """Train a network on pixels. `output` becomes an encoder for `extract` and, if it classifies, a run.

    Repeated after an interruption, it resumes. Under `torchrun`, the processes train together. A recording
    that cannot be read is listed in the result's `failures`, and the rest are used.

    Args:
        model: `mktb`, `pix2pix`, or a backbone to train on single frames.
        overwrite: Replace a run that `output` already holds.
    """
    config, folder = finetune_config(model, options), Path(output)
    syllabus = Syllabus.plan(read_manifest(manifest), config, run=folder)
    with assembled(config.device) as team, contextlib.ExitStack() as stack:
        team.lead(lambda: stack.enter_context(sole_writer(folder)))
        failures = tune(syllabus, folder, folder / FRAME_CACHE, team, overwrite=overwrite)
        team.lead(lambda: shutil.rmtree(folder / FRAME_CACHE, ignore_errors=True))
        return Finetuning(folder, team.lead(lambda: _evaluate(folder, overwrite)), failures)


def finetune_config(model: str | None, options: Options) -> Config:
    """Resolve the options, with `encoder`, `epochs`, `fps` and `precision` as finetune's own."""
    rest: Any = dict(options)
    own = {"model": model, **{name: rest.pop(name, None) for name in OWN_OPTIONS}}
    given = {f"finetune.{name}": value for name, value in own.items() if value is not None}
    config = resolve({**rest, "set": given | dict(rest.get("set") or {})})
    if not config.finetune.model:
        raise KinesicError("Say what to train: --model resnet50 (or any backbone), mktb or pix2pix.")
    return dataclasses.replace(config, finetune=config.finetune.completed())


def _evaluate(folder: Path, overwrite: bool) -> Evaluation | None:
    results = read_results(folder, read_run(folder))
    return (
        evaluate(folder, overwrite=overwrite)
        if any(result.outcomes or result.scores for result in results)
        else None
    )

"""The `finetune` command."""

import contextlib
import dataclasses
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from kinesic.data.manifest.reader import read_manifest
from kinesic.data.runs.run_dir import RunDir
from kinesic.errors import Failure, KinesicError, command
from kinesic.pipeline.config import Config, Options, resolve
from kinesic.pipeline.evaluate import Evaluation, evaluate
from kinesic.pipeline.finetune.classification import ClipTask, FrameTask
from kinesic.pipeline.finetune.masks import MaskTask
from kinesic.pipeline.finetune.task import FRAME_CACHE, FinetuneTask
from kinesic.train.distributed import init_process_group
from kinesic.train.pixels.settings import FinetuneSettings

# By the value of `finetune.model`. Any other value names the backbone of a `FrameTask`.
TASKS: dict[str | None, type[FinetuneTask]] = {"mktb": ClipTask, "pix2pix": MaskTask}
# The options that mean finetune's own keys here.
OWN_OPTIONS = ("encoder", "epochs", "fps", "precision")


@dataclass(frozen=True)
class Finetuning:
    """What `finetune` made.

    Attributes:
        folder: The folder that holds the network.
        evaluation: The scores, or None if no recording was held out for testing.
        failures: The streams that could not be read.
        metrics: A shortcut to `evaluation.metrics`. Empty if there is no evaluation.
    """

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
    """Train an image network on a manifest's frames, to use as an encoder or as a classifier.

    If it is interrupted, the same call resumes it. Under `torchrun`, the processes train together.

    Args:
        manifest: A manifest or class folders.
        output: The folder to write. Give it as `encoder` to `extract` or `run`. If the network classifies,
            the folder is also a run for `evaluate` and `predict`.
        model: `mktb`, `pix2pix`, or a backbone such as `resnet50` to train on single frames.
        overwrite: Replace a run that is already in `output`.
        **options: Settings such as `config`, `epochs`, `folds` and `encoder`, which here names the backbone.
            See `Options`.

    Returns:
        The folder and its scores. A recording that cannot be read is listed in `failures`, and the rest are
        used.

    Raises:
        KinesicError: If the manifest does not suit the model, or `output` holds a run with other settings.
    """
    run_dir = RunDir(output)
    config, cache = (
        finetune_config(model, options, None if overwrite else run_dir.path),
        run_dir.path / FRAME_CACHE,
    )
    task = task_of(config.finetune)(read_manifest(manifest), config, run_dir)

    def finish() -> Evaluation | None:
        shutil.rmtree(cache, ignore_errors=True)
        tested = any(result.outcomes or result.scores for result in run_dir.results())
        return evaluate(output, overwrite=overwrite) if tested else None

    with init_process_group(config.device) as group, contextlib.ExitStack() as stack:
        group.on_rank_zero(lambda: stack.enter_context(run_dir.lock()))
        failures = task.train(cache, group, overwrite=overwrite)
        return Finetuning(run_dir.path, group.on_rank_zero(finish), failures)


def finetune_config(model: str | None, options: Options, output: Path | None = None) -> Config:
    """Resolve the options, with `encoder`, `epochs`, `fps` and `precision` as finetune's own."""
    rest: Any = dict(options)
    own = {"model": model, **{name: rest.pop(name, None) for name in OWN_OPTIONS}}
    given = {f"finetune.{name}": value for name, value in own.items() if value is not None}
    config = resolve({**rest, "set": given | dict(rest.get("set") or {})}, output=output)
    if not config.finetune.model:
        raise KinesicError("Say what to train: --model resnet50 (or any backbone), mktb or pix2pix.")
    return dataclasses.replace(config, finetune=completed(config.finetune))


def task_of(settings: FinetuneSettings) -> type[FinetuneTask]:
    """Return the task that the settings ask for."""
    return TASKS.get(settings.model, FrameTask)


def completed(settings: FinetuneSettings) -> FinetuneSettings:
    """Fill in what the task's defaults decide."""
    backbone = None if settings.model in TASKS else settings.model
    defaults: dict[str, Any] = {"encoder": backbone} | task_of(settings).defaults
    return dataclasses.replace(
        settings, **{k: v for k, v in defaults.items() if getattr(settings, k) is None}
    )

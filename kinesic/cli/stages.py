"""The commands that extract, train and score."""

import os
from pathlib import Path
from typing import Any

import click

import kinesic
from kinesic.cli.options import COMMON, EXTRACTING, PATH, TRAINING, finish, output, parse_settings, shared


@click.command()
@click.argument("manifest", type=PATH)
@output("RUN", "The folder for the model and its report.")
@click.option("--features", type=PATH, metavar="DIR", help="The folder of stores. By default, RUN/features.")
@shared(*COMMON, *EXTRACTING, "modalities", *TRAINING, "overwrite", "scheduler")
def run(**arguments: Any) -> None:
    """Extract, train and evaluate.

    MANIFEST is a table of recordings, or a folder with a folder of clips for each class.
    """
    finish(kinesic.run(**arguments))


@click.command()
@click.argument("inputs", metavar="MANIFEST_OR_VIDEOS...", nargs=-1, required=True, type=PATH)
@output("DIR", "The folder of stores.")
@click.option("--shard", metavar="I/N", help="Do share I, from 0, of N. A plain extract then merges them.")
@shared(*COMMON, *EXTRACTING, "modalities", "overwrite", "scheduler")
def extract(**arguments: Any) -> None:
    """Fill one HDF5 store per modality, doing only what is missing or changed."""
    finish(kinesic.extract(**arguments))


@click.command()
@click.argument("manifest", type=PATH)
@click.option("--features", required=True, type=PATH, metavar="DIR", help="The folder of stores.")
@output("RUN", "The folder for the model.")
@shared(*COMMON, "modalities", *TRAINING, "overwrite", "scheduler")
def train(**arguments: Any) -> None:
    """Fit a temporal head on stores. Needs no videos."""
    finish(kinesic.train(**arguments))


@click.command()
@click.argument("target", metavar="RUN_OR_MANIFEST", type=PATH)
@click.argument("second", metavar="[SECOND_CODER]", required=False, type=PATH)
@click.option(
    "--predictions",
    type=PATH,
    metavar="CSV",
    help="Any tool's predictions, to score against a manifest.",
)
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="DIR",
    help="Where to write. By default, into the run.",
)
@click.option(
    "--ignore",
    multiple=True,
    metavar="CLASS",
    help="A class that is no gesture; repeatable, or '' for none. By default, the run's, or background.",
)
@shared("replace")
def evaluate(ignore: tuple[str, ...], second: Path | None, **arguments: Any) -> None:
    """Score a run, or any tool's predictions, and write a report.

    To compare two coders, give two files of annotations, two ELAN files or two manifests.
    """
    if second and arguments["predictions"]:
        raise click.UsageError("Give a second coder's file or --predictions, and not both.")
    arguments["predictions"] = second or arguments["predictions"]
    names = [name for name in ignore if name] if ignore else None
    click.echo(kinesic.evaluate(ignore=names, **arguments))


def _lists(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    """Read `key=a,b` pairs. A key that is given twice has the values of both."""
    lists: dict[str, list[Any]] = {}
    for pair in pairs:
        listed = f"{pair.replace('=', '=[', 1)}]" if "=" in pair else pair
        for key, values in parse_settings(context, option, (listed,)).items():
            lists.setdefault(key, []).extend(values)
    return lists


def _seeds(_context: click.Context, _option: click.Parameter, text: str) -> list[int]:
    seeds = [seed.strip() for seed in text.split(",") if seed]
    if not all(map(str.isdecimal, seeds)):
        raise click.BadParameter(f"{text!r} must be whole numbers, as in 0,1,2")
    return [int(seed) for seed in dict.fromkeys(seeds)]


@click.command()
@click.argument("manifest", type=PATH)
@output("DIR", "The folder for the table and the runs.")
@click.option(
    "--vary",
    multiple=True,
    metavar="KEY=A,B",
    callback=_lists,
    help="Values to try, as in head=tmmf,lstm or modalities=each,video+depth; repeatable.",
)
@click.option("--one-at-a-time", is_flag=True, help="Change one key at a time, not every combination.")
@click.option("--plan", metavar="NAME_OR_FILE", help="A paper's ablations (tmmf, lstm), or your own in YAML.")
@click.option("--seeds", default="", metavar="0,1,2", callback=_seeds, help="Train each variant with each.")
@click.option("--features", type=PATH, metavar="DIR", help="Stores to use as they are.")
@shared(*COMMON, *EXTRACTING, "modalities", *TRAINING, "replace", "scheduler")
def sweep(**arguments: Any) -> None:
    """Compare settings, heads, encoders or modalities in one table."""
    finish(kinesic.sweep(**arguments))


@click.command()
@click.argument("run", type=PATH)
@click.argument("manifest", type=PATH)
@click.option("--features", type=PATH, metavar="DIR", help="The run's stores. By default, RUN/features.")
@click.option("-o", "--output", type=PATH, metavar="FILE", help="The page. By default, RUN/explain.html.")
@click.option("--seeds", default="0,1", metavar="0,1,2", callback=_seeds, help="Train each model with each.")
@shared("device", "replace")
def explain(**arguments: Any) -> None:
    """Show whether more labels would help, what each modality adds, and where the encoder looks."""
    finish(kinesic.explain(**arguments))


@click.command()
@click.argument("manifest", type=PATH)
@click.option("--model", metavar="NAME", help="resnet50 (or any backbone), mktb or pix2pix.")
@output("DIR", "The folder for the encoder and its report.")
@click.option("--encoder", metavar="NAME", help="The backbone: a timm name, weights file or finetune folder.")
@click.option("--fps", metavar="N|native", help="Frames per second to learn from.")
@click.option("--precision", type=click.Choice(["auto", "fp32", "bf16", "fp16"]), help="The number format.")
@shared(*COMMON, "folds", "epochs", "overwrite")
def finetune(**arguments: Any) -> None:
    """Train a network on pixels, to use as an encoder or by itself.

    For pix2pix, MANIFEST has image and mask columns. For several GPUs, start it with
    torchrun --nproc-per-node N -m kinesic finetune.
    """
    result = kinesic.finetune(**arguments)
    if os.environ.get("RANK", "0") == "0":
        finish(result)


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=PATH)
@output("DIR", "The folder for the scores and the report.")
@shared("replace")
def fuse(**arguments: Any) -> None:
    """Score the mean of several runs' probabilities for each clip."""
    finish(kinesic.fuse(**arguments))

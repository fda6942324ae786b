"""The commands that extract, train and score."""

import os
from pathlib import Path
from typing import Any

import click

import kinesic
from kinesic.cli.help import command
from kinesic.cli.options import COMMON, EXTRACTING, PATH, TRAINING, finish, output, parse_settings, shared


@command("kinesic run study.csv -o runs/first", "kinesic run study.csv -o runs/folds --folds subject")
@click.argument("manifest", type=PATH)
@output("RUN", "The folder for the model and its report.")
@click.option(
    "--features", type=PATH, metavar="DIR", help="The folder of features. By default, RUN/features."
)
@shared(*COMMON, *EXTRACTING, "modalities", *TRAINING, "overwrite", "scheduler")
def run(**arguments: Any) -> None:
    """Extract features, train a model and score it, in one go.

    MANIFEST is a table with a row for each recording, or a folder with a folder of clips for each class.
    The scores are printed, and RUN/report.html shows the mistakes.
    """
    finish(kinesic.run(**arguments))


@command("kinesic extract study.csv -o features", "kinesic extract study.csv -o features --shard 0/8")
@click.argument("inputs", metavar="MANIFEST_OR_VIDEOS...", nargs=-1, required=True, type=PATH)
@output("DIR", "The folder of features.")
@click.option(
    "--shard",
    metavar="I/N",
    help="Extract only part I of N, counted from 0. Run again without --shard to merge the parts.",
)
@shared(*COMMON, *EXTRACTING, "modalities", "overwrite", "scheduler")
def extract(**arguments: Any) -> None:
    """Turn videos and signals into features, for training or search.

    It writes one HDF5 file, called a store, for each modality. Recordings that are already in the stores
    and have not changed are skipped.
    """
    finish(kinesic.extract(**arguments))


@command("kinesic train study.csv --features features -o runs/first")
@click.argument("manifest", type=PATH)
@click.option("--features", required=True, type=PATH, metavar="DIR", help="The folder of features.")
@output("RUN", "The folder for the model.")
@shared(*COMMON, "modalities", *TRAINING, "overwrite", "scheduler")
def train(**arguments: Any) -> None:
    """Train a model on extracted features. It needs no videos."""
    finish(kinesic.train(**arguments))


@command(
    "kinesic evaluate runs/first",
    "kinesic evaluate study.csv --predictions predictions.csv -o scores",
    "kinesic evaluate ann.eaf bo.eaf -o agreement",
)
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


@command("kinesic sweep study.csv -o runs/heads --vary head=tmmf,lstm --seeds 0,1")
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


@command("kinesic explain runs/first study.csv")
@click.argument("run", type=PATH)
@click.argument("manifest", type=PATH)
@click.option("--features", type=PATH, metavar="DIR", help="The run's features. By default, RUN/features.")
@click.option("-o", "--output", type=PATH, metavar="FILE", help="The page. By default, RUN/explain.html.")
@click.option("--seeds", default="0,1", metavar="0,1,2", callback=_seeds, help="Train each model with each.")
@shared("device", "replace")
def explain(**arguments: Any) -> None:
    """Show whether more labels would help, and what each modality adds.

    It trains the run again on parts of its data, and so takes several times as long as training did. The
    page also shows where in the picture the encoder looks.
    """
    finish(kinesic.explain(**arguments))


@command("kinesic finetune signs.csv -c mktb-small -o runs/pixels")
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


@command("kinesic fuse runs/colour runs/depth -o runs/both")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=PATH)
@output("DIR", "The folder for the scores and the report.")
@shared("replace")
def fuse(**arguments: Any) -> None:
    """Average several runs' predictions for clips, and score them."""
    finish(kinesic.fuse(**arguments))

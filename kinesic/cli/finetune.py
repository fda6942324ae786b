"""The commands that train on pixels and fuse the results."""

import os
from typing import Any

import click

import kinesic
from kinesic.cli.options import COMMON, PATH, finish, output, shared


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

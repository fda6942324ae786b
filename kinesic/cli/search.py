"""The command that searches stores."""

from typing import Any

import click

import kinesic
from kinesic.cli.options import PATH, finish, output, shared


@click.command()
@click.argument("features", type=PATH)
@click.option(
    "--like",
    multiple=True,
    metavar="ID[@START-END]",
    help="An example: a recording, or a stretch of it in seconds; repeatable.",
)
@click.option(
    "--top", type=int, metavar="N", help="How many to write. By default, 20 hits, or all proposals."
)
@output("FILE", "A .csv file. Proposals may also go to .eaf, .json, .srt, .vtt or .boris, or to a folder.")
@shared("replace")
def search(**arguments: Any) -> None:
    """Find the stretches that are like some examples, with no training.

    FEATURES is a folder of stores, or one store. With no --like, the stretches in which someone moves are
    proposed, grouped by likeness.
    """
    finish(kinesic.search(**arguments))

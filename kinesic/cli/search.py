"""The command that searches stores."""

from typing import Any

import click

import kinesic
from kinesic.cli.help import command
from kinesic.cli.options import PATH, finish, output, shared


@command("kinesic search features --like monday@12.4-14 -o hits.csv")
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
    """Find movements that look like an example, with no training.

    FEATURES is a folder that `extract` wrote, or one store in it. With no --like, it proposes all the
    stretches in which someone moves, and groups the similar ones.
    """
    finish(kinesic.search(**arguments))

"""The command that serves the labelling page."""

import contextlib
from typing import Any

import click

import kinesic
from kinesic.cli.help import command
from kinesic.cli.options import COMMON, EXTRACTING, PATH, shared


@command("kinesic label videos")
@click.argument("manifest", type=PATH)
@click.option(
    "--features",
    type=PATH,
    metavar="DIR",
    help="The stores, which are filled in the background. By default, features beside the manifest.",
)
@click.option("--port", type=int, default=0, metavar="N", help="By default, any free port.")
@click.option(
    "--tier", multiple=True, metavar="NAME", help="A tier, if nothing is annotated yet; repeatable."
)
@shared(*COMMON, *EXTRACTING, "modalities")
def label(**arguments: Any) -> None:
    """Label recordings in a web page, helped by a model's proposals.

    MANIFEST may be a folder of videos. Open the address that is printed, which only this machine can reach.
    Ctrl-C stops the server.
    """
    with kinesic.label(**arguments) as server, contextlib.suppress(KeyboardInterrupt):
        click.echo(server)
        server.wait()

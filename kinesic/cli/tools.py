"""The commands that prepare for a long extraction."""

from typing import Any

import click

import kinesic
from kinesic.cli.options import PATH, finish, output, shared


@click.command()
@click.argument("source", type=PATH)
@output("FILE", "The picture to write: .png or .jpg.")
@click.option("--frames", default=6, show_default=True, help="How many moments to show.")
@shared("config", "set", "encoder", "fps", "modalities", "replace")
def preview(**arguments: Any) -> None:
    """Draw what each modality sees of a video, a folder or a manifest."""
    finish(kinesic.preview(**arguments))


@click.command()
@click.argument("names", nargs=-1)
@click.option(
    "-o", "--output", type=PATH, metavar="DIR", help="Also copy the weights here, for KINESIC_WEIGHTS."
)
@shared("replace")
def fetch(**arguments: Any) -> None:
    """Download weights for a node with no network.

    NAMES are encoders, presets or YAML files. With none, it fetches what a run with no options needs.
    """
    finish(kinesic.fetch(**arguments))


@click.command()
def doctor() -> None:
    """Show devices, precisions, codecs and weights, and what to fix."""
    finish(kinesic.doctor())

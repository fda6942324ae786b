"""The `evaluate` command."""

from typing import Any

import click

from kinesic.cli.options import PATH, shared


@click.command()
@click.argument("target", metavar="RUN_OR_MANIFEST", type=PATH)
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
def evaluate(ignore: tuple[str, ...], **arguments: Any) -> None:
    """Score a run, or any tool's predictions, and write a report."""
    from kinesic.pipeline.evaluate import evaluate

    names = [name for name in ignore if name] if ignore else None
    click.echo(evaluate(ignore=names, **arguments))

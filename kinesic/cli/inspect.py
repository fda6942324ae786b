"""The `inspect` command."""

import json
from typing import Any

import click

from kinesic.cli.options import PATH, shared


@click.command()
@click.argument("path", type=PATH)
@click.option("--manifest", type=PATH, help="Compare the stores with this manifest, and take labels from it.")
@click.option("--features", type=PATH, metavar="DIR", help="The stores that go with a manifest or a run.")
@click.option("--html", type=PATH, metavar="FILE", help="Also write a page with heat maps and a probe.")
@click.option("--verify", is_flag=True, help="Read every row, and check each recording's checksum.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of tables.")
@shared("replace")
def inspect(as_json: bool, **arguments: Any) -> None:
    """Explain a store, a features folder, a manifest or a run."""
    from kinesic.pipeline.inspect import inspect

    result = inspect(**arguments)
    click.echo(json.dumps(result.facts, indent=2) if as_json else result)
    if result.failed:
        raise click.exceptions.Exit(1)

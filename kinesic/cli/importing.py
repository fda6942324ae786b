"""The `import` command."""

from pathlib import Path
from typing import Any

import click

from kinesic.cli.options import PATH, shared


@click.command("import")
@click.argument("format")
@click.argument("path", type=PATH)
@click.option("-o", "--output", required=True, type=PATH, metavar="MANIFEST", help="A .csv file.")
@click.option("--classes", metavar="A,B", help="Keep only these classes.")
@click.option("--rate", type=float, metavar="N", help="mstcn: rows per second. By default, 15.")
@click.option("--split", type=int, metavar="N", help="mstcn: the bundles to use. By default, 1.")
@click.option("--tier", metavar="NAME", help="elan: the tier to read.")
@click.option("--subject", metavar="NAME", help="boris: the subject whose events to read.")
@shared("replace")
def import_(format: str, path: Path, output: Path, classes: str | None, **options: Any) -> None:
    """Write a manifest for a data set or another tool's annotations.

    FORMAT is activitynet, boris, congd, egogesture, elan, ipn, isogd, jester, jigsaws, lsa64, mars or mstcn.
    """
    from kinesic.pipeline.importing import import_

    names = [name.strip() for name in classes.split(",")] if classes else None
    imported = import_(format, path, output, classes=names, **options)
    click.echo(imported)
    if imported.missing:
        raise click.exceptions.Exit(1)

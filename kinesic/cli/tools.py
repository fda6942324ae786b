"""The commands that import, inspect and prepare."""

import json
from pathlib import Path
from typing import Any

import click

import kinesic
from kinesic.cli.help import command
from kinesic.cli.options import PATH, finish, output, shared


@command("kinesic inspect study.csv", "kinesic inspect features --manifest study.csv --verify")
@click.argument("path", type=PATH)
@click.option("--manifest", type=PATH, help="Compare the stores with this manifest, and take labels from it.")
@click.option("--features", type=PATH, metavar="DIR", help="The stores that go with a manifest or a run.")
@click.option("--html", type=PATH, metavar="FILE", help="Also write a page with heat maps and a probe.")
@click.option("--verify", is_flag=True, help="Read every row, and check each recording's checksum.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of tables.")
@shared("replace")
def inspect(as_json: bool, **arguments: Any) -> None:
    """Describe and check a manifest, features or a run."""
    result = kinesic.inspect(**arguments)
    click.echo(json.dumps(result.facts, indent=2) if as_json else result)
    if result.failed:
        raise click.exceptions.Exit(1)


@command("kinesic summary study.csv --by subject -o table.csv")
@click.argument("manifest", type=PATH)
@click.option(
    "--predictions", type=PATH, metavar="CSV", help="Fill in what nobody annotated from this table."
)
@click.option("--by", multiple=True, metavar="COLUMN,...", help="The manifest's columns to group by.")
@click.option("--features", type=PATH, metavar="DIR", help="Stores, for the lengths of absent recordings.")
@output("FILE", "The table to write: .csv.")
@shared("replace")
def summary(by: tuple[str, ...], **arguments: Any) -> None:
    """Make a table of gesture counts, durations and rates by group."""
    finish(kinesic.summary(by=",".join(by), **arguments))


@command("kinesic import elan corpus -o corpus.csv --tier Gesture", name="import")
@click.argument("format")
@click.argument("path", type=PATH)
@click.option("-o", "--output", required=True, type=PATH, metavar="MANIFEST", help="A .csv file.")
@click.option("--classes", metavar="A,B", help="Keep only these classes.")
@click.option("--rate", type=float, metavar="N", help="mstcn: rows per second. By default, 15.")
@click.option("--split", type=int, metavar="N", help="The published split to use. For mstcn, 1 by default.")
@click.option("--tier", multiple=True, metavar="NAME[=NEW]", help="elan: a tier to read; repeatable.")
@click.option(
    "--person",
    multiple=True,
    metavar="NAME=PLACE",
    callback=lambda _context, _option, pairs: dict(pair.rpartition("=")[::2] for pair in pairs),
    help="elan: where a participant is: a number from the left, a crop, or video2; repeatable.",
)
@click.option("--subject", metavar="NAME", help="boris: the subject whose events to read.")
@click.option("--modifiers", is_flag=True, help="boris: make a behaviour's modifiers part of its class.")
@click.option("--point-seconds", type=float, metavar="S", help="boris: the length to give each point event.")
@click.option("--unnamed", metavar="NAME", help="The subject of the recordings that name none.")
@shared("replace")
def import_(format: str, path: Path, output: Path, classes: str | None, **options: Any) -> None:
    """Write a manifest for an ELAN or BORIS corpus, or a data set.

    FORMAT is elan or boris; folders, for a folder of class folders; or 50salads, activitynet, breakfast,
    congd, egogesture, gtea, ipn, isogd, jester, jigsaws, lsa64, mars, mstcn or nvgesture.
    """
    names = [name.strip() for name in classes.split(",")] if classes else None
    imported = kinesic.import_(format, path, output, classes=names, **options)
    click.echo(imported)
    if imported.missing or imported.unfit:
        raise click.exceptions.Exit(1)


@command("kinesic preview study.csv -o preview.png")
@click.argument("source", type=PATH)
@output("FILE", "The picture to write: .png or .jpg.")
@click.option("--frames", default=6, show_default=True, help="How many moments to show.")
@shared("config", "set", "encoder", "fps", "modalities", "replace")
def preview(**arguments: Any) -> None:
    """Draw what the model will see of your videos.

    SOURCE is a video, a folder or a manifest.
    """
    finish(kinesic.preview(**arguments))


@command("kinesic fetch", "kinesic fetch tmmf-paper vgg16 -o weights")
@click.argument("names", metavar="[ENCODER_OR_PRESET]...", nargs=-1)
@click.option(
    "-o", "--output", type=PATH, metavar="DIR", help="Also copy the weights here, for KINESIC_WEIGHTS."
)
@shared("replace")
def fetch(**arguments: Any) -> None:
    """Download weights ahead of time, for a machine with no network.

    Name encoders, presets or YAML files. With none, it fetches what a run with no options needs.
    """
    finish(kinesic.fetch(**arguments))


@command("kinesic doctor")
def doctor() -> None:
    """Check the installation: devices, codecs, extras and weights."""
    finish(kinesic.doctor())

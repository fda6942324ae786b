"""The `sweep` command."""

from typing import Any

import click

import kinesic
from kinesic.cli.options import COMMON, EXTRACTING, PATH, TRAINING, finish, output, parse_settings, shared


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


@click.command()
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

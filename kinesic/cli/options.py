"""The options that commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from kinesic.schema import check_nesting

PATH = click.Path(path_type=Path)

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def parse_settings(
    _context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    """Read `key=value` pairs, whose values are YAML."""
    import yaml

    settings = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} must be key=value, as in train.learning_rate=0.001")
        try:
            settings[key.strip()] = yaml.safe_load(value)
        except RecursionError:
            raise click.BadParameter(f"the value of {key!r} is nested too deeply") from None
        except (yaml.YAMLError, ValueError) as error:
            raise click.BadParameter(f"the value in {pair!r} is not valid YAML") from error
    check_nesting(settings, "A setting")
    return settings


OPTIONS: dict[str, Decorator] = {
    "config": click.option(
        "-c",
        "--config",
        multiple=True,
        metavar="FILE_OR_PRESET",
        help="A YAML file of settings, or one of the presets below; repeatable.",
    ),
    "set": click.option(
        "--set", multiple=True, metavar="KEY=VALUE", callback=parse_settings, help="One setting; repeatable."
    ),
    "device": click.option("--device", metavar="NAME", help="auto, cpu, cuda, cuda:N or mps."),
    "seed": click.option("--seed", type=int, help="The random seed. The same seed gives the same result."),
    "encoder": click.option(
        "--encoder",
        metavar="NAME",
        help="Use this network in place of the default features: a timm name, a weights file, a finetune "
        "folder or a video model.",
    ),
    "fps": click.option("--fps", metavar="N|native", help="Frames per second to extract."),
    "precision": click.option(
        "--precision",
        type=click.Choice(["auto", "fastest", "fp32", "bf16", "fp16", "int8"]),
        help="The encoder's number format.",
    ),
    "modalities": click.option("--modalities", metavar="A,B", help="Use only these modalities."),
    "head": click.option(
        "--head", metavar="NAME", help="The temporal network: tmmf (the default), mstcn or lstm."
    ),
    "folds": click.option(
        "--folds", metavar="subject|K", help="Test on each subject in turn, or on each of K groups of them."
    ),
    "epochs": click.option(
        "--epochs", type=int, help="Passes over the training data. By default, what suits its size."
    ),
    "overwrite": click.option("--overwrite", is_flag=True, help="Replace results made with other settings."),
    "replace": click.option(
        "--overwrite",
        is_flag=True,
        help="Replace files that this command did not write, or that were edited.",
    ),
    "scheduler": click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
}
COMMON = ("config", "set", "device", "seed")
EXTRACTING = ("encoder", "fps", "precision")
TRAINING = ("head", "folds", "epochs")


def shared(*names: str) -> Decorator:
    """Add options from `OPTIONS` to a command."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for name in reversed(names):
            command = OPTIONS[name](command)
        return command

    return decorate


def output(metavar: str, help: str) -> Decorator:
    """Add the required `-o`."""
    return click.option("-o", "--output", required=True, type=PATH, metavar=metavar, help=help)


def finish(result: Any) -> None:
    """Print a result. If some recordings failed, name each and exit with status 1."""
    click.echo(result)
    if failures := getattr(result, "failures", ()):
        click.echo("\n  ".join(["Failed:", *map(str, failures)]), err=True)
        raise SystemExit(1)

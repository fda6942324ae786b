"""The `kinesic` command: gathers the subcommands, and turns errors into messages and exit statuses."""

import logging
import os
import signal
import sys
from typing import Any

import click

import kinesic
from kinesic.cli import apply, label, search, stages, tools
from kinesic.cli.help import Command
from kinesic.errors import KinesicError
from kinesic.machine import QUIET_LIBRARIES
from kinesic.progress import SHOW_PROGRESS

STOPS = signal.SIGINT, signal.SIGTERM
COMMANDS = [
    stages.run,
    label.label,
    stages.extract,
    stages.train,
    stages.evaluate,
    apply.predict,
    apply.live,
    search.search,
    tools.summary,
    stages.finetune,
    stages.fuse,
    stages.sweep,
    stages.explain,
    tools.inspect,
    tools.import_,
    apply.export,
    tools.preview,
    tools.fetch,
    tools.doctor,
]


class _Commands(Command, click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise
        except KinesicError as error:
            message, status = f"Error: {error}", 2
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            message, status = f"Error: {place}{error.strerror or error}. What was finished is kept.", 2
        except KeyboardInterrupt as stop:
            message = "Stopped. What was finished is kept: repeat the command to go on."
            status = 128 + (stop.args[0] if stop.args else signal.SIGINT)
        click.echo(message, err=True)
        raise SystemExit(status)


@click.group(
    cls=_Commands,
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="kinesic run study.csv -o runs/first\nkinesic predict runs/first new.mp4 -o new.eaf",
)
@click.version_option(kinesic.__version__, prog_name="kinesic")
def cli() -> None:
    """Learn gestures from labelled videos, and find them in new ones.

    Start with `run` if you have labels, `import` if they are in ELAN or BORIS, or `label` if you have none.
    Each command has its own --help.
    """


def _stop(number: int, _frame: object) -> None:
    # A second signal would break off the cleaning up.
    for each in STOPS:
        signal.signal(each, signal.SIG_IGN)
    raise KeyboardInterrupt(number)


def main() -> None:
    """Set up the process, and run a command."""
    os.environ.update(QUIET_LIBRARIES | os.environ)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    for each in STOPS:
        signal.signal(each, _stop)
    SHOW_PROGRESS.set(True)
    log = logging.getLogger("kinesic")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    cli(prog_name="kinesic")

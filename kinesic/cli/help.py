"""Help pages that list the presets and end with examples."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

PRESETS_FOLDER = Path(__file__).parents[1] / "pipeline" / "presets"


class Command(click.Command):
    """A command whose `epilog` holds its examples, one to a line."""

    def get_short_help_str(self, limit: int = 45) -> str:
        """Return the whole first sentence, which the list of commands wraps if it has to."""
        return super().get_short_help_str(len(self.help or ""))

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if any("PRESET" in (parameter.metavar or "") for parameter in self.params):
            with formatter.section("Presets"):
                formatter.write_dl([_described(path) for path in sorted(PRESETS_FOLDER.glob("*.yaml"))])
        examples = (self.epilog or "").splitlines()
        with formatter.section("Examples" if len(examples) > 1 else "Example"):
            # They are not wrapped, so that they can be pasted.
            formatter.write("".join(f"  {example}\n" for example in examples))


def _described(preset: Path) -> tuple[str, str]:
    """Return a preset's name, and the first sentence of the comment at its top."""
    comment = " ".join(re.findall(r"^# (.*)", preset.read_text(encoding="utf-8"), re.MULTILINE))
    return preset.stem, re.split(r"(?<=\.) ", comment)[0]


def command(*examples: str, name: str | None = None) -> Callable[[Callable[..., Any]], Command]:
    """Make a function a command, whose help ends with these command lines."""
    return click.command(name, cls=Command, epilog="\n".join(examples))

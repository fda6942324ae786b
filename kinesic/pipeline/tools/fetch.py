"""The `fetch` command."""

import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kinesic.data.files import atomic_write
from kinesic.data.outputs import Outputs
from kinesic.errors import KinesicError
from kinesic.extract.weights import fetched_name, full_name, locate
from kinesic.pipeline.config import PRESETS, resolve


@dataclass(frozen=True)
class Fetched:
    """The weights file of each encoder, and the folder that they were copied to, if any."""

    files: dict[str, Path]
    folder: Path | None

    def __str__(self) -> str:
        lines = [f"{name}: {file}" for name, file in self.files.items()] or ["No encoder is needed."]
        if self.folder and self.files:
            lines.append(f"Where there is no network: export KINESIC_WEIGHTS={shlex.quote(str(self.folder))}")
        return "\n".join(lines)


def fetch(
    names: str | Path | Sequence[str | Path] = (),
    output: str | Path | None = None,
    *,
    overwrite: bool = False,
) -> Fetched:
    """Download encoders' weights into the Hugging Face cache, for a node with no network.

    Args:
        names: timm names, short names, presets or YAML files. By default, what a run with no options needs.
        output: Also copy the weights into this folder, for `KINESIC_WEIGHTS` or `--encoder FILE`.
        overwrite: Replace files that this command did not write, or that have been changed since.
    """
    asked = [str(names)] if isinstance(names, str | Path) else [str(name) for name in names]
    encoders = [encoder for name in asked for encoder in encoders_of(name)] if asked else encoders_of(None)
    folder, files = Path(output).absolute() if output else None, {}
    for name in dict.fromkeys(encoders):
        file = locate(name).file
        if file is None or Path(name).is_absolute():
            raise KinesicError(f"{name} is your own encoder, so there is nothing to fetch. Copy it as it is.")
        files[name] = folder / fetched_name(name) if folder else file
        if files[name] != file:
            with Outputs("fetch", folder, overwrite=overwrite).writing(), atomic_write(files[name]) as temp:
                shutil.copyfile(file, temp)
    return Fetched(files, folder)


def encoders_of(name: str | None) -> list[str]:
    """Return the encoders that a name stands for: itself, a configuration's, or the default ones."""
    if name and name not in PRESETS and not name.endswith((".yaml", ".yml")):
        return [full_name(name)]
    recipes = resolve({"config": name}).modalities.values()
    return [full_name(recipe.encoder) for recipe in recipes if recipe.encoder]

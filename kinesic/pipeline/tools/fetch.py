"""The `fetch` command."""

import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kinesic.data.files import atomic_write
from kinesic.data.outputs import Outputs
from kinesic.data.recipe import Recipe
from kinesic.data.runs.records import VIDEO_CONFIGS
from kinesic.errors import KinesicError
from kinesic.extract.landmarks.weights import fetch_networks, uses_networks
from kinesic.extract.weights import fetched_name, full_name, locate
from kinesic.pipeline.config import PRESETS, resolve


@dataclass(frozen=True)
class Fetched:
    """What `fetch` downloaded.

    Attributes:
        files: The file of each encoder and landmark network, by name.
        folder: The folder that they were copied to, if one was given.
    """

    files: dict[str, Path]
    folder: Path | None

    def __str__(self) -> str:
        lines = [f"{name}: {file}" for name, file in self.files.items()] or ["No weights are needed."]
        if self.folder and self.files:
            lines.append(f"Where there is no network: export KINESIC_WEIGHTS={shlex.quote(str(self.folder))}")
        return "\n".join(lines)


def fetch(
    names: str | Path | Sequence[str | Path] = (),
    output: str | Path | None = None,
    *,
    overwrite: bool = False,
) -> Fetched:
    """Download encoder weights and the landmark networks, so that later work needs no network.

    Args:
        names: Encoders, presets or YAML files of settings. The default is all that a run with no options
            needs.
        output: A folder to copy the weights into as well. On another machine, set `KINESIC_WEIGHTS` to that
            folder, or give one of its files as `encoder`.
        overwrite: Replace files that this function did not write, or that have been edited since.

    Returns:
        Where the weights are.

    Raises:
        KinesicError: If a name is unknown or a download fails.
    """
    given = [str(names)] if isinstance(names, str | Path) else [str(name) for name in names]
    asked: Sequence[str | None] = given or [None]
    folder, sources = Path(output).absolute() if output else None, {}
    for name in dict.fromkeys(encoder for each in asked for encoder in encoders_of(each)):
        source = locate(name)
        if source.file is None or Path(name).is_absolute():
            raise KinesicError(f"{name} is your own encoder, so there is nothing to fetch. Copy it as it is.")
        if source.config:
            configs = filter(Path.exists, map(source.file.with_name, VIDEO_CONFIGS))
            for file in (*configs, source.file):
                sources[f"{name}/{file.name}"] = file, f"{fetched_name(name)}/{file.name}"
        else:
            sources[name] = source.file, fetched_name(name)
    if any(uses_networks(recipe) for name in asked for recipe in _recipes_of(name)):
        sources |= {name: (file, file.name) for name, file in fetch_networks().items()}
    files = {}
    for name, (file, file_name) in sources.items():
        files[name] = folder / file_name if folder else file
        if files[name] != file:
            with Outputs("fetch", folder, overwrite=overwrite).writing(), atomic_write(files[name]) as temp:
                shutil.copyfile(file, temp)
    return Fetched(files, folder)


def encoders_of(name: str | None) -> list[str]:
    """Return the encoders that a name stands for: itself, a configuration's, or the default ones."""
    return [full_name(recipe.encoder) for recipe in _recipes_of(name) if recipe.encoder]


def _recipes_of(name: str | None) -> list[Recipe]:
    if name and name not in PRESETS and not name.endswith((".yaml", ".yml")):
        return [Recipe(encoder=name)]
    config = resolve({"config": name})
    backbones = [Recipe(encoder=config.finetune.encoder)] if config.finetune.encoder else []
    return [*backbones, *config.modalities.values()]

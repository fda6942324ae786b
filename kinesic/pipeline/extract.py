"""The `extract` command."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from kinesic.data.manifest.reader import read_manifest
from kinesic.data.recipe import Recipe
from kinesic.data.types import Manifest
from kinesic.errors import KinesicError
from kinesic.extract.engine import Engine
from kinesic.extract.parts import write_parts
from kinesic.extract.update import Extraction, update_stores
from kinesic.pipeline.cluster import write_parts_on
from kinesic.pipeline.config import Config, Options, resolve
from kinesic.pipeline.modalities import recipes_for


def extract(
    inputs: str | Path | Sequence[str | Path],
    output: str | Path,
    *,
    overwrite: bool = False,
    shard: str | None = None,
    scheduler: str | None = None,
    **options: Unpack[Options],
) -> Extraction:
    """Turn videos and signals into features, with one HDF5 store for each modality.

    A repeated call extracts only the recordings that are new or have changed.

    Args:
        inputs: A manifest, class folders, or video files and folders.
        output: The features folder. Each store is written to `<modality>.h5` in it.
        overwrite: Replace a store that was made with another recipe.
        shard: `i/N` extracts only share i of N, counted from 0, for a cluster's job array. A later call
            without `shard` merges the shares into the stores.
        scheduler: The address of a Dask scheduler, whose workers must see the same files.
        **options: Settings such as `encoder`, `fps`, `precision` and `device`. See `Options`.

    Returns:
        The stores' paths. A recording that cannot be read is listed in `failures`, and the rest are finished.

    Raises:
        KinesicError: If the manifest or a setting is invalid, the encoder's weights cannot be found, or a
            store was made with another recipe.
    """
    config = resolve(options, Path(output))
    manifest = read_manifest(*([inputs] if isinstance(inputs, str | Path) else inputs), labels=False)
    return fill_stores(manifest, Path(output), config, overwrite=overwrite, shard=shard, scheduler=scheduler)


def fill_stores(
    manifest: Manifest,
    folder: Path,
    config: Config,
    *,
    recipes: dict[str, Recipe] | None = None,
    overwrite: bool = False,
    shard: str | None = None,
    scheduler: str | None = None,
) -> Extraction:
    """Extract `recipes`, or else the configuration's modalities."""
    return update_stores(
        manifest,
        folder,
        recipes or recipes_for(manifest, config, folder),
        Engine(config.extract, config.device),
        overwrite=overwrite,
        shard=_share(shard) if shard else None,
        worker=functools.partial(write_parts_on, scheduler) if scheduler else write_parts,
    )


def _share(shard: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,5})/(\d{1,5})", shard)
    if not match or int(match[1]) >= int(match[2]):
        raise KinesicError(f"--shard must be i/N, with i from 0 to N − 1, as in 0/4. It is {shard!r}.")
    return int(match[1]), int(match[2])

"""Finds a video model's files, in a folder or by their Hugging Face id, without loading the model."""

import contextlib
import json
import re
from pathlib import Path
from typing import Any

from kinesic.data.runs.records import VIDEO_CONFIGS, VIDEO_WEIGHTS
from kinesic.errors import KinesicError, command, require
from kinesic.models.encoders.sources import VIDEO_MODELS, WeightsSource


def is_hub_id(name: str) -> bool:
    """Tell `owner/model` from timm's names, and from a path into a folder here, which is not sent out."""
    owner = name.partition("/")[0]
    shaped = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII)
    return bool(shaped) and owner != "timm" and not Path(owner).exists()


def video_config(folder: Path) -> dict[str, Any] | None:
    """Return the settings of the video model in a folder, and of its preprocessor, if it holds one."""
    config: dict[str, Any] = {}
    with contextlib.suppress(OSError, ValueError, TypeError):
        for path in filter(Path.is_file, (folder / name for name in reversed(VIDEO_CONFIGS))):
            config |= json.loads(path.read_bytes())
        return config if config.get("model_type") in VIDEO_MODELS else None
    return None


def locate_video_model(name: str, fetched: Path) -> WeightsSource:
    """Return a video model's files. An id is looked for in `fetched` and in the cache before the hub."""
    from huggingface_hub import try_to_load_from_cache

    if not is_hub_id(name):
        folders = [Path(name)]
    else:
        cached = try_to_load_from_cache(name, VIDEO_CONFIGS[0])
        folders = [fetched, *([Path(cached).parent] if isinstance(cached, str) else [])]
    for folder in folders:
        if source := _source(name, folder):
            return source
    if is_hub_id(name) and (source := _source(name, _download(name))):
        return source
    raise KinesicError(f"{name} has no {' or '.join(VIDEO_WEIGHTS)}. Save its weights as one such file.")


def _source(name: str, folder: Path) -> WeightsSource | None:
    file = next(filter(Path.is_file, (folder / each for each in VIDEO_WEIGHTS)), None)
    config = video_config(folder)
    return WeightsSource(name, file, config=config) if file and config else None


def _download(name: str) -> Path:
    """Fetch the settings first, so that no other kind of model's weights are downloaded."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    def fetch(file: str, *, needed: bool = False) -> str | None:
        try:
            return hf_hub_download(name, file)
        except Exception as error:  # The hub's client raises whatever its HTTP library does.
            absent = isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError)
            if absent and not needed:
                return None
            raise KinesicError(
                f"{name} is no folder here, and huggingface.co/{name} did not give its {file} "
                f"({type(error).__name__}). Check the name. With no network, run `{command('fetch', name)} "
                "-o DIR` elsewhere, copy DIR here, and set KINESIC_WEIGHTS=DIR."
            ) from error

    require("transformers", extra="video", purpose=f"{name} is no folder here. As a Hugging Face id, it")
    folder = Path(fetch(VIDEO_CONFIGS[0], needed=True) or "").parent
    if not video_config(folder):
        raise KinesicError(f"{name} is neither VideoMAE nor V-JEPA 2. Give an image model by its timm name.")
    for file in VIDEO_CONFIGS[1:]:
        fetch(file)
    any(map(fetch, VIDEO_WEIGHTS))
    return folder

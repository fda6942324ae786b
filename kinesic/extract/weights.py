"""Finds an encoder's weights and identifies them, without loading a model."""

import dataclasses
import functools
import hashlib
import os
import re
from pathlib import Path

from kinesic.data.files import version_of
from kinesic.data.recipe import Recipe
from kinesic.data.runs.records import ENCODER_CARD, ENCODER_WEIGHTS, read_card
from kinesic.errors import KinesicError, command, unknown
from kinesic.extract.video_weights import is_hub_id, locate_video_model, video_config
from kinesic.machine import cache_folder
from kinesic.models.encoders.sources import CUSTOM_ENCODERS, SHORT_NAMES, WeightsSource
from kinesic.schema import digest_of

WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")


def full_name(encoder: str) -> str:
    """Spell an encoder as recipes keep it: a short name is expanded, and a path is made absolute."""
    path = Path(encoder).expanduser()
    # A folder that merely shares a timm model's name is not meant.
    if path.is_file() or (path / ENCODER_CARD).is_file() or video_config(path):
        return str(path.resolve())
    return SHORT_NAMES.get(encoder.lower().replace("_", "").replace("-", ""), encoder)


def locate(encoder: str) -> WeightsSource:
    """Return where an encoder's weights are. A model is downloaded only if it is not cached."""
    path = Path(name := full_name(encoder))
    if name in CUSTOM_ENCODERS:
        return WeightsSource(name)
    if (path / ENCODER_CARD).is_file():
        return WeightsSource(name, path / ENCODER_WEIGHTS, read_card(name))
    if path.is_file():
        return WeightsSource(None, path)
    if is_video_model(name):
        return locate_video_model(name, weights_folder() / fetched_name(name))
    name = name.removeprefix("timm/")
    if path.is_absolute() or path.suffix in WEIGHT_SUFFIXES or path.is_dir() or "/" in name:
        raise KinesicError(
            f"{path} is no weights file, finished `finetune` folder, or folder of VideoMAE or V-JEPA 2."
        )
    return WeightsSource(name, _hub_file(name))


def is_video_model(encoder: str) -> bool:
    """Tell whether an encoder is a video model's folder or Hugging Face id, without downloading it."""
    path = Path(encoder).expanduser()
    is_id = encoder not in CUSTOM_ENCODERS and path.suffix not in WEIGHT_SUFFIXES and is_hub_id(encoder)
    return is_id or bool(video_config(path))


def weights_folder() -> Path:
    """Return the folder that is searched first for a model's weights, as `fetch` names them."""
    return Path(os.environ.get("KINESIC_WEIGHTS") or cache_folder() / "weights").expanduser()


def fetched_name(name: str) -> str:
    """Return the name under which a timm model's weights file, or a video model's folder, is recognised."""
    return name.replace("/", "--") if is_hub_id(name) else f"{name.removeprefix('timm/')}.safetensors"


def local_weights(name: str) -> Path | None:
    """Return a timm model's weights if this machine has them, without importing timm."""
    from huggingface_hub import try_to_load_from_cache

    if not re.fullmatch(r"\w+(\.[\w-]*\w)?", name := name.removeprefix("timm/"), re.ASCII):
        return None
    if (fetched := weights_folder() / fetched_name(name)).is_file():
        return fetched
    # Most of timm's models are kept on the hub under their own name.
    cached = try_to_load_from_cache(f"timm/{name}", "model.safetensors")
    return Path(cached) if isinstance(cached, str) else None


def _hub_file(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if local := local_weights(name):
        return local
    import timm

    if not timm.is_model_pretrained(name):
        raise unknown("encoder", name, [*SHORT_NAMES, *timm.list_pretrained()])
    repository = timm.get_pretrained_cfg(name).hf_hub_id or f"timm/{name}"  # type: ignore[union-attr]
    if isinstance(cached := try_to_load_from_cache(repository, "model.safetensors"), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # The hub's client raises whatever its HTTP library does.
        raise KinesicError(
            f"The weights of {name} are not here, and huggingface.co/{repository} did not give them "
            f"({type(error).__name__}). On a machine with a network, run `{command('fetch', name)} -o DIR`; "
            "copy DIR here, and set KINESIC_WEIGHTS=DIR. Or give a weights file as --encoder FILE."
        ) from error


def digest(source: WeightsSource) -> str:
    """Return the SHA-256 of an encoder's weights, together with a video model's settings."""
    if source.file:
        weights = _file_digest(source.file, version_of(source.file))
        return digest_of([weights, source.config], len(weights)) if source.config else weights
    from safetensors.torch import save

    custom = CUSTOM_ENCODERS[source.name or ""]
    tensors = {key: value.cpu().contiguous().clone() for key, value in custom.module.state_dict().items()}
    layers = [type(layer).__name__ for layer in custom.module.modules()]
    description = repr((layers, custom.size, custom.mean, custom.std))
    return hashlib.sha256(save(tensors) + description.encode()).hexdigest()


@functools.lru_cache(16)
def _file_digest(path: Path, _version: object) -> str:
    with path.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    # The Hugging Face cache names a large file after its SHA-256.
    blob = path.resolve()
    if blob.parent.name == "blobs" and len(blob.name) == len(found) and blob.name != found:
        raise KinesicError(
            f"The downloaded weights {blob} are damaged. Delete that file, and they are fetched again."
        )
    return found


def identified(recipe: Recipe, stored: Recipe | None = None) -> Recipe:
    """Fill in what a recipe says of its encoder's weights and window.

    Args:
        stored: The recipe of the existing store. A model's name is taken to mean the weights that it meant
            then, so that a rerun with nothing to do needs neither them nor a network.
    """
    if not recipe.encoder:
        return recipe
    name = full_name(recipe.encoder)
    if stored and stored.encoder == name and not Path(name).exists() and name not in CUSTOM_ENCODERS:
        recipe = dataclasses.replace(recipe, weights=stored.weights, trained_on=stored.trained_on)
        window, seconds = stored.window, stored.window_seconds
    else:
        card = (source := locate(name)).card
        if recipe.is_windowed and not (source.config or (card and card["kind"] == "mktb")):
            raise KinesicError(f"{name} sees one frame at a time. A window needs MKTB or a video model.")
        if source.config and recipe.precision == "int8":
            raise KinesicError(f"int8 does nothing for a transformer such as {name}. Leave --precision out.")
        seen = {kind: tuple(names) for kind, names in card["trained_on"].items()} if card else None
        recipe = dataclasses.replace(recipe, weights=digest(source), trained_on=seen)
        window, seconds = source.window
    recipe = dataclasses.replace(recipe, encoder=name, window=recipe.window or window)
    seconds = (recipe.window_seconds or seconds) if recipe.is_windowed else None
    return dataclasses.replace(recipe, window_seconds=seconds)


def network_of(recipe: Recipe) -> str:
    """Return a digest of the settings that decide what the encoder computes from a picture."""
    shape = recipe.weights, recipe.size, recipe.stage, recipe.pooling, recipe.grid, recipe.window
    parts = (*shape, recipe.precision, sorted((recipe.calibration or {}).items()))
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def checked_source(recipe: Recipe) -> WeightsSource:
    """Return the weights that a recipe was made with."""
    source = locate(recipe.encoder or "")
    if digest(source) != recipe.weights:
        raise KinesicError(
            f"The weights of {recipe.encoder} are no longer those that the features were made with. "
            "Restore them, or extract again with --overwrite."
        )
    return source

"""Picks the fastest way to run a recipe's encoder on this machine."""

import hashlib
import importlib.util
import logging
from typing import TYPE_CHECKING

from kinesic.data.recipe import Recipe
from kinesic.errors import KinesicError, require
from kinesic.extract.batching import Runtime
from kinesic.extract.settings import ExtractSettings
from kinesic.extract.weights import checked_source
from kinesic.machine import devices

if TYPE_CHECKING:
    from kinesic.models.encoder import Encoder


log = logging.getLogger(__name__)


class ConversionError(KinesicError):
    """An encoder that OpenVINO cannot run."""


def network_of(recipe: Recipe) -> str:
    """Return a digest of all that decides the function from pictures to rows."""
    calibration = sorted((recipe.calibration or {}).items())
    parts = (
        recipe.weights,
        recipe.size,
        recipe.stage,
        recipe.pooling,
        recipe.grid,
        recipe.precision,
        calibration,
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def load_encoder(recipe: Recipe) -> "Encoder":
    """Load a recipe's encoder as a torch module, in fp32 on the CPU."""
    import torch

    from kinesic.models.backbones import load_backbone
    from kinesic.models.encoder import Encoder

    backbone = load_backbone(checked_source(recipe), stage=recipe.stage, size=recipe.size)
    cells = {"mean": 1, "grid": recipe.grid}.get(recipe.pooling)
    encoder = Encoder(backbone, cells, flat=recipe.pooling != "change")
    try:
        encoder(torch.zeros(1, encoder.size, encoder.size, 3, dtype=torch.uint8))
    except (RuntimeError, AssertionError) as error:
        raise KinesicError(
            f"{recipe.encoder} cannot take pictures of {encoder.size} pixels: {error!s:.200}"
        ) from error
    return encoder


def load_runtime(recipe: Recipe, settings: ExtractSettings, device: str) -> Runtime:
    """Load a recipe's encoder for a `--device`."""
    if recipe.precision == "int8" or settings.runtime == "openvino":
        check_openvino(device)
        return _in_openvino(recipe, settings)
    targets = devices(device)
    if settings.runtime == "auto" and targets == ["cpu"] and importlib.util.find_spec("openvino"):
        try:
            return _in_openvino(recipe, settings)
        except ConversionError:
            log.info("OpenVINO cannot run %s, so it runs in torch.", recipe.encoder)
    from kinesic.extract.torch_runtime import torch_runtime

    return torch_runtime(load_encoder(recipe), targets, recipe.precision, settings.batch_size)


def _in_openvino(recipe: Recipe, settings: ExtractSettings) -> Runtime:
    from kinesic.extract.openvino_runtime import openvino_runtime

    return openvino_runtime(recipe, settings.batch_size)


def check_openvino(device: str) -> None:
    """Refuse a request for int8, or for OpenVINO by name, that cannot be met."""
    require("openvino", extra="cpu", purpose="Extraction in int8 or through OpenVINO")
    if device not in ("auto", "cpu"):
        raise KinesicError(f"int8 and OpenVINO run on the CPU, not on {device}. Leave --device out.")

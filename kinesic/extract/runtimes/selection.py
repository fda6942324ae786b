"""Picks the fastest way to run a recipe's encoder on this machine."""

import importlib.util
import logging

from kinesic.data.recipe import Recipe
from kinesic.errors import KinesicError, require
from kinesic.extract.runtimes.base import ConversionError, Runtime
from kinesic.extract.settings import ExtractSettings
from kinesic.extract.weights import locate
from kinesic.machine import describe, devices

log = logging.getLogger(__name__)


def load_runtimes(recipe: Recipe, settings: ExtractSettings, device: str) -> list[Runtime]:
    """Load a recipe's encoder on each device that `--device` stands for, and say so in the log."""
    runtimes = _load(recipe, settings, device)
    places = ", ".join(describe(runtime.device) for runtime in runtimes)
    log.info("Encoding on %s, with %s.", places, runtimes[0].description)
    return runtimes


def _load(recipe: Recipe, settings: ExtractSettings, device: str) -> list[Runtime]:
    if settings.runtime == "openvino":
        require("openvino", extra="cpu", purpose="Extraction through OpenVINO")
        if device not in ("auto", "cpu"):
            raise KinesicError(f"OpenVINO runs on the CPU, not on {device}. Leave --device out.")
    # Converting a video model takes minutes, and several times its size in memory.
    is_video_model = recipe.is_windowed and locate(recipe.encoder or "").config
    if settings.runtime == "openvino" or (runs_in_openvino(settings, device) and not is_video_model):
        from kinesic.extract.runtimes.openvino_runtime import openvino_runtime

        try:
            return [openvino_runtime(recipe, settings.batch_size)]
        except ConversionError:
            if settings.runtime == "openvino":
                raise
            log.info("OpenVINO cannot run %s, so it runs in torch.", recipe.encoder)
    from kinesic.extract.runtimes.torch_runtime import load_encoder, torch_runtime

    encoder = load_encoder(recipe)
    if recipe.calibration:
        encoder.round_to_int8(recipe.calibration)
    return [torch_runtime(encoder, each, recipe.precision, settings.batch_size) for each in devices(device)]


def runs_in_openvino(settings: ExtractSettings, device: str) -> bool:
    """Tell whether OpenVINO is what an encoder will be tried in first."""
    if settings.runtime == "torch" or not importlib.util.find_spec("openvino"):
        return False
    return settings.runtime == "openvino" or devices(device) == ["cpu"]

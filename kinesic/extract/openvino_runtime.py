"""Runs an encoder on the CPU in OpenVINO, which fuses more than torch does and has int8."""

import contextlib
import dataclasses
import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import joblib
import numpy as np

import kinesic
from kinesic.data.files import draft_of
from kinesic.data.recipe import Recipe
from kinesic.extract._openvino import ov, ovc_logger
from kinesic.extract.batching import Lane, Runtime
from kinesic.extract.quantise import quantise
from kinesic.extract.runtimes import ConversionError, load_encoder, network_of
from kinesic.machine import cache_folder
from kinesic.models.sources import CUSTOM_ENCODERS

PRECISIONS = {"fp32": "f32", "bf16": "bf16", "fp16": "f16"}


def float_model(recipe: Recipe) -> Any:
    """Return a recipe's encoder as an OpenVINO graph. Once converted, it loads without torch."""
    network = network_of(dataclasses.replace(recipe, precision="auto", calibration=None))
    folder = cache_folder() / f"{network}-{kinesic.__version__}-{ov.__version__.split('-')[0]}"
    if recipe.encoder in CUSTOM_ENCODERS:  # Its code can change while its weights stay the same.
        return _convert(recipe)
    if folder.is_dir():
        with contextlib.suppress(RuntimeError):
            return ov.Core().read_model(folder / "model.xml")
        shutil.rmtree(folder, ignore_errors=True)
    _keep(model := _convert(recipe), folder)
    with contextlib.suppress(RuntimeError):  # Saving changes last digits, so the first call reads it too.
        return ov.Core().read_model(folder / "model.xml")
    return model


def _convert(recipe: Recipe) -> Any:
    import torch

    encoder = load_encoder(recipe)
    example = torch.zeros(2, encoder.size, encoder.size, 3, dtype=torch.uint8)
    logging_state = ovc_logger.get_logger_state()
    try:
        with warnings.catch_warnings(action="ignore"):
            return ov.convert_model(encoder, example_input=example, input=[-1, *example.shape[1:]])
    except Exception as error:
        raise ConversionError(
            f"OpenVINO cannot convert {recipe.encoder} ({error!s:.200}). Use the torch runtime, without int8."
        ) from error
    finally:  # A failed conversion leaves every logger in the process silenced.
        ovc_logger.restore_logger_state(logging_state)


def _keep(model: Any, folder: Path) -> None:
    """Cache a graph. A cache that is full or read-only only costs the next call its time."""
    draft = draft_of(folder)
    with contextlib.suppress(OSError, RuntimeError):
        draft.mkdir(parents=True)
        ov.save_model(model, draft / "model.xml", compress_to_fp16=False)
        draft.rename(folder)  # Fails if another process was first, and may be reading its copy.
    shutil.rmtree(draft, ignore_errors=True)


def openvino_runtime(recipe: Recipe, batch_size: int | None) -> Runtime:
    """Compile a recipe's encoder, in int8 if the recipe has a calibration."""
    model = float_model(recipe)
    precision = PRECISIONS.get(recipe.precision, "bf16" if has_bf16() else "f32")
    if recipe.calibration is not None:
        model, precision = quantise(model, recipe.calibration), "f32"
    return compiled(model, precision, batch_size or (4 if precision == "bf16" else 2))


def has_bf16() -> bool:
    """Tell whether OpenVINO multiplies bfloat16 in hardware here."""
    return bool(ov.Core().get_property("CPU", "INFERENCE_PRECISION_HINT") == ov.Type.bf16)


def compiled(model: Any, precision: str, batch_size: int) -> Runtime:
    """Compile a graph for a fixed batch. Each lane is one core's, so no core waits for another."""
    size, cores = model.input().partial_shape[1].get_length(), joblib.cpu_count()
    model.reshape([batch_size, size, size, 3])
    options = {
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": cores,
        "NUM_STREAMS": min(cores, 32),
        "ENABLE_CPU_PINNING": False,  # The decoders need the same cores.
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    }
    try:
        network = ov.Core().compile_model(model, "CPU", options)
    except RuntimeError as error:
        reason = str(error).strip().splitlines()[-1]
        raise ConversionError(
            f"OpenVINO cannot compile the encoder here ({reason:.200}). Use the torch runtime, without int8."
        ) from error

    def lane() -> Lane:
        request = network.create_infer_request()
        staging = request.get_input_tensor().data
        staging[:] = 0

        def encode(pictures: Sequence[np.ndarray]) -> np.ndarray:
            np.stack(pictures, out=staging[: len(pictures)])
            request.start_async()
            request.wait()
            return np.array(request.get_output_tensor().data[: len(pictures)])

        return encode

    return Runtime([lane() for _ in range(network.get_property("NUM_STREAMS"))], size, batch_size)

"""Runs an encoder on the CPU in OpenVINO, which fuses more than torch does and has int8."""

import contextlib
import dataclasses
import platform
import queue
import shutil
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import kinesic
from kinesic.data.files import write_folder_once
from kinesic.data.recipe import Recipe
from kinesic.extract.pooling import ChangePooling
from kinesic.extract.runtimes._openvino import ov, ovc_logger
from kinesic.extract.runtimes.base import ConversionError, InputSpec
from kinesic.extract.runtimes.quantise import quantise
from kinesic.extract.weights import network_of
from kinesic.machine import cache_folder, cores
from kinesic.models.encoders.sources import CUSTOM_ENCODERS

PRECISIONS = {"fp32": "f32", "bf16": "bf16", "fp16": "f16"}
MAX_STREAMS = 32
CHECKSUM_FILE = "crc32"


def float_model(recipe: Recipe) -> Any:
    """Return a recipe's encoder as an OpenVINO graph. Once converted, it loads without torch."""
    network = network_of(dataclasses.replace(recipe, precision="auto", calibration=None))
    folder = cache_folder() / f"{network}-{kinesic.__version__}-{ov.__version__.split('-')[0]}"
    if recipe.encoder in CUSTOM_ENCODERS:  # Its code can change while its weights stay the same.
        return _convert(recipe)
    if (model := _cached(folder)) is not None:
        return model
    shutil.rmtree(folder, ignore_errors=True)
    model = _convert(recipe)

    def write(temp: Path) -> None:
        ov.save_model(model, temp / "model.xml", compress_to_fp16=False)
        (temp / CHECKSUM_FILE).write_bytes(_checksum(temp))

    with contextlib.suppress(OSError, RuntimeError):  # A full or read-only cache only costs time.
        write_folder_once(folder, write)
    saved = _cached(folder)  # Saving changes last digits, so the first call reads it too.
    return model if saved is None else saved


def _cached(folder: Path) -> Any:
    """Return a cached graph if it is whole. OpenVINO reads damaged weights without complaint."""
    with contextlib.suppress(OSError, RuntimeError):
        if (folder / CHECKSUM_FILE).read_bytes() == _checksum(folder):
            return ov.Core().read_model(folder / "model.xml")
    return None


def _checksum(folder: Path) -> bytes:
    return b" ".join(b"%d" % zlib.crc32((folder / name).read_bytes()) for name in ("model.xml", "model.bin"))


def _convert(recipe: Recipe) -> Any:
    import torch

    from kinesic.extract.runtimes.torch_runtime import load_encoder

    encoder = load_encoder(recipe)
    example = torch.zeros(2, *encoder.shape, dtype=torch.uint8)
    logging_state = ovc_logger.get_logger_state()
    try:
        with warnings.catch_warnings(action="ignore"):
            return ov.convert_model(encoder, example_input=example, input=[-1, *example.shape[1:]])
    except Exception as error:
        raise ConversionError(
            f"OpenVINO cannot convert {recipe.encoder} ({error!s:.200}). Use the torch runtime."
        ) from error
    finally:  # A failed conversion leaves every logger in the process silenced.
        ovc_logger.restore_logger_state(logging_state)


def openvino_runtime(recipe: Recipe, batch_size: int | None) -> "OpenVinoRuntime":
    """Compile a recipe's encoder, in int8 if the recipe has a calibration."""
    model = float_model(recipe)
    if recipe.calibration is not None:
        return OpenVinoRuntime(quantise(model, recipe.calibration), "int8", batch_size or 1)
    precision = recipe.precision if recipe.precision in PRECISIONS else native_precision()
    return OpenVinoRuntime(model, precision, batch_size or (2 if precision == "bf16" else 1))


def native_precision() -> str:
    """Return the fastest floating-point format that this CPU has in hardware: fp16 is Arm's."""
    hint = ov.Core().get_property("CPU", "INFERENCE_PRECISION_HINT")
    return "bf16" if hint == ov.Type.bf16 else "fp16" if hint == ov.Type.f16 else "fp32"


def gains_from_int8() -> bool:
    """Tell whether int8 doubles this CPU's speed, as it does on x86 without bf16."""
    return platform.machine().lower() in ("x86_64", "amd64") and native_precision() == "fp32"


class OpenVinoRuntime:
    """A `Runtime`. Each core works on a batch of its own, so that no core waits for another."""

    device = "cpu"

    def __init__(self, model: Any, precision: str, batch_size: int) -> None:
        *window, size, _, _ = shape = [each.get_length() for each in [*model.input().partial_shape][1:]]
        model.reshape([batch_size, *shape])
        options = {
            "INFERENCE_PRECISION_HINT": PRECISIONS.get(precision, "f32"),
            "INFERENCE_NUM_THREADS": cores(),
            "NUM_STREAMS": min(cores(), MAX_STREAMS),
            "ENABLE_CPU_PINNING": False,  # The decoders need the same cores.
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        }
        try:
            network = ov.Core().compile_model(model, "CPU", options)
        except RuntimeError as error:
            reason = str(error).strip().splitlines()[-1]
            raise ConversionError(
                f"OpenVINO cannot compile the encoder here ({reason:.200}). Use the torch runtime."
            ) from error
        streams = network.get_property("NUM_STREAMS")
        self.description, self._batch_size = f"OpenVINO in {precision}", batch_size
        self.input_spec = InputSpec(size, batch_size * min(8 * streams, 2 * MAX_STREAMS), False, *window)
        self._threads = ThreadPoolExecutor(streams)
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(streams):
            request = network.create_infer_request()
            request.get_input_tensor().data[:] = 0
            self._idle.put(request)

    def encode(self, pictures: np.ndarray, changes: ChangePooling | None = None) -> np.ndarray:
        batches = np.split(pictures, range(self._batch_size, len(pictures), self._batch_size))
        outputs = self._threads.map(self._infer, batches)
        return np.concatenate([changes(maps) if changes else maps for maps in outputs])

    def _infer(self, pictures: np.ndarray) -> np.ndarray:
        request = self._idle.get()
        try:
            request.get_input_tensor().data[: len(pictures)] = pictures
            request.start_async()
            request.wait()
            return np.array(request.get_output_tensor().data[: len(pictures)])
        finally:
            self._idle.put(request)

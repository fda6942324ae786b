"""Runs an encoder in torch, on the CPU or on a GPU."""

import contextlib
import copy
import logging
import math
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from kinesic.data.recipe import Recipe
from kinesic.errors import KinesicError
from kinesic.extract.pooling import ChangePooling
from kinesic.extract.runtimes.base import InputSpec
from kinesic.extract.weights import checked_source
from kinesic.machine import has_bf16
from kinesic.models.encoders.backbones import load_backbone
from kinesic.models.encoders.encoder import Encoder
from kinesic.transfers import DTYPES, is_asynchronous, pinned

log = logging.getLogger(__name__)

CPU_BATCH, GPU_BATCH = 4, 32
# A GPU is sent frames of up to four times the encoder's side, so past this the decoders resize them.
MAX_RESIZED = 512


class TorchRuntime:
    """A `Runtime`. One lasting thread launches all of its work, since cuDNN keeps its plans by thread.

    On a GPU that thread never waits. It queues a chunk's upload on a stream of its own, then the
    resizing, the network as one CUDA graph, the pooling and the download, and turns to the next chunk.
    """

    def __init__(self, encoder: Encoder, device: str, precision: str, batch_size: int) -> None:
        self.device, self.description = device, f"torch in {precision}"
        self._thread, self._exact = ThreadPoolExecutor(1), precision == "fp32"
        self._gpu: Any = torch.get_device_module(device) if is_asynchronous(device) else None
        self._thread.submit(self._load, encoder, DTYPES[precision], batch_size).result()
        resizes = bool(self._gpu) and encoder.size <= MAX_RESIZED and encoder.window == 1
        self.input_spec = InputSpec(encoder.size, len(self._batch), resizes, encoder.window)

    def encode(self, pictures: np.ndarray, changes: ChangePooling | None = None) -> np.ndarray:
        with self._gpu.device(self.device) if self._gpu else contextlib.nullcontext():
            staged = pinned(pictures) if self._gpu else torch.from_numpy(pictures)
            try:
                rows, wait = self._thread.submit(self._launch, staged, changes).result()
            except torch.OutOfMemoryError as error:
                raise KinesicError(
                    f"{self.device} ran out of memory. Free it, or add --set extract.batch_size=4."
                ) from error
            wait()
        return rows.numpy()

    @torch.inference_mode()
    def _load(self, encoder: Encoder, dtype: torch.dtype, batch_size: int) -> None:
        """Place the encoder, and halve the batch until it fits."""
        if self._gpu:
            self._gpu.set_device(self.device)  # For this thread, which then touches no other GPU.
            self._uploads = self._gpu.Stream()
        with torch.inference_mode(False):
            self.encoder = copy.deepcopy(encoder).cast(self.device, dtype)
        while True:
            try:
                self._batch = torch.zeros((batch_size, *encoder.shape), dtype=torch.uint8, device=self.device)
                self._forward: Callable[[], Tensor] = self._eager
                self._eager()
                break
            except torch.OutOfMemoryError:
                if not (batch_size := batch_size // 2):
                    raise
        if self.device.startswith("cuda"):
            self._forward = _graphed(self._eager)

    def _eager(self) -> Tensor:
        with _without_tf32() if self._exact else contextlib.nullcontext():
            return self.encoder(self._batch)

    @torch.inference_mode()
    def _launch(self, staged: Tensor, changes: ChangePooling | None) -> tuple[Tensor, Callable[[], None]]:
        """Return a chunk's rows on the host, and a function that waits until they are there."""
        pictures, parts = self._uploaded(staged), []
        for part in pictures.split(len(self._batch)):
            self._batch[: len(part)] = _resized(part, self.encoder.size)
            maps = self._forward()
            parts.append((changes(maps, len(part), torch) if changes else maps.clone())[: len(part)])
        rows = torch.cat(parts).to("cpu", non_blocking=bool(self._gpu))
        if not self._gpu:
            return rows, lambda: None
        done = self._gpu.Event(blocking=True)  # It sleeps while it waits, and leaves the core to a decoder.
        done.record()
        return rows, done.synchronize

    def _uploaded(self, staged: Tensor) -> Tensor:
        if not self._gpu:
            return staged.to(self.device)
        with self._gpu.stream(self._uploads):
            pictures = staged.to(self.device, non_blocking=True)
        self._gpu.current_stream().wait_stream(self._uploads)
        pictures.record_stream(self._gpu.current_stream())
        return pictures


def _resized(pictures: Tensor, size: int) -> Tensor:
    """Resize (N, H, W, 3) uint8 with the filter of `views.resize`."""
    if pictures.shape[-3:-1] == (size, size):
        return pictures
    planes = pictures.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    return F.interpolate(planes, (size, size), mode="bilinear", antialias=True).round_().permute(0, 2, 3, 1)


def _graphed(forward: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Capture a call as a CUDA graph, whose hundreds of kernels are then launched as one."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    try:
        # A network that waits for the GPU cannot be captured, so a trial run checks for that first.
        with warnings.catch_warnings(action="ignore"), contextlib.ExitStack() as stack:
            stack.callback(torch.cuda.set_sync_debug_mode, torch.cuda.get_sync_debug_mode())
            torch.cuda.set_sync_debug_mode("error")
            forward()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            output = forward()
    except RuntimeError as error:
        log.info("The encoder runs without a CUDA graph (%.100s).", error)
        return forward

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay


@contextlib.contextmanager
def _without_tf32() -> Iterator[None]:
    """By default, cuDNN gives fp32 convolutions only the mantissa of fp16."""
    settings: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, settings.fp32_precision = settings.fp32_precision, "ieee"
    try:
        yield
    finally:
        settings.fp32_precision = before


def torch_runtime(encoder: Encoder, device: str, precision: str, batch_size: int | None) -> TorchRuntime:
    """Put a copy of the encoder on a device. `auto` falls back to fp32 if half precision fails."""
    faster = "fp16" if device != "cpu" else "bf16" if has_bf16() else "fp32"
    chosen = precision if precision in DTYPES else faster
    batch_size = batch_size or math.ceil((CPU_BATCH if device == "cpu" else GPU_BATCH) / encoder.window)
    try:
        if precision not in DTYPES and not encoder.fits(DTYPES[chosen]):
            log.info("A weight of the encoder overflows %s, so it runs in fp32.", chosen)
            chosen = "fp32"
        return TorchRuntime(encoder, device, chosen, batch_size)
    except RuntimeError as error:
        if any(words in str(error) for words in ("out of memory", "busy or unavailable")):
            raise KinesicError(
                f"{device} is full or taken. See who uses it with nvidia-smi, or choose another --device."
            ) from error
        if precision in DTYPES or chosen == "fp32":
            raise KinesicError(
                f"The encoder cannot run in {chosen} on {device} ({error!s:.200}). "
                "Choose another --precision or --device."
            ) from error
        log.info("The encoder cannot run in %s on %s (%.100s), so it runs in fp32.", chosen, device, error)
        return torch_runtime(encoder, device, "fp32", batch_size)


def load_encoder(recipe: Recipe) -> Encoder:
    """Load a recipe's encoder as a torch module, in fp32 on the CPU."""
    backbone = load_backbone(
        checked_source(recipe), stage=recipe.stage, size=recipe.size, window=recipe.window or 1
    )
    cells = {"mean": 1, "grid": recipe.grid}.get(recipe.pooling)
    encoder = Encoder(backbone, cells, flat=recipe.pooling != "change")
    try:
        encoder(torch.zeros(1, *encoder.shape, dtype=torch.uint8))
    except (RuntimeError, AssertionError) as error:
        raise KinesicError(
            f"{recipe.encoder} cannot take pictures of {encoder.size} pixels: {error!s:.200}"
        ) from error
    return encoder

"""Runs an encoder in torch, on the CPU or on any number of GPUs."""

import contextlib
import copy
import functools
from collections.abc import Sequence

import numpy as np
import torch

from kinesic.errors import KinesicError
from kinesic.extract.batching import Lane, Runtime
from kinesic.machine import has_bf16
from kinesic.models.encoder import Encoder

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class TorchLane:
    """Stages uint8 pictures in its own pinned buffer and encodes them on its own CUDA stream.

    With two lanes on a GPU, one copies while the other computes.
    """

    def __init__(self, encoder: Encoder, device: str, batch_size: int) -> None:
        cuda = device.startswith("cuda")
        self.encoder, self.device, self.batch_size = encoder, device, batch_size
        shape = (batch_size, encoder.size, encoder.size, 3)
        self._staging = torch.empty(shape, dtype=torch.uint8, pin_memory=cuda)
        self._stream = functools.partial(torch.cuda.stream, torch.cuda.Stream(device)) if cuda else None
        if cuda:
            torch.cuda.synchronize(device)  # The weights were sent on the default stream.

    def __call__(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        staged = self._staging[: len(pictures)]
        np.stack(pictures, out=staged.numpy())
        with (self._stream or contextlib.nullcontext)():
            return self.encode(staged).cpu().numpy()

    @torch.inference_mode()
    def encode(self, staged: torch.Tensor) -> torch.Tensor:
        """Return rows on the device. When memory runs out, the batch is halved for good."""
        while True:
            try:
                parts = staged.split(self.batch_size)
                return torch.cat([self.encoder(part.to(self.device, non_blocking=True)) for part in parts])
            except torch.OutOfMemoryError as error:
                if self.batch_size == 1:
                    raise KinesicError(f"{self.device} has no memory left for even one frame.") from error
                self.batch_size //= 2


def torch_runtime(encoder: Encoder, devices: list[str], precision: str, batch_size: int | None) -> Runtime:
    """Put a copy of the encoder on each device."""
    on_cpu = devices == ["cpu"]
    automatic = ("bf16" if has_bf16() else "fp32") if on_cpu else "fp16"
    dtype = DTYPES.get(precision, DTYPES[automatic])
    batch_size = batch_size or (8 if on_cpu else 64)
    lanes: list[Lane] = []
    for device in devices:
        placed = copy.deepcopy(encoder).cast(device, dtype)
        try:
            placed(torch.zeros(1, encoder.size, encoder.size, 3, dtype=torch.uint8, device=device))
        except RuntimeError as error:  # Not every operation has every format.
            if precision != "auto" or dtype == torch.float32:
                raise KinesicError(
                    f"The encoder cannot run in {dtype} on {device} ({error!s:.200}). "
                    "Choose another --precision or --device."
                ) from error
            return torch_runtime(encoder, devices, "fp32", batch_size)
        lanes += [TorchLane(placed, device, batch_size) for _ in range(2 if "cuda" in device else 1)]
    return Runtime(lanes, encoder.size, batch_size)

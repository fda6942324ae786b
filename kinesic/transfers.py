"""Copies tensors to a device without making the host wait for it."""

import numpy as np
import torch
from torch import Tensor

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def is_asynchronous(device: str | torch.device) -> bool:
    """Tell whether copies to a device can be left to run. Apple's can read memory that has been freed."""
    return torch.device(device).type not in ("cpu", "mps")


def pinned(values: np.ndarray) -> Tensor:
    """Copy an array into page-locked memory, on this thread alone."""
    dtype = torch.from_numpy(np.empty(0, values.dtype)).dtype
    staged = torch.empty(values.shape, dtype=dtype, pin_memory=True)
    np.copyto(staged.numpy(), values)
    return staged


def upload(values: Tensor, device: str | torch.device) -> Tensor:
    """Send a tensor from the host. A copy from pageable memory would wait for all work that is queued."""
    if not is_asynchronous(device):
        return values.to(device)
    return values.pin_memory().to(device, non_blocking=True)

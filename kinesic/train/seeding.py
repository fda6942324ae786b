"""Seeds torch for a block of work, and leaves the process as it found it."""

import contextlib
from collections.abc import Iterator

import torch


def seed_device(seed: int, device: str) -> None:
    """Seed torch's generators of the CPU and of one device. `torch.manual_seed` would seed every GPU's."""
    torch.default_generator.manual_seed(seed)
    if device.startswith("cuda"):
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    elif device == "mps":
        torch.mps.manual_seed(seed)


@contextlib.contextmanager
def seeded(seed: int, *, threads: int | None = None, device: str = "cpu") -> Iterator[None]:
    """Seed torch, set its threads and flush denormals; then put all back as it was.

    Tiny gradients become denormal numbers, on which many CPUs are a hundred times slower. A GPU becomes
    the current one, and cuDNN keeps to its deterministic algorithms, so that resuming changes nothing.
    """
    with contextlib.ExitStack() as stack:
        gpus = [torch.device(device)] if device.startswith("cuda") else []
        if gpus:
            stack.enter_context(torch.cuda.device(device))
            stack.callback(setattr, torch.backends.cudnn, "deterministic", torch.backends.cudnn.deterministic)
            torch.backends.cudnn.deterministic = True
        stack.enter_context(torch.random.fork_rng(devices=gpus))
        stack.enter_context(torch.enable_grad())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_flush_denormal, bool(torch.tensor(1e-30) * 1e-10 == 0))
        seed_device(seed, device)
        torch.set_num_threads(threads or torch.get_num_threads())
        torch.set_flush_denormal(True)
        yield

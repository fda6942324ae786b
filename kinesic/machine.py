"""What this computer offers: devices, number formats and a cache folder."""

import os
import re
import shutil
import threading
import time
from pathlib import Path

from kinesic.errors import KinesicError

# kinesic reports a bad video itself, and the hub's client is not to describe this machine to the hub.
QUIET_LIBRARIES = {"OPENCV_FFMPEG_LOGLEVEL": "-8", "OPENCV_LOG_LEVEL": "OFF", "HF_HUB_DISABLE_TELEMETRY": "1"}


def devices(request: str) -> list[str]:
    """Turn `--device` into torch device names. `auto` and `cuda` give every visible GPU."""
    if not re.fullmatch(r"auto|cpu|mps|meta|cuda(:\d+)?", request):
        raise KinesicError(f"Unknown device {request!r}. Choose from: auto, cpu, cuda, cuda:N, mps.")
    # Asking torch takes seconds, so it is asked only where there is an NVIDIA driver.
    if request == "cpu" or (request == "auto" and not has_nvidia_driver()):
        return ["cpu"]
    import torch

    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() * torch.cuda.is_available())]
    if request == "auto" or (request == "cuda" and gpus):
        return gpus or ["cpu"]
    if request in gpus or request == "meta" or (request == "mps" and torch.backends.mps.is_available()):
        return [request]
    raise KinesicError(f"torch sees no device {request!r} here. Use --device cpu, or see `kinesic doctor`.")


def has_nvidia_driver() -> bool:
    """Tell, without torch, whether there may be a GPU."""
    return bool(shutil.which("nvidia-smi")) or Path("/dev/nvidiactl").exists()


def instruction_cap() -> str:
    """Return the newest instruction set that the user lets oneDNN use, or "" if there is no cap."""
    return (os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")).upper()


def has_bf16(device: str = "cpu") -> bool:
    """Tell whether torch multiplies bfloat16 in hardware, under any cap on a CPU's instruction set."""
    import torch

    if device != "cpu":
        return device.startswith("cuda") and torch.cuda.is_bf16_supported(including_emulation=False)
    cap = instruction_cap() or "ALL"
    allowed = any(word in cap for word in ("ALL", "DEFAULT", "BF16", "FP16", "AMX", "AVX10"))
    return allowed and torch.cpu._is_avx512_bf16_supported()


def cache_folder() -> Path:
    """Return where converted encoders are kept. Anything in it can be deleted."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("KINESIC_CACHE") or Path(home) / "kinesic")


def exit_with(parent: int) -> None:
    """End this worker process once process `parent` is gone, even if that was by `kill -9`."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.getppid() == parent:
        threading.Thread(target=watch, daemon=True).start()

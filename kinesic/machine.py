"""What this computer offers: cores, devices, number formats and a cache folder."""

import functools
import logging
import os
import re
import shutil
import subprocess
import threading
import time
import warnings
from pathlib import Path

from kinesic.errors import KinesicError

log = logging.getLogger(__name__)

# kinesic reports a bad video itself, and the hub's client is not to describe this machine to the hub.
QUIET_LIBRARIES = {"OPENCV_FFMPEG_LOGLEVEL": "-8", "OPENCV_LOG_LEVEL": "OFF", "HF_HUB_DISABLE_TELEMETRY": "1"}


def cores() -> int:
    """Return how many cores this process may use. SLURM does not always bind a job to its own."""
    import joblib

    granted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "")
    return min(joblib.cpu_count(), int(granted)) if granted.isdecimal() else int(joblib.cpu_count())


def devices(request: str) -> list[str]:
    """Turn `--device` into torch device names. `auto` and `cuda` give every GPU that torch can use."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", request):
        raise KinesicError(f"Unknown device {request!r}. Choose from: auto, cpu, cuda, cuda:N, mps.")
    # Asking torch takes seconds, so it is asked only where there is an NVIDIA driver.
    if request == "cpu" or (request == "auto" and not has_nvidia_driver()):
        return ["cpu"]
    import torch

    gpus, fault = usable_gpus()
    if request in ("auto", "cuda") and gpus:
        return list(gpus)
    if request in gpus or (request == "mps" and torch.backends.mps.is_available()):
        return [request]
    if request != "auto":
        raise KinesicError(f"torch sees no device {request!r} here. {fault or 'See `kinesic doctor`.'}")
    if fault and (os.environ.get("SLURM_JOB_GPUS") or os.environ.get("SLURM_STEP_GPUS")):
        raise KinesicError(f"This job was given a GPU. {fault} To go on without it, add --device cpu.")
    if fault:
        _warn_once(f"{fault} Going on with the CPU, which is far slower.")
    return ["cpu"]


@functools.cache
def usable_gpus() -> tuple[tuple[str, ...], str]:
    """Return the GPUs that torch has kernels for, and a reason if it can use none of the driver's."""
    import torch

    with warnings.catch_warnings(record=True, action="always") as complaints:
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        built = torch.cuda.get_arch_list()
        gpus = tuple(
            f"cuda:{n}" for n in range(count) if has_kernels(built, torch.cuda.get_device_capability(n))
        )
    if gpus or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (listed := ask_driver("name")):
        return gpus, ""
    if not torch.version.cuda:
        cause = "this build of torch has no CUDA"
    elif count:
        cause = f"this build has kernels only for {', '.join(built)}"
    else:
        cause = str(complaints[0].message).split(". ")[0] if complaints else "CUDA did not start"
    fix = "Install a build of torch for that GPU and for a CUDA version that nvidia-smi allows."
    return (), f"torch {torch.__version__} cannot use this machine's {listed[0]}: {cause}. {fix}"


def has_kernels(built: list[str], capability: tuple[int, int]) -> bool:
    """Tell whether a build for the architectures `built` runs on a GPU. PTX runs on every later one too."""
    found = (re.match(r"(sm|compute)_(\d+)(\d)", name) for name in built)
    targets = [(each[1], (int(each[2]), int(each[3]))) for each in found if each]
    fits = (own <= capability and (kind == "compute" or own[0] == capability[0]) for kind, own in targets)
    return not targets or any(fits)  # ROCm names its architectures otherwise.


def has_nvidia_driver() -> bool:
    """Tell, without torch, whether there may be a GPU."""
    return bool(shutil.which("nvidia-smi")) or Path("/dev/nvidiactl").exists()


def ask_driver(field: str) -> list[str]:
    """Return one of nvidia-smi's fields for each GPU, or nothing if it does not answer."""
    words = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        return subprocess.check_output(words, stderr=subprocess.DEVNULL, text=True, timeout=30).splitlines()
    except (OSError, subprocess.SubprocessError):
        return []


def processes_on(gpu: str, *, each_gib: int, limit: int) -> int:
    """Return how many processes of `each_gib` a GPU has room for, up to `limit`."""
    import torch

    return min(limit, round(torch.cuda.get_device_properties(gpu).total_memory / 2**30) // each_gib)


def describe(device: str) -> str:
    """Name a device for the log."""
    if device.startswith("cuda"):
        import torch

        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"the CPU ({cores()} {'cores' if cores() > 1 else 'core'})" if device == "cpu" else device


@functools.cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def instruction_cap() -> str:
    """Return the newest instruction set that the user lets oneDNN use, or "" if there is no cap."""
    return (os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")).upper()


def has_bf16(device: str = "cpu") -> bool:
    """Tell whether torch multiplies bfloat16 in hardware, under any cap on a CPU's instruction set."""
    import torch

    if device != "cpu":
        return device.startswith("cuda") and torch.cuda.get_device_capability(device)[0] >= 8
    cap = instruction_cap() or "ALL"
    allowed = any(word in cap for word in ("ALL", "DEFAULT", "BF16", "FP16", "AMX", "AVX10"))
    return allowed and torch.cpu._is_avx512_bf16_supported()


def cache_folder() -> Path:
    """Return where converted encoders are kept. Anything in it can be deleted."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("KINESIC_CACHE") or Path(home) / "kinesic")


@functools.cache
def exit_with(parent: int) -> None:
    """End this worker process once process `parent` is gone, even if that was by `kill -9`.

    `os.getppid` would not do: on Windows it never changes, and in a venv it names a launcher.
    """
    import psutil

    def watch() -> None:
        try:
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        except psutil.NoSuchProcess:
            pass
        os._exit(1)

    if parent != os.getpid():
        threading.Thread(target=watch, daemon=True).start()

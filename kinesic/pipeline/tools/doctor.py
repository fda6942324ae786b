"""The `doctor` command."""

import base64
import importlib.metadata
import importlib.util
import os
import platform
import tempfile
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

import kinesic
from kinesic.data.types import Stream
from kinesic.data.video.reader import open_video
from kinesic.errors import KinesicError, install_hint
from kinesic.extract.landmarks.weights import lacking_networks, network_files
from kinesic.extract.weights import local_weights, weights_folder
from kinesic.machine import cache_folder, cores, has_bf16, has_nvidia_driver, usable_gpus
from kinesic.models.encoders.sources import SHORT_NAMES
from kinesic.pipeline.tools.fetch import encoders_of

# Each extra, by the module that it brings and what that is for.
EXTRAS = {
    "cpu": ("openvino", "landmarks, faster extraction on a CPU, and int8"),
    "dask": ("distributed", "--scheduler"),
    "onnx": ("onnx", "export"),
    "mars": ("scipy", "importing MARS"),
    "tables": ("pyarrow", "DataFrames and Parquet"),
    "video": ("transformers", "VideoMAE and V-JEPA 2"),
}
# One black frame in each codec, in base 64. A decoder can be listed and still not work, so each is tried.
SAMPLES = {
    "H.264": (
        "AAABZ2QACqzZRCaEAAADAAQAAAMA8DxIllgAAAABaO+DvLAAAAFliIQAJ//o/8JVP7vA3XBP/73yf6yrpf6dG5Ft"
        "aEKqbIsD5HLawQ=="
    ),
    "HEVC": (
        "AAABQAEMAf//AWAAAAMAkAAAAwAAAwAelZQJAAAAAUIBAQFgAAADAJAAAAMAAAMAHqAggQWWVlSkwuaAgAAAAwCA"
        "AAAPBAAAAAFEAcBzwIkAAAEoAawjgOmw//39jvmDP+A="
    ),
    "VP9": (
        "REtJRgAAIABWUDkwQABAAB4AAAABAAAAAQAAAAAAAABxAAAAAAAAAAAAAACCSYNCAAPwA/YCOCQcGA4AACBAAGtD"
        "///1/32A/ZN8h2chYyGuD3pB9EZgqJ9aIhCEjSeaF98R42c0JMYSkkhwcT//+3/O6z8iuS6+PyCjXNwajjMppfaD"
        "QOw1p/tytCiw1KIa0i/6QxTJV7OwBOCSAA=="
    ),
    "AV1": (
        "REtJRgAAIABBVjAxQABAAB4AAAABAAAAAQAAAAAAAAAfAAAAAAAAAAAAAAASAAoLAgAABRV//Er5AEAyDhAAiYIAAAAAAAAa4MNk"
    ),
}


@dataclass(frozen=True)
class DoctorReport:
    """What `doctor` found on this machine.

    Attributes:
        versions: The versions of kinesic, Python and the main libraries.
        devices: A description of the CPU and of each usable GPU.
        precisions: For each device, the values of `precision` that its hardware supports.
        codecs: For each video codec, whether a test frame could be decoded.
        extras: For each optional extra, whether it is installed.
        weights: The file of each common encoder and landmark network that has been downloaded.
        fixes: What to do about anything that would stop or slow a run. Empty if all is well.
    """

    versions: dict[str, str]
    devices: dict[str, str]
    precisions: dict[str, tuple[str, ...]]
    codecs: dict[str, bool]
    extras: dict[str, bool]
    weights: dict[str, Path]
    fixes: tuple[str, ...]

    def __str__(self) -> str:
        devices = [f"{name}: {of}; {', '.join(self.precisions[name])}" for name, of in self.devices.items()]
        states = {name: "installed" if there else "absent" for name, there in self.extras.items()}
        sections = {
            "Versions": [", ".join(f"{name} {version}" for name, version in self.versions.items())],
            "Devices": devices,
            "Codecs": [", ".join(name if works else f"no {name}" for name, works in self.codecs.items())],
            "Extras": [f"{name}: {state} ({EXTRAS[name][1]})" for name, state in states.items()],
            "Weights": [f"{name}: {file}" for name, file in self.weights.items()] or ["none"],
            "To fix": list(self.fixes) or ["nothing"],
        }
        return "\n".join("\n  ".join([title, *lines]) for title, lines in sections.items())


def doctor() -> DoctorReport:
    """Check this machine's devices, codecs, optional packages and weights, without using the network.

    Returns:
        What was found, and how to fix anything that would stop or slow a run.
    """
    import torch

    extras = {name: bool(importlib.util.find_spec(module)) for name, (module, _) in EXTRAS.items()}
    gpus, gpu_fault = usable_gpus() if has_nvidia_driver() else ((), "")
    devices = {"cpu": f"{cores()} cores, {torch.backends.cpu.get_cpu_capability()}"}
    precisions = {"cpu": ("fp32", *["bf16"] * has_bf16(), *["int8"] * extras["cpu"])}
    for name in gpus:
        gpu = torch.cuda.get_device_properties(name)
        devices[name] = f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB"
        precisions[name] = ("fp32", "fp16", *["bf16"] * (gpu.major >= 8))
    codecs = {name: _decodes(base64.b64decode(sample)) for name, sample in SAMPLES.items()}
    codecs["MJPEG"] = _decodes(cv2.imencode(".jpg", np.zeros((64, 64), np.uint8))[1].tobytes())
    names = sorted({*SHORT_NAMES.values(), *(file.stem for file in weights_folder().glob("*.safetensors"))})
    weights = {name: file for name in names if (file := local_weights(name))}
    lacking = lacking_networks()
    weights |= {name: file for name, file in network_files().items() if name not in lacking}
    versions = {
        "kinesic": kinesic.__version__,
        "Python": platform.python_version(),
        "OpenCV": cv2.__version__,
    }
    versions |= {name: importlib.metadata.version(name) for name in ("torch", "timm", "av", "h5py")}

    fixes = [gpu_fault] if gpu_fault else []
    if not extras["cpu"]:
        faster = "" if gpus else ", and extraction on a CPU is faster with it"
        fixes.append(f"Landmarks need OpenVINO{faster}. {install_hint('cpu')}")
    if not all(codecs.values()):
        fixes.append("PyAV lacks a codec. Run: pip install --force-reinstall --only-binary av av")
    if not all(map(local_weights, encoders_of(None))):
        fixes.append("The default weights are not here. Where there is a network, run: kinesic fetch")
    if lacking:
        fixes.append(
            "The landmark networks are absent or damaged. Where there is a network, run: "
            "kinesic fetch landmarks"
        )
    cache = cache_folder().absolute()
    if not os.access(next(folder for folder in (cache, *cache.parents) if folder.exists()), os.W_OK):
        fixes.append(f"{cache_folder()} cannot be written. Set KINESIC_CACHE to a folder that can.")
    return DoctorReport(versions, devices, precisions, codecs, extras, weights, tuple(fixes))


def _decodes(sample: bytes) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "sample")).write_bytes(sample)
        try:
            return any(open_video(Stream(path)))
        except KinesicError:
            return False

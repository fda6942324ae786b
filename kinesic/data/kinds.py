"""Says what a file or a folder is, when it was given in the place of something else."""

import contextlib
import itertools
from pathlib import Path

import h5py

from kinesic.data.video.frames import PICTURE_SUFFIXES, VIDEO_SUFFIXES
from kinesic.errors import KinesicError

UNREAD = "in a format that kinesic does not read"
_FEATURES = "Give its folder to `train` or `predict` as --features, beside a manifest."
_IMPORT = "Make a manifest from it with `kinesic import {}`."
# What each suffix stands for, and what can be done with it.
OTHER_KINDS = {
    suffix: kind
    for suffixes, kind in (
        (VIDEO_SUFFIXES, ("a video", "")),
        (PICTURE_SUFFIXES, ("a picture", "")),
        ((".npy", ".npz"), ("a NumPy array", "")),
        ((".h5", ".hdf5", ".slp"), ("an HDF5 file", "")),
        ((".eaf",), ("an ELAN file", _IMPORT.format("elan"))),
        ((".boris",), ("a BORIS project", _IMPORT.format("boris"))),
        ((".yaml", ".yml"), ("a file of settings", "Give it with -c.")),
        ((".json",), ("a JSON file", "")),
        ((".safetensors", ".pt", ".pth", ".onnx"), ("a network's weights", "")),
        ((".zip", ".gz", ".tar", ".tgz", ".xz", ".7z", ".rar"), ("an archive", "Unpack it first.")),
        ((".wav", ".mp3", ".m4a", ".flac"), ("a sound file", "")),
        ((".pdf", ".docx", ".html"), ("a document", "")),
        (
            (".c3d", ".mat", ".edf", ".bdf", ".xdf", ".bag", ".mcap", ".gt3x", ".cwa", ".tak", ".parquet"),
            (UNREAD, "Export it as CSV."),
        ),
        ((".xls", ".xlsb", ".ods", ".numbers"), (UNREAD, "Save it as .xlsx or CSV.")),
    )
    for suffix in suffixes
}


def is_store(path: Path) -> bool:
    """Tell a store, even a damaged one, from any other file."""
    with contextlib.suppress(OSError):
        if path.suffix.lower() in (".h5", ".hdf5") and path.is_file():
            with h5py.File(path, "r") as file:
                return "recipe" in file.attrs
    return False


def refuse_other_kind(path: Path, wanted: str) -> None:
    """Refuse what is plainly not the `wanted` thing, such as "a run", by saying what it is instead."""
    if (path / "run.json").is_file():
        kind = "a run", f"Its stores, if it made any, are in {path / 'features'}."
    elif path.is_dir() and any(map(is_store, itertools.islice(path.glob("*.h5"), 5))):
        kind = "a features folder", _FEATURES.replace("its folder", "it")
    elif is_store(path):
        kind = "a store of features", _FEATURES
    elif path.suffix.lower() in OTHER_KINDS and path.is_file():
        kind = OTHER_KINDS[path.suffix.lower()]
    else:
        return
    if kind[0] != wanted:
        raise KinesicError(f"{path} is {kind[0]}, but {wanted} is needed here. {kind[1]}".strip())

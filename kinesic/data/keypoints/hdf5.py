"""Reads the HDF5 files of DeepLabCut and SLEAP, with h5py alone."""

import contextlib
import io
import json
import pickle
from pathlib import Path
from typing import Any, NoReturn

import h5py
import numpy as np

from kinesic.data.keypoints.detections import (
    LABELLED_PICTURES,
    Column,
    Detections,
    axis_of,
    blank,
    check_size,
)
from kinesic.errors import KinesicError
from kinesic.guesses import report_guess

SLEAP_AXES = ("track", "xy", "node", "frame")
SLEAP_PREDICTED = 1
# The index, the columns' labels and the values.
DataFrame = tuple[np.ndarray, list[Any], np.ndarray]


class _PlainUnpickler(pickle.Unpickler):
    """Reads lists, tuples and text. It can look up no class or function, and so runs no code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(
            f"its column names hold a pickled {module}.{name}, which is never loaded"
        )


def holds_poses(path: Path) -> bool:
    """Tell a pose tool's file from other HDF5 files, such as stores. A damaged one counts, to fail later."""
    with contextlib.suppress(OSError), h5py.File(path) as file:
        return "node_names" in file or "pred_points" in file or _data_frame(file) is not None
    return True


def read_hdf5(path: Path, *, peek: bool) -> Detections:
    """Read DeepLabCut's predictions, SLEAP's analysis file, or a SLEAP project of one video."""
    rows = slice(1 if peek else None)
    with h5py.File(path) as file:
        if "node_names" in file:
            return _sleap_analysis(path, file, rows)
        if "pred_points" in file:
            return _sleap_project(path, file, rows)
        if (group := _data_frame(file)) is not None:
            return _deeplabcut(path, group, rows)
    raise KinesicError(f"{path} is from neither DeepLabCut nor SLEAP. Save its values as .npy or CSV.")


def _data_frame(file: h5py.File) -> h5py.Group | None:
    groups = (each for each in file.values() if isinstance(each, h5py.Group))
    return next((group for group in groups if "table" in group or "block0_values" in group), None)


def _read(path: Path, data: h5py.Dataset, part: Any = ()) -> np.ndarray:
    check_size(path, data.size, max(1, data.dtype.itemsize // 8))
    return data[part]


def _texts(data: h5py.Dataset) -> list[str]:
    return [text.decode() for text in data[:]]


def _table_frame(path: Path, group: h5py.Group, rows: slice) -> DataFrame:
    table, attributes = _read(path, group["table"], rows), group["table"].attrs
    blocks = [name for name in table.dtype.names or () if name.startswith("values_block")]
    labels = []
    for key in (f"{name}_kind" for name in blocks if f"{name}_kind" in attributes):
        labels += _PlainUnpickler(io.BytesIO(attributes[key]), encoding="utf-8").load()
    return table["index"], labels, np.hstack([table[name] for name in blocks])


def _fixed_frame(path: Path, group: h5py.Group, rows: slice) -> DataFrame:
    blocks = [f"block{index}" for index in range(group.attrs["nblocks"])]
    labels: list[Any] = []
    for block in blocks:
        levels = []
        for level in range(group.attrs[f"{block}_items_nlevels"]):
            names = _texts(group[f"{block}_items_level{level}"])
            levels.append([names[code] for code in group[f"{block}_items_label{level}"]])
        labels += zip(*levels, strict=True)
    index = _read(path, group["axis1"], rows) if "axis1" in group else np.array(["several levels"])
    return index, labels, np.hstack([_read(path, group[f"{block}_values"], rows) for block in blocks])


def _deeplabcut(path: Path, group: h5py.Group, rows: slice) -> Detections:
    """Read a pandas data frame, in its table format or its fixed one. Each has a block for each dtype."""
    frames, labels, values = (_table_frame if "table" in group else _fixed_frame)(path, group, rows)
    if frames.dtype.kind in "SU":
        raise KinesicError(f"{path} {LABELLED_PICTURES}")
    if not labels and not values.shape[1] % 3:
        report_guess(path, "columns without names are taken for each point's x, y and likelihood")
        labels = [(point, axis) for point in range(values.shape[1] // 3) for axis in "xyc"]
    named = all(isinstance(each, tuple) and axis_of(each[-1]) for each in labels)
    if not named or len(labels) != values.shape[1]:
        raise ValueError("its columns are not body parts with x, y and likelihood")
    columns = [
        Column(str(each[1]) if len(each) > 3 else "", str(each[-2]), axis_of(each[-1]) or "")
        for each in labels
    ]
    return Detections.of_columns(path, columns, frames.astype(np.int64), values)


def _sleap_analysis(path: Path, file: h5py.File, rows: slice) -> Detections:
    def ordered(name: str, wanted: tuple[str, ...]) -> np.ndarray:
        stated = file[name].attrs.get("dims")
        axes = json.loads(stated) if stated else [axis for axis in SLEAP_AXES if axis in wanted]
        part = tuple(rows if axis == "frame" else slice(None) for axis in axes)
        return _read(path, file[name], part).transpose([axes.index(axis) for axis in wanted])

    places = ordered("tracks", ("frame", "track", "node", "xy"))
    scored = "point_scores" in file
    scores = ordered("point_scores", ("frame", "track", "node")) if scored else np.ones(places.shape[:3])
    values = np.concatenate([places, np.nan_to_num(scores, nan=1)[..., None]], axis=3)  # NaN if set by hand.
    names = _texts(file["track_names"]) if "track_names" in file else []
    return Detections.of_tracks(_texts(file["node_names"]), np.arange(len(values)), values, names)


def _sleap_project(path: Path, file: h5py.File, rows: slice) -> Detections:
    """Read the predicted instances, or the user's corrections of them where there are any."""
    metadata = json.loads(file["metadata"].attrs["json"])
    frames, instances = _read(path, file["frames"]), _read(path, file["instances"])
    if len(np.unique(frames["video"])) > 1 or len(metadata["skeletons"]) != 1:
        raise KinesicError(f"{path} has several videos or skeletons. Export an analysis file for each video.")
    (skeleton,) = metadata["skeletons"]
    points = [metadata["nodes"][node["id"]]["name"] for node in skeleton.get("nx_graph", skeleton)["nodes"]]
    instances = instances[~np.isin(instances["instance_id"], instances["from_predicted"])][rows]
    values = blank(path, len(instances), len(points), 3)
    predicted = instances["instance_type"] == SLEAP_PREDICTED
    for name, own in (("pred_points", predicted), ("points", ~predicted)):
        found = _read(path, file[name])[
            instances["point_id_start"][own, None].astype(int) + np.arange(len(points))
        ]
        scores = np.nan_to_num(found["score"], nan=1) if name == "pred_points" else 1
        values[own] = np.stack([found["x"], found["y"], scores * found["visible"]], axis=2)
    # Before format 1.1, 0 was a pixel's corner, and not its centre.
    if file["metadata"].attrs.get("format_id", 1) < 1.1:
        values[..., :2] -= 0.5
    numbers = frames["frame_idx"][instances["frame_id"]].astype(np.int64)
    names = [json.loads(track)[1] for track in file["tracks_json"]]
    return Detections(points, numbers, values, instances["track"].astype(int), names)

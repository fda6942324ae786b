"""Writes `samples.tar.xz`: two made-up mice, as saved by the libraries that pose tools use.

To run it, install pandas, tables, sleap-io and pose-format. The tests need none of them.
"""

import tarfile
import tempfile
from pathlib import Path

import numpy as np

ARCHIVE = Path(__file__).with_name("samples.tar.xz")
NAMES, POINTS = ["dark", "pale"], ["snout", "tail"]
# Frames × mice × points × (x, y, confidence). The dark one is on the right, and is not seen in frame 2.
MICE = np.zeros((6, 2, 2, 3))
MICE[..., 0] = np.arange(6)[:, None, None] + [[200.5, 220.5], [10.5, 30.5]]
MICE[..., 1:] = [[50, 0.75], [70, 0.25]]
MICE[2, 0] = MICE[4, 1, 1] = np.nan


def deeplabcut(folder):
    import pandas as pd

    levels = {
        "scorer": ["net"],
        "individuals": NAMES,
        "bodyparts": POINTS,
        "coords": ["x", "y", "likelihood"],
    }
    columns = pd.MultiIndex.from_product(list(levels.values()), names=list(levels))
    both = pd.DataFrame(MICE.reshape(6, -1), columns=columns)
    for name, frame in ("both", both), ("pale", both.xs("pale", axis=1, level="individuals")):
        frame.to_csv(folder / f"{name}_dlc.csv")
        for kind in "table", "fixed":
            frame.to_hdf(folder / f"{name}_dlc_{kind}.h5", key="df_with_missing", format=kind)


def sleap(folder):
    import sleap_io

    skeleton, video = sleap_io.Skeleton(list(POINTS)), sleap_io.Video("mice.mp4", open_backend=False)
    tracks = [sleap_io.Track(name) for name in NAMES]
    frames = []
    for index, mice in enumerate(MICE):
        instances = [
            sleap_io.PredictedInstance.from_numpy(mouse[:, :2], skeleton, mouse[:, 2], 0.5, track=track)
            for mouse, track in zip(mice, tracks, strict=True)
            if not np.isnan(mouse).all()
        ]
        frames.append(sleap_io.LabeledFrame(video, index, instances))
    labels = sleap_io.Labels(frames)
    sleap_io.save_slp(labels, folder / "both_sleap.slp")
    for preset in "matlab", "standard":
        sleap_io.save_analysis_h5(labels, folder / f"both_sleap_{preset}.h5", preset=preset)
    for name, kind in ("both", "sleap"), ("both", "points"), ("both", "instances"), ("untracked", "frames"):
        sleap_io.save_csv(labels, folder / f"{name}_sleap_{kind}.csv", format=kind)


def pose(folder):
    from pose_format import Pose
    from pose_format.numpy import NumPyPoseBody
    from pose_format.pose_header import PoseHeader, PoseHeaderComponent, PoseHeaderDimensions

    component = PoseHeaderComponent("MOUSE", POINTS, [(0, 1)], [(255, 0, 0)], "XYC")
    header = PoseHeader(0.2, PoseHeaderDimensions(320, 240), [component])
    values = np.nan_to_num(MICE).astype(np.float32)
    with (folder / "untracked.pose").open("wb") as file:
        Pose(header, NumPyPoseBody(10, values[..., :2], values[..., 2])).write(file)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp, tarfile.open(ARCHIVE, "w:xz") as archive:
        for write in deeplabcut, sleap, pose:
            write(Path(temp))
        for path in sorted(Path(temp).iterdir()):
            archive.add(path, path.name)

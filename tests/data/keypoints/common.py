"""Reads keypoint files as extraction does, and writes OpenPose's."""

import json

from kinesic.data.signals.layout import usual_layout
from kinesic.data.signals.reader import read_signal
from kinesic.data.types import Stream


def read(path, person=None, rate=10):
    """Return a file's layout, its signal, and the values as frames × points × layout."""
    stream = Stream(path, rate, person=person)
    layout = usual_layout([stream])
    signal = read_signal(stream, layout.channels, layout.keypoints)
    return layout, signal, signal.values.reshape(len(signal.times), -1, len(layout.keypoints or "x"))


def write_openpose(folder, frames):
    """Write the bodies, each of points × 3, that `frames` has for each frame's number."""
    folder.mkdir(parents=True)
    for number, bodies in frames.items():
        people = [
            {"person_id": [-1], "pose_keypoints_2d": body.ravel().tolist(), "face_keypoints_2d": []}
            for body in bodies
        ]
        (folder / f"clip_{number:012}_keypoints.json").write_text(
            json.dumps({"version": 1.3, "people": people})
        )
    return folder

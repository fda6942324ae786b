"""Frames of real people, and where their points are."""

import cv2
import numpy as np

from kinesic.data.types import Stream
from kinesic.data.video.reader import open_video
from kinesic.extract.landmarks.tracking import Tracker

NOSE, LEFT_HAND, RIGHT_HAND = 0, 33, 54


def frames_of(path):
    return [cv2.cvtColor(load(), cv2.COLOR_BGR2RGB) for _, _, load in open_video(Stream(path))]


def clip(shared_data, number):
    return shared_data / f"upper_body/video/M_{number:05}.avi"


def tracked(frames, person=None, fps=10):
    """Return frames × 75 × (x, y, confidence), in pixels."""
    return np.array(list(map(Tracker(person, fps), frames)))


def apart(one, other):
    return np.linalg.norm(one[..., :2] - np.asarray(other)[..., :2], axis=-1)


def pasted(picture, size, left, top):
    frame = np.full((size[1], size[0], 3), 110, np.uint8)
    frame[top : top + len(picture), left : left + picture.shape[1]] = picture
    return frame

import numpy as np
import pytest

from kinesic.data.signals.layout import usual_layout
from kinesic.data.signals.reader import read_signal
from kinesic.data.types import Stream
from kinesic.errors import KinesicError
from tests.data.keypoints.common import read


def saved(folder, values, name="a.npy"):
    np.save(folder / name, values)
    return folder / name


@pytest.mark.parametrize(
    ("shape", "scales", "expected"),
    [
        ((9, 5, 2), 1, "xy"),
        ((9, 5, 3), 1, "xyz"),
        ((9, 5, 3), (640, 480, 1), "xyc"),
        ((9, 5, 4), 1, "xyzc"),
        ((9, 3, 3), 1, None),
        ((9, 5, 6), 1, None),
        ((9, 75), 1, None),
    ],
)
def test_shape_and_values_tell_the_layout(tmp_path, shape, scales, expected):
    values = (np.random.default_rng(0).random(shape) * scales).astype(np.float32)
    layout, signal, _ = read(saved(tmp_path, values))
    assert (layout.keypoints, signal.values.tolist()) == (expected, values.reshape(9, -1).tolist())


@pytest.mark.parametrize("blank", [np.nan, 0])
def test_missing_points_in_one_file_give_all_a_confidence(tmp_path, blank):
    whole, partial = np.full((2, 3, 4, 3), 5.0)
    partial[1, 2:] = blank
    streams = [Stream(saved(tmp_path, each, f"{n}.npy")) for n, each in enumerate([whole] * 30 + [partial])]
    assert usual_layout(streams).keypoints == "xyzc"
    assert read_signal(streams[0], None, "xyzc").values[1].tolist() == [5, 5, 5, 1] * 4
    assert read_signal(streams[-1], None, "xyzc").values[1].tolist() == [5, 5, 5, 1] * 2 + [0] * 8


def test_a_shape_that_does_not_fit_the_layout_is_refused(tmp_path):
    with pytest.raises(KinesicError, match=r"a.npy has the shape \(4, 7\), but frames × points × 3"):
        read_signal(Stream(saved(tmp_path, np.ones((4, 7)))), None, "xyz")


@pytest.mark.parametrize(
    ("folder", "expected"),
    [("hand_gestures/skeleton", "xyz"), ("gesture_phases/skeleton", "xyz"), ("knot_tying/kinematics", None)],
)
def test_real_recordings(shared_data, folder, expected):
    assert usual_layout([Stream(path) for path in (shared_data / folder).iterdir()]).keypoints == expected

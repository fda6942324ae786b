import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinesic.errors import KinesicError
from tests.data.keypoints.common import read
from tests.signals import write_csv


def table(folder, text, **options):
    (folder / "t.csv").write_text(text)
    return read(folder / "t.csv", **options)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("nose_x,nose_y,wrist_x,wrist_y", "xy"),
        ("NoseX,NoseY,NoseZ,NavelX,NavelY,NavelZ", "xyz"),
        ("x0,y0,x1,y1,x2,y2,x3,y3", "xy"),
        ("x_face_0,x_pose_0,y_face_0,y_pose_0", "xy"),
        ("A.x,A.y,A.score", "xyc"),
        ("x1,y1,z1,v1,x2,y2,z2,v2", "xyzc"),
        ("x,y,z", None),
        ("acc_x,acc_y,acc_z,gyro_x,gyro_y,gyro_z", None),
        ("ax,ay,az,gx,gy,gz", None),
        ("aX,aY,aZ,gX,gY,gZ", None),
        ("userAcceleration.x,userAcceleration.y,rotationRate.x,rotationRate.y", None),
        ("x1,y1,z1,x2,y2,z2", None),
        ("left_x,left_y,left_z,left_w,right_x,right_y,right_z,right_w", None),
        ("tip_x,tip_y,tip_vel_x,tip_vel_y", None),
        ("left_x,left_y,right_x,right_y,grip,pedal", None),
    ],
)
def test_which_columns_are_points(tmp_path, header, expected):
    values = np.arange(1.5, header.count(",") + 2)
    layout, signal, _ = table(tmp_path, f"{header}\n" + f"{','.join(map(str, values))}\n" * 2)
    assert (layout.keypoints, sorted(signal.values[0])) == (expected, values.tolist())


def test_skipped_frames_keep_their_time_and_are_missing(tmp_path):
    rows = "".join(f"track_0,{frame},0.9,{frame}.5,7,0.5\n" for frame in (2, 3, 4, 7))
    layout, signal, points = table(
        tmp_path, "track,frame_idx,instance.score,nose.x,nose.y,nose.score\n" + rows
    )
    assert layout.channels == ("nose.x", "nose.y", "nose.confidence")
    assert (signal.times.tolist(), signal.extent.end) == ([frame / 10 for frame in range(8)], 0.8)
    assert points[:, 0, 0].tolist() == [0, 0, 2.5, 3.5, 4.5, 0, 0, 7.5]
    assert points[:, 0, 2].tolist() == [0, 0, 0.5, 0.5, 0.5, 0, 0, 0.5]


def test_a_row_for_each_hand_is_one_person_but_a_type_of_gesture_is_no_part(tmp_path):
    text = "frame,handedness,x0,y0,c0\n0,Right,1,2,1\n0,Left,3,4,1\n1,Right,5,6,1\n"
    assert table(tmp_path, text)[1].values.tolist() == [[3, 4, 1, 1, 2, 1], [0, 0, 0, 5, 6, 1]]
    text = "frame,type,x0,y0,c0\n0,wave,1,2,1\n1,rest,5,6,1\n"
    assert table(tmp_path, text)[1].values.tolist() == [[1, 2, 1], [5, 6, 1]]


def test_a_tool_may_look_at_every_fifth_frame(tmp_path):
    rows = "".join(f"{frame},1,2,3,4\n" for frame in (6, 11, 16, 26))
    _, signal, points = table(tmp_path, "frame,nose_x,nose_y,tail_x,tail_y\n" + rows)
    assert signal.samples.tolist() == [1, 6, 11, 16, 21, 26]
    assert points[:, 0, 2].tolist() == [0, 1, 1, 1, 0, 1]


def test_a_time_column_stands_in_for_the_rate(tmp_path):
    text = "frame,time_ms,nose_x,nose_y,tail_x,tail_y\n1,40,1,2,3,4\n2,80,1,2,3,4\n4,160,1,2,3,4\n"
    assert table(tmp_path, text, rate=None)[1].times == pytest.approx([0, 0.04, 0.08, 0.12, 0.16])
    assert table(tmp_path, text, rate=10)[1].times == pytest.approx([0, 0.1, 0.2, 0.3, 0.4])


@pytest.mark.parametrize("blank", [",,,", "NaN,NaN,NaN,NaN", "0,0,0,0"])
def test_missing_points_bring_a_confidence(tmp_path, blank):
    layout, _, points = table(tmp_path, f"nose_x,nose_y,tail_x,tail_y\n0,0,3,4\n{blank}\n5,6,7,8\n")
    assert layout.keypoints == "xyc"
    assert points.tolist() == [[[0, 0, 1], [3, 4, 1]], [[0, 0, 0], [0, 0, 0]], [[5, 6, 1], [7, 8, 1]]]


def test_mediapipes_hands_have_no_visibility_but_its_legs_may_be_out_of_sight(tmp_path):
    def visibilities(pose, hand):
        rows = [f"0,pose,{index},1,2,3,{each}" for index, each in enumerate(pose)]
        rows += [f"0,left_hand,{index},1,2,3,0" for index in range(hand)]
        return table(tmp_path, "\n".join(["frame,type,landmark_index,x,y,z,visibility", *rows]))[2][0, :, 3]

    assert visibilities([0.5, 0], 0).tolist() == [0.5, 0]
    assert visibilities([0.5, 0.25], 21).tolist() == [1] * 21 + [0.5, 0.25] + [0] * 21


@given(st.integers(0, 2**32), st.integers(1, 3), st.sampled_from([2, 3]))
def test_wide_and_long_tables_give_the_same_points_in_any_order_of_rows(tmp_path_factory, seed, people, axes):
    rng, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "t.csv"
    values = rng.integers(1, 64, (8, people, 4, axes + 1)) / 64
    values[..., 0] += np.arange(people)[:, None]
    values[1:-1][rng.random((6, people, 4)) < 0.3] = np.nan
    names = [*"xyz"[:axes], "visibility"]
    wide = [["frame", "person", *(f"lm{point}_{name}" for point in range(4) for name in names)]]
    wide += [[frame, f"p{who}", *values[frame, who].ravel()] for frame, who in np.ndindex(8, people)]
    long = [["frame", "person", "landmark", *names]]
    for frame, who, point in np.argwhere(~np.isnan(values[..., 0])):
        long.append([frame, f"p{who}", f"lm{point}", *values[frame, who, point]])
    for header, *rows in wide, long:
        write_csv(path, [header, *(rows[index] for index in rng.permutation(len(rows)))])
        who = rng.integers(people)
        for person in f"p{who}", str(who + 1):
            assert read(path, person)[2].tolist() == np.nan_to_num(values[:, who]).tolist()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,0,1,2,1\na,1,1,oops,1\n", r"t.csv, line 3: nose.y"),
        ("a,0,1,2,1\na,1.5,1,2,1\n", "t.csv, line 3: the frame is not a whole number"),
        ("a,0,1,2,1\na,0,1,2,1\n", "t.csv has one individual twice in frame 0"),
        ("a,0,1,2,1\na,1,inf,2,1\n", "t.csv: a value is infinite in frame 1"),
        ("a,0,1,2,1\na,99999999999,1,2,1\n", "t.csv has frames from 0 to 99,999,999,999"),
    ],
)
def test_faults(tmp_path, rows, message):
    with pytest.raises(KinesicError, match=message):
        table(tmp_path, "track,frame,nose.x,nose.y,nose.score\n" + rows)


def test_deeplabcuts_training_data_is_no_recording(tmp_path):
    with pytest.raises(KinesicError, match="training pictures"):
        table(tmp_path, "scorer,me,me\nbodyparts,nose,nose\ncoords,x,y\nlabeled-data/a/img7.png,1,2\n")

import contextlib
import json
import pickle
import tarfile

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinesic.errors import KinesicError
from tests.data.keypoints.common import read, write_openpose
from tests.data.keypoints.write_samples import ARCHIVE, MICE

with tarfile.open(ARCHIVE) as archive:
    SAMPLES = {member.name: archive.extractfile(member).read() for member in archive}
DARK, PALE = np.nan_to_num(MICE).swapaxes(0, 1).tolist()


def sample(folder, name):
    (folder / name).write_bytes(SAMPLES[name])
    return folder / name


@pytest.mark.parametrize("name", SAMPLES)
def test_the_makers_files_give_the_points_that_went_in(tmp_path, name):
    layout, signal, points = read(sample(tmp_path, name), "1")
    assert (layout.keypoints, points.tolist()) == ("xyc", PALE)
    assert [each.removeprefix("mouse_") for each in layout.channels[2:4]] == ["snout.confidence", "tail.x"]
    assert [*signal.times, signal.extent.end] == pytest.approx(np.arange(7) / 10)


@pytest.mark.parametrize("name", [name for name in SAMPLES if not name.startswith("pale")])
def test_one_of_several_must_be_picked(tmp_path, name):
    path, named = sample(tmp_path, name), name.startswith("both")
    assert read(path, "2")[2].tolist() == DARK
    if named:
        assert read(path, "dark")[2].tolist() == DARK
    held = r"1 \(pale\), 2 \(dark\)" if named else "1, 2"
    for person, fault in (None, "several individuals"), ("3", "no person '3'"), ("grey", "no person 'grey'"):
        with pytest.raises(
            KinesicError, match=f"{name} holds {fault}. From the left, it has {held}. .* person"
        ):
            read(path, person)


def test_a_file_of_one_animal_serves_a_row_about_the_second_in_its_video(tmp_path):
    assert read(sample(tmp_path, "pale_dlc.csv"), "2")[2].tolist() == PALE


def test_a_pose_file_states_its_own_rate(tmp_path):
    assert read(sample(tmp_path, "untracked.pose"), "1", rate=None)[1].extent.rate == 10


@pytest.mark.parametrize("name", ["both_dlc_table.h5", "both_sleap.slp", "untracked.pose"])
def test_a_file_that_is_cut_short_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(SAMPLES[name][:-40])
    with pytest.raises(KinesicError, match=f"{name} cannot be read as keypoints"):
        read(tmp_path / name, "1")


@given(st.sampled_from([name for name in SAMPLES if name.endswith((".csv", ".pose"))]), st.data())
def test_damage_gives_finite_points_or_a_clean_error(tmp_path_factory, name, data):
    content = bytearray(SAMPLES[name])
    for _ in range(3):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.sampled_from(b"\0\n,-9x\xff"))
    (path := tmp_path_factory.getbasetemp() / name).write_bytes(content)
    with contextlib.suppress(KinesicError):
        _, signal, points = read(path, "1")
        assert np.isfinite(points).all()
        assert (np.diff(signal.times) > 0).all()


def test_column_names_cannot_run_code(tmp_path):
    with h5py.File(path := sample(tmp_path, "pale_dlc_table.h5"), "r+") as file:
        file["df_with_missing/table"].attrs["values_block_0_kind"] = np.bytes_(pickle.dumps(print, 0))
    with pytest.raises(KinesicError, match="print, which is never loaded"):
        read(path)


def test_other_hdf5_files_are_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["values"] = np.ones((5, 3))
    with pytest.raises(KinesicError, match="neither DeepLabCut nor SLEAP"):
        read(tmp_path / "a.h5")


def test_a_correction_in_sleap_replaces_its_prediction(tmp_path):
    with h5py.File(path := sample(tmp_path, "both_sleap.slp"), "r+") as file:
        instances, points = file["instances"][:], np.zeros(2, file["points"].dtype)
        points["x"], points["y"], points["visible"] = [11, 31], 60, [True, False]
        mended = instances[1:2].copy()
        mended["instance_id"], mended["instance_type"], mended["from_predicted"] = len(instances), 0, 1
        mended["point_id_start"], mended["point_id_end"] = 0, 2
        del file["instances"], file["points"]
        file["instances"], file["points"] = np.r_[instances, mended], points
    assert read(path, "pale")[2].tolist() == [[[11, 60, 1], [0, 0, 0]], *PALE[1:]]


def body(x):
    return np.c_[x + np.arange(25), 10 * np.arange(25), np.full(25, 0.5)]


def test_openpose_takes_its_frames_from_the_names(tmp_path):
    frames = {1: [body(1)], 2: [], 3: [body(3)], 4: [body(4)], 7: [body(7)]}
    layout, signal, points = read(write_openpose(tmp_path / "clip", frames))
    assert (layout.keypoints, layout.channels[24], signal.extent.end) == ("xyc", "mid_hip.x", 0.8)
    assert points[:, 0, 0].tolist() == [0, 1, 0, 3, 4, 0, 0, 7]
    assert points[:, 0, 2].tolist() == [0, 0.5, 0, 0.5, 0.5, 0, 0, 0.5]


def test_openposes_hands_follow_the_body(tmp_path):
    person = {"hand_right_keypoints_2d": [5, 6, 1] * 21, "pose_keypoints_2d": [1, 2, 1] * 18}
    (tmp_path / "0_keypoints.json").write_text(json.dumps({"people": [person]}))
    layout, _, points = read(tmp_path)
    assert (layout.channels[54], points[0, 17:19].tolist()) == ("right_hand_0.x", [[1, 2, 1], [5, 6, 1]])


def test_untracked_people_keep_their_identities(tmp_path):
    rng, frames = np.random.default_rng(0), {}
    for frame in range(40):
        bodies = [body(100 + frame)] * (not 10 <= frame < 15) + [body(900 - frame)]
        frames[frame] = rng.permutation(bodies + [body(500)] * (frame == 20))
    folder = write_openpose(tmp_path / "clip", frames)
    assert read(folder, "1")[2][:, 0, 0].tolist() == [(100 + n) * (not 10 <= n < 15) for n in range(40)]
    assert read(folder, "2")[2][:, 0, 0].tolist() == [900 - n for n in range(40)]
    with pytest.raises(KinesicError, match="no person '3'"):
        read(folder, "3")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("clip_1_keypoints.json", '{"people": [', "clip_1_keypoints.json is damaged"),
        ("clip_1_keypoints.json", '{"people": [{"pose_keypoints_2d": [1, 2, 1]}]}', "earlier frames have 25"),
        ("other_1_keypoints.json", '{"people": []}', "mixes the videos"),
    ],
)
def test_openpose_faults(tmp_path, name, text, message):
    (write_openpose(tmp_path / "clip", {0: [body(0)]}) / name).write_text(text)
    with pytest.raises(KinesicError, match=message):
        read(tmp_path / "clip")

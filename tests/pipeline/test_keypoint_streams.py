import shutil

import numpy as np
import pytest

import kinesic
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.timeline import Timeline
from kinesic.data.types import Stream
from kinesic.errors import KinesicError
from tests.data.keypoints.common import write_openpose
from tests.signals import QUICK, write_csv


def deeplabcut(path, **points):
    cells = [(name, axis) for name in points for axis in ("x", "y", "likelihood")]
    rows = [["scorer", *["net"] * len(cells)], ["bodyparts", *(name for name, _ in cells)]]
    rows += [["coords", *(axis for _, axis in cells)]]
    write_csv(path, rows + [[frame, *np.ravel(list(points.values()))] for frame in range(3)])


def extracted(folder, files, **options):
    manifest = write_csv(folder / "m.csv", [["pose", "pose_rate"], *([name, 25] for name in files)])
    result = kinesic.extract(manifest, folder / "out", **options)
    with kinesic.open_store(folder / "out" / "pose.h5") as store:
        rows = {id: store.read(id).values[0].tolist() for id in store.ids}
        return store.recipe, rows, result.failures


def test_points_are_matched_by_name_and_another_skeleton_fails_alone(tmp_path):
    wrist, elbow = [100, 50, 0.75], [20, 30, 0.5]
    deeplabcut(tmp_path / "a.csv", wrist=wrist, elbow=elbow)
    deeplabcut(tmp_path / "b.csv", elbow=elbow, wrist=wrist)
    deeplabcut(tmp_path / "c.csv", wrist=wrist, paw=elbow)
    recipe, rows, failures = extracted(tmp_path, ["a.csv", "b.csv", "c.csv"])
    assert (recipe.keypoints, rows) == ("xyc", dict.fromkeys(["a.csv", "b.csv"], wrist + elbow))
    assert "c.csv has the points wrist, paw, but wrist, elbow are needed" in str(failures)


def test_a_folder_keeps_its_layout_until_it_is_overwritten(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((3, 4, 2)))
    assert extracted(tmp_path, ["a.npy"], set={"keypoints.pose": "none"})[0].keypoints is None
    assert extracted(tmp_path, ["a.npy"])[0].keypoints is None
    with pytest.raises(KinesicError, match="--overwrite"):
        extracted(tmp_path, ["a.npy"], set={"keypoints.pose": "xyc"})
    recipe, rows, _ = extracted(tmp_path, ["a.npy"], set={"keypoints.pose": "xyc"}, overwrite=True)
    assert (recipe.keypoints, rows) == ("xyc", {"a.npy": [1] * 12})
    with pytest.raises(KinesicError, match="Did you mean 'pose'"):
        extracted(tmp_path, ["a.npy"], set={"keypoints.poes": "xy"})


def test_a_store_of_ordinary_signals_stays_one_when_points_are_added(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((3, 8)))
    np.save(tmp_path / "b.npy", np.ones((3, 4, 2)))
    before, *_ = extracted(tmp_path, ["a.npy"])
    assert extracted(tmp_path, ["b.npy"]) == (before, dict.fromkeys(["a.npy", "b.npy"], [1] * 8), ())


def test_a_store_without_a_confidence_interpolates_and_says_so(tmp_path, caplog):
    np.save(tmp_path / "a.npy", np.ones((3, 2, 2)))
    np.save(tmp_path / "b.npy", [[[1, 2], [3, 4]], [[np.nan] * 2, [3, 4]], [[3, 4], [3, 4]]])
    extracted(tmp_path, ["a.npy"])
    assert not extracted(tmp_path, ["a.npy", "b.npy"])[2]
    with kinesic.open_store(tmp_path / "out" / "pose.h5") as store:
        assert store.read("b.npy").values[1].tolist() == [2, 3, 3, 4]
    assert "b.npy: its missing points are interpolated" in caplog.text


def test_a_hand_that_one_class_never_shows_is_not_taken_for_a_label(tmp_path):
    rng, rows = np.random.default_rng(0), [["pose", "label"]]
    for index, label in enumerate(["one", "two"] * 8):
        points = rng.random((10, 8, 2))
        points[:, 4:] *= np.nan if label == "one" else 1
        np.save(tmp_path / f"{index}.npy", points)
        rows.append([f"{index}.npy", label])
    kinesic.extract(manifest := write_csv(tmp_path / "m.csv", rows), tmp_path / "out")
    kinesic.train(manifest, tmp_path / "out", tmp_path / "run", set=QUICK, epochs=1)


def test_keypoint_files_are_clips_and_not_manifests(tmp_path):
    deeplabcut(tmp_path / "a.csv", wrist=[1, 2, 1])
    folder = write_openpose(tmp_path / "signs" / "wave" / "1", {4: [np.ones((25, 3))]})
    assert read_manifest(tmp_path / "a.csv").streams == {"signal": "signal"}
    (clip,) = read_manifest(tmp_path / "signs").recordings
    assert (clip.label, clip.streams) == ("wave", {"signal": Stream(folder)})
    assert Timeline.of_source(Stream(folder, 10)).extent.end == 0.5


@pytest.mark.parametrize("tool", ["table", "openpose"])
def test_two_people_in_each_file_train_without_the_files(tmp_path, tool):
    (tmp_path / "poses").mkdir()
    rows = [["pose", "pose_rate", "person", "label"]]
    for take in range(4):
        left, right = (np.c_[np.arange(4) + x + take, np.arange(4) + take, np.ones(4)] for x in (10, 90))
        if tool == "openpose":
            path = write_openpose(tmp_path / "poses" / str(take), dict.fromkeys(range(5), (right, left)))
        else:
            header = ["frame", *(f"{axis}{point}" for point in range(4) for axis in "xyc")]
            lines = [[frame, *body.ravel()] for frame in range(5) for body in (right, left)]
            path = write_csv(tmp_path / "poses" / f"{take}.csv", [header, *lines])
        rows += [[f"poses/{path.name}", 10, person, label] for person, label in ((1, "talk"), (2, "listen"))]
    manifest = write_csv(tmp_path / "m.csv", rows)
    assert not kinesic.extract(manifest, tmp_path / "out").failures
    with kinesic.open_store(tmp_path / "out" / "pose.h5") as store:
        assert [store.read(f"{rows[1][0]}#{person}").values[0, 0] for person in (1, 2)] == [10, 90]
    options = {"set": QUICK, "epochs": 1}
    kinesic.train(manifest, tmp_path / "out", tmp_path / "run", **options)
    assert not kinesic.predict(tmp_path / "run", manifest).failures
    shutil.rmtree(tmp_path / "poses")
    kinesic.train(manifest, tmp_path / "out", tmp_path / "elsewhere", **options)

"""Inputs that would give a plausible and wrong answer. Each gives the right one, or is named."""

import shutil

import h5py
import numpy as np
import pytest

import kinesic
from kinesic import KinesicError
from kinesic.data.runs.run_dir import RunDir
from tests.signals import QUICK, found_and_false, gestures, read_csv, write_csv
from tests.stores import make_store

FAST = {"epochs": 1, "set": {**QUICK, "train.members": 1}}


def table(path, values, header, times=None):
    times = np.arange(len(values)) / 10 if times is None else times
    return write_csv(path, [("time", *header), *zip(times, *values.T, strict=True)])


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """A folder with a run on tables of the channels a, b, c and d, one of which is in another order."""
    folder = tmp_path_factory.mktemp("tables")
    rows = [("id", "hand", "annotations", "subject")]
    for row in read_csv(gestures(folder)):
        order = slice(None, None, -1 if row["id"] == "c0" else 1)
        table(folder / f"{row['id']}_hand.csv", np.load(folder / row["hand"])[:, order], "abcd"[order])
        rows.append((row["id"], f"{row['id']}_hand.csv", row["annotations"], row["subject"]))
    kinesic.run(write_csv(folder / "manifest.csv", rows), folder / "run", epochs=30, set=QUICK)
    return folder


def predicted(tables, tmp_path, file):
    result = kinesic.predict(tables / "run", write_csv(tmp_path / "new.csv", [("id", "hand"), ("x", file)]))
    return result.segments.get("x") or result.failures


def test_a_store_keeps_its_channels_in_one_order(tables, tmp_path):
    features = shutil.copytree(tables / "run" / "features", tmp_path / "features")
    values = np.load(tables / "c0_hand.npy")
    table(tmp_path / "n.csv", values[:, [1, 0, 3, 2]], "badc"), table(tmp_path / "o.csv", values, "wxyz")
    result = kinesic.extract(
        write_csv(tmp_path / "m.csv", [("id", "hand"), ("n", "n.csv"), ("o", "o.csv")]), features
    )
    assert [failure.id for failure in result.failures] == ["o"]
    with kinesic.open_store(features / "hand.h5") as store:
        assert store.recipe.channels == ("a", "b", "c", "d")
        np.testing.assert_array_equal([store["c0"], store["n"]], [values, values])


def test_new_files_never_outvote_the_channels_of_a_store(tables, tmp_path):
    copy = shutil.copytree(tables, tmp_path / "copy")
    with (copy / "manifest.csv").open("a") as manifest:
        for n in range(13):
            table(copy / f"n{n}.csv", np.full((5, 5), n), "abcde")
            manifest.write(f"n{n},n{n}.csv,,\n")
    result = kinesic.extract(copy / "manifest.csv", copy / "run" / "features")
    assert (result.extracted, result.unchanged, result.failures) == (13, 12, ())


def test_predict_matches_channels_by_name(tables, tmp_path):
    values = np.load(tables / "b0_hand.npy")
    expected = predicted(tables, tmp_path, tables / "b0_hand.csv")
    assert len(expected) == 7
    assert predicted(tables, tmp_path, table(tmp_path / "s.csv", values[:, ::-1], "DCBA")) == expected
    (failure,) = predicted(tables, tmp_path, table(tmp_path / "s.csv", values, "abcz"))
    assert "has the channels a, b, c, z, but a, b, c, d are needed" in str(failure)


def test_a_run_learns_the_names_from_the_sources_if_the_store_has_none(tables, tmp_path):
    features = shutil.copytree(tables / "run" / "features", tmp_path / "features")
    with h5py.File(features / "hand.h5", "r+") as store:
        del store["channels"]
    kinesic.train(tables / "manifest.csv", features, tmp_path / "run", **FAST)
    assert RunDir(tmp_path / "run").read().recipes["hand"].channels == ("a", "b", "c", "d")


@pytest.mark.parametrize("hole", ["no rows", "empty rows"])
def test_a_hole_in_the_middle_of_a_gesture_is_not_filled_with_it(tables, tmp_path, hole):
    values, first = np.load(tables / "b0_hand.npy"), read_csv(tables / "b0.csv")[0]
    at = round(5 * (float(first["start"]) + float(first["end"])))
    values = np.insert(values, [at] * 300, np.nan, axis=0)
    times = np.arange(len(values)) / 10
    kept = np.isfinite(values[:, 0]) | (hole == "empty rows")
    segments = predicted(tables, tmp_path, table(tmp_path / "s.csv", values[kept], "abcd", times[kept]))
    (missing,) = (each for each in segments if each.start < at / 10 + 29 and each.end > at / 10 + 1)
    assert (missing.label, missing.confidence) == ("background", 0)
    assert (missing.start, missing.end) == pytest.approx((at / 10, at / 10 + 30))
    later = [
        each for each in predicted(tables, tmp_path, tables / "b0_hand.csv") if each.label != "background"
    ][1:]
    shifted = [type(each)(each.start + 30, each.end + 30, each.label) for each in later]
    assert found_and_false(shifted, segments)[0] == 2


@pytest.mark.parametrize("has_contents", [True, False])
@pytest.mark.parametrize("edit", [(1, 3), (0, 2)])
def test_an_edited_range_is_noticed_without_the_sources(tmp_path, edit, has_contents):
    rows = [(row["id"], row["hand"], 10, row["id"][1]) for row in read_csv(gestures(tmp_path))]

    def manifest(folder, first):
        folder.mkdir(exist_ok=True)
        ranged = ((*row, *(first if row[0] == "a0" else (0, 3))) for row in rows)
        return write_csv(folder / "m.csv", [("id", "hand", "hand_rate", "label", "start", "end"), *ranged])

    kinesic.extract(manifest(tmp_path, (0, 3)), features := tmp_path / "features")
    if not has_contents:
        with h5py.File(features / "hand.h5", "r+") as store:
            del store["contents"]
    kinesic.train(manifest(tmp_path / "laptop", (0, 3)), features, tmp_path / "run", **FAST)
    with pytest.raises(KinesicError, match=r"made with another start, end, rate or offset for: a0$"):
        kinesic.train(manifest(tmp_path / "laptop", edit), features, tmp_path / "other", **FAST)


def with_arm_rate(folder, rate_of):
    rows = read_csv(gestures(folder))
    edited = ((row | {"arm_rate": rate_of(row["id"])}).values() for row in rows)
    return write_csv(folder / "manifest.csv", [rows[0], *edited])


@pytest.mark.parametrize("everywhere", [True, False])
@pytest.mark.parametrize("rate", [12.5, 20, 50])
def test_a_mistyped_rate_is_refused_with_the_rate_that_would_fit(tmp_path, rate, everywhere):
    manifest = with_arm_rate(tmp_path, lambda id: rate if everywhere or id == "b0" else 25)
    with pytest.raises(KinesicError, match=rf"line 4: with arm_rate {rate}, .* A rate of about 2[45]"):
        kinesic.run(manifest, tmp_path / "run", **FAST)


def test_predict_fails_a_recording_whose_rate_is_mistyped(tmp_path):
    kinesic.run(gestures(tmp_path), tmp_path / "run", **FAST)
    result = kinesic.predict(tmp_path / "run", with_arm_rate(tmp_path, lambda id: 12.5 if id == "b0" else 25))
    assert [failure.id for failure in result.failures] == ["b0"]
    assert len(result.segments) == 11


def test_sensors_that_were_left_running_are_neither_refused_nor_learnt_as_background(tmp_path):
    manifest, rng = gestures(tmp_path), np.random.default_rng(0)
    for file in tmp_path.glob("*_arm.npy"):
        np.save(file, np.r_[np.load(file), rng.normal(size=(rng.integers(50, 400), 7))])
    metrics = kinesic.run(manifest, tmp_path / "run", folds=2, **FAST).metrics
    assert metrics["per_recording"]["b0"]["frames"] == len(np.load(tmp_path / "b0_hand.npy"))


def test_a_stored_recording_of_absurd_length_is_refused_at_once(tmp_path):
    make_store(tmp_path / "features" / "imu.h5", {id: np.eye(3) * n for n, id in enumerate("ab")}, rate=1e-9)
    write_csv(tmp_path / "m.csv", [("id", "label"), ("a", "x"), ("b", "y")])
    with pytest.raises(KinesicError, match=r"steps, the limit\. Check its clock"):
        kinesic.train(tmp_path / "m.csv", tmp_path / "features", tmp_path / "run", set={"train.rate": 10})

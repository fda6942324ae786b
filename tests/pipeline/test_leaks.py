"""Ways in which noise could score well. Each is either split properly or refused."""

import shutil

import h5py
import numpy as np
import pytest

import kinesic
from kinesic import KinesicError
from kinesic.data.runs.run_dir import RunDir
from tests.signals import CLASSES, QUICK, clips, gestures, read_csv, write_csv

FAST = {"epochs": 1, "set": {**QUICK, "train.members": 1}}


def noise(path, seed, rows=20):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, np.random.default_rng(seed).normal(size=(rows, 3)).astype(np.float32))


def twins(folder):
    """Twelve clips of noise, each under two names."""
    for n in range(24):
        noise(folder / f"{n}.npy", n % 12)
    return write_csv(folder / "m.csv", [("id", "imu", "label"), *((n, f"{n}.npy", n % 2) for n in range(24))])


def assert_twins_stay_together(splits):
    for split in splits:
        assert split.test
        for side in (split.train, split.val, split.test):
            assert {str((int(id) + 12) % 24) for id in side} == set(side)


@pytest.mark.parametrize("folds", [None, 3])
def test_copies_stay_on_one_side_with_or_without_the_sources(tmp_path, folds):
    manifest = twins(tmp_path / "data")
    splits = kinesic.run(manifest, tmp_path / "run", folds=folds, **FAST).training.splits
    assert_twins_stay_together(splits)
    alone, features = shutil.copy(manifest, tmp_path), tmp_path / "run" / "features"
    assert kinesic.train(alone, features, tmp_path / "laptop", folds=folds, **FAST).splits == splits
    with h5py.File(features / "imu.h5", "r+") as store:
        del store["contents"]  # As version 1.0 wrote it.
    assert_twins_stay_together(kinesic.train(alone, features, tmp_path / "old", folds=folds, **FAST).splits)


@pytest.mark.parametrize(
    "second", [("a.npy", "", ""), ("copy.npy", "", ""), ("a.npy", 0.5, 1.5), ("copy.npy", 0, 0.2)]
)
def test_a_split_column_may_not_test_on_what_it_trains_on(tmp_path, second):
    noise(tmp_path / "a.npy", 0), noise(tmp_path / "copy.npy", 0)
    rows = [("one", "a.npy", 0, 1, 10, "x", "train"), ("two", *second, 10, "x", "test")]
    write_csv(tmp_path / "m.csv", [("id", "imu", "start", "end", "imu_rate", "label", "split"), *rows])
    with pytest.raises(
        KinesicError, match=r"data leakage(.|\n)*m\.csv, line \d: .* is a copy of, or overlaps"
    ):
        kinesic.run(tmp_path / "m.csv", tmp_path / "run", **FAST)
    assert not (tmp_path / "run").exists()


def with_column(folder, name, value_of):
    """The gestures' first stream as tables, with one more column that depends on the label at each sample."""
    rows, rng = [("id", "hand", "annotations", "subject")], np.random.default_rng(0)
    for row in read_csv(gestures(folder)):
        values, truth = np.load(folder / row["hand"]), read_csv(folder / row["annotations"])
        table = [("time", "a", "b", "c", "d", name)]
        for n, sample in enumerate(values):
            during = [each["label"] for each in truth if float(each["start"]) <= n / 10 < float(each["end"])]
            table.append((n / 10, *sample, value_of(CLASSES.index(during[0]) + 1 if during else 0, rng)))
        write_csv(folder / f"{row['id']}_hand.csv", table)
        rows.append((row["id"], f"{row['id']}_hand.csv", row["annotations"], row["subject"]))
    return write_csv(folder / "manifest.csv", rows)


@pytest.mark.parametrize(
    "value_of",
    [
        lambda code, _: code,
        lambda code, _: (0.5, -3, 17, 2.25)[code],
        lambda code, _: code or "",
        lambda code, _: int(code == 2),
        lambda code, _: code > 0,
        lambda code, rng: code if rng.random() < 0.97 else 0,
    ],
    ids=["number", "any code", "blank at rest", "one class", "any gesture", "with slips"],
)
def test_a_ground_truth_column_is_refused_under_any_name(tmp_path, value_of):
    manifest = with_column(tmp_path, "Trigger 2", value_of)
    with pytest.raises(KinesicError, match=r"restate the label(.|\n)*the channel hand\.trigger_2 is"):
        kinesic.run(manifest, tmp_path / "run", **FAST)
    kinesic.run(
        manifest, tmp_path / "run", epochs=1, set={**QUICK, "train.trusted_channels": "hand.trigger_2"}
    )


def test_the_run_goes_on_once_the_column_is_headed_label(tmp_path):
    with pytest.raises(KinesicError, match="restate the label"):
        kinesic.run(with_column(tmp_path, "truth", lambda code, _: code), tmp_path / "run", **FAST)
    assert not kinesic.run(
        with_column(tmp_path, "label", lambda code, _: code), tmp_path / "run", **FAST
    ).failures
    assert RunDir(tmp_path / "run").read().recipes["hand"].channels == ("a", "b", "c", "d")


@pytest.mark.parametrize(
    "value_of",
    [
        lambda code, rng: 1,
        lambda code, rng: code * rng.random(),
        lambda code, rng: round(code + rng.normal(0, 0.7)),
    ],
    ids=["constant", "silent at rest", "coarse"],
)
def test_a_real_channel_that_tells_the_classes_apart_is_kept(tmp_path, value_of):
    kinesic.run(with_column(tmp_path, "flex", value_of), tmp_path / "run", **FAST)
    assert RunDir(tmp_path / "run").read().widths == {"hand": 5}


def test_a_clips_class_number_in_an_array_is_refused(tmp_path):
    manifest = clips(tmp_path, CLASSES * 4)
    for n in range(12):
        values = np.load(tmp_path / f"{n}.npy")
        np.save(tmp_path / f"{n}.npy", np.c_[values, np.full(len(values), n % 3)])
    with pytest.raises(KinesicError, match=r"the channel hand\.5 is 0 for 'up'"):
        kinesic.run(manifest, tmp_path / "run", **FAST)


def test_a_class_number_that_marks_only_the_middle_of_each_clip_is_refused(tmp_path):
    manifest = clips(tmp_path, CLASSES * 4, lengths=[20])
    for n in range(12):
        np.save(
            tmp_path / f"{n}.npy",
            np.c_[np.load(tmp_path / f"{n}.npy"), np.repeat([0, n % 3 + 1, 0], [6, 8, 6])],
        )
    with pytest.raises(KinesicError, match=r"the channel hand\.5 is 1 for 'up'"):
        kinesic.run(manifest, tmp_path / "run", **FAST)


def test_another_studys_store_in_a_shared_folder_is_not_read(tmp_path):
    for column in ("imu", "emg", "eeg"):
        for n in range(8):
            noise(tmp_path / column / f"{n}.npy", [n, ord(column[1]), ord(column[0])])
        rows = [("id", column, "label"), *((n, f"{column}/{n}.npy", n % 2) for n in range(8))]
        write_csv(tmp_path / f"{column}.csv", rows)
    features = tmp_path / "features"
    kinesic.extract(tmp_path / "imu.csv", features), kinesic.extract(tmp_path / "emg.csv", features)
    assert kinesic.train(tmp_path / "imu.csv", features, tmp_path / "run", **FAST).modalities == ("imu",)
    kinesic.export(features, tmp_path / "out", format="mstcn", manifest=tmp_path / "imu.csv")
    assert len(np.load(tmp_path / "out" / "features" / "0.npy")) == 3
    with pytest.raises(KinesicError, match=r"has the streams eeg, but .* holds only emg, imu"):
        kinesic.train(tmp_path / "eeg.csv", features, tmp_path / "other", **FAST)


def test_a_sweep_ranks_on_people_whom_no_fold_tests(tmp_path):
    vary = {"train.members": [1, 2]}
    result = kinesic.sweep(gestures(tmp_path), tmp_path / "sweep", vary=vary, folds=2, epochs=1, set=QUICK)
    splits = [split for variant in result.variants for split in RunDir(variant.runs[0]).read().splits]
    ranked, tested = ({id[0] for split in splits for id in getattr(split, side)} for side in ("val", "test"))
    assert ranked
    assert tested == set("abcdef") - ranked
    one, two = (RunDir(each.runs[0]).results()[0] for each in result.variants)
    assert one.validation != two.validation


def test_six_of_six_clips_is_no_certainty_and_the_lack_of_subjects_is_said(tmp_path):
    manifest = clips(tmp_path, CLASSES * 2)
    write_csv(
        tmp_path / "p.csv", [("id", "label"), *((f"{n}.npy", name) for n, name in enumerate(CLASSES * 2))]
    )
    result = kinesic.evaluate(manifest, predictions=tmp_path / "p.csv", output=tmp_path / "scores")
    assert "100.0  (61.0 to 100.0)" in str(result)
    assert "the same people may be on both sides" in str(result)
    assert "the same people may be on both sides" in result.report_path.read_text()

"""tests/format_1/release-2.tar.xz was written by release 2.0, and holds what that added to format version 1.

Its runs have tiers, a final model, keypoints, named channels and a threshold for unknown clips. Each
`<run>-predicted.csv` is what that release's `predict` gave.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest

import kinesic
from tests.signals import read_csv


@pytest.fixture(autouse=True)
def saved(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("release-2.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("run", ["tiers", "clips"])
def test_a_run_predicts_what_it_did(run):
    kinesic.predict(run, f"{run}-new.csv", "now.csv")
    then, now = read_csv(Path(f"{run}-predicted.csv")), read_csv(Path("now.csv"))
    expected = [float(row.pop("confidence")) for row in then]
    assert [float(row.pop("confidence")) for row in now] == pytest.approx(expected, abs=1e-3)
    assert now == then


@pytest.mark.parametrize("run", ["tiers", "clips"])
def test_its_stores_are_up_to_date(run):
    assert kinesic.extract(f"{run}.csv", f"{run}/features").extracted == 0


def test_a_store_of_landmarks_opens_whole_with_its_absent_rows():
    with kinesic.open_store("landmarks/video_landmarks.h5") as store:
        assert store.intact("a1")
        assert store["a1"].shape == (30, 225)
        assert np.isnan(store["a1"]).all(axis=1).sum() == 2

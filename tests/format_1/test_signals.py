"""tests/format_1 was written by the first release. Every later one must read it as it is."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import kinesic
from tests.signals import read_csv


@pytest.fixture
def saved(tmp_path):
    return shutil.copytree(Path(__file__).parent, tmp_path / "saved")


def test_the_store_opens_whole(saved):
    with kinesic.open_store(saved / "hand.h5") as store:
        assert len(store) == 6
        assert all(map(store.intact, store.ids))
        np.testing.assert_array_equal(store["c0"], np.load(saved / "c0_hand.npy"))


def test_the_run_scores_and_predicts_what_it_did(saved):
    then = read_csv(saved / "run" / "predictions.csv")
    accuracy = json.loads((saved / "run" / "metrics.json").read_text())["accuracy"]
    assert kinesic.evaluate(saved / "run").metrics["accuracy"] == pytest.approx(accuracy)
    (now,) = kinesic.predict(saved / "run", saved / "c0_hand.npy", rate=10).segments.values()
    assert [each.label for each in now] == [row["label"] for row in then]
    numbers = [[float(row[name]) for name in ("start", "end", "confidence")] for row in then]
    np.testing.assert_allclose([[each.start, each.end, each.confidence] for each in now], numbers, atol=1e-4)


def test_a_newer_format_is_refused(saved):
    with h5py.File(saved / "hand.h5", "r+") as store:
        store.attrs["format_version"] = 2
    card = saved / "run" / "run.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"format_version": 2, "new": 1}))
    for opening in (lambda: kinesic.open_store(saved / "hand.h5"), lambda: kinesic.evaluate(saved / "run")):
        with pytest.raises(kinesic.KinesicError, match=r"format version 2.*Upgrade kinesic"):
            opening()

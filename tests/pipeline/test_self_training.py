import logging
import shutil

import numpy as np
import pytest

import kinesic
from kinesic.data.types import Extent
from kinesic.train.examples import Example
from kinesic.train.heads import member
from kinesic.train.heads.pseudo_labels import drawn_from
from tests.signals import QUICK, gestures, read_csv, write_csv

SETTINGS = QUICK | {"train.members": 1, "train.self_training": True}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Only a0, b0 and c0 have labels. b is for validation and c for testing, and f1 is a copy of c0."""
    folder = tmp_path_factory.mktemp("few")
    rows = read_csv(gestures(folder, subjects="abcdefg"))
    shutil.copy(folder / "c0_hand.npy", folder / "f1_hand.npy")
    splits = {"a0": "train", "b0": "val", "c0": "test", "g0": "test"}
    table = []
    for row in rows:
        id = row["id"]
        labels, subject = row["annotations"] * (id in ("a0", "b0", "c0")), row["subject"] * (id != "e1")
        table.append([id, row["hand"], 10, labels, splits.get(id, ""), subject])
    write_csv(folder / "few.csv", [["id", "hand", "hand_rate", "annotations", "split", "subject"], *table])
    kinesic.extract(folder / "few.csv", folder / "features")
    return folder


def test_it_labels_and_learns_only_rows_that_are_apart_from_all_who_are_held_out(study, monkeypatch):
    rounds, original = [], member.pseudo_labelled
    monkeypatch.setattr(member, "pseudo_labelled", lambda *a: rounds.append(original(*a)) or rounds[-1])
    settings = SETTINGS | {"train.refit": 0.1}
    kinesic.train(study / "few.csv", study / "features", study / "run", epochs=40, set=settings)
    first, second, final = ({each.id: each.truth for each in own} for own in rounds)
    assert first.keys() == second.keys() == {"a1", "d0", "d1", "e0"}
    assert final.keys() == {"b1", *first}
    assert "?" in {each.label for own in first.values() for each in own}
    for id, truth in second.items():
        wanted = [row["label"] for row in read_csv(study / f"{id}.csv")]
        assert [each.label for each in truth if each.label != "background"] == wanted
    assert not list(study.glob("run/*/checkpoint*"))


def test_rows_that_the_stores_lack_or_too_few_are_left_out(study, tmp_path, caplog):
    rows = (study / "few.csv").read_text().splitlines()
    kept = [row for row in rows if row.startswith(("id", "a0", "b0", "c0"))]
    kept += ["d0,d0_hand.npy,10,,,d", "d1,d1_hand.npy,10,d1.csv,train,d", "new,e0_hand.npy,10,,,e"]
    (study / "less.csv").write_text("\n".join(kept))
    with caplog.at_level(logging.INFO):
        kinesic.train(study / "less.csv", study / "features", tmp_path, epochs=1, set=SETTINGS)
    assert "Left out, having no labels: d0, new." in caplog.text
    assert "Self-training" not in caplog.text


@pytest.mark.parametrize("lengths", [[7200], [7200] * 30, [5] * 1000])
def test_hours_of_unlabelled_time_cost_no_more_than_eight_times_the_labels(lengths):
    rows = [Example(str(n), None, Extent(0, each, 10), (), (), (), None) for n, each in enumerate(lengths)]
    parts = [each.extent for each in drawn_from(rows, 60, np.random.default_rng(0))]
    assert sum(each.duration for each in parts) == pytest.approx(480)
    assert all(0 <= each.start < each.end <= lengths[0] for each in parts)

"""Predicting from stores, the final model, and what to label next."""

import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import kinesic
from kinesic.cli.main import cli
from kinesic.data.runs.records import FINAL
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.types import Segment, Stream
from kinesic.errors import KinesicError
from kinesic.pipeline.inference.ranking import Ranking
from tests.signals import QUICK, gestures, read_csv, write_csv

SMALL = {"set": QUICK | {"train.refit": 0.5, "train.members": 1}, "epochs": 4}
HEADER = ["id", "hand", "hand_rate", "annotations", "subject"]


def rows_of(ids, labelled=()):
    return [[id, f"{id}_hand.npy", 10, f"{id}.csv" * (id in labelled), id[0]] for id in ids]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Three labelled recordings, of which `a0` only in part, and two without labels."""
    gestures(folder := tmp_path_factory.mktemp("study"), subjects="abcd")
    first, second, _ = (list(row.values()) for row in read_csv(folder / "a0.csv"))
    write_csv(folder / "a0.csv", [("start", "end", "label"), first, second, (second[1], 999, "?")])
    write_csv(folder / "m.csv", [HEADER, *rows_of(["a0", "b0", "c0", "d0", "d1"], ["a0", "b0", "c0"])])
    kinesic.extract(folder / "m.csv", folder / "features")
    kinesic.train(folder / "m.csv", folder / "features", folder / "run", **SMALL)
    return folder


@pytest.fixture
def own(study, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(study, tmp_path / "own"))
    return tmp_path / "own"


def test_stores_give_what_sources_give_and_held_out_recordings_keep_their_labels(own):
    expected = kinesic.predict("run", "m.csv").segments
    for file in own.glob("*.npy"):
        file.unlink()
    assert kinesic.predict("run", "m.csv", features="features").segments == expected
    bare = write_csv(own / "ids.csv", [["id"], *([id] for id in expected)])
    assert kinesic.predict("run", bare, features="features").segments == expected
    (result,) = RunDir("run").results()
    for held in result.outcomes + result.validation:
        assert [(s.start, s.label) for s in expected[held.id]] == [(s.start, s.label) for s in held.predicted]


def test_the_final_model_learns_a_class_that_only_the_test_recording_has(own):
    before = RunDir("run").read()
    assert sorted(before.refit) == ["a0", "b0", "c0"]
    (test,) = before.splits[0].test
    (own / f"{test}.csv").write_text(f"start,end,label\n0,{len(np.load(f'{test}_hand.npy')) / 10},rare\n")
    kinesic.train("m.csv", "features", "run", **SMALL)
    predictor = kinesic.load("run")
    assert (own / "run/earlier-1/fold-final/model.safetensors").exists()
    assert predictor.run.splits == before.splits
    assert ["rare" in model.config.classes for model in predictor.heads.models] == [False, True]
    assert predictor.folds_for("d0", [Stream(own / "d0_hand.npy", 10.0)]) == [FINAL]
    assert predictor.folds_for("renamed", [Stream(own / f"{test}_hand.npy", 10.0)]) == [0]
    # What is held out has no say in the model that is scored on it.
    old, new = ((own / run / "fold-0/model.safetensors").read_bytes() for run in ("run/earlier-1", "run"))
    assert old == new


def test_marked_test_rows_are_never_learnt(own):
    marks = zip(rows_of(["a0", "b0", "c0"], ["a0", "b0", "c0"]), ["train", "val", "test"], strict=True)
    write_csv(own / "marked.csv", [[*HEADER, "split"], *([*row, mark] for row, mark in marks)])
    assert kinesic.train("marked.csv", "features", "marked", **SMALL | {"epochs": 1}).refit == ("a0", "b0")


def test_a_run_without_its_final_model_resumes_to_the_same_one(own):
    final = own / "run/fold-final/model.safetensors"
    expected = final.read_bytes()
    final.unlink()
    with pytest.raises(KinesicError, match="did not finish"):
        kinesic.predict("run", "m.csv")
    kinesic.train("m.csv", "features", "run", **SMALL)
    assert final.read_bytes() == expected


def test_what_the_stores_lack_is_added_and_stale_rows_are_renewed(own):
    shutil.copy("c1_hand.npy", "d0_hand.npy")
    manifest = write_csv(own / "more.csv", [HEADER, *rows_of(["d0", "d1", "b1"])])
    expected = kinesic.predict("run", manifest).segments
    for folder in "features", "new":
        assert kinesic.predict("run", manifest, features=folder).segments == expected
    with kinesic.open_store("features/hand.h5") as store:
        assert sorted(store.ids) == ["a0", "b0", "b1", "c0", "d0", "d1"]


def test_rows_that_cannot_be_trusted_fail_by_name(own):
    rows = [[*row, ""] for row in rows_of(["a1", "b0", "d0", "d1"])]
    rows[2][-1] = 2
    for id in "a1", "d0", "d1":
        (own / f"{id}_hand.npy").unlink()
    (own / "b0_hand.npy").write_text("no array")
    result = kinesic.predict("run", write_csv(own / "x.csv", [[*HEADER, "end"], *rows]), features="features")
    assert list(result.segments) == ["d1"]
    lacking, unreadable, recut = result.failures
    assert (lacking.id, unreadable.path.name, recut.id) == ("a1", "b0_hand.npy", "d0")
    assert "lacks it" in lacking.reason
    assert "another start, end, rate or offset" in recut.reason


def test_a_store_of_another_recipe_is_refused_and_kept(own):
    record = json.loads((own / "run/run.json").read_text())
    record["recipes"]["hand"]["fps"] = 2
    (own / "run/run.json").write_text(json.dumps(record))
    before = (own / "features/hand.h5").read_bytes()
    with pytest.raises(KinesicError, match="another recipe than the run's: fps 2"):
        kinesic.predict("run", "m.csv", "out.csv", features="features", overwrite=True)
    assert (own / "features/hand.h5").read_bytes() == before


def test_a_new_store_takes_the_runs_order_of_channels(own):
    for id in "a0", "b0", "d0":
        order = slice(None, None, -1 if id == "d0" else 1)
        table = [list("pqrs"), *np.load(f"{id}_hand.npy").tolist()]
        write_csv(own / f"{id}_hand.csv", [row[order] for row in table])
    for name, ids in ("old", ["a0", "b0"]), ("new", ["d0"]):
        write_csv(own / f"{name}.csv", [HEADER, *([id, f"{id}_hand.csv", 10, f"{id}.csv", id] for id in ids)])
    kinesic.extract("old.csv", "named")
    kinesic.train("old.csv", "named", "tables", **SMALL | {"epochs": 1})
    expected = kinesic.predict("tables", "new.csv").segments
    assert kinesic.predict("tables", "new.csv", features="fresh").segments == expected


@pytest.mark.parametrize("stores", [[], ["--features", "features"]])
@pytest.mark.parametrize("unit", ["seconds", "frames"])
def test_only_unlabelled_time_gets_proposals_and_is_ranked(own, stores, unit):
    header = {"seconds": "start,end,label\n0,2,up\n2,3.5,?", "frames": "start_frame,end_frame,label\n20,35,?"}
    (own / "a0.csv").write_text(header[unit])
    result = CliRunner().invoke(cli, ["predict", "run", "m.csv", "--unlabelled", "-o", "p.csv", *stores])
    assert result.exit_code == 0, result.output
    rows = read_csv(own / "p.csv")
    assert list(dict.fromkeys(row["id"] for row in rows)) == ["a0", "d0", "d1"]
    partial = [row for row in rows if row["id"] == "a0"]
    assert (float(partial[0]["start"]), float(partial[-1]["end"])) == pytest.approx((2, 3.5), abs=0.11)
    ranked = [row for row in read_csv(own / "p.next.csv") if row["kind"] == "recording"]
    assert sorted(row["id"] for row in ranked) == ["a0", "d0", "d1"]
    assert result.stdout.splitlines()[2].split()[:2] == ["recording", ranked[0]["id"]]


def test_a_manifest_with_nothing_left_to_label_is_refused(own):
    manifest = write_csv(own / "done.csv", [HEADER, *rows_of(["b0"], ["b0"])])
    with pytest.raises(KinesicError, match="leave --unlabelled out"):
        kinesic.predict("run", manifest, features="features", unlabelled=True)


def test_the_least_certain_comes_first_but_no_sliver_and_no_time_without_data():
    predicted = {
        "sure": [Segment(0, 20, "a", 0.9), Segment(20, 90, "background", 0.0)],
        "mixed": [Segment(0, 15, "a", 0.9), Segment(15, 20, "b", 0.3)],
        "sliver": [Segment(4, 4.5, "a", 0.2)],
    }
    ranking = Ranking.of(predicted, clips=False)
    assert [each.id for each in ranking.recordings] == ["mixed", "sure", "sliver"]
    assert [each.uncertainty for each in ranking.recordings] == pytest.approx([0.25, 0.1, 0.8])
    assert vars(ranking.stretches[0]) == pytest.approx(
        {"id": "mixed", "start": 10, "end": 20, "seconds": 10, "uncertainty": 0.4}
    )
    del predicted["sure"]
    clips = Ranking.of(predicted, clips=True)
    assert (clips.recordings[0].id, clips.stretches) == ("sliver", ())
    unknown = {"no class": [Segment(0, 2, "background", 0.0)]}
    assert Ranking.of(predicted | unknown, clips=True).recordings[0].id == "no class"


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 40), st.floats(0.01, 1)), min_size=1, max_size=8))
def test_stretches_share_out_a_recordings_time_and_uncertainty(parts):
    segments, now = [], 0.5
    for gap, seconds, confidence in parts:
        segments.append(Segment(now + gap, now := now + gap + seconds, "a", confidence))
    ranking = Ranking.of({"r": segments}, clips=False)
    ((whole,), stretches) = ranking.recordings, ranking.stretches
    assert all(
        each.end - each.start == pytest.approx(each.seconds) and each.seconds <= 10 for each in stretches
    )
    assert sum(each.seconds for each in stretches) == pytest.approx(whole.seconds)
    uncertain = sum(each.seconds * each.uncertainty for each in stretches)
    assert uncertain == pytest.approx(whole.seconds * whole.uncertainty)

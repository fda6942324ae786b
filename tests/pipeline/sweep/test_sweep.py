import numpy as np
import pytest
from click.testing import CliRunner

import kinesic
from kinesic.cli.main import cli
from kinesic.data.runs.run_dir import RunDir
from kinesic.models.heads.registry import HEADS
from kinesic.pipeline.parallel import Placement
from kinesic.pipeline.sweep.differences import paired_differences
from tests.signals import QUICK, gestures, read_csv

OPTIONS = {"epochs": 3, "set": {**QUICK, "train.members": 1}}


@pytest.fixture
def manifest(tmp_path, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    return gestures(tmp_path)


def test_a_grid_is_ranked_on_validation_data_and_resumes(manifest, tmp_path):
    vary = {"head": ["tmmf", "lstm"], "modalities": ["each"]}
    result = kinesic.sweep(manifest, tmp_path / "out", vary=vary, seeds=[0, 1], **OPTIONS)
    rows = read_csv(result.csv)
    names = {f"head={head}, modalities={name}" for head in vary["head"] for name in ("hand", "arm")}
    assert {row["variant"] for row in rows} == names
    merits = [float(row["validation"]) for row in rows]
    assert merits == sorted(merits, reverse=True)
    best = result.variants[0]
    first, second = (kinesic.evaluate(run).metrics["accuracy"] for run in best.runs)
    assert best.scores["accuracy"] == pytest.approx(
        ((first + second) / 2, abs(first - second) / 2**0.5), abs=0.01
    )

    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.safetensors")}
    assert kinesic.sweep(manifest, tmp_path / "out", vary=vary, seeds=[0, 1], **OPTIONS) == result
    assert stamps == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.safetensors")}


def test_differences_are_paired_by_subject_over_the_folds(manifest, tmp_path):
    result = kinesic.sweep(manifest, tmp_path / "out", vary={"head": ["lstm", "tmmf"]}, folds=2, **OPTIONS)
    rows, runs = (
        {row["variant"]: row for row in read_csv(result.csv)},
        {v.name: v.runs for v in result.variants},
    )
    lstm, tmmf = (
        kinesic.evaluate(runs[f"head={head}"][0]).metrics["per_subject"] for head in ("lstm", "tmmf")
    )
    changes = [tmmf[subject]["edit"] - lstm[subject]["edit"] for subject in lstm]
    assert float(rows["head=tmmf"]["edit_difference"]) == pytest.approx(np.mean(changes), abs=0.01)
    assert rows["head=lstm"]["edit_difference"] == ""
    assert "from 'head=lstm': the mean over the test subjects" in str(result)


def test_the_interval_is_that_of_students_sleep_data():
    first = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    second = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4, 99]
    baseline, variant = (dict(enumerate(np.c_[hours])) for hours in (first, second))
    found = paired_differences(variant, baseline, ["hours"])
    assert found["hours"] == pytest.approx((1.58, 0.7001, 2.4599), abs=1e-3)
    assert not paired_differences(variant, {0: baseline[0]}, ["hours"])


def test_variants_share_stores_and_one_that_fails_does_not_stop_the_rest(manifest, tmp_path):
    vary = {"fps": [2], "train.learning_rate": [1e30]}
    result = kinesic.sweep(manifest, tmp_path / "out", vary=vary, one_at_a_time=True, **OPTIONS)
    assert {variant.name for variant in result.variants} == {"baseline", "fps=2"}
    assert "train.learning_rate=1e+30: The loss became" in result.failures[0]
    assert [path.stat().st_nlink for path in tmp_path.rglob("hand.h5")] == [2, 2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--vary", "head="], "no values to try for head"),
        (["--vary", "head=2020-01-01"], "head.name must be text"),
        (["--vary", "head=2020-13-45"], "not valid YAML"),
        (["--vary", "config=3"], "Unknown preset or file '3'"),
        (["--vary", "set=3"], "Unknown key 'set'"),
        (["--vary", "head=lsmt", "--vary", "head=tmmf"], "Did you mean 'lstm'"),
        (["--vary", "finetune.model=resnet50"], "does not fine-tune"),
        (["--vary", "seed=1,2", "--seeds", "3"], "but not both"),
        (["--seeds", "9" * 30], "seeds must be a whole number"),
    ],
)
def test_an_odd_sweep_is_refused_before_any_work(manifest, tmp_path, words, message):
    result = CliRunner().invoke(cli, ["sweep", str(manifest), "-o", str(tmp_path / "out"), *words])
    assert (result.exit_code, message in result.output) == (2, True), result.output
    assert not (tmp_path / "out").exists()


def test_a_varied_option_beats_set_on_class_folders_with_folds(manifest, tmp_path):
    for number in range(12):
        (folder := tmp_path / "clips" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{number}.npy", np.random.default_rng(number).normal(number % 2, 0.1, (9, 3)))
    settings = {**OPTIONS["set"], "train.epochs": 9}
    result = kinesic.sweep(
        tmp_path / "clips", tmp_path / "out", vary={"epochs": [1, 2]}, folds=2, set=settings
    )
    epochs = {row.name: RunDir(row.runs[0]).read().config["train"]["epochs"] for row in result.variants}
    assert epochs == {"epochs=1": 1, "epochs=2": 2}


def test_a_users_own_head_reaches_workers_that_never_added_it(manifest, tmp_path, monkeypatch):
    monkeypatch.setitem(HEADS, "mine", HEADS["lstm"])
    monkeypatch.setattr("kinesic.pipeline.parallel.place", lambda *_: Placement(("cpu",), 2, 1))
    result = kinesic.sweep(manifest, tmp_path / "out", vary={"head": ["mine", "lstm"]}, **OPTIONS)
    mine, lstm = result.variants
    assert mine.scores == lstm.scores

import json
import random
import shutil

import numpy as np
import pytest
import torch
from torch import nn

import kinesic
from kinesic import KinesicError
from kinesic.data.runs.run_dir import RunDir
from kinesic.models.heads.registry import HEADS, add_head
from kinesic.train import trainer as loop
from kinesic.train.heads import model
from kinesic.train.heads.dataset import WindowDataset
from tests.signals import CLASSES, QUICK, clips, found_and_false, gestures, read_csv, write_csv


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A manifest of continuous gestures, and its features."""
    folder = tmp_path_factory.mktemp("gestures")
    manifest = gestures(folder)
    kinesic.extract(manifest, folder / "features")
    return manifest, folder / "features"


def train(data, output, *, epochs=2, set=None, **options):
    return kinesic.train(
        *data, output, epochs=epochs, set={**QUICK, "train.members": 1, **(set or {})}, **options
    )


def weights(run):
    return (run / "fold-0" / "model.safetensors").read_bytes()


def outcomes(run):
    return [each for result in RunDir(run).results() for each in result.outcomes]


@pytest.mark.parametrize("head", ["tmmf", "mstcn", "lstm"])
def test_every_head_learns_to_segment_streams_of_different_rates(data, tmp_path, head):
    train(data, tmp_path, head=head, epochs=20, set={"train.learning_rate": 0.01})
    metrics = kinesic.evaluate(tmp_path).metrics
    assert metrics["accuracy"] > 85
    assert metrics["f1@50"] > 85


@pytest.mark.parametrize("head", ["tmmf", "mstcn", "lstm"])
def test_every_head_classifies_clips_of_any_length(tmp_path, head):
    manifest = clips(tmp_path, CLASSES * 12)
    result = kinesic.run(
        manifest, tmp_path / "run", head=head, epochs=25, set={**QUICK, "train.batch_size": 4}
    )
    assert result.metrics["accuracy"] == 100


def test_the_paper_preset_chooses_its_epoch_on_validation_data(data, tmp_path):
    train(data, tmp_path, config="tmmf-paper", epochs=5, seed=3)
    (result,) = RunDir(tmp_path).results()
    accuracies = [scores["val_accuracy"] for scores in result.history]
    assert (len(accuracies), result.rule, result.seed) == (5, "best validation accuracy", 3)
    assert accuracies[result.epoch - 1] == max(accuracies)


def test_test_recordings_have_no_say_in_the_model(data, tmp_path):
    tested = train(data, tmp_path / "first", set={"train.members": 2}).splits[0].test
    copy = shutil.copytree(data[0].parent, tmp_path / "copy")
    for id in tested:
        np.save(copy / f"{id}_hand.npy", 50 * np.load(copy / f"{id}_hand.npy"))
        write_csv(copy / f"{id}.csv", [("start", "end", "label"), *((at, at + 0.1, "up") for at in range(4))])
    kinesic.extract(copy / "manifest.csv", copy / "features")
    train((copy / "manifest.csv", copy / "features"), tmp_path / "second", set={"train.members": 2})
    assert weights(tmp_path / "first") == weights(tmp_path / "second")


def test_one_seed_gives_one_result_whatever_is_cached(data, tmp_path):
    train(data, tmp_path / "a")
    train(data, tmp_path / "b", set={"train.cache_mb": 0})
    train(data, tmp_path / "c", seed=1)
    assert weights(tmp_path / "a") == weights(tmp_path / "b") != weights(tmp_path / "c")


@pytest.mark.parametrize("stop_in", [1, 3])
def test_an_interrupted_run_is_called_unusable_and_resumes_to_the_same_model(
    data, tmp_path, monkeypatch, stop_in
):
    train(data, tmp_path / "clean", epochs=4)
    shuffled, calls = WindowDataset.shuffled, []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == stop_in:
            raise KeyboardInterrupt
        return shuffled(*arguments)

    monkeypatch.setattr(WindowDataset, "shuffled", interrupted)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        train(data, tmp_path / "run", epochs=4)
    with pytest.raises(KinesicError, match="training did not finish"):
        kinesic.evaluate(tmp_path / "run")
    train(data, tmp_path / "run", epochs=4)
    assert len(calls) == 5
    assert weights(tmp_path / "run") == weights(tmp_path / "clean")


def test_folds_predict_every_recording_once_and_the_run_can_move(data, tmp_path):
    train(data, tmp_path / "run", folds="subject", epochs=1)
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    kinesic.evaluate(moved)
    assert len(json.loads((moved / "metrics.json").read_text())["per_fold"]) == 6
    assert {row["id"] for row in read_csv(moved / "predictions.csv")} == {
        row["id"] for row in read_csv(data[0])
    }


def test_training_needs_no_sources(data, tmp_path):
    for table in data[0].parent.glob("*.csv"):
        shutil.copy(table, tmp_path)
    assert train((tmp_path / "manifest.csv", data[1]), tmp_path / "run", modalities="arm").modalities == (
        "arm",
    )


@pytest.mark.parametrize("settings", [{}, {"head.causal": True}])
def test_recordings_longer_than_the_window_are_labelled_whole(data, tmp_path, settings):
    train(data, tmp_path, epochs=8, set={"train.window": 24, **settings})
    assert all(each.predicted[-1].end == each.extent.end for each in outcomes(tmp_path))
    assert kinesic.evaluate(tmp_path).metrics["accuracy"] > 85


def test_missing_stale_and_damaged_features_are_listed_with_the_command(data, tmp_path):
    copy = shutil.copytree(data[0].parent, tmp_path / "copy")
    np.save(copy / "b0_hand.npy", np.load(copy / "b0_hand.npy") + 1)
    with (copy / "manifest.csv").open("a") as manifest:
        manifest.write("new,c0_hand.npy,10,,25,c0.csv,c\n")
    with (copy / "features" / "arm.h5").open("r+b") as store:
        store.seek(-8, 2)
        store.write(b"spoilt!!")
    with pytest.raises(KinesicError) as error:
        train((copy / "manifest.csv", copy / "features"), tmp_path / "run")
    for words in (
        "kinesic extract",
        "lacks: new",
        "older than the source of: b0",
        "arm.h5 is damaged in: f1",
    ):
        assert words in str(error.value)
    assert not (tmp_path / "run").exists()


def test_a_run_is_never_lost_to_other_settings_or_data(data, tmp_path):
    copy = shutil.copytree(data[0].parent, tmp_path / "copy")
    ours, run = (copy / "manifest.csv", data[1]), tmp_path / "run"
    train(ours, run)
    first = weights(run)
    with pytest.raises(KinesicError, match=r"train\.epochs 2 → 3.*--overwrite"):
        train(ours, run, epochs=3)
    write_csv(copy / "b0.csv", [("start", "end", "label"), (0, 1, "up")])
    train(ours, run)
    assert weights(run / "earlier-1") == first
    train(ours, run, epochs=3, overwrite=True)
    assert RunDir(run).read().config["train"]["epochs"] == 3


@pytest.mark.parametrize("labels", [["up"], ["up", "down", "up", "down", "left"]])
def test_a_single_clip_or_a_last_batch_of_one_trains_with_batch_norm(tmp_path, labels):
    manifest = clips(tmp_path, labels, lengths=[1], splits=["train"] * 5)
    settings = {**QUICK, "train.batch_size": 4, "train.validation": 0}
    result = kinesic.run(manifest, tmp_path / "run", config="tmmf-paper", epochs=2, set=settings)
    assert (result.evaluation, result.training.epochs) == (None, (2,))


def test_class_weights_stay_finite_when_a_class_has_no_training_frames(tmp_path):
    manifest = clips(tmp_path, ["up", "down", "left", "up"], splits=["train", "train", "val", "test"])
    kinesic.run(manifest, tmp_path / "run", epochs=2, set={**QUICK, "train.balance": True})
    (result,) = RunDir(tmp_path / "run").results()
    assert np.isfinite([list(scores.values()) for scores in result.history]).all()


def test_a_label_outside_the_declared_classes_is_named_with_its_file_and_line(data, tmp_path):
    line = 2 + [row["label"] for row in read_csv(data[0].with_name("a0.csv"))].index("left")
    with pytest.raises(KinesicError, match=rf"a0\.csv, line {line}: Unknown class 'left'"):
        train(data, tmp_path, set={"classes": ["up", "down"]})
    declared = train(data, tmp_path, set={"classes": [*CLASSES, "right"], "train.balance": True})
    assert declared.classes == ("background", "down", "left", "up")


@pytest.mark.parametrize(("short", "modalities"), [("arm", "arm"), ("hand", None)])
def test_labels_may_outlast_one_stream_but_not_all(data, tmp_path, short, modalities):
    copy = shutil.copytree(data[0].parent, tmp_path / "copy")
    ours, last = (copy / "manifest.csv", copy / "features"), float(read_csv(copy / "b0.csv")[-1]["end"])

    def cut(stream):
        values = np.load(copy / f"b0_{stream}.npy")
        np.save(copy / f"b0_{stream}.npy", values[: len(values) * 3 // 4])
        kinesic.extract(*ours)

    cut(short)
    train(ours, tmp_path / "run", epochs=1, folds=2, modalities=modalities)
    (outcome,) = (each for each in outcomes(tmp_path / "run") if each.id == "b0")
    assert outcome.truth[-1].end == last
    assert outcome.predicted[-1].end == pytest.approx(last + 0.6 * (short == "hand"), abs=0.03)
    cut("hand" if short == "arm" else "arm")
    with pytest.raises(KinesicError, match="Labels run past the end of b0"):
        train(ours, tmp_path / "other")


def test_the_tail_after_a_short_first_stream_is_labelled_from_the_others(data, tmp_path):
    copy = shutil.copytree(data[0].parent, tmp_path / "copy")
    ours, values = (copy / "manifest.csv", copy / "features"), np.load(copy / "b0_hand.npy")
    np.save(copy / "b0_hand.npy", values[: len(values) // 2])
    kinesic.extract(*ours)
    train(ours, tmp_path / "run", epochs=30, folds=2, set={"train.learning_rate": 0.01})
    (outcome,) = (each for each in outcomes(tmp_path / "run") if each.id == "b0")
    for segments in (outcome.predicted, kinesic.predict(tmp_path / "run", ours[0]).segments["b0"]):
        assert found_and_false(outcome.truth, segments) == (3, 0)


@pytest.mark.parametrize("rare", ["one step", "never trained"])
def test_class_weights_and_label_smoothing_do_not_make_a_rare_class_the_answer(data, tmp_path, rare):
    copy = shutil.copytree(data[0].parent, tmp_path / "copy")
    rows = [[*row.values(), "split"] for row in read_csv(data[0])]
    splits = {"a": "val", "b": "test"}
    header = [*read_csv(data[0])[0], "split"]
    write_csv(copy / "manifest.csv", [header, *([*row[:-1], splits.get(row[0][0], "train")] for row in rows)])
    with (copy / ("c0.csv" if rare == "one step" else "a0.csv")).open("a") as annotations:
        annotations.write("0,0.05,rare\n")
    train((copy / "manifest.csv", data[1]), tmp_path / "run", epochs=20, set={"train.balance": True})
    assert kinesic.evaluate(tmp_path / "run").metrics["accuracy"] > 85


def test_scores_do_not_depend_on_how_clips_are_batched(tmp_path, monkeypatch):
    manifest, found = clips(tmp_path, sorted(CLASSES * 5), splits=["train", "test", "test"] * 5), []
    for steps in (1, 40, 4096):
        monkeypatch.setattr(model, "MAX_BATCH_STEPS", steps)
        kinesic.run(manifest, tmp_path / f"run{steps}", features=tmp_path / "features", epochs=1, set=QUICK)
        found.append([each.probabilities["up"] for each in outcomes(tmp_path / f"run{steps}")])
    assert found[0] == pytest.approx(found[1], abs=1e-5)
    assert found[0] == pytest.approx(found[2], abs=1e-5)


def test_a_bad_source_is_named_and_the_rest_are_trained_and_scored(tmp_path):
    manifest = gestures(tmp_path)
    (tmp_path / "b0_arm.npy").write_text("not an array")
    result = kinesic.run(manifest, tmp_path / "run", epochs=1, folds=2, set=QUICK)
    assert [failure.id for failure in result.failures] == ["b0"]
    assert len(outcomes(tmp_path / "run")) == 12


def test_bf16_training_learns(data, tmp_path):
    train(data, tmp_path, epochs=12, set={"train.precision": "bf16", "train.learning_rate": 0.01})
    assert kinesic.evaluate(tmp_path).metrics["accuracy"] > 85


def test_a_users_own_module_serves_as_a_head(data, tmp_path, monkeypatch):
    class Linear(nn.Linear):
        def __init__(self, widths, classes, settings):
            super().__init__(sum(widths), classes)

        def forward(self, inputs, steps):
            return [super().forward(torch.cat(inputs, dim=2))]

    monkeypatch.setitem(HEADS, "linear", None)
    add_head("linear", Linear)
    train(data, tmp_path, head="linear", epochs=20, set={"train.learning_rate": 0.05})
    assert kinesic.evaluate(tmp_path).metrics["accuracy"] > 80


def test_the_api_prints_nothing_and_leaves_global_state_alone(data, tmp_path, capfd):
    def state():
        probabilities = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return probabilities, torch.get_num_threads(), torch.is_grad_enabled()

    before = state()
    kinesic.run(data[0], tmp_path, epochs=1, set=QUICK)
    assert state() == before
    assert capfd.readouterr() == ("", "")

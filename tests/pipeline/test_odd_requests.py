"""Training on awkward manifests, and into awkward folders."""

import dataclasses

import numpy as np
import pytest

import kinesic
from kinesic import KinesicError
from kinesic.data.runs.run_dir import RunDir
from kinesic.pipeline.config import resolve
from kinesic.train import trainer as loop
from kinesic.train.heads.dataset import WindowDataset
from tests.signals import QUICK, clips, gestures, read_csv, write_csv


def run(manifest, output, *, epochs=1, set=None, **options):
    return kinesic.run(
        manifest, output, epochs=epochs, set={**QUICK, "train.members": 1, **(set or {})}, **options
    )


def outcomes(folder):
    return {each.id: each for result in RunDir(folder).results() for each in result.outcomes}


def rewrite(manifest, change):
    rows = [row | change(row) for row in read_csv(manifest)]
    return write_csv(manifest, [list(rows[0]), *(row.values() for row in rows)])


@pytest.fixture
def manifest(tmp_path):
    return gestures(tmp_path, subjects="abc")


def test_a_modality_that_training_never_saw_has_no_say(manifest, tmp_path, caplog):
    rewrite(manifest, lambda row: {"split": "test"} if row["subject"] == "c" else {"split": "", "arm": ""})
    rewrite(
        manifest,
        lambda row: {"arm": "", "hand": "c0_hand.npy", "annotations": "c0.csv"} if row["id"] == "c1" else {},
    )
    run(manifest, tmp_path / "run")
    with_arm, without = (outcomes(tmp_path / "run")[id].predicted for id in ("c0", "c1"))
    assert [each.confidence for each in with_arm] == pytest.approx([each.confidence for each in without])
    assert "No training recording of fold-0 has arm" in caplog.text


def test_frame_numbers_are_never_counted_in_another_stream(manifest, tmp_path, caplog):
    write_csv(tmp_path / "frames.csv", [("start_frame", "end_frame", "label"), (10, 30, "up")])
    rewrite(manifest, lambda row: {"annotations": "frames.csv"} | ({"hand": ""} if row["id"] == "c0" else {}))
    (tmp_path / "b0_hand.npy").write_text("not an array")
    result = run(manifest, tmp_path / "run", folds=2)
    found = outcomes(tmp_path / "run")
    assert np.allclose([(each.truth[0].start, each.truth[0].end) for each in found.values()], (1, 3))
    assert (sorted(found), result.failures[0].id) == (["a0", "a1", "b1", "c0", "c1"], "b0")
    assert "count the frames of a stream that failed: b0" in caplog.text


def test_parts_of_recordings_with_a_short_second_stream_keep_their_times(manifest, tmp_path):
    write_csv(
        tmp_path / "frames.csv", [("start_frame", "end_frame", "label"), (5, 20, "up"), (25, 40, "left")]
    )
    np.save(tmp_path / "b0_arm.npy", np.load(tmp_path / "b0_arm.npy")[:30])
    rewrite(manifest, lambda row: {"annotations": "frames.csv", "start": 1, "end": 3})
    run(manifest, tmp_path / "run", folds=2)
    found = outcomes(tmp_path / "run")
    assert len(found) == 6
    for each in found.values():
        assert np.allclose([(part.start, part.end) for part in each.truth], [(1, 2), (2.5, 3)])
        assert (each.predicted[0].start, each.predicted[-1].end) == pytest.approx((1, 3))


def test_one_class_named_background_is_classified_and_unknown_clips_are_not_held_out(tmp_path):
    manifest = rewrite(
        clips(tmp_path, ["up"] * 12), lambda row: {"label": "background" if row["hand"] < "2" else "?"}
    )
    result = run(manifest, tmp_path / "run")
    assert (result.training.classes, result.metrics["accuracy"]) == (("background",), 100)
    assert [each.truth[0].label for each in outcomes(tmp_path / "run").values()] == ["background"]


def test_training_on_unknown_labels_alone_is_refused(manifest, tmp_path):
    write_csv(tmp_path / "unknown.csv", [("start_frame", "end_frame", "label"), (0, 20, "?")])
    rewrite(manifest, lambda row: {"end": 2, "split": "val" if row["subject"] == "c" else "train"})
    rewrite(manifest, lambda row: {"annotations": "unknown.csv"} if row["split"] == "train" else {})
    with pytest.raises(KinesicError, match="no labelled time"):
        run(manifest, tmp_path / "run", set={"head.standardise": False})


def test_a_class_to_ignore_is_checked_and_needs_no_brackets(manifest, tmp_path):
    with pytest.raises(KinesicError, match="Did you mean 'left'"):
        run(manifest, tmp_path / "run", set={"ignore": ["Left"]})
    with pytest.raises(KinesicError, match="put it in quotes"):
        resolve({"set": {"ignore": [0]}})
    assert run(manifest, tmp_path / "run", set={"ignore": "left"}).metrics["ignored"] == ["left"]


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_users_files_are_never_replaced(manifest, tmp_path, overwrite):
    (tmp_path / "config.yaml").write_text("# mine")
    with pytest.raises(KinesicError, match=r"would replace its config\.yaml"):
        run(manifest, tmp_path, overwrite=overwrite)
    with pytest.raises(KinesicError, match="is a file"):
        run(manifest, tmp_path / "config.yaml", overwrite=overwrite)
    assert (tmp_path / "config.yaml").read_text() == "# mine"
    assert not (tmp_path / "features").exists()


def test_overwriting_spares_notes_and_the_encoder_in_use(manifest, tmp_path):
    folder = run(manifest, tmp_path / "run").training.folder
    (folder / "fold-notes.txt").write_text("mine")
    run(manifest, folder, seed=1, overwrite=True)
    assert (folder / "fold-notes.txt").read_text() == "mine"
    record = RunDir(folder).read()
    recipes = {"hand": dataclasses.replace(record.recipes["hand"], encoder=str(folder.resolve()))}
    with pytest.raises(KinesicError, match="holds the encoder of hand"):
        RunDir(folder).start(dataclasses.replace(record, recipes=recipes), overwrite=True)
    assert RunDir(folder).read() == record


@pytest.mark.parametrize(("damaged", "passes"), [(False, 4), (True, 6)])
def test_repeating_a_stopped_overwrite_resumes_if_it_can(manifest, tmp_path, monkeypatch, damaged, passes):
    shuffled, calls = WindowDataset.shuffled, []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return shuffled(*arguments)

    run(manifest, tmp_path / "run")
    monkeypatch.setattr(WindowDataset, "shuffled", interrupted)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        run(manifest, tmp_path / "run", epochs=3, overwrite=True)
    if damaged:
        next(tmp_path.glob("run/fold-0/checkpoint-*")).write_text("spoilt")
    assert run(manifest, tmp_path / "run", epochs=3, overwrite=True).training.epochs == (3,)
    assert len(calls) == passes


def test_a_second_training_cannot_enter_a_folder_in_use(manifest, tmp_path, monkeypatch):
    def meanwhile(*arguments):
        monkeypatch.undo()
        with pytest.raises(KinesicError, match="Another training is writing"):
            run(manifest, tmp_path / "run", seed=1, overwrite=True)
        return WindowDataset.shuffled(*arguments)

    monkeypatch.setattr(WindowDataset, "shuffled", meanwhile)
    run(manifest, tmp_path / "run")
    assert RunDir(tmp_path / "run").read().config["seed"] == 0

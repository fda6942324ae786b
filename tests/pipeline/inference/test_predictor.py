import csv
import dataclasses
import io
import json
import logging
import shutil
import weakref

import cv2
import numpy as np
import pytest
import timm
from click.testing import CliRunner
from safetensors.torch import save_file

import kinesic
from kinesic.cli.main import cli
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.timeline import Timeline
from kinesic.data.types import Segment, Stream
from kinesic.errors import KinesicError
from kinesic.evaluate.video import overlay
from kinesic.extract.in_memory import gather
from kinesic.extract.jobs import Job
from kinesic.train.heads.ensemble import ensemble_labels


def assert_as_evaluated(run, segments):
    outcomes = [each for result in RunDir(run).results() for each in result.outcomes]
    assert outcomes
    for outcome in outcomes:
        assert [each.label for each in segments[outcome.id]] == [each.label for each in outcome.predicted]
        ours, theirs = (
            [(each.start, each.end, each.confidence) for each in side]
            for side in (segments[outcome.id], outcome.predicted)
        )
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_each_recording_gets_the_labels_of_the_fold_that_held_it_out(data, trained):
    run = trained("folds", folds="subject")
    result = kinesic.predict(run, data / "all.csv")
    assert list(result.segments) == ["a1", "a2", "b1", "b2", "c1", "c2"]
    assert any(len(segments) > 3 for segments in result.segments.values())
    assert_as_evaluated(run, result.segments)


def test_a_new_recording_gets_the_mean_of_folds_at_any_rates(data, trained):
    predictor = kinesic.load(trained("folds", folds="subject"))
    seen, new = (Stream(data / "sample" / f"{id}_colour.webm") for id in ("a1", "f1"))
    (fold,) = predictor.folds_for("renamed", [seen])
    assert "a1" in predictor.run.splits[fold].test
    assert predictor.folds_for("a1", [new]) == [0, 1, 2]

    jobs = [
        Job("f1", new, {name: r for name, r in predictor.heads.recipes().items() if r.stream == "colour"})
    ]
    ((_, recording),) = gather(predictor.engine, jobs, predictor.run.widths)
    fine, coarse, _ = predictor.heads.models
    for model, rate in ((fine, 10.0), (coarse, 5.0)):
        model.alignment = dataclasses.replace(model.alignment, rate=rate)
        model.config = dataclasses.replace(model.config, decoding="argmax")
    often, seldom = (next(each.scores([("f1", recording.rows)])) for each in (fine, coarse))
    steps = np.arange(len(often.scores)) // 2
    scores = (often.scores.softmax(1) + seldom.scores.softmax(1)[steps]).log()
    mean = dataclasses.replace(often, scores=scores, repeats=(often.repeats + seldom.repeats[steps]) / 2)
    expected, _ = fine.label(mean, Timeline.of_source(new).extent)
    segments, _ = ensemble_labels([coarse, fine], {"f1": recording.rows})["f1"]
    assert [(s.start, s.label) for s in segments] == [(s.start, s.label) for s in expected]
    assert [s.confidence for s in segments] == pytest.approx([s.confidence for s in expected], abs=1e-5)


def test_a_moved_run_needs_neither_its_stores_nor_its_encoder_file(data, tmp_path, monkeypatch):
    monkeypatch.setenv("KINESIC_CACHE", str(tmp_path / "cache"))
    weights = tmp_path / "weights.safetensors"
    save_file(timm.create_model("resnet18").state_dict(), weights)
    rows = [f"{id},{data}/sample/{id}_colour.webm,{id[1]},{id[0]}" for id in ("a1", "a2", "b1", "b2")]
    (manifest := tmp_path / "clips.csv").write_text("\n".join(["id,video,label,subject", *rows]))
    recipe = {"encoder": str(weights), "size": 32, "fps": 0.5, "sampling": "paper", "frames": 10}
    config = {"modalities": {"picture": recipe}, "extract": {"runtime": "torch", "decoders": 1}}
    kinesic.extract(manifest, tmp_path / "features", config=config)
    kinesic.train(manifest, tmp_path / "features", tmp_path / "run", config=config, epochs=1, folds="subject")
    shutil.rmtree(tmp_path / "features")
    weights.unlink()
    predictor = kinesic.load(moved := (tmp_path / "run").rename(tmp_path / "moved"))
    assert_as_evaluated(moved, predictor.predict(manifest).segments)
    (probabilities,) = predictor.predict(data / "sample/f1_colour.webm").probabilities.values()
    assert sum(probabilities.values()) == pytest.approx(1)


def test_a_bare_video_prints_csv_and_says_what_was_missing(data, run, tmp_path, caplog):
    (broken := tmp_path / "broken.mp4").write_text("no video")
    video = str(data / "sample/f1_colour.webm")
    with caplog.at_level(logging.WARNING):
        result = CliRunner().invoke(cli, ["predict", str(run), str(broken), video])
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert list(rows[0]) == ["id", "start", "end", "label", "confidence"]
    assert {row["id"] for row in rows} == {video}
    assert result.exit_code == 1
    assert "broken.mp4" in result.stderr
    assert "also reads wrist" in caplog.text


def test_bad_rows_fail_by_name_and_the_rest_are_labelled(data, run, tmp_path):
    np.save(tmp_path / "wide.npy", np.ones((100, 17)))
    wrist, video = data / "sample/f1_wrist.npy", data / "sample/f1_colour.webm"
    (manifest := tmp_path / "m.csv").write_text(
        f"id,wrist,wrist_rate,side\nwide,wide.npy,50,\nother,,,{video}\ngood,{wrist},50,\n"
    )
    result = kinesic.predict(run, manifest, tmp_path / "out.json")
    assert [failure.id for failure in result.failures] == ["wide", "other"]
    assert "17 channels" in str(result.failures[0])
    assert "none of the run's streams" in str(result.failures[1])
    assert list(json.loads(result.files[0].read_text())) == ["good"]
    assert result.missing == {"good": ("colour", "depth")}

    with pytest.raises(KinesicError, match="Add --rate"):
        kinesic.predict(run, wrist)
    assert list(kinesic.predict(run, wrist, rate=50).segments.values()) == [result.segments["good"]]


def test_a_run_on_one_signal_knows_its_rate(data, trained):
    (segments,) = kinesic.predict(
        trained("wrist", modalities="wrist", epochs=1), data / "sample/f1_wrist.npy"
    ).segments.values()
    assert segments[-1].end == pytest.approx(len(np.load(data / "sample/f1_wrist.npy")) / 50)


def test_features_are_let_go_as_recordings_finish(data, run):
    predictor, alive = kinesic.load(run), []
    stream, recipes = Stream(data / "sample/a1_wrist.npy", 50), {"wrist": predictor.heads.recipes()["wrist"]}
    jobs = [Job(str(n), stream, recipes) for n in range(20)]
    for _, recording in gather(predictor.engine, jobs, predictor.run.widths):
        alive.append(weakref.ref(recording.rows["wrist"].features.values))
        assert sum(each() is not None for each in alive) == 1


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("all.csv", "is an input"),
        ("sample/a1.csv", "is an input"),
        ("sample/../sample/b1_colour.webm", "is an input"),
        ("run/run.json", "is an input"),
        ("out.txt", "suffix picks the format"),
    ],
)
def test_outputs_that_would_do_harm_are_refused(data, run, output, message):
    with pytest.raises(KinesicError, match=message):
        kinesic.predict(run, data / "all.csv", data / output)


def test_other_columns_are_refused(data, run, tmp_path):
    (tmp_path / "m.csv").write_text(f"video\n{data}/sample/a1_colour.webm\n")
    with pytest.raises(KinesicError, match="reads colour, depth, wrist, but"):
        kinesic.predict(run, tmp_path / "m.csv")


def test_a_video_keeps_its_length(data, run, tmp_path):
    video = data / "sample/f1_colour.webm"
    (file,) = kinesic.predict(run, video, tmp_path / "out.mp4").files
    assert Timeline.of_source(Stream(file)).extent.end == pytest.approx(
        Timeline.of_source(Stream(video)).extent.end
    )


@pytest.mark.parametrize("suffix", overlay.CODECS)
def test_the_timeline_shows_each_class_where_it_is(data, tmp_path, suffix):
    segments = [Segment(0, 0.2, "a", 0.9), Segment(0.2, 0.4, "b", 0.5)]
    file = tmp_path / f"100% {suffix}"
    overlay.write_video(file, Stream(data / "sample/a1_colour.webm", end=0.4), segments, "ab")
    frame = cv2.VideoCapture(str(file)).read()[1]
    colours = overlay.Overlay("ab", (96, 128))._colours
    np.testing.assert_allclose(frame[-16, [120, 360]], [colours["a"], colours["b"]], atol=12)


@pytest.mark.parametrize("names", [("Öl", "Äl"), ("Жест", "Знак"), ("手势", "挥舞")])
def test_names_in_any_script_have_their_own_glyphs(names, caplog):
    drawing = overlay.Overlay(names, (96, 128))
    first, second = (drawing._caption(name, 50)[:, 32:] for name in names)
    if "No font here" in caplog.text:
        pytest.skip("needs a font for this script")
    assert (first != second).any()  # Boxes for missing glyphs would be alike.

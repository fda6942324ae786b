import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import kinesic
from kinesic.cli.main import cli
from kinesic.errors import KinesicError
from kinesic.models.encoders.sources import CUSTOM_ENCODERS, Backbone
from kinesic.pipeline.explain.result import Ablation, Explanation
from tests.signals import QUICK, gestures, read_csv, write_csv
from tests.videos import write_video

NAME = "<b>top"
CONFIG = {
    "modalities": {"picture": {"encoder": "cells", "pooling": "change", "precision": "fp32"}},
    "extract": {"runtime": "torch", "decoders": 1},
    "train": {"members": 1, "epochs": 6, "learning_rate": 0.02, "validation": 0},
    **QUICK,
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Clips in which one cell of 4 × 4 flickers, in red at the top or in blue below, and a useless signal."""
    folder, rng, rows = tmp_path_factory.mktemp("study"), np.random.default_rng(0), []
    np.save(folder / "test.npy", rng.normal(size=(4, 2)))
    for n in range(6):
        frames, (row, colour) = np.zeros((4, 32, 32, 3), np.uint8), ((0, 2), (24, 0))[n % 2]
        frames[::2, row : row + 8, 8:16, colour] = 250 - n
        write_video(folder / f"{n}.mkv", frames, codec="ffv1", rate=5)
        np.save(folder / f"{n}.npy", rng.normal(size=(4, 2)))
        split, noise = ("train", n) if n < 4 else ("test", "test")
        rows.append([n, f"{n}.mkv", f"{noise}.npy", 5, (NAME, "below")[n % 2], split])
    write_csv(folder / "m.csv", [["id", "video", "noise", "noise_rate", "label", "split"], *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOKY_MAX_CPU_COUNT", "1")
        patch.setitem(CUSTOM_ENCODERS, "cells", Backbone(torch.nn.AvgPool2d(8), 32))
        kinesic.extract(folder / "m.csv", folder / "run/features", config=CONFIG)
        kinesic.train(folder / "m.csv", folder / "run/features", folder / "run", config=CONFIG)
        yield folder


def test_it_finds_the_modality_that_matters_and_the_place_that_moves(study):
    result = kinesic.explain(study / "run", study / "m.csv")
    assert [each.recordings for each in result.curve] == [2, 4]
    # The test clips share one signal, so it gets just one of their two classes right.
    assert {name: each.accuracy for name, each in result.alone.items()} == {"video": 100, "noise": 50}
    assert result.adds["video"] == result.curve[-1].accuracy - 50 > result.adds["noise"]
    peaks = {each.moment.truth: np.argwhere(each.weights > 0.99).tolist() for each in result.maps}
    assert peaks == {NAME: [[0, 1]], "below": [[3, 1]]}
    page = result.page.read_text(encoding="utf-8")
    assert (page.count("data:image/jpeg"), NAME in page, "&lt;b&gt;top" in page) == (2, False, True)


def test_without_videos_the_pictures_are_skipped_with_a_note(study, tmp_path, monkeypatch):
    monkeypatch.chdir(
        shutil.copytree(study, tmp_path / "own", ignore=shutil.ignore_patterns("*.mkv", "*.html"))
    )
    kinesic.train("m.csv", "run/features", "one", config=CONFIG, modalities="video", epochs=1)
    result = CliRunner().invoke(cli, ["explain", "one", "m.csv", "--features", "run/features"])
    assert result.exit_code == 0, result.output
    assert "Where video looks is not drawn" in result.stdout
    assert re.findall("<h2>(.*)</h2>", Path("one/explain.html").read_text("utf-8")) == [
        "Would more labels help?"
    ]


def test_a_run_with_tiers_gets_a_final_model_for_each_and_is_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    rows = [["id", "hand", "hand_rate", "annotations"]]
    gestures(tmp_path, subjects="bcd")
    for id in "b0", "c0", "d0":
        marks = [[*row.values(), tier] for row in read_csv(tmp_path / f"{id}.csv") for tier in "LR"]
        write_csv(tmp_path / f"{id}.csv", [["start", "end", "label", "tier"], *marks])
        rows.append([id, f"{id}_hand.npy", 10, f"{id}.csv"])
    manifest, run = write_csv(tmp_path / "m.csv", [*rows, ["new", "b1_hand.npy", 10, ""]]), tmp_path / "run"
    kinesic.extract(manifest, run / "features")
    kinesic.train(
        manifest, run / "features", run, epochs=1, set=QUICK | {"train.refit": 1, "train.members": 1}
    )
    assert len(list(run.glob("tier-*/fold-final/model.safetensors"))) == 2
    proposed = kinesic.predict(run, manifest, features=run / "features", unlabelled=True)
    assert {each.tier for each in proposed.segments["new"]} == {"L", "R"}
    assert [each.id for each in proposed.ranking.recordings] == ["new"]
    assert [each.recordings for each in kinesic.explain(run, manifest).curve] == [1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": [3, 3]}, "Give two or more"),
        ({"output": "page.csv"}, "must end in .html"),
        ({"features": "elsewhere"}, "lacks video.h5, noise.h5"),
    ],
)
def test_wrong_requests_are_refused(study, options, message):
    with pytest.raises(KinesicError, match=message):
        kinesic.explain(study / "run", study / "m.csv", **options)


@pytest.mark.parametrize(
    ("gain", "spread", "words"), [(5, 1, "are likely"), (0.2, 0.3, "are unlikely"), (2, 3, "unclear")]
)
def test_a_gain_counts_only_if_it_exceeds_the_spread_over_seeds(gain, spread, words):
    curve = tuple(Ablation(("video",), 4 << n, {"accuracy": (70 + n * gain, spread)}) for n in (0, 1))
    assert words in Explanation(curve, {}, {}, (), (), Path()).verdict

"""Two people who use both hands at once go from ELAN files to proposals in ELAN files."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner

import kinesic
from kinesic import KinesicError
from kinesic.cli.tools import import_
from kinesic.data.formats.annotations import read_predictions
from kinesic.data.formats.elan import read_eaf
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.types import Segment, by_tier
from tests.elan_files import write_elan
from tests.signals import QUICK, found_and_false, gestures
from tests.videos import write_video

# Each hand has a column of the frame, and lights its upper or its lower half.
HANDS = [("left Ann", "Ann"), ("right Ann", "Ann"), ("left Bo", "Bo"), ("right Bo", "Bo")]
RATE = 5
CONFIG = {
    "modalities": {"grid": {"view": "grey", "size": 16, "pooling": "grid", "grid": 2, "fps": "native"}},
    "extract": {"decoders": 1},
    "train": {"members": 1, "epochs": 30, "learning_rate": 0.02, "validation": 0, "precision": "fp32"},
}


def session(folder, name, seconds, annotated, rng):
    """Write a video and an ELAN file that covers its first `annotated` seconds. Return all gestures."""
    frames, truth = np.zeros((seconds * RATE, 32, 64, 3), np.uint8), {}
    for column, hand in enumerate(HANDS):
        starts = np.arange(2, len(frames) - 12, 14) + rng.integers(0, 4, 1)
        halves = rng.permutation(np.arange(len(starts)) % 2)
        for start, half in zip(starts, halves, strict=True):
            frames[start : start + 7, 16 * half : 16 * half + 16, 16 * column : 16 * column + 16] = 255
        truth[hand] = [
            (t / RATE, (t + 7) / RATE, ("up", "down")[n]) for t, n in zip(starts, halves, strict=True)
        ]
    write_video(folder / f"{name}.mkv", frames, codec="ffv1", rate=RATE)
    tiers = {
        (tier, f"{who} {name}"): [s for s in own if s[1] < annotated] for (tier, who), own in truth.items()
    }
    write_elan(folder / f"{name}.eaf", tiers | {("speech", ""): [(0, 1, "hello")]}, {f"{name}.mkv": 0})
    return truth


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Two sessions are annotated, one for its first 15 s, and one not at all."""
    folder, rng = tmp_path_factory.mktemp("lab"), np.random.default_rng(0)
    plan = {"a": (24, 24), "b": (24, 24), "c": (45, 15), "d": (24, 0)}
    truth = {name: session(folder, name, *lengths, rng) for name, lengths in plan.items()}
    options = [word for tier, _ in HANDS for word in ("--tier", tier)]
    options += ["--person", "Ann=0 0 0.5 1", "--person", "Bo=0.5 0 1 1"]
    done = CliRunner().invoke(import_, ["elan", str(folder), "-o", str(folder / "m.csv"), *options])
    assert "Tiers: left, right" in done.output
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOKY_MAX_CPU_COUNT", "1")
        yield folder, truth, kinesic.run(folder / "m.csv", folder / "run", config=CONFIG, set=QUICK)


def test_one_run_scores_each_tier(lab):
    folder, _, result = lab
    per_tier = json.loads((folder / "run" / "metrics.json").read_text())["per_tier"]
    assert {tier: each["f1@50"] for tier, each in per_tier.items()} == {"left": 100, "right": 100}
    assert "Tier left: accuracy" in str(result)
    assert result.metrics["recordings"] == 2 * per_tier["left"]["recordings"] == 4
    assert kinesic.evaluate(folder / "run" / "tier-left").metrics["accuracy"] == per_tier["left"]["accuracy"]
    mirrors = [RunDir(folder / "run" / each).read().config["train"]["mirror"] for each in ("", "tier-left")]
    assert mirrors == ["auto", 0]
    assert kinesic.inspect(folder / "run").facts["run"]["scores"]["f1@50"] == 100


@pytest.mark.parametrize("features", [None, "run/features"])
def test_proposals_go_into_copies_of_the_users_files(lab, tmp_path, features):
    folder, truth, _ = lab
    before, stores = (folder / "c.eaf").read_bytes(), features and folder / features
    result = kinesic.load(folder / "run").predict(
        folder / "m.csv", tmp_path / "p.eaf", unlabelled=True, features=stores
    )
    assert [file.name for file in result.files] == ["p.c.eaf", "p.d.eaf", "p.next.csv"]
    assert (folder / "c.eaf").read_bytes() == before
    for name, file in zip("cd", result.files, strict=False):
        assert read_eaf(file, tier="speech") == [Segment(0, 1, "hello")]
        for (tier, who), all_gestures in truth[name].items():
            own, added = read_eaf(folder / f"{name}.eaf", tier=tier), f"{tier} {name} (kinesic)"
            assert read_eaf(file, tier=tier) == own
            due, proposed = [Segment(*each) for each in all_gestures[len(own) :]], read_eaf(file, tier=added)
            proposed = [each for each in proposed if each.end - each.start > 2 / RATE]
            assert found_and_false(due, proposed) == (len(due), 0)
            assert (
                ElementTree.parse(file).find(f"TIER[@TIER_ID='{added}']").get("PARTICIPANT")
                == f"{who} {name}"
            )


def test_predictions_are_scored_tier_by_tier(lab, tmp_path):
    folder, _, result = lab
    table = result.evaluation.predictions_path
    again = kinesic.evaluate(folder / "m.csv", predictions=table, output=tmp_path).metrics["per_tier"]
    assert [each["accuracy"] for each in again.values()] == [
        each["accuracy"] for each in result.metrics["per_tier"].values()
    ]
    (tmp_path / "other.csv").write_text(table.read_text().replace("left", "L"))
    with pytest.raises(
        KinesicError, match="are 'L', 'right', but those of the annotations are 'left', 'right'"
    ):
        kinesic.evaluate(folder / "m.csv", predictions=tmp_path / "other.csv", output=tmp_path)
    predicted = next(iter(read_predictions(table).values()))
    exported = by_tier(read_eaf(kinesic.export(folder / "run", tmp_path / "e.eaf").files[0]))
    assert {tier: [each.label for each in own] for tier, own in exported.items()} == {
        tier: [each.label for each in own if each.label != "background"]
        for tier, own in by_tier(predicted).items()
    }


def test_commands_that_take_one_model_name_the_tiers_runs(lab, tmp_path):
    folder, _, _ = lab
    with pytest.raises(KinesicError, match=r"tier's own run: .*tier-left, .*tier-right"):
        kinesic.live(folder / "run", folder / "a.mkv")
    with pytest.raises(KinesicError, match="a sweep takes only one"):
        kinesic.sweep(folder / "m.csv", tmp_path, vary={"seed": [0, 1]})
    with pytest.raises(KinesicError, match=r"a\.eaf is an input"):
        kinesic.predict(folder / "run", folder / "m.csv", folder / "a.eaf", overwrite=True)
    assert {
        s.tier
        for s in kinesic.predict(folder / "run" / "tier-left", folder / "a.mkv").segments[
            str(folder / "a.mkv")
        ]
    } == {"left"}


def test_a_run_may_gain_and_lose_tiers(tmp_path, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    manifest, run, options = (
        gestures(tmp_path, subjects="ab"),
        tmp_path / "run",
        {"epochs": 1, "set": QUICK | {"train.members": 1}},
    )
    plain = {file: file.read_text() for file in tmp_path.glob("[ab][01].csv")}
    for file, text in plain.items():  # The tier `idle` has no gesture at all.
        header, *rows = text.split()
        file.write_text(
            "\n".join([f"{header},tier", *(f"{row},hand" for row in rows), "0,1,background,idle"])
        )
    assert set(kinesic.run(manifest, run, **options).metrics["per_tier"]) == {"hand", "idle"}
    model = run / "tier-hand" / "fold-0" / "model.safetensors"
    written = model.stat().st_mtime_ns
    kinesic.run(manifest, run, **options)
    assert model.stat().st_mtime_ns == written
    for file, text in plain.items():
        file.write_text(text)
    assert "per_tier" not in kinesic.run(manifest, run, **options).metrics
    assert not list(run.glob("tier-*"))
    assert "tier" not in (run / "predictions.csv").read_text() + (run / "run.json").read_text().replace(
        tmp_path.name, ""
    )
    assert RunDir(run / "earlier-1").read().tiers == ("hand", "idle")
    kinesic.train(manifest, run / "features", run / "earlier-1", overwrite=True, **options)
    assert not list(run.glob("earlier-1/tier-*"))

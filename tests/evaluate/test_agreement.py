import json

import numpy as np
import pytest
from click.testing import CliRunner

import kinesic
from kinesic.cli.main import cli
from kinesic.data.formats.annotations import write_annotations
from kinesic.data.formats.elan_writer import write_eaf
from kinesic.data.types import Stream
from kinesic.errors import KinesicError
from kinesic.evaluate.metrics import all_metrics
from kinesic.pipeline.evaluate import write_evaluation
from tests.evaluate.outcomes import clip, make_video, outcome, segments

FIRST, SECOND = "AAAA--BBBB----AA", "-AAA--BBB-AA????"


def agreed(*results, task="segment"):
    return all_metrics(task, [results], ignore=["background"])["agreement"]


def kappa(first, second):
    first, second = np.array([pair for pair in zip(first, second, strict=True) if "?" not in pair]).T
    chance = sum((first == name).mean() * (second == name).mean() for name in set(first))
    return ((first == second).mean() - chance) / (1 - chance)


def test_kappa_of_clips_and_of_frames():
    pairs = ["yy"] * 20 + ["yn"] * 5 + ["ny"] * 10 + ["nn"] * 15
    found = agreed(*(clip(*pair, id=str(id)) for id, pair in enumerate(pairs)), task="classify")
    assert found["kappa"] == pytest.approx(0.4)  # 0.7 agree, and 0.5 would by chance.
    assert found["per_class"]["y"] == {"true_count": 25, "predicted_count": 30}
    assert agreed(outcome("AA", "AA"))["kappa"] is None
    rng = np.random.default_rng(0)
    for _ in range(20):
        truth, guess = ("".join(rng.choice(list(pool), 60)) for pool in ("AAB-?", "ABC-"))
        assert agreed(outcome(truth, guess))["kappa"] == pytest.approx(kappa(truth, guess))


def test_counts_lengths_and_boundaries_leave_out_unannotated_time():
    found = agreed(outcome("-AAAA--BB-????AA--", "--AAAAA-----AAAA-A"))
    assert list(found["per_class"]["A"].values()) == pytest.approx([2, 3, 0.3, 0.8 / 3, 0.075])
    assert list(found["per_class"]["B"].values()) == pytest.approx([1, 0, 0.2, None, None])
    assert list(found["boundary_error"].values()) == pytest.approx([2, 0.075, 0.05, 0.1])
    assert found["remarks"] == []


def test_merged_gestures_are_remarked_on_in_print_and_in_the_report(tmp_path):
    result = write_evaluation(
        tmp_path, "segment", [[outcome("AA-AA-B" * 4, "AAAAA-B" * 4)]], ignore=["background"]
    )
    remark = "4 of 0.50 s predicted, against 8 of 0.20 s true."
    assert result.metrics["agreement"]["remarks"] == [
        f"Do not trust the count and mean length of 'A': {remark}"
    ]
    assert remark in str(result)
    assert remark in result.report_path.read_text()


@pytest.fixture
def coded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, frames in ("ann", FIRST), ("bo", SECOND):
        write_annotations(tmp_path / f"{name}.csv", segments(frames))
        write_eaf(tmp_path / f"{name}.eaf", {name: segments(frames)}, None)
        (tmp_path / f"m_{name}.csv").write_text(
            f"id,video,annotations,split\nx,x.mp4,{name}.csv,train\n{name},y.mp4,{name}.csv,test\n"
        )
    return tmp_path


@pytest.mark.parametrize("words", ["ann.csv bo.csv", "bo.eaf --predictions ann.eaf", "m_ann.csv m_bo.csv"])
def test_two_coders(coded, words):
    result = CliRunner().invoke(cli, ["evaluate", *words.split(), "-o", "out"])
    found = json.loads((coded / "out" / "metrics.json").read_text())["agreement"]
    assert found["kappa"] == pytest.approx(kappa(FIRST, SECOND))
    assert sorted(list(found["per_class"]["A"].values())[:2]) == [1, 2]
    assert "Cohen's kappa over frames is 0.50." in result.output
    assert "training" not in result.output


def test_coders_are_compared_over_all_of_a_linked_video(coded):
    video = make_video(coded / "x.mp4", ticks=range(30))
    write_eaf(coded / "ann.eaf", {"gestures": segments(FIRST)}, Stream(video))
    found = kinesic.evaluate("ann.eaf", predictions="bo.csv", output="out").metrics["agreement"]
    assert found["kappa"] == pytest.approx(kappa(FIRST.ljust(30, "-"), SECOND.ljust(30, "-")))


def test_the_tiers_of_two_elan_files_are_compared_one_by_one(coded):
    write_eaf(coded / "ann.eaf", {"LH": segments(FIRST), "RH": segments(FIRST), "own": segments("C")}, None)
    write_eaf(coded / "bo.eaf", {"LH": segments(SECOND), "RH": segments(FIRST)}, None)
    result = kinesic.evaluate("ann.eaf", predictions="bo.eaf", output="out")
    kappas = {tier: own["agreement"]["kappa"] for tier, own in result.metrics["per_tier"].items()}
    assert kappas == pytest.approx({"LH": 0.5, "RH": 1})
    assert "Tier RH. Cohen's kappa over frames is 1.00." in str(result)


def test_a_second_coder_of_some_clips(coded):
    (coded / "a.csv").write_text("video,label\n1.mp4,y\n2.mp4,n\n3.mp4,n\n4.mp4,y\n")
    (coded / "b.csv").write_text("video,label\n1.mp4,y\n2.mp4,y\n3.mp4,n\n4.mp4,\n")
    result = kinesic.evaluate("a.csv", predictions="b.csv", output="out")
    assert result.metrics["agreement"]["kappa"] == pytest.approx(kappa("ynn", "yyn"))
    assert "labelled by only one: 1 recording" in str(result)


@pytest.mark.parametrize(
    ("first", "text", "message"),
    [
        ("ann.csv", "start,end,label\n0,1,a", "differs only in case"),
        ("ann.csv", "start_frame,end_frame,label\n0,9,A", "counts seconds, and other.csv counts frames"),
        ("m_ann.csv", "start,end,label\n0,1,A", "names no recordings"),
        ("m_ann.csv", "id,annotations\nz,bo.csv", "Give the same ids"),
    ],
)
def test_files_that_cannot_be_compared(coded, first, text, message):
    (coded / "other.csv").write_text(text)
    with pytest.raises(KinesicError, match=message):
        kinesic.evaluate(first, predictions="other.csv", output="out")

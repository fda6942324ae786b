import dataclasses
import json
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinesic.data.runs.records import RecordingResult
from kinesic.data.types import Extent, Segment
from kinesic.evaluate.metrics import all_metrics, levenshtein, score
from tests.evaluate.outcomes import clip, fold, outcome

A = outcome("--AAAA--BBBBBBBBCCCC", "--AA-A--B-------AACC", id="a", subject="s1")
B = outcome("AAAAABBBBB", "AAAAAAAABB", id="b", subject="s2")


def near(value):
    return pytest.approx(value, abs=0.005)


def test_worked_example():
    scores = score("segment", [A, B])
    assert [scores[name] for name in ("accuracy", "edit", "f1@10", "f1@25", "f1@50")] == near(
        [56.67, 80, 83.33, 66.67, 50]
    )
    assert [score("segment", [each])["edit"] for each in (A, B)] == near([60, 100])


def test_jaccard():
    pair = [outcome("1111222222", "1112222233"), outcome("333444", "333333")]
    assert score("segment", pair)["mean_jaccard"] == near(45.54)
    scores = score("segment", [outcome("--AA", "---A")])
    assert [scores["mean_jaccard"], scores["mean_jaccard_with_background"]] == near([50, 58.33])


def test_levenshtein_keeps_repeats_and_is_not_clamped():
    def gestures(*sides):
        made = [tuple(Segment(i, i + 1, label) for i, label in enumerate(side)) for side in sides]
        return RecordingResult("r", None, Extent(0, 4, 10), *made)

    examples = [gestures("1234", "134"), gestures("5", "667"), gestures("22", "")]
    assert score("segment", examples)["levenshtein_accuracy"] == near(14.29)
    assert score("segment", examples[1:2])["levenshtein_accuracy"] == -200


@pytest.mark.parametrize("frames", ["AAB", "----", "A", "-?A?A-"])
def test_the_truth_scores_100(frames):
    assert set(score("segment", [outcome(frames, frames)]).values()) == {100}


def test_unlabelled_frames_go_first():
    scores = score("segment", [outcome("AA??AABB", "AACCAABB"), outcome("???", "ABC")])
    assert set(scores.values()) == {100}


@pytest.mark.parametrize("outcomes", [[], [outcome("???", "AAA")], [outcome("---", "-A-")]])
def test_nothing_to_find_gives_no_nan(outcomes):
    metrics = all_metrics("segment", [outcomes], ignore=["background"])
    assert json.loads(json.dumps(metrics, allow_nan=False))["f1@10"] == 0


def test_the_idle_class_may_have_any_name():
    renamed = outcome("SSAAAASSBBBBBBBBCCCC", "SSAASASSBSSSSSSSAACC")
    assert score("segment", [renamed], ignore=["S"]) == near(score("segment", [A]))
    assert score("segment", [renamed])["edit"] != score("segment", [A])["edit"]


def test_only_the_extent_is_scored():
    part = dataclasses.replace(outcome("AAAABBBBCC", "CCCCBBBBAA"), extent=Extent(0.4, 0.8, 10))
    assert set(score("segment", [part]).values()) == {100}


def plain_distance(a, b):
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b):
            row.append(min(above[j + 1] + 1, row[j] + 1, above[j] + (x != y)))
    return row[-1]


@given(st.lists(st.integers(0, 3)), st.lists(st.integers(0, 3)))
def test_levenshtein_equals_the_plain_table(a, b):
    assert levenshtein(a, b) == plain_distance(a, b)


@given(st.integers(0, 10**6))
def test_f1_equals_its_literal_definition(seed):
    rng = np.random.default_rng(seed)
    sides = [np.repeat(rng.choice(list("AB-"), 60), rng.integers(1, 7, 60))[:60] for _ in range(2)]
    true, predicted = (
        [(label, set(run)) for label, run in groupby(range(60), side.__getitem__) if label != "-"]
        for side in sides
    )
    scores = score("segment", [outcome(*map("".join, sides))])
    for k in (10, 25, 50):
        claimed = set()
        for label, frames in predicted:
            ious = [(label == other) * len(frames & theirs) / len(frames | theirs) for other, theirs in true]
            if max(ious) >= k / 100:
                claimed.add(np.argmax(ious))
        assert scores[f"f1@{k}"] == near(200 * len(claimed) / (len(true) + len(predicted)))


def test_clips():
    clips = [clip("a", "a"), clip("a", *"bcdea"), clip("b", "b"), clip("c", *"defghc"), clip("?", "a")]
    assert score("classify", clips) == near({"accuracy": 50, "top5": 75, "macro_f1": 33.33})
    assert set(score("classify", clips[-1:]).values()) == {0}


def test_detail_comes_from_the_same_counts():
    metrics = all_metrics("segment", [[A], [B], []], ignore=["background"], trained=[fold()] * 3)
    assert metrics["fold_mean"]["accuracy"] == near(60)
    assert metrics["per_fold"][0] == {
        **metrics["per_subject"]["s1"],
        "rule": "the last epoch",
        "epoch": 3,
        "seed": 7,
    }
    assert metrics["per_recording"]["b"] == {**score("segment", [B]), "frames": 10}
    assert metrics["per_class"]["C"] == near(
        {"precision": 100, "recall": 50, "f1": 66.67, "true": 4, "predicted": 2}
    )
    assert metrics["confusion"]["C"] == {"A": 2, "C": 2}
    assert metrics["intervals"]["resampled"] == "subjects"
    assert metrics["intervals"]["bounds"]["accuracy"] == near([50, 70])


def test_intervals_resample_whole_subjects():
    def interval(subjects):
        clips = [clip("a", "ab"[i % 4 == 0], id=str(i), subject=f"s{i % subjects}") for i in range(400)]
        return all_metrics("classify", [clips], ignore=[])["intervals"]

    assert interval(1)["resampled"] == "recordings"
    half = 196 * (0.75 * 0.25 / 400) ** 0.5
    assert interval(1)["bounds"]["accuracy"] == pytest.approx([75 - half, 75 + half], abs=0.6)
    assert interval(4)["bounds"]["accuracy"][0] <= 50
    assert all_metrics("segment", [[A]], ignore=[])["intervals"]["bounds"] == {}


def test_calibration_error():
    clips = [clip("a", "a", confidence=1.0), clip("a", "a", confidence=0.75), clip("a", "b", confidence=0.75)]
    assert all_metrics("classify", [clips], ignore=[])["calibration"]["expected_error"] == near(16.67)
    frames = outcome("AAAB", "AAAA", confidence=0.95)
    assert all_metrics("segment", [[frames]], ignore=[])["calibration"]["expected_error"] == near(20)
    assert all_metrics("segment", [[A]], ignore=[])["calibration"] is None

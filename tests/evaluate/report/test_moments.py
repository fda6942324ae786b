"""The moments that a report lists, and their frames."""

import base64
import json
import re

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kinesic.evaluate.metrics import all_metrics
from kinesic.evaluate.report import thumbnails
from kinesic.evaluate.report.moments import missed_and_extra, stretches
from kinesic.pipeline.evaluate import evaluate
from tests.evaluate.outcomes import fold, make_run, outcome
from tests.videos import number_in, numbered, write_video


def data_of(report):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', report.read_text("utf-8"))[1])


def frames_shown(data, name):
    """Return, for each moment of a list, the numbers of the video's frames that are stored within it."""

    def number(url):
        return number_in(cv2.imdecode(np.frombuffer(base64.b64decode(url.split(",")[1]), np.uint8), 1))

    return {
        (round(30 * start), truth, predicted): [
            number(url) for time, url in data["recordings"][row]["frames"] if start <= time < end
        ]
        for row, start, end, truth, predicted, *_ in data["lists"][name]
    }


def filmed_run(folder, truth, predicted):
    write_video(folder / "a.mp4", numbered(len(truth)))
    return make_run(folder / "run", fold(outcome(truth, predicted, rate=30.0, media="../a.mp4")))


@given(st.lists(st.tuples(st.sampled_from("AB-?"), st.sampled_from("AB-"), st.integers(1, 12)), min_size=1))
def test_the_lists_add_up_to_the_scores(runs):
    truth, predicted = ("".join(run[side] * run[2] for run in runs) + "A" for side in (0, 1))
    result = outcome(truth, predicted)
    metrics, own = all_metrics("segment", [[result]], ignore=["background"]), stretches(0, result, clip=False)
    wrong = sum(one not in (other, "?") for one, other in zip(truth, predicted, strict=True))
    assert round(10 * sum(each.end - each.start for each in own if each.wrong)) == wrong
    found = metrics["agreement"]
    for side, moments in zip(
        ("true", "predicted"), missed_and_extra(result, own, ["background"]), strict=True
    ):
        total = sum(row[f"{side}_count"] for row in found["per_class"].values())
        assert len(moments) == total - found["boundary_error"]["matched"]


def test_every_mistake_has_its_own_frame_however_brief(tmp_path):
    data = data_of(evaluate(filmed_run(tmp_path, "A" * 240, "AB" * 120)).report_path)
    shown = {first: numbers for (first, *_), numbers in frames_shown(data, "mistakes").items()}
    assert shown == {first: [first] for first in range(1, 240, 2)}


def test_a_rare_confusion_gets_its_frame_before_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(thumbnails, "MAX_FRAMES", 30)
    data = data_of(evaluate(filmed_run(tmp_path, "A" * 161, "ABBB" * 40 + "C")).report_path)
    assert frames_shown(data, "mistakes")[160, 0, 2] == [160]
    assert len(data["recordings"][0]["frames"]) <= 30


def test_another_tools_report_times_frames_by_the_stated_rate_and_offset(tmp_path):
    write_video(tmp_path / "a.mp4", numbered(90), rate=10)
    (tmp_path / "a.csv").write_text("start,end,label\n2,2.1,A\n")
    (tmp_path / "m.csv").write_text("id,video,video_rate,video_offset,annotations\na,a.mp4,30,1,a.csv\n")
    (tmp_path / "p.csv").write_text("id,start,end,label\na,0,3,background\n")
    data = data_of(evaluate(tmp_path / "m.csv", predictions=tmp_path / "p.csv", output=tmp_path).report_path)
    assert [*frames_shown(data, "missed").values()] == [[31]]
    assert data["recordings"][0]["video"] == {"url": "./a.mp4", "pace": 3, "offset": 1}


def test_a_moved_run_keeps_its_frames_and_says_so(tmp_path, caplog):
    run = filmed_run(tmp_path, "AAAABBBB", "AAAAAABB")
    (before,) = data_of(evaluate(run).report_path)["recordings"]
    (tmp_path / "archive").mkdir()
    moved = run.rename(tmp_path / "archive" / "run")
    for output in (tmp_path / "copy", None, None):
        (after,) = data_of(evaluate(moved, output=output).report_path)["recordings"]
        assert (after["frames"], "video" in after) == (before["frames"], False)
    assert len(before["frames"]) == 3
    assert "not found, such as ../a.mp4. The earlier report's frames are kept for 1." in caplog.text

    make_run(moved, fold(outcome("AB", "AA", media="../another.mp4")))
    assert data_of(evaluate(moved).report_path)["recordings"][0]["frames"] == []

import json
import subprocess
import sys
from dataclasses import replace

import pytest
from click.testing import CliRunner

from kinesic.cli.stages import evaluate as command
from kinesic.data.formats.annotations import read_predictions, write_annotations
from kinesic.data.manifest.reader import read_manifest
from kinesic.errors import KinesicError
from kinesic.evaluate.report import explorer
from kinesic.evaluate.report.review import review_list
from kinesic.pipeline.evaluate import evaluate, write_evaluation
from tests.evaluate.outcomes import clip, fold, make_run, make_video, outcome

A = outcome("--AAAA--BBBBBBBBCCCC", "--AA-A--B-------AACC", id="a", subject="s1", confidence=0.8)
B = outcome("AAAAABBBBB", "AAAAAAAABB", id="b", subject="s2", confidence=0.95)


@pytest.fixture
def run(tmp_path):
    return make_run(tmp_path / "run", fold(A), fold(B))


def test_a_run_is_scored_from_its_folder_alone(run):
    result = evaluate(run)
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics == result.metrics
    assert (metrics["edit"], metrics["per_fold"][1]["seed"]) == (80, 7)
    assert read_predictions(run / "predictions.csv") == {"a": list(A.predicted), "b": list(B.predicted)}
    for words in ("ignoring background", "56.7  (50.0 to 70.0)", "2 subjects", "folds: accuracy 60.0"):
        assert words in str(result)


def test_the_ignored_classes_come_from_the_run_or_the_option(tmp_path):
    run = make_run(tmp_path, fold(A), ignore=["background", "C"])
    assert evaluate(run).metrics["ignored"] == ["background", "C"]
    assert "ignoring no class" in CliRunner().invoke(command, [str(run), "--ignore", ""]).output
    with pytest.raises(KinesicError, match="Did you mean 'background'"):
        evaluate(run, ignore=["backgrund"])


def test_runs_that_cannot_be_scored(tmp_path, run):
    with pytest.raises(KinesicError, match="no test recordings"):
        evaluate(make_run(tmp_path / "all", fold()))
    (run / "fold-1" / "result.json").unlink()
    with pytest.raises(KinesicError, match="did not finish"):
        evaluate(run)


def test_remarks_name_unlearned_classes_and_unscored_recordings(tmp_path):
    text = str(evaluate(make_run(tmp_path, fold(outcome("AZ", "AA"), outcome("??", "AB", id="q")))))
    assert "never learned 'Z'" in text
    assert "wholly marked ?: 1 recording" in text


def test_a_networks_own_scores_stand_alone(tmp_path):
    result = evaluate(make_run(tmp_path, replace(fold(), scores={"rank1": 91.25}), task="classify"))
    assert "rank-1" in str(result)
    assert "accuracy" not in str(result)
    assert "91.2" in result.report_path.read_text()


def test_review_list_has_the_disputed_then_the_uncertain():
    items = review_list([B, outcome("??AA", "BBAA", confidence=0.4)], clips=False)
    assert [(item.row, item.reason, item.truth, item.predicted) for item in items] == [
        (0, "disputed", "B", "A"),
        (1, "uncertain", "?", "B"),
        (1, "uncertain", "A", "A"),
    ]
    assert (items[0].start, items[0].end) == pytest.approx((0.5, 0.8))


def test_a_corrected_review_file_is_kept_and_stands_in_a_manifest(run):
    evaluate(run)
    corrected = run / "review" / "b.eaf"
    corrected.write_text(corrected.read_text().replace(">B<", ">C<", 1))
    make_run(run, fold(outcome("AB", "BB", id="a")), fold(B))
    evaluate(run)
    (run / "m.csv").write_text("video,annotations\na.mp4,review/a.eaf\nb.mp4,review/b.eaf\n")
    recordings = read_manifest(run / "m.csv", sources=False).recordings
    assert [[segment.label for segment in each.segments] for each in recordings] == [["A", "B"], ["A", "C"]]


def test_a_report_stops_growing(tmp_path, monkeypatch):
    monkeypatch.setattr(explorer, "MAX_RECORDINGS", 100)

    def size(count):
        clips = [clip(f"c{i % 400}", f"c{i % 401}", id=f"{i:05}", subject=str(i % 9)) for i in range(count)]
        return write_evaluation(tmp_path, "classify", [clips]).report_path.stat().st_size

    assert size(4000) < 1.1 * size(1000)


@pytest.fixture
def outside(tmp_path, run):
    """Score edited predictions against the truth of A and B, given the manifest's last column."""
    written = write_evaluation(run, "segment", [[A, B]]).predictions_path

    def score(column="note", cells=("", ""), edit=lambda text: text):
        lines = [f"id,video,video_rate,annotations,{column}"]
        for each, cell in zip((A, B), cells, strict=True):
            write_annotations(tmp_path / f"{each.id}.csv", each.truth)
            lines.append(f"{each.id},{each.id}.mp4,10,{each.id}.csv,{cell}")
        (tmp_path / "m.csv").write_text("\n".join(lines))
        (tmp_path / "predictions.csv").write_text(text := edit(written.read_text()))
        result = evaluate(tmp_path / "m.csv", predictions=tmp_path / "predictions.csv", output=tmp_path)
        assert (tmp_path / "predictions.csv").read_text() == text
        return result

    return score


def without_b(text):
    return text[: text.index("\nb,")]


def test_outside_predictions_without_media(outside):
    result = outside()
    assert [result.metrics[name] for name in ("accuracy", "f1@50")] == pytest.approx([56.667, 50], abs=0.001)
    assert "a, b are absent" in str(result)
    assert "epoch" not in result.metrics["per_fold"][0]
    assert "How the epoch was chosen" not in result.report_path.read_text()


def test_outside_predictions_are_scored_over_the_whole_video(outside, tmp_path):
    make_video(tmp_path / "a.mp4", ticks=range(30))
    assert outside().metrics["per_recording"]["a"]["frames"] == 30
    with pytest.raises(KinesicError, match="Give seconds"):
        outside(edit=lambda text: text + "a,20,30,A,\n")
    (tmp_path / "b.mp4").write_text("not a video")
    with pytest.raises(KinesicError, match=r"b\.mp4"):
        outside()


def test_outside_predictions_must_fit_the_manifest(outside):
    assert "not predicted: 1 recording" in str(outside(edit=without_b))
    assert list(outside("split", ("train", "test")).metrics["per_recording"]) == ["b"]
    assert "never in the truth: 'Z'" in str(outside(edit=lambda text: text.replace(",C,", ",Z,")))
    with pytest.raises(KinesicError, match="not predicted: b"):
        outside("split", ("test", "test"), without_b)
    with pytest.raises(KinesicError, match="has no z"):
        outside(edit=lambda text: text + "z,0,1,A,\n")


def test_frame_numbers_follow_a_varying_rate(tmp_path):
    make_video(tmp_path / "a.mp4", ticks=[*range(0, 30, 3), *range(30, 40)])
    (tmp_path / "a.csv").write_text("start_frame,end_frame,label\n0,10,A\n10,20,B\n")
    (tmp_path / "m.csv").write_text("id,video,annotations\na,a.mp4,a.csv\n")
    (tmp_path / "p.csv").write_text("id,start,end,label\na,0,3,A\na,3,4.5,B\n")
    result = evaluate(tmp_path / "m.csv", predictions=tmp_path / "p.csv", output=tmp_path)
    assert result.metrics["accuracy"] == 100


def test_outside_clips(tmp_path):
    (tmp_path / "m.csv").write_text("video,label\n1.mp4,yes\n2.mp4,no\n")
    (tmp_path / "p.csv").write_text("id,label\n2.mp4,no\n1.mp4,no\n")
    arguments = [tmp_path / "m.csv", "--predictions", tmp_path / "p.csv", "-o", tmp_path / "out"]
    assert CliRunner().invoke(command, list(map(str, arguments))).exit_code == 0
    assert json.loads((tmp_path / "out" / "metrics.json").read_text())["macro_f1"] == pytest.approx(100 / 3)


def test_no_torch_is_imported(run):
    code = "import sys, kinesic; kinesic.evaluate(sys.argv[1]); kinesic.inspect(sys.argv[1]); "
    subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules", run], check=True)

import numpy as np
import pytest
from click.testing import CliRunner

import kinesic
from kinesic.cli.main import cli
from kinesic.data.recipe import Recipe
from kinesic.errors import KinesicError
from tests.evaluate.outcomes import make_video, segments
from tests.signals import read_csv, write_csv
from tests.stores import make_store


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write(here, **tables):
    for name, text in tables.items():
        (here / f"{name}.csv").write_text(text.replace(" ", "\n"))


def cells(result, *columns):
    return [tuple(row[name] for name in columns) for row in result.rows]


@pytest.fixture
def study(here):
    """`a` is annotated, `b` half so, `c` only predicted, and `d` neither. Each lasts a minute."""
    write(
        here,
        m="id,video,annotations,Age_Group a,a.mp4,a.csv,=old b,b.mp4,b.csv,young "
        "c,c.mp4,,young d,d.mp4,,baby",
        a="start,end,label 1,3,wave 3,4,wave 10,11,point",
        b="start,end,label 28,30,wave 30,60,?",
        p="id,start,end,label a,0,60,point b,0,20,point b,20,31,wave b,31,40,background b,40,44,wave "
        "b,44,60,background c,0,5,wave c,5,60,background",
    )
    return here


def test_annotations_win_and_predictions_fill_the_rest(study):
    words = ["summary", "m.csv", "--predictions", "p.csv", "--by", "Age group", "-o", "s.csv"]
    result = CliRunner().invoke(cli, words)
    assert result.exit_code == 0
    assert "neither labels nor predictions: d." in result.output
    assert (study / "s.csv").read_text().splitlines() == [
        "age_group,label,count,seconds,mean_seconds,per_minute,predicted_share,recordings,observed_seconds,"
        "annotated_seconds",
        "'=old,point,1,1.0,1.0,1.0,0.0,1,60.0,60.0",
        "'=old,wave,2,3.0,1.5,2.0,0.0,1,60.0,60.0",
        "young,point,0,0.0,,0.0,,2,120.0,30.0",
        "young,wave,3,12.0,4.0,1.5,0.666667,2,120.0,30.0",
    ]


def test_a_rate_is_over_observed_time_and_a_length_is_never_guessed(study):
    result = kinesic.summary("m.csv", "s.csv", by=["id"])
    assert cells(result, "id", "count", "per_minute")[1::2] == [("a", 2, None), ("b", 1, 2.0)]
    assert "The length of a is unknown" in str(result)
    make_store(study / "features" / "v.h5", {"a": np.ones((150, 1))}, recipe=Recipe(stream="video"))
    for options in {}, {"features": "features"}:
        assert kinesic.summary("m.csv", "s.csv", by="id", **options).rows[1]["per_minute"] == 8


@pytest.mark.parametrize(
    ("rows", "seconds"),
    [
        ("b,30,41,wave b,41,70,point", 70),  # Only the `?` time is predicted, and the recording ends in it.
        ("b,35,41,wave b,50,55,point", 9000),  # Another tool lists only gestures.
    ],
)
def test_predictions_tell_the_length_only_if_they_leave_no_gap(here, rows, seconds):
    write(here, m="id,annotations b,b.csv c,", b="start,end,label 1,2,wave 30,9000,?")
    write(here, p=f"id,start,end,label {rows} c,1,2,wave")
    result = kinesic.summary("m.csv", "s.csv", predictions="p.csv", by="id")
    assert cells(result, "count", "observed_seconds") == [(1, seconds), (2, seconds), (0, None), (1, None)]


@pytest.mark.parametrize("ticks", [range(40), [*range(0, 30, 3), *range(30, 40)]])
def test_videos_give_their_length_and_a_broken_one_is_named(here, ticks):
    make_video(here / "a.mp4", ticks=ticks)
    (here / "b.mp4").write_text("not a video")
    write(here, m="video,annotations a.mp4,a.csv b.mp4,a.csv", a="start,end,label 1,2,wave")
    result = kinesic.summary("m.csv", "s.csv")
    assert result.rows[0]["observed_seconds"] == pytest.approx(4, abs=0.11)
    assert [each.id for each in result.failures] == ["b.mp4"]


def test_each_tier_has_its_own_classes_and_observed_time(here):
    write(
        here,
        m="id,video,end,annotations a,a.mp4,60,a.csv",
        a="start,end,label,tier 0,4,hold,left 30,60,?,left 1,2,wave,right 40,43,wave,right",
        p="id,start,end,label,tier a,0,60,point,right",
        q="id,start,end,label a,0,60,point",
    )
    result = kinesic.summary("m.csv", "s.csv", predictions="p.csv", by="tier,label")
    assert cells(result, "tier", "label", "count", "per_minute") == [
        ("left", "hold", 1, 2),
        ("right", "wave", 2, 2),
    ]
    with pytest.raises(KinesicError, match="are none, but those of the annotations are 'left', 'right'"):
        kinesic.summary("m.csv", "s.csv", predictions="q.csv")


def test_time_after_the_first_minutes_is_predicted_and_not_rest(here):
    annotated = " ".join(f"{start},{start + 1},wave" for start in range(0, 60, 3))
    write(here, m="id,annotations a,a.csv", a=f"start,end,label {annotated}")
    write(here, p="id,start,end,label a,58,500,background a,500,600,wave")
    result = kinesic.summary("m.csv", "s.csv", predictions="p.csv")
    assert cells(result, "count", "observed_seconds", "annotated_seconds") == [(21, 600, 58)]


def test_clips(here):
    for name, rows in ("1", 10), ("2", 30), ("3", 20):
        np.save(here / f"{name}.npy", np.zeros((rows, 1)))
    write(here, m="arm,arm_rate,label 1.npy,10,yes 2.npy,10, 3.npy,10,no", p="id,label 1.npy,no 2.npy,yes")
    columns = "label", "count", "mean_seconds", "predicted_share"
    assert cells(kinesic.summary("m.csv", "s.csv", predictions="p.csv"), *columns) == [
        ("no", 1, 2, 0),
        ("yes", 2, 2, 0.5),
    ]
    (here / "2.npy").unlink()
    assert cells(kinesic.summary("m.csv", "s.csv", predictions="p.csv"), *columns)[1] == ("yes", 2, None, 0.5)


def test_seconds_equal_a_count_of_frames(here):
    rng = np.random.default_rng(0)
    truth, guess = (
        ["".join(rng.choice(list(pool), 20).repeat(3)) for _ in range(20)] for pool in ("AB-?", "AB-")
    )
    for id, frames in enumerate(truth):
        write_csv(
            here / f"{id}.csv",
            [("start", "end", "label"), *((s.start, s.end, s.label) for s in segments(frames))],
        )
    write_csv(
        here / "m.csv",
        [("id", "video", "end", "annotations"), *((i, "v.mp4", 6, f"{i}.csv") for i in range(20))],
    )
    rows = ((id, s.start, s.end, s.label) for id, frames in enumerate(guess) for s in segments(frames))
    write_csv(here / "p.csv", [("id", "start", "end", "label"), *rows])
    kinesic.summary("m.csv", "s.csv", predictions="p.csv", by="id")
    table = read_csv(here / "s.csv")
    assert len(table) == 40
    for row in table:
        merged = [
            b if a == "?" else a for a, b in zip(truth[int(row["id"])], guess[int(row["id"])], strict=True)
        ]
        assert float(row["seconds"]) == pytest.approx(merged.count(row["label"]) / 10)
        known = truth[int(row["id"])]
        new = [s for s in segments(merged, rate=1) if set(known[int(s.start) : int(s.end)]) == {"?"}]
        assert int(row["count"]) == sum(each.label == row["label"] for each in (*segments(known), *new))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "agegroup"}, "Did you mean 'age_group'"),
        ({"output": "a.csv", "overwrite": True}, "is an input"),
        ({"output": "p.csv"}, "add --overwrite"),
        ({"output": "s.xlsx"}, "is a .csv file"),
        ({"predictions": "ids.csv"}, "which has no c.mp4"),
        ({"predictions": "case.csv"}, "differs only in case"),
        ({"manifest": "bare.csv"}, "has no labels"),
        ({"manifest": "frames.csv"}, "a column video_rate"),
    ],
)
def test_refusals(study, options, message):
    write(study, ids="id,label c.mp4,wave", case="id,label c,Wave", bare="video a.mp4")
    write(study, frames="video,annotations a.mp4,f.csv", f="start_frame,end_frame,label 0,9,wave")
    with pytest.raises(KinesicError, match=message):
        kinesic.summary(**{"manifest": "m.csv", "output": "s.csv"} | options)

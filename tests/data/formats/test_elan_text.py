"""ELAN's tab-delimited exports, laid out as its exporters' source code lays them out."""

import itertools
import random

import pytest

from kinesic import KinesicError, evaluate, import_
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.types import Segment
from tests.elan_files import write_elan

WAVE = (Segment(0.5, 1.25, "wave"),)
SPELLINGS = {
    "hh:mm:ss.ms": lambda ms: f"{ms // 3600000:02}:{ms // 60000 % 60:02}:{ms % 60000 / 1000:06.3f}",
    "ss.msec": lambda ms: str(ms / 1000),
    "msec": str,
    "PAL": lambda ms: f"{ms // 3600000:02}:{ms // 60000 % 60:02}:{ms // 1000 % 60:02}:{ms % 1000 // 40:02}",
}


def read(folder, text, name="x.txt", videos=("a.mp4",), encoding="utf-8"):
    (folder / name).write_text(text, encoding=encoding)
    (folder / "m.csv").write_text("video,annotations\n" + "".join(f"{each},{name}\n" for each in videos))
    return [row.segments for row in read_manifest(folder / "m.csv", sources=False).recordings]


@pytest.mark.parametrize(
    "text",
    [
        "right\t\t00:00:00.500\t0.5\t00:00:01.250\t1.25\t00:00:00.750\t0.75\twave\n",
        "Begin Time - ss.msec\tEnd Time - ss.msec\tDuration - ss.msec\tright\n0.5\t1.25\t0.75\twave\n",
        "Anfangszeit - msec\tDauer - msec\tright\tleft\t\n500\t750\twave\t\n\n",
        "End Time - msec\tDuration - msec\tright\n1250\t750\twave\n",
        "開始時間 - 秒.ミリ秒\t終了時間 - 秒.ミリ秒\t右\n0.5\t1.25\twave\n",
        "Tier\tBegin Time - ss.msec\tEnd Time - ss.msec\ttext\nright\t0.5\t1.25\twave\n",
        '"right","Ann",00:00:00.500,00:00:01.250,"wave"\n',
        "right;Ann;00:00,5;0,5;00:01,3;1,25;wave\r\n",
        "right\t7\t500\t1250\twave\tThe hand moves\ta.eaf\tC:\\lab\\a.eaf\n",
        '"#file:///C:/lab/a.mp4 -- offset: 0"\n\nright\t0.5\t1.25\twave\n',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_each_layout_gives_the_same_segment(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding=encoding) == [WAVE]


def test_any_choice_of_columns_is_read(tmp_path):
    rng = random.Random(0)
    choices = [own for count in range(1, 5) for own in itertools.combinations(SPELLINGS, count)]
    for number, (formats, parts, names) in enumerate(
        itertools.product(choices, [(0, 1), (0, 1, 2), (0, 2)], [None, ["right"], ["hand", "07"]])
    ):
        edges = [40 * each for each in itertools.accumulate(rng.randint(30, 900) for _ in range(12))]
        labels = rng.choice([["1", "22"], ['"so" he said', "a, b"]])
        rows = [(a, b, rng.choice(labels)) for a, b in zip(edges[::2], edges[1::2], strict=True)]
        headings = [f"{('Begin Time', 'End Time', 'Duration')[at]} - {f}" for at in parts for f in formats]
        lines = [] if names else [[*headings, "right"]]
        for a, b, label in rows:
            times = (SPELLINGS[each]((a, b, b - a)[at]) for at in parts for each in formats)
            lines.append([*(names or ()), *times, label])
        (found,) = read(tmp_path, "".join("\t".join(line) + "\n" for line in lines), f"{number}.txt")
        assert found == tuple(Segment(a / 1000, b / 1000, label) for a, b, label in rows), lines


@pytest.mark.parametrize(
    ("text", "span"),
    [
        (
            "Begin Time - NTSC (drop frame)\tEnd Time - NTSC (drop frame)\tr\n00:01:00:02\t00:10:00:00\ta",
            (60.06, 600),
        ),
        ("Begin Time - PAL-50fps\tEnd Time - PAL-50fps\tr\n00:00:00:20\t00:00:01:10\ta", (0.4, 1.2)),
        ("r\t00:00:00:20\t00:00:01:10\t00:00:00:40\ta", (0.4, 1.2)),
        ("r\t00:00:00:20\t00:00:01:10\t00:00:00:15\ta", (0.8, 1.4)),
    ],
)
def test_timecodes_count_their_own_frames(tmp_path, text, span):
    assert read(tmp_path, text) == [(Segment(*span, "a"),)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("15\t37\twave\n", "header must hold"),
        ("0.1\t0.5\t0.2\t0.7\n", "header must hold"),
        ("0.5,1.25,wave\n", "header must hold"),
        ("clip\t15\t37\twave\n", "header must hold"),
        ("Begin Time - msec\tright\n500\twave\n", "when annotations begin and end"),
        ("r\t0.5\t1.0\ta\nr\t2.0\t3.0\ta\nr\tsoon\t4.0\ta\n", "line 3 lacks the times"),
        ("r\t0.5\t1.0\ta\nl\t2.0\t3.0\ta\n", "several annotated tiers: r, l"),
        ("r\t0.5\t1.0\ta\tb.eaf\nr\t2.0\t3.0\ta\tc.eaf\n", "annotations of b, c"),
    ],
)
def test_what_is_in_doubt_is_refused(tmp_path, text, message):
    with pytest.raises(KinesicError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        "r\t\t0.5\t1.25\twave\t/lab/a.eaf\nr\t\t2.0\t3.0\tnod\t/lab/b.eaf\n",
        '"#a.eaf"\n"#/lab/a.eaf"\nr\t0.5\t1.25\twave\n\n"#b.eaf"\n"#/lab/b.eaf"\nr\t2.0\t3.0\tnod\n',
        "Begin Time - msec\tEnd Time - msec\tr\tFile\n500\t1250\twave\t\ta.eaf\n2000\t3000\tnod\t\tb.eaf\n",
        "Begin Time - msec\tEnd Time - msec\tr\n\na.eaf\n500\t1250\twave\n\nb.eaf\n2000\t3000\tnod\n",
        '"#file:///a.mp4 -- offset: 0"\nr\t0.5\t1.25\twave\n\n'
        '"#file:///b.mp4 -- offset: 0"\nr\t2.0\t3.0\tnod\n',
    ],
)
def test_an_export_of_several_files_gives_each_video_its_own(tmp_path, text):
    expected = [WAVE, (Segment(2, 3, "nod"),)]
    assert read(tmp_path, text, videos=["a.mp4", "b.mp4"]) == expected
    for name in ("a.mp4", "b.mp4"):
        (tmp_path / name).touch()
    rows = read_manifest(import_("elan", tmp_path / "x.txt", tmp_path / "out/m.csv").manifest).recordings
    assert [(row.first_stream.path.stem, row.segments) for row in rows] == list(
        zip("ab", expected, strict=True)
    )


def test_whole_seconds_are_told_from_milliseconds_by_the_clock(tmp_path):
    assert read(tmp_path, "r\t00:01.0\t1\t00:02.0\t2\twave\n") == [(Segment(1, 2, "wave"),)]


def test_a_linked_video_keeps_its_offset(tmp_path):
    text = '"#file:///a.mp4 -- offset: 0"\n"#file:///b.mp4 -- offset: 800"\n\nr\t0.5\t1.25\twave\n'
    late = (Segment(0, 0.8, "?"), Segment(1.3, 2.05, "wave"))
    assert read(tmp_path, text, videos=["a.mp4", "b.mp4"]) == [WAVE, late]
    write_elan(tmp_path / "y.eaf", {}, {"a.mp4": 0, "b.mp4": 800})
    assert read(tmp_path, "r\t0.5\t1.25\twave\n", "y.txt", videos=["a.mp4", "b.mp4"]) == [WAVE, late]


def test_an_annotation_that_other_tiers_cut_into_rows_is_one(tmp_path):
    rows = ["0\t1000\thouse\t", "1000\t2000\thouse\ttree", "2000\t3000\t\ttree", "3000\t4000\t\ttree"]
    (tmp_path / "a.txt").write_text("\n".join(["Begin Time - msec\tEnd Time - msec\tright\tleft", *rows]))
    (tmp_path / "a.mp4").touch()
    manifest = import_("elan", tmp_path, tmp_path / "out/m.csv", tier="right,left").manifest
    assert [(s.start, s.end, s.label, s.tier) for s in read_manifest(manifest).recordings[0].segments] == [
        (0, 2, "house", "right"),
        (1, 3, "tree", "left"),
        (3, 4, "tree", "left"),
    ]


def test_two_coders_exports_are_compared(tmp_path):
    for name in ("one.txt", "two.txt"):
        (tmp_path / name).write_text("right\t\t0.5\t1.25\twave\n")
    scores = evaluate(tmp_path / "one.txt", predictions=tmp_path / "two.txt", output=tmp_path / "out")
    assert scores.metrics["accuracy"] == 100


@pytest.mark.parametrize(
    "table",
    [
        "r\t\t0.5\t1.25\twave\n",
        '"Begin Time - msec","End Time - msec","r"\n500,1250,"wave"\n',
        '"r",0.5,1.25,"wave"\n',
    ],
)
def test_the_export_of_an_open_file_lines_up_its_videos(tmp_path, table):
    more = "duration: 00:00:05.000 / 5.000 / 5000, ms per sample: 40.0"
    media = f'"#file:///C:/a.mp4 -- offset: 0, {more}"\n"#file:///C:/b.mp4 -- offset: 800, {more}"\n\n'
    late = (Segment(0, 0.8, "?"), Segment(1.3, 2.05, "wave"))
    assert read(tmp_path, media + table, videos=["a.mp4", "b.mp4"]) == [WAVE, late]
    (tmp_path / "m.csv").write_text("video,side,annotations\na.mp4,b.mp4,x.txt\n")
    (row,) = read_manifest(tmp_path / "m.csv", sources=False).recordings
    assert (row.segments, row.streams["side"].offset) == (WAVE, -0.8)


@pytest.mark.parametrize(("more", "file"), [("", ""), ("left", ""), ("File", "a.eaf")])
def test_an_empty_annotation_in_a_tier_s_column_is_not_background(tmp_path, more, file):
    text = f"Begin Time - msec\tEnd Time - msec\tright\t{more}\n"
    text += f"500\t1250\twave\t{file}\n1500\t2000\t\t{file}\n"
    assert read(tmp_path, text) == [(*WAVE, Segment(1.5, 2, "?"))]


def test_a_row_with_no_value_is_unannotated_in_each_tier_that_has_room_for_it(tmp_path):
    rows = ["0\t3000\thouse\t", "1000\t2000\t\t", "3000\t4000\t\t", "4000\t5000\t\ttree"]
    (tmp_path / "a.txt").write_text("\n".join(["Begin Time - msec\tEnd Time - msec\tright\tleft", *rows]))
    (tmp_path / "a.mp4").touch()
    manifest = import_("elan", tmp_path, tmp_path / "out/m.csv", tier="right,left").manifest
    assert {(s.start, s.end, s.label, s.tier) for s in read_manifest(manifest).recordings[0].segments} == {
        (0, 3, "house", "right"),
        (3, 4, "?", "right"),
        (1, 2, "?", "left"),
        (3, 4, "?", "left"),
        (4, 5, "tree", "left"),
    }

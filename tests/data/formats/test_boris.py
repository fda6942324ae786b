import gzip
import json

import openpyxl
import pytest

from kinesic import KinesicError, import_
from kinesic.data.manifest.reader import read_manifest
from tests.videos import numbered, write_video

WAVE = [(0.5, 1, "wave")]
AGGREGATED = "Observation id,Source,Time offset (s),Media duration (s),"
AGGREGATED += "Subject,Behavior,Behavior type,Start (s),Stop (s)\n"
OLD = "Observation id,Media file,Total length,Subject,Behavior,Behavior type,Start (s),Stop (s)\n"


@pytest.fixture
def load(tmp_path):
    """Import from a folder that holds a.mp4 of 2 s and b.mp4 of 4 s."""
    for name, frames in (("a.mp4", 20), ("b.mp4", 40)):
        write_video(tmp_path / name, numbered(frames, size=(16, 16)), rate=10)

    def load(path, files, **options):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(
                gzip.compress(text.encode()) if name.endswith("gz") else text.encode()
            )
        rows = read_manifest(import_("boris", tmp_path / path, tmp_path / "out/m.csv", **options).manifest)
        return {r.id: r.segments and [(s.start, s.end, s.label) for s in r.segments] for r in rows.recordings}

    return load


def project(*events, files=("a.mp4",), **more):
    """Each event is a time, a behaviour, and optionally its modifiers."""
    kinds = {"wave": "State event", "nod": "State event", "clap": "Point event"}
    marks = [[time, "", code, "".join(modifiers), ""] for time, code, *modifiers in events]
    observation = {"type": "MEDIA", "file": {"1": files}, "time offset": 0, "events": marks} | more
    ethogram = {code: {"code": code, "type": kind} for code, kind in kinds.items()}
    return json.dumps({"behaviors_conf": ethogram, "observations": {"one": observation}})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.boris.gz", project((0.5, "wave"), (1, "wave"))),
        ("p.boris", project((1, "wave"), (0.5, "wave"), type="VIDEO", file=["C:\\lab\\a.mp4"])),
        (
            "p.boris",
            project(
                (1e9 + 0.5, "wave"),
                (1e9 + 1, "wave"),
                media_creation_date_as_offset=True,
                media_info={"media_creation_time": {"a.mp4": 1e9}},
            ),
        ),
        ("t.csv", AGGREGATED.replace(",", ";") + "one;player #1:a.mp4;1,5;2;;wave;STATE;2;2,5\n"),
        (
            "t.tsv",
            AGGREGATED.replace(",", "\t") + "one\tplayer #1:a.mp4\t1,500\t2,000\t\twave\tSTATE\t2,000\t2,500",
        ),
        ("t.csv", AGGREGATED + "one,player #1: a.mp4 player #2: b.mp4,0,NA,,wave,STATE,0.5,1\n"),
        ("t.csv", OLD.replace(" (s)", "") + "one,a.mp4,2.0,,wave,STATE,0.5,1\n"),
    ],
)
def test_projects_and_exports_of_each_version_agree(load, name, text):
    assert load(name, {name: text}) == {"one": WAVE}


def test_a_folder_gives_each_observation_once(load):
    files = {
        f"exports/{id}.csv": f"{AGGREGATED}{id},player #1:../a.mp4,0,2,,wave,STATE,0.5,1\n"
        for id in ("one", "two")
    }
    files["exports/again.csv"] = "Observation id,Source,Subject,Behavior,Behavior type,Time\n"
    files["exports/again.csv"] += "one,a.mp4,,wave,START,0.5\none,a.mp4,,wave,STOP,1\n"
    assert load("exports", files | {"exports/notes.csv": "a,b\n1\n"}) == {"one": WAVE, "two": WAVE}
    nods = {"p.boris": project((0, "nod"), (1, "nod"))}
    assert load("", nods) == {"one": [(0, 1, "nod")], "two": WAVE}
    assert list(load("", {"q.boris": project((0, "nod"), (2, "nod"))})) == [
        "p.boris/one",
        "q.boris/one",
        "two",
    ]


def test_an_old_playlist_is_timed_by_its_videos(load):
    title = "Observation id,one,,,,\nPlayer #1,a.mp4,,,,\nPlayer #1,b.mp4,,,,\nPlayer #2,c.mp4,,,,\n"
    rows = "Time,Media file path,Total length,Subject,Behavior,Status\n"
    rows += "2.5,b.mp4,6.0,,wave,START\n3.0,b.mp4,6.0,,wave,STOP\n"
    assert load("t.csv", {"t.csv": title + rows}) == {"one/1": None, "one/2": WAVE}
    second = OLD + "one,b.mp4,6.0,,wave,STATE,2.5,3\n"
    with pytest.raises(KinesicError, match="Import the project file"):
        load("t.csv", {"t.csv": second})
    assert load("t.csv", {"t.csv": second + "one,a.mp4,6.0,,wave,STATE,0.5,1\n"}) == {
        "one/1": WAVE,
        "one/2": WAVE,
    }


def test_point_events_are_given_a_length(load):
    claps = {"p.boris": project((0.5, "clap"), (1, "clap"), (1.9, "clap"))}
    with pytest.raises(KinesicError, match=r"3 point events \(clap\).*--point-seconds"):
        load("p.boris", claps)
    assert load("p.boris", claps, point_seconds=0.6)["one"] == [
        (0.2, 0.75, "clap"),
        (0.75, 1.3, "clap"),
        (1.6, 2, "clap"),
    ]
    mixed = {"p.boris": project((0, "wave"), (1, "clap"), (2, "wave"))}
    assert load("p.boris", mixed)["one"] == [(0, 2, "wave")]
    assert load("p.boris", mixed, point_seconds=0.5)["one"] == [
        (0, 0.75, "wave"),
        (0.75, 1.25, "clap"),
        (1.25, 2, "wave"),
    ]


def test_time_that_nobody_coded_is_not_background(load):
    limited = project(
        (11, "wave"),
        (12.5, "wave"),
        files=["a.mp4", "b.mp4"],
        **{"observation time interval": [0.5, 3], "time offset": 10},
    )
    assert load("p.boris", {"p.boris": limited}) == {
        "one/1": [(0, 0.5, "?"), (1, 2, "wave")],
        "one/2": [(0, 0.5, "wave"), (1, 4, "?")],
    }
    unpaired = project((0.5, "wave"), (1, "wave"), (1.2, "wave"), (1.5, "nod"), (1.7, "nod"))
    assert load("p.boris", {"p.boris": unpaired})["one"] == [
        *WAVE,
        (1.2, 1.5, "?"),
        (1.5, 1.7, "nod"),
        (1.7, 2, "?"),
    ]
    part = "Source,Subject,Behavior,Behavior type,Time\n"
    part += "a.mp4,,nod,STOP,0.2\na.mp4,,wave,START,0.5\na.mp4,,wave,STOP,1\n"
    assert load("t.csv", {"t.csv": part})["t"] == [(0, 0.2, "?"), *WAVE]


def test_modifiers_pair_states_and_may_name_classes(load):
    events = project(
        (0, "wave", "left|None"), (0.9, "wave", "right"), (1, "wave", "left|None"), (2, "wave", "right")
    )
    assert load("p.boris", {"p.boris": events})["one"] == [(0, 2, "wave")]
    assert load("p.boris", {}, modifiers=True)["one"] == [
        (0, 0.9, "wave left"),
        (0.9, 1, "?"),
        (1, 2, "wave right"),
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", AGGREGATED + "one,a.mp4,0,2,,wave,STATE,soon,1\n", "t.csv, line 2: a time 'soon'"),
        ("t.csv", "Subject,Behavior,Total duration\nhen,wave,1\n", "Export tabular or aggregated events"),
        ("t.csv", OLD + "one,a.mp4,2.0,,wave,STATE,100.5,101\n", "run to 101.000 s.*offset"),
        ("p.boris", project((1, "wave"), (2, "wave"), **{"time offset": 5}), "starts before the video"),
    ],
)
def test_faults_are_named(load, name, text, message):
    with pytest.raises(KinesicError, match=message):
        load(name, {name: text})


def test_a_workbook_has_a_sheet_for_each_observation(load, tmp_path):
    book = openpyxl.Workbook()
    for id, sheet in (("one", book.active), ("two", book.create_sheet())):
        sheet.append(OLD.strip().split(","))
        sheet.append([id, "a.mp4", 2, None, "wave", "STATE", 0.5, 1])
    book.create_sheet().append(["my notes"])
    book.save(tmp_path / "t.xlsx")
    assert load("t.xlsx", {}) == {"one": WAVE, "two": WAVE}


def test_point_events_hide_no_overlap_of_states(load):
    text = project((0, "wave"), (0.2, "nod"), (0.8, "nod"), (1, "wave"), (1.5, "clap"))
    with pytest.raises(KinesicError, match="overlap nod, wave for half"):
        load("p.boris", {"p.boris": text}, point_seconds=0.2)


@pytest.mark.parametrize(
    ("files", "cause"),
    [(("C:/lab/gone.mp4",), "its video, C:/lab/gone.mp4, is not in"), ((), "without a video")],
)
def test_an_observation_with_no_video_says_which_it_lacks(load, caplog, files, cause):
    with pytest.raises(KinesicError, match="No media was found"):
        load("p.boris", {"p.boris": project(files=files)})
    assert cause in caplog.text

import subprocess
import sys

import numpy as np
import openpyxl
import pytest

import kinesic
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.timeline import Timeline
from kinesic.errors import KinesicError
from kinesic.pipeline.label.labels import Interval
from kinesic.pipeline.label.project import ConflictError, Edit, Project
from tests.elan_files import write_elan
from tests.signals import QUICK, gestures

HEADER = "id,hand,hand_rate,annotations"
PROPOSAL = (("label_source", "proposal"),)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.zeros((100, 2)))
    return tmp_path


def project_of(path, content=None, **options):
    if content:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Project(path, path.with_name("work"), lambda _, r: Timeline.of_source(r.first_stream), **options)


def paint(project, id, *interval):
    if interval[2] != "?":
        project.add_class(interval[2])
    return project.apply([Edit(id, project.labels(id).version, [Interval(*interval)])])


def saved(path, id):
    (row,) = (each for each in read_manifest(path).recordings if each.id == id)
    return [
        (s.start, s.end, s.label)
        for s in Timeline.of_source(row.first_stream).truth(row)
        if s.label != "background"
    ]


def test_a_first_label_leaves_the_rest_unchecked(folder):
    project = project_of(folder / "m.csv", "id,hand,hand_rate\nA1,a.npy,10\nb,a.npy,10\n")
    undo = paint(project, "A1", 1, 2, "=wave")
    assert (folder / "m.csv").read_text() == f"{HEADER}\nA1,a.npy,10,m_annotations/A1.csv\nb,a.npy,10,\n"
    assert (folder / "m_annotations/A1.csv").read_text().split()[1:] == [
        "0.0,1.0,?",
        "1.0,2.0,'=wave",
        "2.0,10.0,?",
    ]
    assert project.progress == {"A1": "part", "b": "none"}
    project.apply(undo)
    assert saved(folder / "m.csv", "A1") == [(0, 10, "?")]
    assert project_of(folder / "m.csv").classes == ["=wave"]


def test_a_users_table_is_edited_in_place_with_its_notes_and_backed_up_once(folder):
    (folder / "a.csv").write_text(original := "Start;End;Label;Remark\n1,5;2;wave;weak, late\n")
    project = project_of(folder / "m.csv", manifest := f"{HEADER}\na,a.npy,10,a.csv\n")
    paint(project, "a", 4, 5, "wave")
    paint(project, "a", 1.8, 3, "nod")
    rows = ["start,end,label,remark", '1.5,1.8,wave,"weak, late"', "1.8,3.0,nod,", "4.0,5.0,wave,"]
    assert [row for row in (folder / "a.csv").read_text().splitlines() if "background" not in row] == rows
    assert [path.read_text() for path in folder.glob("*.bak")] == [original]
    assert (folder / "m.csv").read_text() == manifest


@pytest.mark.parametrize("kind", ["elan", "export", "frames", "title", "unnamed", "shared", "part"])
def test_a_file_that_would_lose_something_is_left_alone_and_copied(folder, kind):
    file = folder / ("a.eaf" if kind == "elan" else "a.csv")
    texts = {
        "unnamed": "start,end,,label\n1,2,a note,wave",
        "export": "Gloss,,1.0,2.0,1.0,wave",
        "frames": "start_frame,end_frame,label\n10,20,wave",
        "title": "Coded in May\nstart,end,label\n1,2,wave",
    }
    file.write_text(texts.get(kind, "start,end,label\n1,2,wave" + "\n8,9,wave" * (kind == "part")))
    if kind == "elan":
        write_elan(file, {("Gloss", ""): [(1, 2, "wave")]})
    rows = f"{HEADER},end\na,a.npy,10,{file.name},{'6' * (kind == 'part')}\n" + "b,a.npy,10,a.csv,\n" * (
        kind == "shared"
    )
    before, project = file.read_bytes(), project_of(folder / "m.csv", rows)
    paint(project, "a", 4, 5, "nod")
    paint(project_of(folder / "m.csv"), "a", 5, 6, "nod")
    assert file.read_bytes() == before
    assert saved(folder / "m.csv", "a") == [(1, 2, "wave"), (4, 5, "nod"), (5, 6, "nod")]
    assert [path.name for path in folder.glob("m_annotations/*.csv*")] == ["a.csv"]
    assert read_manifest("m.csv").recordings[0].eaf == (file if kind == "elan" else None)


def test_a_manifest_keeps_its_title_delimiter_and_letters(folder):
    text = (
        'Studie Müller\r\n\r\n;ID;Hand;Hand rate;Notiz\r\n7;ä;a.npy;12,5;"x;y"\r\n\r\n8;b;a.npy;10;\'=1\r\n'
    )
    project = project_of(folder / "m.csv", text.encode("cp1252"))
    paint(project, "b", 1, 2, "wave")
    wanted = (
        text.replace("Notiz", "Notiz;annotations")
        .replace('y"', 'y";')
        .replace("=1", "=1;m_annotations/b.csv")
    )
    assert (folder / "m.csv").read_bytes() == wanted.encode("utf-8-sig")
    assert (folder / "m.csv.1.bak").read_bytes() == text.encode("cp1252")


def test_clips_are_labelled_in_the_manifest_and_in_a_workbook_stay_text(folder):
    book = openpyxl.Workbook()
    for row in ["Signs"], ["id", "hand", "label"], ["007", "a.npy", None], ["b", "a.npy", "nod"]:
        book.active.append(row)
    book.save("m.xlsx")
    project = project_of(folder / "m.xlsx")
    undo = paint(project, "007", 0, 99, "=1+1", "", PROPOSAL)
    assert [(r.label, r.proposed) for r in read_manifest("m.xlsx").recordings] == [
        ("=1+1", True),
        ("nod", False),
    ]
    assert openpyxl.load_workbook("m.xlsx").active["C3"].data_type == "s"
    with pytest.raises(KinesicError, match="one label"):
        paint(project, "b", 0, 1, "=1+1")
    project.apply(undo)
    assert [(r.label, r.proposed) for r in read_manifest("m.xlsx").recordings] == [
        (None, False),
        ("nod", False),
    ]


def test_no_edit_goes_over_a_change_that_it_has_not_seen(folder):
    (file := folder / "a.csv").write_text("start,end,label\n1,2,wave")
    project = project_of(folder / "m.csv", f"{HEADER}\na,a.npy,10,a.csv\n")
    stale = Edit("a", project.labels("a").version, [Interval(0, 9, "wave")])
    undo = paint(project, "a", 3, 4, "wave")
    with pytest.raises(ConflictError):
        project.apply([stale])
    file.write_text(outside := "start,end,label\n5,6,nod")
    with pytest.raises(ConflictError):
        project.apply(undo)
    paint(project, "a", 7, 8, "wave")
    assert saved(folder / "m.csv", "a") == [(5, 6, "nod"), (7, 8, "wave")]
    assert (folder / "a.csv.2.bak").read_text() == outside

    edit = Edit("a", project.labels("a").version, [Interval(0, 9, "wave")])
    file.write_text(broken := "start,end,label\n5,six,nod")
    for _ in range(2):
        with pytest.raises(KinesicError, match=r"a\.csv, line 2"):
            project.apply([edit])
    assert file.read_text() == broken


def test_rows_that_are_added_meanwhile_are_kept_and_no_name_is_taken_twice(folder):
    project = project_of(folder / "m.csv", "id,hand,hand_rate\nb,a.npy,10\n")
    project.labels("b")
    (folder / "m.csv").write_text("id,hand,hand_rate\nB,a.npy,10\nb,a.npy,10\n")
    paint(project, "b", 0, 10, "wave")
    paint(project, "B", 0, 10, "nod")
    assert [each.annotations.name for each in read_manifest("m.csv").recordings] == ["B.2.csv", "b.csv"]
    assert saved(folder / "m.csv", "b") == [(0, 10, "wave")]


def test_a_spreadsheet_that_saves_an_older_manifest_loses_no_label(folder):
    project = project_of(folder / "m.csv", older := "id,hand,label,split\na,a.npy,,\nb,a.npy,,\n")
    paint(project, "a", 0, 99, "wave")
    (folder / "m.csv").write_text(older.replace("b,a.npy,,", "b,a.npy,,test"))
    project.refresh()
    assert "labels of 1 row. If you did not mean that, get them back from m.csv.2.bak" in project.saver.notice
    assert "a,a.npy,wave" in (folder / "m.csv.2.bak").read_text()


def test_time_outside_a_row_stays_unchecked_when_the_row_is_widened(folder):
    (folder / "m.csv").write_text("id,hand,hand_rate,start,end\na,a.npy,10,2,5.03\n")
    for start in 0, 4:
        paint(project_of(folder / "m.csv"), "a", start, 9, "background" if start else "wave")
    assert project_of(folder / "m.csv").progress == {"a": "all"}
    (folder / "m.csv").write_text(f"{HEADER}\na,a.npy,10,m_annotations/a.csv")
    assert saved(folder / "m.csv", "a") == [(0, 2, "?"), (2, 4, "wave"), (5.03, 10, "?")]


def test_a_linked_file_gets_the_edit_and_a_stream_with_no_clock_is_refused_first(folder):
    (folder / "real.csv").write_text("start,end,label")
    (folder / "a.csv").symlink_to("real.csv")
    paint(project_of(folder / "m.csv", f"{HEADER}\na,a.npy,10,a.csv"), "a", 1, 2, "wave")
    assert "1.0,2.0,wave" in (folder / "real.csv").read_text()
    with pytest.raises(KinesicError, match=r"line 2: .* carries no times"):
        project_of(folder / "n.csv", "id,hand\na,a.npy")


def test_a_tier_that_nobody_has_checked_is_not_rest(folder):
    project = project_of(folder / "m.csv", "id,hand,hand_rate\na,a.npy,10\n", tiers=["right", "left"])
    paint(project, "a", 0, 10, "background", "left")
    assert [each[2:4] for each in project_of(folder / "m.csv").labels("a").intervals] == [
        ("background", "left"),
        ("?", "right"),
    ]
    with pytest.raises(KinesicError, match="has the tiers left, right"):
        project_of(folder / "m.csv", tiers=["head"])


def test_a_class_is_known_in_any_spelling_and_bad_names_are_refused(folder):
    project = project_of(folder / "m.csv", "id,hand,hand_rate\na,a.npy,10\n")
    assert [project.add_class(name) for name in (" Big wave", "bigwave", "Background")] == [
        *["Big wave"] * 2,
        "background",
    ]
    for name in "", "?", "a\x00b", "x" * 201:
        with pytest.raises(KinesicError):
            project.add_class(name)
    with pytest.raises(KinesicError, match="Unknown class"):
        project.apply([Edit("a", project.labels("a").version, [Interval(0, 1, "big Wave")])])
    paint(project, "a", 0, 1, "nod")
    project.remove_class("Big wave")
    with pytest.raises(KinesicError, match="labels part of a"):
        project.remove_class("nod")
    assert project_of(folder / "m.csv").classes == ["nod"]


def test_scores_say_when_their_labels_began_as_proposals(folder):
    manifest = gestures(folder, subjects="abcd")
    kinesic.extract(manifest, "features")
    (test, *_) = kinesic.train(manifest, "features", "run", epochs=1, set=QUICK).splits[0].test
    assert "proposals" not in str(kinesic.evaluate("run"))
    paint(project_of(manifest), test, 0, 0.3, "up", "", PROPOSAL)
    kinesic.train(manifest, "features", "run", epochs=1, set=QUICK)
    own = kinesic.evaluate("run")
    other = kinesic.evaluate(manifest, predictions=own.predictions_path, output="other")
    for text in str(own), str(other), own.report_path.read_text():
        assert f"1 scored recording ({test}) began as a model" in text


KILLS = """
import os, random, signal, sys, time
from pathlib import Path
from tests.pipeline.label.test_project import paint, project_of, saved

rng, path, acknowledged = random.Random(0), Path("m.csv").absolute(), []
for first in range(0, 1000, 20):
    reader, writer = os.pipe()
    if not (child := os.fork()):
        project = project_of(path)
        for n in range(first, first + 20):
            paint(project, f"r{n // 10}", n % 10, n % 10 + 1, "wave")
            os.write(writer, b".")
        time.sleep(60)
    os.close(writer)
    count = len(os.read(reader, 1))
    time.sleep(rng.uniform(0, 0.02))
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    with os.fdopen(reader, "rb") as pipe:
        acknowledged += range(first, first + count + len(pipe.read()))
project = project_of(path)
assert len(acknowledged) >= 50
for n in acknowledged:
    assert (n % 10, n % 10 + 1, "wave") in [each[:3] for each in project.labels(f"r{n // 10}").intervals], n
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_fifty_kills_lose_no_saved_edit(folder, pytestconfig, monkeypatch):
    for number in range(0, 100, 4):
        (folder / f"{number}.csv").write_text("start,end,label")
    rows = (f"r{n},a.npy,10,{f'{n}.csv' * (n % 4 == 0)}" for n in range(100))
    (folder / "m.csv").write_text("\n".join([HEADER, *rows]))
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    subprocess.run([sys.executable, "-c", KILLS], check=True)

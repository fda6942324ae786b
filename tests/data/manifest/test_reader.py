import contextlib
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kinesic.data import names
from kinesic.data.formats.annotations import gather_annotations, read_predictions
from kinesic.data.manifest.reader import read_manifest, write_manifest
from kinesic.data.signals.reader import read_signal
from kinesic.data.types import Recording, Segment, Stream
from kinesic.errors import KinesicError


def touch(folder, *files):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def manifest_of(folder, text, **options):
    (folder / "data_manifest.csv").write_text(text, encoding="utf-8")
    return read_manifest(folder, **options)


def test_columns(tmp_path):
    touch(tmp_path, "my clips/wave 01.mp4", "k.npy")
    text = (
        "Video,Left hand,left_hand_rate,label,subject,split,mood\nmy clips\\wave 01.mp4,,,NA,007,Valid,ok\n"
    )
    manifest = manifest_of(tmp_path, text + ",k.npy,30,,8,TEST,\n")
    first, second = manifest.recordings
    assert (manifest.streams, manifest.task) == ({"video": "pictures", "left_hand": "signal"}, "classify")
    assert (first.id, first.label, first.subject, first.split) == ("my clips/wave 01.mp4", "NA", "007", "val")
    assert (first.streams, first.notes) == ({"video": Stream(tmp_path / first.id)}, {"mood": "ok"})
    assert (second.streams, second.labelled) == ({"left_hand": Stream(tmp_path / "k.npy", 30)}, False)


def test_all_faults_come_at_once(tmp_path):
    touch(tmp_path, "a.mp4", "a.npy")
    rows = {
        "a,a.mp4,,,,,wave,": "already used",
        "b,gone.mp4,,,,,wave,": "does not exist",
        "c,https://example.invalid/a.mp4,,,,,wave,": "URLs are never opened",
        "d,a.npy,30,,,,wave,": "unlike the other files",
        "e,a.mp4,0,,,,wave,": "video_rate is 0",
        "f,a.mp4,,2,1,,wave,": "not after start",
        "g,a.mp4,,,,later,wave,": "split is 'later'",
        "h,a.mp4,,,,,Wave,": "class 'Wave' differs",
        "i,a.mp4,,,,,wave,s 1": "subject 's 1' differs",
        "j,,,,,,wave,": "names no file",
    }
    header = "id,video,video_rate,start,end,split,label,subject\na,a.mp4,,,,,wave,S1\n"
    with pytest.raises(KinesicError) as error:
        manifest_of(tmp_path, header + "\n".join(rows))
    faults = str(error.value).split("\n")[1:]
    assert len(faults) == len(rows)
    for line, words in enumerate(rows.values(), 3):
        assert any(f"csv, line {line}: " in fault and words in fault for fault in faults)


def test_sources_and_labels_can_be_done_without(tmp_path):
    touch(tmp_path, "a.mp4")
    assert manifest_of(tmp_path, "video,annotations\na.mp4,gone.csv\n", labels=False).task is None
    text = "video,ir,kin,day,label\ngone.mp4,ir/01,k.npy,1/2/2024,a\n"
    assert list(manifest_of(tmp_path, text, sources=False).streams) == ["video", "ir", "kin"]
    assert manifest_of(tmp_path, "id,label\nx,a\n", sources=False).task == "classify"


def test_one_task_at_a_time(tmp_path):
    (tmp_path / "a.csv").write_text("start,end,label\n0,1,a\n")
    with pytest.raises(KinesicError, match="label, but there are annotations"):
        manifest_of(tmp_path, "video,label,annotations\na.mp4,a,a.csv\n", sources=False)


def test_frames_of_a_missing_stream_need_its_rate(tmp_path):
    (tmp_path / "a.csv").write_text("start_frame,end_frame,label\n0,50,a\n")
    text = "video,video_rate,kin,annotations\na.mp4,,a.npy,a.csv\n,{},b.npy,a.csv\n"
    assert manifest_of(tmp_path, text.format(25), sources=False).recordings[1].segments == (
        Segment(0, 2, "a"),
    )
    with pytest.raises(KinesicError, match=r"line 3: .*video_rate"):
        manifest_of(tmp_path, text.format(""), sources=False)


def test_notes_that_match_folders_are_not_streams(tmp_path):
    touch(tmp_path, "ann/1.png", "ann/1m.png", "bob/1.png", "bob/1m.png", "lab/x.txt")
    rows = [f"{who}/1.png,{who}/1m.png,{who},lab,https://example.invalid/{who}.mp4" for who in ("ann", "bob")]
    manifest = manifest_of(tmp_path, "image,mask,who,site,origin\n" + "\n".join(rows))
    assert list(manifest.streams) == ["image", "mask"]


@pytest.mark.parametrize("source", ["frames", "k.npy", "k.csv"])
@pytest.mark.parametrize("labels", [True, False])
def test_a_rate_is_needed_only_where_time_matters(tmp_path, source, labels):
    touch(tmp_path, "frames/1.jpg", "k.npy", "a.mp4")
    (tmp_path / "k.csv").write_text("x,y\n1,2\n")
    assert manifest_of(tmp_path, f"hand,label\n{source},a\n").recordings[0].streams["hand"].rate is None
    for other, cell in {"annotations": "", "video": "a.mp4", "end": "1"}.items():
        with pytest.raises(KinesicError, match="hand_rate"):
            manifest_of(tmp_path, f"hand,{other}\n{source},{cell}\n", labels=labels)


@pytest.mark.parametrize(("first", "second"), [("1", "01"), ("S1", "s001"), ("7", "7.0")])
def test_two_spellings_of_one_number_are_not_two_subjects(tmp_path, first, second):
    with pytest.raises(KinesicError, match=f"line 3: subject '{second}' differs only in .*zeros"):
        manifest_of(tmp_path, f"video,subject\na.mp4,{first}\nb.mp4,{second}\n", sources=False)


def test_subjects_whose_zeros_count_stay_apart(tmp_path):
    rows = "".join(f"{name}.mp4,{name}\n" for name in ("0", "1", "10", "100", "101", "11", "1.1", "1.01"))
    assert len(manifest_of(tmp_path, "video,subject\n" + rows, sources=False).recordings) == 8


def test_parts_of_one_file_get_their_own_ids(tmp_path):
    manifest = manifest_of(tmp_path, "video,start,end\na.mp4,0,1.5\na.mp4,0:01.5,\n", sources=False)
    assert [each.id for each in manifest.recordings] == ["a.mp4@0-1.5", "a.mp4@1.5-"]


@pytest.mark.parametrize(
    ("files", "stream", "expected"),
    [
        (
            "cat/000.mp4 dog/000.mp4 dog/000.avi dog/._0.mp4 dog/cover.jpg notes.txt",
            "video",
            [("cat/000.mp4", "cat", None), ("dog/000.avi", "dog", None), ("dog/000.mp4", "dog", None)],
        ),
        (
            "Train/a/10/1.jpg Train/a/2/1.jpg Train/a/2/meta.csv valid/b/1/1.jpg",
            "video",
            [("Train/a/2", "a", "train"), ("Train/a/10", "a", "train"), ("valid/b/1", "b", "val")],
        ),
        ("train/1.npy wave/1.npy", "signal", [("train/1.npy", "train", None), ("wave/1.npy", "wave", None)]),
        ("b10.mp4 b2.mp4", "video", [("b2.mp4", None, None), ("b10.mp4", None, None)]),
    ],
)
def test_folders(tmp_path, files, stream, expected):
    touch(tmp_path, *files.split())
    (tmp_path / "loop").symlink_to(tmp_path)
    manifest = read_manifest(tmp_path)
    assert list(manifest.streams) == [stream]
    assert [(each.id, each.label, each.split) for each in manifest.recordings] == expected


@pytest.mark.parametrize(("stray", "message"), [("1.mp4", "no class folder"), ("a/b/1.mp4", "any of a, b")])
def test_a_clip_of_unclear_class_is_a_fault_unless_labels_are_unwanted(tmp_path, stray, message):
    touch(tmp_path, "wave/1.mp4", stray)
    with pytest.raises(KinesicError, match=message):
        read_manifest(tmp_path)
    assert len(read_manifest(tmp_path, labels=False).recordings) == 2


def test_several_inputs_keep_their_order(tmp_path, monkeypatch):
    touch(tmp_path, "b/1.mp4", "a/1.mp4", "frames/1.png")
    monkeypatch.chdir(tmp_path)
    manifest = read_manifest("b/1.mp4", "frames", "a", "b")
    assert [each.id for each in manifest.recordings] == ["b/1.mp4", "frames", "a/1.mp4"]
    with pytest.raises(KinesicError, match=r"gone.mp4: there is no such"):
        read_manifest("a", "gone.mp4")


def test_class_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(names, "MAX_CLASSES", 1)
    with pytest.raises(KinesicError, match="line 3: over 1 classes"):
        manifest_of(tmp_path, "id,label\n1,a\n2,b\n", sources=False)


def test_non_ascii_names_under_a_legacy_locale(tmp_path):
    touch(tmp_path, "Öl/手势.mp4")
    (tmp_path / "m.csv").write_text("video,label\nÖl/手势.mp4,Öl\n", encoding="utf-8")
    script = (
        "import sys; from kinesic.data.manifest.reader import *\n"
        "write_manifest(sys.argv[2] + '/again.csv', read_manifest(sys.argv[2]).recordings)\n"
        "for path in sys.argv[1:]: r = read_manifest(path).recordings[0]; print(ascii(r.id + r.label))"
    )
    legacy = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    words = [sys.executable, "-c", script, tmp_path / "m.csv", tmp_path, tmp_path / "again.csv"]
    assert subprocess.check_output(words, env=legacy, text=True).split() == [ascii("Öl/手势.mp4Öl")] * 3


@given(
    st.lists(st.text("aA/.=' ,", min_size=1, max_size=4), min_size=1, max_size=3, unique=True), st.booleans()
)
def test_a_written_manifest_reads_back(tmp_path_factory, ids, in_frames):
    folder = tmp_path_factory.mktemp("round")
    streams = {
        "video": Stream(folder / "v 1.mp4", None, 1, 2.5),
        "kin": Stream(folder / "k.npy", 29.97, 1, 2.5),
    }
    unit = "frames" if in_frames else "seconds"
    # With the sources absent, a note that looks like a path is taken for a folder of frames.
    notes = {id: {"n": id.replace("/", "-")} for id in ids}
    written = [
        Recording(id, streams, segments=(Segment(0, count, "=a"),), subject="007", notes=notes[id], unit=unit)
        for count, id in enumerate(ids, 1)
    ]
    write_manifest(folder / "out" / "m.csv", written)
    read = read_manifest(folder / "out" / "m.csv", sources=False).recordings
    for name in ("id", "streams", "segments", "subject", "notes", "unit"):
        assert [getattr(each, name) for each in read] == [getattr(each, name) for each in written]
    assert {each.annotations.parent for each in read} == {folder / "out" / "m_annotations"}


READERS = {
    "id,video,video_rate,start,end,split,annotations\na,a.mp4,25,0,1,val,t.csv\nb,f,5,,,,\n": read_manifest,
    "start_frame;end_frame;label\n0;1;a\n1;25;b\n": lambda path: gather_annotations(path, []),
    "id,start,end,label,confidence\nx,0,1.5,a,0.5\nx,1.5,0:02,b,\n": read_predictions,
    "time,x,y\n0,1.5,2\n0.1,,3\n0.3,2,4\n": lambda path: check_signal(read_signal(Stream(path))),
    "1,5;2\n2,5;3\n": lambda path: check_signal(read_signal(Stream(path))),
}
SCRAPS = [
    *",;\t\n\r\"' .:-/\\\0²0é",
    "",
    "\n\n",
    "nan",
    "inf",
    "1e308",
    "9" * 400,
    "sep=;\n",
    "time",
    "#",
    "\udcff",
]


def check_signal(signal):
    times, values, extent = signal.times, signal.values, signal.extent
    assert (np.diff(times) > 0).all()
    assert np.isfinite(values).all()
    assert len(times) == len(values)
    assert 0 < extent.end < np.inf


@pytest.mark.parametrize("text", READERS, ids=["manifest", "annotations", "predictions", "timed", "bare"])
@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(0, 90), st.integers(0, 12), st.sampled_from(SCRAPS)), max_size=4))
def test_mutated_tables_give_a_result_or_a_message(tmp_path_factory, text, edits):
    folder, read = tmp_path_factory.getbasetemp() / "mutated", READERS[text]
    touch(folder, "a.mp4", "f/1.png")
    for at, length, scrap in edits:
        text = text[: at % (len(text) + 1)] + scrap + text[at % (len(text) + 1) + length :]
    (folder / "t.csv").write_bytes(text.encode(errors="surrogateescape"))
    with contextlib.suppress(KinesicError):
        read(folder / "t.csv")

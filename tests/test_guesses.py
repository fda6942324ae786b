import logging

import pytest

from kinesic import guesses
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.signals.probe import lacks_times, usual_channels
from kinesic.data.signals.reader import read_signal
from kinesic.data.types import Stream
from kinesic.pipeline.config import resolve
from kinesic.pipeline.modalities import recipes_for


@pytest.fixture(autouse=True)
def nothing_reported_yet(monkeypatch, caplog):
    monkeypatch.setattr(guesses, "REPORTED", set())
    caplog.set_level(logging.INFO, "kinesic")


def lay(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def assert_reported(caplog, expected):
    assert [record.levelno for record in caplog.records] == [logging.INFO] * len(expected)
    for message, words in zip(caplog.messages, expected, strict=True):
        assert words in message


def test_a_thousand_files_read_three_times_give_one_line(tmp_path, caplog):
    lay(tmp_path, {f"{n}/labels.csv": "start;end;label\n0;1;wave\n" for n in range(1000)})
    lay(
        tmp_path, {"m.csv": "video,annotations\n" + "".join(f"{n}.mp4,{n}/labels.csv\n" for n in range(1000))}
    )
    for _ in range(3):
        read_manifest(tmp_path / "m.csv", sources=False)
    first = tmp_path / "0" / "labels.csv"
    assert caplog.messages == [f"{first} (and any like it): ';' is taken as the delimiter."]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("m.csv", 'video,end,label,note\na.mp4,1.5,a,"1,5; b"\n', []),
        ("m.csv", "\nvideo\na.mp4\n", []),
        ("m.tsv", "video\tlabel\na.mp4\ta\n", []),
        ("m.csv", "sep=;\nvideo;label\na.mp4;a\n", []),
        ("m.csv", "hand,label\nframes/1,a\n", []),
        ("m.csv", "hand,hand_rate\ngone/1,30\n", []),
        ("m.csv", 'video,end\na.mp4,"1,234.5"\n', []),
        ("m.tsv", "video,label\na.mp4,a\n", ["',' is taken as the delimiter"]),
        ("m.csv", "Study 4\nvideo,label\na.mp4,a\n", ["a title"]),
        ("m.csv", "video;end\na.mp4;1,5\nb.mp4;2,5\n", ["';'", "decimal mark"]),
        ("m.csv", "video,hand\na.mp4,gone/1\n", ["'hand' is taken for a stream"]),
        ("m.csv", "video,label\n17,a\n", ["'video' is taken for a stream"]),
    ],
)
def test_manifests(tmp_path, caplog, name, text, expected):
    lay(tmp_path, {name: text, "frames/1/1.jpg": ""})
    read_manifest(tmp_path / name, sources=False)
    assert_reported(caplog, expected)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("s.csv", "x,y\n1.5,2\n2.5,4\n", []),
        ("s.csv", "\n1.5\n2.5\n", []),
        ("s.txt", "1.5 2\n2.5 4\n", []),
        ("s.csv", "Glove 2\nx,y\n1.5,2\n", ["a title"]),
        ("s.csv", "Glove 2\n1.5,2\n", ["a title"]),
        ("s.csv", "x;y\n1;2\n2,500;4\n", ["';'", "decimal mark"]),
        ("s.csv", "t,x\n0,1\n0.1,2\n", ["'t' is taken as the clock"]),
        ("s.csv", ",x,label\n0,1.5,3\n1,2.5,3\n", ["column 1 is left out", "'label' is left out"]),
    ],
)
def test_a_signal_is_reported_from_its_header_alone(tmp_path, caplog, name, text, expected):
    lay(tmp_path, {name: text})
    lacks_times(tmp_path / name)
    assert_reported(caplog, expected)
    read_signal(Stream(tmp_path / name), usual_channels([Stream(tmp_path / name)]))
    assert_reported(caplog, expected)


def test_thumbnails(tmp_path, caplog):
    lay(tmp_path, dict.fromkeys(["cat/1.mp4", "dog/1.mp4", "dog/2/1.jpg"], ""))
    read_manifest(tmp_path)
    assert_reported(caplog, [])
    lay(tmp_path, dict.fromkeys(["cat/cover.jpg", "dog/cover.jpg"], ""))
    read_manifest(tmp_path)
    assert_reported(caplog, ["cat (and any like it): pictures beside clips are taken for thumbnails"])


def test_a_guess_that_nobody_heard_is_reported_later(tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "kinesic"):
        guesses.report_guess(tmp_path, "it is a guess")
    guesses.report_guess(tmp_path, "it is a guess")
    assert_reported(caplog, ["it is a guess"])


def test_a_stray_picture_and_a_depth_column_are_reported(tmp_path, caplog):
    lay(tmp_path, {f"clip/{name}.png": "" for name in (1, 2, 3, "cover")} | {"m.csv": "depth\nclip\n"})
    recipes_for(read_manifest(tmp_path / "m.csv"), resolve({}))
    assert_reported(caplog, ["do not fit the numbered frames", "'depth' is taken for depth"])

"""What `import` writes, the other commands take."""

import contextlib
import json
import random

import pytest
from click.testing import CliRunner

from kinesic import KinesicError, evaluate, import_
from kinesic.cli.main import cli
from kinesic.data.formats.elan import read_eaf
from kinesic.data.formats.writers import write_labels
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.timeline import Timeline
from kinesic.data.types import Segment, Stream
from kinesic.train.splits import make_splits
from tests.elan_files import write_elan
from tests.videos import numbered, write_video


@pytest.fixture
def lab(tmp_path):
    for name in ("a.mp4", "b.mp4"):
        write_video(tmp_path / name, numbered(20, size=(16, 16)), rate=10)
    return tmp_path


def segments(folder, path="", **options):
    manifest = import_("elan", folder / path, folder / "out/m.csv", **options).manifest
    return [row.segments for row in read_manifest(manifest).recordings]


def test_any_import_is_refused_by_its_source_or_can_be_trained_on(lab):
    rng, written = random.Random(0), 0
    for number in range(60):
        (folder := lab / str(number)).mkdir()
        format, odd = (
            rng.choice(["elan", "boris"]),
            rng.choice(["nod", "nod", "Wave", "Background", "=1", "?"]),
        )
        for name in "ab":
            starts = [round(rng.uniform(0, 1.6), 1) for _ in range(rng.randint(1, 3))]
            rows = [
                (a, a + rng.choice([0, 0.2, 0.2, 0.3, 0.9, 3]), rng.choice(["wave", odd])) for a in starts
            ]
            who = rng.choice([name] * 6 + ["", "1", "01", "A"])
            if format == "elan":
                write_elan(
                    folder / f"{name}.eaf", {("t", who): rows}, {f"../{name}.mp4": rng.choice([0, 300, -200])}
                )
                continue
            events = [[time, who, label, "", ""] for *span, label in rows for time in span][
                : rng.choice([3, 9])
            ]
            observation = {"type": "MEDIA", "file": {"1": [f"../{name}.mp4"]}, "events": events}
            ethogram = {code: {"code": code, "type": "State event"} for code in ("wave", odd)}
            project = {"behaviors_conf": ethogram, "observations": {name: observation}}
            (folder / f"{name}.boris").write_text(json.dumps(project))
        message = None
        try:
            import_(format, folder, folder / "m.csv")
        except KinesicError as error:
            message = str(error)
        if message:
            assert str(folder) in message
            assert "draft" not in message
            assert not [*folder.rglob("*.csv")]
            continue
        written += 1
        recordings = read_manifest(folder / "m.csv").recordings
        for each in recordings:
            Timeline.of_source(each.first_stream).truth(each)
        make_splits(recordings, {each.id: [] for each in recordings}, folds=None, validation=0, seed=0)
    assert 15 < written < 50


def test_a_clash_of_spellings_names_the_elan_file(lab):
    write_elan(lab / "a.eaf", {("meaning", "p"): [(0.1, 0.5, "Circle"), (0.9, 1.3, "circle")]})
    with pytest.raises(KinesicError, match=r"a\.eaf: class 'circle' differs only in case"):
        segments(lab, "a.eaf")


def test_labels_past_the_end_are_cut_or_left_out(lab):
    write_elan(lab / "a.eaf", {("t", ""): [(1, 2.5, "wave")]})
    write_elan(lab / "b.eaf", {("t", ""): [(1, 9, "wave")]}, {"b.mp4": 0})
    result = CliRunner().invoke(cli, ["import", "elan", str(lab), "-o", str(lab / "m.csv")])
    assert (result.exit_code, "b.eaf: the labels run to 9.000 s" in result.output) == (1, True)
    assert [row.segments for row in read_manifest(lab / "m.csv").recordings] == [(Segment(1, 2, "wave"),)]


def test_labels_end_with_the_picture_where_the_sound_goes_on(tmp_path):
    write_video(tmp_path / "a.mkv", numbered(20, size=(16, 16)), rate=10, sound=("pcm_s16le", 0, 3, 1))
    write_elan(tmp_path / "a.eaf", {("t", ""): [(1, 2.8, "wave")]}, {"a.mkv": 0})
    assert segments(tmp_path) == [(Segment(1, 2, "wave"),)]


def test_a_subject_is_in_all_rows_or_in_none(lab):
    for name, who in (("a", "Ann"), ("b", "")):
        write_elan(lab / f"{name}.eaf", {("t", who): [(0, 1, "wave")]}, {f"{name}.mp4": 0})
    with pytest.raises(KinesicError, match=r"(?s)--unnamed.*b\.eaf"):
        segments(lab)
    assert import_("elan", lab, lab / "m.csv", unnamed="Bo").subjects == 2


def test_an_overlap_in_a_tier_is_not_used(lab, caplog):
    write_elan(lab / "a.eaf", {("gloss", "p"): [(0.1, 0.5, "house"), (0.1, 0.7, "hold"), (0.9, 1.3, "tree")]})
    expected = (Segment(0.1, 0.5, "?"), Segment(0.5, 0.7, "hold"), Segment(0.9, 1.3, "tree"))
    assert segments(lab, "a.eaf") == [expected]
    assert "Segments overlap" in caplog.text
    (lab / "m.csv").write_text("video,annotations\na.mp4,a.eaf\n")
    assert read_manifest(lab / "m.csv").recordings[0].segments == expected


def test_the_second_video_is_scored_on_its_own_clock(lab):
    write_elan(lab / "side.eaf", {("gestures", "A"): [(0.1, 0.6, "wave")]}, {"a.mp4": 0, "b.mp4": 800})
    (lab / "m.csv").write_text("id,video,annotations\nb,b.mp4,side.eaf\n")
    (lab / "truth.csv").write_text("id,start,end,label\nb,0.9,1.4,wave\n")
    assert (
        evaluate(lab / "m.csv", predictions=lab / "truth.csv", output=lab / "out").metrics["accuracy"] == 100
    )
    (lab / "m.csv").write_text("video,annotations\nsmall.mp4,side.eaf\n")
    with pytest.raises(KinesicError, match=r"different offsets, and small\.mp4 is none of them"):
        read_manifest(lab / "m.csv", sources=False)


@pytest.mark.parametrize(("participant", "asks"), [("B", False), ("", True)])
def test_a_lone_tier_does_not_go_with_the_first_video_in_silence(lab, participant, asks):
    write_elan(lab / "a.eaf", {("Gloss B", participant): [(0.2, 0.7, "point")]}, {"a.mp4": 0, "b.mp4": 800})
    expected = [(Segment(0, 0.8, "?"), Segment(1, 1.5, "point"))]
    with pytest.raises(KinesicError, match='--person "B=video1"') if asks else contextlib.nullcontext():
        assert segments(lab) == expected
    assert segments(lab, person={"B": "video2"}) == expected


def test_labels_count_from_the_first_frame_where_the_sound_starts_earlier(tmp_path):
    times = [1 + frame / 10 for frame in range(10)]
    video = write_video(tmp_path / "a.mov", numbered(10), rate=10, times=times, sound=("pcm_s16le", 0, 2, 0))
    wave = (Segment(0.2, 0.8, "wave"),)
    write_elan(tmp_path / "a.eaf", {("t", ""): [(0.1, 0.5, "talk"), (1.2, 1.8, "wave")]}, {"a.mov": 0})
    (tmp_path / "m.csv").write_text("video,annotations\na.mov,a.eaf\n")
    assert segments(tmp_path, "a.eaf") == [read_manifest(tmp_path / "m.csv").recordings[0].segments] == [wave]
    for suffix in ("eaf", "boris"):
        write_labels(tmp_path / f"p.{suffix}", {"a": wave}, {"a": Stream(video)})
    assert read_eaf(tmp_path / "p.eaf") == [Segment(1.2, 1.8, "wave")]
    assert json.loads((tmp_path / "p.boris").read_text())["observations"]["a"]["events"][0][0] == 1.2
    back = import_("boris", tmp_path / "p.boris", tmp_path / "back.csv").manifest
    assert read_manifest(back).recordings[0].segments == wave

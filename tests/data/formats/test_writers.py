import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinesic import KinesicError
from kinesic.data.formats import boris_import, elan
from kinesic.data.formats.annotations import read_predictions
from kinesic.data.formats.writers import WRITERS, write_labels
from kinesic.data.types import Segment, Stream

NAMES = ["wave", "手势 1", "007", "NA", "=1+1", "<b>&amp;</b>", 'a,"b";c', "a\nb", "c\rd", "x --> y", "?"]


@st.composite
def timelines(draw):
    segments, now = [], 0
    for _ in range(draw(st.integers(1, 6))):
        start = now + draw(st.sampled_from([0, 0, 1, 777]))
        now = start + draw(st.integers(1, 4_000_000))
        confidence = draw(st.none() | st.integers(0, 10**6).map(lambda number: number / 10**6))
        segments.append(Segment(start / 1000, now / 1000, draw(st.sampled_from(NAMES)), confidence))
    return segments


READ_BACK = {
    ".csv": lambda path: read_predictions(path)["a"],
    ".json": lambda path: [Segment(**each) for each in json.loads(path.read_bytes())["a"]],
    ".eaf": elan.read_eaf,
    ".boris": lambda path: list(boris_import.read(path)[0].segments),
}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("writers") / "a.mp4"
    path.touch()
    return path


@pytest.mark.parametrize("suffix", READ_BACK)
@given(segments=timelines())
def test_segments_survive_a_write_and_a_read(video, suffix, segments):
    (path,) = write_labels(video.with_suffix(suffix), {"a": segments}, {"a": Stream(video)})
    assert READ_BACK[suffix](path) == segments


@pytest.mark.parametrize("suffix", WRITERS)
def test_ids_never_leave_the_folder(tmp_path, suffix):
    predictions = {id: [Segment(0, 1, "wave", 0.5)] for id in ("../up", "/root", "A", "a")}
    paths = write_labels(tmp_path / "out" / f"labels{suffix}", predictions, {})
    assert sorted(paths) == sorted(path for path in tmp_path.rglob("*") if path.is_file())
    assert {path.parent for path in paths} == {tmp_path / "out"}
    assert len(paths) == (4 if suffix in (".srt", ".vtt", ".eaf") else 1)


def test_subtitles_hold_gestures_as_plain_text(tmp_path):
    segments = [Segment(0, 1, "background"), Segment(1, 3661.0006, "<i>a\n\n2\nb --> {\\an8}")]
    (srt,) = write_labels(tmp_path / "a.srt", {"a": segments}, {})
    (vtt,) = write_labels(tmp_path / "a.VTT", {"a": segments}, {})
    assert srt.read_bytes().decode().replace("\u2060", "|") == (
        "1\n00:00:01,000 --> 01:01:01,001\n<|i>a 2 b -|-> {|\\|an8}\n\n"
    )
    assert vtt.read_text() == "WEBVTT\n\n1\n00:00:01.000 --> 01:01:01.001\n&lt;i&gt;a 2 b --&gt; {\\an8}\n\n"


def test_an_unknown_suffix_names_the_accepted_ones():
    with pytest.raises(KinesicError, match=r"\.csv, \.json, \.srt, \.vtt, \.eaf, \.boris"):
        write_labels(Path("labels.txt"), {}, {})

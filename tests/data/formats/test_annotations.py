import itertools
import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinesic.data.formats.annotations import read_predictions, write_predictions
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.timeline import Timeline
from kinesic.data.types import Extent, Segment
from kinesic.errors import KinesicError

FRAMES = "start_frame,end_frame,label\n"
FIFTY_FRAMES = Extent(0, 2, 25)


def timed_segments(recording, *clock):
    return Timeline(*clock).truth(recording)


def saved(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    return tmp_path / "a.csv"


def recording(tmp_path, text, span=","):
    saved(tmp_path, text)
    (tmp_path / "m.csv").write_text(f"video,annotations,start,end\na_#1.avi,a.csv,{span}\n")
    return read_manifest(tmp_path / "m.csv", sources=False).recordings[0]


def test_rows_are_sorted_and_neighbours_stay_apart(tmp_path):
    found = recording(tmp_path, "start,end,label\n1,2,a\n0,1.0000001,a\n")
    assert found.segments == (Segment(0, 1.0000001, "a"), Segment(1.0000001, 2, "a"))
    assert found.segment_lines == (3, 2)


def test_a_header_alone_is_all_background(tmp_path):
    assert recording(tmp_path, "start,end,label\n").segments == ()


def test_all_faults_come_at_once(tmp_path):
    text = "start,end,label\n0,9,a\n1,2,b\n3,4,b\n12,11,c\n-1,0,d\n20,21,\nx,30,e\n40,41,A\n"
    with pytest.raises(KinesicError) as error:
        recording(tmp_path, text)
    for line, words in enumerate(
        ["overlaps", "overlaps", "not end", "before", "no label", "number", "case"], 3
    ):
        assert any(f"a.csv, line {line}:" in each and words in each for each in str(error.value).split("\n"))


@pytest.mark.parametrize(
    ("text", "message"), [("from,to,label\n0,1,a", "header"), (FRAMES + "0,1.5,a", "whole")]
)
def test_the_unit_is_never_guessed(tmp_path, text, message):
    with pytest.raises(KinesicError, match=message):
        recording(tmp_path, text)


def test_labels_past_the_end_name_the_video_and_both_lengths(tmp_path):
    with pytest.raises(KinesicError, match=r"a.csv, line 3: .*frame 59\), but a_#1.avi .*50 frames"):
        timed_segments(recording(tmp_path, FRAMES + "0,10,a\n10,59,b\n"), FIFTY_FRAMES)


def test_a_small_overrun_is_cut_and_logged(tmp_path, caplog):
    assert timed_segments(recording(tmp_path, FRAMES + "25,51,b\n"), FIFTY_FRAMES) == (Segment(1, 2, "b"),)
    assert "cut" in caplog.text


def test_unannotated_time_past_the_end_is_no_fault(tmp_path, caplog):
    assert timed_segments(recording(tmp_path, FRAMES + "25,99,?\n"), FIFTY_FRAMES) == (Segment(1, 2, "?"),)
    assert not caplog.text


def test_a_range_cuts_segments_but_hides_no_short_video(tmp_path):
    part = recording(tmp_path, "start,end,label\n0,1,a\n1,3,b\n3,9,c\n20,30,d\n", "2,5")
    assert timed_segments(part, Extent(2, 5, 25)) == (Segment(2, 3, "b"), Segment(3, 5, "c"))
    with pytest.raises(KinesicError, match="line 4"):
        timed_segments(part, Extent(2, 4, 25))


def test_frames_follow_a_variable_clock(tmp_path):
    uneven = recording(tmp_path, FRAMES + "0,2,a\n2,4,b\n")
    timed = timed_segments(uneven, Extent(0, 2, 2), np.array([0, 0.1, 0.2, 1.5, 2]))
    assert timed == (Segment(0, 0.2, "a"), Segment(0.2, 2, "b"))


def test_real_annotations_fit_their_videos(shared_data):
    for each in read_manifest(shared_data / "knot_tying").recordings:
        video = cv2.VideoCapture(str(each.streams["video"].path))
        rate = video.get(cv2.CAP_PROP_FPS)
        timed = timed_segments(each, Extent(0, video.get(cv2.CAP_PROP_FRAME_COUNT) / rate, rate))
        assert len(timed) == len(each.segments)


def test_clip_predictions_need_no_times(tmp_path):
    expected = {"007": [Segment(0, math.inf, "a")]}
    assert read_predictions(saved(tmp_path, "ID;Label\n007;a\n")) == expected
    write_predictions(tmp_path / "p.csv", expected)
    assert read_predictions(tmp_path / "p.csv") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\nx,a\nx,b", "line 3: .* overlaps"),
        ("id,label,confidence\nx,a,95", "between 0 and 1"),
        ("id,start_frame,end_frame,label\nx,0,5,a", "no start, end column"),
    ],
)
def test_bad_predictions(tmp_path, text, message):
    with pytest.raises(KinesicError, match=message):
        read_predictions(saved(tmp_path, text))


@given(
    st.sets(st.integers(0, 10**7), min_size=2),
    st.sampled_from([30000 / 1001, 25, 1000]),
    st.text(st.characters(exclude_categories=["C"]), min_size=1),
)
def test_predictions_keep_every_frame(tmp_path_factory, frames, rate, name):
    name, edges = name.replace("\0", "0"), sorted(frames)
    segments = [Segment(start / rate, end / rate, name, 0.5) for start, end in itertools.pairwise(edges)]
    path = tmp_path_factory.getbasetemp() / "predictions.csv"
    write_predictions(path, {name: segments})
    read = read_predictions(path)[name]
    assert [each.start * rate for each in read] == pytest.approx(edges[:-1], abs=1e-3)
    assert {(each.label, each.confidence) for each in read} == {(name, 0.5)}

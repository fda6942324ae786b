"""The columns `crop` and `person`."""

import pytest

from kinesic.data.fingerprints import fingerprint_of
from kinesic.data.manifest.reader import read_manifest, write_manifest
from kinesic.data.recipe import Recipe
from kinesic.errors import KinesicError


def recordings(folder, text):
    (folder / "m.csv").write_text(text)
    return read_manifest(folder / "m.csv", sources=False).recordings


@pytest.mark.parametrize(
    "cell", ["0 0.25 0.5 1", "0,0.25,0.5,1", "[0, 0.25, 0.5, 1]", "0;0,25;0,5;1", "0  0,25 0,5 1"]
)
def test_ways_to_write_a_crop(tmp_path, cell):
    cropped, whole = recordings(tmp_path, f'video,crop\na.mp4,"{cell}"\nb.mp4,\n')
    assert (cropped.first_stream.crop, whole.first_stream.crop) == ((0, 0.25, 0.5, 1), None)


@pytest.mark.parametrize("cell", ["0 0 320 240", "0.5 0 0.5 1", "-0.1 0 1 1", "0 0 1", "0 0 nan 1", "wheat"])
def test_a_crop_that_is_no_box(tmp_path, cell):
    with pytest.raises(KinesicError, match=f"m.csv, line 2: crop is '{cell}'. Give left, top, .* rename"):
        recordings(tmp_path, f"video,crop\na.mp4,{cell}\n")


def test_a_recipes_crop_is_taken_within_the_rows(tmp_path):
    (recording,) = recordings(tmp_path, "video,crop,person\na.mp4,0.5 0 1 0.5,2\n")
    focused = Recipe(crop=(0.5, 0, 1, 0.5), person=1).focused_on(recording.first_stream)
    assert (focused.crop, focused.person) == ((0.75, 0, 1, 0.25), 2)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("2", ["2", "2"]), ("2.0", ["2", "2"]), ("Ann", [None, "Ann"]), ("0", [None, "0"]), ("", [None, None])],
)
def test_a_video_takes_a_number_and_a_keypoint_file_a_name_too(tmp_path, cell, expected):
    (recording,) = recordings(tmp_path, f"video,pose,glove,person\na.mp4,a.slp,a.npy,{cell}\n")
    assert [stream.person for stream in recording.streams.values()] == [*expected, None]


@pytest.mark.parametrize("cell", ["0", "-1", "1.5", "9" * 5000], ids=lambda cell: cell[:3])
def test_people_are_counted_from_1(tmp_path, cell):
    with pytest.raises(KinesicError, match=r"m.csv, line 2: person is .* from 1, or rename the column"):
        recordings(tmp_path, f"video,person\na.mp4,{cell}\n")


def test_only_ids_that_would_clash_name_the_person(tmp_path):
    text = "video,start,end,person\na.mp4,0,1,1\na.mp4,0,1,2\na.mp4,1,2,2\nb.mp4,,,1\nb.mp4,,,2\nc.mp4,,,2\n"
    ids = [each.id for each in recordings(tmp_path, text)]
    assert ids == ["a.mp4@0-1#1", "a.mp4@0-1#2", "a.mp4@1-2", "b.mp4#1", "b.mp4#2", "c.mp4"]


@pytest.mark.parametrize(
    ("rows", "warned"),
    [
        ("a.mp4,Ann\nb.mp4,Bo", True),
        ("a.mp4,1\nb.mp4,2", True),
        ("a.mp4,1\na.mp4,2", False),
        ("a.mp4,2", False),
    ],
)
def test_a_person_column_that_may_mean_subjects_gets_a_warning(tmp_path, caplog, rows, warned):
    recordings(tmp_path, f"video,person\n{rows}\n")
    assert ("Did you mean 'subject'?" in caplog.text) == warned


def test_both_change_the_fingerprint_and_are_written_back(tmp_path):
    rows = recordings(
        tmp_path, "id,video,crop,person\na,a.mp4,,\nb,a.mp4,0 0 0.5 1,\nc,a.mp4,,1\nd,a.mp4,,2\n"
    )
    assert len({fingerprint_of("bytes", each.first_stream) for each in rows}) == 4
    write_manifest(tmp_path / "copy.csv", rows)
    copies = read_manifest(tmp_path / "copy.csv", sources=False).recordings
    assert [each.streams for each in copies] == [each.streams for each in rows]

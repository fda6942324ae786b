import json
import os
from xml.etree import ElementTree

import pytest

from kinesic import KinesicError, import_
from kinesic.data.formats.annotations import read_predictions
from kinesic.data.formats.elan import read_eaf
from kinesic.data.formats.writers import write_labels
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.tiers import overlaid
from kinesic.data.types import Segment, Stream
from tests.elan_files import write_elan

HOUSE, TREE = [(0.1, 0.6, "house")], [(0.4, 1.2, "tree")]
HANDS = (Segment(0.1, 0.6, "house", tier="right"), Segment(0.4, 1.2, "tree", tier="left"))


def imported(folder, **options):
    for name in ("a.mp4", "b.mp4"):
        (folder / name).touch()
    return read_manifest(import_("elan", folder, folder / "out" / "m.csv", **options).manifest).recordings


@pytest.mark.parametrize("tier", [["right", "left"], "right,left"])
def test_several_tiers_overlap_in_one_row(tmp_path, tier):
    write_elan(tmp_path / "a.eaf", {("right", "p"): HOUSE, ("left", ""): TREE, ("speech", "q"): TREE})
    (row,) = imported(tmp_path, tier=tier)
    assert (row.id, row.subject, row.segments, row.eaf) == ("a", "p", HANDS, tmp_path / "a.eaf")


def test_an_absent_tier_is_not_annotated_and_an_empty_file_is_unlabelled(tmp_path):
    write_elan(tmp_path / "a.eaf", {("right", ""): HOUSE, ("left", ""): []})
    write_elan(tmp_path / "b.eaf", {("left", ""): TREE})
    write_elan(tmp_path / "c.eaf", {("right", ""): [], ("left", ""): []})
    rows = imported(tmp_path, tier=["right", "left"])
    assert [row.segments for row in rows] == [HANDS[:1], (Segment(0, 1.2, "?", tier="right"), HANDS[1]), None]
    (tmp_path / "m.csv").write_text("video,annotations\na.mp4,c.eaf\n")
    assert not read_manifest(tmp_path / "m.csv").recordings[0].labelled


@pytest.mark.parametrize(
    ("names", "person"),
    [
        (
            [("right Ann", "Ann"), ("Ann_left", "Ann"), ("right Bo", "Bo"), ("Bo_left", "Bo")],
            {"Ann": 1, "Bo": 2},
        ),
        ([("right S1", "p7"), ("left S1", "p7"), ("right S2", "p9"), ("left S2", "p9")], {"p7": 1, "p9": 2}),
        ([("right S1", ""), ("left S1", ""), ("right S2", ""), ("left S2", "")], {"S1": 1, "S2": 2}),
        ([("right 1", "Left"), ("left 1", "Left"), ("right 2", "Right"), ("left 2", "Right")], None),
    ],
)
def test_people_get_a_row_each_and_share_their_tiers_names(tmp_path, names, person):
    write_elan(tmp_path / "a.eaf", dict(zip(names, [HOUSE, TREE] * 2, strict=True)))
    rows = imported(tmp_path, tier=[name for name, _ in names], person=person)
    assert [(row.first_stream.person, row.segments) for row in rows] == [("1", HANDS), ("2", HANDS)]


@pytest.mark.parametrize(
    ("person", "videos", "message"),
    [
        (None, {"a.mp4": 0}, 'share a video.*--person "Ann=1" --person "Bo=2"'),
        (None, {"a.mp4": 0, "b.mp4": 0}, 'Say which shows Ann, as in --person "Ann=video1"'),
        ({"Ann": 1, "Bob": 2}, {"a.mp4": 0}, "no participant or tier named Bob"),
        ({"Ann": "middle"}, {"a.mp4": 0}, "--person takes a number from the left"),
        ({"Ann": "0.5 0 0.2 1"}, {"a.mp4": 0}, "left, top, right and bottom"),
        ({"Ann": "video2"}, {"a.mp4": 0}, "links no video2"),
    ],
)
def test_people_who_cannot_be_placed_are_asked_for(tmp_path, person, videos, message):
    write_elan(tmp_path / "a.eaf", {("one", "Ann"): HOUSE, ("two", "Bo"): TREE}, videos)
    with pytest.raises(KinesicError, match=message):
        imported(tmp_path, tier=["one", "two"], person=person)


@pytest.mark.parametrize(("name", "person"), [("B", None), ("Bo", {"Bo": "video2"})])
def test_a_tier_goes_with_its_own_video_and_offset(tmp_path, name, person):
    write_elan(tmp_path / "a.eaf", {("one", "A"): TREE, ("two", name): HOUSE}, {"a.mp4": 0, "b.mp4": 800})
    (row,) = imported(tmp_path, tier="two", person=person)
    assert row.first_stream.path.name == "b.mp4"
    assert row.segments == (Segment(0, 0.8, "?"), Segment(0.9, 1.4, "house"))


def test_each_row_of_a_manifest_gets_the_offset_of_its_video(tmp_path):
    write_elan(tmp_path / "a.eaf", {("one", ""): HOUSE}, {"front/a.mp4": 0, "side/a.mp4": 800})
    (tmp_path / "m.csv").write_text("video,annotations\nside/a.mp4,a.eaf\nfront/a.mp4,a.eaf\n")
    rows = read_manifest(tmp_path / "m.csv", sources=False).recordings
    assert [row.segments[-1].start for row in rows] == [0.9, 0.1]


@pytest.mark.parametrize(("version", "entry"), [("3.0", "CV_ENTRY_ML/CVE_VALUE"), ("2.7", "CV_ENTRY")])
def test_a_copy_gains_tiers_and_keeps_all_else(tmp_path, version, entry):
    tiers = {("one", "A"): TREE, ("two", "B"): HOUSE}
    source = write_elan(tmp_path / "a.eaf", tiers, {"a.mp4": 0, "b.mp4": 800}, version)
    before, rows, copy = source.read_bytes(), imported(tmp_path, tier="one,two"), tmp_path / "new" / "a.eaf"
    predicted = {row.id: [Segment(0, 0.9, "background", 0.5), Segment(0.9, 2, "<b>&", 0.75)] for row in rows}
    assert write_labels(copy, predicted, {}, recordings=rows, classes=["tree"]) == [copy]

    assert source.read_bytes() == before
    old, new = (ElementTree.parse(each).getroot() for each in (source, copy))
    for row, name in zip(rows, ("one", "two"), strict=True):
        streams, added = row.streams.values(), f"gestures {row.subject} (kinesic)"
        assert tuple(read_eaf(copy, tier=name, streams=streams)) == row.segments
        assert read_eaf(copy, tier=added, streams=streams)[-1:] == predicted[row.id][1:]
        assert new.find(f"TIER[@TIER_ID='{added}']").get("PARTICIPANT") == row.subject
    for own, kept in zip(old.findall("TIER"), new.findall("TIER"), strict=False):
        assert [each.attrib for each in own.iter()] == [each.attrib for each in kept.iter()]
    vocabulary = [each.text for each in new.findall(f"CONTROLLED_VOCABULARY/{entry}")]
    assert vocabulary == ["<b>&", "tree", "background", "?"]
    ids = [each.get(key) for each in new.iter() for key in ("ANNOTATION_ID", "TIME_SLOT_ID") if each.get(key)]
    times = [int(slot.get("TIME_VALUE")) for slot in new.iter("TIME_SLOT")]
    assert (len(set(ids)), times) == (len(ids), sorted(times))
    assert [each.get("RELATIVE_MEDIA_URL") for each in new.iter("MEDIA_DESCRIPTOR")] == [
        "../a.mp4",
        "../b.mp4",
    ]


def test_a_second_round_leaves_the_first_as_it_is(tmp_path):
    write_elan(tmp_path / "0.eaf", {("gestures", ""): HOUSE})
    for round, label in enumerate(["first", "second"]):
        (tmp_path / "m.csv").write_text(f"id,video,annotations\na,a.mp4,{round}.eaf\n")
        rows = read_manifest(tmp_path / "m.csv", sources=False, labels=False).recordings
        write_labels(tmp_path / f"{round + 1}.eaf", {"a": [Segment(1, 2, label, 1)]}, {}, recordings=rows)
    tiers = [None, "gestures (kinesic)", "gestures (kinesic 2)"]
    assert [read_eaf(tmp_path / "2.eaf", tier=tier)[0].label for tier in tiers] == [
        "house",
        "first",
        "second",
    ]


def test_proposals_in_a_copy_are_labels_only_if_chosen_and_then_say_so(tmp_path):
    write_elan(tmp_path / "a.eaf", {("hands", ""): []}, {"a.mp4": 0})
    rows = imported(tmp_path)
    (folder := tmp_path / "copies").mkdir()
    write_labels(folder / "a.eaf", {rows[0].id: [Segment(1, 2, "wave", 0.5)]}, {}, recordings=rows)
    assert read_eaf(folder / "a.eaf") == []
    assert not imported(folder)[0].labelled
    (chosen,) = imported(folder, tier="gestures (kinesic)")
    assert (chosen.segments, chosen.proposed) == ((Segment(1, 2, "wave"),), True)


def test_every_format_carries_tiers(tmp_path):
    both = [Segment(0, 2, "wave", 0.5, "left"), Segment(1, 3, "wave", 0.75, "right")]
    (tmp_path / "a.mp4").touch()
    for suffix in ("csv", "json", "srt", "eaf", "boris"):
        write_labels(tmp_path / f"p.{suffix}", {"a": both}, {"a": Stream(tmp_path / "a.mp4")})
    assert read_predictions(tmp_path / "p.csv")["a"] == read_eaf(tmp_path / "p.eaf") == both
    assert [Segment(**each) for each in json.loads((tmp_path / "p.json").read_text())["a"]] == both
    assert "00:00:01,000 --> 00:00:03,000\nright: wave\n" in (tmp_path / "p.srt").read_text()
    right = import_("boris", tmp_path / "p.boris", tmp_path / "m.csv", subject="right").manifest
    assert read_manifest(right).recordings[0].segments == (Segment(1, 3, "wave"),)
    assert [each.label for each in overlaid(both)] == ["left: wave", "left: wave, right: wave", "right: wave"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,2,a,left\n1,3,b,left", "line 3: 'b' from 1 to 3 on the tier 'left' overlaps 'a'"),
        ("0,2,a,left\n1,3,b,", "line 3: it has no tier"),
        ("0,2,a,left\n1,3,b,Left", "tier 'Left' differs only in case"),
    ],
)
def test_faults_in_the_tier_column_are_named(tmp_path, rows, message):
    (tmp_path / "a.csv").write_text(f"start,end,label,tier\n{rows}\n")
    (tmp_path / "m.csv").write_text("video,annotations\na.mp4,a.csv\n")
    with pytest.raises(KinesicError, match=message):
        read_manifest(tmp_path / "m.csv", sources=False)


@pytest.mark.parametrize(("cell", "offsets", "start"), [("", [None, -0.8], 0.1), ("2", [2, 1.2], 2.1)])
def test_the_videos_of_one_row_are_synchronised_as_in_elan(tmp_path, cell, offsets, start):
    write_elan(tmp_path / "a.eaf", {("one", ""): HOUSE}, {"a.mp4": 0, "b.mp4": 800})
    (tmp_path / "m.csv").write_text(f"front,front_offset,side,annotations\na.mp4,{cell},b.mp4,a.eaf\n")
    labelled, bare = (
        read_manifest(tmp_path / "m.csv", sources=False, labels=each).recordings[0] for each in (True, False)
    )
    assert [each.offset for each in labelled.streams.values()] == offsets
    assert (labelled.streams, labelled.segments[-1].start) == (bare.streams, start)


def test_importing_again_takes_later_edits_and_keeps_added_columns(tmp_path, caplog):
    source, manifest = tmp_path / "a.eaf", tmp_path / "out" / "m.csv"
    write_elan(source, {("hands", "Ann"): HOUSE}, {"a.mp4": 0})
    write_elan(tmp_path / "b.eaf", {("hands", "Bo"): []}, {"b.mp4": 0})
    assert [row.subject for row in imported(tmp_path)] == ["Ann", "Bo"]
    assert "older" not in caplog.text
    lines = zip(manifest.read_text().splitlines(), ["age,split", "7,test", "9,train"], strict=True)
    manifest.write_text("\n".join(map(",".join, lines)))
    write_elan(source, {("hands", "Ann"): TREE}, {"a.mp4": 0})
    os.utime(source, (later := source.stat().st_mtime + 60, later))
    read_manifest(manifest)
    assert "is older than a.eaf" in caplog.text
    rows = imported(tmp_path, overwrite=True, classes="tree")
    assert [(row.notes, row.split) for row in rows] == [({"age": "7"}, "test"), ({"age": "9"}, "train")]
    assert rows[0].segments == (Segment(*TREE[0]),)

from xml.etree import ElementTree

import pytest

from kinesic import KinesicError, import_
from kinesic.data.formats.elan import read_eaf
from kinesic.data.formats.elan_writer import write_eaf
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.types import Segment, Stream


def aligned(id, first, second, text):
    return (
        f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="{id}" TIME_SLOT_REF1="{first}" '
        f'TIME_SLOT_REF2="{second}"><ANNOTATION_VALUE>{text}</ANNOTATION_VALUE>'
        "</ALIGNABLE_ANNOTATION></ANNOTATION>"
    )


def referring(id, parent, text, more=""):
    return (
        f'<ANNOTATION><REF_ANNOTATION ANNOTATION_ID="{id}" ANNOTATION_REF="{parent}" {more}>'
        f"<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION>"
    )


def eaf(path, tiers, header=""):
    path.write_text(
        f"<ANNOTATION_DOCUMENT><HEADER>{header}</HEADER><TIME_ORDER>"
        '<TIME_SLOT TIME_SLOT_ID="t1" TIME_VALUE="1000"/><TIME_SLOT TIME_SLOT_ID="t2"/>'
        f'<TIME_SLOT TIME_SLOT_ID="t3" TIME_VALUE="3000"/></TIME_ORDER>{tiers}</ANNOTATION_DOCUMENT>'
    )
    return path


PHRASE = f'<TIER TIER_ID="phrase" PARTICIPANT="P1">{aligned("a1", "t1", "t3", "hello")}</TIER>'
PARTS = f"""<TIER TIER_ID="parts" PARENT_REF="phrase">
    {aligned("a2", "t1", "t2", "up")}{aligned("a3", "t2", "t3", "")}</TIER>"""
PHASES = f"""<TIER TIER_ID="phases" PARENT_REF="parts">
    {referring("a5", "a2", "hold", 'PREVIOUS_ANNOTATION="a4"')}{referring("a4", "a2", "rise")}</TIER>"""


@pytest.mark.parametrize(
    ("tier", "expected"),
    [
        ("phrase", [Segment(1, 3, "hello")]),
        ("parts", [Segment(1, 2, "up"), Segment(2, 3, "?")]),
        ("phases", [Segment(1, 1.5, "rise"), Segment(1.5, 2, "hold")]),
    ],
)
def test_dependent_tiers_share_their_parents_time(tmp_path, tier, expected):
    assert read_eaf(eaf(tmp_path / "a.eaf", PHRASE + PARTS + PHASES), tier=tier) == expected


def test_several_tiers_need_one_named_gestures(tmp_path):
    with pytest.raises(KinesicError, match=r"phrase, parts.*'gestures'"):
        read_eaf(eaf(tmp_path / "a.eaf", PHRASE + PARTS))
    assert read_eaf(eaf(tmp_path / "a.eaf", PHRASE + PARTS.replace("parts", "gestures")))[0].label == "up"


def test_remarks_never_stand_in_for_an_empty_tier_of_gestures(tmp_path):
    write_eaf(tmp_path / "a.eaf", {"gestures": [], "review": [Segment(0, 1, "unsure")]}, None)
    assert read_eaf(tmp_path / "a.eaf") == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<!DOCTYPE a [<!ENTITY b "c">]><ANNOTATION_DOCUMENT>&b;</ANNOTATION_DOCUMENT>', "entities"),
        ("<ANNOTATION_DOCUMENT>", "cannot be read"),
        ("<html/>", "not an ELAN"),
        (f"<ANNOTATION_DOCUMENT>{PHRASE}</ANNOTATION_DOCUMENT>", "no usable time"),
    ],
)
def test_bad_files_get_a_message(tmp_path, text, message):
    (tmp_path / "a.eaf").write_text(text)
    with pytest.raises(KinesicError, match=message):
        read_eaf(tmp_path / "a.eaf")


def test_import_follows_the_video_and_adds_its_origin(tmp_path):
    (tmp_path / "my clip.mp4").touch()
    header = (
        '<MEDIA_DESCRIPTOR MEDIA_URL="file:///a.wav" MIME_TYPE="audio/x-wav" TIME_ORIGIN="9"/>'
        '<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/old/my%20clip.mp4" MIME_TYPE="video/mp4" TIME_ORIGIN="500"/>'
    )
    eaf(tmp_path / "a.eaf", PHRASE, header)
    (recording,) = read_manifest(import_("elan", tmp_path, tmp_path / "m.csv").manifest).recordings
    assert (recording.id, recording.subject) == ("a", "P1")
    assert recording.streams["video"].path.name == "my clip.mp4"
    assert recording.segments == (Segment(0, 0.5, "?"), Segment(1.5, 3.5, "hello"))


def test_a_written_file_stands_in_a_manifest(tmp_path):
    (tmp_path / "a #1.mp4").touch()
    write_eaf(tmp_path / "a.eaf", {"gestures": [Segment(0.5, 1, "wave")]}, Stream(tmp_path / "a #1.mp4"))
    (tmp_path / "m.csv").write_text("video,annotations\na #1.mp4,a.eaf\n")
    assert read_manifest(tmp_path / "m.csv").recordings[0].segments == (Segment(0.5, 1, "wave"),)
    link = ElementTree.parse(tmp_path / "a.eaf").find("HEADER/MEDIA_DESCRIPTOR")
    assert link.get("RELATIVE_MEDIA_URL") == "./a %231.mp4"


def test_a_character_that_xml_cannot_hold_is_refused(tmp_path):
    with pytest.raises(KinesicError, match="XML cannot hold"):
        write_eaf(tmp_path / "a.eaf", {"gestures": [Segment(0, 1, "a\x01")]}, None)

"""Video files as labs have them, through the commands that read them."""

import hashlib
import re
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

import kinesic
from kinesic.data import fingerprints
from kinesic.data.formats.writers import write_labels
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.types import Segment, Stream
from kinesic.data.video.reader import open_video
from tests.videos import PLAIN, numbered, numbers_in, write_video


def test_a_folder_gives_every_video_and_names_what_it_leaves_out(tmp_path, caplog):
    mod = write_video(tmp_path / "a.vob", numbered(5), codec="mpeg2video").rename(tmp_path / "a.MOD")
    for name in ("b.H264", "c.MTS", "d.Tod", "e.3G2", "f.mjpg", "g.mp4", "g.h264", "h.xyz", "a.MOI", "g.eaf"):
        (tmp_path / name).write_bytes(mod.read_bytes())
    ids = [each.id for each in read_manifest(tmp_path).recordings]
    assert ids == ["a.MOD", "b.H264", "c.MTS", "d.Tod", "e.3G2", "f.mjpg", "g.mp4"]
    assert "left out h.xyz, of no known kind" in caplog.text
    for name in ("a.MOD", "h.xyz"):
        (recording,) = read_manifest(tmp_path / name).recordings
        assert len(list(open_video(recording.first_stream))) == 5


def test_rows_that_the_first_release_misread_are_extracted_again(tmp_path, monkeypatch):
    write_video(tmp_path / "clips/plain.mp4", numbered(4))
    write_video(tmp_path / "clips/mirrored.mp4", numbered(4), mirror=True)
    write_video(tmp_path / "clips/pi.h264", numbered(60))
    monkeypatch.setattr(fingerprints, "_process_digests", {})
    with monkeypatch.context() as then:
        then.setattr(fingerprints, "misread_by_first_release", lambda _: False)
        then.setattr(fingerprints, "SETTLING_NS", 10**18)
        kinesic.extract(tmp_path / "clips", tmp_path / "out", config=PLAIN)
    result = kinesic.extract(tmp_path / "clips", tmp_path / "out", config=PLAIN)
    assert (result.extracted, result.unchanged) == (2, 1)
    with kinesic.open_store(result.stores["video"]) as store:
        assert numbers_in(store["mirrored.mp4"]) == [0, 128, 64, 192]
        assert store.extent("pi.h264").end == pytest.approx(2)
        content = (tmp_path / "clips/plain.mp4").read_bytes()
        digest = hashlib.sha256(len(content).to_bytes(8) + content).hexdigest()
        assert store.content("plain.mp4") == digest[:32]


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "tif", "pgm"])
def test_a_huge_still_is_refused_before_it_is_decoded(tmp_path, monkeypatch, suffix):
    Image.new("L", (123, 121)).save(path := tmp_path / f"a.{suffix}")
    data = path.read_bytes()
    small, huge = {
        "png": (struct.pack(">II", 123, 121), struct.pack(">II", 30_000, 20_000)),
        "jpg": (struct.pack(">HH", 121, 123), struct.pack(">HH", 20_000, 30_000)),
        "bmp": (struct.pack("<II", 123, 121), struct.pack("<II", 30_000, 20_000)),
        "tif": (struct.pack("<IHHII", 123, 257, 4, 1, 121), struct.pack("<IHHII", 30_000, 257, 4, 1, 20_000)),
        "pgm": (b"123 121", b"30000 20000"),
    }[suffix]
    data = data.replace(small, huge, 1)
    path.write_bytes(data[:29] + zlib.crc32(data[12:29]).to_bytes(4) + data[33:] if suffix == "png" else data)
    monkeypatch.setattr(cv2, "imdecode", None)
    with pytest.raises(kinesic.KinesicError, match=f"a.{suffix} is past the limit of 8192 × 8192"):
        kinesic.preview(path, tmp_path / "out.png", config=PLAIN)


def test_a_stack_of_pictures_is_not_taken_for_one_in_silence(tmp_path):
    first, *rest = map(Image.fromarray, numbered(3))
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest)
    assert len(list(reader := open_video(Stream(tmp_path / "a.tif")))) == 1
    assert "only the first" in reader.remarks[0]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_picture_that_starts_after_the_sound_shifts_no_label(tmp_path, name):
    video = write_video(tmp_path / name, numbered(30), times=1 + np.arange(30) / 30, sound=("aac", 0, 2, 0))
    for suffix in ("eaf", "srt"):
        write_labels(tmp_path / f"a.{suffix}", {"a": [Segment(0.2, 0.8, "wave")]}, {"a": Stream(video)})
    assert re.findall(r'TIME_VALUE="(\d+)"', (tmp_path / "a.eaf").read_text()) == ["1200", "1800"]
    assert "00:00:01,200 --> 00:00:01,800" in (tmp_path / "a.srt").read_text()
    kinesic.import_("elan", tmp_path / "a.eaf", tmp_path / "m.csv")
    assert read_manifest(tmp_path / "m.csv").recordings[0].segments == (Segment(0.2, 0.8, "wave"),)

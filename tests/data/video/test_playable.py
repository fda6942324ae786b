from fractions import Fraction

import av
import numpy as np
import pytest

from kinesic import KinesicError
from kinesic.data.types import Stream
from kinesic.data.video.playable import frame_times, plays_in_browsers, write_playable
from kinesic.data.video.reader import open_video
from tests.videos import beep_in, number_in, numbered, write_frames, write_video

UNEVEN = np.r_[np.arange(20) / 30, 1 + np.arange(10) / 10]
NO_B_FRAMES = {"x264-params": "bframes=0"}
# How a file is written, and whether it plays, can be copied into an MP4 or must be encoded again.
KINDS = {
    "plain.mp4": ({"sound": ("aac", 0, 1, 0.5)}, "plays"),
    "uneven.MP4": ({"times": UNEVEN}, "plays"),
    "turned.mp4": ({"rotation": 180}, "plays"),
    "late.mp4": ({"times": 1 + UNEVEN, "sound": ("aac", 0, 3, 1.5)}, "copied"),
    "fragments.mp4": ({"options": {"movflags": "frag_keyframe+empty_moov"}}, "copied"),
    "dolby.mp4": ({"sound": ("ac3", 0.3, 1, 0.5)}, "copied"),
    "phone.mov": ({"rotation": 180, "sound": ("pcm_s16le", 0, 1, 0.5)}, "copied"),
    "uneven.mkv": ({"times": UNEVEN, "sound": ("libopus", 0, 2, 0.5)}, "copied"),
    "camcorder.m2ts": ({"times": 7 + UNEVEN, "sound": ("ac3", 6.5, 9, 7.5)}, "copied"),
    "pi.h264": ({"tuning": NO_B_FRAMES}, "copied"),
    "simple.avi": ({"tuning": NO_B_FRAMES}, "copied"),
    "reordered.avi": ({}, "encoded"),
    "cut.mp4": ({"times": UNEVEN - 0.2, "sound": ("aac", -0.2, 2, 0.5)}, "encoded"),
    "mirrored.mp4": ({"mirror": True}, "encoded"),
    "wide.mp4": ({"aspect": Fraction(3, 2)}, "encoded"),
    "deep.mp4": ({"pixels": "yuv420p10le"}, "encoded"),
    "fast.mp4": ({"codec": "mpeg4", "rate": 50_000}, "encoded"),
    "slow.mkv": ({"codec": "ffv1", "rate": Fraction(1, 60)}, "encoded"),
    "uneven.webm": ({"codec": "libvpx-vp9", "times": UNEVEN, "sound": ("libopus", 0.2, 1, 0.5)}, "encoded"),
}


def seen(stream):
    """Return each frame's time, and its number and shape."""
    frames = [(seconds, load()) for _, seconds, load in open_video(stream, threads=1)]
    return [each for each, _ in frames], [(number_in(each), each.shape) for _, each in frames]


@pytest.mark.parametrize("name", KINDS)
def test_the_copy_plays_with_every_frame_and_the_sound_at_their_times(tmp_path, name):
    options, way = KINDS[name]
    source, target, shares = (
        Stream(write_video(tmp_path / name, numbered(30), **options)),
        tmp_path / "b.mp4",
        [],
    )
    assert plays_in_browsers(source) == (way == "plays")
    write_playable(Stream(source.path, start=0.2, end=0.4), target, shares.append)
    times, pictures = seen(source)
    assert plays_in_browsers(Stream(target))
    assert frame_times(target) == pytest.approx(times, abs=1e-5)
    assert seen(Stream(target))[1] == pictures
    assert (shares, shares[-1]) == (sorted(shares), 1)
    content = target.read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")
    assert (b"crf=12" in content) == (way != "encoded")
    if "sound" in options:
        assert beep_in(target) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_a_stated_rate_retimes_the_pictures_and_the_sound(tmp_path, codec):
    path = write_video(tmp_path / "a.mp4", numbered(30), codec=codec, sound=("aac", 0, 1, 0.5))
    assert [plays_in_browsers(Stream(path, rate)) for rate in (30, 20)] == [codec == "libx264", False]
    write_playable(Stream(path, 20), target := tmp_path / "b.mp4")
    assert frame_times(target) == pytest.approx(np.arange(30) / 20)
    assert beep_in(target) == pytest.approx(0.75, abs=0.01)


def test_pictures_become_a_small_video_with_frequent_keyframes(tmp_path):
    folder = write_frames(tmp_path / "a", [np.full((801, 401), 1000, np.uint16)] * 6)
    write_frames(folder, [np.zeros((1501, 751), np.uint16)])
    write_playable(Stream(folder, 4), target := tmp_path / "b.mp4")
    with av.open(str(target)) as file:
        frames = [(each.width, each.height, each.key_frame) for each in file.decode()]
        assert (frames, file.duration) == ([(640, 1280, True), (640, 1280, False)] * 3, 1_500_000)
    write_playable(Stream(folder / "2.png"), target)
    assert (frame_times(target).tolist(), plays_in_browsers(Stream(target))) == ([0], True)


def test_a_bad_source_leaves_no_file(tmp_path):
    (write_frames(tmp_path / "a", numbered(3)) / "3.png").write_bytes(b"")
    with pytest.raises(KinesicError, match=r"3\.png is not a whole picture"):
        write_playable(Stream(tmp_path / "a"), tmp_path / "b.mp4")
    assert [each.name for each in tmp_path.iterdir()] == ["a"]
    assert not plays_in_browsers(Stream(tmp_path / "b.mp4"))
    path = write_video(tmp_path / "c.mp4", numbered(90), options={"movflags": "faststart"})
    path.write_bytes(path.read_bytes()[:-500])
    assert not plays_in_browsers(Stream(path))
    with pytest.raises(KinesicError, match="cut short"):
        write_playable(Stream(path), tmp_path / "b.mp4")


def test_the_sound_of_joined_recordings_runs_on(tmp_path):
    clips = (
        write_video(
            tmp_path / "a.ts",
            numbered(60),
            times=start + np.arange(60) / 30,
            sound=("mp2", start, start + 2, 3.5),
        ).read_bytes()
        for start in (20, 3)
    )
    (path := tmp_path / "joined.ts").write_bytes(b"".join(clips))
    write_playable(Stream(path), target := tmp_path / "b.mp4")
    assert frame_times(target) == pytest.approx(np.arange(120) / 30, abs=1e-3)
    assert beep_in(target) == pytest.approx(2.5, abs=0.04)

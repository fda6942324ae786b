from fractions import Fraction

import av
import numpy as np
import pytest

from kinesic.data.types import Segment, Stream
from kinesic.data.video.reader import open_video
from kinesic.data.video.writer import CODECS
from kinesic.evaluate.video import overlay
from tests.videos import beep_in, number_in, numbered, write_video


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(overlay, "MIN_SIDE", 96)


def labelled(stream, path, segments=()):
    """Write the labelled video, and return its times, its pictures and its length."""
    overlay.write_video(path, stream, segments, "ab")
    reader = open_video(Stream(path))
    times, pictures = zip(*((seconds, load()) for _, seconds, load in reader), strict=True)
    return list(times), pictures, reader.extent.end


@pytest.mark.parametrize("suffix", CODECS)
@pytest.mark.parametrize("rate", [Fraction(1, 30), Fraction(30_000, 1001), Fraction(196_263, 1000), 5000])
def test_every_frame_is_kept_at_any_rate(tmp_path, rate, suffix):
    source = write_video(tmp_path / "in.mp4", numbered(12), rate=rate, options={"use_editlist": "0"})
    times, pictures, _ = labelled(Stream(source), tmp_path / f"out{suffix}")
    if suffix not in (".mp4", ".mov") and rate > 1000:  # They cannot hold all, and keep to the time.
        assert [number_in(each[:96]) for each in pictures] == [0, 3, 8]
        return
    assert [number_in(each[:96]) for each in pictures] == list(range(12))
    slack = 1e-3 if suffix in (".mkv", ".webm") else 1e-5
    assert times == pytest.approx(np.arange(12) / float(rate), abs=slack)


def test_a_video_with_an_offset_keeps_its_sound(tmp_path):
    source = write_video(tmp_path / "in.mov", numbered(20), rate=20, sound=("aac", 0, 1, 0.5))
    labelled(Stream(source, start=0.25, offset=0.25), path := tmp_path / "out.mp4")
    assert beep_in(path) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("suffix", CODECS)
def test_a_part_keeps_its_uneven_times_and_its_sound(tmp_path, suffix):
    ticks = np.r_[0:20, 20:40:4] / 20
    source = write_video(
        tmp_path / "in.mov", numbered(25), rate=20, times=1 + ticks, sound=("aac", 0, 4, 2.25)
    )
    times, _, _ = labelled(Stream(source, start=0.5, end=1.7), path := tmp_path / f"out{suffix}")
    assert beep_in(path) == pytest.approx(0.75, abs=0.01)
    if suffix != ".avi":  # It has no timestamps.
        assert times == pytest.approx(ticks[10:24] - 0.5, abs=1e-3)
    with av.open(str(path)) as file:
        assert file.duration / 1e6 == pytest.approx(1.3, abs=0.05)


def test_it_is_h264_in_the_displayed_shape_and_a_held_frame_shifts_no_caption(tmp_path):
    options = {"pixels": "yuv444p", "aspect": Fraction(2), "rotation": 90, "times": [0, 0.1, 0.2, 60]}
    source = write_video(tmp_path / "in.mp4", numbered(4, size=(63, 111)), **options)
    segments = [Segment(0, 0.1, "a", 1), Segment(0.1, 0.2, "b", 1)]
    _, pictures, _ = labelled(Stream(source), path := tmp_path / "out.MP4", segments)
    colours = overlay.Overlay("ab", (1, 1))._colours
    swatches = [each[126 + 16, 12] for each in pictures[:3]]
    np.testing.assert_allclose(swatches[:2], [colours["a"], colours["b"]], atol=25)
    np.testing.assert_allclose(swatches[2], overlay.PAPER, atol=12)
    with av.open(str(path)) as file:
        codec = file.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 112, 126 + 64)


def test_an_offset_moves_the_sound_with_the_pictures(tmp_path):
    source = write_video(tmp_path / "in.mp4", numbered(30), sound=("aac", 0, 1, 0.5))
    labelled(Stream(source, offset=-0.2), path := tmp_path / "out.mp4")
    assert beep_in(path) == pytest.approx(0.3, abs=0.01)

import itertools
import os
import struct
import sys
from fractions import Fraction
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from kinesic import KinesicError
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.timeline import Timeline
from kinesic.data.types import Stream
from kinesic.data.video import container, nvdec
from kinesic.data.video import file as video_file
from kinesic.data.video.damage import flaw_in
from kinesic.data.video.pictures import in_colour
from kinesic.data.video.probe import misread_by_first_release, picture_delay
from kinesic.data.video.reader import open_video
from tests.videos import QUIET, number_in, numbered, textured, write_frames, write_sound, write_video

KINDS = {
    "h264.mp4": {},
    "h264.avi": {},
    "h264.ts": {},
    "h264.m2ts": {},
    "odd.mov": {"pixels": "yuv444p"},
    "grey.mkv": {"codec": "ffv1", "pixels": "gray"},
    "grey10.mkv": {"codec": "ffv1", "pixels": "gray10le"},
    "hevc.mp4": {"codec": "libx265"},
    "hevc10.mp4": {"codec": "libx265", "pixels": "yuv420p10le"},
    "vp9.webm": {"codec": "libvpx-vp9"},
    "av1.mp4": {"codec": "libsvtav1"},
    "mjpeg.avi": {"codec": "mjpeg"},
    "fragments.mp4": {"options": {"movflags": "frag_keyframe+empty_moov"}},
    "live.webm": {"codec": "libvpx-vp9", "options": {"live": "1"}},
}
FRONT_INDEX = {"options": {"movflags": "faststart"}}


def read(path, **part):
    """Return the indices, times and drawn numbers of the frames, and the reader."""
    pictures = open_video(Stream(path, **part), threads=1)
    frames = [(index, seconds, number_in(load())) for index, seconds, load in pictures]
    return *map(list, zip(*frames, strict=True)), pictures


def noisy(path, **options):
    """Write 90 frames that take about the same number of bytes each, and return those bytes."""
    frames = (next(textured(1, size=(64, 64), seed=seed)) for seed in range(90))
    return bytearray(write_video(path, frames, **options).read_bytes())


def punch(path, data):
    data[len(data) * 4 // 10 : len(data) * 5 // 10] = bytes(len(data) * 5 // 10 - len(data) * 4 // 10)
    path.write_bytes(data)


@pytest.mark.parametrize("name", KINDS)
def test_every_frame_comes_in_order_with_its_time(tmp_path, name):
    size = (65, 47) if "odd" in name else (64, 64)
    path = write_video(tmp_path / name, numbered(30, size=size), **KINDS[name])
    indices, times, numbers, pictures = read(path)
    assert indices == numbers == list(range(30))
    assert times == pytest.approx(np.arange(30) / 30, abs=1e-3)
    assert pictures.extent.end == pytest.approx(1, abs=2e-3)
    assert not pictures.remarks
    assert flaw_in(path) is None


@pytest.mark.parametrize("ticks", [2, 24])
@pytest.mark.parametrize(("codec", "tuning"), [("libx264", {}), ("mpeg4", {"bf": "2"})])
def test_an_avi_whose_clock_is_faster_than_its_frames_keeps_its_end(tmp_path, codec, tuning, ticks):
    """`ffmpeg -c copy` writes such files, and their last B-frames have no timestamps."""
    source = write_video(tmp_path / "a.ts", numbered(60), codec=codec, tuning=tuning, rate=25)
    with av.open(str(source)) as old, av.open(str(path := tmp_path / "a.avi"), "w") as new:
        track = new.add_stream_from_template(old.streams.video[0])
        track.time_base = Fraction(1, 25 * ticks)
        for packet in filter(lambda each: each.size, old.demux()):
            packet.stream = track
            new.mux(packet)
    _, times, numbers, pictures = read(path)
    assert (numbers, times, pictures.remarks) == (list(range(60)), pytest.approx(np.arange(60) / 25), [])
    for extent in (pictures.extent, pictures.declared()):
        assert (extent.end, extent.rate) == pytest.approx((2.4, 25))
    assert read(path, start=2.28)[2] == [57, 58, 59]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_times_are_exact_at_a_variable_rate_and_count_from_the_first_frame(tmp_path, suffix):
    wanted = np.r_[np.arange(20) / 30, 1 + np.arange(10) / 10]
    _, times, numbers, pictures = read(write_video(tmp_path / f"a.{suffix}", numbered(30), times=7 + wanted))
    assert times == pytest.approx(wanted, abs=1e-3)
    assert numbers == list(range(30))
    assert pictures.extent.end == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("name", ["a.mov", "a.mkv"])
def test_all_eight_display_matrices_are_shown_as_ffmpeg_shows_them(tmp_path, name, mirror, degrees):
    stored = next(textured(1, size=(64, 32)))
    lossless = {"codec": "png", "pixels": "rgb24"} if name == "a.mov" else {"codec": "ffv1"}
    path = write_video(tmp_path / name, [stored], rotation=degrees, mirror=mirror, **lossless)
    ((_, _, load),) = open_video(Stream(path))
    assert np.array_equal(load(), np.rot90(stored, degrees // 90)[:, :: -1 if mirror else 1])
    assert misread_by_first_release(path) == mirror


@pytest.mark.parametrize(
    ("aspect", "rotation", "shape"),
    [((4, 3), 0, (48, 96)), ((8, 9), 0, (54, 72)), ((4, 3), 90, (96, 48)), ((201, 200), 0, (48, 72))],
)
def test_pixels_are_made_square(tmp_path, aspect, rotation, shape):
    options = {"aspect": Fraction(*aspect), "rotation": rotation}
    ((_, _, load),) = open_video(
        Stream(write_video(tmp_path / "a.mp4", numbered(1, size=(72, 48)), **options))
    )
    assert load().shape[:2] == shape


def test_a_cover_picture_is_not_the_video(tmp_path):
    with av.open(str(path := tmp_path / "a.mp4"), "w") as file:
        cover = file.add_stream("png", width=8, height=8, pix_fmt="rgb24")
        cover.disposition = av.stream.Disposition.attached_pic.value
        sound = file.add_stream("aac", rate=8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        silence.rate = 8000
        file.mux([*cover.encode(av.VideoFrame(8, 8, "rgb24")), *cover.encode(), *sound.encode(silence)])
    with av.open(str(path)) as file:
        assert len(file.streams.video) == 1
    with pytest.raises(KinesicError, match="no video track"):
        read(path)


def test_a_long_still_stretch_with_sound_is_no_damage(tmp_path):
    with av.open(str(path := tmp_path / "a.mp4"), "w") as file:
        video = file.add_stream("libx264", rate=5, width=64, height=64, options={"bf": "0"})
        sound = file.add_stream("aac", rate=48_000, layout="mono")
        for tick, picture in zip([*range(5), *range(505, 510)], numbered(10), strict=True):
            (frame := av.VideoFrame.from_ndarray(picture, "bgr24")).pts = tick
            file.mux(video.encode(frame))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 102 * 48_000), np.float32), "fltp", "mono")
        silence.sample_rate = 48_000
        file.mux([*video.encode(), *sound.encode(silence), *sound.encode()])
    *_, numbers, pictures = read(path)
    assert (numbers, pictures.extent.end) == (list(range(10)), pytest.approx(102))


@pytest.mark.parametrize("name", ["a.mkv", "a.ts", "a.mov"])
def test_a_still_stretch_and_a_longer_sound_draw_no_remark(tmp_path, name):
    wanted = np.r_[0:5, 75:80] / 5
    path = write_video(tmp_path / name, numbered(10), rate=5, times=1.2 + wanted, sound=("mp2", 0.2, 20, 0))
    _, times, numbers, pictures = read(path)
    assert (numbers, times, pictures.remarks) == (list(range(10)), pytest.approx(wanted), [])
    assert picture_delay(path) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.h264", "libx264"), ("a.265", "libx265"), ("a.m2v", "mpeg2video")]
)
def test_a_raw_stream_has_the_rate_that_its_codec_states(tmp_path, name, codec):
    _, times, numbers, pictures = read(write_video(tmp_path / name, numbered(20), codec=codec, rate=50))
    assert (numbers, times, pictures.remarks) == (list(range(20)), pytest.approx(np.arange(20) / 50), [])
    assert misread_by_first_release(tmp_path / name)


@pytest.mark.parametrize("name", ["a.hevc", "a.mjpeg"])
def test_a_raw_stream_that_states_no_rate_is_like_a_folder_of_frames(tmp_path, name):
    silent = {"codec": "libx265", "tuning": {"x265-params": "log-level=none:pools=none:vui-timing-info=0"}}
    path = write_video(tmp_path / name, numbered(20), **silent if "hevc" in name else {"codec": "mjpeg"})
    _, times, _, pictures = read(path)
    assert times == pytest.approx(np.arange(20) / 30)
    assert "states no frame rate" in pictures.remarks[0]
    _, times, numbers, pictures = read(path, rate=10, start=1)
    assert (numbers, times[0], pictures.remarks) == (list(range(10, 20)), pytest.approx(1), [])
    (tmp_path / "m.csv").write_text(f"video,end\n{name},1\n")
    with pytest.raises(KinesicError, match=r"carries no times.*video_rate"):
        read_manifest(tmp_path / "m.csv")


@pytest.mark.parametrize("starts", [(10, 0), (200, 0), (0, 9000), (2**33 / 90_000 - 2, 2**33 / 90_000)])
def test_times_run_on_where_a_camcorders_clock_restarts_or_wraps(tmp_path, starts):
    times = np.r_[0:20, 20:30:2] / 10
    halves = [(starts[0] + times[:20], 0), (starts[1] + times[20:] - 2, 20)]
    clips = (
        write_video(tmp_path / "a.ts", numbered(len(own), first=first), rate=10, times=1 + own).read_bytes()
        for own, first in halves
    )
    (path := tmp_path / "joined.MTS").write_bytes(b"".join(clips))
    _, seen, numbers, _ = read(path)
    assert (numbers, seen) == (list(range(25)), pytest.approx(times, abs=0.04))
    assert read(path, start=2.3)[2] == [22, 23, 24]


@pytest.mark.parametrize(
    ("name", "codec", "size", "pixels"),
    [
        ("a.vob", "mpeg2video", (64, 64), None),
        ("a.mxf", "mpeg2video", (64, 64), None),
        ("a.dv", "dvvideo", (720, 576), "yuv420p"),
        ("a.m2ts", "libx264", (64, 64), None),
    ],
)
def test_interlaced_camcorder_files_are_read_whole_and_in_part(tmp_path, name, codec, size, pixels):
    options = {"codec": codec, "pixels": pixels, "rate": 25, "tuning": {"flags": "+ildct+ilme", "bf": "2"}}
    path = write_video(tmp_path / name, numbered(30, size=size), **options)
    _, times, numbers, pictures = read(path)
    assert (numbers, times) == (list(range(30)), pytest.approx(np.arange(30) / 25))
    assert (pictures.interlaced, pictures.remarks) == (True, [])
    indices, _, numbers, pictures = read(path, start=1.08)
    assert (indices, numbers, pictures.remarks) == ([27, 28, 29], [27, 28, 29], [])


def test_the_cpu_decodes_and_says_so_where_nvdec_does_not_start(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered(60, size=(1280, 720)))
    pictures = open_video(Stream(path), gpu=99)
    assert [number_in(load()) for _, _, load in pictures] == list(range(60))
    assert pictures.decoder_note.startswith("NVDEC failed")
    assert not pictures.remarks


def test_the_cpu_goes_on_where_nvdec_breaks_off(tmp_path, monkeypatch):
    class Failing(video_file.VideoFile):
        def _open(self):
            gpu, self._gpu = self._gpu, None
            super()._open()
            self._gpu, decode, calls = gpu, self.codec.decode, itertools.count()

            def failing(packet):
                if gpu is not None and next(calls) > 40:
                    raise av.error.ExternalError(1, "out of memory")
                return decode(packet)

            self.codec = SimpleNamespace(decode=failing, width=1280, height=720)

    monkeypatch.setattr(nvdec, "VideoFile", Failing)
    monkeypatch.setattr(nvdec, "_checked", {})
    pictures = open_video(Stream(write_video(tmp_path / "a.mp4", numbered(60, size=(1280, 720)))), gpu=0)
    assert [(index, number_in(load())) for index, _, load in pictures] == [(n, n) for n in range(60)]
    assert "out of memory" in pictures.decoder_note


@pytest.mark.skipif(int(cv2.__version__[0]) < 5, reason="older releases of OpenCV map no colours")
@pytest.mark.parametrize(
    ("primaries", "transfer", "matrix"),
    [(1, 1, 1), (9, 18, 9), (9, 16, 9), (9, 14, 9), (12, 13, 1), (22, 1, 1)],
)
def test_hdr_and_wide_gamuts_give_the_pictures_of_the_first_release(tmp_path, primaries, transfer, matrix):
    with av.open(str(path := tmp_path / "a.mp4"), "w") as file:
        stream = file.add_stream("libx264", rate=30, width=96, height=64, pix_fmt="yuv420p10le")
        codec = stream.codec_context
        codec.color_primaries, codec.color_trc, codec.colorspace = primaries, transfer, matrix
        file.mux([*stream.encode(av.VideoFrame.from_ndarray(next(textured(1)), "bgr24")), *stream.encode()])
    ((_, _, load),) = open_video(Stream(path))
    assert cv2.absdiff(load(), cv2.VideoCapture(str(path)).read()[1]).max() <= 1


def test_a_file_that_stops_reading_halfway_is_damaged(tmp_path):
    punch(path := tmp_path / "a.y4m", noisy(path, codec="rawvideo"))
    with pytest.raises(KinesicError, match=r"damaged: reading stopped after 3\d frames"):
        read(path)


@pytest.mark.parametrize("rate", ["constant", "variable", "dropped"])
@pytest.mark.parametrize("name", ["h264.mp4", "h264.ts", "vp9.webm", "mjpeg.avi", "h264.avi"])
def test_a_part_is_the_same_frames_as_that_stretch_of_the_whole(tmp_path, name, rate):
    ticks = {"constant": np.arange(80), "variable": np.r_[0:20:2, 20:80], "dropped": np.r_[0:10, 11:80]}[rate]
    path = write_video(tmp_path / name, numbered(len(ticks)), rate=10, times=ticks / 10, **KINDS[name])
    _, times, numbers, _ = read(path)
    inside = [place for place, seconds in enumerate(times) if 5.999 <= seconds < 6.999]
    indices, part_times, part_numbers, pictures = read(path, start=6.0, end=7.0)
    assert part_numbers == [numbers[place] for place in inside]
    assert part_times == pytest.approx([times[place] for place in inside])
    assert (pictures.extent.start, pictures.extent.end) == pytest.approx((6, 7))
    assert indices == inside


@pytest.mark.parametrize("name", ["h264.mp4", "vp9.webm", "mjpeg.avi"])
def test_a_late_part_is_reached_by_seeking(tmp_path, name):
    path = write_video(tmp_path / name, numbered(120), rate=10, **KINDS[name])
    assert [index for index, *_ in open_video(Stream(path, start=10.0))._frames()] == list(range(100, 120))


def test_a_part_of_an_avi_with_open_groups_is_exact(tmp_path, monkeypatch):
    monkeypatch.setitem(QUIET, "mpeg4", {"bf": "2", "g": "12"})
    path = write_video(tmp_path / "a.avi", textured(90), codec="mpeg4", rate=10)
    whole = [(index, seconds, load().tobytes()) for index, seconds, load in open_video(Stream(path))]
    for first in range(20, 50):
        part = open_video(Stream(path, start=first / 10, end=first / 10 + 0.3))
        assert [(index, seconds, load().tobytes()) for index, seconds, load in part] == whole[
            first : first + 3
        ]


def test_a_part_past_the_end_says_where_the_end_is(tmp_path):
    with pytest.raises(KinesicError, match=r"no frame from 9 s on, and ends at 1\.00 s"):
        read(write_video(tmp_path / "a.mp4", numbered(30)), start=9.0)


@pytest.mark.parametrize("damage", ["cut", "hole"])
@pytest.mark.parametrize("name", ["h264.mp4", "h264.mkv", "vp9.webm", "mjpeg.avi", "h264.avi"])
def test_damage_is_an_error(tmp_path, name, damage):
    path = tmp_path / name
    data = noisy(path, **KINDS.get(name, {}), **FRONT_INDEX if name == "h264.mp4" else {})
    path.write_bytes(data[: len(data) // 2]) if damage == "cut" else punch(path, data)
    with pytest.raises(KinesicError, match=r"damaged|cut short"):
        read(path)


def test_a_hole_does_not_shift_a_part_of_an_avi(tmp_path):
    punch(path := tmp_path / "a.avi", noisy(path, codec="mjpeg"))
    with pytest.raises(KinesicError, match="damaged"):
        read(path, start=1.0, end=2.2)
    assert read(path, end=0.5)[0] == list(range(15))


def test_a_damaged_transport_stream_keeps_its_times_and_says_so(tmp_path):
    punch(path := tmp_path / "a.ts", noisy(path))
    *_, pictures = read(path)
    assert pictures.extent.end == pytest.approx(3, abs=0.01)
    assert "damaged" in pictures.remarks[0]


def test_an_mp4_cut_off_its_keyframe_has_the_length_of_what_is_shown(tmp_path):
    whole = write_video(tmp_path / "whole.mp4", numbered(60))
    with av.open(str(whole)) as source, av.open(str(tmp_path / "cut.mp4"), "w") as cut:
        stream = cut.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.dts is not None:
                shift = round(0.5 / packet.time_base)
                packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, stream
                cut.mux(packet)
    _, times, numbers, pictures = read(tmp_path / "cut.mp4")
    assert (numbers, times[0]) == (list(range(15, 60)), 0)
    assert not pictures.remarks


def test_a_header_that_counts_too_many_leaves_no_filler(tmp_path):
    path = write_video(tmp_path / "a.avi", numbered(20), codec="mjpeg")
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(b"strh") + 40, 50)
    path.write_bytes(data)
    *_, numbers, pictures = read(path)
    assert numbers == list(range(20))
    assert "header says 50" in pictures.remarks[0]


def test_files_that_are_no_videos_are_named_with_a_reason(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("not a video")
    write_sound(tmp_path / "sound.mp4")
    for name, reason in {"empty": "is empty", "text": "no video track", "sound": "no video track"}.items():
        with pytest.raises(KinesicError, match=f"{name}.mp4: .*{reason}"):
            Timeline.of_source(Stream(tmp_path / f"{name}.mp4"))


@pytest.mark.parametrize(
    ("name", "tail"),
    [("live.webm", b"\xa3"), ("vp9.webm", bytes(999)), ("h264.mp4", bytes(999)), ("mjpeg.avi", bytes(999))],
    ids=range(4),
)
def test_what_a_recorder_leaves_after_the_last_frame_is_no_damage(tmp_path, name, tail):
    path = write_video(tmp_path / name, numbered(9), **KINDS[name])
    path.write_bytes(path.read_bytes() + tail)
    assert flaw_in(path) is None


def test_a_seek_of_over_an_hour_is_no_restart_of_the_clock(tmp_path):
    path = write_video(tmp_path / "a.ts", numbered(60), rate=1, times=np.arange(60) * 100)
    assert read(path, start=5800)[1:3] == ([5800, 5900], [58, 59])


def test_an_mp4_that_lost_its_index_is_cut_short(tmp_path):
    data = noisy(path := tmp_path / "a.mp4")
    path.write_bytes(data[: len(data) // 2])
    with pytest.raises(KinesicError, match="the file is cut short"):
        read(path)


def test_a_name_and_tags_that_are_not_utf_8_are_read(tmp_path):
    data = write_video(tmp_path / "a.avi", numbered(2)).read_bytes()
    (path := tmp_path / os.fsdecode(b"\xd6l.avi")).write_bytes(data.replace(b"Lavf", b"L\xe4vf"))
    assert read(path)[2] == [0, 1]


def test_frames_past_the_size_limit_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(container, "MAX_PIXELS", 1000)
    for path in (write_video(tmp_path / "a.mp4", numbered(1)), write_frames(tmp_path / "b", numbered(1))):
        with pytest.raises(KinesicError, match="64 × 64, past the limit"):
            read(path)


def test_depth_keeps_its_16_bits(tmp_path):
    depth = np.arange(48 * 64, dtype=np.uint16).reshape(48, 64) * 20
    movie = write_video(tmp_path / "a.mkv", [depth] * 2, codec="ffv1", pixels="gray16le")
    for path in (movie, write_frames(tmp_path / "b", [depth] * 2)):
        assert [np.array_equal(load(), depth) for _, _, load in open_video(Stream(path))] == [True, True]
    assert len(np.unique(in_colour(np.arange(1000, 1200, 10, np.uint16)[None])[0], axis=0)) == 20
    assert in_colour(np.uint16([[0, 500, 1500, 9000]]), (500, 1500))[0, :, 0].tolist() == [0, 0, 255, 255]


def test_frames_are_in_natural_order_without_strays(tmp_path):
    folder = write_frames(tmp_path / "a", numbered(12), name="frame{}.jpg")
    for stray in ("Thumbs.db", "._frame1.jpg", "cover.jpg", "frame3 (copy).jpg", "notes.txt"):
        (folder / stray).write_bytes((folder / "frame9.jpg").read_bytes())
    _, times, numbers, _ = read(folder, rate=4.0)
    assert numbers == list(range(12))
    assert times == pytest.approx(np.arange(12) / 4)


def test_a_missing_frame_shifts_no_other(tmp_path):
    folder = write_frames(tmp_path / "a", numbered(12))
    (folder / "5.png").unlink()
    indices, _, numbers, pictures = read(folder, rate=10.0)
    assert indices == numbers == [0, 1, 2, 3, *range(5, 12)]
    assert "lacks 1" in pictures.remarks[0]
    assert (pictures.declared().end, pictures.extent.end) == pytest.approx((1.2, 1.2))
    assert number_in(next(open_video(Stream(folder, 10)).pictures_at([0.85]))) == 8


@pytest.mark.parametrize(
    "stamps", [(0, 33, 67, 100, 133), (5, 10, 15, 20, 25), (1258, 1259, 1300, 1301, 1302)]
)
def test_numbers_that_are_no_frame_counts_leave_no_gaps(tmp_path, stamps):
    for stamp, picture in zip(stamps, numbered(5), strict=True):
        write_frames(tmp_path, [picture], name=f"{stamp}.png")
    assert read(tmp_path)[0] == list(range(5))


def test_two_series_in_one_folder_are_refused(tmp_path):
    for name in ("colour{}.png", "depth{}.png"):
        write_frames(tmp_path, numbered(3), name=name)
    with pytest.raises(KinesicError, match="mixes the series colour#, depth#"):
        read(tmp_path)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_cut_picture_is_named(tmp_path, suffix):
    path = write_frames(tmp_path, textured(3), name=f"{{}}.{suffix}") / f"2.{suffix}"
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(KinesicError, match=f"2.{suffix} is not a whole picture"):
        read(tmp_path)


def test_thumbnails_are_near_their_times(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered(200), rate=10)
    assert [number_in(each) for each in open_video(Stream(path)).pictures_at([0, 3, 18, 5])] == pytest.approx(
        [0, 30, 180, 50], abs=1
    )


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's scheduler")
def test_writing_av1_leaves_the_tests_priority_alone(tmp_path):
    write_video(tmp_path / "a.mp4", numbered(3), codec="libsvtav1")
    assert os.sched_getscheduler(0) not in (os.SCHED_FIFO, os.SCHED_RR)


def trim(path, start, end):
    """Show only part of an MP4 by its edit list, as a phone's editor does. The other frames stay in it."""
    data = bytearray(path.read_bytes())
    movie_ticks, track_ticks = (
        struct.unpack_from(">I", data, data.rindex(box) + 16)[0] for box in (b"mvhd", b"mdhd")
    )
    entry = data.rindex(b"elst") + 12
    first = struct.unpack_from(">I", data, entry + 4)[0] + round(start * track_ticks)
    struct.pack_into(">II", data, entry, round((end - start) * movie_ticks), first)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(("start", "end"), [(0.5, 2), (0, 1), (0.5, 1.5)])
def test_a_trimmed_video_declares_only_the_frames_that_it_shows(tmp_path, start, end):
    stream = Stream(trim(write_video(tmp_path / "a.mp4", numbered(60)), start, end))
    video = open_video(stream)
    assert [number_in(load()) for _, _, load in video] == list(range(round(30 * start), round(30 * end)))
    declared = video.declared()
    assert (declared.end, declared.rate) == pytest.approx((end - start, 30))
    assert not video.remarks


def test_a_trimmed_video_declares_the_rate_of_the_frames_that_it_shows(tmp_path):
    times = np.r_[0:30:3, 30:60] / 30
    path = trim(write_video(tmp_path / "a.mp4", numbered(len(times)), times=times, tuning={"bf": "0"}), 1, 2)
    declared = open_video(Stream(path)).declared()
    assert (declared.end, declared.rate) == pytest.approx((1, 30))

"""Streams that start at different times, and stores and runs from before their clocks were read."""

import dataclasses
import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

import kinesic
from kinesic import KinesicError
from kinesic.data.fingerprints import fingerprints
from kinesic.data.formats.writers import write_labels
from kinesic.data.manifest.reader import read_manifest, write_manifest
from kinesic.data.signals.reader import read_signal
from kinesic.data.timeline import Timeline
from kinesic.data.types import Segment, Stream
from kinesic.data.video.reader import open_video
from kinesic.pipeline.config import resolve
from kinesic.pipeline.label.extractor import Extractor
from kinesic.pipeline.label.workers import Request
from kinesic.pipeline.timelines import measured_timeline
from tests.signals import QUICK, found_and_false, gestures, read_csv, write_csv
from tests.videos import number_in, numbered, write_frames, write_video

UNIX = 1_700_000_000


def stamped(path, first, count=40):
    return write_csv(path, [("time", "x"), *((f"{first + n / 10:.3f}", n % 7) for n in range(count))]).name


@pytest.mark.parametrize(
    ("firsts", "offsets", "starts"),
    [
        ((UNIX, UNIX + 1.25), ("", ""), (0, 1.25)),
        ((UNIX + 1, UNIX), ("", ""), (0, -1)),
        ((UNIX, UNIX + 1), ("0:02", ""), (2, 3)),
        ((UNIX, UNIX + 1), ("", "-0:00.5"), (0, -0.5)),
        ((UNIX, UNIX + 3600), ("", ""), (0, 0)),
        ((500, 501), ("", ""), (0, 1)),
        ((0, 1), ("2", ""), (2, 1)),
        ((0, UNIX), ("", ""), (0, 0)),
    ],
)
def test_signals_line_up_by_their_stamps_or_their_offsets(tmp_path, firsts, offsets, starts):
    files = [stamped(tmp_path / f"{n}.csv", first) for n, first in enumerate(firsts)]
    manifest = write_csv(tmp_path / "m.csv", [("a", "b", "a_offset", "b_offset"), (*files, *offsets)])
    (recording,) = read_manifest(manifest).recordings
    for stream, start in zip(recording.streams.values(), starts, strict=True):
        signal = read_signal(stream)
        np.testing.assert_allclose(signal.times, start + signal.samples / 10, atol=1e-6)
        assert [signal.extent.start, signal.extent.end] == pytest.approx([max(0, start), start + 4])
    write_manifest(tmp_path / "copy.csv", [recording])
    assert read_manifest(tmp_path / "copy.csv").recordings[0].streams == recording.streams


def test_devices_with_unix_time_in_any_unit_share_a_store(tmp_path, caplog):
    for name, per_second in (("emg", 1), ("ax", 10**3), ("x", 10**6), ("y", 10**9)):
        write_csv(
            tmp_path / f"{name}.csv",
            [("time", name), *((UNIX * per_second + n * per_second / 1000, n % 10) for n in range(2000))],
        )
    manifest = write_csv(
        tmp_path / "m.csv", [("sensor",), *((f"{name}.csv",) for name in ("emg", "ax", "x", "y"))]
    )
    with kinesic.open_store(kinesic.extract(manifest, tmp_path / "f").stores["sensor"]) as store:
        assert [(store[id].shape, round(store.extent(id).end, 5)) for id in store.ids] == [((2000, 1), 2)] * 4
    assert "its only channel, ax, is taken for emg" in caplog.text


@pytest.mark.parametrize("offset", [1.5, -0.5])
@pytest.mark.parametrize("name", ["a.mp4", "frames"])
def test_a_video_and_labels_in_its_frames_move_with_its_offset(tmp_path, name, offset):
    (write_video if name == "a.mp4" else write_frames)(tmp_path / name, numbered(30))
    write_csv(tmp_path / "a.csv", [("start_frame", "end_frame", "label"), (10, 20, "wave")])
    header = "video", "video_rate", "video_offset", "end", "annotations"
    (row,) = read_manifest(
        write_csv(tmp_path / "m.csv", [header, (name, 10, offset, offset + 2.5, "a.csv")])
    ).recordings
    frames = [(number_in(load()), seconds) for _, seconds, load in open_video(row.first_stream)]
    assert frames == [(n, pytest.approx(offset + n / 10)) for n in range(5 * (offset < 0), 25)]
    assert number_in(next(open_video(row.first_stream).pictures_at([offset + 1.25]))) == 12
    for timeline in Timeline.of_source(row.first_stream), Timeline.of_annotations(row):
        assert [(s.start, s.end) for s in timeline.truth(row)] == [pytest.approx((offset + 1, offset + 2))]


def test_a_videos_rows_are_the_same_but_later_and_a_new_offset_makes_them_stale(tmp_path):
    write_video(tmp_path / "a.mp4", numbered(30))
    rows = [("id", "video", "video_offset"), ("a", "a.mp4", ""), ("b", "a.mp4", 2.25)]
    grid = {"modalities": {"picture": {"pooling": "grid"}}}
    kinesic.extract(write_csv(tmp_path / "m.csv", rows), tmp_path / "f", config=grid)
    with kinesic.open_store(tmp_path / "f" / "video.h5") as store:
        np.testing.assert_array_equal(store["a"], store["b"])
        np.testing.assert_allclose(store.times("b"), store.times("a") + 2.25)
        assert dataclasses.astuple(store.extent("b"))[:2] == pytest.approx(
            (2.25, 2.25 + store.extent("a").end)
        )
    write_csv(tmp_path / "m.csv", [*rows[:2], ("b", "a.mp4", 2)])
    assert kinesic.inspect(tmp_path / "f", manifest=tmp_path / "m.csv").facts["coverage"]["video"][
        "stale"
    ] == ["b"]


def test_subtitles_elan_and_boris_go_by_the_videos_own_clock(tmp_path):
    video = Stream(write_video(tmp_path / "a.mp4", numbered(30)), offset=2)
    found = {"a": [Segment(0, 1, "early"), Segment(1.5, 2.25, "cut"), Segment(2.5, 3, "wave")]}
    for suffix in ("srt", "eaf", "boris"):
        write_labels(tmp_path / f"a.{suffix}", found, {"a": video})
    cues = re.findall(r"00:00:(\d\d,\d+)", (tmp_path / "a.srt").read_text())
    assert cues == ["00,000", "00,250", "00,500", "01,000"]
    assert re.findall(r'TIME_VALUE="(\d+)"', (tmp_path / "a.eaf").read_text()) == ["0", "250", "500", "1000"]
    events = json.loads((tmp_path / "a.boris").read_text())["observations"]["a"]["events"]
    assert [event[0] for event in events] == [0, 0.25, 0.5, 1]

    # A signal that is named like the video neither lends it an offset nor takes its own.
    write_labels(tmp_path / "unlinked.eaf", found, {})
    rows = [
        ("id", "wrist", "wrist_offset", "video", "video_offset", "annotations"),
        ("a", stamped(tmp_path / "a.csv", 0), 0.25, "a.mp4", 2, "a.eaf"),
        ("b", "a.csv", "", "a.mp4", 1, "a.eaf"),
        ("c", "a.csv", 0.25, "", "", "a.eaf"),
        ("d", "a.csv", "", "a.mp4", 2, "unlinked.eaf"),
    ]
    read = read_manifest(write_csv(tmp_path / "m.csv", rows)).recordings
    assert [each.segments[-1].start for each in read] == [2.5, 1.5, 0.5, 2.5]
    assert read[1].streams["wrist"].offset is None


def test_what_moves_nothing_makes_no_store_stale(tmp_path):
    write_video(tmp_path / "a.mp4", numbered(3))
    files = [stamped(tmp_path / f"{name}.csv", UNIX) for name in "ab"]
    rows = [("a", "b", "video", "video_offset"), (*files, "a.mp4", 0)]
    streams = list(read_manifest(write_csv(tmp_path / "m.csv", rows)).recordings[0].streams.values())
    assert fingerprints(streams) == fingerprints([Stream(each.path) for each in streams])


def test_a_column_of_files_that_cannot_be_read_is_not_dropped_in_silence(tmp_path, caplog):
    read_manifest(write_csv(tmp_path / "m.csv", [("a", "mocap"), (stamped(tmp_path / "a.csv", 0), "a.c3d")]))
    assert "'mocap' is only a note" in caplog.text


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [("a_offset", "soon", "not a number"), ("a_offset", UNIX, "outside"), ("a_offset_ms", 5, "seconds")],
)
def test_bad_offsets_are_named(tmp_path, column, cell, message):
    with pytest.raises(KinesicError, match=f"{column} .*{message}"):
        read_manifest(write_csv(tmp_path / "m.csv", [("a", column), (stamped(tmp_path / "a.csv", 0), cell)]))


@pytest.fixture(scope="module")
def late(tmp_path_factory):
    """A run whose first stream is noise that starts late, and whose second shares its clock."""
    folder, rng = tmp_path_factory.mktemp("late"), np.random.default_rng(0)
    rows = [("id", "noise", "hand", "annotations", "subject")]
    for row in read_csv(gestures(folder, subjects="abcd")):
        id, values = row["id"], np.load(folder / row["hand"])
        hand = [(UNIX + n / 10, n, *each) for n, each in enumerate(values)]
        write_csv(folder / f"{id}_hand.csv", [("time", "seq", *"abcd"), *hand])
        write_csv(
            folder / f"{id}_noise.csv", [("time", "x"), *((each[0], rng.normal()) for each in hand[20:])]
        )
        rows.append((id, f"{id}_noise.csv", f"{id}_hand.csv", row["annotations"], row["subject"]))
    write_csv(folder / "m.csv", [(*rows[0], "noise_offset"), *((*row, 2) for row in rows[1:])])
    kinesic.run(folder / "m.csv", folder / "run", epochs=30, set=QUICK | {"train.members": 1})
    return folder


def test_gestures_before_the_first_stream_starts_are_learnt_and_found(late):
    truth = read_manifest(late / "m.csv").recordings[0].segments
    assert truth[0].start < 2
    for features in (None, late / "run" / "features"):
        found = kinesic.predict(late / "run", late / "m.csv", features=features).segments["a0"]
        assert (found[0].start, found_and_false(truth, found)[0]) == (0, 3)


def test_lined_up_stores_serve_where_the_sources_are_absent_unless_an_offset_is_edited(late, tmp_path):
    text, features = (late / "m.csv").read_text(), late / "run" / "features"
    (tmp_path / "m.csv").write_text(text.replace("a1.csv,a,2", "a1.csv,a,3"))
    result = kinesic.predict(late / "run", tmp_path / "m.csv", features=features)
    assert [(each.id, "offset" in each.reason) for each in result.failures] == [("a1", True)]


def as_in_the_first_release(store):
    with h5py.File(store, "r+") as file:
        file["fingerprints"][:] = [each.removesuffix(b"_2") for each in file["fingerprints"]]
        del file["channels"]


@pytest.fixture(scope="module")
def with_counter(tmp_path_factory):
    """A run and a store that took a counter for a channel, and know only their width."""
    folder, rng = tmp_path_factory.mktemp("counter"), np.random.default_rng(0)
    rows = [("id", "imu", "imu_rate", "label")]
    for n in range(8):
        values = np.c_[np.arange(20), rng.normal(n % 2, 0.1, 20)]
        write_csv(folder / f"{n}.csv", [("x", "a"), *values])
        rows.append((n, f"{n}.csv", 10, "ab"[n % 2]))
    kinesic.run(write_csv(folder / "m.csv", rows), folder / "run", epochs=1, set=QUICK | {"train.members": 1})
    then = kinesic.predict(folder / "run", folder / "m.csv").probabilities
    for file in folder.glob("?.csv"):
        file.write_text(file.read_text().replace("x,a", "PacketCounter,a"))
    as_in_the_first_release(folder / "run" / "features" / "imu.h5")
    card = json.loads((folder / "run" / "run.json").read_text())
    del card["recipes"]["imu"]["channels"]
    (folder / "run" / "run.json").write_text(json.dumps(card))
    return folder, then


def test_a_run_that_learnt_from_a_counter_still_gets_it(with_counter, tmp_path):
    folder, then = with_counter
    for features in (None, tmp_path):
        assert kinesic.predict(folder / "run", folder / "m.csv", features=features).probabilities == then


def test_a_store_loses_its_counter_once_all_of_it_can_be_read_again(with_counter, tmp_path, caplog):
    folder, _ = with_counter
    part = write_csv(tmp_path / "part.csv", [("id", "imu", "imu_rate"), (0, folder / "0.csv", 10)])
    shutil.copytree(folder / "run" / "features", tmp_path / "f")
    assert not kinesic.extract(part, tmp_path / "f").failures
    assert "keeps a counter" in caplog.text
    with pytest.raises(KinesicError, match="an earlier release's reading of: 1, 2"):
        kinesic.train(folder / "m.csv", tmp_path / "f", tmp_path / "run")
    kinesic.extract(folder / "m.csv", tmp_path / "f")
    with kinesic.open_store(tmp_path / "f" / "imu.h5") as store:
        assert (len(store), store.recipe.channels) == (8, ("a",))


def test_the_labelling_page_extracts_the_rows_that_a_new_one_leaves_behind(with_counter, tmp_path):
    folder = shutil.copytree(with_counter[0], tmp_path / "copy")
    manifest, features, batches = folder / "m.csv", folder / "run" / "features", []
    manifest.write_text(manifest.read_text() + "new,0.csv,10,\n")
    kinesic.extract(manifest, features)
    as_in_the_first_release(features / "imu.h5")
    manifest.write_text(manifest.read_text() + "newer,1.csv,10,\n")
    server = SimpleNamespace(request=Request(0, ""), send=batches.append, show=lambda *_: None)
    for _ in range(2):  # The second time, nothing is due.
        assert not Extractor(manifest, features, resolve({}), as_stored=True)(server).failed
        assert (batches[0], sum(batches)) == (1, 10)
    assert not kinesic.inspect(features, manifest=manifest).facts["coverage"]["imu"]["stale"]


@pytest.mark.parametrize("offset", [None, 2.0, -1.0])
def test_a_videos_frames_are_timed_without_decoding_it(tmp_path, monkeypatch, offset):
    write_video(tmp_path / "a.mp4", numbered(60))
    manifest = read_manifest(write_csv(tmp_path / "m.csv", [("video", "video_offset"), ("a.mp4", offset)]))
    monkeypatch.delattr(Timeline, "of_source")
    timeline = measured_timeline(manifest, manifest.recordings[0], [])
    assert timeline.seconds(np.array([30, 45, 60])) == pytest.approx(np.array([1, 1.5, 2]) + (offset or 0))
    assert timeline.extent.end == pytest.approx(2 + (offset or 0))


@pytest.mark.parametrize(("offset", "start"), [(2, ""), (-1, ""), ("", 1)])
def test_proposals_for_a_player_go_by_the_videos_own_clock(tmp_path, offset, start):
    """A square moves from 3 s to 5 s of the video."""
    frames = np.zeros((80, 64, 64, 3), np.uint8)
    for number, frame in enumerate(frames):
        left = 2 * np.clip(number - 30, 0, 20)
        frame[20:40, left : left + 20] = 255
    write_video(tmp_path / "a.mp4", frames, rate=10)
    rows = [["id", "video", "video_offset", "start"], ["a", "a.mp4", offset, start]]
    flow = {"modalities": {"flow": {"view": "flow", "pooling": "directions", "size": 32}}}
    kinesic.extract(write_csv(tmp_path / "m.csv", rows), tmp_path / "f", config=flow)
    (found,) = kinesic.search(tmp_path / "f", tmp_path / "a.eaf").proposals["a"]
    written = [
        int(each) / 1000 for each in re.findall(r'TIME_VALUE="(\d+)"', (tmp_path / "a.eaf").read_text())
    ]
    assert written == pytest.approx([3, 5], abs=0.5)
    write_csv(tmp_path / "m.csv", [[*rows[0], "annotations"], [*rows[1], "a.eaf"]])
    (row,) = read_manifest(tmp_path / "m.csv").recordings
    (read,) = (each for each in row.segments if each.label == found.label)
    assert (read.start, read.end) == pytest.approx((found.start, found.end))


def test_a_run_from_the_first_release_says_if_it_took_milliseconds_for_seconds(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "format_1" / "run", tmp_path / "run")
    values = np.load(Path(__file__).parents[1] / "format_1" / "c0_hand.npy")
    write_csv(
        tmp_path / "s.csv", [("time", *"abcd"), *((UNIX * 1000 + n, *each) for n, each in enumerate(values))]
    )
    result = run / "fold-0" / "result.json"
    result.write_text(result.read_text().replace('"rate": 10.0', '"rate": 1.0'))
    (failure,) = kinesic.predict(run, write_csv(tmp_path / "m.csv", [("hand",), ("s.csv",)])).failures
    assert "1,000 samples a second, but the run learnt from 1." in failure.reason


def test_an_array_has_an_offset_too(tmp_path):
    np.save(tmp_path / "s.npy", np.arange(20))
    signal = read_signal(Stream(tmp_path / "s.npy", 10, start=1, end=2, offset=0.5))
    assert (signal.values.ravel().tolist(), signal.times[0]) == (list(range(5, 15)), 1)

import errno
import os
import signal
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import kinesic
from kinesic.data.files import temp_path
from kinesic.data.recipe import Recipe
from kinesic.data.types import Stream
from kinesic.extract import merge as merging
from kinesic.extract.engine import Engine
from kinesic.extract.jobs import Chunk, Job
from kinesic.extract.merge import StoreUpdate, merge
from kinesic.extract.settings import ExtractSettings
from tests.extract.common import (
    MAIN,
    contents,
    decoders_of,
    finished,
    is_gone,
    leftovers,
    run,
    settings,
    started,
    wait_for,
)
from tests.videos import PLAIN, numbered, textured, write_clips, write_video

FLOW = {"modalities": {"picture": {"view": "flow", "fps": "native"}}, "extract.decoders": 1}


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    """A short, a long and a short video, and what a clean run makes of them."""
    folder = tmp_path_factory.mktemp("three")
    for number, frames in enumerate((3, 300, 3)):
        write_video(folder / "clips" / f"{number}.mp4", textured(frames, seed=number))
    kinesic.extract(folder / "clips", folder / "clean", config=FLOW)
    return folder / "clips", contents(folder / "clean")


def decoder_on_second_video(pid, out):
    wait_for(lambda: list(out.glob(".parts/*/[!.]*")))
    return decoders_of(pid)[0]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_stopped_command_keeps_what_is_finished_and_leaves_no_worker(three, tmp_path, number):
    clips, clean = three
    # A shell's background jobs inherit an ignored Ctrl-C.
    code = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); {MAIN}"
    with started("extract", clips, "-o", tmp_path, *settings(FLOW, tmp_path), code=code) as process:
        decoder = decoder_on_second_video(process.pid, tmp_path)
        process.send_signal(number)
        status, said = finished(process)
    wait_for(lambda: is_gone(decoder), 5)
    if number != signal.SIGKILL:
        assert (status, said[:8]) == (128 + number, "Stopped.")
    rerun = kinesic.extract(clips, tmp_path, config=FLOW)
    assert (rerun.extracted, rerun.unchanged) == (2, 1)
    assert contents(tmp_path) == clean
    assert not leftovers(tmp_path)


@pytest.mark.parametrize(("number", "reason"), [(signal.SIGSTOP, "hung"), (signal.SIGKILL, "crashed")])
def test_a_video_that_stops_its_decoder_fails_alone(three, tmp_path, number, reason):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: decoder_on_second_video(os.getpid(), tmp_path).send_signal(number))
        result = kinesic.extract(three[0], tmp_path, config=FLOW | {"extract.timeout": 2.5})
    assert [(failure.id, reason in failure.reason) for failure in result.failures] == [("1.mp4", True)]
    assert contents(tmp_path)["video"]["ids"] == [b"0.mp4", b"2.mp4"]
    assert not decoders_of(os.getpid())


def test_a_suspended_job_blames_no_video(three, tmp_path):
    with started(
        "extract", three[0], "-o", tmp_path, *settings(FLOW | {"extract.timeout": 2.5}, tmp_path)
    ) as process:
        decoder = decoder_on_second_video(process.pid, tmp_path)
        decoder.suspend()
        process.send_signal(signal.SIGSTOP)
        time.sleep(2.6)
        process.send_signal(signal.SIGCONT)
        time.sleep(0.2)
        decoder.resume()
        assert finished(process)[0] == 0


@pytest.mark.parametrize("limit", [2000, 16000], ids=["in a part", "in the merge"])
def test_a_full_disk_gives_a_message_and_leaves_the_store_whole(tmp_path, limit):
    clips, out = write_clips(tmp_path / "clips", 3)[0].parent, tmp_path / "out"
    kinesic.extract(clips, out, config=PLAIN)
    before = contents(out)
    write_video(clips / "3.mp4", numbered(12, first=30))
    code = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit})); {MAIN}"
    status, said = run(
        "extract",
        clips,
        "-o",
        out,
        *settings(PLAIN, tmp_path),
        code=code,
        env={"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert status == 2
    assert said.startswith(f"Error: {out}")
    assert said.endswith("File too large. What was finished is kept.\n")
    assert contents(out) == before
    assert len(leftovers(out)) == (limit > 2000)


def test_a_disk_with_no_room_for_a_temporary_file_is_not_taken_for_a_rival(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "touch", full)
    with pytest.raises(OSError, match="No space"):
        merge(StoreUpdate(tmp_path / "a.h5", Recipe(), False, outdated=True))


def test_two_merges_that_overlap_both_get_in_and_a_dead_writer_blocks_neither(tmp_path, monkeypatch):
    first, second = write_clips(tmp_path / "clips", 2)
    (out := tmp_path / "out").mkdir()
    temp_path(out / "video.h5").write_bytes(b"left by a dead writer")
    rivals, real = [second], merging.write_store

    def overtaken(*arguments):
        if rivals:
            kinesic.extract(rivals.pop(), out, config=PLAIN)
        real(*arguments)

    monkeypatch.setattr(merging, "write_store", overtaken)
    assert not kinesic.extract(first, out, config=PLAIN).failures
    assert len(contents(out)["video"]["ids"]) == 2
    assert not leftovers(out)


def in_use(path, code):
    """Return the error with which Windows refuses to delete or replace an open file."""
    error = PermissionError(errno.EACCES, "The file is in use", str(path))
    error.winerror = code
    return error


def test_a_store_that_windows_will_not_replace_is_named_and_loses_nothing(tmp_path, monkeypatch):
    first, second = write_clips(tmp_path / "clips", 2)
    kinesic.extract(first, out := tmp_path / "out", config=PLAIN)

    def replace(temp, path, real=Path.replace):
        if path.suffix == ".h5":
            raise in_use(temp, 5)
        return real(temp, path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        with pytest.raises(
            kinesic.KinesicError, match=r"video\.h5 cannot be replaced while a program has it open"
        ):
            kinesic.extract(second, out, config=PLAIN)
    assert kinesic.extract(second, out, config=PLAIN).extracted == 0
    assert len(contents(out)["video"]["ids"]) == 2


def test_a_merge_waits_for_a_rival_whose_file_windows_will_not_delete(tmp_path, monkeypatch):
    (clip,) = write_clips(tmp_path / "clips", 1)
    (rival := temp_path(tmp_path / "video.h5")).touch()

    def unlink(path, missing_ok=False, real=Path.unlink):
        if path == rival:
            raise in_use(path, 32)
        real(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", unlink)
    monkeypatch.setattr(merging, "_wait_for_rivals", lambda _: os.unlink(rival))  # noqa: PTH108
    assert kinesic.extract(clip, tmp_path, config=PLAIN).stores
    assert not leftovers(tmp_path)


def test_writers_and_a_reader_side_by_side(tmp_path):
    out = tmp_path / "out"
    code = """import sys, kinesic
for manifest in sys.argv[2:]:
    assert not kinesic.extract(manifest, sys.argv[1]).failures"""
    for number in range(4):
        np.save(tmp_path / f"{number}.npy", np.full((20000, 8), number))
    for number in range(20):
        (tmp_path / f"{number}.csv").write_text(f"id,imu,imu_rate\nr{number},{number % 4}.npy,50\n")
    manifests = [tmp_path / f"{number}.csv" for number in range(20)]
    with started(out, *manifests[:10], code=code) as one, started(out, *manifests[10:], code=code) as two:
        wait_for((out / "imu.h5").exists)
        while None in (one.poll(), two.poll()):
            with kinesic.open_store(out / "imu.h5") as store:
                assert all(map(store.intact, store.ids))
            time.sleep(0.02)
        assert [finished(one), finished(two)] == [(0, "")] * 2
    with kinesic.open_store(out / "imu.h5") as store:
        assert {id: store[id].mean() for id in store.ids} == {f"r{n}": n % 4 for n in range(20)}


def test_memory_is_flat_in_a_videos_length_under_a_slow_consumer(tmp_path):
    recipe, peaks = Recipe(fps="native", size=32, pooling="flatten"), []
    for frames in (500, 8000):
        path = write_video(tmp_path / f"{frames}.avi", numbered(frames, size=(16, 16)), codec="mjpeg")
        tracemalloc.start()
        rows, decoder_bytes = 0, 0
        for _, message in Engine(ExtractSettings()).run([Job("a", Stream(path), {"m": recipe})]):
            time.sleep(0.5 if not rows else 0)
            rows += len(message.times) if isinstance(message, Chunk) else 0
            decoder_bytes = max(decoder_bytes, decoders_of(os.getpid())[0].memory_info().rss)
        peaks.append((tracemalloc.get_traced_memory()[1], decoder_bytes))
        tracemalloc.stop()
        assert rows == frames
    # The long video's rows take 98 MB.
    assert (np.diff(peaks, axis=0) < 10e6).all()


def test_memory_is_flat_through_parts_and_the_merge(tmp_path):
    path = write_video(tmp_path / "a.avi", numbered(2000, size=(16, 16)), codec="mjpeg")
    tracemalloc.start()
    store = kinesic.extract(
        path, tmp_path / "out", config=PLAIN, set={"modalities.picture": {"pooling": "flatten", "size": 64}}
    ).stores["video"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < store.stat().st_size / 3


def test_a_few_kills_at_random_moments():
    script = Path(__file__).parents[2] / "benchmarks" / "kills.py"
    done = subprocess.run([sys.executable, script, "--kills", "2"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "2 kills, 0 faults" in done.stdout

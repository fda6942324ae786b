import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import kinesic
from tests.extract.common import contents, finished, leftovers, settings, started, wait_for
from tests.videos import PLAIN, write_clips

TINY = {"modalities": {"picture": {"encoder": "resnet18.a1_in1k", "size": 32}}, "extract.decoders": 1}

pytestmark = pytest.mark.usefixtures("own_cache")


def test_three_shards_side_by_side_equal_a_single_run(tmp_path):
    clips, out = write_clips(tmp_path / "clips", 7)[0].parent, tmp_path / "out"
    kinesic.extract(clips, tmp_path / "single", config=PLAIN)
    with contextlib.ExitStack() as stack:
        words = ("extract", clips, "-o", out, *settings(PLAIN, tmp_path), "--shard")
        shards = [stack.enter_context(started(*words, f"{index}/3")) for index in range(3)]
        assert [finished(shard)[0] for shard in shards] == [0] * 3
    assert len(leftovers(out)) == 7
    assert kinesic.extract(clips, out, config=PLAIN).extracted == 0
    assert contents(out) == contents(tmp_path / "single")
    assert not leftovers(out)


def test_dask_equals_a_single_run_through_a_killed_worker_and_loads_one_model_each(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    write_clips(tmp_path / "clips", 12)
    (tmp_path / "clips/bad.mp4").write_text("words")
    kinesic.extract(tmp_path / "clips", tmp_path / "single", config=TINY)

    def note_loads(log=tmp_path / "loads"):
        from kinesic.extract import engine

        def load(*arguments, real=engine.load_runtimes):
            with log.open("a") as file:
                print(os.getpid(), file=file)
            return real(*arguments)

        engine.load_runtimes = load

    def kill_a_worker():
        wait_for(lambda: list(tmp_path.glob("out/.parts/*/[!.]*")))
        os.kill(int((tmp_path / "loads").read_text().split()[0]), signal.SIGKILL)

    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, local_directory=tmp_path / "dask", **local
        ) as cluster,
        distributed.Client(cluster) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        client.register_worker_callbacks(note_loads)
        monkeypatch.chdir(tmp_path)  # The workers stay where they were.
        killing = pool.submit(kill_a_worker)
        result = kinesic.extract("clips", "out", config=TINY, scheduler=cluster.scheduler_address)
        killing.result()
    assert [failure.id for failure in result.failures] == ["bad.mp4"]
    assert contents(tmp_path / "out") == contents(tmp_path / "single")
    loads = (tmp_path / "loads").read_text().split()
    assert 2 <= len(loads) == len(set(loads)) <= 3

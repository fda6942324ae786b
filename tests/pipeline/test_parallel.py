import os
import signal
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch

import kinesic
from kinesic.data.store import Store
from kinesic.models.heads.settings import HeadSettings
from kinesic.pipeline import parallel as workers
from kinesic.pipeline.parallel import Placement, parallel_map, place, train_all
from kinesic.train.heads.settings import TrainSettings
from kinesic.train.heads.workload import Workload
from tests.extract.common import MAIN, finished, is_gone, settings, started, wait_for
from tests.signals import QUICK, gestures
from tests.stores import make_store


def models(folder):
    found = {path.relative_to(folder): path.read_bytes() for path in folder.rglob("model.safetensors")}
    assert found
    return found


def test_folds_and_sweeps_on_dask_equal_local_ones(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    gestures(tmp_path, subjects="abcd")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": quiet}
    options, tables = {"epochs": 2, "folds": 2, "set": QUICK}, []
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, local_directory=tmp_path / "dask", **local
    ) as cluster:
        monkeypatch.chdir(tmp_path)  # The worker stays where it was.
        for name, scheduler in {"here": None, "there": cluster.scheduler_address}.items():
            kinesic.run("manifest.csv", f"{name}/run", scheduler=scheduler, **options)
            vary = {"head": ["tmmf", "lstm"]}
            table = kinesic.sweep("manifest.csv", f"{name}/sweep", vary=vary, scheduler=scheduler, **options)
            tables.append(table.csv.read_text())
    assert models(tmp_path / "here") == models(tmp_path / "there")
    assert tables[0] == tables[1]


@pytest.mark.parametrize(("stop", "send"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill)])
def test_a_signal_stops_the_workers_quietly(tmp_path, stop, send):
    manifest, run = gestures(tmp_path), tmp_path / "run"
    words = "run", manifest, "-o", run, "--epochs", 100_000, *settings(QUICK, tmp_path)
    code = f"import os, joblib; os.setsid(); joblib.cpu_count = lambda: 2; {MAIN}"
    with started(*words, code=code) as process:
        wait_for(lambda: len(list(run.glob("fold-0/checkpoint-*"))) == 2, seconds=120)
        children = psutil.Process(process.pid).children()
        send(process.pid, stop)
        status, said = finished(process)
    assert len(children) >= 2
    assert status == 128 + stop
    assert said.endswith("repeat the command to go on.\n")
    assert "Traceback" not in said
    wait_for(lambda: all(map(is_gone, children)), seconds=10)


SMALL, LARGE = Workload(30_000, 3e11), Workload(250_000, 3e13)


@pytest.fixture
def node(monkeypatch):
    """Sixteen cores and two GPUs of 8 GiB."""
    monkeypatch.setattr(workers, "cores", lambda: 16)
    monkeypatch.setattr(
        workers, "devices", lambda request: ["cpu"] if request == "cpu" else ["cuda:0", "cuda:1"]
    )
    monkeypatch.setattr(workers, "ask_driver", lambda _: ["Default"] * 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=8 << 30))


@pytest.mark.usefixtures("node")
def test_small_heads_stay_on_the_cores_and_large_ones_share_the_gpus(monkeypatch):
    gpus = ("cuda:0", "cuda:1")
    assert place("auto", SMALL, 16) == Placement(("cpu",), 16, 1)
    assert place("auto", Workload(10_000, 1e9), 2) == Placement(("cpu",), 1, 1)
    assert place("cpu", LARGE, 2) == Placement(("cpu",), 2, 4)
    assert place("auto", LARGE, 16) == place("cuda", SMALL, 16) == Placement(gpus, 8, 1)
    monkeypatch.setattr(workers, "ask_driver", lambda _: ["Exclusive_Process"] * 2)
    assert place("auto", LARGE, 16) == Placement(gpus[:1], 1, 1)


@pytest.mark.usefixtures("node")
@pytest.mark.parametrize(("precision", "threads"), [("fp32", 4), ("bf16", 1)])
def test_a_large_network_takes_spare_cores_except_in_bf16(tmp_path, precision, threads):
    rows = np.zeros((1500, 2048), np.float16)
    with Store(make_store(tmp_path / "rgb.h5", dict.fromkeys("abcdefgh", rows))) as store:
        workload = Workload.of([store], HeadSettings(channels=256), TrainSettings(precision=precision))
    assert place("cpu", workload, 2) == Placement(("cpu",), 2, threads)


def whereabouts():
    """Return a call that says where it ran. It is local, so that it is pickled whole."""

    def call(device, _threads):
        import time

        time.sleep(0.3)
        return os.getpid(), device

    return call


def test_each_worker_keeps_to_a_gpu_of_its_own():
    found = set(parallel_map([whereabouts()] * 12, Placement(("cuda:0", "cuda:1"), 2, 1)))
    assert sorted(device for _, device in found) == ["cuda:0", "cuda:1"]


def test_a_dask_worker_trains_on_all_of_its_cores_and_a_low_memory_limit_is_named(tmp_path, caplog):
    distributed = pytest.importorskip("distributed")
    if workers.cores() < 2:
        pytest.skip("needs two cores")
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": quiet,
        "memory_limit": "2GiB",
    }
    with (
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=1, local_directory=tmp_path, **local
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        found = train_all([whereabouts()] * 6, "cpu", LARGE, cluster.scheduler_address)
        (worker,) = client.run(os.getpid).values()
    assert len({pid for pid, _ in found} - {worker}) >= 2
    assert "Dask kills a worker at 2.0 GiB" in caplog.text

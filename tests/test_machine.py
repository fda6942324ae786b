import io
import logging
import time

import pytest
import torch

from kinesic import KinesicError, machine, progress


@pytest.fixture
def unusable_gpu(tmp_path, monkeypatch):
    """A driver that lists a GPU, on which torch cannot start."""
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho Tesla V100\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for name in ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS"):
        monkeypatch.delenv(name, raising=False)
    machine.usable_gpus.cache_clear()
    machine._warn_once.cache_clear()
    yield
    machine.usable_gpus.cache_clear()


@pytest.mark.usefixtures("unusable_gpu")
def test_an_unusable_gpu_is_named_once_and_stops_a_job_that_was_given_it(monkeypatch, caplog):
    assert machine.devices("auto") == machine.devices("auto") == ["cpu"]
    (warning,) = caplog.records
    assert warning.levelno == logging.WARNING
    assert "cannot use this machine's Tesla V100" in warning.message
    with pytest.raises(KinesicError, match=r"no device 'cuda'.*Tesla V100"):
        machine.devices("cuda")
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    with pytest.raises(KinesicError, match=r"was given a GPU.*--device cpu"):
        machine.devices("auto")
    assert machine.devices("cpu") == ["cpu"]


@pytest.mark.usefixtures("unusable_gpu")
def test_a_gpu_that_the_user_hid_is_no_fault(monkeypatch, caplog):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert machine.devices("auto") == ["cpu"]
    assert not caplog.records


@pytest.mark.usefixtures("unusable_gpu")
def test_a_gpu_older_than_the_build_is_not_used(monkeypatch):
    answers = {
        "is_available": True,
        "device_count": 1,
        "get_arch_list": ["sm_75"],
        "get_device_capability": (7, 0),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    with pytest.raises(KinesicError, match="has kernels only for sm_75"):
        machine.devices("cuda")


def test_kernels_serve_their_own_generation_and_ptx_serves_later_ones():
    built = ["sm_75", "sm_80", "sm_90a", "compute_120"]
    found = {
        each: machine.has_kernels(built, each) for each in [(7, 0), (7, 5), (8, 9), (9, 0), (10, 0), (13, 0)]
    }
    assert [each for each, works in found.items() if not works] == [(7, 0), (10, 0)]
    assert machine.has_kernels(["gfx90a"], (9, 0))


def test_a_job_uses_no_more_cores_than_slurm_gave_it(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "128")
    assert machine.cores() == 64
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4")
    assert machine.cores() == 4


@pytest.mark.parametrize("shown", [True, False])
def test_a_log_gets_lines_while_one_item_lasts_and_none_afterwards(monkeypatch, shown):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0.02)
    monkeypatch.setattr("sys.stderr", log := io.StringIO())
    token = progress.SHOW_PROGRESS.set(shown)
    try:
        for seconds in progress.progress([0, 0.5, 0], "extracting"):
            time.sleep(seconds)
    finally:
        progress.SHOW_PROGRESS.reset(token)
    time.sleep(0.1)
    written = log.getvalue()
    time.sleep(0.1)
    assert written.count("extracting: 1 of 3 after 00:00\n") > 1 if shown else not written
    assert log.getvalue() == written

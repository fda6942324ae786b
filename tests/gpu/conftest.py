import contextlib

import pytest
import torch

from tests.gpu import simulated
from tests.gpu.weights import write_weights


@pytest.fixture(scope="session")
def device(pytestconfig):
    """The device under test, as torch names it."""
    from kinesic.machine import devices

    request = pytestconfig.getoption("device")
    if not request and not torch.cuda.is_available():
        pytest.skip("needs a GPU, or --device")
    return devices(request or "cuda")[0]


@pytest.fixture(scope="module", autouse=True)
def _offline_weights(device, tmp_path_factory):
    write_weights(folder := tmp_path_factory.getbasetemp() / "gpu-weights")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KINESIC_WEIGHTS", str(folder))
        patch.setenv("KINESIC_CACHE", str(folder / "cache"))
        yield


@pytest.fixture
def never_waiting(device):
    """A context in which it is an error to make the host wait for the device."""

    @contextlib.contextmanager
    def checking():
        if device.startswith("cuda"):
            torch.cuda.set_sync_debug_mode("error")
        simulated.waits.clear()
        try:
            yield
        finally:
            if device.startswith("cuda"):
                torch.cuda.set_sync_debug_mode("default")
        if simulated.waits:
            raise RuntimeError(f"synchronizing operations: {simulated.waits}")

    return checking

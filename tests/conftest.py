import random
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

pytest_plugins = ["tests.browser"]

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--device", help="Where tests/gpu runs: cuda, cuda:N, mps, cpu, or sim for a simulated GPU."
    )


def pytest_configure(config):
    if config.getoption("device") == "sim":
        from tests.gpu import simulated

        simulated.install()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Give every test, and the fixtures that it sets up, the same random numbers whatever ran before it."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real recordings beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real recordings")
    return folder


@pytest.fixture(scope="module")
def own_cache(tmp_path_factory):
    """Keep converted encoders out of the user's cache, and theirs out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KINESIC_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
        patch.delenv("KINESIC_WEIGHTS", raising=False)
        yield

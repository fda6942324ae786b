import pytest


@pytest.fixture(scope="module", autouse=True)
def _always_own_cache(own_cache):
    pass

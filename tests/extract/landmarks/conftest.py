import pytest

from kinesic.extract.views import Landmarks


@pytest.fixture(scope="module", autouse=True)
def _networks(own_cache):
    pytest.importorskip("kinesic.extract.runtimes._openvino")
    Landmarks.prepare()

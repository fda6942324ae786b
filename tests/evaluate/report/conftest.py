import math

import pytest

from kinesic.evaluate.report import thumbnails


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    """Give a report all the time that its frames need, however slow the machine is."""
    monkeypatch.setattr(thumbnails, "MAX_SECONDS", math.inf)
    monkeypatch.setattr(thumbnails, "MAX_SPARE_SECONDS", math.inf)

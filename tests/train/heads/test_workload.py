import numpy as np
import pytest

from kinesic.train.heads.settings import TrainSettings
from kinesic.train.heads.workload import Schedule


@pytest.mark.parametrize(
    ("recordings", "expected"),
    [(1, (1, 1, 100)), (5, (1, 5, 60)), (26, (2, 13, 30)), (70_000, (14, 5000, 8))],
)
def test_few_recordings_get_more_epochs_up_to_a_hundred(recordings, expected):
    assert Schedule.of(np.full(recordings, 300), TrainSettings()) == Schedule(*expected)

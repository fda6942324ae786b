import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinesic.data.store import Features
from kinesic.data.types import Extent
from kinesic.train.heads.alignment import covered, on_steps, step_edges


@given(st.sampled_from([2, 5, 29.97, 30, 120]), st.sampled_from([2.5, 5, 30]), st.integers(1, 200))
def test_each_step_holds_values_from_its_own_time(source_rate, rate, count):
    times = np.arange(count) / source_rate
    edges = step_edges(Extent(0, count / source_rate, source_rate), rate)
    seen = on_steps(Features(times, times[:, None]), edges, with_std=False)[:, 0]
    assert (seen < edges[1:]).all()
    assert (seen > edges[:-1] - 1 / source_rate - 1e-5).all()


def test_times_rounded_to_milliseconds_keep_one_row_a_step():
    rows = Features((np.arange(90) / 30).round(3), np.arange(90.0)[:, None])
    assert on_steps(rows, step_edges(Extent(0, 3, 30), 30), with_std=False)[:, 0].tolist() == list(range(90))


def test_the_spread_survives_a_large_offset():
    rows = Features(np.arange(8) / 4, np.float32(1e6 + np.array([[-1, 1, -1, 1, 0, 0, 0, 0]]).T))
    assert on_steps(rows, np.array([0.0, 1, 2]), with_std=True) == pytest.approx(
        np.array([[1e6, 1], [1e6, 0]])
    )


def test_a_short_stream_covers_only_its_own_steps():
    assert covered(Extent(0, 2, 10), np.zeros((0, 2)), np.arange(5.0)).tolist() == [True, True, False, False]


def test_steps_between_the_samples_around_a_hole_are_not_covered():
    holes = np.array([[-np.inf, 1], [2, 5], [5.5, 7.2]])
    assert covered(Extent(0, 8, 10), holes, np.arange(9.0)).tolist() == [0, 1, 1, 0, 0, 1, 0, 1]

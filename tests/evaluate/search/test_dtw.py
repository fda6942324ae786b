import functools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kinesic.evaluate.search.dtw import MAX_SLOPE, warp


@given(st.integers(1, 7), st.integers(1, 12), st.booleans(), st.integers(0, 1000))
def test_warp_gives_the_best_of_all_paths(length, steps, anchored, seed):
    rng = np.random.default_rng(seed)
    costs = rng.random((length, steps), np.float32)
    costs[:, rng.random(steps) < 0.15] = np.inf

    @functools.cache
    def best(done, behind):
        if done == 0:
            return np.inf if anchored and behind else 0
        moves = {move for n in range(1, MAX_SLOPE + 1) for move in ((1, n), (n, 1))}
        totals = [
            best(done - a, behind - b) + costs[done - a : done, behind - b : behind].sum() / b
            for a, b in moves
            if a <= done and b <= behind
        ]
        return min(totals, default=np.inf)

    wanted = [best(length, last + 1) / length for last in range(steps)]
    np.testing.assert_allclose(warp(costs, anchored=anchored), wanted, rtol=1e-5)

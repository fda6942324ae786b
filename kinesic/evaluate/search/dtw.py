"""Dynamic time warping of one query against a long sequence, or against many short ones at once."""

import numpy as np

# A path may run this many times as fast, or as slowly, as the query.
MAX_SLOPE = 3


def distances(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return the (…, m, n) Euclidean distances between (…, m, width) and (…, n, width)."""
    squares = (-2 * one) @ other.swapaxes(-1, -2)
    squares += np.einsum("...k,...k->...", one, one)[..., None]
    squares += np.einsum("...k,...k->...", other, other)[..., None, :]
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


def warp(costs: np.ndarray, *, anchored: bool) -> np.ndarray:
    """Return (steps, …): the mean cost of the best path that ends at each step, or infinity.

    A move pairs one step of either side with up to `MAX_SLOPE` of the other. Each step of the query counts
    once, so paths of any length compare, and none passes over a step whose cost is infinite.

    Args:
        costs: (query steps, steps, …).
        anchored: Paths begin at the first step. Otherwise they begin anywhere.
    """
    before = np.full((costs.shape[1] + 1, *costs.shape[2:]), np.inf if anchored else 0, np.float32)
    before[0] = 0
    # `before[j]` is the best total with j steps behind it. `staying[k]` has k + 1 query steps on step j.
    staying: list[np.ndarray] = []
    for cost in costs:
        staying = [total + cost for total in [before[:-1], *staying[: MAX_SLOPE - 1]]]
        after = np.empty_like(before)
        after[0], after[1:], passed = np.inf, staying[0], cost
        for total in staying[1:]:
            np.minimum(after[1:], total, out=after[1:])
        for count in range(2, MAX_SLOPE + 1):
            passed = passed[:-1] + cost[count - 1 :]
            np.minimum(after[count:], before[:-count] + passed * (1 / count), out=after[count:])
        before = after
    return before[1:] / len(costs)

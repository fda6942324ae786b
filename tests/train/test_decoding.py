import itertools

import numpy as np
import pytest

from kinesic.train import decoding
from kinesic.train.decoding import learn_habits, likeliest_path

HABITS = learn_habits([np.repeat([0, 1, 2], 10)] * 20, 3)


def sure_of(labels, certainty=0.98):
    return np.log(np.where(np.eye(3)[labels], certainty, (1 - certainty) / 2))


def test_a_blip_is_removed():
    truth = np.repeat([0, 1, 2], 10)
    seen = truth.copy()
    seen[14] = 0
    assert likeliest_path(sure_of(seen), HABITS).tolist() == truth.tolist()


@pytest.mark.parametrize("truth", [np.repeat([2, 1, 0], 10), np.repeat([0, 1], [700, 10]), np.array([1])])
def test_orders_and_lengths_that_training_never_showed_are_found(truth):
    assert likeliest_path(sure_of(truth), HABITS).tolist() == truth.tolist()


def test_shares_are_those_of_the_training_time():
    habits = learn_habits([np.tile(np.repeat([0, 1, 0, 2], [40, 5, 40, 15]), 200)], 3)
    np.testing.assert_allclose(habits.shares, [0.8, 0.05, 0.15], atol=0.005)


def test_a_rare_gesture_is_found_on_even_odds():
    truth = np.repeat([0, 1, 0], [200, 20, 200])
    habits = learn_habits([np.repeat([0, 1, 0], [n, 20, 60_000 // n]) for n in range(100, 600, 50)], 2)
    logs = np.log(np.where(truth[:, None], [0.5, 0.5], [0.95, 0.05]))
    assert likeliest_path(logs, habits).tolist() == truth.tolist()


@pytest.mark.parametrize("seed", range(5))
def test_the_path_is_the_best_of_all_segmentations(seed):
    chance = np.random.default_rng(seed)
    habits, logs = learn_habits([chance.integers(2, size=30)], 2), np.log(chance.dirichlet([1, 1], 6))

    def merit(bounds, labels):
        total = sum(habits.orders[pair] for pair in itertools.pairwise(labels))
        for (first, stop), label in zip(itertools.pairwise(bounds), labels, strict=True):
            (mean, spread), length = habits.lengths[label], stop - first
            total -= length * decoding.SHARE_POWER * np.log(habits.shares[label])
            total += logs[first:stop, label].sum() - ((np.log(length) - mean) / spread) ** 2 / 2
            total -= np.log(length * spread * np.sqrt(2 * np.pi))
        return total

    assert np.exp(habits.lengths[:, 0]).max() < decoding.LOOKS_PER_GESTURE
    cuts = ([0, *inner, 6] for count in range(6) for inner in itertools.combinations(range(1, 6), count))
    every = [
        (bounds, labels) for bounds in cuts for labels in itertools.product([0, 1], repeat=len(bounds) - 1)
    ]
    bounds, labels = max(every, key=lambda pair: merit(*pair))
    assert likeliest_path(logs, habits).tolist() == np.repeat(labels, np.diff(bounds)).tolist()

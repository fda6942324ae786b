import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinesic.data.types import runs_of
from kinesic.train.heads import viterbi as decoding
from kinesic.train.heads.viterbi import fit_prior, repeat_starts, viterbi


def prior_of(labels, lengths, classes, copies=1):
    track = np.repeat(labels, lengths), np.arange(len(labels)).repeat(lengths)
    return fit_prior([track] * copies, classes)


PRIOR = prior_of([0, 1, 2], 10, 3, copies=20)


def sure_of(labels, certainty=0.98):
    return np.log(np.where(np.eye(3)[labels], certainty, (1 - certainty) / 2))


def test_a_doubtful_blip_is_removed():
    truth = np.repeat([0, 1, 2], 10)
    log_probs = sure_of(truth)
    log_probs[14] = np.log([0.6, 0.3, 0.1])
    assert viterbi(log_probs, PRIOR).tolist() == truth.tolist()


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([1, 2, 10, 700])), min_size=1, max_size=5))
def test_clear_evidence_is_never_overruled(runs):
    truth = np.repeat(*zip(*runs, strict=True))
    assert viterbi(sure_of(truth, 0.81), PRIOR).tolist() == truth.tolist()


def test_long_doubtful_background_is_not_broken_up():
    prior = prior_of([0, 1] * 20, 10, 2)
    assert not viterbi(np.log(np.full((5000, 2), [0.6, 0.4])), prior).any()


def test_shares_are_those_of_the_training_time():
    prior = prior_of([0, 1, 0, 2] * 200, [40, 5, 40, 15] * 200, 3)
    np.testing.assert_allclose(prior.shares, [0.8, 0.05, 0.15], atol=0.005)


def test_a_rare_gesture_is_found_on_even_odds_unless_training_was_balanced():
    truth, prior = np.repeat([0, 1, 0], [200, 20, 200]), prior_of([0, 1] * 10, [300, 20] * 10, 2)
    log_probs = np.log(np.where(truth[:, None], [0.51, 0.49], [0.95, 0.05]))
    assert viterbi(log_probs, prior).tolist() == truth.tolist()
    assert not viterbi(log_probs, prior, balanced=True).any()


@pytest.mark.parametrize("seed", range(8))
def test_the_path_is_the_best_of_all(seed):
    rng = np.random.default_rng(seed)
    prior, first = prior_of([0, 1] * 9, rng.integers(1, 4, 18), 2), rng.uniform(0.36, 0.64, 9)
    log_probs = np.log(np.c_[first, 1 - first])

    def score(path):
        firsts, stops = runs_of(path := np.array(path))
        total = log_probs[np.arange(9), path].sum()
        total += sum(prior.transitions[pair] for pair in itertools.pairwise(path[firsts]))
        for at, (label, length) in enumerate(zip(path[firsts], stops - firsts, strict=True)):
            (mean, std), at_edge = prior.durations[label], at in (0, len(firsts) - 1)
            short = max(0, mean - np.log(length)) if length < 9 else 0
            total -= min((short / std) ** 2 / 2, decoding.MAX_COST, short if at_edge else np.inf)
        return total

    best = max(map(score, itertools.product([0, 1], repeat=9)))
    assert score(viterbi(log_probs, prior, balanced=True)) == pytest.approx(best)


def test_a_run_is_cut_at_clear_repeats_and_by_length_only_if_its_class_often_repeats():
    seldom, often, silent = prior_of([0, 1] * 20, 20, 2), prior_of([0, 1, 1] * 20, 20, 2), np.full(60, -3.0)
    marked = np.where(np.isin(np.arange(60), [25, 26]), 2.0, silent)
    assert repeat_starts(silent, 1, seldom) == []
    assert repeat_starts(marked, 1, seldom) in ([25], [26])
    assert repeat_starts(silent, 1, often) == [20, 40]

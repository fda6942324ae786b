import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kinesic.data.recipe import Recipe
from kinesic.train.heads.augment import ModalityTraits, augment_time, augment_values
from kinesic.train.heads.dataset import rounded_up
from kinesic.train.heads.settings import TrainSettings
from kinesic.train.heads.splicing import splice_share
from kinesic.train.heads.targets import Targets
from kinesic.train.heads.windows import Window


def redundancy(width, *, signal, clips):
    return ModalityTraits.of(Recipe(view="signal" if signal else "colour"), width, clips=clips).redundancy


def targets_of(labels, background=0):
    return Targets(np.array(labels), np.array(labels), background)


@given(st.integers(1, 60), st.integers(0, 1000), st.sampled_from([0.0, 1.0]))
def test_labels_follow_their_steps_and_absent_steps_stay_empty(length, seed, splice):
    rng, settings = np.random.default_rng(seed), TrainSettings()
    labels, present = rng.integers(3, size=length).repeat(4)[:length], torch.ones(length, 3)
    present[length // 2 :, 1], present[:, 2] = 0, 0
    whole = 100.0 * (torch.from_numpy(labels)[:, None] + 1)
    window = Window([whole.clone(), whole * present[:, [1]], None], present)
    changed, moved = augment_time(window, targets_of(labels), splice, settings, rng)
    changed = augment_values(changed, [ModalityTraits(False, 1)] * 3, settings, rng)
    assert torch.equal(window.values[0], whole)
    assert any(x is not None for x in changed.values)
    for x, there in zip(changed.values, changed.present.T, strict=True):
        if x is None:
            assert not there.any()
            continue
        shown = x[:, 0] != 0
        assert there[shown].all()
        assert (x[shown, 0] / 100).round().tolist() == (moved.labels[shown.numpy()] + 1).tolist()


def test_splicing_gives_new_orders_and_marks_only_true_repeats():
    labels, settings = np.repeat([0, 1, 0, 2, 3, 0], 10), TrainSettings(crop=0, stretch=0)
    window, orders, repeats = Window([torch.arange(60.0)[:, None]], torch.ones(60, 1)), set(), 0
    for seed in range(50):
        changed, moved = augment_time(window, targets_of(labels), 1, settings, np.random.default_rng(seed))
        steps = changed.values[0][:, 0].numpy()
        again = np.flatnonzero((np.diff(steps) == -9) & (moved.labels[1:] > 0) & (steps[1:] % 10 == 0)) + 1
        assert np.flatnonzero(moved.repeats).tolist() == [at + n for at in again for n in (0, 1)]
        orders.add(tuple(dict.fromkeys(moved.labels[moved.labels > 0].tolist())))
        repeats += len(again)
    assert len(orders) == 6
    assert repeats


def test_gaps_and_offsets_have_the_size_that_is_asked_for():
    settings = TrainSettings(crop=0, stretch=0, offset=0.5, gaps=0.25)
    window = Window([torch.zeros(5000, 1000)], torch.ones(5000, 1))
    (x,) = augment_values(window, [ModalityTraits(False, 1)], settings, np.random.default_rng(0)).values
    shown = x[x.any(dim=1)]
    assert len(shown) == pytest.approx(3750, rel=0.05)
    assert shown[0].std() == pytest.approx(0.5, rel=0.1)
    assert (shown == shown[0]).all()


def test_narrow_modalities_and_the_signals_of_clips_are_spared():
    assert redundancy(2048, signal=False, clips=True) == redundancy(152, signal=True, clips=False) == 1
    assert redundancy(6, signal=True, clips=False) < 0.05
    assert redundancy(152, signal=True, clips=True) == 0


def test_lengths_are_rounded_up_a_little_to_a_few():
    lengths = np.arange(1, 4097)
    rounded = np.array([rounded_up(int(length)) for length in lengths])
    assert ((lengths <= rounded) & (rounded < 1.25 * lengths)).all()
    assert len(set(rounded[64:])) == 24


def test_the_more_training_follows_one_script_the_more_is_spliced():
    script, other = targets_of([1, 0, 2, 0, 3, 1, 2, 3]), targets_of([3, 2, 1, 3, 2, 1])
    shares = [splice_share([script] * 12 + [other] * exceptions) for exceptions in (0, 1, 6)]
    assert shares[0] > shares[1] > shares[2] == 0

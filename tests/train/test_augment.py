import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kinesic.train.augment import augmented, sturdiness
from kinesic.train.lessons import rounded_up
from kinesic.train.settings import TrainSettings
from kinesic.train.windows import Window


@given(st.integers(1, 60), st.integers(0, 1000))
def test_labels_follow_their_steps_and_absent_steps_stay_empty(length, seed):
    labels, present = torch.arange(length), torch.ones(length, 3)
    present[length // 2 :, 1], present[:, 2] = 0, 0
    whole = 100.0 * (labels[:, None] + 1)
    window = Window([whole.clone(), whole * present[:, [1]], None], present)
    changed, moved = augmented(window, labels, [1, 1, 1], TrainSettings(), np.random.default_rng(seed))
    assert torch.equal(window.values[0], whole)
    assert any(x is not None for x in changed.values)
    for x, there in zip(changed.values, changed.present.T, strict=True):
        if x is None:
            assert not there.any()
            continue
        shown = x[:, 0] != 0
        assert there[shown].all()
        assert torch.equal((x[shown, 0] / 100).round().long(), moved[shown] + 1)


def test_gaps_and_offsets_have_the_size_that_is_asked_for():
    settings = TrainSettings(crop=0, stretch=0, offset=0.5, gaps=0.25)
    window = Window([torch.zeros(5000, 1000)], torch.ones(5000, 1))
    (x,) = augmented(window, torch.zeros(5000), [1], settings, np.random.default_rng(0))[0].values
    shown = x[x.any(dim=1)]
    assert len(shown) == pytest.approx(3750, rel=0.05)
    assert shown[0].std() == pytest.approx(0.5, rel=0.1)
    assert (shown == shown[0]).all()


def test_narrow_modalities_and_the_signals_of_clips_are_spared():
    assert sturdiness(2048, signal=False, clips=True) == sturdiness(152, signal=True, clips=False) == 1
    assert sturdiness(6, signal=True, clips=False) < 0.05
    assert sturdiness(152, signal=True, clips=True) == 0


def test_lengths_are_rounded_up_a_little_to_a_few():
    lengths = np.arange(1, 4097)
    rounded = np.array([rounded_up(int(length)) for length in lengths])
    assert ((lengths <= rounded) & (rounded < 1.25 * lengths)).all()
    assert len(set(rounded[64:])) == 24

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

import kinesic
from kinesic.models.heads import losses
from kinesic.models.heads.losses import UNSCORED
from kinesic.train.heads.model import load_model
from kinesic.train.heads.targets import Targets
from tests.sensor_studies import mixed, write
from tests.signals import CLASSES, QUICK, clips

SETTINGS = QUICK | {"train.members": 1, "train.states": 3}


def test_each_gesture_has_its_own_states_and_a_pause_has_none():
    labels, segments = np.array([[0, 1, 1, 1, 1, 1, 1, UNSCORED, 2], [-1, 0, 0, 0, 1, 1, 1, -2, 2]])
    states = Targets(labels, segments, background=0).states(3)
    assert states.tolist() == [UNSCORED, 0, 1, 2, 0, 1, 2, UNSCORED, 1]


@given(st.integers(1, 200), st.integers(1, 16))
def test_states_are_equal_parts_in_order(length, count):
    states = Targets(np.ones(length, int), np.ones(length, int), background=0).states(count)
    sizes = np.bincount(states, minlength=count)
    assert (len(sizes), (np.diff(states) >= 0).all()) == (count, True)
    assert np.ptp(sizes) <= 1


def test_the_loss_on_states_favours_no_class():
    scores = torch.randn(4, 1, 3, 2, generator=torch.Generator().manual_seed(0), requires_grad=True)
    states, labels = torch.tensor([[0, 2, UNSCORED, UNSCORED], [1, 1, 0, UNSCORED]])[..., None]
    losses.state(scores, states, labels, 0.1).backward()
    assert torch.allclose(scores.grad.sum(dim=2), torch.zeros(4, 1, 2), atol=1e-7)
    assert (scores.grad[0, 0, 0, 1] < 0, scores.grad[2:].any()) == (True, False)


def test_a_head_learns_how_far_a_gesture_has_got(tmp_path):
    rng = np.random.default_rng(0)
    manifest, _ = write(tmp_path, "ramps", [mixed(rng) for _ in range(8)], rng, kind="ramp")
    result = kinesic.run(manifest, tmp_path / "run", epochs=25, set=SETTINGS)
    assert result.metrics["f1@50"] > 90

    model, outputs = load_model(tmp_path / "run" / "fold-0"), []
    model.members[0].register_forward_hook(lambda _module, _inputs, own: outputs.append(own[-1]))
    scored = next(model.scores([("ramps0", {"imu": kinesic.open_store(tmp_path / "run/features/imu.h5")})]))
    of_states = model.config.state_scores(outputs[0])[:, 0].flatten(1).softmax(dim=1).unflatten(1, (3, -1))
    assert torch.allclose((scored.scores * model.temperature).softmax(dim=1), of_states.sum(dim=1), atol=1e-5)
    path = model.path(scored.scores)
    expected = Targets(path, path, model.config.class_numbers["background"]).states(3)
    right = of_states.sum(dim=2).argmax(dim=1).numpy() == expected
    assert right[expected != UNSCORED].mean() > 0.7


def test_a_clip_has_one_state(tmp_path):
    kinesic.run(clips(tmp_path, CLASSES * 3), tmp_path / "run", epochs=1, set=SETTINGS)
    assert load_model(tmp_path / "run" / "fold-0").config.states == 1

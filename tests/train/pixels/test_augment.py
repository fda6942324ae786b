import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinesic.train.pixels.augment import Transform
from kinesic.train.pixels.settings import FinetuneSettings

SEEDS = st.integers(0, 1000)


def drawn(seed, viewed=slice(None), **settings):
    return Transform.draw(64, FinetuneSettings(**settings), viewed, np.random.default_rng(seed))


def centre_of(picture):
    moments = cv2.moments(picture[..., 0])
    return complex(moments["m10"], moments["m01"]) / moments["m00"] - (31.5 + 31.5j)


def test_a_mirror_turns_flow_around():
    pictures = np.arange(24, dtype=np.uint8).reshape(2, 2, 2, 3)
    mirrored = Transform(mirrored=True, flow=slice(1))(pictures)
    assert (mirrored[1] == pictures[1, :, ::-1]).all()
    assert (mirrored[0, ..., 0] == 255 - pictures[0, :, ::-1, 0]).all()


@given(seed=SEEDS)
def test_a_picture_and_its_mask_move_together_and_only_the_picture_is_relit(seed):
    pair = np.zeros((2, 64, 64, 3), np.uint8)
    pair[:, 22:30, 34:42] = 128
    transform = drawn(seed, slice(1), rotation=20, brightness=0.3, flip=True)
    picture, mask = transform(pair)
    assert abs(centre_of(picture) - centre_of(mask)) < 0.2
    assert mask.max() == 128
    assert picture.max() == round(255 * transform.gain * (128 / 255) ** transform.gamma)
    assert pair.max() == 128


@given(seed=SEEDS)
def test_a_rotation_is_about_the_centre_and_within_its_limit(seed):
    clip = np.zeros((1, 64, 64, 3), np.uint8)
    clip[:, 30:34, 48:52] = 255
    transform = drawn(seed, jitter=0, rotation=20)
    turn = centre_of(transform(clip)[0]) / centre_of(clip[0])
    assert abs(turn) == pytest.approx(1, abs=0.01)
    assert np.angle(turn, deg=True) == pytest.approx(-transform.degrees, abs=0.3)
    assert 0 < abs(transform.degrees) <= 20


@given(seed=SEEDS)
def test_flow_is_neither_turned_nor_relit(seed):
    clip = np.random.default_rng(seed).integers(256, size=(2, 64, 64, 3), dtype=np.uint8)
    assert (drawn(seed, view="flow", jitter=0, rotation=20, brightness=0.3)(clip) == clip).all()


def test_the_centre_crop_keeps_its_share_of_each_side():
    clip = np.full((1, 64, 64, 3), 255, np.uint8)
    clip[:, 8:56, 8:56] = 0
    assert (Transform.centre_crop(64, 1)(clip) == clip).all()
    assert not Transform.centre_crop(64, 0.75)(clip).any()
    assert Transform.centre_crop(64, 0.78)(clip)[0, [0, -1]].all()

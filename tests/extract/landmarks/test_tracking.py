from unittest.mock import Mock

import cv2
import numpy as np
import pytest

from kinesic.extract.landmarks import hands, tracking
from kinesic.extract.landmarks.search import Backoff
from tests.extract.landmarks.scenes import (
    LEFT_HAND,
    NOSE,
    RIGHT_HAND,
    apart,
    clip,
    frames_of,
    pasted,
    tracked,
)

# MediaPipe Holistic's nose, shoulders, elbows, and left wrist and fingertips, in frame 13 of clip 108.
POINTS = [0, 11, 12, 13, 14, 33, 37, 41, 45, 53]
HOLISTIC = np.reshape(
    [96, 58, 142, 111, 60, 114, 177, 160, 43, 183, 170, 88, 169, 67, 146, 41, 156, 36, 181, 43], (-1, 2)
)
TENTH_OF_SHOULDERS = 8.2


@pytest.fixture(scope="module")
def waving(shared_data):
    return frames_of(clip(shared_data, 108))[:14]


@pytest.fixture(scope="module")
def pointing(shared_data):
    return frames_of(clip(shared_data, 88))[:14]


def test_a_body_and_its_raised_hand_are_where_holistic_has_them(waving):
    points = tracked(waving)[13]
    assert apart(points[POINTS], HOLISTIC).max() < TENTH_OF_SHOULDERS
    assert points[POINTS, 2].min() > 0.5
    assert not points[RIGHT_HAND:].any()


def test_in_a_mirror_the_left_hand_is_the_right(waving):
    points = tracked([cv2.flip(frame, 1) for frame in waving])[13]
    assert apart(points[RIGHT_HAND + 8], [320 - 146, 41]) < TENTH_OF_SHOULDERS


def test_optical_flow_carries_a_drifting_person_and_the_networks_still_run_each_second(waving, monkeypatch):
    for module, name in (tracking, "find_body"), (hands, "find_hand"):
        monkeypatch.setattr(module, name, Mock(wraps=getattr(module, name)))
    moves = [np.float32([[1, 0, step / 4], [0, 1, 0]]) for step in range(24)]
    points = tracked([cv2.warpAffine(waving[13], move, (320, 240)) for move in moves])
    assert points[10, [NOSE, LEFT_HAND], 0] - points[2, [NOSE, LEFT_HAND], 0] == pytest.approx(2, abs=0.5)
    assert 3 <= tracking.find_body.call_count <= 6
    assert 3 <= hands.find_hand.call_count <= 10


def test_a_person_who_leaves_is_missing_at_once_and_found_on_returning(waving):
    frames = [*waving[:4], np.zeros_like(waving[0]), *waving[4:7]]
    assert tracked(frames).any(axis=(1, 2)).tolist() == [True] * 4 + [False] + [True] * 3


def test_each_of_two_people_gets_the_landmarks_of_their_own_clip(waving, pointing):
    frames = [np.hstack(pair) for pair in zip(pointing, waving, strict=True)]
    first, second = tracked(frames, 1), tracked(frames, 2)
    assert np.median(apart(first[:, :17], tracked(pointing)[:, :17])) < 3
    assert apart(second[13, POINTS], np.add(HOLISTIC, [320, 0])).max() < TENTH_OF_SHOULDERS
    assert not tracked(frames[:2], 3).any()


@pytest.mark.parametrize("company_from", [0, 2])
def test_nobody_takes_the_number_of_a_person_who_steps_out(waving, pointing, company_from):
    empty = np.zeros_like(waving[0])
    left = [*pointing[:3], empty, empty, *pointing[3:6]]
    right = [empty] * company_from + waving[company_from:8]
    points = tracked([np.hstack(pair) for pair in zip(left, right, strict=True)], 1)
    assert points.any(axis=(1, 2)).tolist() == [True] * 3 + [False] * 2 + [True] * 3
    assert points[..., 0].max() < 330


def test_by_default_the_larger_person_is_followed(waving):
    frame = pasted(cv2.resize(waving[0], (160, 120)), (480, 240), 0, 120)
    frame[:, 160:] = waving[0]
    assert tracked([frame], 1)[0, NOSE, 0] < 160 < tracked([frame])[0, NOSE, 0]


def test_a_small_person_to_one_side_of_a_large_frame_is_found(waving):
    points = tracked([pasted(waving[13], (1920, 1080), 1600, 840)] * 3)[-1]
    assert apart(points[POINTS], np.add(HOLISTIC, [1600, 840])).max() < 1.5 * TENTH_OF_SHOULDERS


@pytest.mark.parametrize("scale", [1, 0.5])
def test_hands_alone_are_found_and_get_no_body(shared_data, scale):
    def points_in(name):
        frames = frames_of(shared_data / f"emergency_signs/video/{name}.mp4")[:4]
        small = [cv2.resize(each, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for each in frames]
        points = tracked([pasted(each, (256, 256), 0, 0) for each in small], fps=5)
        assert not points[:, :LEFT_HAND].any()
        return points[3] / scale

    two, one = points_in("accident/001_1"), points_in("pain/001_1")
    assert apart(two[[LEFT_HAND, RIGHT_HAND]], [[159, 140], [54, 132]]).max() < 15
    assert apart(one[RIGHT_HAND], [73, 158]) < 15
    assert not one[LEFT_HAND:RIGHT_HAND].any()


def test_surgical_tools_are_nobody(shared_data):
    video = cv2.VideoCapture(min(shared_data.glob("knot_tying/video/*")))
    assert not tracked([video.read()[1][..., ::-1].copy() for _ in range(90)][::30], fps=1).any()


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (90, 40)])
def test_noise_of_any_shape_is_nobody(shape):
    assert not tracked([np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)]).any()


def test_a_failing_search_slows_to_once_in_two_seconds():
    search = Backoff(10, 0.5)
    due = np.flatnonzero([search.due() for _ in range(150)])
    assert due[:4].tolist() == [0, 1, 2, 3]
    assert np.diff(due).max() == np.diff(due)[-1] == 20

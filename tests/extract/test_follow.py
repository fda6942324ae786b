"""Crops that follow a person or what moves, and the defaults that choose between them."""

import logging

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kinesic
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.recipe import Recipe
from kinesic.data.store import stored_recipes
from kinesic.data.types import Stream
from kinesic.data.video.reader import open_video
from kinesic.errors import KinesicError
from kinesic.extract.decode import sections
from kinesic.extract.follow.follower import Follower
from kinesic.extract.follow.presence import subject_of
from kinesic.extract.follow.squares import Square
from kinesic.extract.views import Landmarks
from kinesic.pipeline.config import resolve
from kinesic.pipeline.modalities import recipes_for
from tests.extract.common import contents
from tests.scenes import write_rows
from tests.videos import textured, write_video

FLOW = {"view": "flow", "fps": 10, "pooling": "directions", "grid": 4, "size": 64}
# The defaults, with an encoder that needs no conversion.
QUICK = {"modalities.picture": None}


@pytest.fixture
def networks():
    Landmarks.prepare()


def with_dots(places, *, size=(320, 180), radius=8):
    """Yield frames of a still, textured ground, with a white dot at each of some places, or none."""
    ground = next(textured(1, size=size)) // 3
    for place in places:
        yield ground if place is None else cv2.circle(ground.copy(), place, radius, (255, 255, 255), -1)


def frames_of(path):
    return [load() for _, _, load in open_video(Stream(path))]


def pasted(frames, left, top, *, size=(960, 480)):
    for frame in frames:
        canvas = np.full((size[1], size[0], 3), 90, np.uint8)
        canvas[top : top + frame.shape[0], left : left + frame.shape[1]] = frame
        yield canvas


def squares_of(path, **keys):
    follower, squares, before = Follower(Recipe(**keys), Stream(path)), [], None
    for _, seconds, load in open_video(Stream(path)):
        follower.see(seconds, load)
        squares.append(follower.square(frame := follower.frame(load()), before))
        before = frame
    return squares


def rows(path, folder, **keys):
    kinesic.extract(path, folder, config={"modalities": {"picture": keys}})
    return np.array(contents(folder)["video"]["features"], float)


@given(st.integers(-60, 160), st.integers(-60, 160), st.integers(1, 400), st.sampled_from([16, 128]))
def test_a_cut_is_square_and_keeps_shapes_wherever_it_lies(x, y, side, size):
    picture = cv2.circle(np.zeros((80, 120, 3), np.uint8), (60, 40), 30, (255, 255, 255), -1)
    square = Square(complex(x, y), side)
    cut = square.cut(picture, size)
    assert max(cut.shape[:2]) - min(cut.shape[:2]) <= 1
    assert len(cut) < 4 * size
    if square.holds(np.array([29 + 9j, 91 + 71j])):
        left, top, width, height = cv2.boundingRect(cut[..., 0] // 128)
        assert (width, height) == pytest.approx((61 * len(cut) / side,) * 2, abs=2)
        centre = (complex(left + width / 2, top + height / 2) / len(cut) - 0.5 - 0.5j) * side + square.centre
        assert abs(centre - (60 + 40j)) < 2 + 2 * side / len(cut)


def test_the_same_motion_elsewhere_in_the_frame_gives_the_same_flow(tmp_path):
    def likeness(follow):
        found = []
        for left, top in (60, 70), (220, 110):
            places = [(left + 3 * step, top) for step in range(16)]
            frames = (cv2.circle(np.zeros((180, 320, 3), np.uint8), at, 9, (255,) * 3, -1) for at in places)
            path = write_video(tmp_path / f"{left}.mp4", frames, rate=10)
            found.append(rows(path, tmp_path / f"{left}{follow}", **FLOW, follow=follow).ravel())
        return np.corrcoef(found)[0, 1]

    assert likeness("motion") > 0.8 > 0.5 > likeness("none")


def test_motion_that_the_survey_missed_is_never_cropped_away(tmp_path):
    places = [(30 + step % 2 * 9, 30) for step in range(100)]
    places[55:58] = [(280, 150), (288, 150), (296, 150)]  # It falls between two keyframes.
    squares = squares_of(write_video(tmp_path / "a.mp4", with_dots(places), rate=10), follow="motion")
    assert {each.side for each in squares[:55] + squares[59:]} == {128}
    assert all(
        not square or square.holds(np.array([complex(*at)]))
        for square, at in zip(squares, places, strict=True)
    )


def test_a_crop_that_moves_adds_no_flow_of_its_own(tmp_path):
    places = [(20, 20)] * 5 + [None] * 50 + [(200, 60), None, None, (260, 120)] + [None] * 20
    path = write_video(tmp_path / "a.mkv", with_dots(places, radius=3), rate=10, codec="ffv1", options={})
    assert len(set(squares_of(path, follow="motion"))) > 2
    flow = rows(path, tmp_path / "out", **FLOW, follow="motion")
    assert not flow[[54, 57, 60]].any()


def test_a_split_video_gives_the_rows_of_one_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(sections, "MIN_BYTES", 1)
    rng = np.random.default_rng(0)
    places = [
        (40, 40) if step % 25 < 2 or step < 32 else tuple(rng.integers(20, 160, 2).tolist())
        for step in range(300)
    ]
    path = write_video(tmp_path / "a.mp4", with_dots(places), rate=10)
    config = {"modalities": {"flow": FLOW | {"follow": "motion"}}}
    for decoders in 1, 2:
        kinesic.extract(path, tmp_path / str(decoders), config=config, set={"extract.decoders": decoders})
    assert contents(tmp_path / "1") == contents(tmp_path / "2")


def test_a_person_is_framed_alike_anywhere_and_steadily_and_is_followed(networks, shared_data, tmp_path):
    frames = frames_of(shared_data / "upper_body/video/M_00121.avi")[:50]
    path = write_video(tmp_path / "a.mp4", [*pasted(frames, 20, 200), *pasted(frames, 600, 40)], rate=10)
    squares = squares_of(path, follow="person")
    first, last = squares[0], squares[-1]
    assert len(set(squares[:50])) == 1
    assert len(set(squares[65:])) == 1
    assert abs(last.centre - first.centre - (580 - 160j)) < 0.1 * first.side
    assert last.side == pytest.approx(first.side, rel=0.15)
    assert 240 < first.side < 480


def test_of_two_people_the_named_one_is_framed_and_otherwise_both(networks, shared_data, tmp_path):
    clips = (frames_of(shared_data / f"upper_body/video/M_00{n}.avi") for n in (121, 167))
    path = write_video(tmp_path / "a.mp4", map(np.hstack, zip(*clips, strict=False)), rate=10)
    middles = [squares_of(path, follow="person", person=person)[20].centre.real for person in (1, 2)]
    assert middles == pytest.approx([160, 480], abs=50)
    assert all(
        not each or each.holds(np.array([160 + 120j, 480 + 120j]))
        for each in squares_of(path, follow="person")
    )


def test_a_bystander_who_leaves_does_not_stop_the_following(networks, shared_data, tmp_path):
    signer, other = (frames_of(shared_data / f"upper_body/video/M_00{n}.avi") for n in (121, 167))
    frames = [np.hstack([each, other[0] * (step < 3)]) for step, each in enumerate(signer)]
    squares = squares_of(write_video(tmp_path / "a.mp4", frames, rate=10), follow="person")
    assert squares[-1].centre.real == pytest.approx(160, abs=50)
    assert squares[-1].side > 270


def test_hands_alone_keep_their_landmarks_after_a_partial_extraction(shared_data, tmp_path):
    videos = sorted(shared_data.glob("emergency_signs/video/help/00[12]*"))
    kinesic.extract(videos, tmp_path, modalities="video_flow")
    assert list(kinesic.extract(videos, tmp_path, set=QUICK).stores) == ["video_flow", "video_landmarks"]


def test_the_landmarks_take_the_pictures_crop_and_give_way_to_a_column_of_their_name(tmp_path):
    config = resolve({"set": {"modalities.picture.crop": [0, 0, 0.5, 1]}})
    assert config.modalities["landmarks"].crop == (0, 0, 0.5, 1)
    table = write_rows(tmp_path / "m.csv", "video,video_landmarks,person", [("a.mp4", "a.npy", 1)])
    assert recipes_for(read_manifest(table, labels=False, sources=False), config)["video_landmarks"].is_signal


def test_people_and_hands_are_told_from_instruments(networks, shared_data):
    def shows(pattern):
        return subject_of([Stream(path) for path in sorted(shared_data.glob(pattern))])

    assert shows("upper_body/video/*") == "person"
    assert shows("emergency_signs/video/*/*") == "hands"
    assert shows("knot_tying/video/*") == "motion"


def test_each_column_gets_landmarks_only_if_it_shows_people_and_keeps_that(shared_data, tmp_path):
    dots = write_video(tmp_path / "dots.mp4", with_dots([(9 * step, 50) for step in range(20)]), rate=10)
    person = shared_data / "upper_body/video/M_00121.avi"
    kinesic.extract(
        write_rows(tmp_path / "a.csv", "id,room,cage", [("a", person, dots)]), tmp_path / "out", set=QUICK
    )
    made = [(each.stream, each.view, each.follow) for each in stored_recipes(tmp_path / "out")]
    assert sorted(made) == [
        ("cage", "flow", "motion"),
        ("room", "flow", "person"),
        ("room", "landmarks", "none"),
    ]
    with kinesic.open_store(tmp_path / "out/room_landmarks.h5") as store:
        assert store.extent("a").aspect == pytest.approx(4 / 3)

    kinesic.extract(
        write_rows(tmp_path / "b.csv", "id,room,cage", [("b", dots, person)]), tmp_path / "out", set=QUICK
    )
    assert [(each.stream, each.view, each.follow) for each in stored_recipes(tmp_path / "out")] == made


def test_an_older_folder_keeps_the_whole_frame_and_gets_no_landmarks(shared_data, tmp_path):
    videos = sorted(shared_data.glob("upper_body/video/*"))
    kinesic.extract(videos[:1], tmp_path, set=QUICK | {"defaults": 2})
    assert kinesic.extract(videos[:2], tmp_path, set=QUICK).extracted == 1
    assert [(each.view, each.follow) for each in stored_recipes(tmp_path)] == [("flow", "none")]


def test_without_the_networks_the_defaults_go_on_and_say_so(tmp_path, monkeypatch, caplog):
    def refuse():
        raise KinesicError("There is no network.")

    monkeypatch.setattr(Landmarks, "prepare", refuse)
    with caplog.at_level(logging.WARNING, "kinesic"):
        kinesic.extract(write_video(tmp_path / "a.mp4", textured(4)), tmp_path / "out", set=QUICK)
    assert [each.follow for each in stored_recipes(tmp_path / "out")] == ["motion"]
    assert "gets no landmarks" in caplog.text
    assert "There is no network." in caplog.text

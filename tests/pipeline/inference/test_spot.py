"""A run on clips, applied to long recordings and to clips of nothing that it knows."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kinesic
from kinesic.data.types import Segment
from kinesic.errors import KinesicError
from kinesic.train.heads import spotting
from tests.signals import found_and_false, gestures, write_csv
from tests.videos import textured, write_video

MOVES = {"across": 1, "down": 1j, "round": None}
MODALITIES = {
    "picture": {"encoder": "resnet18.a1_in1k", "stage": 1, "size": 32, "pooling": "change", "fps": 10},
    "flow": {"view": "flow", "fps": 10, "pooling": "directions", "grid": 2, "size": 32},
}
OPTIONS = {"train.members": 1, "train.epochs": 15, "train.validation": 0, "extract.runtime": "torch"}


def filmed(plan, rng):
    """Yield the frames of a dot that goes out and back for each class, and rests for None."""
    for label, count in plan:
        for phase in np.arange(count) / count:
            way = (
                (np.exp(2j * np.pi * phase) - 1) / 2
                if label == "round"
                else MOVES.get(label, 0) * np.sin(2 * np.pi * phase)
            )
            place = 32 + 32j + 18 * way
            frame = cv2.circle(
                np.full((64, 64, 3), 60, np.uint8), (int(place.real), int(place.imag)), 9, (230,) * 3, -1
            )
            yield frame + rng.integers(0, 3, frame.shape, np.uint8)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("spot"), np.random.default_rng(0)
    for n, label in enumerate([*MOVES] * 6):
        write_video(folder / f"{n}.mp4", filmed([(label, 10 + n % 5)], rng), rate=10)
    rows = [(f"{n}.mp4", label, "train") for n, label in enumerate([*MOVES] * 6)]
    manifest = write_csv(folder / "m.csv", [("video", "label", "split"), *rows])
    kinesic.run(manifest, folder / "run", config={"modalities": MODALITIES}, set=OPTIONS)
    return folder / "run"


@pytest.fixture(scope="module")
def long(run):
    """A video with pauses of all lengths, its true gestures, and what `--spot` finds in it."""
    labels, pauses = ["down", "round", "round", "across", "down"], [30, 5, 8, 90, 3]
    plan = [
        part for label, pause in zip(labels, pauses, strict=True) for part in ((None, pause), (label, 12))
    ]
    edges = np.cumsum([0, *(count for _, count in plan)]) / 10
    truth = [Segment(*edges[n : n + 2], label) for n, (label, _) in enumerate(plan) if label]
    video = write_video(run.parent / "long.mp4", filmed(plan, np.random.default_rng(1)), rate=10)
    (found,) = kinesic.predict(run, video, features=run.parent / "long", spot=True).segments.values()
    return video, truth, found


def test_every_gesture_is_spotted_once_and_the_rest_is_background(long):
    _, truth, found = long
    assert found_and_false(truth, found) == (5, 0)
    assert [0, *(each.end for each in found)] == pytest.approx(
        [*(each.start for each in found), truth[-1].end]
    )


def test_a_long_video_without_spot_gets_advice(run, long, caplog):
    kinesic.predict(run, run.parent / "0.mp4")
    assert "--spot" not in caplog.text
    kinesic.predict(run, long[0])
    assert "add --spot" in caplog.text


def test_live_gives_one_event_for_each_gesture(run, long):
    video, truth, found = long
    events = list(kinesic.live(run, video, every_frame=True))
    assert [(each.event, each.label) for each in events] == [
        (kind, each.label) for each in truth for kind in ("start", "end")
    ]
    starts = [each.start for each in found if each.label != "background"]
    assert [each.start for each in events[::2]] == pytest.approx(starts, abs=0.11)


@settings(max_examples=5)
@given(st.integers(3, 60))
def test_the_size_of_the_blocks_makes_no_difference(run, long, steps):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spotting, "BLOCK_STEPS", steps)
        (found,) = kinesic.predict(run, long[0], features=run.parent / "long", spot=True).segments.values()
    assert [(each.start, each.label) for each in found] == [(each.start, each.label) for each in long[2]]


def test_a_blank_clip_and_another_scene_get_no_class(run, tmp_path):
    write_video(tmp_path / "a.mp4", [np.zeros((64, 64, 3), np.uint8)] * 12, rate=10)
    write_video(tmp_path / "b.mp4", textured(12, size=(64, 64), shift=0), rate=10)
    write_video(tmp_path / "c.mp4", filmed([("down", 12)], np.random.default_rng(2)), rate=10)
    result = kinesic.predict(run, tmp_path)
    assert [each.label for (each,) in result.segments.values()] == ["background", "background", "down"]
    assert all(set(each) == set(MOVES) for each in result.probabilities.values())


def test_a_run_on_segments_is_refused(tmp_path):
    kinesic.run(
        manifest := gestures(tmp_path, subjects="ab"), tmp_path / "run", epochs=1, set={"train.members": 1}
    )
    with pytest.raises(KinesicError, match="Leave --spot out"):
        kinesic.predict(tmp_path / "run", manifest, spot=True)

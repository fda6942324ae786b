"""With no options, recordings that are idle, unscripted or cut tightly get the right gestures."""

import cv2
import numpy as np
import pytest

import kinesic
from tests.sensor_studies import RATE, mixed, spaced, states, write
from tests.signals import found_and_false, write_csv


class Study:
    def __init__(self, folder, plan, recordings=12, **options):
        self.folder, self.options, self.rng = folder, options, np.random.default_rng(0)
        plans = [plan(self.rng) for _ in range(recordings)]
        kinesic.run(write(folder, "train", plans, self.rng, **options)[0], folder / "run")

    def tally(self, *plans):
        manifest, truths = write(self.folder, "new", plans, self.rng, **self.options)
        segments = kinesic.predict(self.folder / "run", manifest).segments
        return tuple(np.sum([found_and_false(truths[id], segments[id]) for id in truths], axis=0))


@pytest.fixture(scope="module")
def shakes(tmp_path_factory):
    return Study(tmp_path_factory.mktemp("shakes"), mixed, kind="shake")


def test_twenty_idle_minutes_have_only_their_three_gestures(shakes):
    found, false = shakes.tally([("-", 600)], spaced("ABC", shakes.rng, rest=(100, 200)))
    assert found == 3
    assert false <= 1


def test_repeats_with_brief_pauses_stay_apart(shakes):
    found, false = shakes.tally(*(spaced(label * 10, shakes.rng, rest=(0.4, 0.4)) for label in "ABC"))
    assert found >= 27
    assert false <= 1


def test_a_label_does_not_depend_on_where_the_recording_was_cut(shakes):
    plan = [("-", 300), *spaced("ABC" * 8, shakes.rng), *[("A", 2), ("-", 1)] * 60]
    write(shakes.folder, "long", [plan], shakes.rng, kind="shake")
    rows = [
        ("id", "imu", "imu_rate", "start", "end"),
        ("whole", "long0.npy", RATE, 0, ""),
        ("cut", "long0.npy", RATE, 280, 400),
    ]
    segments = kinesic.predict(shakes.folder / "run", write_csv(shakes.folder / "cuts.csv", rows)).segments
    whole, cut = ([each for each in segments[id] if 300 < each.start < 375] for id in ("whole", "cut"))
    assert len(whole) > 40
    assert [each.label for each in cut] == [each.label for each in whole]
    assert [each.confidence for each in cut] == pytest.approx([each.confidence for each in whole], abs=1e-3)


def test_a_held_pose_is_found_however_long_and_however_cut(tmp_path):
    study = Study(tmp_path, mixed, kind="hold")
    held = [("-", 1), ("A", 60), ("-", 1)]
    assert study.tally([("-", 600)], *([(label, 2)] for label in "ABC"), held) == (4, 0)


def test_a_brief_class_is_found_among_long_states(tmp_path):
    study = Study(tmp_path, states, 8, kind="hold")
    assert study.tally(*(states(study.rng) for _ in range(3))) == (18, 0)


def test_the_order_of_training_is_not_forced_on_new_recordings(tmp_path):
    study = Study(tmp_path, lambda rng: spaced(["ABC" * 3], rng)[1:-1], kind="shake", noise=0.7)
    found, _ = study.tally(*(spaced([order], study.rng)[1:-1] for order in ["CBACBA", "ACACAC"] * 3))
    assert found >= 34


def test_neighbouring_gestures_of_one_class_stay_two(tmp_path):
    taught = ["AA", "B", "CCC", "BB", "A"]
    study = Study(tmp_path, lambda rng: spaced(rng.permutation(taught), rng), kind="ramp")
    found, false = study.tally(
        spaced(["AAA", "B", "CC", "BBBB"], study.rng), spaced("ABC", study.rng, (5, 6))
    )
    assert found >= 12
    assert false <= 1


def test_a_frozen_or_noisy_still_is_background(tmp_path, pytestconfig):
    sample, rng = pytestconfig.rootpath, np.random.default_rng(0)
    # One take of each person, without depth, keeps the extraction short.
    rows = [line.split(",") for line in (sample / "data_manifest.csv").read_text().splitlines()[::2]]
    table = "\n".join(",".join(row[:2] + row[3:]) for row in rows).replace("sample/", f"{sample}/sample/")
    (tmp_path / "m.csv").write_text(table)
    kinesic.run(tmp_path / "m.csv", tmp_path / "run", set={"train.refit": 0})
    _, frame = cv2.VideoCapture(str(sample / "sample" / "b1_colour.webm")).read()
    for noise in (0, 3, 8):
        video = cv2.VideoWriter(
            str(tmp_path / f"{noise}.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, frame.shape[1::-1]
        )
        for _ in range(100):
            video.write((frame + rng.normal(0, noise, frame.shape)).clip(0, 255).astype(np.uint8))
        video.release()
    segments = kinesic.predict(tmp_path / "run", sorted(tmp_path.glob("*.avi"))).segments
    assert [[each.label for each in own] for own in segments.values()] == [["background"]] * 3

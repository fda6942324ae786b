from dataclasses import asdict

import cv2
import numpy as np
import pytest

import kinesic
from kinesic import KinesicError
from kinesic.data.recipe import Recipe
from kinesic.data.types import Stream
from kinesic.extract.decode.processors import PENDING_FRAMES
from kinesic.extract.decode.reader import JobReader
from kinesic.extract.jobs import Job
from kinesic.extract.landmarks.tracking import Tracker
from kinesic.extract.landmarks.weights import weights_folder
from kinesic.pipeline.tools.preview import CAPTION, GAP, TILE
from tests.extract.common import contents, run
from tests.extract.landmarks.scenes import LEFT_HAND, NOSE, apart, clip, frames_of
from tests.extract.runtimes.test_openvino import NO_NETWORK
from tests.scenes import write_rows
from tests.videos import write_video

CONFIG = ["landmarks", {"extract.decoders": 1}]


@pytest.fixture(scope="module")
def folder(shared_data, tmp_path_factory):
    """Two people side by side, who vanish for the last two of 16 frames; a manifest; and its features."""
    folder = tmp_path_factory.mktemp("pair")
    pairs = zip(*(frames_of(clip(shared_data, number))[:14] for number in (88, 108)), strict=True)
    frames = [np.hstack(pair)[..., ::-1].copy() for pair in pairs]
    write_video(folder / "pair.mp4", [*frames, *[0 * frames[0]] * 2], rate=10)
    rows = [("second", "pair.mp4", "2", ""), ("cropped", "pair.mp4", "", "0.5 0 1 1")]
    write_rows(folder / "all.csv", "id,video,person,crop", rows)
    kinesic.extract(folder / "all.csv", folder / "features", config=CONFIG)
    return folder


def orange_in(picture):
    """Return the mean x and y of an RGB picture's pixels that have the left hand's colour, as fractions."""
    rows, columns = np.nonzero(abs(picture.astype(int) - [255, 160, 0]).sum(axis=2) < 130)
    return np.array([columns.mean(), rows.mean()]) / picture.shape[1::-1]


def test_rows_are_fractions_of_the_whole_frame_and_absent_where_nobody_is(folder):
    with kinesic.open_store(folder / "features/video_landmarks.h5") as store:
        for id in "second", "cropped":
            points = store[id].reshape(16, 75, 3) * [640, 240, 1]
            assert apart(points[13, [NOSE, LEFT_HAND + 8]], [[416, 58], [466, 41]]).max() < 8
            assert np.isnan(points[14:]).all()
            assert np.isfinite(points[:14]).all()


@pytest.mark.parametrize("scene", ["people", "hands alone"])
def test_threads_give_exactly_the_rows_of_one(folder, shared_data, scene):
    signs = sorted(shared_data.glob("emergency_signs/video/*/*"))
    stream = Stream(folder / "pair.mp4" if scene == "people" else signs[0])
    job = Job("", stream, {"points": Recipe(view="landmarks", fps=10)})
    one, several = ([*JobReader({}, threads).read(job)] for threads in (1, 2))
    assert len(one[0].values) > PENDING_FRAMES
    assert np.nanmax(one[0].values[:, 3 * LEFT_HAND :]) > 0
    np.testing.assert_equal([*map(asdict, several)], [*map(asdict, one)])


def test_an_error_in_a_thread_reaches_the_caller(folder, monkeypatch):
    def refuse(*_):
        raise KinesicError("no body")

    monkeypatch.setattr(Tracker, "body", refuse)
    with pytest.raises(KinesicError, match="no body"):
        [*JobReader({}, 2).read(Job("", Stream(folder / "pair.mp4"), {"points": Recipe(view="landmarks")}))]


def test_shards_give_the_same_rows_with_no_network_no_telemetry_and_no_torch(folder, tmp_path):
    (home := tmp_path / "home").mkdir()
    env = {"CI": None, "GITHUB_ACTIONS": None, "HOME": str(home), "KINESIC_WEIGHTS": str(weights_folder())}
    code = f"""{NO_NETWORK}
import kinesic
from kinesic.extract.landmarks.networks import network
for shard in "0/2", "1/2", None:
    kinesic.extract(sys.argv[1], sys.argv[2], config="landmarks", shard=shard)
network("hand_recrop")
assert not attempts
assert not any(map(sys.modules.get, ["openvino_telemetry", "mediapipe", "torch"]))
"""
    assert run(folder / "all.csv", tmp_path / "out", code=code, env=env) == (0, "")
    np.testing.assert_equal(contents(tmp_path / "out"), contents(folder / "features"))
    assert not list(home.iterdir())


def test_a_person_who_is_not_there_and_an_encoder_are_explained(folder, tmp_path, caplog):
    manifest = write_rows(tmp_path / "m.csv", "id,video,person,end", [("a", folder / "pair.mp4", 3, 0.2)])
    assert not kinesic.extract(manifest, tmp_path / "out", config=CONFIG).failures
    assert "never shows a person 3. Set `person` to 2 or less" in caplog.text
    with pytest.raises(KinesicError, match="Remove its encoder"):
        kinesic.extract(manifest, tmp_path / "b", config=[*CONFIG, {"modalities.landmarks.encoder": "vgg16"}])


def test_preview_draws_the_skeleton(shared_data, tmp_path):
    kinesic.preview(clip(shared_data, 108), tmp_path / "p.png", frames=1, config=CONFIG)
    top = 2 * (GAP + CAPTION) + TILE + TILE // 8
    drawn = cv2.imread(tmp_path / "p.png")[top : top + TILE * 3 // 4, GAP : GAP + TILE, ::-1]
    assert orange_in(drawn) == pytest.approx([0.52, 0.26], abs=0.06)


def test_predict_and_live_agree_and_the_labelled_video_has_the_skeleton(shared_data, tmp_path):
    (tmp_path / "wave.csv").write_text("start,end,label\n0.5,2.0,wave\n")
    manifest = write_rows(
        tmp_path / "m.csv",
        "id,video,annotations,split",
        [
            (number, clip(shared_data, number), "wave.csv", split)
            for number, split in ((108, "train"), (88, "test"))
        ],
    )
    small = {"head.channels": 16, "train": {"members": 1, "epochs": 40, "learning_rate": 0.003}}
    kinesic.extract(manifest, tmp_path / "features", config=CONFIG)
    kinesic.train(manifest, tmp_path / "features", tmp_path / "run", config=[*CONFIG, "causal", small])
    result = kinesic.predict(tmp_path / "run", clip(shared_data, 108), tmp_path / "drawn.avi")
    (segments,) = result.segments.values()
    waves = [(each.start, each.end) for each in segments if each.label == "wave"]
    events = kinesic.live(tmp_path / "run", clip(shared_data, 108), every_frame=True)
    assert [(each.start, each.end) for each in events if each.event == "end"] == waves
    assert any(start < 1 < end for start, end in waves)
    assert orange_in(frames_of(tmp_path / "drawn.avi")[13][:360]) == pytest.approx([0.52, 0.26], abs=0.04)

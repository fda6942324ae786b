import json
import os
import time

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

import kinesic
from kinesic.cli.main import cli
from kinesic.data.types import Segment, Stream
from kinesic.data.video.reader import open_video
from kinesic.errors import KinesicError
from kinesic.models.heads.registry import HEADS
from kinesic.pipeline.inference.live import LiveStats, _events
from kinesic.pipeline.inference.streaming import Step, StreamingPredictor


def causal_run(trained, head="tmmf", rate=7, modalities="colour,colour_flow"):
    settings = {"train.rate": rate, "train.batch_size": 1, "train.validation": 0}
    return trained(
        f"causal-{head}-{rate}", "causal", head=head, modalities=modalities, epochs=30, set=settings
    )


@pytest.fixture
def causal(trained):
    return causal_run(trained)


@pytest.fixture(scope="module")
def short(data):
    """A second of video at 30 fps."""
    writer = cv2.VideoWriter(str(path := data / "short.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 30, (128, 96))
    for _, _, load in open_video(Stream(data / "sample/f1_colour.webm", end=3)):
        writer.write(load())
    writer.release()
    return path


# Steps never line up with frames. In the last case they outrun the frames, and a stream is missing.
@pytest.mark.parametrize("case", [*([head] for head in HEADS), ["tmmf", 13, "colour_flow,wrist"]], ids=str)
def test_streamed_output_equals_offline_output(data, trained, case):
    run = causal_run(trained, *case)
    video = data / "sample/f1_colour.webm"
    (offline,) = kinesic.predict(run, video).segments.values()
    gestures = [each for each in offline if each.label != "background"]
    events = list(kinesic.live(run, video, every_frame=True))
    assert len(gestures) > 1
    assert [(each.event, each.label) for each in events] == [
        (event, each.label) for each in gestures for event in ("start", "end")
    ]
    streamed, whole = ([(s.start, s.end, s.confidence) for s in side] for side in (events[1::2], gestures))
    np.testing.assert_allclose(streamed, whole, atol=1e-4)


def test_streaming_pools_changes_as_extraction_does(data, tmp_path):
    picture = {"encoder": "resnet18", "size": 32, "stage": 1, "pooling": "change", "precision": "fp32"}
    small = {"modalities": {"picture": picture}, "train.members": 1}
    kinesic.run(data / "all.csv", tmp_path, config=["causal", small], modalities="colour", epochs=5)
    video = data / "sample/f1_colour.webm"
    (offline,) = kinesic.predict(tmp_path, video).segments.values()
    whole = [each.confidence for each in offline if each.label != "background"]
    streamed = [each.confidence for each in kinesic.live(tmp_path, video, every_frame=True)][1::2]
    assert len(whole) > 1
    np.testing.assert_allclose(streamed, whole, atol=1e-3)


def test_state_does_not_grow(causal):
    predictor = kinesic.load(causal)
    streaming = StreamingPredictor(
        predictor.heads.models[0], {"colour": predictor.heads.recipes()["colour"]}, predictor.engine
    )
    sizes = []
    for index in range(100):
        list(streaming.see(index, index / 10, lambda: np.zeros((32, 32, 3), np.uint8)))
        sizes.append((len(streaming._chunks["colour"]), sum(map(len, streaming._memory.values()))))
    assert max(sizes[50:]) <= max(sizes[:50])


def test_the_command_prints_json_lines(data, causal):
    words = ["live", str(causal), "--source", str(data / "sample/f1_colour.webm"), "--every-frame"]
    start, end, *_ = map(json.loads, CliRunner().invoke(cli, words).stdout.splitlines())
    assert (start["event"], start["end"], end["event"]) == ("start", None, "end")
    assert end["end"] > end["start"] == start["start"]


def test_a_file_plays_at_its_own_pace_and_drops_frames_when_behind(causal, short, monkeypatch, caplog):
    see = StreamingPredictor.see

    def stumble(self, index, *frame):
        time.sleep(0.4 * (index == 3))
        return see(self, index, *frame)

    monkeypatch.setattr(StreamingPredictor, "see", stumble)
    events, began = kinesic.live(causal, short, tally=(tally := LiveStats())), time.monotonic()
    list(events)
    assert time.monotonic() - began > 0.95
    assert tally.frames == 30 == tally.dropped + tally.delays_ms.total()
    assert tally.dropped >= 7
    assert "frames are dropped" in caplog.text


def test_a_digit_is_a_camera_whose_loss_is_reported(causal, short, monkeypatch):
    file = cv2.VideoCapture(str(short))

    class Device:
        isOpened, release = file.isOpened, file.release

        def read(self):
            time.sleep(0.01)
            return file.read()

    monkeypatch.setattr(cv2, "VideoCapture", {3: Device()}.get)
    with pytest.raises(KinesicError, match="Camera 3: it has stopped"):
        list(kinesic.live(causal, "3", tally=(tally := LiveStats())))
    assert tally.frames == 30


def test_an_interrupt_ends_the_open_gesture():
    def steps():
        yield from (Step(Segment(0, 1, "wave", 0.5), False), Step(Segment(1, 2, "wave", 1.0), False))
        raise KeyboardInterrupt

    events = _events(steps(), ignore=[])
    assert next(events).event == "start"
    assert vars(next(events)) == {"event": "end", "label": "wave", "start": 0, "end": 2, "confidence": 0.75}
    with pytest.raises(KeyboardInterrupt):
        next(events)


def test_a_repeat_is_an_event_of_its_own():
    steps = (Step(Segment(n, n + 1, "wave", 1.0), n == 2) for n in range(4))
    ends = [(each.start, each.end) for each in _events(steps, ignore=[]) if each.event == "end"]
    assert ends == [(0, 2), (2, 4)]


def test_only_runs_that_need_no_future_stream(run, trained, short):
    for refused in (run, trained("lstm", head="lstm", epochs=1)):
        with pytest.raises(KinesicError, match=r"cannot stream.*-c causal"):
            kinesic.live(refused, short)
    plain = trained("uncentred", head="lstm", epochs=1, set={"head.centre": 0})
    list(kinesic.live(plain, short, every_frame=True, tally=(tally := LiveStats())))
    assert tally.frames == 30


@pytest.mark.parametrize(
    ("source", "message"), [("none://camera", "never opened"), ("absent.mp4", "no such file")]
)
def test_other_sources_are_refused(causal, source, message):
    with pytest.raises(KinesicError, match=message):
        kinesic.live(causal, source)


def test_the_window_shows_the_stream_or_says_why_not(causal, short):
    if os.environ.get("DISPLAY"):
        list(kinesic.live(causal, short, every_frame=True, window=True, tally=(tally := LiveStats())))
        assert tally.frames == 30
    else:
        with pytest.raises(KinesicError, match="--window needs"):
            kinesic.live(causal, short, window=True)

import pytest

from kinesic.data.runs.records import RecordingResult
from kinesic.data.types import Extent, Segment
from kinesic.train.heads.false_alarms import least_confidence, without_doubtful


def track(*parts):
    return tuple(
        Segment(n, n + 1, "background" if label == "-" else label, p) for n, (label, p) in enumerate(parts)
    )


@pytest.mark.parametrize(("count", "confidence", "least"), [(10, 0.4, 0.22), (10, 0.99, 0.4), (9, 0.99, 0)])
def test_the_threshold_follows_the_gestures_that_were_right(count, confidence, least):
    truth = track(*[("a", None)] * count, ("b", None))
    predicted = track(*[("a", confidence)] * count, ("a", 0.01), ("a", 0.01), ("-", 0.01))
    assert least_confidence([RecordingResult("", None, Extent(0, 20, 1), truth, predicted)]) == pytest.approx(
        least
    )


def test_only_a_doubtful_gesture_between_pauses_is_dropped():
    segments = track(
        ("-", 0.8), ("a", 0.3), ("-", 0.6), ("a", 0.5), ("-", 1), ("a", 0.1), ("b", 0.1), ("-", 1)
    )
    first, *rest = without_doubtful(segments, 0.4)
    assert (first.start, first.end, first.label, first.confidence) == (0, 3, "background", pytest.approx(0.7))
    assert tuple(rest) == segments[3:]

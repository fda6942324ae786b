import numpy as np
import pytest

from kinesic.data.manifest.reader import read_manifest
from kinesic.data.timeline import Timeline
from kinesic.data.types import Extent
from tests.signals import write_csv


def waves(start, end, tier="", pause=2):
    return [(time, time + 1, "wave", tier) for time in range(start, end, 1 + pause)]


def unannotated(folder, files, seconds=300, header=("start", "end"), rate=1):
    """Return the `?` time of each file, as (start, end, tier)."""
    for n, rows in enumerate(files):
        write_csv(
            folder / f"{n}.csv",
            [(*header, "label", "tier"), *((a * rate, b * rate, *r) for a, b, *r in rows)],
        )
    write_csv(
        folder / "m.csv", [("video", "annotations"), *((f"{n}.mp4", f"{n}.csv") for n in range(len(files)))]
    )
    rows = read_manifest(folder / "m.csv", sources=False).recordings
    truths = map(Timeline(Extent(0, seconds, 10)).truth, rows)
    return [[(each.start, each.end, each.tier) for each in truth if each.label == "?"] for truth in truths]


@pytest.mark.parametrize("unit", [{}, {"header": ("start_frame", "end_frame"), "rate": 10}])
def test_a_long_tail_or_head_is_not_annotated(tmp_path, caplog, unit):
    found = unannotated(tmp_path, [waves(2, 60), waves(2, 295), waves(200, 299)], **unit)
    assert found == [[(60, 300, "")], [], [(0, 200, "")]]
    assert "0.mp4: 60.0 to 300.0 s is far longer" in caplog.text
    assert f"labelled background in {tmp_path / '0.csv'}" in caplog.text


def test_the_time_between_two_samples_is_not_annotated(tmp_path):
    files = [waves(2, 30) + waves(200, 230), waves(2, 60)]
    assert unannotated(tmp_path, files) == [[(30, 200, ""), (228, 300, "")], [(60, 300, "")]]


def test_an_explicit_row_settles_it(tmp_path):
    files = [
        [*waves(2, 60), (60, 300, "background", "")],
        [*waves(2, 290), (290, 999, "?", "")],
        [],
        waves(2, 60),
    ]
    assert unannotated(tmp_path, files) == [[], [(290, 300, "")], [], [(60, 300, "")]]


@pytest.mark.parametrize(
    "files",
    [
        [waves(5, 200, pause=60)] * 3,  # Rare gestures.
        [waves(10, 11)] * 9,  # One gesture a recording.
        [waves(100, 104, pause=0)] * 9,  # One burst in each.
        [waves(2, 8) + waves(150, 156) + waves(290, 296)] * 3,  # Bursts that are minutes apart.
        [waves(40, 260, pause=0)] * 3,  # A wait before and after a task.
    ],
)
def test_rest_stays_rest(tmp_path, files):
    assert not any(unannotated(tmp_path, files))


def test_tiers_are_judged_together_and_alone(tmp_path):
    nod = [(5, 6, "nod", "head")]
    files = [
        waves(2, 60, "hand") + nod,
        waves(2, 299, "hand") + nod,
    ]
    assert unannotated(tmp_path, files) == [[(60, 300, "hand"), (60, 300, "head")], []]
    files = [waves(2, 299, "left") + waves(2, 60, "right"), waves(2, 299, "left")]
    assert unannotated(tmp_path, files) == [[(60, 300, "right")], [(0, 300, "right")]]


def test_gestures_at_random_times_leave_no_time_unannotated(tmp_path):
    rng = np.random.default_rng(0)
    for mean in (2, 10, 40) * 5:
        starts = (np.cumsum(1 + rng.exponential(mean, 200)) for _ in range(8))
        assert not any(
            unannotated(tmp_path, [[(t, t + 1, "wave", "") for t in own if t < 299] for own in starts])
        )


@pytest.mark.parametrize("name", ["hand_gestures", "gesture_phases"])
def test_real_idle_recordings_are_fully_annotated(shared_data, name):
    for row in read_manifest(shared_data / name).recordings:
        assert len(Timeline.of_source(row.first_stream).truth(row)) == len(row.segments)

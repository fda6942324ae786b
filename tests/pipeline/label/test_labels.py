import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kinesic.data.manifest.reader import read_manifest
from kinesic.data.timeline import Timeline
from kinesic.data.types import Extent
from kinesic.pipeline.label.files import read_labels, write_labels
from kinesic.pipeline.label.labels import Interval, Labels

# Long enough for rest to be taken for a gap in the annotations.
EXTENT, TIERS = Extent(0, 600, 10), ("left", "right")
BLANK = Labels.of(EXTENT, TIERS, [Interval(0, 600, "?", tier) for tier in TIERS])
STROKES = st.lists(
    st.builds(
        lambda start, length, *rest: Interval(start, start + length, *rest),
        st.integers(-5, 605),
        st.sampled_from([0, 1, 2, 3, 50, 400]),
        st.sampled_from(["a", "=b", "background", "?"]),
        st.sampled_from(TIERS),
        st.sampled_from([(), (("label_source", "proposal"),), (("note", 'x, "y"'),)]),
    ),
    max_size=12,
)


@given(STROKES)
def test_painting_is_assigning_to_each_second_and_each_step_can_be_undone(strokes):
    labels, seconds = BLANK, {tier: np.full(600, "?", object) for tier in TIERS}
    for stroke in strokes:
        before, labels = labels, labels.painted([stroke])
        seconds[stroke.tier][max(0, stroke.start) : max(0, stroke.end)] = stroke.label
        assert labels.painted(before.lost_in(labels)).version == before.version
    for tier, own in labels.tiers.items():
        assert all(a.end == b.start for a, b in itertools.pairwise(own))
        assert [each.label for each in own for _ in range(int(each.end - each.start))] == [*seconds[tier]]
        assert labels.unchecked(100, 300, tier) == (seconds[tier][100:300] == "?").mean()


@given(strokes=STROKES)
def test_training_reads_from_the_file_just_what_the_page_shows(tmp_path_factory, strokes):
    folder = tmp_path_factory.getbasetemp()
    quick = [Interval(start, start + 1, "a", "left") for start in range(10, 40, 2)]
    labels = BLANK.painted([Interval(0, 600, "background", "left"), *quick, *strokes])
    write_labels(folder / "painted.csv", labels)
    (folder / "painting.csv").write_text("id,annotations\nr,painted.csv")
    manifest = read_manifest(folder / "painting.csv", sources=False)
    assert read_labels(manifest.recordings[0], Timeline(EXTENT), manifest.tiers) == labels


def test_two_gestures_of_one_class_stay_two():
    labels = BLANK.painted([Interval(1, 5, "a", "left"), Interval(3, 5, "a", "left")])
    assert [each[:3] for each in labels.tiers["left"][1:3]] == [(1, 3, "a"), (3, 5, "a")]

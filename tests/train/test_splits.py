from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinesic import KinesicError
from kinesic.data.runs.records import Split
from kinesic.data.types import Recording, Stream
from kinesic.train import splits as splitting
from kinesic.train.overlaps import excerpts_of


def make_splits(rows, **options):
    return splitting.make_splits(rows, excerpts_of(rows), **options)


def recordings(subjects, labels=None, splits=None):
    return [
        Recording(
            str(n),
            {"video": Stream(Path(str(n)))},
            (labels or "x" * 99)[n],
            subject=subject,
            split=splits and splits[n],
        )
        for n, subject in enumerate(subjects)
    ]


@given(
    st.lists(st.sampled_from("abcdefgh"), min_size=3, max_size=40).filter(lambda s: len(set(s)) > 2),
    st.sampled_from([None, 2, 3, "subject"]),
    st.integers(0, 99),
)
def test_no_subject_is_on_two_sides_and_no_recording_is_lost(subjects, folds, seed):
    splits = make_splits(recordings(subjects), folds=folds, validation=0.15, seed=seed)
    for split in splits:
        sides = [{subjects[int(id)] for id in side} for side in (split.train, split.val, split.test)]
        assert sum(map(len, sides)) == len(set(subjects))
        assert sorted(map(int, split.train + split.val + split.test)) == list(range(len(subjects)))
        assert split.train
        assert split.test
    if folds:
        assert sorted(int(id) for split in splits for id in split.test) == list(range(len(subjects)))


def test_two_of_eight_subjects_are_held_out():
    assert len(make_splits(recordings("abcdefgh"), folds=None, validation=0.15, seed=0)[0].test) == 2


def test_a_class_with_one_clip_stays_in_training_and_the_rest_are_held_out_evenly():
    labels = "a" * 8 + "b" * 8 + "c"
    for seed in range(10):
        (split,) = make_splits(recordings([None] * 17, labels), folds=None, validation=0.15, seed=seed)
        assert "16" in split.train
        assert sorted(labels[int(id)] for id in split.test) == ["a", "a", "b", "b"]


def test_the_manifests_own_split_is_kept():
    marked = recordings("aabc", splits=["train", "test", "val", None])
    (split,) = make_splits(marked, folds=None, validation=0.5, seed=0)
    assert (split.train, split.val, split.test) == (("0", "3"), ("2",), ("1",))


def test_a_test_class_absent_from_training_is_named(caplog):
    make_splits(recordings("ab", "xy", ["train", "test"]), folds=None, validation=0, seed=0)
    assert "never trained on, and so always wrong: 'y'" in caplog.text


@pytest.mark.parametrize(
    ("subjects", "folds", "message"),
    [(["a", None], "subject", "needs a subject for: 1"), ("aab", 3, "at least 3 subjects, and there are 2")],
)
def test_impossible_folds_are_refused(subjects, folds, message):
    with pytest.raises(KinesicError, match=message):
        make_splits(recordings(subjects), folds=folds, validation=0, seed=0)


def test_an_empty_split_cell_never_puts_a_held_out_subject_in_training():
    with pytest.raises(KinesicError, match="split is empty for 1,"):
        make_splits(recordings("aab", splits=["test", None, None]), folds=None, validation=0, seed=0)


def test_a_lone_subject_is_not_divided_and_the_way_to_scores_is_named(caplog):
    (split,) = make_splits(recordings("aaa"), folds=None, validation=0.15, seed=0)
    assert split.train == ("0", "1", "2")
    assert "mark rows as train and test" in caplog.text


@given(st.lists(st.integers(2, 12), min_size=3, max_size=5), st.sampled_from([None, 2]), st.integers(0, 99))
def test_adding_a_class_leaves_the_split_of_the_others_alone(sizes, folds, seed):
    rows = [
        Recording(f"{label}/{n}", {"video": Stream(Path(f"{label}/{n}"))}, label)
        for label, size in zip("abcdef", [*sizes, 16], strict=False)
        for n in range(size)
    ]
    others = [each for each in rows if each.label != "a"]
    before, after = (make_splits(each, folds=folds, validation=0.15, seed=seed) for each in (others, rows))
    assert before == tuple(split.among({each.id for each in others}) for split in after)


def test_adding_a_class_that_some_subjects_sign_holds_the_same_subjects_out():
    rows = recordings("aabbccddeeffgghh", "xy" * 8)
    more = [Recording(f"new{n}", {"video": Stream(Path(n))}, "a", subject=n) for n in "hgdca"]
    (before,), (after,) = (
        make_splits(each, folds=None, validation=0.15, seed=0) for each in (rows, more + rows)
    )
    assert before == after.among({each.id for each in rows})


def test_many_small_classes_still_give_a_quarter():
    rows = [Recording(str(n), {"video": Stream(Path(str(n)))}, str(n // 2)) for n in range(800)]
    assert len(make_splits(rows, folds=None, validation=0, seed=0)[0].test) == pytest.approx(200, rel=0.15)


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 60), st.integers(1, 6)), min_size=2),
    st.booleans(),
)
def test_ranges_that_overlap_are_never_on_two_sides(windows, named):
    rows = [
        Recording(
            str(n), {"v": Stream(Path(file), None, at, at + length)}, "x", subject=str(n) * named or None
        )
        for n, (file, at, length) in enumerate(windows)
    ]
    (split,) = make_splits(rows, folds=None, validation=0.15, seed=0)
    seconds = [
        {(windows[int(id)][0], windows[int(id)][1] + t) for id in side for t in range(windows[int(id)][2])}
        for side in (split.train, split.val, split.test)
    ]
    assert sum(map(len, seconds)) == len(set().union(*seconds))


def test_ranges_of_one_file_that_only_touch_can_be_held_out():
    rows = [Recording(str(n), {"video": Stream(Path("long"), None, n, n + 1)}, "x") for n in range(8)]
    assert len(make_splits(rows, folds=None, validation=0, seed=0)[0].test) == 2


def test_one_mask_for_all_rows_does_not_join_them():
    rows = [Recording(n, {"video": Stream(Path(n)), "mask": Stream(Path("mask"))}, "x") for n in "abcdefgh"]
    assert len(make_splits(rows, folds=None, validation=0, seed=0)[0].test) == 2


@pytest.mark.parametrize("splits", [None, ["test", None, "train", None]])
def test_a_subject_typed_only_on_each_persons_first_row_is_refused(splits):
    with pytest.raises(KinesicError, match=r"Write the subject in every row(.|\n)*1: the subject is empty"):
        make_splits(recordings(["a", None, "b", None], splits=splits), folds=None, validation=0, seed=0)


def test_an_earlier_split_is_kept_only_while_it_is_sound():
    sound, divided = (Split(("0", "1"), (), ("2", "3")),), (Split(("0", "2"), (), ("1", "3")),)
    options = {"folds": None, "validation": 0, "seed": 0}
    for kept in (sound, (Split(("2", "3"), (), ("0", "1")),)):
        assert make_splits(recordings("aabb"), earlier=[divided, kept], **options) == kept
    assert make_splits(recordings("aabbc"), earlier=[sound], **options) != sound
    assert (
        make_splits(recordings("aabb", splits=["test", "test", None, None]), earlier=[sound], **options)
        != sound
    )

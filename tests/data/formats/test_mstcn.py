from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kinesic import KinesicError, import_
from kinesic.data.formats import mstcn
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.store import Store
from kinesic.data.types import Manifest, Recording, Segment, Stream
from tests.stores import make_store
from tests.videos import numbered, write_video


def manifest_of(folder, *recordings):
    return Manifest(folder / "m.csv", recordings, {"video": "pictures"}, "segment")


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(1, 5), st.sampled_from(["a b", "手", "?", None])), min_size=1, max_size=6)
)
def test_features_and_segments_survive_a_write_and_a_read(tmp_path_factory, runs):
    folder = tmp_path_factory.mktemp("mstcn")
    edges = np.cumsum([0, *(rows for rows, _ in runs)]).tolist()
    segments = tuple(
        Segment(edges[i] / 10, edges[i + 1] / 10, name) for i, (_, name) in enumerate(runs) if name
    )
    values = np.random.default_rng(0).normal(size=(edges[-1], 3)).astype(np.float32)
    given = Recording("../a.mp4", {}, segments=segments, subject="S", split="test")
    with Store(make_store(folder / "video.h5", {given.id: values})) as store:
        mstcn.write(folder / "out", [store], manifest_of(folder, given))
    (found,) = mstcn.read(folder / "out", copies=folder / "copies")
    assert replace(found, streams={}) == given
    assert np.array_equal(np.load(found.streams["features"].path), values)


def test_stores_are_aligned_by_time_in_the_usual_layout(tmp_path):
    fast = Store(make_store(tmp_path / "video.h5", {id: np.arange(4.0)[:, None] for id in "AB"}, rate=10))
    slow = Store(make_store(tmp_path / "imu.h5", {"A": np.array([[7.0], [8.0]])}, rate=4))
    first = Recording("A", {}, segments=(Segment(0.1, 0.3, "a b"),), split="train")
    second = Recording("B", {}, segments=(), split="test")
    out = mstcn.write(tmp_path / "out", [fast, slow], manifest_of(tmp_path, first, second))
    assert np.load(out / "features/A.npy").tolist() == [[0, 1, 2, 3], [7, 7, 8, 8]]
    assert np.load(out / "features/B.npy")[1].tolist() == [0, 0, 0, 0]
    assert (out / "groundTruth/A.txt").read_text() == "background\na_b\na_b\nbackground\n"
    assert (out / "mapping.txt").read_text() == "0 a_b\n1 background\n"
    assert (out / "splits/test.split1.bundle").read_text() == "B.txt\n"
    unextracted = replace(second, streams={"imu": Stream(tmp_path / "b.npy")})
    with pytest.raises(KinesicError, match="B: no features"):
        mstcn.write(out, [fast, slow], manifest_of(tmp_path, unextracted))


@pytest.fixture
def layout(tmp_path):
    for folder in ("features", "groundTruth", "splits"):
        (tmp_path / folder).mkdir()
    (tmp_path / "mapping.txt").write_text("0 SIL\n1 pour\n")
    for name, part in (("a b", "train"), ("c", "test")):
        np.save(tmp_path / f"features/{name}.npy", np.zeros((5, 3)))
        (tmp_path / f"groundTruth/{name}.txt").write_text("SIL\npour\npour\n")
        (tmp_path / f"splits/{part}.split2.bundle").write_text(f"{name}.txt\n")
    return tmp_path


def test_import_uses_the_rate_and_the_bundles(layout):
    train, test = read_manifest(
        import_("mstcn", layout, layout / "m.csv", rate=2, split=2).manifest
    ).recordings
    assert (train.id, train.split, test.split) == ("a b", "train", "test")
    assert train.segments == (Segment(0, 0.5, "SIL"), Segment(0.5, 1.5, "pour"))
    assert np.load(train.streams["features"].path).shape == (3, 5)


def test_faults_are_listed_together(layout):
    np.save(layout / "features/a b.npy", np.zeros((5, 4)))
    (layout / "groundTruth/c.txt").write_text("SIL\nstir\npour\n")
    with pytest.raises(KinesicError, match=r"(?s)\(5, 4\), but 3 labels.*line 2: the class 'stir'"):
        import_("mstcn", layout, layout / "m.csv")


def test_a_pickle_is_not_loaded(layout):
    np.save(layout / "features/c.npy", np.full((5, 3), None))
    with pytest.raises(KinesicError, match="not an array of numbers"):
        import_("mstcn", layout, layout / "m.csv")


@pytest.mark.parametrize(
    "lists",
    [
        {
            "splits/train.split3.bundle": "#bundle\r\n./data/groundTruth/a b.txt\r\n",
            "splits/test.split3.bundle": "c.npy",
        },
        {"splits/Split_3/train.txt": "a b\n", "splits/Split_3/test.txt": "c\n\n"},
    ],
)
def test_lists_and_arrays_are_taken_as_they_are_published(layout, lists):
    for name, text in lists.items():
        (layout / name).parent.mkdir(exist_ok=True)
        (layout / name).write_text(text)
    (layout / "mapping.txt").rename(layout / "splits/mapping_bf.txt")
    (layout / "groundTruth/c.txt").write_text("0\n" * 10 + "1\n" * 21)
    np.save(layout / "features/c.npy", np.zeros((30, 5)))
    train, test = read_manifest(
        import_("mstcn", layout, layout / "m.csv", rate=10, split=3).manifest
    ).recordings
    assert (train.id, train.split, test.split) == ("a b", "train", "test")
    assert test.segments == (Segment(0, 1, "SIL"), Segment(1, 3, "pour"))
    assert np.load(test.streams["features"].path).shape == (30, 5)


def test_videos_stand_in_for_features(layout):
    for name in ("a b", "c"):
        (layout / f"features/{name}.npy").rename(layout / f"{name}.mp4")
    rows = read_manifest(import_("mstcn", layout, layout / "m.csv", rate=2).manifest).recordings
    assert [row.streams["video"].path.name for row in rows] == ["a b.mp4", "c.mp4"]
    assert [row.first_stream.end for row in rows] == [1.5, 1.5]
    write_video(layout / "c.mp4", numbered(30, size=(16, 16)))
    with pytest.raises(KinesicError, match=r"c\.mp4 has 30 frames, but 3 labels"):
        import_("mstcn", layout, layout / "m.csv")


@pytest.mark.parametrize("steps", [39, 40])
@pytest.mark.parametrize("axes", [(0, 1), (1, 0)])
def test_an_array_about_as_long_as_it_is_wide_lies_as_the_others_do(layout, steps, axes):
    values = np.arange(steps * 40.0).reshape(steps, 40)
    np.save(layout / "features/a b.npy", np.zeros((3, 40)).transpose(axes))
    np.save(layout / "features/c.npy", values.transpose(axes))
    (layout / "groundTruth/c.txt").write_text("pour\n" * 40)
    row = read_manifest(import_("mstcn", layout, layout / "m.csv").manifest).recordings[1]
    assert np.array_equal(np.load(row.first_stream.path), values)

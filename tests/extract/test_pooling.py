import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kinesic
from kinesic.data.recipe import Recipe
from kinesic.extract.pooling import ChangePooling
from kinesic.extract.views import VIEWS
from tests.videos import textured, write_video


def test_a_row_is_what_moved_and_then_how_much():
    maps = np.array([[[1, 2], [3, 6]], [[1, 2], [7, 6]], [[1, 2], [7, 6]]], np.float32)
    expected = [[2, 4, 0, 0], [7, 6, 8**0.5, 0], [4, 4, 0, 0]]
    np.testing.assert_allclose(ChangePooling()(maps), expected, atol=1e-6)


@given(st.integers(1, 8), st.permutations(range(6)))
def test_rows_depend_neither_on_place_nor_on_chunks(cut, places):
    maps, changes = np.random.default_rng(cut).random((9, 6, 4), np.float32), ChangePooling()
    pieces = [changes(piece[:, places]) for piece in (maps[:cut], maps[cut:])]
    np.testing.assert_allclose(np.vstack(pieces), ChangePooling()(maps), atol=1e-6)


@pytest.mark.parametrize("runtime", ["auto", "torch"])
def test_each_recording_is_compared_with_its_own_previous_frame(tmp_path, runtime):
    for seed in range(3):  # Each has several chunks, which two decoders interleave.
        write_video(tmp_path / "clips" / f"{seed}.mp4", textured(50, seed=seed), rate=5)
    common = {"encoder": "resnet18", "size": 128, "stage": 1, "precision": "fp32"}
    modalities = {name: common | {"pooling": name} for name in ("change", "flatten")}
    config = {"modalities": modalities, "extract": {"runtime": runtime, "decoders": 2}}
    change, whole = kinesic.extract(tmp_path / "clips", tmp_path / "out", config=config).stores.values()
    with kinesic.open_store(change) as rows, kinesic.open_store(whole) as maps:
        for id in rows.ids:
            expected = ChangePooling()(maps[id].reshape(50, 64, -1).swapaxes(1, 2))
            np.testing.assert_allclose(rows[id], expected, rtol=0.01, atol=0.002)


@pytest.mark.parametrize(("turns", "direction"), [(0, 0), (3, 1), (2, 2), (1, 3)])
def test_directions_are_right_down_left_and_up(turns, direction):
    view = VIEWS["flow"](Recipe(view="flow", pooling="directions", grid=1), 128)
    *_, row = (view.row(np.rot90(frame, turns).copy()) for frame in textured(2, size=(100, 100), shift=4))
    np.testing.assert_allclose(row, 2 * np.eye(4)[direction], atol=0.2)


@pytest.mark.parametrize("recipe", [{"pooling": "change"}, {"pooling": "directions", "view": "grey"}])
def test_a_pooling_that_has_nothing_to_work_on_is_refused(recipe):
    with pytest.raises(kinesic.KinesicError, match="pooling to grid"):
        Recipe(**recipe)

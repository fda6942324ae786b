from typing import get_args, get_type_hints

import numpy as np
import pytest

from kinesic.data.recipe import Recipe
from kinesic.data.types import Stream
from kinesic.data.video import reader as video
from kinesic.extract.decode.reader import JobReader
from kinesic.extract.jobs import Chunk, Job
from kinesic.extract.views import VIEWS
from tests.videos import numbered, numbers_in, textured, write_frames, write_video

# The frames that each sampling takes of 10, when 4 are asked for.
TAKEN = {
    "all": list(range(10)),
    "count": [1, 3, 6, 8],
    "paper": [0, 2, 4, 6],
    "motion": list(range(10)),
    "first": [0],
}

PICTURE_VIEWS = [name for name in VIEWS if name != "landmarks"]


def sample(path, **recipe):
    """Return the times and drawn numbers of the rows that a recipe takes."""
    recipe = Recipe(**{"pooling": "grid", "grid": 8, "size": 32, "fps": "native", "frames": 4} | recipe)
    (chunk, _) = JobReader({}).read(Job("a", Stream(path), {"m": recipe}))
    assert numbers_in(chunk.values) == chunk.frames.tolist()
    return chunk.times.repeat(chunk.repeats), chunk.frames.repeat(chunk.repeats).tolist()


@pytest.mark.parametrize("size", [16, 17, 48])
@pytest.mark.parametrize("name", PICTURE_VIEWS)
def test_every_view_gives_a_picture_and_a_row_from_any_frame(name, size):
    frames = [*textured(2), np.full((5, 3), 900, np.uint16), np.zeros((1, 700, 3), np.uint8)]
    view = VIEWS[name](Recipe(view=name, pooling="grid", grid=3), size)
    for frame in frames:
        assert (view(frame).shape, view(frame).dtype) == ((size, size, 3), np.uint8)
        row = view.row(frame)
        assert row.shape == (18 if name == "flow" else 27,)
        assert np.isfinite(row).all()


def test_views_show_what_they_say():
    frame = np.zeros((20, 40, 3), np.uint8)
    frame[:, :20], frame[:, 20:] = (0, 200, 0), (255, 0, 0)  # A green glove, on blue.

    def halves(name, **recipe):
        return VIEWS[name](Recipe(**recipe), 8)(frame)[0, [0, 7]].tolist()

    assert halves("colour") == [[0, 200, 0], [0, 0, 255]]
    assert halves("colour", crop=(0.5, 0, 1, 1)) == [[0, 0, 255]] * 2
    assert halves("grey") == [[117] * 3, [29] * 3]
    assert halves("glove") == [[117] * 3, [0] * 3]
    blue = (((110, 50, 50), (130, 255, 255)),)
    assert halves("glove", mask_space="hsv", mask_ranges=blue) == [[0] * 3, [29] * 3]


def test_flow_is_in_hundredths_of_the_side():
    view = VIEWS["flow"](Recipe(view="flow"), 128)
    first, second = (view.row(frame) for frame in textured(2, size=(200, 100), shift=4))
    assert first.tolist() == [0, 0]
    assert second == pytest.approx([2, 0], abs=0.3)


@pytest.mark.parametrize("sampling", get_args(get_type_hints(Recipe)["sampling"]))
def test_every_sampling_takes_its_frames_and_gives_a_row_for_one_frame(tmp_path, sampling):
    path = write_video(tmp_path / "a.mp4", numbered(10))
    times, taken = sample(path, sampling=sampling)
    assert times == pytest.approx(np.array(taken) / 30)
    if sampling == "random":
        assert len(set(taken)) == 4
        assert taken == sample(path, sampling=sampling)[1] != sample(path, sampling=sampling, seed=1)[1]
    else:
        assert taken == TAKEN[sampling]
    assert sample(write_video(tmp_path / "b.mp4", numbered(1)), sampling=sampling)[1] in ([0], [0] * 4)


def test_the_papers_sampling_repeats_the_last_frame(tmp_path):
    assert sample(write_frames(tmp_path, numbered(2)), sampling="paper")[1] == [0, 1, 1, 1]


def test_motion_sampling_skips_still_frames(tmp_path):
    one, two = numbered(2)
    job = Job(
        "a",
        Stream(write_frames(tmp_path, [one, one, two, two, one])),
        {"m": Recipe(fps="native", sampling="motion")},
    )
    assert next(JobReader({}).read(job)).frames.tolist() == [0, 2, 4]


def test_sparse_times_rise_to_the_end_through_b_frames(tmp_path):
    times, taken = sample(write_video(tmp_path / "a.mp4", numbered(90)), fps=2)
    assert taken == [0, 15, 30, 45, 60, 75]
    assert times == pytest.approx(np.arange(6) / 2)


def test_one_decode_feeds_every_modality(tmp_path, monkeypatch):
    opened, real = [], video.VideoFile
    monkeypatch.setattr(
        video, "VideoFile", lambda path, **options: opened.append(path) or real(path, **options)
    )
    recipes = {name: Recipe(view=name, fps=5 * (1 + n), size=32) for n, name in enumerate(PICTURE_VIEWS)}
    job = Job("a", Stream(write_video(tmp_path / "a.mp4", textured(30))), recipes)
    rows = {chunk.modality: len(chunk.times) for chunk in JobReader({}).read(job) if isinstance(chunk, Chunk)}
    assert rows == {name: recipe.fps for name, recipe in recipes.items()}
    assert len(opened) == 1

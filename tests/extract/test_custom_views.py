"""Views that have settings, give points or stacks of pictures, or find their subject absent."""

import dataclasses

import numpy as np
import pytest
import torch

import kinesic
from kinesic.data.recipe import Recipe
from kinesic.data.types import Stream
from kinesic.extract.decode import sections
from kinesic.extract.engine import Engine
from kinesic.extract.in_memory import gather
from kinesic.extract.jobs import Job
from kinesic.extract.settings import ExtractSettings
from kinesic.extract.views import VIEWS
from tests.extract import custom_views
from tests.extract.common import contents, leftovers
from tests.videos import numbered, textured, write_video

ENCODED = {"encoder": "small", "precision": "fp32", "fps": "native"}


@pytest.fixture(autouse=True)
def _views(monkeypatch):
    for name in ("Points", "Keypoints", "HalfFound", "Halves", "Window", "Counter"):
        monkeypatch.setitem(VIEWS, name.lower(), getattr(custom_views, name))
    monkeypatch.setattr(sections, "MIN_BYTES", 1)
    torch.manual_seed(0)
    kinesic.add_encoder("small", torch.nn.Conv2d(3, 4, 4, stride=4), size=16)


@pytest.fixture
def joins(monkeypatch):
    """Note the number of sections of each video whose sections fit together."""
    counts, real = [], sections.SplitJob.joined

    def joined(split):
        messages = real(split)
        assert messages
        counts.append(sum(end.count > 0 for _, end in split._kept.values()))
        return messages

    monkeypatch.setattr(sections.SplitJob, "joined", joined)
    return counts


def extract(video, out, modalities, *, decoders=1, runtime="torch", **options):
    """Return each modality's rows."""
    modalities = {name: recipe | {"stream": "video"} for name, recipe in modalities.items()}
    config = {"modalities": modalities, "extract": {"decoders": decoders, "runtime": runtime}}
    assert not kinesic.extract(video, out, config=config, device="cpu", **options).failures
    return {name: np.array(store["features"]) for name, store in contents(out).items()}


def test_a_split_video_keeps_the_aspect_ratio_of_its_keypoints(tmp_path, joins):
    video = write_video(tmp_path / "a.mp4", (np.hstack([each, each]) for each in numbered(120)), rate=10)
    extract(video, tmp_path / "out", {"m": {"view": "keypoints"}}, decoders=2)
    assert joins[0] > 1
    with kinesic.open_store(tmp_path / "out" / "m.h5") as store:
        assert store.extent(store.ids[0]).aspect == 2


def test_points_have_their_own_settings_and_absent_rows(tmp_path):
    video = write_video(tmp_path / "a.mp4", numbered(12))
    recipe = {"view": "points", "fps": "native", "options": {"period": 5}}
    rows = extract(video, tmp_path / "out", {"m": recipe})["m"]
    expected = [[np.nan] * 2 if n % 5 < 3 else [n, 2 * n] for n in range(12)]
    np.testing.assert_array_equal(rows, expected)
    with kinesic.open_store(tmp_path / "out/m.h5") as store:
        assert store.recipe.options == {"period": 5, "offset": [0, 0]}
        assert store.dtype == np.float16
        job = Job("a", Stream(video), {"m": store.recipe})
    ((_, recording),) = gather(Engine(ExtractSettings()), [job], {"m": 2})
    assert not recording.failures
    np.testing.assert_array_equal(recording.rows["m"].features.values, expected)


def test_a_store_keeps_its_options_when_a_default_changes(tmp_path, monkeypatch):
    first, second = (write_video(tmp_path / f"{n}.mp4", numbered(5 + n)) for n in range(2))
    recipe, out = {"view": "points", "fps": "native"}, tmp_path / "out"
    extract(first, out, {"m": recipe})
    later = dataclasses.make_dataclass(
        "Settings", [("period", int, 4), ("offset", tuple[float, float], (0, 0))]
    )
    monkeypatch.setattr(custom_views.Points, "Settings", later)
    assert extract(second, out, {"m": recipe})["m"][4:6].tolist() == [[4, 8], [5, 10]]
    with pytest.raises(kinesic.KinesicError, match="another recipe: options"):
        extract(second, out, {"m": recipe | {"options": {"period": 4}}})
    assert np.isnan(extract(second, out, {"m": recipe}, overwrite=True)["m"][4:6]).all()


@pytest.mark.parametrize(
    ("view", "options", "message"),
    [
        ("points", {"period": 0}, "options.period must be a whole number from 1"),
        ("points", {"perod": 2}, "Did you mean 'options.period'"),
        ("grey", {"period": 2}, "The grey view has no options. Remove: period"),
    ],
)
def test_wrong_options_are_refused_before_any_work(tmp_path, view, options, message):
    video = write_video(tmp_path / "a.mp4", numbered(2))
    with pytest.raises(kinesic.KinesicError, match=message):
        extract(video, tmp_path / "out", {"m": {"view": view, "options": options}})
    assert not (tmp_path / "out").exists()


def test_a_row_that_is_partly_nan_fails_its_recording_alone(tmp_path):
    for name, first in {"bad": 0, "good": 10}.items():
        write_video(tmp_path / f"clips/{name}.mp4", numbered(4, first=first))
    config = {"modalities": {"picture": {"view": "halffound", "fps": "native"}}, "extract.decoders": 1}
    (failure,) = kinesic.extract(tmp_path / "clips", tmp_path / "out", config=config).failures
    assert (failure.id, "not finite" in failure.reason) == ("bad.mp4", True)
    assert contents(tmp_path / "out")["video"]["features"] == [[1, 1]] * 4
    assert not leftovers(tmp_path / "out")


def test_a_view_with_no_picture_says_so_to_an_encoder(tmp_path):
    config = {"modalities": {"picture": ENCODED | {"view": "points"}}, "extract.runtime": "torch"}
    video = write_video(tmp_path / "a.mp4", numbered(2))
    assert "gives no picture" in kinesic.extract(video, tmp_path / "out", config=config).failures[0].reason


@pytest.mark.parametrize("runtime", ["auto", "torch"])
@pytest.mark.parametrize(
    "recipe", [ENCODED, ENCODED | {"pooling": "change"}, {"fps": "native", "pooling": "grid"}]
)
def test_two_crops_give_the_rows_of_each_side_by_side(tmp_path, recipe, runtime):
    frames = [frame * np.uint8(index not in (0, 6, 7)) for index, frame in enumerate(textured(12))]
    video = write_video(tmp_path / "a.mkv", frames, codec="ffv1")
    sides = {"left": recipe | {"crop": [0, 0, 0.5, 1]}, "right": recipe | {"crop": [0.5, 0, 1, 1]}}
    rows = extract(video, tmp_path / "out", sides | {"both": recipe | {"view": "halves"}}, runtime=runtime)
    expected = np.hstack([rows["left"], rows["right"]])
    expected[[0, 6, 7]] = np.nan
    if recipe.get("pooling") == "change":  # After an absence, a frame has nothing to be compared with.
        assert not rows["both"][[1, 8]].reshape(2, 2, 2, 4)[:, :, 1].any()
        expected[[1, 8]] = rows["both"][[1, 8]]
    np.testing.assert_array_equal(rows["both"], expected)


def test_a_video_that_never_shows_the_subject_has_rows_of_the_full_width(tmp_path):
    video = write_video(tmp_path / "a.mp4", [np.zeros((32, 32, 3), np.uint8)] * 3)
    rows = extract(video, tmp_path / "out", {"m": ENCODED | {"view": "halves"}})["m"]
    np.testing.assert_array_equal(rows, np.full((3, 8), np.nan))


def test_windows_and_absences_are_the_same_under_several_decoders(tmp_path, joins):
    frames = (frame * np.uint8(index % 7 > 2) for index, frame in enumerate(textured(500)))
    video = write_video(tmp_path / "a.mp4", frames, rate=10)
    window = ENCODED | {"view": "window", "fps": 5, "options": {"earlier": 4}}
    modalities = {
        "single": ENCODED | {"fps": 5},
        "window": window,
        "changes": window | {"pooling": "change"},
        "halves": ENCODED | {"view": "halves", "pooling": "change"},
    }
    one, several = (extract(video, tmp_path / str(count), modalities, decoders=count) for count in (1, 3))
    assert joins[0] > 2
    np.testing.assert_equal(several, one)
    earlier = (np.arange(250)[:, None] + np.arange(-4, 1)).clip(min=0)
    np.testing.assert_array_equal(several["window"], several["single"][earlier].reshape(250, 20))


def test_a_view_that_declares_no_history_is_not_split(tmp_path, joins):
    video = write_video(tmp_path / "a.mp4", textured(300), rate=10)
    rows = extract(video, tmp_path / "out", {"m": {"view": "counter"}}, decoders=3)["m"]
    assert rows[:, 0].tolist() == list(range(1, 151))
    assert not joins


def test_int8_is_calibrated_on_the_crops_that_are_present(tmp_path):
    pytest.importorskip("kinesic.extract.runtimes._openvino")
    frames = [frame * np.uint8(index > 0) for index, frame in enumerate(textured(4))]
    video, recipe = write_video(tmp_path / "a.mp4", frames, rate=1), ENCODED | {"view": "halves"}
    rows = extract(
        video, tmp_path / "out", {"a": recipe, "b": recipe | {"precision": "int8"}}, runtime="auto"
    )
    np.testing.assert_allclose(rows["b"], rows["a"], atol=0.02)


def test_an_unknown_view_is_named():
    with pytest.raises(kinesic.KinesicError, match="Unknown view 'later'"):
        Job("a", Stream("a.mp4"), {"m": Recipe(view="later")})

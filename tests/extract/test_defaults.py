"""The sizes and the precision that extraction takes when it is given none."""

import logging

import numpy as np
import pytest
import torch

import kinesic
from kinesic.data.store import stored_recipes
from kinesic.pipeline.config import resolve
from tests.extract.common import contents
from tests.videos import textured, write_video

openvino_runtime = pytest.importorskip("kinesic.extract.runtimes.openvino_runtime")

# The modalities that release 1.0 had by default.
FIRST_RELEASE = {
    "picture": {"encoder": "resnet50.tv_in1k", "stage": 3, "pooling": "change"},
    "flow": {"view": "flow", "fps": 10, "pooling": "directions", "grid": 6},
}


@pytest.fixture
def clips(tmp_path):
    for seed in range(4):
        write_video(
            tmp_path / "clips" / "ab"[seed % 2] / f"{seed}.mp4", textured(4, seed=seed, shift=9), rate=5
        )
    return tmp_path / "clips"


@pytest.fixture
def processor(monkeypatch):
    """Call it to say whether this processor gains from int8."""
    return lambda gains: monkeypatch.setattr(openvino_runtime, "gains_from_int8", lambda: gains)


def held(folder):
    return [(recipe.size, recipe.precision) for recipe in stored_recipes(folder)]


def rows(folder):
    return torch.tensor(contents(folder)["video"]["features"])


def test_int8_is_taken_where_it_gains_and_is_close_to_floating_point(clips, tmp_path, processor, caplog):
    caplog.set_level(logging.INFO, "kinesic")
    for gains in (True, False):
        processor(gains)
        kinesic.extract(clips, tmp_path / str(gains), device="cpu")
    assert held(tmp_path / "True") == [(128, "int8"), (64, "auto")]
    assert held(tmp_path / "False") == [(128, "auto"), (64, "auto")]
    assert 0.99 < torch.cosine_similarity(rows(tmp_path / "True"), rows(tmp_path / "False")).min() < 0.99999
    assert caplog.messages[0].startswith("Encoding on the CPU")
    assert caplog.messages[0].endswith("OpenVINO in int8.")


@pytest.mark.parametrize("gains", [True, False])
def test_shards_and_stores_keep_their_precision_on_another_processor(clips, tmp_path, processor, gains):
    processor(gains)
    kinesic.extract(clips, out := tmp_path / "out", shard="0/2", device="cpu")
    processor(not gains)
    assert kinesic.extract(clips, out, device="cpu").extracted == 2
    assert held(out)[0] == (128, "int8" if gains else "auto")
    assert kinesic.extract(clips, out, overwrite=True, device="cpu").extracted == 0


def test_torch_gives_an_int8_store_its_rounding(tmp_path, processor):
    """In a still scene with sensor noise, most of the change that int8 sees is its own rounding."""
    rng, scene = np.random.default_rng(0), next(textured(1, size=(128, 128))).clip(0, 250)
    frames = (scene + rng.integers(0, 2, scene.shape, np.uint8) for _ in range(6))
    video = write_video(tmp_path / "a.mkv", frames, codec="ffv1", rate=5)
    other = write_video(tmp_path / "b.mkv", textured(1))
    processor(True)
    options = {"device": "cpu", "modalities": "video"}
    kinesic.extract(video, tmp_path / "int8", **options)
    kinesic.extract(video, tmp_path / "fp32", precision="fp32", **options)
    kinesic.extract(other, tmp_path / "torch", **options)
    kinesic.extract(video, tmp_path / "torch", set={"extract.runtime": "torch"}, **options)
    exact, rounded, imitated = (rows(tmp_path / name) for name in ("fp32", "int8", "torch"))
    change = [each[:, 1024:].mean().item() for each in (exact[1:], rounded[1:], imitated[1:6])]
    assert change[1] > 2 * change[0]
    assert change[2] == pytest.approx(change[1], rel=0.15)
    assert torch.cosine_similarity(imitated[:6], rounded).min() > 0.995


def test_a_folder_of_the_first_release_takes_the_same_commands(clips, tmp_path, processor):
    processor(True)
    kinesic.run(clips, run := tmp_path / "run", config={"modalities": FIRST_RELEASE}, epochs=1)
    before = contents(run / "features")
    assert kinesic.run(clips, run, epochs=1).extraction.extracted == 0
    assert kinesic.run(clips, run, epochs=2, overwrite=True).extraction.extracted == 0
    assert contents(run / "features") == before
    write_video(clips / "a" / "new.mp4", textured(3, seed=9))
    assert kinesic.extract(clips, run / "features").extracted == 1
    assert held(run / "features") == [(None, "auto")] * 2
    with pytest.raises(kinesic.KinesicError, match="size None → 128"):
        kinesic.extract(clips, run / "features", set={"modalities.picture.size": 128})


@pytest.mark.parametrize(
    "options",
    [
        {"encoder": "resnet50.tv_in1k"},
        {"set": {"modalities.picture.encoder": "vgg16"}},
        {"set": {"finetune.model": "resnet50"}},
        {"config": {"modalities": FIRST_RELEASE}},
    ],
)
def test_an_encoder_that_is_named_keeps_its_own_size_and_floating_point(options):
    picture = resolve(options).modalities["picture"]
    assert (picture.size, picture.precision) == (None, "auto")

import ctypes
import dataclasses
import logging
import sys

import numpy as np
import pytest
import torch
from torch import nn

import kinesic
from kinesic.data.recipe import Recipe
from kinesic.data.types import Stream
from kinesic.extract.decode import sections
from kinesic.extract.engine import Engine
from kinesic.extract.jobs import Job
from kinesic.extract.pooling import ChangePooling
from kinesic.extract.runtimes.torch_runtime import torch_runtime
from kinesic.extract.settings import ExtractSettings
from kinesic.extract.views import VIEWS
from kinesic.extract.weights import identified
from kinesic.models.encoders.encoder import Encoder
from kinesic.models.encoders.sources import Backbone
from tests.extract.custom_views import Halves
from tests.extract.test_window import saved_model
from tests.gpu.weights import RESNET, TINY
from tests.videos import textured, write_video


def rows_of(video, recipe, device, **settings):
    engine = Engine(ExtractSettings(runtime="torch", **settings), device)
    *chunks, (_, end) = engine.run([Job("a", Stream(video), {"m": identified(recipe)})])
    assert end.extent
    return np.concatenate([chunk.values.repeat(chunk.repeats, axis=0) for _, chunk in chunks]).astype(
        np.float32
    )


def cosines(one, other):
    return torch.cosine_similarity(torch.from_numpy(one), torch.from_numpy(other))


def small_runtime(device, precision="fp32", batch_size=4, network=None):
    torch.manual_seed(0)
    network = network or nn.Sequential(nn.Conv2d(3, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3))
    encoder = Encoder(Backbone(network, 16), None, flat=False)
    return encoder, torch_runtime(encoder, device, precision, batch_size)


@pytest.mark.parametrize(
    ("recipe", "min_cosine"),
    [
        (Recipe(encoder=RESNET), 0.999),
        (Recipe(encoder=RESNET, size=128, stage=3, pooling="change"), 0.999),
        (Recipe(encoder=TINY, size=80, pooling="grid", crop=(0.1, 0, 0.9, 1), precision="fp32"), 0.9995),
        (Recipe(encoder=TINY, size=64, view="flow", precision="bf16"), 0.998),
    ],
    ids=["resnet50", "change", "grid", "flow"],
)
def test_features_equal_those_of_the_cpu_in_fp32(tmp_path, device, recipe, min_cosine):
    if device.startswith("sim"):  # It has no fast 16-bit arithmetic.
        recipe = dataclasses.replace(recipe, precision="fp32")
    video = write_video(tmp_path / "a.mp4", textured(7, size=(640, 360), shift=20), rate=5)
    exact = rows_of(video, dataclasses.replace(recipe, precision="fp32"), "cpu")
    assert cosines(rows_of(video, recipe, device, batch_size=4), exact).min() >= min_cosine


@pytest.mark.parametrize("kind", ["videomae", "vjepa2"])
def test_a_video_model_gives_the_rows_of_the_cpu(tmp_path, device, kind):
    saved_model(tmp_path / "model", kind)
    video = write_video(tmp_path / "a.mp4", textured(3), rate=5)
    recipe = Recipe(encoder=str(tmp_path / "model"), precision="fp32")
    assert cosines(rows_of(video, recipe, device), rows_of(video, recipe, "cpu")).min() >= 0.9995


def test_fp32_has_all_of_its_digits(device):
    encoder, runtime = small_runtime(device)
    pictures = np.stack([*textured(6, size=(16, 16))])
    exact = encoder(torch.from_numpy(pictures)).numpy()
    assert np.linalg.norm(runtime.encode(pictures) - exact) < 1e-5 * np.linalg.norm(exact)  # TF32 gives 3e-4.


def test_a_chunk_is_resized_encoded_and_pooled_without_waiting(device, never_waiting):
    _, runtime = small_runtime(device, "auto")
    pictures, changes = (
        np.stack([*textured(6, size=(40, 24) if runtime.input_spec.resizes else (16, 16))]),
        ChangePooling(),
    )
    with never_waiting():
        rows = [runtime.encode(pictures, changes) for _ in range(2)]
    assert rows[1].shape == (6, 128)
    assert not rows[0][0, 64:].any()
    assert rows[1][0, 64:].all()


def test_a_still_frame_has_no_change_in_a_batch_of_any_filling(device):
    _, runtime = small_runtime(device, "auto")
    still, changes = np.stack([*textured(7, size=(16, 16), shift=0)]), ChangePooling()
    rows = np.vstack([runtime.encode(part, changes) for part in np.split(still, [4, 5])])
    assert (rows == rows[0]).all()


def test_a_network_that_reads_values_back_still_runs(device):
    class Branching(nn.Module):
        def forward(self, pictures):
            return pictures if pictures.abs().sum().item() >= 0 else -pictures

    encoder, runtime = small_runtime(device, network=Branching())
    pictures = np.stack([*textured(3, size=(16, 16))])
    np.testing.assert_allclose(runtime.encode(pictures), encoder(torch.from_numpy(pictures)), atol=1e-5)


def test_a_split_video_has_exactly_the_rows_of_one_pass(tmp_path, device, monkeypatch):
    monkeypatch.setattr(sections, "MIN_BYTES", 1)
    video = write_video(tmp_path / "a.mp4", textured(300), rate=10)
    recipe = Recipe(encoder=TINY, size=32, pooling="change")
    assert np.array_equal(*(rows_of(video, recipe, device, decoders=count) for count in (1, 3)))


def test_stacks_and_absent_rows_equal_those_of_the_cpu(tmp_path, device, monkeypatch):
    monkeypatch.setitem(VIEWS, "halves", Halves)
    frames = [frame * np.uint8(index != 3) for index, frame in enumerate(textured(7, shift=9))]
    video = write_video(tmp_path / "a.mp4", frames, rate=5)
    recipe = Recipe(encoder=TINY, size=32, view="halves", pooling="change", precision="fp32")
    rows, exact = (rows_of(video, recipe, each, batch_size=4) for each in (device, "cpu"))
    assert np.isnan(rows).all(axis=1).tolist() == [index == 3 for index in range(7)]
    np.testing.assert_allclose(rows, exact, rtol=0.01, atol=0.01)


@pytest.mark.parametrize(
    ("codec", "pixels"), [("libx264", "yuv420p"), ("libx264", "yuvj420p"), ("libx265", "yuv420p")]
)
def test_nvdec_gives_exactly_the_rows_of_software(tmp_path, device, caplog, codec, pixels):
    if not device.startswith("cuda"):
        pytest.skip("needs CUDA")
    try:
        ctypes.CDLL("nvcuvid.dll" if sys.platform == "win32" else "libnvcuvid.so.1")
    except OSError:
        pytest.skip("this driver has no NVDEC")
    video = write_video(
        tmp_path / "a.mp4", textured(64, size=(1280, 720)), codec=codec, pixels=pixels, rotation=90
    )
    with caplog.at_level(logging.INFO, "kinesic"):
        rows = [
            rows_of(video, Recipe(encoder=TINY, size=64), device, nvdec=count, decoders=1) for count in (0, 1)
        ]
    assert np.array_equal(*rows)
    assert "decoded by NVDEC" in caplog.text


def test_a_full_gpu_halves_the_batch_and_is_then_named(device):
    if not device.startswith("cuda"):
        pytest.skip("needs CUDA")
    wide = Encoder(Backbone(nn.Conv2d(3, 512, 1), 224), 1)  # 150 MB for each picture.
    torch.cuda.empty_cache()
    total, held = torch.cuda.get_device_properties(device).total_memory, torch.cuda.memory_reserved(device)
    try:
        torch.cuda.set_per_process_memory_fraction((held + 1e8) / total, device)
        with pytest.raises(kinesic.KinesicError, match=f"{device} is full"):
            torch_runtime(wide, device, "auto", 32)
        torch.cuda.set_per_process_memory_fraction((held + 2e9) / total, device)
        runtime = torch_runtime(wide, device, "auto", 32)
        assert 1 < runtime.input_spec.chunk_size < 32
        assert runtime.encode(np.zeros((40, 224, 224, 3), np.uint8)).shape == (40, 512)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, device)

import logging
import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from torchvision.transforms import v2

import kinesic
from kinesic import KinesicError, machine
from kinesic.data.recipe import Recipe
from kinesic.extract.runtimes.torch_runtime import load_encoder, torch_runtime
from kinesic.extract.weights import identified, locate
from kinesic.models.encoders.encoder import Encoder, fold_batch_norms
from kinesic.models.encoders.sources import CUSTOM_ENCODERS, IMAGENET_MEAN, IMAGENET_STD, Backbone
from tests.extract.common import contents
from tests.videos import textured, write_frames, write_video

FRAMES = [next(textured(1, size=(320, 240), seed=seed)) for seed in range(3)]
PICTURES = torch.from_numpy(np.stack([cv2.resize(frame, (64, 64)) for frame in FRAMES]))


@pytest.fixture(autouse=True)
def _own_encoders():
    before = dict(CUSTOM_ENCODERS)
    yield
    CUSTOM_ENCODERS.clear()
    CUSTOM_ENCODERS.update(before)


@pytest.fixture
def frames(tmp_path):
    return write_frames(tmp_path / "frames", FRAMES)


def cosines(one, other):
    return torch.cosine_similarity(torch.as_tensor(one).float(), torch.as_tensor(other).float())


def rows_of(source, out, *, runtime="torch", **recipe):
    config = {"modalities": {"picture": {"fps": "native", **recipe}}, "extract.runtime": runtime}
    result = kinesic.extract(source, out, config=config, device="cpu")
    assert not result.failures
    with kinesic.open_store(*result.stores.values()) as store:
        return store[0]


def usual_input(size, mean=IMAGENET_MEAN, std=IMAGENET_STD):
    steps = [
        v2.Resize((size, size)),
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(mean, std),
    ]
    return torch.stack([v2.Compose(steps)(Image.fromarray(frame[..., ::-1])) for frame in FRAMES])


def encoder_of(**recipe):
    return load_encoder(identified(Recipe(**recipe)))


def small_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5), nn.ReLU())


def with_learnt_statistics(network):
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for values in (norm.running_mean, norm.bias.data):
                values.normal_(0, 0.1)
            for values in (norm.running_var, norm.weight.data):
                values.uniform_(0.7, 1.3)
    return network.eval().requires_grad_(False)


@pytest.fixture(scope="module")
def resnet50_rows():
    overlay = {"file": str(locate("resnet50").file)}
    model = timm.create_model(
        "resnet50.tv_in1k", pretrained=True, pretrained_cfg_overlay=overlay, num_classes=0
    )
    with torch.inference_mode():
        return model.eval()(usual_input(224))


@pytest.mark.parametrize("runtime", ["torch", "openvino"])
def test_resnet50_matches_the_usual_loop(frames, tmp_path, resnet50_rows, runtime):
    pytest.importorskip("kinesic.extract.runtimes._openvino" if runtime == "openvino" else "torch")
    rows = rows_of(frames, tmp_path / "out", encoder="resnet50", runtime=runtime)
    assert cosines(rows, resnet50_rows).min() >= 0.999


def test_bf16_is_close_to_fp32():
    encoder = encoder_of(encoder="resnet18", size=64)
    exact = encoder(PICTURES)
    runtime = torch_runtime(encoder, "cpu", "bf16", None)
    assert {parameter.dtype for parameter in runtime.encoder.parameters()} == {torch.bfloat16}
    assert cosines(runtime.encode(PICTURES.numpy()), exact).min() >= 0.999


def test_a_capped_instruction_set_has_no_bf16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    for cap, expected in {"AVX2": False, "AVX512_CORE": False, "AVX512_CORE_BF16": True}.items():
        monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", cap)
        assert machine.has_bf16() == expected


@pytest.mark.parametrize("variable", ["ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA"])
def test_a_capped_instruction_set_gives_fp32_features(frames, tmp_path, resnet50_rows, variable):
    pytest.importorskip("kinesic.extract.runtimes._openvino")
    options = ["--encoder=resnet50", "--fps=native", "--set=extract.runtime=openvino", "-o", tmp_path / "out"]
    command = [sys.executable, "-m", "kinesic", "extract", frames, *options]
    subprocess.run(command, env=os.environ | {variable: "AVX2"}, check=True)
    with kinesic.open_store(tmp_path / "out" / "video.h5") as store:
        assert cosines(store[0], resnet50_rows).min() >= 0.99999


# ResNetV2 normalises each sum of a skip connection, and no convolution can take that in.
@pytest.mark.parametrize(("name", "left"), [("resnet18", 0), ("inception_v3", 0), ("resnetv2_50", 17)])
def test_folding_removes_batch_norms_and_changes_nothing(name, left):
    network, pictures = (
        with_learnt_statistics(timm.create_model(name, num_classes=0)),
        torch.randn(1, 3, 80, 80),
    )
    before = network(pictures)
    fold_batch_norms(network)
    assert sum(isinstance(layer, nn.BatchNorm2d) for layer in network.modules()) == left
    assert (network(pictures) - before).norm() < 1e-4 * before.norm()


def test_torchvisions_vgg19_flattens_to_the_papers_width(tmp_path):
    features = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["E"]).requires_grad_(False)
    for layer in features:
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    # An expanded zero has the classifier's shapes, and takes no room.
    shapes = {0: (4096, 25088), 3: (4096, 4096), 6: (1000, 4096)}
    weights = features.state_dict(prefix="features.")
    for index, shape in shapes.items():
        weights |= {
            f"classifier.{index}.weight": torch.zeros(1).expand(shape),
            f"classifier.{index}.bias": torch.zeros(shape[0]),
        }
    torch.save(weights, tmp_path / "mine.pth")
    rows = rows_of(
        write_frames(tmp_path / "a", FRAMES[:1]),
        tmp_path / "out",
        encoder=str(tmp_path / "mine.pth"),
        size=160,
        pooling="flatten",
    )
    assert rows.shape == (1, 12800)
    assert cosines(rows, features(usual_input(160)[:1]).flatten(1)).min() > 0.9999


@pytest.mark.parametrize(
    ("name", "file"), [("resnetv2_50.a1h_in1k", "mine"), ("vit_tiny_patch16_224", "vit_tiny_patch16_224")]
)
def test_a_local_file_is_recognised_and_gets_its_own_normalisation(frames, tmp_path, name, file):
    model = with_learnt_statistics(timm.create_model(name))
    save_file(model.state_dict(), path := tmp_path / f"{file}.safetensors")
    size = 224 if "vit" in name else 64
    maps = model.forward_features(
        usual_input(size, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    )
    expected = maps[:, 1:].mean(1) if "vit" in name else maps.mean((2, 3))
    options = {"size": None if "vit" in name else size, "precision": "fp32"}
    rows = rows_of(frames, tmp_path / "out", encoder=str(path), **options)
    # Halving a frame before it is resized moves the rows by 0.3%, and ImageNet's normalisation by 40%.
    assert (torch.as_tensor(rows) - expected).norm() < 0.02 * expected.norm()


def test_a_stage_is_pooled_over_a_grid():
    maps = encoder_of(encoder="resnet18", size=64, stage=3, pooling="flatten")(PICTURES).view(3, 256, 4, 4)
    grid = encoder_of(encoder="resnet18", size=64, stage=3, pooling="grid", grid=2)(PICTURES)
    assert torch.allclose(grid.view(3, 256, 2, 2)[:, :, 1, 0], maps[:, :, 2:, :2].mean((2, 3)), atol=1e-5)
    with pytest.raises(KinesicError, match="no stage 9"):
        encoder_of(encoder="resnet18", stage=9)


def test_your_own_module_is_an_encoder_and_any_change_to_it_is_noticed(frames, tmp_path):
    network = with_learnt_statistics(small_network())
    kinesic.add_encoder("mine", network, size=32)
    assert np.allclose(
        rows_of(frames, tmp_path / "out", encoder="mine"), network(usual_input(32)).mean((2, 3)), atol=5e-3
    )
    assert isinstance(network[1], nn.BatchNorm2d)
    kinesic.add_encoder("mine", network, size=32, mean=(0.5, 0.5, 0.5))
    with pytest.raises(KinesicError, match="another recipe: weights"):
        rows_of(frames, tmp_path / "out", encoder="mine")


def test_what_openvino_cannot_convert_runs_in_torch(frames, tmp_path):
    class Unusual(nn.Module):
        def forward(self, pictures):
            return torch.special.bessel_j0(pictures)

    level = logging.root.level
    kinesic.add_encoder("unusual", Unusual(), size=32)
    rows = rows_of(frames, tmp_path / "out", encoder="unusual", runtime="auto")
    assert np.allclose(rows, Unusual()(usual_input(32)).mean((2, 3)), atol=5e-3)
    assert logging.root.level == level
    with pytest.raises(KinesicError, match="cannot run in bf16 on cpu"):
        rows_of(frames, tmp_path / "bf16", encoder="unusual", precision="bf16")


def test_modalities_and_recordings_share_batches_without_mixing_rows(tmp_path):
    kinesic.add_encoder("mine", small_network(), size=32)
    for seed, count in enumerate((1, 2, 11, 5)):
        write_video(tmp_path / "clips" / f"{seed}.mp4", textured(count, seed=seed, shift=9))
    recipe = {"encoder": "mine", "fps": "native", "pooling": "grid"}
    modalities = {"picture": recipe, "grey": recipe | {"view": "grey", "sampling": "paper", "frames": 4}}
    found = []
    for batch in (1, 8):
        settings = {"batch_size": batch, "runtime": "torch"}
        kinesic.extract(
            tmp_path / "clips", tmp_path / str(batch), config={"modalities": modalities, "extract": settings}
        )
        found.append(contents(tmp_path / str(batch)))
    assert found[1]["video_grey"]["offsets"] == [0, 4, 8, 12, 16]
    for name in ("video", "video_grey"):
        assert np.allclose(found[0][name]["features"], found[1][name]["features"], atol=2e-3)


def test_features_past_float16_are_kept_and_infinite_ones_fail(frames, tmp_path):
    network = nn.Conv2d(3, 1, 1).requires_grad_(False)
    network.bias.fill_(1e6)
    kinesic.add_encoder("mine", network, size=16)
    assert rows_of(frames, tmp_path / "a", encoder="mine") == pytest.approx(1e6, rel=2**-8)
    assert rows_of(frames, tmp_path / "exact", encoder="mine", precision="fp32") == pytest.approx(1e6, abs=9)
    result = kinesic.extract(
        frames, tmp_path / "b", encoder="mine", precision="fp16", set={"extract.runtime": "torch"}
    )
    assert "not finite" in result.failures[0].reason
    assert not result.stores


def test_the_batch_halves_until_it_fits():
    encoder, room = Encoder(Backbone(small_network(), 64), 1), [2]
    exact = encoder(PICTURES)

    def limit(_, inputs):
        if len(inputs[0]) > room[0]:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    encoder.register_forward_pre_hook(limit)
    runtime = torch_runtime(encoder, "cpu", "fp32", 8)
    assert np.allclose(runtime.encode(PICTURES.numpy()), exact, atol=1e-6)
    assert runtime.input_spec.chunk_size == 2
    room[0] = 0
    with pytest.raises(KinesicError, match="cpu ran out of memory"):
        runtime.encode(PICTURES.numpy())
    with pytest.raises(KinesicError, match="cpu is full or taken"):
        torch_runtime(encoder, "cpu", "auto", 8)


def test_a_variance_past_fp16_is_noticed():
    network = nn.Sequential(nn.BatchNorm2d(3))  # No convolution comes before it, to fold it into.
    assert Encoder(Backbone(network, 16), 1).fits(torch.float16)
    network[0].running_var[1] = 1e6
    assert not Encoder(Backbone(network, 16), 1).fits(torch.float16)


def test_a_fallback_to_fp32_is_logged(monkeypatch, caplog):
    class Unusual(nn.Module):
        def forward(self, pictures):
            return torch.special.bessel_j0(pictures)

    monkeypatch.setattr(sys.modules[torch_runtime.__module__], "has_bf16", lambda: True)
    caplog.set_level(logging.INFO, "kinesic")
    assert torch_runtime(Encoder(Backbone(Unusual(), 16), 1), "cpu", "auto", 1).description == "torch in fp32"
    assert "cannot run in bf16 on cpu" in caplog.text

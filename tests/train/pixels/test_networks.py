import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st

from kinesic.extract.jobs import Chunk
from kinesic.models.encoders import pix2pix
from kinesic.models.encoders.backbones import LastMap
from kinesic.models.encoders.mktb import GRB, MKTB, TSN, TSNConfig
from kinesic.pipeline.finetune.frame_cache import FrameCacheWriter
from kinesic.train.pixels.classifier import _frozen_layers
from kinesic.train.pixels.dataset import segment_frames

KERNELS, DILATIONS = ((1, 1), (3, 1), (5, 1), (7, 1)), ((3, 1), (3, 2), (3, 3), (3, 4))


def scrambled(module):
    torch.manual_seed(0)
    for weight in module.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    return module.double().requires_grad_(False)


@pytest.mark.parametrize("branches", [KERNELS, DILATIONS, ((3, 1),)])
def test_folded_mktb_equals_the_sum_of_its_branches_written_out(branches):
    block, maps = scrambled(MKTB(6, 4, branches, segments=8)), torch.randn(16, 6, 3, 2).double()
    reduced = block.reduce(maps).reshape(2, 8, 4, 3, 2)  # (B, T, C', H, W)
    summed = torch.zeros_like(reduced)
    for (size, gap), branch in zip(branches, block.branches, strict=True):
        summed += branch.bias[:, None, None]
        for t, k in np.ndindex(8, size):
            if 0 <= (source := t + (k - size // 2) * gap) < 8:
                summed[:, t] += branch.weight[:, 0, k, None, None] * reduced[:, source]
    torch.testing.assert_close(block(maps), maps + block.expand(summed.flatten(0, 1)))

    series = reduced.permute(0, 3, 4, 2, 1).flatten(0, 2)  # The paper's (B × H × W, C', T)
    unfolded = sum(branch(series) for branch in block.branches)
    torch.testing.assert_close(unfolded, summed.permute(0, 3, 4, 2, 1).flatten(0, 2))


def test_mktb_treats_a_lone_picture_as_a_still_clip():
    picture = torch.randn(1, 6, 3, 2).double()
    clip, lone = (scrambled(MKTB(6, 4, KERNELS, segments)) for segments in (9, 1))
    torch.testing.assert_close(lone(picture)[0], clip(picture.expand(9, -1, -1, -1))[4])


def test_grb_equals_non_local_attention_written_out():
    block, series = scrambled(GRB(4)), torch.randn(2, 4, 5).double()
    query, key, value = block.query(series), block.key(series), block.value(series)
    mixed = torch.zeros_like(series)
    for b, i in np.ndindex(2, 5):
        weights = [torch.exp(query[b, :, i] @ key[b, :, j] / 4**0.5) for j in range(5)]
        mixed[b, :, i] = sum(weights[j] * value[b, :, j] for j in range(5)) / sum(weights)
    torch.testing.assert_close(block(series), series + block.out(mixed))


def test_a_new_mktb_passes_what_is_still_and_adds_what_moves():
    maps = torch.randn(1, 6, 1, 2).repeat(9, 1, 1, 1)
    maps[3:, :, 0, 1] += 1
    added = (MKTB(6, 4, KERNELS, segments=9)(maps) - maps)[4, :, 0].norm(dim=0)
    assert added[0] < 1e-5 < 0.01 < added[1]


@pytest.mark.parametrize("refinement", ["grb", "convolution", "none"])
def test_new_refinements_start_as_the_identity(refinement):
    body, frames = timm.create_model("resnet10t", num_classes=0).eval(), torch.randn(8, 3, 32, 32)
    network = TSN(LastMap(body), TSNConfig(("a", "b"), 4, refinement=refinement))
    torch.testing.assert_close(
        network.forward_features(frames), body(frames).unflatten(0, (2, 4)).mean(dim=1)
    )


@pytest.mark.parametrize("name", ["resnet10t", "test_efficientnet", "test_convnext", "test_vit"])
def test_only_early_layers_are_frozen(name):
    network = TSN(LastMap(timm.create_model(name, num_classes=0)), TSNConfig(("a", "b")))
    for layer in _frozen_layers(network, 3):
        layer.requires_grad_(False)
    learns = [
        weight.requires_grad for key, weight in network.trunk.named_parameters() if weight.ndim in (2, 4)
    ]
    assert learns == sorted(learns)
    assert set(learns) == {False, True}


def test_the_bottleneck_is_as_wide_as_tmmfs():
    assert pix2pix.Generator(8).bottleneck()(torch.zeros(2, 3, 144, 144)).shape == (2, 2592)


@given(st.integers(1, 200), st.integers(1, 16))
def test_one_frame_comes_from_each_segment(count, segments):
    for picks in (segment_frames(count, segments), segment_frames(count, segments, np.random.default_rng(0))):
        assert len(picks) == segments
        assert all(n * count // segments <= pick < (n + 1) * count / segments for n, pick in enumerate(picks))


@given(count=st.integers(1, 200), limit=st.integers(2, 20))
def test_the_cache_keeps_evenly_spread_frames_within_its_room(tmp_path_factory, count, limit):
    path, numbers = tmp_path_factory.mktemp("reel") / "frames", np.arange(count)
    reel = FrameCacheWriter(path, limit)
    reel.add(Chunk("", numbers, numbers / 10, numbers.astype(np.uint8)[:, None], np.ones(count)))
    slots, frames, _ = map(list, zip(*reel.kept, strict=True))
    assert path.stat().st_size <= limit
    assert np.fromfile(path, np.uint8)[slots].tolist() == frames
    assert frames == list(range(0, count, frames[1] if count > 1 else 1))
    assert len(frames) >= min(count, limit // 2)

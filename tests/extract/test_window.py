import json
import shutil

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import kinesic
from kinesic import KinesicError
from kinesic.data.recipe import Recipe
from kinesic.extract.decode.processors import FrameProcessor
from kinesic.extract.runtimes.base import InputSpec
from kinesic.extract.sampling import Sampler
from kinesic.extract.views import Colour, View
from kinesic.extract.weights import locate
from kinesic.models.encoders.backbones import load_network
from kinesic.models.encoders.sources import IMAGENET_MEAN, IMAGENET_STD
from kinesic.train.heads.mirroring import ignores_sides
from kinesic.train.pixels.dataset import normalised
from kinesic.train.seeding import seeded
from tests.scenes import crossing, dots
from tests.videos import write_frames, write_video

TORCH = {"extract.runtime": "torch", "extract.decoders": 1}


def windows(shades, rate, view=Colour, **keys):
    """Return the time and the repeats of each row of a plain video, and the shades in its window."""
    recipe = Recipe(encoder="any", **keys)
    processor = FrameProcessor("", recipe, InputSpec(16, window=recipe.window), Sampler(recipe), view=view)
    frames = (np.full((16, 16, 3), shade, np.uint8) for shade in shades)
    chunks = [chunk for at, frame in enumerate(frames) for chunk in processor.see(at, at / rate, frame.copy)]
    return [
        (seconds, repeats, pictures[:, 0, 0, 0].tolist())
        for chunk in (*chunks, *processor.flush())
        for seconds, repeats, pictures in zip(chunk.times, chunk.repeats, chunk.values, strict=True)
    ]


@given(st.integers(1, 60), st.integers(2, 9), st.integers(1, 4), st.integers(1, 3))
def test_a_window_is_evenly_spaced_and_ends_at_its_row(count, window, gap, every):
    found = windows(range(count), 30, fps=30 / gap / every, window=window, window_seconds=window * gap / 30)
    assert found == [
        (last / 30, 1, [max(0, last - gap * back) for back in reversed(range(window))])
        for last in range(0, count, gap * every)
    ]


class UnlessBlack(View):
    def __call__(self, picture):
        return picture if picture.any() else None


def test_a_window_starts_afresh_after_an_absence_and_so_does_change():
    found = windows([1, 2, 0, 4, 5], 5, UnlessBlack, window=3, window_seconds=0.6, pooling="change")
    assert [row[1:] for row in found] == [
        (1, [1, 1, 1]),
        (1, [1, 1, 2]),
        (1, [0, 0, 0]),
        (0, [4, 4, 4]),
        (1, [4, 4, 4]),
        (1, [4, 4, 5]),
    ]


def test_a_view_with_a_history_is_shown_only_the_recipes_samples():
    assert windows(range(1, 8), 30, UnlessBlack, fps=10, window=4, window_seconds=4 / 30)[-1][2] == [
        4,
        4,
        7,
        7,
    ]


def test_mirrored_training_windows_leave_out_an_encoder_that_sees_direction():
    assert ignores_sides(Recipe(encoder="any"))
    assert not ignores_sides(Recipe(encoder="any", window=8))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """A manifest of one clip at 5 frames a second, and its (8, 32, 32, 3) RGB."""
    folder = tmp_path_factory.mktemp("clip")
    write_frames(folder / "dot", frames := crossing(np.random.default_rng(1), size=32))
    (folder / "clip.csv").write_text("video,video_rate\ndot,5\n")
    return folder / "clip.csv", torch.from_numpy(np.array(frames)[..., ::-1].copy())


def extracted(manifest, folder, encoder, **keys):
    settings = TORCH | {f"modalities.picture.{key}": value for key, value in keys.items()}
    stores = kinesic.extract(manifest, folder, encoder=encoder, precision="fp32", set=settings).stores
    with kinesic.open_store(stores["video"]) as store:
        return store.recipe, np.asarray(store["dot"], np.float32)


@pytest.fixture(scope="module")
def mktb(tmp_path_factory):
    """A tiny MKTB whose blocks are far from the identity, and the manifest that it learnt."""
    folder = tmp_path_factory.mktemp("mktb")
    backbone, manifest = folder / "test_resnet.safetensors", dots(folder, 6)
    with seeded(0):
        save_file(timm.create_model("test_resnet", zero_init_last=False).state_dict(), backbone)
    settings = {"finetune.size": 32, "finetune.boost": 100, "extract.decoders": 1}
    kinesic.finetune(manifest, folder / "tuned", model="mktb", encoder=backbone, epochs=3, set=settings)
    return folder / "tuned", manifest


def test_mktb_as_an_encoder_gives_the_embedding_that_its_classifier_sees(mktb, clip, tmp_path):
    (folder, _), (manifest, frames) = mktb, clip
    recipe, rows = extracted(manifest, tmp_path, folder)
    assert (recipe.window, recipe.window_seconds, len(rows)) == (8, 1.6, 8)
    network = load_network(locate(str(folder))).requires_grad_(False)
    card = network.trunk.body.pretrained_cfg
    frames = normalised(frames, card["mean"], card["std"])
    assert rows[-1] == pytest.approx(network.forward_features(frames)[0].numpy(), rel=2e-3, abs=2e-3)
    assert rows[-1] != pytest.approx(network.forward_features(frames.flip(0))[0].numpy(), rel=2e-3, abs=2e-3)
    network.refine = torch.nn.Identity()
    assert rows[-1] != pytest.approx(network.forward_features(frames)[0].numpy(), rel=2e-3, abs=2e-3)
    with pytest.raises(KinesicError, match="another recipe: window 8 → 1"):
        extracted(manifest, tmp_path, folder, window=1)


def test_live_labels_with_a_window_as_predict_does(mktb, tmp_path):
    rng = np.random.default_rng(2)
    (tmp_path / "truth.csv").write_text("start,end,label\n0,1.6,right\n1.6,3.2,left\n")
    for name in "ab":
        write_video(tmp_path / f"{name}.mkv", crossing(rng, size=32) + crossing(rng, size=32)[::-1], rate=5)
    (tmp_path / "m.csv").write_text("video,annotations,split\na.mkv,truth.csv,train\nb.mkv,truth.csv,test\n")
    small = {"head.channels": 8, "head.ufm_layers": 1, "head.mfm_layers": 1, "train.members": 1}
    plain = {"train.decoding": "argmax", "train.open_set": False, "train.learning_rate": 0.01}
    options = {"encoder": mktb[0], "config": "causal", "epochs": 15, "set": TORCH | small | plain}
    kinesic.run(tmp_path / "m.csv", tmp_path / "run", **options)
    (segments,) = kinesic.predict(tmp_path / "run", tmp_path / "b.mkv").segments.values()
    events = [e for e in kinesic.live(tmp_path / "run", tmp_path / "b.mkv", every_frame=True) if e.end]
    assert [(e.label, e.start) for e in events] == [(each.label, each.start) for each in segments]
    assert [e.confidence for e in events] == pytest.approx([each.confidence for each in segments], abs=1e-3)


def saved_model(folder, kind):
    """Save a tiny model with the head that its published checkpoints have, and return its bare encoder."""
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
    with seeded(0):
        if kind == "videomae":
            config = transformers.VideoMAEConfig(image_size=32, num_frames=8, intermediate_size=8, **sizes)
            model = transformers.VideoMAEForVideoClassification(config)
        else:
            predictor = {"pred_hidden_size": 12, "pred_num_hidden_layers": 1, "pred_num_attention_heads": 1}
            config = transformers.VJEPA2Config(crop_size=32, initializer_range=0.5, **sizes, **predictor)
            model = transformers.VJEPA2Model(config)
    model.save_pretrained(folder)
    return (model.videomae if kind == "videomae" else model.encoder).eval().requires_grad_(False)


@pytest.mark.parametrize("kind", ["videomae", "vjepa2"])
def test_a_video_model_gives_the_mean_of_its_tokens(kind, clip, tmp_path, monkeypatch):
    (manifest, frames), folder = clip, tmp_path / "weights" / "lab--tiny"
    network = saved_model(folder, kind)
    monkeypatch.setenv("KINESIC_WEIGHTS", str(folder.parent))
    encoder = folder if kind == "videomae" else "lab/tiny"
    recipe, rows = extracted(
        manifest, tmp_path / "out", encoder, window_seconds=1.6 * (1 + (kind == "vjepa2"))
    )
    assert (recipe.window, len(rows)) == ({"videomae": 8, "vjepa2": 16}[kind], 8)
    padded = normalised(frames, IMAGENET_MEAN, IMAGENET_STD)[np.arange(8 - recipe.window, 8).clip(min=0)]
    expected = network(padded[None]).last_hidden_state.mean(dim=1)[0].numpy()
    assert rows[-1] == pytest.approx(expected, rel=2e-3, abs=2e-3)

    copied = kinesic.fetch("lab/tiny", tmp_path / "copy").files.values()
    assert sorted(each.relative_to(tmp_path / "copy").as_posix() for each in copied) == [
        "lab--tiny/config.json",
        "lab--tiny/model.safetensors",
    ]
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3}))
    with pytest.raises(KinesicError, match=r"another recipe: .*weights"):
        extracted(manifest, tmp_path / "out", folder, window_seconds=recipe.window_seconds)


def test_what_cannot_see_a_window_is_refused(clip, mktb, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved_model(tmp_path / "whole", "videomae")
    weights = load_file(shutil.copytree(tmp_path / "whole", tmp_path / "part") / "model.safetensors")
    save_file({k: v for k, v in weights.items() if "projection" not in k}, "part/model.safetensors")
    for encoder, keys, message in [
        ("part", {}, "lacks embeddings.patch_embeddings.projection"),
        ("whole", {"window": 5}, "a window that is a multiple of 2"),
        ("whole", {"stage": 3}, "only at its last layer"),
        ("whole", {"precision": "int8"}, "int8 does nothing"),
        ("whole/mistyped", {}, "is no weights file"),
        (mktb[0].with_name("test_resnet.safetensors"), {"window": 4}, "sees one frame at a time"),
    ]:
        with pytest.raises(KinesicError, match=message):
            extracted(clip[0], tmp_path / "out", encoder, **keys)
    with pytest.raises(KinesicError, match="cannot be a backbone"):
        kinesic.finetune(mktb[1], tmp_path / "out", model="mktb", encoder="whole")

import json
import os
import shutil
import socket
import subprocess
import sys

import cv2
import h5py
import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

import kinesic
from kinesic import KinesicError
from kinesic.data.runs.run_dir import RunDir
from kinesic.extract.weights import locate
from kinesic.pipeline.finetune.runner import finetune_config
from kinesic.train.checkpoints import TrainingState
from kinesic.train.distributed import ProcessGroup
from kinesic.train.pixels.classifier import ClassifierModule
from kinesic.train.pixels.pix2pix import MaskThreshold, Pix2PixModule
from kinesic.train.pixels.settings import FinetuneSettings
from kinesic.train.seeding import seeded
from tests.scenes import blobs, dots, write_rows

BACKBONE = "resnet18.a1_in1k"
TINY = "test_resnet.r160_in1k"
TORCH = {"extract.runtime": "torch"}


def tuned(manifest, folder, model="resnet18", *, encoder=TINY, epochs=1, **settings):
    settings = {f"finetune.{key}": value for key, value in {"size": 32, "frozen": 4, **settings}.items()}
    return kinesic.finetune(manifest, folder, model=model, encoder=encoder, epochs=epochs, set=settings)


@pytest.fixture(scope="module", autouse=True)
def tiny_backbone(tmp_path_factory):
    """Give `TINY` random weights, in the folder that is searched first."""
    folder = tmp_path_factory.mktemp("weights")
    with seeded(0):
        save_file(timm.create_model(TINY, zero_init_last=False).state_dict(), folder / f"{TINY}.safetensors")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KINESIC_WEIGHTS", str(folder))
        yield


def results(folder):
    return RunDir(folder).results()


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return dots(tmp_path_factory.mktemp("clips"), 12)


@pytest.fixture(scope="module")
def flow(clips):
    """A backbone that was tuned on flow."""
    return tuned(clips, clips.parent / "flow", view="flow").folder


def test_mktb_tells_a_dot_from_its_reverse_and_tsn_cannot(tmp_path):
    manifest = dots(tmp_path, 80, tested=40)
    mktb = tuned(manifest, tmp_path / "mktb", "mktb", encoder=BACKBONE, epochs=12, frozen=5)
    tsn = tuned(
        manifest,
        tmp_path / "tsn",
        "mktb",
        encoder=BACKBONE,
        frozen=5,
        epochs=12,
        blocks=[],
        refinement="none",
        jitter=0,
    )
    assert mktb.metrics["accuracy"] >= 90
    assert tsn.metrics["accuracy"] <= 70
    assert cv2.imread(str(mktb.folder / "activations.png")).shape == (12 * 34, 8 * 34, 3)
    assert not (mktb.folder / ".frames").exists()

    tested = {each.id: each for each in results(mktb.folder)[0].outcomes}
    (labelled,) = kinesic.predict(mktb.folder, tmp_path / "clip79").probabilities.values()
    assert labelled == pytest.approx(tested["clip79"].probabilities, abs=1e-3)

    kinesic.fuse([mktb.folder, tsn.folder], tmp_path / "fused")
    other = results(tsn.folder)[0].outcomes[0]
    row = (tmp_path / "fused" / "predictions.csv").read_text("utf-8-sig").splitlines()[1].split(",")
    mean = (other.probabilities[row[3]] + tested[row[0]].probabilities[row[3]]) / 2
    assert float(row[4]) == pytest.approx(mean, abs=1e-3)


def test_the_sheet_of_activations_shows_a_block_that_follows_frozen_stages(clips, tmp_path):
    settings = {"encoder": BACKBONE, "frozen": 5, "blocks": [4]}
    runs = (tuned(clips, tmp_path / str(n), "mktb", epochs=n, **settings) for n in (1, 2))
    shorter, longer = ((run.folder / "activations.png").read_bytes() for run in runs)
    assert shorter != longer


def test_a_classifier_validates_tests_and_predicts_on_its_centre_crop(clips, tmp_path):
    whole, cropped = (tuned(clips, tmp_path / str(share), test_crop=share).folder for share in (1, 0.5))
    (first,), (second,) = results(whole), results(cropped)
    assert first.history[0]["loss"] == second.history[0]["loss"]
    assert first.history[0]["val_loss"] != second.history[0]["val_loss"]
    tested = second.outcomes[0]
    (labelled,) = kinesic.predict(cropped, clips.parent / tested.id).probabilities.values()
    assert labelled == pytest.approx(tested.probabilities, abs=1e-3)
    assert labelled != pytest.approx(first.outcomes[0].probabilities, abs=1e-3)


def test_early_layers_stay_and_extraction_shows_the_trained_view(clips, flow, tmp_path):
    before, after = load_file(locate(TINY).file), load_file(flow / "encoder.safetensors")
    same = {
        key
        for key in before
        if not key.startswith("fc") and torch.equal(before[key], after[f"trunk.body.{key}"])
    }
    assert {key.split(".")[0] for key in before.keys() - same} == {"layer4", "fc"}
    assert kinesic.evaluate(flow).metrics["recordings"] == 4

    with kinesic.open_store(
        kinesic.extract(clips, tmp_path, encoder=flow, set=TORCH).stores["video"]
    ) as store:
        assert (store.recipe.view, store.recipe.size, store.width) == ("flow", 32, 96)
    with pytest.raises(KinesicError, match="fine-tuned on the flow view, and would be shown colour"):
        kinesic.extract(clips, tmp_path, encoder=flow, set={"modalities.picture.view": "colour"})

    assert (
        kinesic.train(clips, tmp_path, tmp_path / "same split", epochs=1).splits == RunDir(flow).read().splits
    )
    with pytest.raises(KinesicError, match=r"was fine-tuned on \w, \w, .* inside each fold"):
        kinesic.train(clips, tmp_path, tmp_path / "leak", folds="subject")
    with pytest.raises(KinesicError, match="was fine-tuned on"):
        kinesic.finetune(clips, tmp_path / "leak", model="mktb", encoder=flow, folds="subject")
    with pytest.raises(KinesicError, match="holds the encoder"):
        kinesic.finetune(clips, flow, model="mktb", encoder=flow, overwrite=True, set={"finetune.size": 32})
    assert kinesic.evaluate(flow).metrics["recordings"] == 4


def test_without_subjects_a_leak_is_known_by_content_and_not_by_id(clips, flow, tmp_path):
    rows = [(f"new{n}", clips.parent / f"clip{n}", 5, n % 2) for n in range(12)]
    renamed = write_rows(tmp_path / "renamed.csv", "id,video,video_rate,label", rows)
    with pytest.raises(KinesicError, match="was fine-tuned on new"):
        kinesic.run(renamed, tmp_path / "leak", encoder=flow, folds=2, set=TORCH)
    others = dots(tmp_path, 6, tested=4, seed=1)
    assert kinesic.run(others, tmp_path / "run", encoder=flow, epochs=1, set=TORCH).metrics["recordings"] == 4


def test_run_tunes_inside_each_fold_and_predicts_with_that_folds_encoder(clips, tmp_path):
    modalities = {"picture": {"encoder": TINY, "size": 32}, "motion": {"view": "flow", "size": 32}}
    settings = {**TORCH, "finetune.model": TINY, "finetune.epochs": 1, "finetune.frozen": 4}
    options = {"folds": 2, "epochs": 1, "config": {"modalities": modalities}, "set": settings}
    assert kinesic.run(clips, tmp_path / "run", **options).metrics["recordings"] == 12
    assert kinesic.run(clips, tmp_path / "run", **options).extraction.extracted == 0
    assert not list(tmp_path.rglob("earlier-*"))
    folds = results(tmp_path / "run")
    for fold in folds:
        seen = fold.recipes["video"].trained_on["subjects"]
        assert set(seen) == set("abc") - {each.subject for each in fold.outcomes}
        assert (tmp_path / "run" / fold.outcomes[0].media).exists()
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    shutil.rmtree(moved / "tuned")
    labelled = kinesic.predict(moved, clips).probabilities
    for each in folds[0].outcomes + folds[1].outcomes:
        assert labelled[each.id] == pytest.approx(each.probabilities, abs=1e-3)


def test_training_resumes_to_the_same_weights_and_names_bad_videos(clips, tmp_path, monkeypatch):
    (tmp_path / "bad.mp4").write_text("no video")
    rows = [(clips.parent / f"clip{n}", 5, "a.csv" if n % 2 else "b.csv") for n in range(5)]
    write_rows(tmp_path / "a.csv", "start,end,label", [(0, 0.8, "in"), (0.8, 1.2, "?")])
    write_rows(tmp_path / "b.csv", "start_frame,end_frame,label", [(4, 8, "out")])
    manifest = write_rows(
        tmp_path / "m.csv", "video,video_rate,annotations", [*rows, ("bad.mp4", 5, "a.csv")]
    )
    whole = tuned(manifest, tmp_path / "whole", epochs=2, jitter=0)
    assert [failure.id for failure in whole.failures] == ["bad.mp4"]
    assert RunDir(whole.folder).read().classes == ("background", "in", "out")

    def stop_after(*arguments, save=TrainingState.save):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(TrainingState, "save", stop_after)
        with pytest.raises(KeyboardInterrupt):
            tuned(manifest, tmp_path / "cut", epochs=2, jitter=0)
    calls, learn = [], ClassifierModule.training_step
    monkeypatch.setattr(ClassifierModule, "training_step", lambda *given: calls.append(1) or learn(*given))
    tuned(manifest, tmp_path / "cut", epochs=2, jitter=0)
    assert len(calls) == 1
    weights = [load_file(tmp_path / name / "encoder.safetensors") for name in ("whole", "cut")]
    torch.testing.assert_close(*weights)


def test_new_identities_are_ranked_across_cameras(clips, tmp_path):
    rows = [(f"t{n}", n, n % 2 + 1, 1, "train", "") for n in range(4)]
    rows += [("junk", 4, -1, 2, "test", "gallery"), ("stranger", 5, 0, 2, "test", "gallery")]
    for n in (6, 7):  # Each query has its double on the other camera.
        rows += [(f"q{n}", n, n, 1, "test", "query"), (f"g{n}", n, n, 2, "test", "gallery")]
    rows = [(id, clips.parent / f"clip{n}", *rest) for id, n, *rest in rows]
    manifest = write_rows(tmp_path / "people.csv", "id,video,label,camera,split,role", rows)
    result = tuned(
        manifest, tmp_path / "run", "mktb", dilations=[1, 2], precision="bf16", blocks=[5], segments=2
    )
    assert [result.metrics[name] for name in ("rank1", "map", "queries")] == [100, 100, 2]
    assert kinesic.evaluate(result.folder).metrics["map"] == 100
    assert RunDir(result.folder).read().classes == ("1", "2")


def test_pix2pix_draws_masks_from_its_bottleneck_too(tmp_path):
    manifest, folder = blobs(tmp_path, 40, dark=True), tmp_path / "hands"
    result = kinesic.finetune(manifest, folder, model="pix2pix", epochs=15, set={"finetune.size": 48})
    assert min(result.metrics["mask_iou"], result.metrics["bottleneck_iou"]) > 70
    assert cv2.imread(str(folder / "masks.png"))[50:100].mean() < 100  # The truths: light hands on black.


def test_a_generator_that_draws_nothing_scores_zero_and_goes_on_learning():
    with seeded(0):
        module = Pix2PixModule(FinetuneSettings(precision="fp32"), ProcessGroup("cpu"), 0, MaskThreshold())
        module.generator.out.bias.data.fill_(-20)
        pairs = torch.zeros(2, 2, 32, 32, 3, dtype=torch.uint8)
        pairs[0, :, 8:12, 8:12] = 255  # A small hand, and then a picture with none.
        assert module.training_step(([], pairs))[1:].tolist() == [0, 1]
    assert module.generator.out.bias.grad.item() == pytest.approx(-100 * 2 * 16 / (2 * 32 * 32), rel=0.01)


@pytest.mark.parametrize("model", ["pix2pix", "mktb"])
def test_encoders_give_the_same_rows_in_openvino(model, clips, tmp_path, monkeypatch):
    pytest.importorskip("openvino")
    monkeypatch.setenv("KINESIC_CACHE", str(tmp_path / "cache"))
    if model == "pix2pix":
        kinesic.finetune(blobs(tmp_path, 4), tmp_path / model, model=model, epochs=1)
    else:
        tuned(clips, tmp_path / model, model)
    rows = []
    for runtime in ("torch", "openvino"):
        options = {"encoder": tmp_path / model, "precision": "fp32", "set": {"extract.runtime": runtime}}
        (path,) = kinesic.extract(clips.parent / "clip0", tmp_path / runtime, **options).stores.values()
        with h5py.File(path) as store:
            rows.append(store["features"][:].astype(float))
    assert rows[0].shape[1] == {"pix2pix": 2592, "mktb": 96}[model]
    np.testing.assert_allclose(*rows, atol=0.01, rtol=0.01)


def test_bad_pairs_are_named(tmp_path):
    manifest = blobs(tmp_path, 4)
    cv2.imwrite(str(tmp_path / "1_mask.png"), np.zeros((40, 48), np.uint8))
    shutil.copy(tmp_path / "2.png", tmp_path / "2_mask.png")
    with pytest.raises(
        KinesicError, match=r"1_mask.png is 48 × 40 pixels.*\n.*2_mask.png is not in two shades"
    ):
        kinesic.finetune(manifest, tmp_path / "out", model="pix2pix")
    manifest.write_text(manifest.read_text().replace("3_mask.png", ""))
    with pytest.raises(KinesicError, match=r"5: it has no mask"):
        kinesic.finetune(manifest, tmp_path / "out", model="pix2pix")


def test_a_non_finite_loss_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    checkpoint, learn = tmp_path / "out" / "fold-0" / "checkpoint.safetensors", Pix2PixModule.training_step

    def spoiling(self, *batch):
        totals = learn(self, *batch)
        if checkpoint.exists():
            self.generator.out.bias.data.fill_(torch.inf)
        return totals

    monkeypatch.setattr(Pix2PixModule, "training_step", spoiling)
    with pytest.raises(KinesicError, match=r"nan in epoch 2\. The last good checkpoint"):
        kinesic.finetune(blobs(tmp_path, 4), tmp_path / "out", model="pix2pix", set={"finetune.size": 32})
    assert all(each.isfinite().all() for each in load_file(checkpoint).values())
    assert not (tmp_path / "out" / "encoder.json").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": None}, "Say what to train"),
        ({"model": "mktbb"}, "Unknown encoder 'mktbb'"),
        ({"model": "pix2pix", "mask": "landmark"}, "Did you mean 'landmarks'"),
        ({"model": "pix2pix", "mask": "video", "stream": "video"}, "cannot tell the pictures from the masks"),
        ({"stream": "vidoe"}, "Did you mean 'video'"),
        ({"cache_mb": 1, "size": 224}, "need a cache of 4 MB"),
    ],
)
def test_requests_that_cannot_start(clips, tmp_path, settings, message):
    settings = {f"finetune.{key}": value for key, value in {"model": TINY, **settings}.items()}
    with pytest.raises(KinesicError, match=message):
        kinesic.finetune(clips, tmp_path, set=settings)


def test_options_win_over_the_preset():
    settings = finetune_config(None, {"config": "mktb-paper", "epochs": 2, "encoder": "resnet18"}).finetune
    assert (settings.model, settings.epochs, settings.encoder, settings.width) == ("mktb", 2, "resnet18", 512)


def test_two_processes_train_one_network(clips, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    launch = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    options = f"--model mktb --encoder {TINY} --epochs 2 --device cpu --set finetune.size=32"
    words = [
        sys.executable,
        *launch.split(),
        "-m",
        "kinesic",
        "finetune",
        clips,
        "-o",
        tmp_path,
        *options.split(),
    ]
    done = subprocess.run(
        words,
        env=os.environ | {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("As an encoder") == 1
    assert len(results(tmp_path)[0].history) == 2
    assert json.loads((tmp_path / "metrics.json").read_text())["recordings"] == 4

import pytest
import torch
from safetensors.torch import load_file

import kinesic
from kinesic.data.runs.run_dir import RunDir
from kinesic.models.heads.registry import HEADS
from kinesic.train.checkpoints import TrainingState
from kinesic.train.trainer import Trainer
from tests.gpu.weights import TINY
from tests.scenes import blobs, dots
from tests.signals import QUICK, gestures


@pytest.fixture(scope="module")
def signals(tmp_path_factory):
    manifest = gestures(tmp_path_factory.mktemp("signals"))
    kinesic.extract(manifest, manifest.parent / "features")
    return manifest, manifest.parent / "features"


@pytest.fixture
def watched_epochs(monkeypatch, never_waiting):
    """Make it an error for an epoch to wait for the device before it sums up its scores."""
    watched, train_epoch = [], Trainer._train_epoch

    def watching(trainer, module, epoch, peaks):
        if not epoch:  # It sets the optimiser and the libraries up.
            return train_epoch(trainer, module, epoch, peaks)
        watched.append(next(module.network.parameters()).device.type)
        with never_waiting():
            return train_epoch(trainer, module, epoch, peaks)

    monkeypatch.setattr(Trainer, "_train_epoch", watching)
    return watched


def stopped_and_resumed(train, monkeypatch):
    """Train with an interruption after the first epoch's checkpoint."""
    save = TrainingState.save

    def stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(TrainingState, "save", stop)
        with pytest.raises(KeyboardInterrupt):
            train()
    train()


def test_the_check_notices_a_wait_and_a_misplaced_tensor(device, never_waiting):
    if device == "cpu":
        pytest.skip("needs a device")
    there = torch.ones(3, device=device)
    for waiting in (lambda: there.sum().item(), there.cpu, there.nonzero, lambda: torch.ones(3).to(device)):
        with pytest.raises(RuntimeError, match="synchronizing"), never_waiting():
            waiting()
    with pytest.raises(RuntimeError, match="two devices"):
        there + torch.ones(3)


@pytest.mark.parametrize(
    "changes",
    [
        *({"head.name": name} for name in HEADS),
        {"head.batch_norm": True, "train.l2": 1e-4, "train.states": 3},
    ],
    ids=[*HEADS, "batch_norm"],
)
def test_a_head_learns_as_on_the_cpu_and_never_waits(signals, tmp_path, device, watched_epochs, changes):
    settings = QUICK | {"train.members": 1, "train.precision": "fp32"} | changes
    losses = []
    for place in ("cpu", device):
        kinesic.train(*signals, run := tmp_path / str(len(losses)), epochs=4, device=place, set=settings)
        losses.append([epoch["loss"] for epoch in RunDir(run).results()[0].history])
    assert watched_epochs[3:] == [torch.device(device).type] * 3
    assert losses[1] == pytest.approx(losses[0], rel=0.02)
    assert losses[1][-1] < losses[1][0]


@pytest.mark.parametrize("name", HEADS)
def test_a_head_learns_in_bf16(signals, tmp_path, device, name):
    if device.startswith("sim"):
        pytest.skip("needs autocast")
    settings = QUICK | {"train.members": 1, "train.precision": "bf16"}
    kinesic.train(*signals, tmp_path, head=name, epochs=20, device=device, set=settings)
    assert kinesic.evaluate(tmp_path).metrics["accuracy"] > 80


def test_a_head_with_torchs_own_dropout_resumes_exactly(signals, tmp_path, device, monkeypatch):
    class Dropping(HEADS["tmmf"]):
        def forward(self, inputs, steps):
            return super().forward(
                [torch.nn.functional.dropout(x, 0.2, self.training) for x in inputs], steps
            )

    def train(name):
        kinesic.train(
            *signals, tmp_path / name, head="own", epochs=3, device=device, set=QUICK | {"train.members": 1}
        )

    monkeypatch.setitem(HEADS, "own", Dropping)
    train("whole")
    stopped_and_resumed(lambda: train("resumed"), monkeypatch)
    weights = [load_file(tmp_path / name / "fold-0/model.safetensors") for name in ("whole", "resumed")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("model", "changes"),
    [("resnet18", {"jitter": 0}), ("resnet18", {"precision": "fp16"}), ("mktb", {}), ("pix2pix", {})],
    ids=["frames", "fp16", "mktb", "pix2pix"],
)
def test_fine_tuning_never_waits_and_resumes_exactly(
    tmp_path, device, watched_epochs, monkeypatch, model, changes
):
    if "precision" in changes and device.startswith("sim"):
        pytest.skip("needs autocast")
    manifest = blobs(tmp_path, 12) if model == "pix2pix" else dots(tmp_path, 12)
    settings = {f"finetune.{key}": value for key, value in ({"size": 32, "frozen": 2} | changes).items()}
    options = {"model": model, "epochs": 2, "device": device, "set": settings}
    options |= {} if model == "pix2pix" else {"encoder": TINY}
    kinesic.finetune(manifest, tmp_path / "whole", **options)
    stopped_and_resumed(lambda: kinesic.finetune(manifest, tmp_path / "resumed", **options), monkeypatch)
    assert watched_epochs == [torch.device(device).type] * 2
    weights = [load_file(tmp_path / name / "encoder.safetensors") for name in ("whole", "resumed")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    if model != "pix2pix":
        here, there = (
            kinesic.predict(tmp_path / "whole", tmp_path / "clip0", device=each) for each in ("cpu", device)
        )
        (expected,), (found,) = here.probabilities.values(), there.probabilities.values()
        assert found == pytest.approx(expected, abs=0.03)


def test_a_run_from_the_device_predicts_the_same_there_and_on_the_cpu(tmp_path, device):
    manifest = dots(tmp_path, 24, tested=8, size=64)
    picture = {"encoder": TINY, "size": 48, "stage": 2, "pooling": "change"}
    config = {"modalities": {"picture": picture, "flow": {"view": "flow", "pooling": "directions"}}}
    settings = QUICK | {"train.members": 1, "extract.runtime": "torch"}
    result = kinesic.run(manifest, tmp_path / "run", config=config, epochs=15, device=device, set=settings)
    assert result.metrics["accuracy"] == 100
    here, there = (kinesic.predict(tmp_path / "run", manifest, device=each) for each in ("cpu", device))
    for id, probabilities in here.probabilities.items():
        assert there.probabilities[id] == pytest.approx(probabilities, abs=0.03)

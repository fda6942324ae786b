import pytest
import torch
from torch import nn

from kinesic import KinesicError
from kinesic.train.checkpoints import read_tensors
from kinesic.train.distributed import ProcessGroup
from kinesic.train.trainer import MixedPrecision, Trainer, TrainingModule


class Counter(TrainingModule):
    """A network whose one weight is the number of epochs that it has trained for."""

    def __init__(self, losses, accuracies):
        self.network = nn.Linear(1, 1, bias=False).requires_grad_(False)
        self.optimisers, self.precision = [], MixedPrecision("fp32", "cpu")
        self.losses, self.accuracies = losses, accuracies

    def train_batches(self, epoch):
        return 1, [epoch]

    def val_batches(self):
        return self.accuracies and [None]

    def training_step(self, epoch):
        self.network.weight.fill_(epoch + 1)
        return torch.tensor([self.losses[epoch], 0, 1])

    def validation_step(self, _):
        return torch.tensor([1, self.accuracies[int(self.network.weight) - 1] / 100, 1])


def counted_fit(path, losses, accuracies, select):
    module = Counter(losses, accuracies)
    result = Trainer(path, ProcessGroup("cpu"), len(losses), "cycle", select).fit(module, 0)
    return result.epoch, int(module.network.weight)


def test_without_validation_data_the_last_epoch_is_kept(tmp_path):
    assert counted_fit(tmp_path / "c", [1, 2, 3], None, "best") == (3, 3)


@pytest.mark.parametrize(("select", "epoch"), [("best", 2), ("last", 3)])
def test_the_weights_are_those_of_the_chosen_epoch(tmp_path, select, epoch):
    assert counted_fit(tmp_path / "c", [3, 2, 1], [50, 90, 70], select) == (epoch, epoch)


def test_a_non_finite_loss_stops_and_keeps_the_last_good_checkpoint(tmp_path):
    with pytest.raises(KinesicError, match=r"loss became nan in epoch 2\. The last good checkpoint"):
        counted_fit(tmp_path / "c", [1, float("nan")], [50, 50], "last")
    assert torch.equal(read_tensors(tmp_path / "c")[0]["network/weight"], torch.ones(1, 1))


def test_an_infinite_mask_is_no_spoilt_weight(tmp_path):
    module = Counter([1], None)
    module.network.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(4))
    assert (
        Trainer(tmp_path / "c", ProcessGroup("cpu"), 1, "cycle", "last").fit(module, 0).history[0]["loss"]
        == 1
    )

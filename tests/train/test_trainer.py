import pytest
import torch
from torch import nn

from kinesic import KinesicError
from kinesic.train.trainer import fit, read_tensors


def counted_fit(path, losses, accuracies, select):
    """Fit a network whose one weight is the number of epochs that it has trained for."""
    network = nn.Linear(1, 1, bias=False).requires_grad_(False)

    def train_epoch(epoch):
        network.weight.fill_(epoch + 1)
        return {"loss": losses[epoch]}

    def validate():
        return {"loss": 1.0, "accuracy": accuracies[int(network.weight) - 1]}

    fitted = fit(
        network, [], train_epoch, epochs=len(losses), validate=validate, select=select, checkpoint=path
    )
    return fitted.epoch, int(network.weight)


@pytest.mark.parametrize(("select", "epoch"), [("best", 2), ("last", 3)])
def test_the_weights_are_those_of_the_chosen_epoch(tmp_path, select, epoch):
    assert counted_fit(tmp_path / "c", [3, 2, 1], [50, 90, 70], select) == (epoch, epoch)


def test_a_non_finite_loss_stops_and_keeps_the_last_good_checkpoint(tmp_path):
    with pytest.raises(KinesicError, match=r"loss became nan in epoch 2\. The last good checkpoint"):
        counted_fit(tmp_path / "c", [1, float("nan")], [50, 50], "last")
    assert torch.equal(read_tensors(tmp_path / "c")[0]["network/weight"], torch.ones(1, 1))

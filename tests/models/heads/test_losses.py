import pytest
import torch

from kinesic.models.heads import losses

STEPS, CLASSES = 41, 4


@pytest.fixture
def case():
    torch.manual_seed(0)
    log_probs = (4 * torch.randn(STEPS, 1, CLASSES)).log_softmax(dim=2).requires_grad_()
    return log_probs, torch.randint(CLASSES, (STEPS, 1))


def test_cross_entropy_is_equation_6(case):
    log_probs, labels = case
    literal = sum(-log_probs[t, 0, labels[t, 0]] for t in range(STEPS)) / STEPS
    torch.testing.assert_close(losses.cross_entropy(log_probs, labels), literal)


def test_smoothing_is_the_truncated_square_with_the_earlier_step_held(case):
    log_probs, labels = case
    changes = [
        log_probs[t, 0, c] - log_probs[t - 1, 0, c].detach() for t in range(1, STEPS) for c in range(CLASSES)
    ]
    literal = sum(min(change**2, 16) for change in changes) / len(changes)
    fast = losses.smoothing(log_probs, labels)
    torch.testing.assert_close(fast, literal)
    torch.testing.assert_close(torch.autograd.grad(fast, log_probs), torch.autograd.grad(literal, log_probs))


def test_midpoint_is_equation_12_per_window(case):
    log_probs, labels = case
    middles = [first + 8 for first in range(0, STEPS - 8, 8)]
    distances = [((torch.eye(CLASSES)[labels[t, 0]] - log_probs[t, 0].exp()) ** 2).sum() for t in middles]
    torch.testing.assert_close(losses.midpoint(log_probs, labels), sum(distances) / len(middles))


@pytest.mark.parametrize("loss", [losses.cross_entropy, losses.smoothing, losses.midpoint])
def test_unscored_steps_count_for_nothing(case, loss):
    log_probs, labels = case
    padded = torch.cat([labels[:20], torch.full((STEPS - 20, 1), losses.UNSCORED)])
    torch.testing.assert_close(loss(log_probs, padded), loss(log_probs[:20], labels[:20]))
    assert loss(log_probs[:1], torch.full((1, 1), losses.UNSCORED)) == 0

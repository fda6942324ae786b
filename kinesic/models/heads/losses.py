"""TMMF's three losses (Eq. 6–13), over log-probabilities (T, B, classes) and labels (T, B).

A label of -1 marks padding, or time that nobody annotated. No loss reads such a step.
"""

from typing import Any

from torch import Tensor
from torch.nn import functional as F

UNSCORED = -1
# MS-TCN's τ², which the paper cites. Its own Eq. 7 leaves out the square that its text describes.
SMOOTHING_CAP = 16.0
MIDPOINT_WINDOW, MIDPOINT_STRIDE = 16, 8


def log_probabilities(scores: Tensor) -> Tensor:
    """Return `scores.log_softmax(dim=2)`, computed class by class, which is faster for few classes."""
    return scores.permute(2, 0, 1).log_softmax(dim=0).permute(1, 2, 0)


def cross_entropy(
    log_probs: Tensor, labels: Tensor, weights: Tensor | None = None, label_smoothing: float = 0.0
) -> Tensor:
    """Eq. 6: the mean negative log-probability of the true class, with label smoothing.

    A step has the weight of its true class. Torch's own `weight` also scales the smoothed share of every
    label, which would make the rarest class the best answer everywhere.
    """
    options: dict[str, Any] = {"ignore_index": UNSCORED, "label_smoothing": label_smoothing}
    losses = F.cross_entropy(log_probs.permute(2, 0, 1)[None], labels[None], reduction="none", **options)[0]
    weighted = losses if weights is None else losses * weights[labels]
    return weighted.sum() / (labels != UNSCORED).sum().clamp(min=1)


def repeat(logits: Tensor, repeats: Tensor, labels: Tensor) -> Tensor:
    """Not in the paper: binary cross-entropy on whether a gesture starts straight after one of its class."""
    scored = labels != UNSCORED
    losses = F.binary_cross_entropy_with_logits(logits, repeats.to(logits.dtype), reduction="none")
    return (losses * scored).sum() / scored.sum().clamp(min=1)


def state(scores: Tensor, states: Tensor, labels: Tensor, label_smoothing: float) -> Tensor:
    """Not in the paper: cross-entropy on a gesture's state, from scores (T, B, states, classes).

    It compares the states of the true class alone. Over all classes, it would count a gesture's steps twice
    and a pause's once.
    """
    true_class = labels.clamp(min=0)[..., None, None].expand(-1, -1, scores.shape[2], 1)
    own = log_probabilities(scores.gather(3, true_class)[..., 0])
    share = (states != UNSCORED).sum() / (labels != UNSCORED).sum().clamp(min=1)
    return share * cross_entropy(own, states, label_smoothing=label_smoothing)


def smoothing(log_probs: Tensor, labels: Tensor) -> Tensor:
    """Eq. 7–9: the mean capped squared change from one step to the next, with the earlier one detached."""
    scored = (labels[1:] != UNSCORED) & (labels[:-1] != UNSCORED)
    changes = (log_probs[1:] - log_probs[:-1].detach()).square().clamp(max=SMOOTHING_CAP).mean(dim=2)
    return (changes * scored).sum() / scored.sum().clamp(min=1)


def midpoint(log_probs: Tensor, labels: Tensor) -> Tensor:
    """Eq. 10–12: the squared distance from the one-hot truth at the centre of each window.

    It is averaged over the windows, so that its weight does not grow with a recording's length.
    """
    centres = slice(MIDPOINT_WINDOW // 2, None, MIDPOINT_STRIDE)
    truth, scored = labels[centres].clamp(min=0), labels[centres] != UNSCORED
    distances = (F.one_hot(truth, log_probs.shape[2]) - log_probs[centres].exp()).square().sum(dim=2)
    return (distances * scored).sum() / scored.sum().clamp(min=1)

"""Makes confidences mean what they say."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from kinesic.data.types import runs_of
from kinesic.models.heads.losses import UNSCORED
from kinesic.train.heads.viterbi import confidences

TEMPERATURES = 2 ** np.linspace(-3, 3, 37)


def fit_temperature(cases: Sequence[tuple[Tensor, np.ndarray, np.ndarray]]) -> float:
    """Return the divisor of the scores under which a segment's confidence best foretells that it is right.

    Args:
        cases: For each held-out recording, its (steps, classes) scores, decoded path and true labels.
    """
    scored = np.concatenate([np.zeros(0, bool), *(labels != UNSCORED for _, _, labels in cases)])
    if not scored.any():
        return 1.0
    right = np.concatenate([path == labels for _, path, labels in cases])[scored]
    # A few answers, all right, would argue for certainty. One made-up answer each way prevents that.
    target = (right * len(right) + 1) / (len(right) + 2)

    def nll(temperature: float) -> float:
        claims = []
        for scores, path, _ in cases:
            firsts, stops = runs_of(path)
            log_probs = (scores / temperature).log_softmax(dim=1).numpy()
            claims.append(confidences(path, log_probs, firsts).repeat(stops - firsts))
        claimed = np.concatenate(claims)[scored].clip(1e-6, 1 - 1e-6)
        return -float(np.mean(target * np.log(claimed) + (1 - target) * np.log1p(-claimed)))

    return float(min(TEMPERATURES, key=nll))

"""Temperature scaling, which calibrates the confidence of each segment."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from kinesic.data.types import runs_of
from kinesic.models.heads.losses import UNSCORED
from kinesic.train.heads.viterbi import confidences

TEMPERATURES = 2 ** np.linspace(-3, 3, 37)

# A held-out recording's (steps, classes) scores, its decoded path and its true labels.
CalibrationCase = tuple[Tensor, np.ndarray, np.ndarray]


def fit_temperature(cases: Sequence[CalibrationCase]) -> float:
    """Return the temperature that minimises the negative log-likelihood of each step being right or wrong."""
    scored = np.concatenate([np.zeros(0, bool), *(labels != UNSCORED for _, _, labels in cases)])
    if not scored.any():
        return 1.0
    right = np.concatenate([path == labels for _, path, labels in cases])[scored]
    # Laplace smoothing, since a few answers that are all right would otherwise argue for certainty.
    target = (right * len(right) + 1) / (len(right) + 2)

    def nll(temperature: float) -> float:
        stated = []
        for scores, path, _ in cases:
            firsts, stops = runs_of(path)
            log_probs = (scores / temperature).log_softmax(dim=1).numpy()
            stated.append(confidences(path, log_probs, firsts).repeat(stops - firsts))
        probability = np.concatenate(stated)[scored].clip(1e-6, 1 - 1e-6)
        return -float(np.mean(target * np.log(probability) + (1 - target) * np.log1p(-probability)))

    return float(min(TEMPERATURES, key=nll))

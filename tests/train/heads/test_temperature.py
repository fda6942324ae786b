import numpy as np
import pytest
import torch

from kinesic.train.heads.temperature import fit_temperature


@pytest.mark.parametrize("boldness", [0.5, 1, 3])
def test_the_temperature_undoes_over_and_under_confidence(boldness):
    rng = np.random.default_rng(0)
    honest = torch.from_numpy(rng.normal(0, 2, (600, 1, 3)))
    labels = [rng.choice(3, 1, p=scores[0].softmax(0).numpy()) for scores in honest]
    cases = [
        (boldness * scores, scores.argmax(1).numpy(), label)
        for scores, label in zip(honest, labels, strict=True)
    ]
    assert fit_temperature(cases) == pytest.approx(boldness, rel=0.25)

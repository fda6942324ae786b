"""Compares each variant of a sweep with the first, on the same test subjects."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kinesic.data.runs.run_dir import RunDir
from kinesic.data.types import UNLABELLED
from kinesic.evaluate.metrics import score


class Difference(NamedTuple):
    """How far a variant's test score lies above that of a sweep's first variant, in points.

    Attributes:
        mean: The mean over the test subjects, or over the recordings if there are fewer than two subjects.
        low: The lower end of its 95% paired t interval.
        high: The upper end.
    """

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:+.1f} ({self.low:+.1f} to {self.high:+.1f})"


def subject_scores(runs: Sequence[Path], names: Sequence[str]) -> dict[str, np.ndarray]:
    """Return each test subject's named scores, as the mean over runs.

    With fewer than two subjects, each recording stands for itself.
    """
    scores = defaultdict(list)
    for run_dir in map(RunDir, runs):
        run, groups = run_dir.read(), defaultdict(list)
        tested = [each for fold in run_dir.results() for each in fold.outcomes]
        tested = [each for each in tested if {segment.label for segment in each.truth} != {UNLABELLED}]
        by_subject = len({each.subject for each in tested} - {None}) > 1
        for each in tested:
            groups[(by_subject and each.subject) or each.id].append(each)
        for subject, own in groups.items():
            found = score(run.task, own, ignore=run.config["ignore"])
            scores[subject].append([found[name] for name in names])
    return {subject: np.mean(rows, axis=0) for subject, rows in scores.items()}


def paired_differences(
    variant: Mapping[str, np.ndarray], baseline: Mapping[str, np.ndarray], names: Sequence[str]
) -> dict[str, Difference]:
    """Return each score's paired t interval, or nothing if fewer than two subjects are in common."""
    changes = np.array([scores - baseline[name] for name, scores in variant.items() if name in baseline])
    if (count := len(changes)) < 2:
        return {}
    means = changes.mean(axis=0)
    margins = _critical_t(count - 1) * changes.std(axis=0, ddof=1) / math.sqrt(count)
    rows = np.column_stack([means, means - margins, means + margins]).tolist()
    return {name: Difference(*row) for name, row in zip(names, rows, strict=True)}


def _critical_t(degrees: int) -> float:
    """Return the 97.5th percentile of Student's t. With t = √n tan θ, the density of θ is (cos θ)^(n − 1)."""
    angles = np.linspace(0, math.pi / 2, 100_000)
    mass = np.cumsum(np.cos(angles) ** (degrees - 1))
    return math.sqrt(degrees) * math.tan(angles[mass.searchsorted(0.95 * mass[-1])])

"""Puts a training window's gestures in a new order, so that the network does not learn a script."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from kinesic.data.types import runs_of
from kinesic.models.heads.losses import UNSCORED
from kinesic.train.heads.targets import Targets

# Splicing falls from the first share of windows to none as exceptions rise to the second share of gestures.
MAX_SPLICE, ENOUGH_EXCEPTIONS = 0.6, 0.2
REPEAT_PROBABILITY = 0.3


def splice_share(windows: Sequence[Targets]) -> float:
    """Return the share of windows to splice, so that the network sees enough exceptions to any script.

    An exception is a gesture that is not the usual successor of the one before. Where training has plenty,
    the network already has to look, and what it learns of the order is a fair prior.
    """
    successors: dict[int, Counter[int]] = defaultdict(Counter)
    for each in windows:
        labels = each.labels[runs_of(each.segments)[0]].tolist()
        for before, after in itertools.pairwise(n for n in labels if n not in (each.background, UNSCORED)):
            successors[before][after] += 1
    total = sum(counts.total() for counts in successors.values())
    exceptions = 1 - sum(max(counts.values()) for counts in successors.values()) / total if total else 1
    return MAX_SPLICE * max(0.0, 1 - exceptions / ENOUGH_EXCEPTIONS)


def spliced(targets: Targets, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a window's steps with its gestures in a new order, and a new segment number for each.

    A gesture keeps a margin of the pauses around it, so that it starts and ends as it did. The margins are
    often short, and some gestures come twice, which shows the network brief pauses and repeats.
    """
    cuts = {0, len(targets.labels)}
    for first, stop in zip(*runs_of(targets.segments), strict=True):
        if targets.labels[first] == targets.background != UNSCORED:
            after, before = (((stop - first) / 2 + 1) ** rng.random(2)).astype(int)
            cuts |= {first + after, max(first + after, stop - before)}
        elif targets.labels[first - 1] != targets.background or targets.background == UNSCORED:
            cuts.add(first)
    pieces = []
    for steps in itertools.starmap(np.arange, itertools.pairwise(sorted(cuts))):
        gesture = np.flatnonzero(targets.labels[steps] != targets.background)
        if not len(gesture) or rng.random() >= REPEAT_PROBABILITY:
            pieces.append([steps])
        elif rng.random() < 0.5:
            pieces.append([steps, steps])
        else:
            pieces.append([steps[: gesture[-1] + 1], steps[gesture[0] :]])
    parts = [part for index in rng.permutation(len(pieces)) for part in pieces[index]]
    order = np.concatenate(parts)
    starts = np.r_[True, np.diff(targets.segments[order]) != 0]
    starts[np.cumsum([len(part) for part in parts[:-1]], dtype=int)] = True
    return order, starts.cumsum()

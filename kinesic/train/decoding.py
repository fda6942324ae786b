"""From probabilities per step to segments."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from kinesic.data.segments import Segment, runs_of
from kinesic.models.losses import UNSCORED

# Every order of classes gets this many made-up sightings, so that none is ever ruled out.
UNSEEN_ORDER = 0.1
# Added to the spread of log lengths, since new people are quicker and slower than those seen.
EXTRA_SPREAD = 0.1
# Neighbouring steps do not err independently: a typical gesture counts as this many looks.
LOOKS_PER_GESTURE = 7.0
# Habits already favour common classes, so probabilities are divided by this power of their shares.
SHARE_POWER = 0.3
LONGEST_STEPS = 256


@dataclass(frozen=True)
class Habits:
    """What the training labels say of orders and lengths.

    Attributes:
        orders: (classes, classes): the log-probability that one class is followed by another.
        lengths: (classes, 2): the mean and spread of each class's log length in steps.
    """

    orders: np.ndarray
    lengths: np.ndarray

    @property
    def shares(self) -> np.ndarray:
        """The share of time that each class takes in the long run."""
        follows, (mean, spread) = np.exp(self.orders, dtype=np.float64), self.lengths.T
        # The visits that one more change leaves as they are, and that add up to one.
        visits = np.linalg.solve(np.eye(len(mean)) - follows.T + 1, np.ones(len(mean)))
        times = visits.clip(min=1e-9) * np.exp(mean + spread**2 / 2)
        return times / times.sum()


def learn_habits(tracks: Iterable[np.ndarray], classes: int) -> Habits:
    """Count orders and lengths in each recording's labels per step."""
    counts, kinds, logs = np.full((classes, classes), UNSEEN_ORDER), [np.zeros(0, int)], [np.zeros(0)]
    for track in tracks:
        firsts, stops = runs_of(track)
        labels = track[firsts]
        known = labels != UNSCORED
        np.add.at(counts, (labels[:-1], labels[1:]), known[:-1] & known[1:])
        kinds.append(labels[known])
        logs.append(np.log(stops - firsts)[known])
    kind, log = np.concatenate(kinds), np.concatenate(logs)
    # One made-up segment, typical of all classes, steadies the rare ones.
    seen = np.bincount(kind, minlength=classes) + 1
    mean = (np.bincount(kind, log, classes) + log.mean()) / seen
    variance = (np.bincount(kind, (log - mean[kind]) ** 2, classes) + log.var() + 0.25) / seen
    orders = np.log(counts / counts.sum(axis=1, keepdims=True))
    return Habits(orders, np.stack([mean, np.sqrt(variance) + EXTRA_SPREAD], axis=1))


def likeliest_path(logs: np.ndarray, habits: Habits) -> np.ndarray:
    """Return a class for each step of (steps, classes) log-probabilities: semi-Markov Viterbi.

    Lengths are log-normal. A class may follow itself, so no stretch is too long to be found.
    """
    steps, classes = logs.shape
    mean, spread = habits.lengths.T
    log_length = np.log(np.arange(min(steps, LONGEST_STEPS), 0, -1))[:, None]  # longest first
    length_scores = (
        -0.5 * ((log_length - mean) / spread) ** 2 - log_length - np.log(spread * np.sqrt(2 * np.pi))
    )
    weight = min(1.0, LOOKS_PER_GESTURE / np.exp(np.median(mean)))
    logs = logs - SHARE_POWER * np.log(habits.shares)
    evidence = np.vstack([np.zeros(classes), weight * logs.cumsum(axis=0, dtype=np.float64)])

    # starting[t, k]: the best score of the steps before t, then a change to k, less k's evidence so far.
    starting = np.zeros((steps + 1, classes))
    began, before = np.zeros((2, steps + 1, classes), np.int32)
    for stop in range(1, steps + 1):
        first = max(0, stop - LONGEST_STEPS)
        candidates = starting[first:stop] + length_scores[first - stop :]
        began[stop] = first + candidates.argmax(axis=0)
        ending = candidates.max(axis=0) + evidence[stop]
        changes = ending[:, None] + habits.orders
        before[stop], starting[stop] = changes.argmax(axis=0), changes.max(axis=0) - evidence[stop]

    path, stop, label = np.zeros(steps, int), steps, ending.argmax()
    while stop:
        first = began[stop, label]
        path[first:stop] = label
        stop, label = first, before[first, label]
    return path


def confidences(path: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """Return, for each run of one class in `path`, the mean probability of that class."""
    firsts, stops = runs_of(path)
    return np.add.reduceat(np.exp(logs[np.arange(len(path)), path], dtype=np.float64), firsts) / (
        stops - firsts
    )


def segments_of(
    path: np.ndarray, logs: np.ndarray, edges: np.ndarray, classes: Sequence[str]
) -> tuple[Segment, ...]:
    """Turn a class per step into segments."""
    firsts, stops = runs_of(path)
    labels = [classes[number] for number in path[firsts]]
    return tuple(
        map(Segment, edges[firsts].tolist(), edges[stops].tolist(), labels, confidences(path, logs).tolist())
    )

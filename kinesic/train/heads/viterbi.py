"""From probabilities per step to segments: semi-Markov Viterbi, and a search for repeats within a run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from kinesic.data.types import Segment, runs_of
from kinesic.models.heads.losses import UNSCORED

# Added to the count of every transition, so that none is ruled out.
PSEUDOCOUNT = 0.1
# Added to the standard deviation of log durations, since new people are quicker and slower than those seen.
EXTRA_STD = 0.1
# Neighbouring steps do not err independently: a gesture of a brief class, at the lower quartile
# of the classes' durations, counts as this many observations.
OBSERVATIONS_PER_GESTURE = 7.0
# Prior correction: probabilities are divided by this power of the classes' shares, which the prior has too.
SHARE_POWER = 0.3
# A step keeps a class of this probability, whatever the prior says. A pause can be of any length, and
# the network blurs a brief one, so background needs less.
CLEAR_PROBABILITY, CLEAR_PAUSE = 0.8, 0.6
# In nats: the most that a rare order, or a segment that is short for its class, can cost.
MAX_COST = 6.0
# A long run is cut by its duration alone only if this share of its class's gestures were repeats.
MIN_REPEAT_SHARE = 0.1
# A segment of this many steps is long enough for any class.
LONG_STEPS = 128
IMPOSSIBLE = -1e4


@dataclass(frozen=True)
class SegmentPrior:
    """What the training labels say of orders and durations.

    Attributes:
        transitions: (classes, classes): the log-probability that one class is followed by another.
        durations: (classes, 2): the mean and standard deviation of each class's log duration in steps.
        repeats: (classes,): the share of each class's segments that directly follow one of their own.
    """

    transitions: np.ndarray
    durations: np.ndarray
    repeats: np.ndarray

    @property
    def shares(self) -> np.ndarray:
        """The share of time that each class takes in the long run."""
        follows, (mean, std) = np.exp(self.transitions, dtype=np.float64), self.durations.T
        stationary = np.linalg.solve(np.eye(len(mean)) - follows.T + 1, np.ones(len(mean)))
        times = stationary.clip(min=1e-9) * np.exp(mean + std**2 / 2)
        return times / times.sum()


def fit_prior(tracks: Iterable[tuple[np.ndarray, np.ndarray]], classes: int) -> SegmentPrior:
    """Count transitions and durations, given each recording's class and segment number at every step."""
    counts = np.zeros((classes, classes))
    kinds, log_lengths = [np.zeros(0, int)], [np.zeros(0)]
    for labels, segments in tracks:
        firsts, stops = runs_of(segments)
        labels = labels[firsts]
        known = labels != UNSCORED
        np.add.at(counts, (labels[:-1], labels[1:]), known[:-1] & known[1:])
        kinds.append(labels[known])
        log_lengths.append(np.log(stops - firsts)[known])
    kind, log_length = np.concatenate(kinds), np.concatenate(log_lengths)
    # One pseudo-observation, typical of all classes, steadies the rare ones.
    seen = np.bincount(kind, minlength=classes) + 1
    mean = (np.bincount(kind, log_length, classes) + log_length.mean()) / seen
    variance = (np.bincount(kind, (log_length - mean[kind]) ** 2, classes) + log_length.var() + 0.25) / seen
    repeats = counts.diagonal() / seen
    counts += PSEUDOCOUNT
    transitions = np.log(counts / counts.sum(axis=1, keepdims=True))
    return SegmentPrior(transitions, np.stack([mean, np.sqrt(variance) + EXTRA_STD], axis=1), repeats)


def viterbi(
    log_probs: np.ndarray, prior: SegmentPrior, *, background: int | None = None, balanced: bool = False
) -> np.ndarray:
    """Return a class for each step of (steps, classes) log-probabilities.

    The prior only tips doubtful steps. A change of class has a bounded cost, which is higher for a rare
    order and for a segment that is short for its class. Lasting long costs nothing, so neither idle time
    nor a held pose is ever broken up. A segment at the recording's edge may have been cut, so
    being short costs it less: only the log of the share of a typical one that is left.

    Args:
        background: The number of that class, if there is one.
        balanced: The network was trained with class weights, so no prior correction is applied.
    """
    mean, std = prior.durations.T
    typical = np.minimum(mean, np.log(LONG_STEPS))
    longest = min(len(log_probs), 2 * int(np.exp(typical.max()) + 1))
    log_length = np.log(np.arange(longest, 0, -1))[:, None]
    duration_scores = -np.minimum(0.5 * ((typical - log_length).clip(min=0) / std) ** 2, MAX_COST)
    edge_scores = np.maximum((log_length - typical).clip(max=0), duration_scores)
    transitions = prior.transitions.clip(min=-MAX_COST)
    np.fill_diagonal(transitions, 0)  # A class that follows itself simply goes on.
    step_scores = _evidence(log_probs, prior, background, balanced)
    return _best_path(step_scores, transitions, duration_scores, edge_scores, np.zeros(len(mean)))


def unbounded_viterbi(log_probs: np.ndarray, prior: SegmentPrior) -> np.ndarray:
    """Decode for a model from 1.0, whose saved scores and temperature rest on log-normal durations."""
    mean, std = prior.durations.T
    log_length = np.log(np.arange(min(len(log_probs), 2 * LONG_STEPS), 0, -1))[:, None]
    durations = -0.5 * ((log_length - mean) / std) ** 2 - log_length - np.log(std * np.sqrt(2 * np.pi))
    weight = min(1.0, OBSERVATIONS_PER_GESTURE / np.exp(np.median(mean)))
    step_scores = weight * (log_probs - SHARE_POWER * np.log(prior.shares))
    return _best_path(step_scores, prior.transitions, durations, durations, durations[0])


def _best_path(
    step_scores: np.ndarray,
    transitions: np.ndarray,
    duration_scores: np.ndarray,
    edge_scores: np.ndarray,
    whole_scores: np.ndarray,
) -> np.ndarray:
    """Return the labels of the best segmentation.

    Args:
        duration_scores: (lengths, classes), from the longest segment down to one step.
        edge_scores: The same for the first and the last segment.
        whole_scores: (classes,): the same for a segment that fills the recording.
    """
    (steps, classes), longest = step_scores.shape, len(duration_scores)
    evidence = np.vstack([np.zeros(classes), step_scores.cumsum(axis=0)])
    # starting[t, k]: the best score of the steps before t, then a change to k, less k's evidence so far.
    starting = np.zeros((steps + 1, classes))
    began, before = np.zeros((2, steps + 1, classes), np.int32)
    for stop in range(1, steps + 1):
        first = max(0, stop - longest)
        candidates = starting[first:stop] + (duration_scores if stop < steps else edge_scores)[first - stop :]
        if first == 0:
            candidates[0] = edge_scores[-stop] if stop < steps else whole_scores
        began[stop] = first + candidates.argmax(axis=0)
        ending = candidates.max(axis=0) + evidence[stop]
        changes = ending[:, None] + transitions
        before[stop], starting[stop] = changes.argmax(axis=0), changes.max(axis=0) - evidence[stop]

    path, stop, label = np.zeros(steps, int), steps, ending.argmax()
    while stop:
        first = began[stop, label]
        path[first:stop] = label
        stop, label = first, before[first, label]
    return path


def _evidence(
    log_probs: np.ndarray, prior: SegmentPrior, background: int | None, balanced: bool
) -> np.ndarray:
    """Return what each step adds to the score of each class."""
    weight = min(1.0, OBSERVATIONS_PER_GESTURE / np.exp(np.quantile(prior.durations[:, 0], 0.25)))
    corrected = log_probs - (0 if balanced else SHARE_POWER) * np.log(prior.shares)
    thresholds = np.where(np.arange(log_probs.shape[1]) == background, CLEAR_PAUSE, CLEAR_PROBABILITY)
    clear = log_probs >= np.log(thresholds)
    return np.where(clear.any(axis=1, keepdims=True) & ~clear, IMPOSSIBLE, weight * corrected)


def repeat_starts(logits: np.ndarray, label: int, prior: SegmentPrior) -> list[int]:
    """Return the steps, within one run of a class, at which its gesture starts again.

    Args:
        logits: (steps,): the network's log-odds of a repeat at each step of the run.
    """
    often = prior.repeats[label] >= MIN_REPEAT_SHARE
    if not often and logits.max() <= 0:
        return []
    steps, (mean, std) = len(logits), prior.durations[label]
    deviations = (np.log(np.arange(steps, 0, -1)) - mean) / std  # longest first
    duration_scores = -0.5 * (deviations if often else deviations.clip(max=0)) ** 2
    duration_scores[deviations < 0] = duration_scores[deviations < 0].clip(min=-MAX_COST)
    # starting[t]: the best score of the steps before t, and then of a repeat at t.
    starting, began = np.zeros(steps + 1), np.zeros(steps + 1, int)
    gains = np.r_[logits, 0]
    # Most runs have few places that could gain, and the others none further apart than a long gesture.
    places = np.arange(steps + 1) if often else np.unique([0, *np.flatnonzero(logits > 0), steps])
    reach = int(np.exp(mean + 4 * std)) + 1 if often else len(places)
    for number, stop in enumerate(places[1:].tolist(), 1):
        firsts = places[max(0, number - reach) : number]
        candidates = starting[firsts] + duration_scores[firsts - stop]
        began[stop], starting[stop] = firsts[candidates.argmax()], candidates.max() + gains[stop]
    starts = [int(began[steps])]
    while starts[-1]:
        starts.append(int(began[starts[-1]]))
    return starts[-2::-1]


def confidences(path: np.ndarray, log_probs: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """Return the mean probability of its class for each segment, given the segments' first steps."""
    probabilities = np.exp(log_probs[np.arange(len(path)), path], dtype=np.float64)
    return np.add.reduceat(probabilities, firsts) / np.diff(firsts, append=len(path))


def segments_of(
    path: np.ndarray,
    log_probs: np.ndarray,
    edges: np.ndarray,
    classes: Sequence[str],
    cuts: Sequence[int] = (),
) -> tuple[Segment, ...]:
    """Turn a class per step into segments. One also starts at each of `cuts`."""
    firsts = np.union1d(runs_of(path)[0], cuts).astype(int)
    starts, ends = edges[firsts].tolist(), edges[np.r_[firsts[1:], len(path)]].tolist()
    labels = [classes[number] for number in path[firsts]]
    return tuple(map(Segment, starts, ends, labels, confidences(path, log_probs, firsts).tolist()))

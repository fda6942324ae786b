"""Labels recordings with one fold's model, or with the ensemble of all folds."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from kinesic.data.types import RecordingLabels
from kinesic.train.heads.model import Model, Sources, StepScores
from kinesic.train.heads.viterbi import SegmentPrior
from kinesic.train.seeding import seeded


def ensemble_labels(models: Sequence[Model], recordings: Mapping[str, Sources]) -> dict[str, RecordingLabels]:
    """Label recordings, by id, as `Model.label` does, from the mean of the models' probabilities.

    The model with the finest steps sets the steps. The priors are pooled too, since a fold that never
    saw a class knows nothing of its duration.
    """
    finest, *others = models = sorted(models, key=lambda model: -model.alignment.rate)
    prior, labels = _pooled_prior(models) if others else None, {}
    with seeded(0, threads=1):  # The other cores are at work on the next recordings.
        scores = (model.scores(recordings.items()) for model in models)
        for (id, sources), *scored in zip(recordings.items(), *scores, strict=True):
            pooled = _pooled_scores(scored, clips=finest.config.clips) if others else scored[0]
            labels[id] = finest.label(pooled, finest.alignment.extent(id, sources), prior)
    return labels


def _pooled_scores(scored: Sequence[StepScores], *, clips: bool) -> StepScores:
    """Average the models' probabilities, on the steps of the first."""
    middles = (scored[0].edges[:-1] + scored[0].edges[1:]) / 2
    steps = [np.searchsorted(each.edges[1:-1], middles) for each in scored]
    if clips:
        log_probs = [each.scores.mean(dim=0, keepdim=True).log_softmax(dim=1) for each in scored]
    else:
        log_probs = [each.scores.log_softmax(dim=1)[own] for each, own in zip(scored, steps, strict=True)]
    repeats = np.mean([each.repeats[own] for each, own in zip(scored, steps, strict=True)], axis=0)
    # Softmax ignores a constant, so the log of the sum serves as well as the log of the mean.
    return dataclasses.replace(scored[0], scores=torch.stack(log_probs).logsumexp(dim=0), repeats=repeats)


def _pooled_prior(models: Sequence[Model]) -> SegmentPrior:
    """Average the models' priors, with durations in the steps of the first."""
    rates, priors = np.array([each.alignment.rate for each in models]), [each.prior for each in models]
    durations = np.mean([each.durations for each in priors], axis=0)
    durations[:, 0] += np.log(rates[0] / rates).mean()
    transitions = np.log(np.mean([np.exp(each.transitions) for each in priors], axis=0))
    return SegmentPrior(transitions, durations, np.mean([each.repeats for each in priors], axis=0))

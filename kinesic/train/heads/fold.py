"""One fold: configures its model, and then gathers, calibrates and tests the trained members."""

import functools
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from kinesic.data.runs.records import FoldResult, RecordingResult, Run
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.store import Store
from kinesic.models.heads.losses import UNSCORED
from kinesic.models.heads.settings import HeadSettings
from kinesic.schema import build
from kinesic.train.checkpoints import read_tensors
from kinesic.train.examples import Example
from kinesic.train.heads.alignment import STEPS_PER_GESTURE, Alignment
from kinesic.train.heads.cache import WindowCache
from kinesic.train.heads.false_alarms import least_confidence
from kinesic.train.heads.member import MemberJob
from kinesic.train.heads.model import Model, ModelConfig, StepScores
from kinesic.train.heads.pseudo_labels import drawn_from, labelled_seconds
from kinesic.train.heads.settings import TrainSettings
from kinesic.train.heads.targets import Targets, prior_of
from kinesic.train.heads.temperature import CalibrationCase, fit_temperature
from kinesic.train.seeding import seeded

log = logging.getLogger(__name__)

# Calibration and the open set are fitted on about this many recordings, at most.
SAMPLED_RECORDINGS = 1000
# The scalers' moving average reaches four typical gestures each way.
BASELINE_RADIUS = 4 * STEPS_PER_GESTURE

Scored = tuple[Example, StepScores]


@dataclass(frozen=True)
class Fold:
    """One split of a run.

    Attributes:
        spare_val: The validation recordings were set aside by kinesic, not by the manifest. Where the
            epoch is not chosen on them, members after the first learn from them too.
        unlabelled: Recordings for self-training, which have nothing in common with those held out.
    """

    run_dir: RunDir
    number: int
    run: Run
    examples: dict[str, Example]
    stores: dict[str, Store]
    head: HeadSettings
    settings: TrainSettings
    seed: int
    spare_val: bool
    unlabelled: Sequence[Example] = ()

    def jobs(self) -> list[MemberJob]:
        """Return the members that are still to be trained."""
        for name in self._config.alignment.unseen:
            folder = self.run_dir.fold(self.number).name
            log.warning("No training recording of %s has %s, so its model ignores that.", folder, name)
        (train, val, _), jobs = self._sides(), []
        seconds = labelled_seconds(train + val)
        for member, path in enumerate(self._member_paths()):
            sides = (train, val, []) if member and self._learns_val else (train, [], val)
            job = MemberJob(path, self._config, self.stores, *sides, self.settings, self.seed * 1000 + member)
            drawn = drawn_from(self.unlabelled, seconds, np.random.default_rng(job.seed))
            jobs.append(replace(job, unlabelled=drawn))
        return [job for job in jobs if not job.path.exists()]

    def finish(self, _device: str, threads: int) -> None:
        """Gather the members into a model, calibrate and test it, and write the fold's result."""
        config, (_, val, test) = self._config, self._sides()
        with seeded(0, threads=threads):
            first, model = self._gathered()
            # The validation recordings are scored by members that have never seen them.
            validated = first if self._learns_val else model
            validation = self._calibrate(validated, val)
            model.temperature = validated.temperature
            model.config = replace(config, least_confidence=validated.config.least_confidence)
            model.save(self.run_dir.fold(self.number))
            outcomes = _results(model, self._scored(model, test))
        note = read_tensors(self._member_paths()[0])[1]
        fitted = build(FoldResult, note | {"seed": self.seed, "outcomes": (), "rate": config.alignment.rate})
        self.run_dir.write_result(self.number, replace(fitted, outcomes=outcomes, validation=validation))
        for path in self._member_paths():
            path.unlink()

    def _gathered(self) -> tuple[Model, Model]:
        """Return a model of the first member alone, and one of all members."""
        config, train = self._config, self._sides()[0]
        first, model = Model(replace(config, members=1)).eval(), Model(config).eval()
        for member, path in reversed(list(zip(model.members, self._member_paths(), strict=True))):
            first.load_state_dict(read_tensors(path)[0])
            member.load_state_dict(first.members[0].state_dict())
        model.scalers.load_state_dict(first.scalers.state_dict())
        model.skeletons.load_state_dict(first.skeletons.state_dict())
        if config.decoding == "durations":
            first.prior = model.prior = prior_of(train, self.stores, config)
        if model.open_set:
            self._fit_open_set(model, train[:: 1 + len(train) // SAMPLED_RECORDINGS])
            first.open_set = model.open_set
        return first, model

    def _fit_open_set(self, model: Model, examples: list[Example]) -> None:
        assert model.open_set
        alignment, most = model.alignment, model.config.window
        clips = ((each.id, each.sources(self.stores)) for each in examples)
        windows = (alignment.window(*each, alignment.edges(*each)[: most + 1]) for each in clips)
        recipes = [self.stores[name].recipe for name in alignment.widths]
        model.open_set.fit(((*model.standardised(each), each.present) for each in windows), recipes)

    def _sides(self) -> list[list[Example]]:
        return [[self.examples[id] for id in ids] for ids in self.run.splits[self.number]]

    def _member_paths(self) -> list[Path]:
        folder = self.run_dir.fold(self.number)
        return [folder / f"member-{member}.safetensors" for member in range(self.settings.members)]

    @property
    def _learns_val(self) -> bool:
        return self.spare_val and self.settings.select == "last" and not self.settings.shared_validation

    @functools.cached_property
    def _config(self) -> ModelConfig:
        """Configure the model, from the training recordings alone."""
        head, clips = self.head, self.run.task == "classify"
        decodes = not clips and self.settings.decoding == "durations"
        moving_baseline = head.centre == "auto" and head.standardise and not (clips or head.causal)
        return ModelConfig(
            self.run.task,
            self.run.classes,
            Alignment.choose(self._sides()[0], self.stores, self.settings, clips=clips),
            replace(head, centre=head.mean_share(clips=clips)),
            self.settings.members,
            self.settings.window,
            decoding="durations" if decodes and not head.causal else "argmax",
            finds_repeats=decodes,
            baseline_radius=BASELINE_RADIUS if moving_baseline else 0,
            open_set=clips and head.standardise and self.settings.open_set,
            balanced=self.settings.balance,
            states=1 if clips else self.settings.states,
        )

    def _scored(self, model: Model, examples: list[Example]) -> Iterator[Scored]:
        scores = model.scores((each.id, each.sources(self.stores)) for each in examples)
        return zip(examples, scores, strict=True)

    def _calibrate(self, model: Model, val: list[Example]) -> tuple[RecordingResult, ...]:
        """Fit a model's temperature and thresholds to the validation recordings, and return their results."""
        sample = _packed(self._scored(model, val[:: max(1, len(val) // SAMPLED_RECORDINGS)]))
        cases = [_calibration_case(model, *each) for each in sample]
        if model.open_set:
            model.open_set.calibrate([model.plain_probability(scores[0]) for scores, *_ in cases])
        model.temperature = torch.tensor(fit_temperature(cases))

        def results(examples: list[Example]) -> tuple[RecordingResult, ...]:
            if not len(examples) == len(sample) == len(val):  # There were too many to keep all scores.
                return _results(model, self._scored(model, examples))
            scaled = ((each, replace(own, scores=own.scores / model.temperature)) for each, own in sample)
            return _results(model, scaled)

        if self.settings.open_set and model.config.decoding == "durations":
            least = least_confidence(results(val[:: 1 + len(val) // SAMPLED_RECORDINGS]))
            model.config = replace(model.config, least_confidence=least)
        return results(val)


def _packed(scored: Iterable[Scored]) -> list[Scored]:
    """List scores outside the heap, where each would split a gap that the next recording's inputs need."""
    memory, kept = WindowCache(0), []
    for example, own in scored:
        arrays = (own.edges, own.repeats, own.covered)
        edges, repeats, covered = (memory.packed(torch.from_numpy(each)).numpy() for each in arrays)
        kept.append((example, StepScores(edges, memory.packed(own.scores), repeats, covered, own.novel)))
    return kept


def _calibration_case(model: Model, example: Example, scored: StepScores) -> CalibrationCase:
    scores, labels = scored.scores, Targets.of(example, scored.edges, model.config).labels
    if model.config.clips:
        scores, labels = scores.mean(dim=0, keepdim=True), labels[:1]
    else:
        labels[~scored.covered] = UNSCORED
    return scores, model.path(scores), labels


def _results(model: Model, scored: Iterable[Scored]) -> tuple[RecordingResult, ...]:
    return tuple(example.result(model.label(scores, example.extent)) for example, scores in scored)

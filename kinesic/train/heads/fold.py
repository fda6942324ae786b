"""One fold: configures its model, and then gathers, calibrates and tests the trained members."""

import functools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from kinesic.data.runs.records import FoldResult, RecordingResult, Run
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.store import Store
from kinesic.models.heads.losses import UNSCORED
from kinesic.models.heads.settings import HeadSettings
from kinesic.schema import build
from kinesic.train.checkpoints import read_tensors
from kinesic.train.examples import Example
from kinesic.train.heads.alignment import STEPS_PER_GESTURE, Alignment
from kinesic.train.heads.false_alarms import least_confidence
from kinesic.train.heads.member import MemberJob
from kinesic.train.heads.model import Model, ModelConfig, StepScores
from kinesic.train.heads.pseudo_labels import drawn_from, labelled_seconds
from kinesic.train.heads.settings import TrainSettings
from kinesic.train.heads.targets import Targets, prior_of
from kinesic.train.heads.temperature import fit_temperature
from kinesic.train.seeding import seeded

log = logging.getLogger(__name__)

# Statistics are taken from about this many.
SAMPLED_RECORDINGS = 1000
# Four typical gestures.
BASELINE_RADIUS = 4 * STEPS_PER_GESTURE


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
        for member, path in enumerate(self._member_paths()):
            sides = (train, val, []) if member and self._learns_val else (train, [], val)
            job = MemberJob(path, self._config, self.stores, *sides, self.settings, self.seed * 1000 + member)
            drawn = drawn_from(
                self.unlabelled, labelled_seconds(train + val), np.random.default_rng(job.seed)
            )
            jobs.append(replace(job, unlabelled=drawn))
        return [job for job in jobs if not job.path.exists()]

    def finish(self, _device: str, threads: int) -> None:
        """Gather the members into a model, calibrate and test it, and write the fold's result."""
        config, (_, val, test) = self._config, self._sides()
        with seeded(0, threads=threads):
            first, model = self._gathered()
            # The validation recordings are scored by members that have never seen them.
            validated = first if self._learns_val else model
            first.temperature = model.temperature = self._calibrated(validated, val)
            if self.settings.open_set and config.decoding == "durations":
                least = least_confidence(self._results(validated, val[:: 1 + len(val) // SAMPLED_RECORDINGS]))
                for each in first, model:
                    each.config = replace(each.config, least_confidence=least)
            model.save(self.run_dir.fold(self.number))
            outcomes, validation = self._results(model, test), self._results(validated, val)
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
            clips = (
                (each.id, each.sources(self.stores))
                for each in train[:: 1 + len(train) // SAMPLED_RECORDINGS]
            )
            windows = (
                config.alignment.window(*each, config.alignment.edges(*each)[: config.window + 1])
                for each in clips
            )
            recipes = [self.stores[name].recipe for name in config.alignment.widths]
            model.open_set.fit(((*model.standardised(each), each.present) for each in windows), recipes)
            first.open_set = model.open_set
        return first, model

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
        )

    def _scored(self, model: Model, examples: list[Example]) -> Iterator[tuple[Example, StepScores]]:
        return zip(
            examples, model.scores((each.id, each.sources(self.stores)) for each in examples), strict=True
        )

    def _calibrated(self, model: Model, val: list[Example]) -> Tensor:
        """Calibrate any open set, and return the temperature."""
        cases = []
        for example, scored in self._scored(model, val[:: max(1, len(val) // SAMPLED_RECORDINGS)]):
            scores, labels = scored.scores, Targets.of(example, scored.edges, self._config).labels
            if self._config.clips:
                scores, labels = scores.mean(dim=0, keepdim=True), labels[:1]
            else:
                labels[~scored.covered] = UNSCORED
            cases.append((scores, model.path(scores), labels))
        if model.open_set:
            model.open_set.calibrate([model.plain_probability(scores[0]) for scores, *_ in cases])
        return torch.tensor(fit_temperature(cases))

    def _results(self, model: Model, examples: list[Example]) -> tuple[RecordingResult, ...]:
        return tuple(
            each.result(model.label(scored, each.extent)) for each, scored in self._scored(model, examples)
        )

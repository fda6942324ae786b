"""One fold: plans its model, and then gathers, calibrates and tests the trained members."""

import dataclasses
import functools
import logging
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from kinesic.data.runs.records import RESULT_FILE, FoldResult, RecordingResult, Split, write_record
from kinesic.data.store import Store
from kinesic.data.types import BACKGROUND, UNLABELLED, Task
from kinesic.models.heads.losses import UNSCORED
from kinesic.models.heads.registry import head_factory
from kinesic.models.heads.settings import HeadSettings
from kinesic.train.examples import Example
from kinesic.train.heads.dataset import sources_of
from kinesic.train.heads.member import MemberJob
from kinesic.train.heads.model import Model, ModelConfig
from kinesic.train.heads.settings import TrainSettings
from kinesic.train.heads.targets import Targets
from kinesic.train.heads.temperature import fit_temperature
from kinesic.train.heads.viterbi import fit_prior
from kinesic.train.heads.windows import STEPS_PER_GESTURE, choose_layout
from kinesic.train.trainer import read_tensors, seeded

log = logging.getLogger(__name__)

CALIBRATION_RECORDINGS = 1000
# Four typical gestures.
BASELINE_RADIUS = 4 * STEPS_PER_GESTURE


@dataclass(frozen=True)
class Fold:
    """One split of a run.

    Attributes:
        spare_val: The validation recordings were set aside by kinesic, not by the manifest. Where the
            epoch is not chosen on them, members after the first learn from them too.
    """

    folder: Path
    split: Split
    task: Task
    classes: tuple[str, ...]
    examples: dict[str, Example]
    stores: dict[str, Store]
    head: HeadSettings
    settings: TrainSettings
    seed: int
    spare_val: bool

    def jobs(self) -> list[MemberJob]:
        """Return the members that are still to be trained."""
        train, val = self._side(self.split.train), self._side(self.split.val)
        plan, factory = self._plan, head_factory(self.head.name)
        for name in plan.layout.unseen:
            log.warning(
                "No training recording of %s has %s, so its model ignores that.", self.folder.name, name
            )
        return [
            MemberJob(
                path,
                plan,
                factory,
                self.stores,
                train,
                val if self._learns_val(member) else [],
                [] if self._learns_val(member) else val,
                self.settings,
                self.seed * 1000 + member,
            )
            for member, path in enumerate(self._member_paths())
            if not path.exists()
        ]

    def finish(self) -> None:
        """Write the fold's model and result."""
        plan, saved = self._plan, [read_tensors(path) for path in self._member_paths()]
        with seeded(0):
            first, model = Model(dataclasses.replace(plan, members=1)), Model(plan)
        for member, (tensors, _) in reversed(list(zip(model.members, saved, strict=True))):
            first.load_state_dict(tensors)
            member.load_state_dict(first.members[0].state_dict())
        model.scalers.load_state_dict(first.scalers.state_dict())
        if plan.decoding == "durations":
            tracks = (
                self._targets(each, plan.layout.edges(each.id, sources_of(each, self.stores)))
                for each in self._side(self.split.train)
            )
            first.prior = model.prior = fit_prior(((t.labels, t.segments) for t in tracks), len(self.classes))

        # The validation recordings are scored by members that have never seen them.
        first, model = first.eval(), model.eval()
        validated = first if self._learns_val(1) else model
        first.temperature = model.temperature = self._temperature(validated)
        model.save(self.folder)
        fitted = saved[0][1]
        result = FoldResult(
            rule=fitted["rule"],
            epoch=fitted["epoch"],
            seed=self.seed,
            history=tuple(fitted["history"]),
            outcomes=self._outcomes(model, self.split.test),
            validation=self._outcomes(validated, self.split.val),
            rate=plan.layout.rate,
        )
        write_record(self.folder / RESULT_FILE, result)
        for path in self._member_paths():
            path.unlink()

    def _side(self, ids: tuple[str, ...]) -> list[Example]:
        return [self.examples[id] for id in ids]

    def _member_paths(self) -> list[Path]:
        return [self.folder / f"member-{member}.safetensors" for member in range(self.settings.members)]

    def _learns_val(self, member: int) -> bool:
        return (
            member > 0
            and self.spare_val
            and self.settings.select == "last"
            and not self.settings.shared_validation
        )

    @functools.cached_property
    def _plan(self) -> ModelConfig:
        """Lay the model out, from the training recordings alone."""
        train, clips, rates = self._side(self.split.train), self.task == "classify", {}
        for name, store in self.stores.items():
            sample = [each for each in train if name in each.modalities][:: max(1, len(train) // 1000)]
            source = float(np.median([store.extent(each.id).rate for each in sample] or [0]))
            rates[name] = round(source if store.recipe.fps == "native" else min(source, store.recipe.fps), 6)
        durations = defaultdict(list)
        for segment in (segment for each in train for segment in each.truth):
            if segment.label not in (BACKGROUND, UNLABELLED):
                durations[segment.label].append(segment.end - segment.start)
        layout = choose_layout(
            {name: store.recipe for name, store in self.stores.items()},
            {name: store.width for name, store in self.stores.items()},
            rates,
            request=self.settings.rate,
            durations=durations,
            clips=clips,
        )
        decodes = not clips and self.settings.decoding == "durations"
        local = self.head.centre == "auto" and self.head.standardise and not (clips or self.head.causal)
        return ModelConfig(
            self.task,
            self.classes,
            layout,
            dataclasses.replace(self.head, centre=self.head.mean_share(clips=clips)),
            self.settings.members,
            self.settings.window,
            decoding="durations" if decodes and not self.head.causal else "argmax",
            finds_repeats=decodes,
            baseline_radius=BASELINE_RADIUS if local else 0,
            balanced=self.settings.balance,
        )

    def _targets(self, example: Example, edges: np.ndarray) -> Targets:
        return Targets.of(example, edges, self._numbers, clip=self.task == "classify")

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.classes)}

    def _temperature(self, model: Model) -> torch.Tensor:
        val = self._side(self.split.val)
        val = val[:: max(1, len(val) // CALIBRATION_RECORDINGS)]
        scored = model.scores((each.id, sources_of(each, self.stores)) for each in val)
        cases = []
        for example, each in zip(val, scored, strict=True):
            scores, labels = each.scores, self._targets(example, each.edges).labels
            if self.task == "classify":
                scores, labels = scores.mean(dim=0, keepdim=True), labels[:1]
            else:
                labels[~each.covered] = UNSCORED
            cases.append((scores, model.path(scores), labels))
        return torch.tensor(fit_temperature(cases))

    def _outcomes(self, model: Model, ids: tuple[str, ...]) -> tuple[RecordingResult, ...]:
        examples = self._side(ids)
        scored = model.scores((each.id, sources_of(each, self.stores)) for each in examples)
        return tuple(
            RecordingResult(
                each.id,
                each.subject,
                each.extent,
                each.truth,
                *model.label(scores, each.extent),
                media=each.media,
                fingerprints=each.fingerprints,
            )
            for each, scores in zip(examples, scored, strict=True)
        )

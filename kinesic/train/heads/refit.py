"""The final model: a run's only fold, trained further on its held-out recordings too. It is never scored."""

from dataclasses import dataclass, replace

from kinesic.data.runs.records import MODEL_FILE
from kinesic.train.examples import Example
from kinesic.train.heads.fold import Fold
from kinesic.train.heads.member import MemberJob
from kinesic.train.heads.model import load_model
from kinesic.train.seeding import seeded


@dataclass(frozen=True)
class Refit(Fold):
    """A fold that trains on all of `Run.refit`. Its steps, scaling and priors are its own."""

    def jobs(self) -> list[MemberJob]:
        source, paths = self.run_dir.fold(0) / MODEL_FILE, self._member_paths()
        settings = replace(self.settings, schedule="cycle", select="last")
        return [
            replace(job, settings=settings, start=(source, paths.index(job.path))) for job in super().jobs()
        ]

    def finish(self, _device: str, threads: int) -> None:
        """Save the model with the fold's calibration, since no recording is left to calibrate on."""
        with seeded(0, threads=threads):
            _, model = self._gathered()
        scored = load_model(self.run_dir.fold(0))
        model.temperature = scored.temperature
        model.config = replace(model.config, least_confidence=scored.config.least_confidence)
        if model.open_set and scored.open_set:
            model.open_set.least_probability = scored.open_set.least_probability
        model.save(self.run_dir.fold(self.number))
        for path in self._member_paths():
            path.unlink()

    def _sides(self) -> list[list[Example]]:
        return [[self.examples[id] for id in self.run.refit], [], []]

"""Labels recordings with a run that has tiers. Its tiers' heads all read the same features."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from kinesic.data.runs.records import Run
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.tiers import joined
from kinesic.data.types import RecordingLabels
from kinesic.errors import KinesicError, listing
from kinesic.extract.engine import Engine
from kinesic.pipeline.inference.heads import HeadBackend

if TYPE_CHECKING:
    from kinesic.train.heads.model import Model, Sources


class TierBackend(HeadBackend):
    """A `Backend` whose segments carry their tier."""

    def __init__(self, run_dir: RunDir, run: Run, engine: Engine) -> None:
        super().__init__(run_dir, run, engine)
        self._folders = run_dir.tiers(run)
        self._tiers = {tier: HeadBackend(folder, run, engine) for tier, folder in self._folders.items()}

    @property
    def models(self) -> list["Model"]:
        """The only tier's models, for the commands that take one model."""
        if len(self._tiers) > 1:
            raise KinesicError(
                f"{self._run_dir} has a model for each of its tiers, and this command takes one. Give it a "
                f"tier's own run: {listing(self._folders.values())}."
            )
        return self._tiers[self._run.tiers[0]].models

    def load(self) -> None:
        for backend in self._tiers.values():
            backend.load()

    def label_features(
        self, recordings: Mapping[str, "Sources"], folds: Sequence[int]
    ) -> dict[str, RecordingLabels]:
        tiers = {tier: each.label_features(recordings, folds) for tier, each in self._tiers.items()}
        return {
            id: RecordingLabels(joined({tier: own[id].segments for tier, own in tiers.items()}), {})
            for id in recordings
        }

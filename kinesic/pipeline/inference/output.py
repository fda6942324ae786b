"""Checks and writes the output of `predict`: a file of labels, or videos with the labels drawn on them."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from kinesic.data.formats import elan
from kinesic.data.formats.writers import check_suffix, label_files, named_for, write_labels
from kinesic.data.outputs import Outputs, refuse_inputs
from kinesic.data.recipe import Recipe
from kinesic.data.runs.records import Run
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.tiers import overlaid
from kinesic.data.types import Manifest, Recording, Segment, Stream
from kinesic.data.video.writer import CODECS
from kinesic.errors import KinesicError, listing
from kinesic.evaluate.video.overlay import LandmarksAt, write_video
from kinesic.extract.sampling import RateSampler
from kinesic.extract.views import RAW_SIZE, Landmarks
from kinesic.pipeline.inference.inputs import input_files, videos_of
from kinesic.pipeline.inference.ranking import Ranking
from kinesic.progress import progress

RUN_FILES = ("run.json", "fold-*/*", "tier-*/run.json", "tier-*/fold-*/*")


class PredictionWriter:
    """Writes the predictions for a manifest. An unusable output is refused when this is made.

    Args:
        ranked: Also write the ranking, as `<stem>.next.csv`.
    """

    def __init__(
        self, path: Path, manifest: Manifest, run_dir: RunDir, *, ranked: bool, overwrite: bool
    ) -> None:
        check_suffix(path, others=list(CODECS))
        self._path, self._rows = path, {each.id: each for each in manifest.recordings}
        self._outputs = Outputs("predict", path, overwrite=overwrite)
        self._ranking_files = [path.with_name(f"{path.stem}.next.csv")] if ranked else []
        files = [*label_files(path, manifest.recordings), *self._ranking_files]
        for source in {
            each.eaf for each in manifest.recordings if each.eaf and path.suffix.lower() == ".eaf"
        }:
            elan.parse(source)
        refuse_inputs(
            [path, *files], itertools.chain(*map(run_dir.path.glob, RUN_FILES), input_files(manifest))
        )
        self._outputs.check(files)
        videos = {id: [*videos_of(manifest, row).values()] for id, row in self._rows.items()}
        self._videos = {id: own[0] for id, own in videos.items() if own}
        if path.suffix.lower() in CODECS and (
            ids := [id for id, own in videos.items() if not (own and own[0].path.exists())]
        ):
            raise KinesicError(f"{listing(ids)}: there is no video to draw on. Write a .csv instead.")

    def write(
        self, run: Run, segments: Mapping[str, Sequence[Segment]], ranking: Ranking
    ) -> tuple[Path, ...]:
        """Write the labels of the recordings in `segments`, and return the files."""
        if self._path.suffix.lower() in CODECS:
            files = list(self._draw(run, segments))
        else:
            rows = self._rows.values()
            with self._outputs.writing():
                files = write_labels(self._path, segments, self._videos, recordings=rows, classes=run.classes)
        for file in self._ranking_files:
            with self._outputs.writing():
                ranking.write(file)
        return (*files, *self._ranking_files)

    def _draw(self, run: Run, segments: Mapping[str, Sequence[Segment]]) -> Iterator[Path]:
        drawn = {id: overlaid(own) for id, own in segments.items()}
        labels = (each.label for own in drawn.values() for each in own)
        classes = list(dict.fromkeys([*run.classes, *labels]))  # The final model may know further classes.
        for id, own in progress(drawn.items(), "drawing"):
            file, video = self._path if len(self._rows) == 1 else named_for(self._path, id), self._videos[id]
            landmarks_at = _landmarks_for(self._rows[id], video, run.recipes.values())
            with self._outputs.writing():
                write_video(file, video, own, classes, landmarks_at)
            yield file


def _landmarks_for(recording: Recording, video: Stream, recipes: Iterable[Recipe]) -> LandmarksAt | None:
    """Return a function that finds a video's landmarks again, or None if the run does not use them."""
    own = (
        each for each in recipes if each.view == "landmarks" and recording.streams.get(each.stream) == video
    )
    if not (recipe := next(own, None)):
        return None
    view, sampler, row = Landmarks(recipe.focused_on(video), RAW_SIZE), RateSampler(recipe.fps), np.empty(0)

    def landmarks_at(seconds: float, picture: np.ndarray) -> np.ndarray:
        nonlocal row
        if sampler.due(seconds):
            row = view.row(picture)
        return row

    return landmarks_at

"""What fine-tuning any network involves: checking the request, decoding the frames, and training folds."""

import abc
import dataclasses
import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from torch import nn

from kinesic.data.files import place_copy, write_bytes, write_text
from kinesic.data.fingerprints import fingerprints
from kinesic.data.outputs import Outputs
from kinesic.data.provenance import proposed_ids
from kinesic.data.recipe import Recipe
from kinesic.data.runs.clearing import SHEETS
from kinesic.data.runs.records import (
    ENCODER_CARD,
    ENCODER_WEIGHTS,
    SHOWN,
    FoldResult,
    Run,
    Split,
    data_digest,
)
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.types import Manifest, Recording
from kinesic.errors import Failure, KinesicError, raise_faults, unknown
from kinesic.extract.engine import Engine
from kinesic.extract.views import VIEWS, View, view_of
from kinesic.extract.weights import identified
from kinesic.machine import describe
from kinesic.pipeline.config import Config
from kinesic.pipeline.finetune.frame_cache import cache_frames
from kinesic.schema import FORMAT_VERSION, to_plain
from kinesic.train.checkpoints import write_tensors
from kinesic.train.distributed import ProcessGroup
from kinesic.train.leakage import refuse_leaks
from kinesic.train.pixels.dataset import CachedFrames
from kinesic.train.pixels.module import CHECKPOINT_FILE
from kinesic.train.pixels.settings import FinetuneSettings
from kinesic.train.seeding import seeded

log = logging.getLogger(__name__)

FRAME_CACHE = ".frames"
MIN_SIZE = 32


@dataclass(frozen=True)
class Prepared:
    """An opened run, and its readable recordings.

    Attributes:
        digests: The fingerprints of streams, by recording and column.
        data: What the task makes of each recording's frames.
    """

    run: Run
    digests: dict[str, dict[str, str | None]]
    data: dict[str, Any] = field(default_factory=dict)
    failures: tuple[Failure, ...] = ()


class FinetuneTask(abc.ABC):
    """One kind of network, planned for a manifest. A subclass has a line in `TASKS`.

    Args:
        config: One whose `finetune` section is completed.
        splits: By default, they are made here.

    Attributes:
        kind: Its name in an encoder's card.
        defaults: For the settings that are left as None.
        whole_clips: A sample has a frame from each segment of a clip.
        stream: The column to learn from.
        recipe: What the network is shown, and the backbone that it starts from.
    """

    kind: ClassVar[str]
    defaults: ClassVar[dict[str, Any]]
    whole_clips: ClassVar[bool] = False

    def __init__(
        self, manifest: Manifest, config: Config, run_dir: RunDir, splits: tuple[Split, ...] | None = None
    ) -> None:
        self.manifest, self.config, self.settings, self.run_dir = manifest, config, config.finetune, run_dir
        self.picture_columns = [column for column, kind in manifest.streams.items() if kind == "pictures"]
        self.stream = self._stream()
        self.recordings, self.splits = self._select(splits)
        if self.settings.view not in (single := [name for name in VIEWS if VIEWS[name].stack_size == 1]):
            raise unknown("view", self.settings.view, single)
        encoder, size = self._backbone()
        if size < MIN_SIZE:
            raise KinesicError(f"finetune.size must be at least {MIN_SIZE} pixels, not {size}.")
        # The crop and the ranges are those of the `picture` modality.
        shown = {key: getattr(config.modalities.get("picture", Recipe()), key) for key in SHOWN}
        shown |= {"view": self.settings.view, "size": size, "fps": self.settings.fps}
        self.recipe = identified(Recipe(stream=self.stream, encoder=encoder, **shown))

    @abc.abstractmethod
    def _select(self, splits: tuple[Split, ...] | None) -> tuple[Sequence[Recording], tuple[Split, ...]]:
        """Return the recordings to use, and their splits."""

    @abc.abstractmethod
    def _backbone(self) -> tuple[str | None, int]:
        """Return the encoder to start from, if any, and the side of its input."""

    @abc.abstractmethod
    def _data(self, prepared: Prepared, frames: dict[str, list[CachedFrames]]) -> Prepared:
        """Fill in the data and the classes, given each recording's frames for each of `_views`."""

    @abc.abstractmethod
    def _train_fold(self, prepared: Prepared, number: int, group: ProcessGroup) -> None:
        """Train one fold, and end with `_finish_fold` on rank 0."""

    def _stream(self) -> str:
        asked, mask = self.settings.stream, self.settings.mask or "mask"
        if asked and asked not in self.picture_columns:
            raise unknown("column of pictures", asked, self.picture_columns)
        if not (stream := asked or next((name for name in self.picture_columns if name != mask), None)):
            raise KinesicError(f"{self.manifest.path} has no column of videos or pictures to train on.")
        return stream

    def _views(self) -> list[tuple[Recipe, type[View]]]:
        """Return what is decoded of each recording. The network's input comes first."""
        return [(self.recipe, view_of(self.recipe))]

    @classmethod
    def frame_limit(cls, settings: FinetuneSettings, streams: int, size: int) -> int:
        """Return how many frames of each stream the cache may hold."""
        each_mb, needed = streams * 3 * size**2 / 2**20, 2 * settings.segments if cls.whole_clips else 2
        if (limit := int(settings.cache_mb / each_mb)) < needed:
            raise KinesicError(
                f"{streams:,} streams at {size} pixels need a cache of {needed * each_mb + 1:.0f} MB. "
                "Raise finetune.cache_mb, or lower finetune.size."
            )
        # More than eight frames in each of a clip's segments add no variety worth their room.
        return min(limit, 8 * settings.segments) if cls.whole_clips else limit

    def settings_record(self) -> dict[str, Any]:
        """Return the part of the configuration that bears on the result, so that the rest may change."""
        plain = to_plain(self.config)
        picture = plain["modalities"].get("picture", {})
        shown = {key: picture[key] for key in SHOWN if key in picture and key not in ("view", "size", "fps")}
        kept = {
            key: plain[key]
            for key in ("defaults", "seed", "split_seed", "device", "folds", "ignore", "finetune")
        }
        return kept | {
            "train": {"validation": self.config.train.validation},
            "modalities": {"picture": shown},
        }

    def train(self, cache: Path, group: ProcessGroup, *, overwrite: bool) -> tuple[Failure, ...]:
        """Train the folds that are not finished, and return the recordings that could not be read."""
        prepared = group.on_rank_zero(lambda: self._prepare(cache, overwrite))
        for number in group.on_rank_zero(lambda: self.run_dir.unfinished_folds(prepared.run)):
            if group.rank == 0:
                log.info("Fine-tuning fold-%d on %s.", number, describe(group.device))
            with seeded(self.config.seed, device=group.device):
                self._train_fold(prepared, number, group)
        group.on_rank_zero(self._publish)
        return prepared.failures

    def _prepare(self, cache: Path, overwrite: bool) -> Prepared:
        """Decode the frames and start the run, unless it is already finished on the same data."""
        recordings, recipe, record = self.recordings, self.recipe, self.settings_record()
        if not overwrite:
            self.run_dir.check_settings(record)
        found = iter(fingerprints([stream for each in recordings for stream in each.streams.values()]))
        digests = {each.id: {column: next(found) for column in each.streams} for each in recordings}
        rows = (
            (r.id, r.subject, r.label, r.segments, r.camera, r.notes.get("role"), digests[r.id])
            for r in recordings
        )
        task, splits = self.manifest.task or "classify", tuple(split.among(digests) for split in self.splits)
        run = Run("pixels", task, (), {recipe.stream: recipe}, {}, splits, record, data_digest(rows))
        run = dataclasses.replace(run, proposed=proposed_ids(recordings))
        refuse_leaks(run.recipes, {r.id: (r.subject, [*digests[r.id].values()]) for r in recordings}, splits)
        earlier = None if overwrite else self.run_dir.started()
        if earlier and earlier.has_data_of(run) and not self.run_dir.unfinished_folds(run):
            return Prepared(earlier, digests)

        frames, failures = self._decode(cache)
        run = dataclasses.replace(run, splits=tuple(split.among(frames) for split in splits))
        if not all(split.train for split in run.splits):
            raise_faults("No training recording can be read", [str(failure) for failure in failures])
            raise KinesicError(f"No training recording has {recipe.stream}.")
        prepared = self._data(Prepared(run, digests, failures=tuple(failures)), frames)
        self.run_dir.start(prepared.run, overwrite=overwrite)
        return prepared

    def _decode(self, cache: Path) -> tuple[dict[str, list[CachedFrames]], list[Failure]]:
        """Return the frames of the recordings whose every view can be read."""
        views, frames, failures = self._views(), defaultdict(list), []
        limit = self.frame_limit(self.settings, len(self.recordings) * len(views), self.recipe.size or 0)
        for _, view in views:
            view.prepare()
        for recipe, view in views:
            streams = {each.id: each.streams[recipe.stream] for each in self.recordings}
            cached, failed = cache_frames(cache, streams, recipe, limit, Engine(self.config.extract), view)
            failures += failed
            for id, own in cached.items():
                frames[id].append(own)
        return {id: own for id, own in frames.items() if len(own) == len(views)}, [*dict.fromkeys(failures)]

    def _finish_fold(
        self, prepared: Prepared, number: int, network: nn.Module, design: dict[str, Any], result: FoldResult
    ) -> None:
        """Save a network, its card and its result. The card lists recordings by content, as ids change."""
        split, folder = prepared.run.splits[number], self.run_dir.fold(number)
        seen, inherited = {*split.train, *split.val}, self.recipe.trained_on or {}
        learnt = {
            "subjects": [each.subject for each in self.recordings if each.id in seen],
            "recordings": [digest for id in seen for digest in prepared.digests[id].values()],
        }
        trained_on = {
            key: sorted({*filter(None, names), *inherited.get(key, ())}) for key, names in learnt.items()
        }
        shown = {key: getattr(self.recipe, key) for key in SHOWN}
        write_tensors(folder / ENCODER_WEIGHTS, network.state_dict(), None)
        card = {"format_version": FORMAT_VERSION, "kind": self.kind, **design}
        card |= {"shown": shown, "trained_on": trained_on}
        write_text(folder / ENCODER_CARD, json.dumps(to_plain(card), ensure_ascii=False) + "\n")
        self.run_dir.write_result(number, result)
        (folder / CHECKPOINT_FILE).unlink(missing_ok=True)

    def _publish(self) -> None:
        """Copy the first fold's network to the top. The card comes last, as it marks a whole encoder."""
        folder, first = self.run_dir.path, self.run_dir.fold(0)
        with Outputs("finetune").writing():
            for name in (name for name in SHEETS if (first / name).exists() and not (folder / name).exists()):
                write_bytes(folder / name, (first / name).read_bytes())
        for name in (ENCODER_WEIGHTS, ENCODER_CARD):
            place_copy(first / name, folder / name)

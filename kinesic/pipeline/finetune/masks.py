"""The task that learns hand masks, with pix2pix."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from kinesic.data.recipe import Recipe
from kinesic.data.runs.records import Split
from kinesic.data.types import Recording, Stream
from kinesic.data.video.reader import open_video
from kinesic.errors import KinesicError, listing, raise_faults, unknown
from kinesic.extract.views import Colour, View
from kinesic.models.encoders import pix2pix
from kinesic.pipeline.finetune.drawn_masks import HandMask
from kinesic.pipeline.finetune.task import FinetuneTask, Prepared
from kinesic.pipeline.splits import split_recordings
from kinesic.train.distributed import ProcessGroup
from kinesic.train.pixels.dataset import CachedFrames, Sample
from kinesic.train.pixels.pix2pix import MaskThreshold, Pix2PixModule

log = logging.getLogger(__name__)

# A picture with more of its pixels far from both black and its brightest shade is no mask.
MAX_GREY_SHARE = 0.3
DRAW_THEM = "To draw masks from the hands' landmarks, set finetune.mask=landmarks."


class MaskTask(FinetuneTask):
    """Trains pix2pix on pairs of a picture and its mask, which is given or else drawn from landmarks."""

    kind = "pix2pix"
    defaults: ClassVar = {"fps": 5.0, "epochs": 60, "batch_size": 4, "learning_rate": 3e-3, "frozen": 0}

    @functools.cached_property
    def _mask_column(self) -> str | None:
        """The column of masks, or None if they are to be drawn."""
        asked, columns = self.settings.mask, self.picture_columns
        if (named := asked or "mask") in columns:
            masks = [named]
        elif asked == "landmarks":
            return None
        elif asked or named in self.manifest.streams:
            raise unknown("column of pictures", named, [*columns, "landmarks"])
        else:
            others = (column for column in columns if column != self.stream)
            masks = [column for column in others if "mask" in column or "depth" not in column]
        if len(masks) > 1 or masks == [self.stream]:
            raise KinesicError(
                f"pix2pix cannot tell the pictures from the masks among {listing(columns)}. Name them image "
                f"and mask in {self.manifest.path}, or set finetune.stream and finetune.mask. {DRAW_THEM}"
            )
        return masks[0] if masks else None

    def _views(self) -> list[tuple[Recipe, type[View]]]:
        if self._mask_column:
            return [
                *super()._views(),
                (replace(self.recipe, stream=self._mask_column, view="colour"), Colour),
            ]
        log.info("The masks are drawn from the landmarks of the hands in %r.", self.stream)
        return [*super()._views(), (replace(self.recipe, view="landmarks"), HandMask)]

    def _select(self, splits: tuple[Split, ...] | None) -> tuple[Sequence[Recording], tuple[Split, ...]]:
        recordings, stream = self.manifest.recordings, self.stream
        columns = [stream, self._mask_column] if self._mask_column else [stream]
        lacking = ((each, column) for each in recordings for column in columns if column not in each.streams)
        faults = [f"{each.where or each.id}: it has no {column}." for each, column in lacking]
        raise_faults(f"pix2pix needs {' and '.join(columns)} in every row", faults)
        # Masks can be alike by chance, as empty ones are, so only the pictures show copies.
        pictures = [replace(each, streams={stream: each.streams[stream]}) for each in recordings]
        return recordings, split_recordings(pictures, self.config, run_dir=self.run_dir)

    def _backbone(self) -> tuple[None, int]:
        if (size := self.settings.size or pix2pix.SIZE) % pix2pix.STRIDE:
            raise KinesicError(f"pix2pix needs a finetune.size that divides by {pix2pix.STRIDE}, not {size}.")
        return None, size

    def _data(self, prepared: Prepared, frames: dict[str, list[CachedFrames]]) -> Prepared:
        if self._mask_column:
            faults = []
            for each in (each for each in self.recordings if each.id in frames):
                picture, mask = each.streams[self.stream], each.streams[self._mask_column]
                if fault := _mismatch(picture, mask, *frames[each.id]):
                    faults.append(f"{each.where or each.id}: {mask.path} {fault}")
            raise_faults("These masks do not match their pictures", faults)
        elif not any(masks.picture(n).any() for _, masks in frames.values() for n in range(len(masks))):
            raise KinesicError(
                f"No hand is found in the {self.stream} column of {self.manifest.path}, so no masks can be "
                "drawn. Look at `kinesic preview -c landmarks`, or add a mask column."
            )
        pairs = {
            id: [Sample(((pictures, n), (masks, n))) for n in range(len(pictures))]
            for id, (pictures, masks) in frames.items()
        }
        return replace(prepared, data=pairs)

    def _train_fold(self, prepared: Prepared, number: int, group: ProcessGroup) -> None:
        split, folder = prepared.run.splits[number], self.run_dir.fold(number)
        train, val, test = ([sample for id in side for sample in prepared.data[id]] for side in split)
        masks = [prepared.data[id][0].frames[1][0] for id in split.train]
        threshold = _threshold(masks, self.settings.hand) if self._mask_column else MaskThreshold()
        module = Pix2PixModule(self.settings, group, self.config.seed, threshold)
        fitted = module.fit(folder, lambda _: train, val)

        def finish() -> None:
            module.write_sheet(folder / "masks.png", test or val or train)
            result = replace(fitted, scores=module.scores(test) if test else {})
            self._finish_fold(prepared, number, module.generator, {"filters": self.settings.filters}, result)

        group.on_rank_zero(finish)


def _mismatch(picture: Stream, mask: Stream, pictures: CachedFrames, masks: CachedFrames) -> str | None:
    """Say how a mask differs from its picture in size or length, or that it looks like no mask."""
    shapes = (next(open_video(each).pictures_at([each.start])).shape for each in (picture, mask))
    sizes = [f"{width} × {height}" for height, width, *_ in shapes]
    if sizes[0] != sizes[1]:
        return f"is {sizes[1]} pixels, and {picture.path} is {sizes[0]}."
    extents = pictures.extent, masks.extent
    counts = [round(each.duration * each.rate) for each in extents]
    if (
        counts[0] != counts[1]
        or len(pictures) != len(masks)
        or not np.allclose(pictures.times, masks.times, atol=0.01)
    ):
        lengths = [f"{n} frames in {each.duration:.2f} s" for n, each in zip(counts, extents, strict=True)]
        return f"has {lengths[1]}, and {picture.path} has {lengths[0]}."
    middle = masks.picture(len(masks) // 2).max(axis=2)
    if middle.max() > 32 and (abs(middle / middle.max() - 0.5) < 0.35).mean() > MAX_GREY_SHARE:
        return f"is not in two shades, as a mask is. Are the columns swapped? {DRAW_THEM}"
    return None


def _threshold(masks: Sequence[CachedFrames], hand: str) -> MaskThreshold:
    """Work out how masks mark hands, which may be as 1, 255, a colour, or black on white."""
    sample = np.array([each.picture(len(each) // 2).max(axis=2) for each in masks[:: len(masks) // 200 + 1]])
    if sample.min() == sample.max():
        raise KinesicError("The masks are blank: all are of one shade. Check the mask column.")
    level = (int(sample.min()) + int(sample.max())) / 2
    borders = np.concatenate([sample[:, 0], sample[:, -1], sample[:, :, 0], sample[:, :, -1]])
    dark = bool((borders > level).mean() > 0.5) if hand == "auto" else hand == "dark"
    if dark and hand == "auto":
        log.warning(
            "The masks' borders are light, so hands are taken as dark. If not, set finetune.hand=light."
        )
    return MaskThreshold(level, dark)

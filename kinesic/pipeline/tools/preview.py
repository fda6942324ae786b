"""The `preview` command."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from kinesic.data.files import atomic_write
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.outputs import Outputs
from kinesic.data.recipe import Recipe
from kinesic.data.types import Recording, Stream
from kinesic.data.video.pictures import in_colour
from kinesic.data.video.reader import open_video
from kinesic.errors import Failure, KinesicError, raise_faults
from kinesic.extract.follow.follower import Follower
from kinesic.extract.sampling import RateSampler
from kinesic.extract.views import RAW_SIZE, VIEWS, prepare_views
from kinesic.pipeline.config import Options, resolve
from kinesic.pipeline.inference.inputs import input_files
from kinesic.pipeline.modalities import recipes_for

MAX_FRAMES = 32
TILE, CAPTION, GAP = 224, 20, 6

# A caption and an RGB picture.
Tile = tuple[str, np.ndarray]


@dataclass(frozen=True)
class Preview:
    """What `preview` drew.

    Attributes:
        path: The image. It has a row of frames for each video column, and under it a row for each modality.
        modalities: The modalities that it shows.
        failures: The streams that could not be read.
    """

    path: Path
    modalities: tuple[str, ...]
    failures: tuple[Failure, ...]

    def __str__(self) -> str:
        return f"Drew {', '.join(self.modalities)} in {self.path}"


def preview(
    source: str | Path,
    output: str | Path,
    *,
    frames: int = 6,
    overwrite: bool = False,
    **options: Unpack[Options],
) -> Preview:
    """Draw what each modality sees of a few frames, to check crops and views before a long extraction.

    It needs no encoder weights.

    Args:
        source: A video, a folder or a manifest.
        output: The image to write, a `.png` or `.jpg` file.
        frames: How many moments to show. They are spread over the recordings.
        overwrite: Replace a file that this function did not write, or that has been edited since.
        **options: Settings such as `config` and `set`. See `Options`.

    Returns:
        The path of the image.

    Raises:
        KinesicError: If there is no video that can be read.
    """
    path = Path(output)
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise KinesicError(f"{path} must end in .png or .jpg.")
    if not 1 <= frames <= MAX_FRAMES:
        raise KinesicError(f"--frames must be from 1 to {MAX_FRAMES}, not {frames}.")
    manifest = read_manifest(source, labels=False)
    outputs = Outputs("preview", path, overwrite=overwrite)
    outputs.check([path], input_files(manifest))
    rows: dict[tuple[str, str | None], list[Tile]] = {}
    failures = []
    for name, recipe in recipes_for(manifest, resolve(options)).items():
        if recipe.view not in VIEWS:
            continue
        prepare_views([recipe])
        originals, views = [], []
        for recording, share in _moments(manifest.recordings, recipe.stream, frames):
            stream = recording.streams[recipe.stream]
            try:
                seconds, original, view = _look(stream, share, recipe)
            except KinesicError as error:
                failures.append(Failure(recording.id, stream.path, str(error)))
                continue
            originals.append((f"{recording.id[-22:]}, {seconds:.1f} s", original))
            views.append((f"{name}: {recipe.view}", view))
        if views:
            rows.setdefault((recipe.stream, None), originals)
            rows[recipe.stream, name] = views
    failures = list(dict.fromkeys(failures))
    if not rows:
        raise_faults("Nothing could be drawn", [str(failure) for failure in failures])
        raise KinesicError(f"{manifest.path} has no video or frames to preview.")
    with outputs.writing(), atomic_write(path) as temp:
        _contact_sheet(list(rows.values())).save(temp)
    return Preview(path, tuple(name for _, name in rows if name), tuple(failures))


def _moments(recordings: Sequence[Recording], column: str, count: int) -> list[tuple[Recording, float]]:
    """Spread `count` moments over the recordings. Each is a recording and a share of its length."""
    usable = [recording for recording in recordings if column in recording.streams]
    picks = Counter(index * len(usable) // count for index in range(count) if usable)
    return [(usable[pick], (place + 0.5) / times) for pick, times in picks.items() for place in range(times)]


def _look(stream: Stream, share: float, recipe: Recipe) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the time, frame and view at a share of a stream's length. Flow needs the sample before, too."""
    end = min(stream.end or np.inf, open_video(stream).declared().end)
    step = 0.1 if isinstance(recipe.fps, str) else 1 / recipe.fps
    moment = stream.start + share * (end - stream.start)
    try:
        return _view_from(replace(stream, start=max(stream.start, moment - step)), recipe, stream)
    except KinesicError:  # The length is only a hint, so the start is the fallback.
        return _view_from(stream, recipe, stream)


def _view_from(stream: Stream, recipe: Recipe, whole: Stream) -> tuple[float, np.ndarray, np.ndarray]:
    sampler = RateSampler(recipe.fps)
    recipe, size = recipe.focused_on(stream), recipe.size or (TILE if recipe.encoder else RAW_SIZE)
    samples = ((time, load()) for _, time, load in open_video(stream) if sampler.due(time))
    due = list(itertools.islice(samples, 2))
    (seconds, picture), pictures = due[-1], [each for _, each in due]
    if recipe.follow != "none":
        follower = Follower(recipe, whole)
        follower.see(seconds, lambda: picture)
        frames = list(map(follower.frame, pictures))
        square = follower.square(frames[-1], frames[0])
        recipe = replace(recipe, crop=Recipe.crop)
        pictures = [square.cut(each, size) if square else each for each in frames]
    *_, seen = map(VIEWS[recipe.view](recipe, size).shown, pictures)
    # A stack is drawn side by side, and an absent subject as black.
    seen = np.zeros((1, 1, 3), np.uint8) if seen is None else np.hstack([*seen.reshape(-1, *seen.shape[-3:])])
    return seconds, cv2.cvtColor(in_colour(picture), cv2.COLOR_BGR2RGB), seen


def _contact_sheet(rows: list[list[Tile]]) -> Image.Image:
    width, height = TILE + GAP, TILE + CAPTION + GAP
    sheet = Image.new("RGB", (GAP + width * max(map(len, rows)), GAP + height * len(rows)), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for row, tiles in enumerate(rows):
        for column, (caption, picture) in enumerate(tiles):
            left, top = GAP + column * width, GAP + row * height
            pen.text((left, top + 2), caption, "black", font)
            tile = ImageOps.pad(Image.fromarray(picture), (TILE, TILE), color="white")
            sheet.paste(tile, (left, top + CAPTION))
    return sheet

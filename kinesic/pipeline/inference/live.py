"""The `live` command."""

import contextlib
import dataclasses
import functools
import logging
import math
import re
import time
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from kinesic.data.manifest.columns import URL
from kinesic.data.runs.records import Run
from kinesic.data.types import Segment, Stream
from kinesic.data.video.camera import CameraReader
from kinesic.data.video.file import Frame
from kinesic.data.video.reader import VideoReader, open_video
from kinesic.errors import KinesicError, command, listing
from kinesic.evaluate.video.window import LiveWindow
from kinesic.extract.engine import Engine
from kinesic.extract.sampling import PICKS
from kinesic.pipeline.inference.inputs import bare_column, columns_of
from kinesic.pipeline.inference.predictor import Predictor
from kinesic.pipeline.inference.streaming import Step, StreamingPredictor
from kinesic.train.heads.model import ModelConfig

log = logging.getLogger(__name__)

MAX_LATE_SECONDS = 0.1
# If decoding alone is too slow, every frame is late. One is still processed this often.
MAX_IDLE_SECONDS = 0.5
WARNING_SECONDS = 10.0


@dataclass(frozen=True)
class Event:
    """The start or the end of a gesture, as `live` reports it.

    Attributes:
        event: `start` or `end`.
        label: The gesture's class.
        start: When it started, in seconds from the stream's first frame.
        end: When it ended, or None in a `start` event.
        confidence: The mean probability of its class so far.
    """

    event: Literal["start", "end"]
    label: str
    start: float
    end: float | None
    confidence: float


@dataclass
class LiveStats:
    """How well `live` keeps up. Import it from `kinesic.pipeline.inference.live`.

    Attributes:
        frames: The number of frames that have arrived.
        dropped: The number of those that were dropped.
        delays_ms: A histogram of the time from a frame's arrival until it was processed, in milliseconds.
    """

    frames: int = 0
    dropped: int = 0
    delays_ms: Counter[int] = field(default_factory=Counter)


def live(
    run: str | Path,
    source: str | int | Path = 0,
    *,
    every_frame: bool = False,
    window: bool = False,
    device: str | None = None,
    tally: LiveStats | None = None,
) -> Generator[Event]:
    """Label a camera or a video as its frames arrive.

    A file plays at its own pace. Frames are dropped while the model, or your loop over the events, is behind.

    Args:
        run: A run folder. A run on segments must be causal, as with the `causal` preset.
        source: A camera's number, a video file or a folder of frames.
        every_frame: Read a file as fast as possible, and drop no frames.
        window: Show the video with its labels in a window. Closing the window ends the stream.
        device: Where the encoder runs: `cpu`, `cuda`, `cuda:N` or `mps`. The default is `auto`.
        tally: An object in which to count frames, drops and delays while the stream runs.

    Returns:
        A generator that yields one event when a gesture starts, and another when it ends.

    Raises:
        KinesicError: If the source cannot be opened, or the run needs to see a whole recording.
    """
    frames = _open(source, every_frame)
    predictor = Predictor(run, device=device)
    fold, column = _streaming_fold(predictor, frames), bare_column(predictor.run, "pictures")
    if missing := [name for name in columns_of(predictor.run) if name != column]:
        log.warning("The run also reads %s, which a live source lacks.", listing(missing))
    recipes = {
        name: recipe for name, recipe in predictor.heads.recipes(fold).items() if recipe.stream == column
    }
    engine = Engine(dataclasses.replace(predictor.engine.settings, batch_size=1), predictor.engine.device)
    file = None if isinstance(frames, CameraReader) else frames.stream
    streaming = StreamingPredictor(predictor.heads.models[fold], recipes, engine, file)
    view = LiveWindow(predictor.heads.models[fold].config.classes) if window else None
    steps = _steps(frames, streaming, view, tally or LiveStats(), paced=not every_frame)
    return _events(steps, ignore=predictor.run.ignore)


def _open(source: str | int | Path, every_frame: bool) -> VideoReader:
    if not isinstance(source, Path) and re.fullmatch("[0-9]{1,4}", str(source)):
        if every_frame:
            raise KinesicError("A camera cannot wait for the model. --every-frame is for files.")
        return CameraReader(int(source))
    if URL.match(str(source)):
        raise KinesicError(f"{source}: URLs are never opened. Give a camera's number or a file.")
    if not Path(str(source)).exists():
        raise KinesicError(f"{source}: there is no such file. Give a camera's number, such as 0, or a video.")
    return open_video(Stream(Path(str(source))))


def _streaming_fold(predictor: Predictor, frames: VideoReader) -> int:
    """Return the one fold to follow, or refuse a run that needs the future."""
    run, config = predictor.run, predictor.heads.models[0].config
    if config.clips:
        predictor.heads.check_spotting()
    elif fault := _needs_future(run, config):
        way = command("run", "MANIFEST", "-o", "RUN", "-c", "causal")
        raise KinesicError(f"{predictor.run_dir} cannot stream: {fault}. Train a run that can: {way}")
    elif not config.head.causal:
        log.warning("This run was trained without `-c causal`, so `predict` may label differently.")
    folds = predictor.folds_for("", [] if isinstance(frames, CameraReader) else [frames.stream])
    if len(run.splits) > 1:
        log.info("Following the model of fold %d, since running every fold would add delay.", folds[0])
    return folds[0]


def _needs_future(run: Run, config: ModelConfig) -> str | None:
    if any(recipe.sampling in PICKS for recipe in run.recipes.values()):
        return "its sampling must know a recording's length"
    if not config.head.causal and config.head.name != "lstm":
        return "its head looks at later frames"
    if config.head.centre or config.baseline_radius:
        return "its head subtracts the mean of later frames"
    return None


def _steps(
    source: VideoReader,
    streaming: StreamingPredictor,
    view: LiveWindow | None,
    tally: LiveStats,
    *,
    paced: bool,
) -> Generator[Step]:
    name = source.stream.path
    try:
        for index, seconds, load in _paced_frames(source, tally, paced=paced):
            load_once = functools.cache(load)
            for step in streaming.see(index, seconds, load_once):
                yield step
                if view:
                    view.add(step.segment)
            if view:
                view.show(seconds, load_once())
                if view.closed:
                    return
        yield from streaming.finish(source.extent.end)
        for remark in source.remarks:
            log.warning("%s: %s.", name, remark)
    except KinesicError as error:
        raise KinesicError(f"{name}: {error}.") from error
    finally:
        if view:
            view.close()
        if tally.frames:
            log.info("Dropped %d of %d frames.", tally.dropped, tally.frames)


def _paced_frames(source: VideoReader, tally: LiveStats, *, paced: bool) -> Iterator[Frame]:
    """Yield each frame when it is due, and leave out those that are already too late."""
    began, idle_since, warned, told = None, -math.inf, -math.inf, 0
    for index, seconds, load in source:
        now = time.monotonic()
        began = began or source.began or now
        due = began + seconds if paced else now
        late = now - due > MAX_LATE_SECONDS and now - idle_since < MAX_IDLE_SECONDS
        tally.dropped += index - tally.frames + late
        tally.frames = index + 1
        if tally.dropped > told and now - warned > WARNING_SECONDS:
            log.warning("Behind at %.1f s, so frames are dropped: %d so far.", seconds, tally.dropped)
            warned, told = now, tally.dropped
        if not late:
            time.sleep(max(0.0, due - now))
            yield index, seconds, load
            idle_since = time.monotonic()
            tally.delays_ms[math.ceil(1000 * (idle_since - due))] += 1


def _events(steps: Generator[Step], *, ignore: Sequence[str]) -> Generator[Event]:
    """Join steps into gestures. The open one is ended even if the stream breaks off."""
    first, end, total, count = Segment(0, 0, ""), 0.0, 0.0, 0

    def ending() -> Iterator[Event]:
        if count and first.label not in ignore:
            yield Event("end", first.label, first.start, end, total / count)

    try:
        with contextlib.closing(steps):
            for step, again in steps:
                if starts := again or step.label != first.label:
                    yield from ending()
                    first, total, count = step, 0.0, 0
                end, total, count = step.end, total + (step.confidence or 0), count + 1
                if starts and step.label not in ignore:
                    yield Event("start", step.label, step.start, None, total)
    except (KeyboardInterrupt, KinesicError):
        yield from ending()
        raise
    yield from ending()

"""Builds outcomes from strings with one character a frame; `-` is background."""

from itertools import groupby

import numpy as np

from kinesic.data.recipe import Recipe
from kinesic.data.runs.records import FoldResult, RecordingResult, Run, Split, write_record
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.types import Extent, Segment


def segments(frames, *, rate=10.0, confidence=None):
    found, start = [], 0
    for label, run in groupby(frames):
        end = start + len(list(run))
        if label != "-":
            found.append(Segment(start / rate, end / rate, label, confidence))
        start = end
    return tuple(found)


def outcome(truth, predicted, *, id="r", subject=None, confidence=None, rate=10.0, media=None):
    guesses = segments(predicted, rate=rate, confidence=confidence)
    extent = Extent(0.0, len(truth) / rate, rate)
    return RecordingResult(id, subject, extent, segments(truth, rate=rate), guesses, media=media)


def clip(truth, *ranked, id="c", subject=None, confidence=None, media=None):
    sides = (Segment(0.0, 1.0, truth),), (Segment(0.0, 1.0, ranked[0], confidence),)
    return RecordingResult(id, subject, Extent(0.0, 1.0, 10.0), *sides, dict.fromkeys(ranked, 0.1), media)


def fold(*outcomes, history=()):
    return FoldResult("the last epoch", 3, 7, history, outcomes)


def make_run(folder, *folds, task="segment", classes=("background", "A", "B", "C"), ignore=("background",)):
    """Write a finished run, less its weights."""
    splits = tuple(Split(("t",), (), tuple(each.id for each in fold.outcomes)) for fold in folds)
    recipes = {"video": Recipe(stream="video", encoder="resnet18")}
    run = Run("head", task, classes, recipes, {"video": 4}, splits, {"ignore": list(ignore)}, "")
    write_record(folder / "run.json", run)
    for number, result in enumerate(folds):
        write_record(RunDir(folder).fold(number) / "result.json", result)
    return folder


def make_video(path, *, ticks=range(40), codec="libx264"):
    """Write a frame at each tick of 0.1 s, whose grey level is six times the tick."""
    import av

    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, rate=10, width=64, height=48, pix_fmt="yuv420p")
        for tick in ticks:
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), 6 * tick, np.uint8))
            frame.pts = tick
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path

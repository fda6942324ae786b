"""Times `predict` as a whole command, and measures the delay, drops and memory of `live`.

Run: python benchmarks/apply.py RUN CAUSAL_RUN VIDEO [--seconds 60] [--long-minutes 60]

VIDEO's frames are repeated into a clip of `--seconds` at 30 fps. The long file is that clip over and over.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import av
import cv2
import numpy as np

import kinesic
from kinesic.data.types import Stream
from kinesic.data.video.pictures import in_colour
from kinesic.data.video.reader import open_video
from kinesic.pipeline.inference.live import LiveStats

FPS = 30


def write_clip(path: Path, video: Path, seconds: float) -> None:
    """Write a video's frames at 30 fps, starting again when they run out."""
    frames = (in_colour(load()) for _ in itertools.count() for _, _, load in open_video(Stream(video)))
    first = next(frames)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), FPS, first.shape[1::-1])
    for frame in itertools.islice(frames, round(seconds * FPS)):
        writer.write(frame)
    writer.release()


def write_repeats(path: Path, clip: Path, count: int) -> None:
    """Join copies of a clip, without encoding again."""
    with av.open(path, "w") as target, av.open(clip) as template:
        track = target.add_stream_from_template(template.streams.video[0])
        for turn in range(count):
            with av.open(clip) as source:
                shift = turn * source.streams.video[0].duration
                for packet in (each for each in source.demux(video=0) if each.dts is not None):
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, track
                    target.mux(packet)


def time_predict(run: Path, video: Path, output: Path, repeats: int) -> None:
    """Time the command, start-up included. The first call may have to convert the encoder."""
    for turn in range(repeats):
        began = time.perf_counter()
        words = [sys.executable, "-m", "kinesic", "predict", run, video, "-o", output]
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
        print(f"predict {video.name}, call {turn + 1}: {time.perf_counter() - began:.1f} s")


def time_live(run: Path, clip: Path) -> None:
    """Play a clip at its own pace."""
    events = list(kinesic.live(run, clip, tally=(tally := LiveStats())))
    median, high, worst = np.percentile(list(tally.delays_ms.elements()), [50, 99, 100])
    print(f"live: {tally.dropped} of {tally.frames} frames dropped, {len(events)} events")
    print(
        f"live: delay {median:.0f} ms median, {high:.0f} ms at the 99th percentile, {worst:.0f} ms at worst"
    )


def watch_memory(run: Path, video: Path) -> None:
    """Take every frame of a long file, and print the resident memory along the way. Linux only."""
    tally, samples, done = LiveStats(), [], threading.Event()

    def sample() -> None:
        while not done.wait(0.25):
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            samples.append((tally.frames / FPS / 60, pages * os.sysconf("SC_PAGESIZE") / 1e6))

    events, began = kinesic.live(run, video, every_frame=True, tally=tally), time.perf_counter()
    threading.Thread(target=sample, daemon=True).start()
    count = sum(1 for _ in events)
    done.set()
    print(f"live --every-frame: {tally.frames / (time.perf_counter() - began):.0f} frames/s, {count} events")
    for minutes, megabytes in samples[:: max(1, len(samples) // 5)] + samples[-1:]:
        print(f"  after {minutes:5.1f} minutes: {megabytes:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "causal_run", "video"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--long-minutes", type=float, default=60)
    parser.add_argument("--repeats", type=int, default=3, help="calls of predict")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        clip, long = Path(folder, "clip.mp4"), Path(folder, "long.mp4")
        write_clip(clip, given.video, given.seconds)
        for video in (given.video, clip):
            time_predict(given.run, video, Path(folder, "labels.csv"), given.repeats)
        time_live(given.causal_run, clip)
        if copies := round(given.long_minutes * 60 / given.seconds):
            write_repeats(long, clip, copies)
            watch_memory(given.causal_run, long)

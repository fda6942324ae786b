"""Compares plain TSN, MKTB alone, and MKTB with GRB, at the preset mktb-small and over three seeds.

Run: python benchmarks/mktb.py MANIFEST FOLDER classes    the classes of a manifest of clips
     python benchmarks/mktb.py MANIFEST FOLDER order      each clip forwards against the same backwards

Repeated, it resumes.
"""

import csv
import statistics
import sys
from pathlib import Path

import cv2

import kinesic
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.video.reader import open_video
from kinesic.extract.views import resize

VARIANTS = {
    "mktb-grb": {},
    "tsn": {"finetune.blocks": [], "finetune.refinement": "none"},
    "mktb": {"finetune.refinement": "none"},
}
SEEDS = range(3)
# The task of order has twice the clips, and is scaled down.
ORDER_SIZE, ORDER_EPOCHS = 80, 4


def both_ways(manifest, folder):
    """Write each clip forwards and backwards, as PNG files so that no codec gives the direction away."""
    rows = [("video", "video_rate", "label", "subject")]
    for number, recording in enumerate(read_manifest(manifest).recordings):
        video = open_video(recording.streams["video"])
        frames = [cv2.imencode(".png", resize(load(), ORDER_SIZE))[1] for *_, load in video]
        for label, step in (("forwards", 1), ("backwards", -1)):
            (clip := folder / label / str(number)).mkdir(parents=True, exist_ok=True)
            for index, frame in enumerate(frames[::step]):
                frame.tofile(clip / f"{index}.png")
            rows.append((clip.relative_to(folder), video.extent.rate, label, recording.subject))
    with (folder / "order.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return folder / "order.csv"


def main(manifest, folder, task):
    """Print each variant's accuracy on held-out subjects."""
    folder, scale = Path(folder) / task, {}
    if task == "order":
        manifest = both_ways(manifest, folder)
        scale = {"finetune.size": ORDER_SIZE, "finetune.epochs": ORDER_EPOCHS}
    for name, settings in VARIANTS.items():
        options = {"config": "mktb-small", "set": settings | scale}
        runs = [kinesic.finetune(manifest, folder / f"{name}-{seed}", seed=seed, **options) for seed in SEEDS]
        scores = [run.metrics["accuracy"] for run in runs]
        print(f"{name:9} {statistics.mean(scores):5.1f}  of", *(f"{each:.1f}" for each in scores), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

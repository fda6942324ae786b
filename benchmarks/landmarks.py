"""Times `kinesic extract -c landmarks`, start-up included, and compares its points with another tool's.

The reference is an .npz file with an array of frames × 75 × (x, y, confidence) for each id in the manifest,
laid out as kinesic's rows are, for every frame of the video.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import seconds, spread

import kinesic
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.video.reader import open_video

SHOULDERS, TOLERANCE, VISIBLE = [11, 12], 0.1, 0.5
PARTS = {"upper body": np.r_[:25], "hands": np.r_[33:75], "both": np.r_[:25, 33:75]}


def extract(manifest, folder):
    """Extract afresh, and return the seconds that it took."""
    words = [sys.executable, "-m", "kinesic", "extract", manifest, "-c", "landmarks"]
    output = tempfile.mkdtemp(dir=folder)
    return seconds(lambda: subprocess.run([*words, "-o", output], check=True, capture_output=True))


def agreement(manifest, store, reference):
    """Print the share of the reference's points that ours are near. A point that we lack is a miss."""
    ours, theirs = [], []
    for recording in read_manifest(manifest, labels=False).recordings:
        _, _, load = next(iter(open_video(next(iter(recording.streams.values())))))
        scale = [*load().shape[1::-1], 1]
        ours.append(np.nan_to_num(store[recording.id]).reshape(-1, 75, 3) * scale)
        theirs.append(reference[recording.id][store.frames(recording.id)] * scale)
    ours, theirs = np.concatenate(ours), np.concatenate(theirs)
    width = np.linalg.norm(np.diff(theirs[:, SHOULDERS, :2], axis=1), axis=2)
    near = (np.linalg.norm(ours[..., :2] - theirs[..., :2], axis=2) < TOLERANCE * width) & (ours[..., 2] > 0)
    for name, points in PARTS.items():
        visible, every = (near[:, points][theirs[:, points, 2] > least].mean() for least in (VISIBLE, 0))
        print(f"  {name:12} {visible:.1%} of visible points, and {every:.1%} with the hidden ones")
    for least in 0, VISIBLE:
        found, wanted = ours[:, [33, 54], 2] > least, theirs[:, [33, 54], 2] > 0
        extra = (found & ~wanted).sum() / found.sum()
        print(f"  {extra:.1%} of our hands with a confidence over {least} are not in the reference")


def main():
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", help="with one video column")
    parser.add_argument("--reference", help="the other tool's points")
    parser.add_argument("--peer", help="a command that runs the other tool on the same videos, to be timed")
    parser.add_argument("--rounds", type=int, default=1)
    asked = parser.parse_args()
    kinesic.fetch("landmarks")
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = [], []
        for _ in range(asked.rounds):
            ours.append(extract(asked.manifest, folder))
            if asked.peer:
                theirs.append(seconds(lambda: subprocess.run(shlex.split(asked.peer), check=True)))
        with kinesic.open_store(next(Path(folder).glob("*/*_landmarks.h5"))) as store:
            frames = sum(len(store.times(id)) for id in store.ids)
            print(f"kinesic: {frames} frames, {spread(1000 * np.array(ours) / frames, 1)} ms each")
            if theirs:
                print(f"peer: {spread(1000 * np.array(theirs) / frames, 1)} ms each")
                print(f"kinesic's speed: × {spread(np.divide(theirs, ours))}")
            if asked.reference:
                agreement(asked.manifest, store, np.load(asked.reference))


if __name__ == "__main__":
    main()

"""Measures how often search finds the same class, and how long it takes.

Run: python benchmarks/search.py FEATURES MANIFEST    the first five hits of labelled examples
     python benchmarks/search.py FEATURES             a query over ten hours, made by repeating those stores
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import kinesic
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.store import Store, store_paths
from kinesic.data.types import BACKGROUND, UNLABELLED, Recording, Segment
from kinesic.pipeline.tools.search import Hit

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.stores import make_store

MAX_QUERIES, MIN_OVERLAP = 150, 0.3


def is_right(hit: Hit, recording: Recording, label: str) -> bool:
    """Tell whether a hit is in a clip of the class, or overlaps one of its segments enough."""
    return recording.label == label or any(
        (min(hit.end, each.end) - max(hit.start, each.start))
        > MIN_OVERLAP * (max(hit.end, each.end) - min(hit.start, each.start))
        for each in recording.segments or ()
        if each.label == label
    )


def accuracy(features: Path, manifest: Path) -> None:
    """Score the first five hits that are of another recording, and of another subject where that is known."""
    rows = {each.id: each for each in read_manifest(manifest, sources=False).recordings}
    marks = [
        (row, each) for row in rows.values() for each in row.segments or [Segment(0, 0, row.label or "?")]
    ]
    counts = Counter(each.label for _, each in marks)
    classes = sorted(name for name in counts.keys() - {BACKGROUND, UNLABELLED} if counts[name] > 1)
    marks = [mark for mark in marks if mark[1].label in classes]
    halves: list[list[int]] = [[], []]
    for index in np.random.default_rng(1).permutation(len(marks))[:MAX_QUERIES]:
        row, mark = marks[index]
        like = row.id if row.label else f"{row.id}@{mark.start}-{mark.end}"
        hits = kinesic.search(features, like=like, top=100).hits
        others = [hit for hit in hits if (rows[hit.id].subject or hit.id) != (row.subject or row.id)]
        right = sum(is_right(hit, rows[hit.id], mark.label) for hit in others[:5])
        halves[classes.index(mark.label) % 2].append(right)
    for name, own in zip(
        ("odd classes", "even classes", "all"), (*halves, halves[0] + halves[1]), strict=True
    ):
        found = np.count_nonzero(own)
        print(
            f"{name}: {found} of {len(own)} ({found / len(own):.0%}) find one; {np.mean(own) / 5:.0%} right"
        )


def speed(features: Path, folder: Path) -> None:
    """Time the command on ten hours, as 10 recordings and as 9,000 clips."""
    for count, like in (10, "r1@10-14"), (9000, "r1"):
        for name, path in store_paths(features).items():
            with Store(path) as store:
                rows, recipe = store.block(0, store.offsets[-1]), store.recipe
                rate = store.extent(store.ids[0]).rate if recipe.fps == "native" else recipe.fps
            length = round(36_000 * rate / count)
            repeated = np.resize(rows, (len(rows) + length, rows.shape[1]))
            arrays = {f"r{index}": repeated[index * length % len(rows) :][:length] for index in range(count)}
            make_store(folder / f"{name}.h5", arrays, rate=rate, recipe=recipe)
        for _ in range(3):
            wall, cpu = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            words = ["search", folder, "--like", like, "-o", folder / "hits.csv"]
            subprocess.run([sys.executable, "-m", "kinesic", *words], check=True, capture_output=True)
            cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu
            print(f"{count:,} recordings: {time.perf_counter() - wall:.2f} s ({cpu:.2f} s of CPU)")


if __name__ == "__main__":
    if len(sys.argv) > 2:
        accuracy(Path(sys.argv[1]), Path(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            speed(Path(sys.argv[1]), Path(scratch))

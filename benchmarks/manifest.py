"""Times reading a large manifest, a long signal table and many small arrays.

Run: python benchmarks/manifest.py [ROWS]
"""

import contextlib
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from kinesic.data.manifest.reader import read_manifest
from kinesic.data.signals.reader import read_signal
from kinesic.data.tables.table import write_table
from kinesic.data.types import Stream


@contextlib.contextmanager
def timed(what: str) -> Iterator[None]:
    """Print how long a block takes."""
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    print(f"{what}: {time.perf_counter() - wall:.1f} s ({time.process_time() - cpu:.1f} s of CPU)")


def main(folder: Path, count: int) -> None:
    """Generate the files in `folder`, then time each reader."""
    for index in range(count):
        (folder / f"{index}.mp4").touch()
    rows = ([f"{index}.mp4", f"sign {index % 27}", index % 1000, "train", 0.5, 2] for index in range(count))
    write_table(folder / "m.csv", ["video", "label", "subject", "split", "start", "end"], rows)
    with timed(f"manifest of {count:,} rows"):
        read_manifest(folder / "m.csv")

    samples = np.c_[np.arange(1_000_000) / 100, np.random.default_rng(0).normal(size=(1_000_000, 6))]
    np.savetxt(folder / "s.csv", samples, "%.4f", ",", header="time,a,b,c,d,e,f", comments="")
    with timed("signal table of 1,000,000 rows and 6 channels"):
        read_signal(Stream(folder / "s.csv"))

    np.save(folder / "s.npy", samples[:30])
    with timed(f"{count:,} reads of a small array"):
        for _ in range(count):
            read_signal(Stream(folder / "s.npy"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if len(sys.argv) > 1 else 150_000)

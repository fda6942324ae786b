"""Times `inspect` on a 10 GB store, and the opening of a report of 5,000 recordings in Chromium.

Run it as `python benchmarks/pages.py [--scale 0.1] [--folder DIR]`. It needs Linux, and room for the store.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from selenium import webdriver

from kinesic.data.recipe import Recipe
from kinesic.data.runs.records import RecordingResult
from kinesic.data.store_writer import StoreRecord, write_store
from kinesic.data.types import Extent, Segment
from kinesic.pipeline.evaluate import write_evaluation

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
CLICKED = ("#list canvas", "#next", "#clear", "#later", "[data-show=mistakes]", ".card", ".matrix .wrong a")
CLICK = """const [selector, done] = arguments, started = performance.now();
document.querySelector(selector).click();
requestAnimationFrame(() => setTimeout(() => done(performance.now() - started)));"""


def time_inspect(folder: Path, scale: float) -> None:
    """Summarise a store in a new process, with none of the file in the page cache."""
    rows = np.random.default_rng(0).normal(size=(500, 2048)).astype(np.float16)
    entries = [
        StoreRecord(
            f"r{i}",
            "0",
            Extent(0, 100, 30),
            rows.shape,
            rows.dtype,
            lambda: (np.arange(500) / 5, np.arange(500) * 6),
            lambda: [rows],
        )
        for i in range(round(scale * 1e10 / rows.nbytes))
    ]
    path = folder / "video.h5"
    with path.open("wb") as file:
        write_store(file, Recipe(stream="video"), entries)
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", "import sys, kinesic; str(kinesic.inspect(sys.argv[1]))", path], check=True
    )
    seconds, used = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"inspect of {path.stat().st_size / 1e9:.1f} GB: {seconds:.2f} s, "
        f"{used.ru_utime + used.ru_stime:.2f} s of CPU, {used.ru_maxrss / 1e3:.0f} MB (target: 2 s, 500 MB)"
    )


def time_report(folder: Path, scale: float) -> None:
    """Write a report of one-minute recordings and one of two hours, open it, and click through it."""
    random = np.random.default_rng(0)

    def outcome(number: int) -> RecordingResult:
        count = 20 if number else 2400
        labels = [f"gesture {code}" for code in random.integers(30, size=count)]
        truth = tuple(Segment(3 * i, 3 * i + 2, label) for i, label in enumerate(labels))
        predicted = tuple(
            Segment(each.start + random.random(), each.end, each.label if sure > 0.2 else labels[0], sure)
            for each, sure in zip(truth, random.random(count).tolist(), strict=True)
        )
        return RecordingResult(f"r{number}", f"s{number % 50}", Extent(0, 3 * count, 30), truth, predicted)

    outcomes = tuple(map(outcome, range(round(scale * 5000))))
    started = time.perf_counter()
    write_evaluation(folder, "segment", [outcomes], ignore=["background"])
    page, written = folder / "report.html", time.perf_counter() - started

    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        sys.exit("Install chromium and chromedriver to time the report.")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    for flag in FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        started = time.perf_counter()
        browser.get(page.as_uri())
        browser.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")
        seconds = time.perf_counter() - started
        assert browser.find_elements("css selector", ".recording")
        browser.get(page.as_uri() + "#id=r0")
        slowest = max(browser.execute_async_script(CLICK, each) for each in CLICKED)
    print(
        f"report of {len(outcomes):,} recordings: {page.stat().st_size / 1e6:.1f} MB, "
        f"written in {written:.1f} s, opens in {seconds:.2f} s (target: 3 s), "
        f"and answers a click within {slowest:.0f} ms"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the full sizes")
    parser.add_argument("--folder", help="where to put the temporary files")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        time_inspect(Path(name).resolve(), arguments.scale)
        time_report(Path(name).resolve(), arguments.scale)

"""Times the labelling page on a two-hour video among 5,000 recordings, and kills its server during edits.

    python benchmarks/label.py [--kills 50]
    python benchmarks/label.py --study MANIFEST FEATURES

Each recording has a made-up signal, from which the model learns, so that no encoder has to run. With a
study of your own, it times only the wait for proposals, with all recordings but the last labelled.
"""

import argparse
import contextlib
import dataclasses
import http.client
import itertools
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from pathlib import Path

import av
import numpy as np

import kinesic
from kinesic.data.manifest.reader import read_manifest, write_manifest

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.browser import Browser, start_chromium
from tests.labelling import TIMELINE, LabelPage
from tests.videos import textured, write_video

RECORDINGS, LABELLED, HOURS, RATE, CLASSES = 5000, 500, 2, 10, 8
# Zooms on each of 60 animation frames, and gives the longest time between two.
ZOOMING = f"""(async () => {{
  let [last, longest] = [await new Promise(requestAnimationFrame), 0];
  for (let n = 0; n < 60; n++) {{
    {TIMELINE}.zoom(n % 30 < 15 ? 0.6 : 1 / 0.6);
    const now = await new Promise(requestAnimationFrame);
    [last, longest] = [now, Math.max(longest, now - last)];
  }}
  return longest;
}})()"""


def write_long_video(path, seconds):
    """Repeat ten seconds of H.264 without encoding them again."""
    source = write_video(path.with_name("short.mp4"), textured(300, size=(640, 360)), tuning={"crf": "40"})
    with av.open(str(source)) as first, av.open(str(path), "w", options={"movflags": "faststart"}) as file:
        track = file.add_stream_from_template(first.streams.video[0])
        for begin in range(0, seconds, 10):
            with av.open(str(source)) as again:
                for packet in (each for each in again.demux(video=0) if each.size):
                    shift = round(begin / packet.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, track
                    file.mux(packet)


def write_study(folder, recordings, seconds):
    """The first recording is long, and nine tenths of it are labelled with a gesture every 2 s."""
    rng, rows = np.random.default_rng(0), ["id,video,hand,hand_rate,annotations"]
    write_long_video(folder / "long.mp4", seconds)
    for number in range(recordings):
        length = 10 if number else seconds
        values, lines = rng.normal(0, 0.3, (length * RATE, CLASSES)), ["start,end,label"]
        for start, label in zip(range(0, length, 2), rng.integers(CLASSES, size=length // 2), strict=True):
            values[start * RATE : (start + 1) * RATE, label] += 2
            lines += [f"{start},{start + 1},c{label}"] * (start < 0.9 * length)
        np.save(folder / f"{number}.npy", values.astype(np.float32))
        if labelled := number < recordings * LABELLED / RECORDINGS:
            (folder / f"{number}.csv").write_text("\n".join([*lines, f"{0.9 * length},{length},?"]))
        rows.append(
            f"r{number},{'short' if number else 'long'}.mp4,{number}.npy,{RATE},{f'{number}.csv' * labelled}"
        )
    (folder / "m.csv").write_text("\n".join(rows))
    kinesic.extract(folder / "m.csv", folder / "features", modalities="hand")
    return folder / "m.csv"


def timed(what, action, times=1):
    """Print the median and the longest time of an action."""
    seconds = []
    for _ in range(times):
        began = time.monotonic()
        action()
        seconds.append(time.monotonic() - began)
    print(f"{what}: {statistics.median(seconds):.2f} s" + f", at most {max(seconds):.2f}" * (times > 1))


def smoothness(manifest):
    """Time what a user waits for, while the model retrains behind the page."""
    with start_chromium() as driver, contextlib.ExitStack() as stack:
        (browser := Browser(driver)).emulate()
        began = time.monotonic()
        server = stack.enter_context(kinesic.label(manifest, modalities="hand"))
        page = LabelPage(browser, server.url, "r0")
        page.wait_until_open("r0", video=True)
        print(f"From the start to the long video: {time.monotonic() - began:.2f} s")
        timed("To its first proposals", page.wait_for_proposals)
        page.press("ENTER")
        timed("Accepting one", lambda: page.press("ENTER"), 40)
        timed("From that to fresh proposals", page.wait_for_proposals)
        timed("Undoing", lambda: page.press_with("CONTROL", "z"), 10)
        shown = "!document.querySelector('video').seeking"
        timed("A frame back", lambda: (page.press("ARROW_LEFT"), browser.wait(shown)), 20)
        timed("To the start", lambda: (page.press("HOME"), browser.wait(shown)))
        print(f"The slowest frame while zooming: {browser.value(ZOOMING):.0f} ms")
        timed("To what is most worth labelling", lambda: page.press("n"), 5)
        timed("The next recording", lambda: (page.press("PAGE_DOWN"), page.wait_until_open(video=True)), 10)
        browser.driver.get(f"{server.url}#r{RECORDINGS - 20}")
        page.wait_until_open()

        def first_label():
            page.press("PAGE_DOWN")
            page.press_with("CONTROL", "a")
            page.press("1")

        timed("Opening a recording and giving it a first label", first_label, 10)
        browser.check()
        browser.clear()


def retraining(manifest, features):
    """Time fresh proposals after one edit, and after a second that comes just as the model has begun."""
    *rows, last = read_manifest(manifest).recordings
    with tempfile.TemporaryDirectory() as folder, start_chromium() as driver:
        blank = dataclasses.replace(last, segments=None, annotations=None)
        write_manifest(copy := Path(folder, "copy.csv"), [*rows, blank])
        (browser := Browser(driver)).emulate()
        with kinesic.label(copy, features=features) as server:
            page, starts = LabelPage(browser, server.url, last.id), itertools.count(1, 2)
            page.wait_until_open(video=True)
            page.wait_for_proposals()

            def edit(count):
                for start in itertools.islice(starts, count):
                    page.drag(start, start + 1)
                    page.press("1")
                page.wait_for_proposals()

            timed("From an edit to fresh proposals", lambda: edit(1), 5)
            timed("From two edits in a row", lambda: edit(2), 5)
            browser.clear()


def ask(url, body=None):
    """Return the server's JSON."""
    request = urllib.request.Request(
        url, body and json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)


def kills(manifest, count):
    """Edit without a pause until `kill -9`, and then look for each acknowledged edit in the files."""
    rng, acknowledged, numbers = random.Random(0), [], itertools.count()
    command = [sys.executable, "-m", "kinesic", "label", str(manifest), "--modalities", "hand"]
    for _ in range(count):
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as server:
            url = re.search(r"http\S+", server.stdout.readline())[0]
            threading.Timer(rng.uniform(0.1, 0.6), server.kill).start()
            with contextlib.suppress(OSError, http.client.HTTPException, ValueError):
                for number in numbers:
                    id, start = f"r{1 + number // 20}", number % 20 / 2
                    version = ask(f"{url}api/labels?id={id}")["version"]
                    interval = {"start": start, "end": start + 0.25, "label": "c0"}
                    ask(f"{url}api/edits", [{"id": id, "version": version, "intervals": [interval]}])
                    acknowledged.append((id, start, start + 0.25, "c0"))
        rows = read_manifest(manifest).recordings
        saved = {(row.id, each.start, each.end, each.label) for row in rows for each in row.segments or ()}
        if lost := [each for each in acknowledged if each not in saved]:
            sys.exit(f"Lost: {lost}")
    print(f"{count} kills: all {len(acknowledged):,} acknowledged edits are in the files.")


def main():
    """Make the recordings, and run both parts."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--study", nargs=2, metavar=("MANIFEST", "FEATURES"))
    arguments = parser.parse_args()
    if arguments.study:
        retraining(*arguments.study)
        return
    with tempfile.TemporaryDirectory() as large, tempfile.TemporaryDirectory() as small:
        smoothness(write_study(Path(large), RECORDINGS, HOURS * 3600))
        kills(write_study(Path(small), 400, 10), arguments.kills)


if __name__ == "__main__":
    main()

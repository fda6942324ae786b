"""Takes an installed kinesic through the main job, landmarks and the labelling page: SAMPLE EMPTY_FOLDER."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import kinesic
from kinesic.pipeline.label.app import FILES

WAIT_SECONDS = 600


def command(line: str) -> None:
    """Run a kinesic command, and stop if it fails."""
    subprocess.run(["kinesic", *line.split()], check=True)


def main_job() -> None:
    """Go from three recordings to a report, and label a fourth."""
    row = "{0},sample/{0}_colour.webm,sample/{0}_wrist.npy,50,sample/{0}.csv,{0}"
    header = "id,video,wrist,wrist_rate,annotations,subject"
    Path("corpus.csv").write_text("\n".join([header, *map(row.format, ("a1", "b1", "c1"))]))
    command("run corpus.csv -o run --epochs 40")
    assert json.loads(Path("run/metrics.json").read_text())["accuracy"] > 60
    assert "circle" in Path("run/report.html").read_text(encoding="utf-8")
    command("predict run sample/d1_colour.webm -o labels.srt")
    assert "-->" in Path("labels.srt").read_text()


def landmarks() -> None:
    """Find the sample's drawn hand."""
    Path("one.csv").write_text("id,video\na1,sample/a1_colour.webm")
    command("extract one.csv -c landmarks -o points")
    with kinesic.open_store("points/video_landmarks.h5") as store:
        assert (store["a1"].reshape(-1, 75, 3)[..., 2] > 0.5).any()


def labelling_page() -> None:
    """Load the page's files and a video, save an edit, and wait for the model's proposals."""
    with kinesic.label("corpus.csv", features="run/features") as server:

        def ask(path: str, body: object = None) -> bytes:
            data = None if body is None else json.dumps(body).encode()
            request = Request(server.url + path, data, {"Content-Type": "application/json"})
            with build_opener(ProxyHandler({})).open(request) as response:
                return response.read()

        assert all(ask(name) == path.read_bytes() for name, path in FILES.items())
        ask("api/classes", "nod")
        version = json.loads(ask("api/labels?id=a1"))["version"]
        intervals = [{"start": 0, "end": 1, "label": "nod"}, {"start": 1, "end": 9, "label": "?"}]
        ask("api/edits", [{"id": "a1", "version": version, "intervals": intervals}])
        assert "nod" in Path("sample/a1.csv").read_text()
        deadline = time.monotonic() + WAIT_SECONDS
        while "copying" in (state := json.loads(ask("api/state?id=a1"))) or not state["proposed"]:
            assert time.monotonic() < deadline, state
            time.sleep(1)
        assert json.loads(ask("api/proposals?id=a1"))["segments"]
        assert b"ftyp" in ask("media/video?id=a1")[:12]


if __name__ == "__main__":
    assert Path(kinesic.__file__).is_relative_to(sys.prefix), "This kinesic is not an installed one."
    sample, folder = map(Path, sys.argv[1:])
    shutil.copytree(sample, folder / "sample")
    os.chdir(folder)
    for check in main_job, landmarks, labelling_page:
        check()
        print(f"Passed: {check.__name__}", flush=True)

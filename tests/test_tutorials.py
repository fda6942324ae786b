"""Follows each tutorial as a reader would, and compares what is printed with what the page shows.

A block of `sh` is run, and a block of `text` right after it is its output. Numbers and spacing may differ,
and a line of `...` stands for any lines. A block of `bash` needs a camera or a cluster, and is only parsed,
by test_docs.py.
"""

import json
import logging
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from kinesic.cli.main import cli
from tests.signals import read_csv

ROOT = Path(__file__).parents[1]
STEP = re.compile(r"```sh\n(.*?)```(?:\s+```text\n(.*?)```)?", re.DOTALL)
# Whether these are printed, and how they go on, depends on the machine and on what it has downloaded.
ABOUT_THE_MACHINE = re.compile(r"^((Encoding|Training) on|Downloading) .*\n", re.MULTILINE)


class Echo(logging.Handler):
    def emit(self, record):
        click.echo(record.getMessage(), err=True)


def run_line(line):
    program, *words = shlex.split(line)
    if program == "cd":
        os.chdir(*words)
        return ""
    if program == "kinesic":  # In this process, since loading torch for each command would double the time.
        result = CliRunner().invoke(cli, words, catch_exceptions=False)
        assert result.exit_code == 0, (line, result.output)
        return result.output
    program = sys.executable if program == "python" else program
    return subprocess.run([program, *words], check=True, stdout=subprocess.PIPE, text=True).stdout


def shape(output):
    """Return the output without its numbers and its spacing."""
    lines = re.sub(r"\d+(\.\d+)?", "0", ABOUT_THE_MACHINE.sub("", output)).splitlines()
    return "".join(" ".join(line.split()) + "\n" for line in lines)


def is_shown(printed, shown):
    pattern = r"(.*\n)*".join(map(re.escape, re.split(r"(?m)^\.\.\.\n", shape(shown))))
    return bool(re.fullmatch(pattern, shape(printed)))


@pytest.fixture
def follow(tmp_path, monkeypatch, caplog):
    """A function that follows a tutorial in a fresh folder, and returns all that was printed."""
    (tmp_path / "sample").symlink_to(ROOT / "sample")
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "kinesic")
    monkeypatch.setattr(logging.getLogger("kinesic"), "handlers", [Echo()])

    def follow(name):
        page = (ROOT / "docs" / "tutorials" / f"{name}.md").read_text(encoding="utf-8")
        steps = [
            (lines, shown, "".join(map(run_line, lines.splitlines()))) for lines, shown in STEP.findall(page)
        ]
        assert sum(bool(shown) for _, shown, _ in steps) == page.count("```text")
        changed = [
            lines + printed for lines, shown, printed in steps if shown and not is_shown(printed, shown)
        ]
        if changed:
            pytest.fail("\n".join([f"Paste into {name}.md what these commands print now:", *changed]), False)
        return "".join(printed for _, _, printed in steps)

    return follow


@pytest.mark.parametrize(
    ("printed", "same"),
    [
        ("Wrote 12 rows\n a    b\n c\nDone\n", True),
        ("Training on a GPU.\nWrote 3 rows\nDone\n", True),
        ("Saved 3 rows\nDone\n", False),
        ("Wrote 3 rows 4\nDone\n", False),
        ("Wrote 3 rows\nDone\nOne more line\n", False),
    ],
)
def test_only_numbers_and_elided_lines_may_differ(printed, same):
    assert is_shown(printed, "Wrote  3.5 rows\n...\nDone\n") == same


def test_from_an_elan_corpus_to_proposals_and_a_table(follow):
    follow("elan")
    rows = read_csv(Path("table.csv"))
    assert [int(row["count"]) for row in rows] == [2] * 18
    assert {row["subject"] for row in rows if float(row["predicted_share"])} == {"P5", "P6"}
    assert 'TIER_ID="gestures (kinesic)"' in Path("proposals/round1.talk5.eaf").read_text(encoding="utf-8")


def test_a_sign_recogniser_from_clips_to_a_webcam(follow):
    events = [json.loads(line) for line in follow("signs").splitlines() if line.startswith("{")]
    starts = {event["label"]: event["start"] for event in events}
    assert starts == pytest.approx({"wave": 2.0, "push": 5.6, "circle": 9.2}, abs=0.6)


def test_a_batch_on_a_cluster_retrained_on_a_laptop(follow):
    assert re.findall(r"(\d+) extracted", follow("cluster")) == ["2", "3", "0"]
    assert not list(Path().rglob("*.mp4"))
    assert json.loads(Path("model/metrics.json").read_text(encoding="utf-8"))["accuracy"] > 85

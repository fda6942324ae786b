"""Every command replaces only its own unchanged output, and deletes only what it wrote."""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import kinesic
from kinesic import KinesicError
from kinesic.cli.main import cli
from kinesic.data.files import write_text
from kinesic.data.formats.elan_writer import write_eaf
from kinesic.data.outputs import LEDGER, Outputs
from kinesic.data.types import Segment, Stream
from tests.signals import CLASSES, QUICK, clips, gestures

FAST = {"epochs": 1, "set": {**QUICK, "train.members": 1}}
SETTINGS = " ".join(f"--set {key}={value}" for key, value in FAST["set"].items())
VIDEO = Path(__file__).parents[2] / "sample" / "a1_colour.webm"

# A command, a file that it writes, and whether -o names that very file.
COMMANDS = [
    ("predict run manifest.csv -o out.csv", "out.csv", True),
    ("predict run manifest.csv -o out.eaf", "out.b0.eaf", False),
    ("export run -o out.boris", "out.boris", True),
    ("export run -o out.onnx", "out.onnx.json", False),
    ("export run --format mstcn --manifest manifest.csv -o out", "out/groundTruth/b0.txt", False),
    ("evaluate run -o out", "out/metrics.json", False),
    ("evaluate manifest.csv --predictions run/predictions.csv -o out", "out/report.html", False),
    ("fuse clips/run clips/run -o out", "out/predictions.csv", False),
    ("inspect run --html out.html", "out.html", True),
    ("preview a.webm -o out.png", "out.png", True),
    ("import elan elan -o out.csv", "out.csv", True),
    (f"sweep manifest.csv --features run/features -o out --epochs 1 {SETTINGS}", "out/sweep.csv", False),
]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    kinesic.run(gestures(folder), folder / "run", **FAST)
    (folder / "clips").mkdir()
    kinesic.run(clips(folder / "clips", CLASSES * 4), folder / "clips" / "run", **FAST)
    write_eaf(folder / "elan" / "a.eaf", {"hand": [Segment(0, 1, "up")]}, Stream(folder / "elan" / "a.webm"))
    shutil.copy(VIDEO, folder / "a.webm"), shutil.copy(VIDEO, folder / "elan" / "a.webm")
    return folder


@pytest.fixture
def here(study, tmp_path, monkeypatch):
    shutil.copytree(study, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def invoke(command):
    return CliRunner().invoke(cli, command.split(), catch_exceptions=False)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name[0] != "."}


@pytest.mark.parametrize(("command", "name", "named"), COMMANDS, ids=[each[0][:34] for each in COMMANDS])
def test_a_command_replaces_only_its_own_unchanged_output(here, command, name, named):
    file = here / name
    write_text(file, "mine")
    before, refusal = contents(here), invoke(command)
    assert (refusal.exit_code, contents(here)) == (2, before)
    assert file.name in refusal.output
    assert "--overwrite" in refusal.output
    assert not list(here.rglob(".*.draft*"))

    file.unlink()
    assert [invoke(command).exit_code for _ in range(2)] == [0, 0]
    file.write_bytes(corrected := file.read_bytes() + b"corrected")
    assert (invoke(command).exit_code, file.read_bytes()) == (2, corrected)
    assert invoke(f"{command} --overwrite").exit_code == 0
    assert file.read_bytes() != corrected
    assert [each.read_bytes() for each in here.rglob("*.bak")] == [corrected] * (not named)


@pytest.mark.parametrize(
    "command",
    [
        "predict run manifest.csv -o manifest.csv",
        "predict run manifest.csv -o b0.csv",
        "predict run manifest.csv -o run/fold-0/result.json",
        "preview frames -o frames/1.png",
        "preview frames/1.png -o frames/1.png",
        "evaluate run -o clips/run",
    ],
)
def test_inputs_and_other_runs_are_not_replaced_even_with_overwrite(here, command):
    assert invoke("preview a.webm -o frames/1.png").exit_code == 0
    before = contents(here)
    assert (invoke(f"{command} --overwrite").exit_code, contents(here)) == (2, before)


def test_what_another_command_wrote_counts_as_the_users(here):
    assert invoke("import elan elan -o imported.csv").exit_code == 0
    for name in ("imported.csv", "run/predictions.csv", "a.webm"):
        before = contents(here)
        assert (invoke(f"predict run manifest.csv -o {name}").exit_code, contents(here)) == (2, before)


@pytest.mark.parametrize("overwrite", [True, False])
def test_retraining_clears_all_that_describes_the_old_model_and_nothing_else(here, overwrite):
    run, mine = (
        here / "run",
        ("encoder.py", "fold-1_notes.txt", "fold-0/notes.txt", "encoders/mine.pt", "encoder.json"),
    )
    kinesic.export(run)
    corrected, untouched = kinesic.export(run, format="elan").files[:2]
    for path in (corrected, run / "predictions.csv", *(run / name for name in mine)):
        write_text(path, f"mine: {path.name}")
    write_text(here / "b0.csv", "start,end,label\n0,1,up\n")
    kinesic.train("manifest.csv", run / "features", run, overwrite=overwrite, **FAST)
    assert not any(path.exists() for path in (untouched, run / "model.onnx", run / "metrics.json"))
    assert all(path.exists() for path in (corrected, run / "encoder.py", run / "fold-1_notes.txt"))
    assert sum(text.startswith(b"mine: ") for text in contents(run).values()) == 7


def test_a_run_without_a_ledger_is_evaluated_again_and_loses_nothing(here):
    (here / "run" / LEDGER).unlink()
    write_text(here / "run" / "metrics.json", "perhaps edited")
    kinesic.run("manifest.csv", "run", **FAST)
    assert (here / "run" / "metrics.json.1.bak").read_text() == "perhaps edited"
    assert not list(here.glob("run/predictions*.bak"))


def test_a_file_that_is_no_store_survives_extract_with_overwrite(here):
    write_text(here / "poses" / "hand.h5", "mine")
    with pytest.raises(KinesicError, match="not a kinesic store"):
        kinesic.extract("manifest.csv", "poses")
    kinesic.extract("manifest.csv", "poses", overwrite=True)
    assert (here / "poses" / "hand.h5.1.bak").read_text() == "mine"


def test_a_ledger_that_was_cut_short_still_serves(tmp_path):
    for text in ("first", "second", "third"):
        with Outputs("predict").writing():
            write_text(tmp_path / "a.csv", text)
        with (tmp_path / LEDGER).open("a") as ledger:
            ledger.write('\n["predict", "3f')
    assert (tmp_path / "a.csv").read_text() == "third"

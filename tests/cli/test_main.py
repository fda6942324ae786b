import ast
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

import kinesic
from kinesic.cli.main import cli
from kinesic.pipeline.config import PRESETS, resolve
from tests.signals import gestures, read_csv


def kinesic_command(*words):
    return CliRunner().invoke(cli, list(map(str, words)))


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "kinesic", "--help"], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "numpy", "cv2", "h5py"}


@pytest.mark.parametrize("name", cli.commands)
def test_every_command_has_a_function_of_its_name(name):
    assert getattr(kinesic, "import_" if name == "import" else name).__doc__


@pytest.mark.parametrize("name", ["", *cli.commands])
def test_every_help_ends_with_examples_that_parse(name):
    heading, *examples = kinesic_command(*name.split(), "--help").output.split("\n\n")[-1].splitlines()
    assert heading == ("Example:" if len(examples) == 1 else "Examples:")
    assert examples
    for example in examples:
        assert len(example) <= 80
        program, command, *words = shlex.split(example)
        assert (program, command) == ("kinesic", name or command)
        given = cli.commands[command].make_context(command, words, click.Context(cli)).params
        resolve({key: given[key] for key in ("config", "set") if key in given})


@pytest.mark.parametrize("name", cli.commands)
def test_help_describes_every_preset_where_a_command_takes_one(name):
    takes_one = name == "fetch" or "config" in [each.name for each in cli.commands[name].params]
    section = kinesic_command(name, "--help").output.partition("Presets:\n")[2].partition("\n\n")[0]
    assert re.findall(r"^  (\S+) +\w", section, re.MULTILINE) == (list(PRESETS) if takes_one else [])


@pytest.mark.parametrize("width", [50, 80])
def test_the_list_of_commands_cuts_no_sentence(width):
    listed = " ".join(CliRunner().invoke(cli, "--help", terminal_width=width).output.split())
    for name, command in cli.commands.items():
        assert f"{name} {command.help.partition('.')[0]}." in listed


def test_the_type_stub_names_the_whole_api_where_it_lives():
    tree = ast.parse(Path(kinesic.__file__).with_suffix(".pyi").read_text())
    typed = {node.names[0].name: node.module for node in tree.body if isinstance(node, ast.ImportFrom)}
    assert typed == {name: getattr(kinesic, name).__module__ for name in kinesic.__all__}


def test_a_bad_manifest_lists_all_its_faults_before_any_work(tmp_path):
    (tmp_path / "m.csv").write_text("id,video,label,split\na,gone.mp4,x,train\na,lost.mp4,x,tset\n")
    result = kinesic_command("run", tmp_path / "m.csv", "-o", tmp_path / "run")
    assert result.exit_code == 2
    assert all(word in result.stderr for word in ("gone.mp4", "lost.mp4", "tset", "line 3"))
    assert not (tmp_path / "run").exists()


def test_a_bad_recording_is_named_with_status_1_and_the_rest_are_scored(tmp_path):
    manifest = gestures(tmp_path)
    (tmp_path / "c0_arm.npy").write_bytes(b"")
    result = kinesic_command(
        "run", manifest, "-o", tmp_path / "run", "--epochs", 1, "--set", "head.channels=8"
    )
    assert result.exit_code == 1
    assert "c0_arm.npy" in result.stderr
    assert list(read_csv(tmp_path / "run" / "predictions.csv")[0]) == [
        "id",
        "start",
        "end",
        "label",
        "confidence",
    ]


def test_a_script_with_no_main_guard_trains_in_worker_processes(tmp_path):
    gestures(tmp_path)
    (tmp_path / "script.py").write_text(
        "import kinesic\n"
        "from kinesic.pipeline import train\n"
        "train.PARALLEL_FROM_ROWS = 0\n"
        "print(kinesic.run('manifest.csv', 'run', epochs=1, folds=2).metrics['recordings'])\n"
    )
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("12\n", "")

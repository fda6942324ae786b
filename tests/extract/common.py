"""What the tests of extraction share."""

import contextlib
import os
import subprocess
import sys
import time

import h5py
import psutil
import yaml

MAIN = "from kinesic.cli.main import main; main()"


def contents(folder):
    """Return all that each store in a folder holds, in a form that `==` compares."""
    found = {}
    for path in sorted(folder.glob("[!.]*.h5")):
        with h5py.File(path) as file:
            found[path.stem] = {name: file[name][:].tolist() for name in file} | dict(file.attrs)
    assert found
    return found


def leftovers(folder):
    """Return the parts and temporary files in a features folder."""
    return [
        path
        for path in folder.rglob("*")
        if path.is_file() and {".parts", ".draft"} & {*path.parts, *path.suffixes}
    ]


def settings(config, folder):
    """Save a configuration, and return the option that reads it."""
    (folder / "settings.yaml").write_text(yaml.safe_dump(config))
    return "-c", folder / "settings.yaml"


@contextlib.contextmanager
def started(*arguments, code=MAIN, env=None):
    """Run the command line, or other code, in a process that does not outlive the block."""
    variables = {name: value for name, value in (os.environ | (env or {})).items() if value is not None}
    words = [sys.executable, "-c", code, *map(str, arguments)]
    with subprocess.Popen(words, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            yield process
        finally:
            process.kill()


def finished(process):
    """Return a process's exit status and all that it printed."""
    said = process.communicate(timeout=240)[0].decode()
    return process.returncode, said


def run(*arguments, **options):
    with started(*arguments, **options) as process:
        return finished(process)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.003)
    return result


def decoders_of(pid):
    return [
        each for each in psutil.Process(pid).children() if "kinesic.extract.decode.pool" in each.cmdline()
    ]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True

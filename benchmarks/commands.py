"""Times every command, on small and large inputs, and prints a table. It needs Linux.

Each command runs as its own process, so its start-up counts. Memory is the largest resident set of that
process or any of its workers. `label` is timed until its page has the list of recordings.
"""

import os
import pickle
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import click
from workloads import ROOT, WORKLOADS, call


def copy(source, target):
    """Copy a file to the disk, which is the least that rewriting a store can cost."""
    with Path(shutil.copyfile(source, target)).open("rb") as file:
        os.fsync(file.fileno())
    Path(target).unlink()


def load_page(url):
    """Ask the labelling page's server for what its script asks first."""
    for route in ("", "api/state", "api/recordings"):
        urllib.request.urlopen(url + route).read()


def as_command(each, checkout, folder):
    """Run a call as a command of some checkout, and return its seconds and megabytes."""
    began = time.perf_counter()
    if each.function == "copy":
        copy(*(folder / name for name in each.args))
        return time.perf_counter() - began, 0
    words, variables = [sys.executable, "-m", "kinesic", *each.words()], {"PYTHONPATH": str(checkout)}
    with (folder / "log.txt").open("w+") as log:
        output = subprocess.PIPE if each.function == "label" else log
        process = subprocess.Popen(words, cwd=folder, env=os.environ | variables, stdout=output, stderr=log)
        if process.stdout:
            load_page(process.stdout.readline().split()[1].decode())
            seconds = time.perf_counter() - began
            process.terminate()
            return seconds, os.wait4(process.pid, 0)[2].ru_maxrss / 1024
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            raise click.ClickException(f"kinesic {' '.join(each.words())} failed:\n{log.read()}")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def as_function(each):
    """Run a call in this process, and return its seconds."""
    import kinesic

    function = copy if each.function == "copy" else getattr(kinesic, each.function)
    began = time.perf_counter()
    result = function(*each.args, **each.options)
    if each.function == "label":
        with result:
            load_page(result.url)
            return time.perf_counter() - began
    if each.function == "live":
        list(result)
    return time.perf_counter() - began


def in_python(calls):
    """Return the seconds of calls in a process that has imported torch, as a notebook would have."""
    script = (
        "import pickle, sys, kinesic, torch, commands; "
        "print(*map(commands.as_function, pickle.load(sys.stdin.buffer)))"
    )
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "benchmarks")])}
    options = {"env": variables, "input": pickle.dumps(calls), "stdout": subprocess.PIPE, "check": True}
    with tempfile.TemporaryDirectory() as folder:
        output = subprocess.run([sys.executable, "-c", script], cwd=folder, **options).stdout
    return [float(word) for word in output.split()]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(WORKLOADS))
@click.option("--against", type=click.Path(exists=True, resolve_path=True), help="A checkout to time too.")
@click.option("--python", is_flag=True, help="Also time the same calls as functions.")
@click.option("--scale", default=1.0, help="Multiplies the size of the large inputs.")
@click.option("--rounds", default=1, help="How many times to run, for the median.")
def main(names, against, python, scale, rounds):
    """Time the workloads NAMES, or all of them."""
    checkouts = {"other": against, "this": ROOT} if against else {"this": ROOT}
    for name in names or WORKLOADS:
        with tempfile.TemporaryDirectory() as inputs:
            calls = WORKLOADS[name](Path(inputs), scale)
            calls = [call("--help"), *calls] if name == "sample" else calls
            figures = {(column, at): [] for column in [*checkouts, "Python"] for at in range(len(calls))}
            for _ in range(rounds):
                with tempfile.TemporaryDirectory() as outputs:
                    for at, each in enumerate(calls):
                        for column, checkout in checkouts.items():
                            (folder := Path(outputs, column)).mkdir(exist_ok=True)
                            figures[column, at].append(as_command(each, checkout, folder))
                            print(f"{name}, {column}: {each}: {cell(figures[column, at])}", file=sys.stderr)
                if own := [at for at, each in enumerate(calls) if python and each.function != "--help"]:
                    for at, seconds in zip(own, in_python([calls[at] for at in own]), strict=True):
                        figures["Python", at].append((seconds, 0))
        columns = [*checkouts, *["Python"] * python]
        print(f"\n| {name} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
        for at, each in enumerate(calls):
            print(f"| {each} | {' | '.join(cell(figures[column, at]) for column in columns)} |", flush=True)


def cell(rounds):
    """Spell the median seconds and megabytes."""
    if not rounds:
        return ""
    seconds, megabytes = map(statistics.median, zip(*rounds, strict=True))
    return f"{seconds:.{2 if seconds < 1 else 1}f} s" + (f", {megabytes:,.0f} MB" if megabytes else "")


if __name__ == "__main__":
    main()

"""Scores self-training: most labels are withheld, and a run is trained with and without their recordings.

    python benchmarks/few_labels.py MANIFEST FEATURES --labelled 4 [--seeds 0,1,2] [--states 3]

Each subject is tested in turn, or each of four groups if there are over ten subjects or none. A seed draws
the recordings that keep their labels, from as many of the other subjects as it can. With --subjects, all
recordings of that many subjects keep theirs.
"""

import argparse
import dataclasses
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import kinesic
from kinesic.data.manifest.reader import read_manifest, write_manifest
from kinesic.data.runs.run_dir import RunDir
from kinesic.evaluate.metrics import all_metrics


def groups_of(recordings):
    """Return the test side of each fold."""
    people = sorted({each.subject or each.id for each in recordings})
    parts = np.array_split(people, len(people) if len(people) <= 10 else 4)
    return [[each for each in recordings if (each.subject or each.id) in part] for part in parts]


def drawn(recordings, count, rng, *, subjects):
    """Return the recordings that keep their labels."""
    by_person = defaultdict(list)
    for index in rng.permutation(len(recordings)):
        by_person[recordings[index].subject or index].append(recordings[index])
    if subjects:
        return [each for own in list(by_person.values())[:count] for each in own]
    turns = [(turn, each) for own in by_person.values() for turn, each in enumerate(own)]
    return [each for _, each in sorted(turns, key=lambda pair: pair[0])[:count]]


def scores(rows, test, kept, features, seed, settings):
    """Train on the labels that are kept, and score the test side."""
    blank = {"label": None, "segments": None, "annotations": None}
    marked = [
        dataclasses.replace(
            each, split="test" if each in test else "train", **({} if each in test + kept else blank)
        )
        for each in rows
    ]
    with tempfile.TemporaryDirectory() as folder:
        write_manifest(manifest := Path(folder, "few.csv"), marked)
        run_dir = RunDir(
            kinesic.train(manifest, features, Path(folder, "run"), seed=seed, set=settings).folder
        )
        run = run_dir.read()
        metrics = all_metrics(run.task, [run_dir.results()[0].outcomes], ignore=run.ignore, trained=())
    return {name: metrics[name] for name in ("accuracy", "edit", "f1@50") if name in metrics}


def main():
    """Print each fold's scores, and their means."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("manifest")
    parser.add_argument("features")
    parser.add_argument("--labelled", type=int, default=4)
    parser.add_argument("--subjects", action="store_true")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--states", type=int, default=1)
    arguments = parser.parse_args()
    rows, found = read_manifest(arguments.manifest).recordings, defaultdict(list)
    for seed in map(int, arguments.seeds.split(",")):
        for fold, test in enumerate(groups_of(rows)):
            others, rng = [each for each in rows if each not in test], np.random.default_rng([seed, fold])
            kept = drawn(others, arguments.labelled, rng, subjects=arguments.subjects)
            for way in False, True:
                settings = {"train.self_training": way, "train.states": arguments.states, "train.refit": 0}
                found[way].append(own := scores(rows, test, kept, arguments.features, seed, settings))
                print(
                    f"seed {seed}, fold {fold}, self-training {way}: {np.round([*own.values()], 1)}",
                    flush=True,
                )
    for way, own in found.items():
        means = ", ".join(f"{name} {statistics.mean(each[name] for each in own):.1f}" for name in own[0])
        print(f"{'With' if way else 'Without'} self-training: {means}")


if __name__ == "__main__":
    main()

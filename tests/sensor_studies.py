"""Draws recordings of a three-axis sensor, from plans that list what happens in them."""

import numpy as np

from kinesic.data.types import Segment
from tests.signals import write_csv

RATE = 20


def sensor(label, seconds, rng, *, kind, noise=0.15):
    """Three channels. A, B and C each move one: `kind` says how."""
    steps = round(seconds * RATE)
    shapes = {
        "shake": np.sin(4 * np.pi * np.arange(steps) / RATE + rng.uniform(0, 6)),
        "hold": np.ones(steps),
        "ramp": np.linspace(0.5, 2, steps),
    }
    return rng.normal(0, noise, (steps, 3)) + np.outer(shapes[kind], [label == name for name in "ABC"])


def write(folder, name, plans, rng, **options):
    """Write a recording for each list of (label, seconds), and return the manifest and the truth."""
    rows, truths = [("id", "imu", "imu_rate", "annotations", "subject")], {}
    for number, plan in enumerate(plans):
        id, parts = f"{name}{number}", [sensor(label, seconds, rng, **options) for label, seconds in plan]
        edges = (np.cumsum([0, *map(len, parts)]) / RATE).tolist()
        spans = [(*edges[at : at + 2], label) for at, (label, _) in enumerate(plan) if label != "-"]
        np.save(folder / f"{id}.npy", np.concatenate(parts))
        write_csv(folder / f"{id}.csv", [("start", "end", "label"), *spans])
        rows.append((id, f"{id}.npy", RATE, f"{id}.csv", number // 2))
        truths[id] = [Segment(*span) for span in spans]
    return write_csv(folder / f"{name}.csv", rows), truths


def spaced(labels, rng, length=(1.5, 2.5), rest=(0.8, 1.6)):
    """A plan in which each item of `labels` is some gestures in a row, between pauses."""
    groups = (
        [*((label, rng.uniform(*length)) for label in group), ("-", rng.uniform(*rest))] for group in labels
    )
    return [("-", rng.uniform(*rest)), *(part for group in groups for part in group)]


def mixed(rng):
    """A plan of six gestures in any order."""
    return spaced(rng.permutation([*"ABCABC"]), rng)


def states(rng):
    """A plan in which the class C lasts half a second, and the others half a minute."""
    plans = (
        spaced(each, rng, (0.5, 0.5) if each == "C" else (25, 35), (2, 5))
        for each in rng.permutation([*"ABABCC"])
    )
    return [part for plan in plans for part in plan[:2]]

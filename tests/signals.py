"""Writes small labelled data sets of signals, which extract in no time and need no encoder."""

import csv

import numpy as np

CLASSES = ("up", "down", "left")
QUICK = {"head.channels": 16, "head.ufm_layers": 2, "head.mfm_layers": 2, "head.layers": 3, "head.stages": 2}
QUICK["train.refit"] = 0


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def read_csv(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def _signal(rng, segments, seconds, rate, width):
    times = np.arange(round(seconds * rate)) / rate
    values = rng.normal(0, 0.3, (len(times), width))
    for start, end, label in segments:
        values[(times >= start) & (times < end), CLASSES.index(label)] += 2
    return values.astype(np.float32)


def gestures(folder, *, subjects="abcdef"):
    """Two recordings a subject, each with a 10 Hz and a 25 Hz stream. `a1` lacks the second."""
    rng, rows = (
        np.random.default_rng(0),
        [["id", "hand", "hand_rate", "arm", "arm_rate", "annotations", "subject"]],
    )
    for id in (subject + take for subject in subjects for take in "01"):
        segments, now = [], 0.0
        for label in rng.permutation(CLASSES):
            start = now + rng.integers(5, 12) / 10
            now = start + rng.integers(8, 16) / 10
            segments.append((round(start, 1), round(now, 1), label))
        np.save(folder / f"{id}_hand.npy", _signal(rng, segments, now + 0.6, 10, 4))
        np.save(folder / f"{id}_arm.npy", _signal(rng, segments, now + 0.6, 25, 7))
        write_csv(folder / f"{id}.csv", [("start", "end", "label"), *segments])
        rows.append([id, f"{id}_hand.npy", 10, "" if id == "a1" else f"{id}_arm.npy", 25, f"{id}.csv", id[0]])
    return write_csv(folder / "manifest.csv", rows)


def clips(folder, labels, *, lengths=(1, 5, 9, 14), splits=None):
    """One clip for each of `labels`, of several lengths."""
    rng, rows = np.random.default_rng(0), [["hand", "label", "split"]]
    for index, label in enumerate(labels):
        seconds = lengths[index % len(lengths)] / 10
        np.save(folder / f"{index}.npy", _signal(rng, [(0, 9, label)], seconds, 10, 4))
        rows.append([f"{index}.npy", label, splits[index] if splits else ""])
    return write_csv(folder / "manifest.csv", rows)


def found_and_false(truth, predicted):
    """Count gestures of which one prediction of their class covers over half, and all other predictions."""
    left = [each for each in predicted if each.label != "background"]
    total = len(left)
    for true in truth:
        for guess in left:
            overlap = min(guess.end, true.end) - max(guess.start, true.start)
            if guess.label == true.label and overlap > (true.end - true.start) / 2:
                left.remove(guess)
                break
    return total - len(left), len(left)

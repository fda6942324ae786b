"""Refuses data leakage: a channel that restates the label, or an encoder that has seen the test subjects."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np

from kinesic.data.names import subject_key
from kinesic.data.recipe import Recipe
from kinesic.data.runs.records import Split
from kinesic.data.store import Store
from kinesic.data.types import BACKGROUND, UNLABELLED, background_gaps
from kinesic.errors import KinesicError, listing, raise_faults
from kinesic.train.examples import Example

# Limits on the sample that is examined: stretches in all, stretches of each class, and rows of each stretch.
MAX_STRETCHES, MAX_PER_CLASS, MAX_ROWS = 2000, 40, 32
MAX_READ_VALUES = 1 << 15
# A class has too few stretches to judge by below this number.
MIN_STRETCHES = 3
# The shares that count as nearly all and as next to none. A column rarely agrees to the very sample.
NEARLY_ALL, NEARLY_NONE = 0.8, 0.1

# A recording's id, and the start and end of a stretch with one label.
Stretch = tuple[str, float, float]


def refuse_label_channels(
    examples: Collection[Example],
    stores: Mapping[str, Store],
    recipes: Mapping[str, Recipe],
    trusted: Collection[str],
) -> None:
    """Refuse channels that stay constant through each gesture, at a value that gives a class away."""
    faults = []
    for modality, store in stores.items():
        # Keypoints are exempt: a hand that is out of view is constant too, but is not a label.
        if not store.recipe.is_signal or store.recipe.keypoints:
            continue
        names = recipes[modality].channels or [str(number + 1) for number in range(store.width)]
        stretches = _sample([each for each in examples if modality in each.modalities])
        rows = {label: list(_rows(store, own)) for label, own in stretches.items()}
        # A clip's column may mark just the gesture within it. A switch does that too, but with one value.
        pulses = _codes(rows, _pulse).items()
        found = {channel: codes for channel, codes in pulses if len(set(codes.values()) - {0}) > 1}
        for channel, codes in sorted((found | _codes(rows, _level)).items()):
            if (name := f"{modality}.{names[channel]}") not in trusted:
                told = listing((f"{value:g} for {label!r}" for label, value in codes.items()), limit=4)
                faults.append(f"{store.path}: the channel {name} is {told}")
    raise_faults(
        "These channels restate the label, which is data leakage. Remove them from the files, or head such a "
        "column `label`, which is never read. List any that really is measured in train.trusted_channels",
        faults,
    )


def _sample(examples: Sequence[Example]) -> dict[str, list[Stretch]]:
    """Return some stretches of each class, spread over the recordings."""
    found: dict[str, list[Stretch]] = defaultdict(list)
    for each in examples:
        found[BACKGROUND] += [
            (each.id, gap.start, gap.end) for gap in background_gaps(each.truth, each.extent)
        ]
        for part in each.truth:
            found[part.label].append((each.id, part.start, part.end))
    found.pop(UNLABELLED, None)
    most = max(MIN_STRETCHES, min(MAX_PER_CLASS, MAX_STRETCHES // max(1, len(found))))
    labels = list(found)[: MAX_STRETCHES // most]
    return {label: found[label][:: max(1, len(found[label]) // most)][:most] for label in labels}


def _codes(
    rows: Mapping[str, Sequence[np.ndarray]], measure: Callable[[np.ndarray], np.ndarray]
) -> dict[int, dict[str, float]]:
    """Return, for each channel that restates the label, the classes that it gives away and their values."""
    levels = {label: np.array([*map(measure, own)]) for label, own in rows.items()}
    levels = {label: each for label, each in levels.items() if len(each)}
    gestures = [each for label, each in levels.items() if label != BACKGROUND]
    if len(levels) < 2:
        return {}
    # A real sensor may read exactly 0 at rest, but it varies within a gesture.
    level = np.flatnonzero(np.isfinite(np.concatenate(gestures)).mean(axis=0) >= NEARLY_ALL)
    codes: dict[int, dict[str, float]] = defaultdict(dict)
    values = np.concatenate([each[:, level] for each in levels.values()])
    labels = np.repeat(list(levels), [len(each) for each in levels.values()])
    for label in levels:
        own = values[labels == label]
        # A column that is blank at rest has been filled in there, so other gestures are the better contrast.
        others = (labels != label) & (labels != BACKGROUND)
        others = others if others.any() else labels != label
        if len(own) >= MIN_STRETCHES and others.sum() >= MIN_STRETCHES:
            code = np.sort(own, axis=0)[len(own) // 2]
            typical = (own == code).mean(axis=0) >= NEARLY_ALL
            distinct = (values[others] == code).mean(axis=0) <= NEARLY_NONE
            for index in np.flatnonzero(typical & distinct):
                codes[int(level[index])][label] = float(code[index])
    return codes


def _level(rows: np.ndarray) -> np.ndarray:
    """Return the value that each channel keeps through nearly all of the rows, or NaN."""
    middle = np.sort(rows, axis=0)[len(rows) // 2]
    return np.where((rows == middle).mean(axis=0) >= NEARLY_ALL, middle, np.nan)


def _pulse(rows: np.ndarray) -> np.ndarray:
    """Return the one value that each channel has other than 0, 0 if it has none, or NaN if it has several."""
    peak = rows.max(axis=0) + rows.min(axis=0) * (rows.max(axis=0) == 0)
    return np.where(((rows == peak) | (rows == 0)).all(axis=0), peak, np.nan)


def _rows(store: Store, stretches: Sequence[Stretch]) -> Iterator[np.ndarray]:
    """Yield some rows from the middle of each stretch."""
    for id, start, end in stretches:
        middle, rate = (start + end) / 2, store.extent(id).rate
        reach = max(0.5 / rate, min(0.4 * (end - start), MAX_READ_VALUES / store.width / rate / 2))
        rows = store.read(id, start=middle - reach, end=middle + reach).values
        if len(rows):
            yield rows[:: max(1, len(rows) // MAX_ROWS)].copy()


# A recording's subject, and the fingerprints of its streams.
Identity = tuple[str | None, Sequence[str | None]]


def refuse_leaks(
    recipes: Mapping[str, Recipe], recordings: Mapping[str, Identity], splits: Sequence[Split]
) -> None:
    """Refuse to test on anyone whom a fine-tuned encoder has been trained on.

    Subjects are known by name. Recordings are known by content, since ids change, and coincide by chance.
    """
    tested = {id: recordings[id] for split in splits for id in split.test}
    for name, recipe in recipes.items():
        subjects, seen = (set((recipe.trained_on or {}).get(kind, ())) for kind in ("subjects", "recordings"))
        subjects = set(map(subject_key, subjects))
        leaked = {
            subject or id
            for id, (subject, digests) in tested.items()
            if (subject and subject_key(subject) in subjects) or seen.intersection(digests)
        }
        if leaked:
            raise KinesicError(
                f"The encoder of {name} was fine-tuned on {listing(sorted(leaked))}, so testing on them "
                "would be data leakage. Test on others, with a split column or the encoder's own "
                "split_seed; or fine-tune inside each fold, with "
                "`kinesic run --set finetune.model=resnet50`. If these are other people who share the "
                "names, rename them in the subject column."
            )

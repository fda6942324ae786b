"""Decides who is held out. No subject, and no stretch of a source, is on both sides of a split."""

import hashlib
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from kinesic.data.runs.records import Split
from kinesic.data.types import UNLABELLED, Recording
from kinesic.data.video.frames import natural_key
from kinesic.errors import KinesicError, listing, raise_faults
from kinesic.train.overlaps import Excerpt, overlapping

log = logging.getLogger(__name__)

TEST_SHARE = 0.25
# The stratum of groups that have several classes, or annotations.
MIXED = ""

Group = list[Recording]


def classes_in(recording: Recording) -> set[str]:
    """Return the classes that a recording is labelled with."""
    names = {recording.label} if recording.label else {segment.label for segment in recording.segments or ()}
    return names - {UNLABELLED}


def make_splits(
    recordings: Sequence[Recording],
    excerpts: Mapping[str, Sequence[Excerpt]],
    *,
    folds: int | str | None,
    validation: float,
    seed: int,
    shared_validation: bool = False,
    earlier: Iterable[tuple[Split, ...]] = (),
) -> tuple[Split, ...]:
    """Split by `folds`; or else by the manifest's split column; or else hold a quarter out for testing.

    Args:
        excerpts: By id, the stretches of sources that each recording reads.
        shared_validation: Set the validation data aside before the folds are made, so that none tests them.
        earlier: Splits that were made with the same settings. The first that is still sound is kept.
    """
    by_column = not folds and any(recording.split for recording in recordings)
    _check_subjects(recordings, folds=folds, by_column=by_column)
    splitter, fixed = _Splitter(excerpts, seed), list[Recording]()
    if by_column:
        _check_split_column(recordings, excerpts)
    for kept in earlier:
        if all(splitter.is_sound(recordings, split, by_column=by_column) for split in kept):
            return kept
    if folds:
        fixed = splitter.hold_out(recordings, validation, "val") if shared_validation else []
        tests = splitter.folds(_without(recordings, fixed), folds, reduced=bool(fixed))
    elif by_column:
        tests = [[recording for recording in recordings if recording.split == "test"]]
        fixed = [recording for recording in recordings if recording.split == "val"]
    else:
        tests = [splitter.hold_out(recordings, TEST_SHARE, "test")]
        if not tests[0]:
            log.warning(
                "Nothing can be held out for testing without dividing a subject, separating recordings that "
                "overlap, or losing a class from training. To get scores, mark rows as train and test in a "
                "split column."
            )

    splits = []
    for test in tests:
        rest = _without(recordings, test)
        val = fixed or splitter.hold_out(rest, validation, "val")
        train = _without(rest, val)
        if not train:
            raise KinesicError("No recording is left to train on. Mark some as train in the split column.")
        if unseen := set().union(*map(classes_in, test)).difference(*map(classes_in, train)):
            log.warning(
                "Tested but never trained on, and so always wrong: %s.", listing(map(repr, sorted(unseen)))
            )
        splits.append(Split(*(tuple(recording.id for recording in side) for side in (train, val, test))))
    return tuple(splits)


def apart_from(
    held_out: Collection[str], recordings: Sequence[Recording], excerpts: Mapping[str, Sequence[Excerpt]]
) -> set[str]:
    """Return the recordings that share no subject and no data with any that is held out, or marked to be.

    Where subjects are named, a row with none may be anyone's, and is left out.
    """
    named = any(each.subject for each in recordings)
    groups = _Splitter(excerpts, 0).groups(recordings)
    free = (group for group in groups if not any(r.id in held_out or r.split == "test" for r in group))
    return {each.id for group in free for each in group if each.subject or not named}


def _check_subjects(recordings: Sequence[Recording], *, folds: int | str | None, by_column: bool) -> None:
    """Refuse rows without a subject among rows that have one: each may be anyone's."""
    nameless = [each for each in recordings if not each.subject and not (by_column and each.split)]
    if nameless and folds == "subject":
        raise KinesicError(
            f"--folds subject needs a subject for: {listing(each.id for each in nameless)}. Fill in the "
            "manifest's subject column, or leave it empty and give a number of folds."
        )
    if any(each.subject for each in recordings):
        raise_faults(
            "Some rows have a subject and these have none, so one person could be both trained and tested "
            "on. Write the subject in every row, with a name of its own for each unknown person",
            [f"{each.where or each.id}: the subject is empty" for each in nameless],
        )


def _check_split_column(recordings: Sequence[Recording], excerpts: Mapping[str, Sequence[Excerpt]]) -> None:
    """Refuse a split column that leaks. An empty cell means train, unless the subject is held out."""
    held = {each.subject for each in recordings if each.subject and each.split in ("val", "test")}
    trained = {each.subject for each in recordings if each.split == "train"}
    if ids := [each.id for each in recordings if not each.split and each.subject in held - trained]:
        raise KinesicError(
            f"The split is empty for {listing(ids)}, but other rows of the same subject are held out. "
            "Write test or val to keep the subject apart, or train to learn from these all the same."
        )
    if both := sorted(filter(None, held & trained)):
        log.warning("The split column both trains on and holds out these subjects: %s.", listing(both))
    rows = {each.id: each for each in recordings}
    raise_faults(
        "The split column puts the same data on two sides, which is data leakage. Give each pair one "
        "split, or remove one of its rows",
        [
            f"{b.where or b.id}: {b.id} ({b.split or 'train'}) is a copy of, or overlaps, "
            f"{a.id} ({a.split or 'train'})"
            for a, b in ((rows[a], rows[b]) for a, b in overlapping({id: excerpts[id] for id in rows}))
            if (a.split or "train") != (b.split or "train")
        ],
    )


class _Splitter:
    """Holds groups of recordings out.

    The groups of one class are a stratum, whose order depends on their names and the seed alone. Adding
    a class therefore leaves the others' split as it was.
    """

    def __init__(self, excerpts: Mapping[str, Sequence[Excerpt]], seed: int) -> None:
        self._excerpts, self._seed, self._rng = excerpts, seed, np.random.default_rng(seed)

    def hold_out(self, recordings: Sequence[Recording], share: float, side: str) -> Group:
        """Take a share of each stratum, but never the last group that has some class."""
        groups = self.groups(recordings)
        strata = self._strata(groups)
        classes = {id(group): set().union(*map(classes_in, group)) for group in groups}
        left, taken = Counter(name for names in classes.values() for name in names), list[Group]()

        def take(candidates: Iterable[Group], count: int) -> None:
            wanted = min(len(taken) + count, len(groups) - 1)
            for group in candidates:
                if len(taken) < wanted and all(left[name] > 1 for name in classes[id(group)]):
                    left.subtract(classes[id(group)])
                    taken.append(group)

        for name, stratum in strata.items():
            # Rounding is random for each class, so that many small classes still give their share.
            due = share * len(stratum)
            take(stratum, round(due) if name == MIXED else math.floor(due + self._draw(side, name)))
        if share and not taken:
            take((group for stratum in strata.values() for group in stratum), 1)
        return _among(recordings, taken)

    def is_sound(self, recordings: Sequence[Recording], split: Split, *, by_column: bool) -> bool:
        """Tell whether a split has just these recordings, follows the split column, and divides no group."""
        sides = {id: side for side, ids in vars(split).items() for id in ids}
        if not split.test or sides.keys() != {each.id for each in recordings}:
            return False
        if by_column:
            fixed = {"test", *(each.split for each in recordings if each.split == "val")}
            if any(
                each.split != sides[each.id] and fixed & {each.split, sides[each.id]} for each in recordings
            ):
                return False
            recordings = [each for each in recordings if each.split not in fixed]
        return all(len({sides[each.id] for each in group}) == 1 for group in self.groups(recordings))

    def folds(self, recordings: Sequence[Recording], folds: int | str, *, reduced: bool) -> list[Group]:
        """Return each fold's test side. If validation has `reduced` the recordings, allow fewer folds."""
        groups = self.groups(recordings)
        count = folds if isinstance(folds, int) else len(groups)
        count = min(count, len(groups)) if reduced else count
        if not 2 <= count <= len(groups):
            noun = "subject" if recordings[0].subject else "recording"
            raise KinesicError(
                f"--folds {folds} needs at least {max(count, 2)} {noun}s, and there are {len(groups)}. Those "
                "that share a file's content count as one, and a sweep first sets its validation data aside."
            )
        if count == len(groups):
            return [_among(recordings, [group]) for group in groups]
        strata, dealt = self._strata(groups), defaultdict[int, list[Group]](list)
        for name, stratum in strata.items():
            first = 0 if name == MIXED else int(count * self._draw("fold", name))
            for place, group in enumerate(stratum, first):
                dealt[place % count].append(group)
        if len(dealt) < count:  # The classes are so small that they must take turns to fill every fold.
            groups = [group for stratum in strata.values() for group in stratum]
            return [_among(recordings, groups[fold::count]) for fold in range(count)]
        return [_among(recordings, dealt[fold]) for fold in range(count)]

    def groups(self, recordings: Sequence[Recording]) -> list[Group]:
        """Gather what must stay together: a subject's recordings, or else a file's; and any that overlap."""
        overlaps = list(overlapping({each.id: self._excerpts[each.id] for each in recordings}))
        if any(each.subject for each in recordings):
            return _components(recordings, [*overlaps, *_links(recordings, lambda each: each.subject)])
        files = _links(recordings, lambda each: next((part.source for part in self._excerpts[each.id]), None))
        groups = _components(recordings, [*overlaps, *files])
        return groups if len(groups) > 1 else _components(recordings, overlaps)

    def _strata(self, groups: Sequence[Group]) -> dict[str, list[Group]]:
        """Shuffle the groups, and sort them by their only class."""
        strata: dict[str, list[Group]] = defaultdict(list)
        for group in groups:
            label, *others = {each.label or MIXED for each in group}
            strata[MIXED if others else label].append(group)
        for name, stratum in strata.items():
            if name == MIXED:
                stratum.sort(key=lambda group: natural_key(_name(group)))
                stratum[:] = [stratum[index] for index in self._rng.permutation(len(stratum))]
            else:
                stratum.sort(key=lambda group: self._draw("group", _name(group)))
        return dict(sorted(strata.items()))

    def _draw(self, *names: str) -> float:
        """Return a number from 0 to below 1 that depends on the seed and the names alone."""
        return int.from_bytes(hashlib.sha256(ascii((self._seed, *names)).encode()).digest()[:6]) / 2**48


def _name(group: Group) -> str:
    return min(each.subject or each.id for each in group)


def _links(recordings: Sequence[Recording], key: Callable[[Recording], str | None]) -> list[tuple[str, str]]:
    """Pair each recording's id with the id of the first recording that has the same key."""
    firsts: dict[str, str] = {}
    return [(firsts.setdefault(own, each.id), each.id) for each in recordings if (own := key(each))]


def _components(recordings: Sequence[Recording], pairs: Iterable[tuple[str, str]]) -> list[Group]:
    """Return the connected components of a graph over ids, by union-find."""
    parents = {each.id: each.id for each in recordings}

    def root(id: str) -> str:
        while parents[id] != id:
            parents[id] = parents[parents[id]]
            id = parents[id]
        return id

    for first, second in pairs:
        parents[root(second)] = root(first)
    groups: dict[str, Group] = defaultdict(list)
    for each in recordings:
        groups[root(each.id)].append(each)
    return list(groups.values())


def _among(recordings: Sequence[Recording], groups: list[Group]) -> Group:
    ids = {recording.id for group in groups for recording in group}
    return [recording for recording in recordings if recording.id in ids]


def _without(recordings: Sequence[Recording], taken: Group) -> Group:
    ids = {recording.id for recording in taken}
    return [recording for recording in recordings if recording.id not in ids]

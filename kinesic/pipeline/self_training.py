"""Chooses the rows without labels that each fold may learn from, by self-training."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from kinesic.data.runs.records import Split
from kinesic.data.store import Store
from kinesic.data.types import BACKGROUND, UNLABELLED, Manifest
from kinesic.errors import counted, listing
from kinesic.train.examples import Example, examples_by_tier, unlabelled_examples
from kinesic.train.heads.pseudo_labels import LEAST_RATIO, labelled_seconds
from kinesic.train.heads.settings import TrainSettings
from kinesic.train.overlaps import excerpts_of
from kinesic.train.splits import apart_from

log = logging.getLogger(__name__)

# With more labelled gestures than this, or with more idle time, the gain does not repay the longer training.
FEW_GESTURES, MAX_IDLE_SHARE = 100, 0.5


def unlabelled_by_fold(
    manifest: Manifest,
    features: Path,
    stores: Mapping[str, Store],
    examples: Mapping[str, Example],
    splits: Mapping[int, Split],
    settings: TrainSettings,
) -> dict[int, list[Example]]:
    """Return each fold's unlabelled rows that share no person or file with its held-out ones, if enough."""
    ids, found = [each.id for each in manifest.recordings if not each.labelled], {}
    wanted = {
        number: split
        for number, split in splits.items()
        if ids and _is_wanted(settings, manifest, {id: examples[id] for id in split.train})
    }
    if wanted and (rows := unlabelled_examples(manifest, stores)):
        excerpts = excerpts_of(manifest.recordings, features)
        for number, split in wanted.items():
            free = apart_from({*split.val, *split.test}, manifest.recordings, excerpts)
            own = [each for id, each in rows.items() if id in free]
            learnt = [examples[id] for id in split.train]
            if own and labelled_seconds(own) >= LEAST_RATIO * labelled_seconds(learnt):
                found[number] = own
    if used := {each.id for own in found.values() for each in own}:
        log.info("Self-training on %s.", counted(len(used), "unlabelled recording"))
    if unused := [id for id in ids if id not in used]:
        log.warning("Left out, having no labels: %s.", listing(unused))
    return found


def _is_wanted(settings: TrainSettings, manifest: Manifest, learnt: dict[str, Example]) -> bool:
    """Decide `auto`. It leaves clips out, as a row without a label may then hold several signs, or none."""
    if settings.self_training != "auto":
        return settings.self_training
    tiers = examples_by_tier(learnt, manifest.tiers).values()
    return manifest.task == "segment" and all(_has_few_and_dense_gestures(each.values()) for each in tiers)


def _has_few_and_dense_gestures(examples: Collection[Example]) -> bool:
    segments = (segment for each in examples for segment in each.truth)
    durations = [each.end - each.start for each in segments if each.label not in (BACKGROUND, UNLABELLED)]
    is_dense = sum(durations) > (1 - MAX_IDLE_SHARE) * labelled_seconds(examples)
    return is_dense and len(durations) <= FEW_GESTURES

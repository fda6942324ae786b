"""Chooses the rows without labels that each fold may learn from, by self-training."""

import logging
from collections.abc import Mapping
from pathlib import Path

from kinesic.data.runs.records import Split
from kinesic.data.store import Store
from kinesic.data.types import Manifest
from kinesic.errors import counted, listing
from kinesic.train.examples import Example, unlabelled_examples
from kinesic.train.heads.pseudo_labels import LEAST_RATIO, labelled_seconds
from kinesic.train.heads.settings import TrainSettings
from kinesic.train.overlaps import excerpts_of
from kinesic.train.splits import apart_from

log = logging.getLogger(__name__)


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
    if ids and settings.self_training and (rows := unlabelled_examples(manifest, stores)):
        excerpts = excerpts_of(manifest.recordings, features)
        for number, split in splits.items():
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

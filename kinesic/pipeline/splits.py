"""Chooses a command's splits, and keeps those that its run or its encoders already have."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from kinesic.data.formats.annotations import undeclared_labels
from kinesic.data.runs.records import Split
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.store import stored_recipes
from kinesic.data.types import BACKGROUND, Manifest, Recording
from kinesic.errors import KinesicError, raise_faults, unknown
from kinesic.models.heads.registry import head_factory
from kinesic.pipeline.config import Config
from kinesic.schema import to_plain
from kinesic.train.overlaps import excerpts_of
from kinesic.train.splits import classes_in, make_splits


def plan_splits(
    manifest: Manifest, config: Config, features: Path | None = None, run_dir: RunDir | None = None
) -> tuple[Split, ...]:
    """Split a manifest's labelled recordings, after checking that the request can be trained at all."""
    head_factory(config.head.name)
    if manifest.task is None:
        fix = "Give it a label or annotations column"
        if manifest.path.is_dir():
            fix = "Make a manifest from its ELAN or BORIS files with `kinesic import`, or use `kinesic label`"
        raise KinesicError(f"{manifest.path} has no labels to learn. {fix}.")
    labelled = [recording for recording in manifest.recordings if recording.labelled]
    if config.classes:
        raise_faults("Some labels are not among `classes`", [*undeclared_labels(labelled, config.classes)])
    if manifest.task == "segment":
        known = {BACKGROUND, *(config.classes or ())}.union(*map(classes_in, labelled))
        for name in set(config.ignore) - known:
            raise unknown("class to ignore", name, sorted(known))
    return split_recordings(labelled, config, features, run_dir)


def split_recordings(
    recordings: Sequence[Recording],
    config: Config,
    features: Path | None = None,
    run_dir: RunDir | None = None,
) -> tuple[Split, ...]:
    """Split recordings as the configuration asks.

    Args:
        features: The folder of stores, whose fingerprints reveal copies when the sources are absent.
        run_dir: The folder that is trained into.
    """
    return make_splits(
        recordings,
        excerpts_of(recordings, features),
        folds=config.folds,
        validation=config.train.validation,
        seed=config.split_seed,
        shared_validation=config.train.shared_validation,
        earlier=_earlier_splits(config, features, run_dir),
    )


def _earlier_splits(
    config: Config, features: Path | None, run_dir: RunDir | None
) -> Iterator[tuple[Split, ...]]:
    """Yield the splits of the run that is there, and of its fine-tuned encoders, if they have these settings.

    Keeping them saves a finished model, and means that no encoder is tested on its own training subjects.
    """

    def key(plain: Mapping[str, Any]) -> tuple[object, ...]:
        folds, train = plain.get("folds"), plain.get("train", {})
        shares_validation = bool(folds and train.get("shared_validation"))
        return folds, plain.get("split_seed"), train.get("validation"), shares_validation

    recipes = [*config.modalities.values(), *(stored_recipes(features) if features else ())]
    for folder in filter(None, [run_dir, *(RunDir(each.encoder) for each in recipes if each.encoder)]):
        with contextlib.suppress(KinesicError):  # A damaged run is refused, or replaced, when it is opened.
            if (earlier := folder.started()) and key(earlier.config) == key(to_plain(config)):
                yield earlier.splits

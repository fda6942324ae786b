"""Opens a run folder for training: fresh, or to resume, but never over another run's results."""

import contextlib
import dataclasses
import hashlib
import json
import logging
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors
import yaml

from kinesic.data.files import write_text
from kinesic.data.outputs import Outputs
from kinesic.data.runs.records import (
    RUN_FILE,
    Run,
    is_run,
    started_run,
    unfinished_folds,
    write_record,
)
from kinesic.errors import KinesicError, listing
from kinesic.train.leftovers import delete_run, in_the_way, move_run_aside

log = logging.getLogger(__name__)

CONFIG_FILE = "config.yaml"
# Settings that do not change the model. Recipes are compared as the stores have them.
INCIDENTAL = ("device", "ignore", "extract.", "modalities.", "train.cache_mb", "train.trusted_channels")
# Defaults that have changed, as (key, was, is). A run that has the old one is no run with other settings.
FORMER_DEFAULTS = (("head.centre", 0.8, "auto"),)


def data_digest(facts: Iterable[object]) -> str:
    """Digest the labels and sources that a run is trained on."""
    digest = hashlib.sha256()
    for fact in facts:
        digest.update(repr(fact).encode())
    return digest.hexdigest()[:32]


def check_free(folder: Path) -> None:
    """Refuse a place where training would replace what it did not make, even with --overwrite."""
    if folder.exists() and not folder.is_dir():
        raise KinesicError(f"{folder} is a file. Name a folder with -o.")
    if not is_run(folder) and (taken := [path.name for path in in_the_way(folder)]):
        raise KinesicError(
            f"{folder} is not a run, and training would replace its {listing(taken)}. Choose another folder."
        )


def check_settings(folder: Path, config: Mapping[str, Any]) -> None:
    """Refuse a folder that holds a run with other settings, or files that are no run's."""
    check_free(folder)
    if earlier := started_run(folder):
        before, now = dict(_flat(earlier.config)), dict(_flat(config))
        for key, old, new in FORMER_DEFAULTS if _is_older(earlier, config) else ():
            before[key] = new if (before.get(key), now.get(key)) == (old, new) else before.get(key)
        keys = [
            key for key in now if not key.startswith(INCIDENTAL) and before.get(key, now[key]) != now[key]
        ]
        if keys:
            changes = "; ".join(f"{key} {json.dumps(before[key])} → {json.dumps(now[key])}" for key in keys)
            raise KinesicError(
                f"{folder} holds a run with other settings: {changes}. "
                "Choose another folder, or replace the run with --overwrite."
            )


@contextlib.contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Keep other trainings out of a run. The lock dies with its process; without locks, work goes on."""
    check_free(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("a") as lock:
        try:
            _lock(lock.fileno())
        except (BlockingIOError, PermissionError):
            raise KinesicError(
                f"Another training is writing to {folder}. Wait for it, stop it, or choose another folder."
            ) from None
        except OSError:
            log.debug("%s cannot be locked.", folder)
        yield


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def open_run(folder: Path, run: Run, *, overwrite: bool) -> None:
    """Make `folder` ready for `run`, keeping what a stopped call with the same data has finished.

    If the data have changed, the earlier model is moved aside into `earlier-N`.
    """
    check_free(folder)
    if in_the_way(folder) and overwrite and not _resumable(folder, run):
        _spare_encoders(folder, run)
        delete_run(folder)
    elif before := started_run(folder):
        check_settings(folder, run.config)
        # Another release's networks can be kept, but not trained further.
        foreign = _is_older(before, run.config)
        if not _same_data(folder, run) or (foreign and unfinished_folds(folder, run)):
            _spare_encoders(folder, run)
            aside = move_run_aside(folder)
            log.info(
                "The labels, features or split have changed, so the earlier model is moved to %s.", aside
            )
        elif foreign:
            run = dataclasses.replace(before, config=before.config | {"ignore": run.config["ignore"]})
    write_record(folder / RUN_FILE, run)
    outputs = Outputs("train")
    if not (path := folder / CONFIG_FILE).exists() or outputs.is_own(path):
        with outputs.writing():
            write_text(path, yaml.safe_dump(run.config, sort_keys=False, allow_unicode=True))


def _is_older(run: Run, config: Mapping[str, Any]) -> bool:
    """Tell whether a run's heads were trained by a release that had other settings."""
    return run.kind == "head" and run.config["train"].keys() != config["train"].keys()


def _resumable(folder: Path, run: Run) -> bool:
    """Tell whether `folder` holds this very run, stopped but sound, so that --overwrite need not restart."""
    if not unfinished_folds(folder, run):
        return False
    try:
        check_settings(folder, run.config)
        for path in folder.glob("fold-*/[!.]*.safetensors"):
            safetensors.safe_open(path, "np")
        before = started_run(folder)
        return bool(before and not _is_older(before, run.config) and _same_data(folder, run))
    except (KinesicError, safetensors.SafetensorError):
        return False


def _spare_encoders(folder: Path, run: Run) -> None:
    """Refuse to clear away the encoder that a head's features come from, or that is being fine-tuned."""
    for name, recipe in run.recipes.items():
        source, home = Path(recipe.encoder or ""), folder.resolve()
        if source.is_absolute() and (
            source == home or any(source.is_relative_to(path) for path in in_the_way(home))
        ):
            raise KinesicError(
                f"{folder} holds the encoder of {name}, which a new run there would lose. "
                "Choose another folder."
            )


def _same_data(folder: Path, now: Run) -> bool:
    before = started_run(folder)
    assert before
    if (before.data, before.splits, list(before.recipes)) != (now.data, now.splits, list(now.recipes)):
        return False
    return not any(before.recipes[name].differences(recipe) for name, recipe in now.recipes.items())


def _flat(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(prefix + key, value)]

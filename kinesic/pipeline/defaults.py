"""The default modalities, and the former defaults that older folders keep.

To change a default, raise `REVISION`, and enter the old value in `FORMER_DEFAULTS` under the old revision.
Then freeze the new revision beside the others, in `tests/format_1`.
"""

import contextlib
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kinesic.data.recipe import Recipe
from kinesic.data.runs.run_dir import RunDir
from kinesic.errors import KinesicError

log = logging.getLogger(__name__)

REVISION = 3
# Each revision's defaults that differ from the next revision's. Revision 1 is kinesic 1.0.
FORMER_DEFAULTS: dict[int, dict[str, Any]] = {
    1: {
        "head.centre": 0.8,
        "train.splice": 0.0,
        "train.excerpts": 0.0,
        "modalities.picture.size": None,
        "modalities.picture.precision": "auto",
        "modalities.flow.size": None,
    },
    2: {
        "train.keypoints": False,
        "train.open_set": False,
        "train.refit": 0.0,
        "modalities.picture.follow": "none",
        "modalities.flow.follow": "none",
        "modalities.landmarks": None,
    },
}

DEFAULT_MODALITIES: dict[str, dict[str, Any]] = {
    "picture": {"encoder": "resnet50.tv_in1k", "stage": 3, "pooling": "change"},
    "flow": {"view": "flow", "fps": 10, "pooling": "directions", "grid": 6},
    "landmarks": {"view": "landmarks", "fps": 10, "follow": "auto"},
}

# These make the default modalities quick on a laptop, by cropping small pictures around the subject. An
# encoder that the user chooses keeps its own size, and sees the whole frame.
FAST_SETTINGS: dict[str, dict[str, Any]] = {
    "picture": {"size": 128, "precision": "fastest", "follow": "auto"},
    "flow": {"size": 64, "follow": "auto"},
}


def revision_of(folder: Path) -> int:
    """Return the revision of the defaults that a run or a sweep was made with. A new one gets today's."""
    revisions = [REVISION]
    inner = itertools.chain(folder.glob("tuned/*/head"), folder.glob("runs/*"))
    for run_dir in map(RunDir, [folder] if RunDir(folder).exists else inner):
        with contextlib.suppress(KinesicError):  # A damaged run is refused when it is opened.
            revisions += [run.revision] if (run := run_dir.started()) else []
    if (revision := min(revisions)) < REVISION:
        log.info("%s keeps the defaults that it was made with. Today's are `defaults: %d`.", folder, REVISION)
    return revision


def former_defaults(revision: int) -> dict[str, Any]:
    """Return, by dotted key, the defaults of a revision that are not today's."""
    return {key: old for n in reversed(range(revision, REVISION)) for key, old in FORMER_DEFAULTS[n].items()}


def default_recipe(name: str, recipe: Recipe, revision: int, stored: Sequence[Recipe]) -> dict[str, Any]:
    """Return the keys of a default modality that depend on its folder, given the recipes stored there.

    A key whose default has ever changed keeps its stored value. Extraction itself keeps the precision.
    """
    prefix = f"modalities.{name}."
    former, changed = (
        {key.removeprefix(prefix): old for key, old in former_defaults(n).items() if key.startswith(prefix)}
        for n in (revision, 1)
    )
    like = [
        each
        for each in stored
        if each.encoder == recipe.encoder and (each.encoder or each.view == recipe.view)
    ]
    like.sort(key=lambda each: (each.stage, each.pooling) != (recipe.stage, recipe.pooling))
    held = {key: getattr(each, key) for each in like[:1] for key in changed if key != "precision"}
    if held.get("follow", "none") != "none":
        held["follow"] = "auto"  # It is then decided for each column, from that column's stores.
    return FAST_SETTINGS.get(name, {}) | former | held

"""Clears the old model out of a run folder before a new training, and leaves the user's files."""

import contextlib
import filecmp
import itertools
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from kinesic.data.outputs import LEDGER, Outputs, back_up
from kinesic.data.runs.records import CONFIG_FILE, ENCODER_CARD, ENCODER_WEIGHTS, RUN_FILE

SHEETS = ("masks.png", "activations.png")
# The files of a fold that nobody edits, and which can be deleted without a check.
_RECORDS = re.compile(
    r"(model|encoder|checkpoint|(checkpoint-)?member-\d+(\.\d)?)\.safetensors|(result|encoder)\.json|\..+\.draft\.\w+"
)
# What a person may edit, by the command that writes it.
EDITABLE = {
    "train": (CONFIG_FILE,),
    "finetune": SHEETS,
    "evaluate": ("predictions.csv", "metrics.json", "report.html"),
    "explain": ("explain.html",),
    "export": ("model.onnx", "model.onnx.json"),
}
# The same for files that are made to be corrected. Once they are, they stay where they are.
CORRECTABLE = {"evaluate": ("review/*.eaf",), "export": ("predictions*.eaf", "predictions.boris")}


def in_the_way(folder: Path) -> list[Path]:
    """Return the files and folders in `folder` whose names a run would use."""
    names = (*itertools.chain(*EDITABLE.values()), "encoders", ENCODER_WEIGHTS, ENCODER_CARD, RUN_FILE)
    return [*_folds(folder), *_tiers(folder), *(folder / name for name in names if (folder / name).exists())]


def delete_run(folder: Path) -> None:
    """Delete what kinesic wrote. `run.json` goes last, so that a stopped call still finds a run."""
    for tier in _tiers(folder):
        delete_run(tier)
        _remove_if_empty(tier)
    for writer, names in EDITABLE.items():
        Outputs(writer).clear(folder / name for name in names)
    for path in _uncorrected(folder):
        path.unlink()
    for path in (folder / name for name in (ENCODER_CARD, ENCODER_WEIGHTS) if (folder / name).is_file()):
        twin = folder / "fold-0" / path.name  # `finetune` publishes its first fold's.
        if twin.is_file() and filecmp.cmp(path, twin, shallow=False):
            path.unlink()
        else:
            back_up(path)
    for fold in _folds(folder):
        _delete_fold(fold)
    for copy in folder.glob("encoders/*/"):
        if re.fullmatch("[0-9a-f]{16}", copy.name):
            shutil.rmtree(copy)
    with contextlib.suppress(OSError):  # It is absent, or holds the user's files.
        (folder / "encoders").rmdir()
    (folder / RUN_FILE).unlink(missing_ok=True)


def move_run_aside(folder: Path) -> Path:
    """Move a run into a new `earlier-N` within its folder, and return that."""
    aside = next(path for n in itertools.count(1) if not (path := folder / f"earlier-{n}").exists())
    aside.mkdir()
    for path in list(_uncorrected(folder)):
        path.unlink()  # Their links to the videos would not hold there.
    if (folder / LEDGER).exists():
        shutil.copyfile(folder / LEDGER, aside / LEDGER)
    for path in in_the_way(folder):
        path.rename(aside / path.name)
    return aside


def _delete_fold(fold: Path) -> None:
    Outputs("finetune").clear(fold / name for name in SHEETS)
    for path in sorted(fold.iterdir(), key=lambda path: path.suffix != ".json"):  # These mark it finished.
        if _RECORDS.fullmatch(path.name) and path.is_file():
            path.unlink()
    _remove_if_empty(fold)


def _remove_if_empty(folder: Path) -> None:
    if {path.name for path in folder.iterdir()} <= {LEDGER}:
        shutil.rmtree(folder)


def _folds(folder: Path) -> list[Path]:
    return [path for path in folder.glob("fold-*/") if re.fullmatch(r"fold-(\d+|final)", path.name)]


def _tiers(folder: Path) -> list[Path]:
    return [path.parent for path in folder.glob(f"tier-*/{RUN_FILE}")]


def _uncorrected(folder: Path) -> Iterator[Path]:
    for writer, patterns in CORRECTABLE.items():
        yield from filter(Outputs(writer).is_own, (path for each in patterns for path in folder.glob(each)))

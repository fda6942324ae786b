"""The run folder. A training starts or resumes in it, but never writes over another run's results.

RUN/config.yaml                the resolved configuration
RUN/run.json                   a `Run`
RUN/fold-N/model.safetensors   weights, normalisation and decoding statistics
RUN/fold-N/result.json         a `FoldResult`, written last: the fold is finished once it is there
RUN/fold-final/model.safetensors   the model that has also learnt from the held-out recordings, if any
RUN/tier-NAME/                 with several tiers, a run for each, in place of the folds
RUN/encoders/<weights hash>/   a copy of each encoder that was a local file
"""

import contextlib
import dataclasses
import json
import logging
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors
import yaml

from kinesic.data.files import atomic_write, write_text
from kinesic.data.kinds import refuse_other_kind
from kinesic.data.locks import locked
from kinesic.data.names import safe_name
from kinesic.data.outputs import Outputs
from kinesic.data.recipe import Recipe
from kinesic.data.runs.clearing import delete_run, in_the_way, move_run_aside
from kinesic.data.runs.records import (
    CONFIG_FILE,
    ENCODER_CARD,
    ENCODER_WEIGHTS,
    FINAL,
    FINAL_FOLDER,
    MODEL_FILE,
    RESULT_FILE,
    RUN_FILE,
    VIDEO_CONFIGS,
    VIDEO_WEIGHTS,
    FoldResult,
    Run,
    read_record,
    write_record,
)
from kinesic.errors import KinesicError, listing
from kinesic.schema import flattened

log = logging.getLogger(__name__)

# The prefixes of settings that do not change the model. Recipes are compared as the stores have them.
INCIDENTAL = ("defaults", "device", "ignore", "extract", "modalities", "train.cache_mb", "train.trusted")


class RunDir:
    """The folder at `path`, which need not exist yet."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def __str__(self) -> str:
        return str(self.path)

    @property
    def exists(self) -> bool:
        """Whether a training has been started here."""
        return (self.path / RUN_FILE).is_file()

    def fold(self, number: int) -> Path:
        """Return the folder of one fold, counted from 0, or of the `FINAL` model."""
        return self.path / (FINAL_FOLDER if number == FINAL else f"fold-{number}")

    def tiers(self, run: Run) -> dict[str, "RunDir"]:
        """Return the folder that holds each tier's folds. For one tier, or none, it is this one."""
        if len(run.tiers) < 2:
            return dict.fromkeys(run.tiers or [""], self)
        return {tier: RunDir(self.path / f"tier-{safe_name(tier)}") for tier in run.tiers}

    def started(self) -> Run | None:
        """Read the run, finished or not, if there is one."""
        return read_record(self.path / RUN_FILE, Run) if self.exists else None

    def read(self) -> Run:
        """Read a run whose training has finished."""
        if not (run := self.started()):
            refuse_other_kind(self.path, "a run")
            cause = "it is a file" if self.path.is_file() else "it has no run.json"
            cause = cause if self.path.exists() else "there is no such folder"
            raise KinesicError(f"{self} is not a run: {cause}. Give a folder that `kinesic run` made.")
        if self.unfinished_folds(run):
            raise KinesicError(
                f"{self} is not usable yet: its training did not finish. "
                "Repeat the command that started it, and it will resume."
            )
        return run

    def unfinished_folds(self, run: Run) -> list[int]:
        last_files = dict.fromkeys(range(len(run.splits)), RESULT_FILE)
        if run.refit:
            last_files[FINAL] = MODEL_FILE
        homes = self.tiers(run).values()
        return [n for n, name in last_files.items() if not all((h.fold(n) / name).is_file() for h in homes)]

    def results(self) -> list[FoldResult]:
        """Read the result of every fold. If the run has tiers, its segments carry them."""
        run = self.read()

        def read(home: RunDir, number: int) -> FoldResult:
            result = read_record(home.fold(number) / RESULT_FILE, FoldResult)
            return result if home is self else result.moved(home.path, self.path)

        folds = ({t: read(home, n) for t, home in self.tiers(run).items()} for n in range(len(run.splits)))
        return [FoldResult.of_tiers(each) if run.tiers else each[""] for each in folds]

    def write_result(self, number: int, result: FoldResult) -> None:
        """Finish a fold."""
        write_record(self.fold(number) / RESULT_FILE, result)

    def keep_encoders(self, recipes: Iterable[Recipe]) -> None:
        """Copy in the encoders that are local files, so that the run can be moved."""
        for recipe in recipes:
            source, copy = Path(recipe.encoder or ""), self._encoder_copy(recipe)
            if not (source.is_absolute() and source.exists()):
                continue
            names = (ENCODER_WEIGHTS, ENCODER_CARD, *VIDEO_WEIGHTS, *VIDEO_CONFIGS)
            for name in names if source.is_dir() else ("",):
                if (source / name).exists() and not (copy / name).exists():
                    with atomic_write(copy / name) as temp:
                        shutil.copyfile(source / name, temp)

    def with_own_encoder(self, recipe: Recipe) -> Recipe:
        """Point a recipe to the run's copy of its encoder, if there is one."""
        copy = self._encoder_copy(recipe)
        return dataclasses.replace(recipe, encoder=str(copy)) if recipe.encoder and copy.exists() else recipe

    def _encoder_copy(self, recipe: Recipe) -> Path:
        folder = self.path.resolve() / "encoders" / (recipe.weights or "")[:16]
        return folder / Path(recipe.encoder or "").name

    def check_free(self) -> None:
        """Refuse a place where training would replace what it did not make, even with --overwrite."""
        if self.path.exists() and not self.path.is_dir():
            raise KinesicError(f"{self} is a file. Name a folder with -o.")
        if not self.exists and (taken := listing(path.name for path in in_the_way(self.path))):
            raise KinesicError(
                f"{self} is not a run, and training would replace its {taken}. Choose another folder."
            )

    def check_settings(self, config: Mapping[str, Any]) -> None:
        """Refuse a folder that holds a run with other settings, or other files under a run's names."""
        self.check_free()
        if (earlier := self.started()) and (changes := _changes(earlier, config)):
            raise KinesicError(
                f"{self} holds a run with other settings: {changes}. "
                "Choose another folder, or replace the run with --overwrite."
            )

    def holds_settings(self, config: Mapping[str, Any]) -> bool:
        """Tell whether a readable run with these settings has been started here."""
        with contextlib.suppress(KinesicError):
            return (earlier := self.started()) is not None and not _changes(earlier, config)
        return False

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Keep other trainings out."""
        self.check_free()
        self.path.mkdir(parents=True, exist_ok=True)
        fix = "Wait for it, stop it, or choose another folder."
        with locked(self.path / ".lock", f"Another training is writing to {self}. {fix}"):
            yield

    def start(self, run: Run, *, overwrite: bool) -> None:
        """Make the folder ready for `run`, keeping what a stopped call with the same data has finished.

        If the data have changed, the earlier model is moved aside into `earlier-N`.
        """
        self.check_free()
        if overwrite and self.exists and not self._can_resume(run):
            self._refuse_losing_encoders(run)
            delete_run(self.path)
        elif earlier := self.started():
            self.check_settings(run.config)
            same_data, first_release = earlier.has_data_of(run), earlier.has_first_release_heads
            if not same_data or (first_release and self.unfinished_folds(run)):
                self._refuse_losing_encoders(run)
                changed = "the labels, features or split have changed"
                cause = "kinesic 1.0 left it unfinished" if same_data else changed
                log.info("The earlier model is moved to %s, since %s.", move_run_aside(self.path), cause)
            elif first_release:
                run = dataclasses.replace(earlier, config=earlier.config | {"ignore": run.config["ignore"]})
        write_record(self.path / RUN_FILE, run)
        outputs, config = Outputs("train"), self.path / CONFIG_FILE
        if not config.exists() or outputs.is_own(config):
            with outputs.writing():
                write_text(config, yaml.safe_dump(run.config, sort_keys=False, allow_unicode=True))

    def _can_resume(self, run: Run) -> bool:
        """Tell whether this same run is here, unfinished and undamaged, so that --overwrite can resume it."""
        earlier = self.unfinished_folds(run) and self.holds_settings(run.config) and self.started()
        if not earlier or earlier.has_first_release_heads or not earlier.has_data_of(run):
            return False
        try:
            for path in self.path.glob("fold-*/[!.]*.safetensors"):
                safetensors.safe_open(path, "np")
        except safetensors.SafetensorError:
            return False
        return True

    def _refuse_losing_encoders(self, run: Run) -> None:
        """Refuse to clear away the encoder that a head's features come from, or that is being fine-tuned."""
        home = self.path.resolve()
        for name, recipe in run.recipes.items():
            source = Path(recipe.encoder or "")
            if source == home or any(map(source.is_relative_to, in_the_way(home))):
                loss = f"{self} holds the encoder of {name}, which a new run there would lose."
                raise KinesicError(f"{loss} Choose another folder.")


def _changes(earlier: Run, config: Mapping[str, Any]) -> str:
    """List the settings that differ. One that was added since the earlier run does not."""
    before, now = flattened(earlier.config), flattened(config)
    keys = (
        key for key in now if key in before and before[key] != now[key] and not key.startswith(INCIDENTAL)
    )
    return "; ".join(f"{key} {json.dumps(before[key])} → {json.dumps(now[key])}" for key in keys)

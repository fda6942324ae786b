"""A sweep's folder. Its runs and stores are found by the settings that they hold, and not by their names."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kinesic.data.names import safe_name
from kinesic.data.recipe import Recipe
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.store import Store
from kinesic.errors import KinesicError
from kinesic.extract.weights import full_name
from kinesic.pipeline.config import Config, resolve
from kinesic.pipeline.sweep.variants import settings_digest
from kinesic.schema import digest_of


class SweepDir:
    """Gives each variant a run and a features folder, and reuses any that has the same settings."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._runs: dict[str, RunDir] = {}
        self._first_release_runs: dict[str, RunDir] = {}
        self._stores: dict[tuple[str, str], Path] = {}
        for run_dir in map(RunDir, sorted(path.glob("runs/*/"))):
            with contextlib.suppress(KinesicError):  # A damaged run or store is refused if it is used.
                if run := run_dir.started():
                    digest = settings_digest(resolve({"config": [{"defaults": run.revision}, run.config]}))
                    if not run.has_first_release_heads:
                        self._runs[digest] = run_dir
                    elif not run_dir.unfinished_folds(run):
                        self._first_release_runs[digest] = run_dir
        for file in sorted(path.glob("features-*/[!.]*.h5")):
            with contextlib.suppress(KinesicError), Store(file) as store:
                self._stores[file.stem, _request(store.recipe)] = file

    def run_dirs(self, variants: Sequence[tuple[str, Config]]) -> list[RunDir]:
        """Return each variant's run. Those of 1.0 were trained otherwise, so all or none are reused."""
        digests = [settings_digest(config) for _, config in variants]
        held = self._first_release_runs if self._first_release_runs.keys() >= set(digests) else self._runs
        names = (
            f"{name[:60]}-{digest[:8]}".lower() for (name, _), digest in zip(variants, digests, strict=True)
        )
        fresh = (RunDir(self.path / "runs" / safe_name(name)) for name in names)
        return [held.get(digest, run_dir) for digest, run_dir in zip(digests, fresh, strict=True)]

    def features(self, recipes: dict[str, Recipe], config: Config) -> Path:
        """Return a variant's features folder, and link into it the stores that others have already made."""
        home = self.path / f"features-{digest_of(config.modalities, 8)}"
        home.mkdir(parents=True, exist_ok=True)
        for name, recipe in recipes.items():
            # A published store never changes, so two folders can share the file.
            with contextlib.suppress(OSError):
                file = home / f"{name}.h5"
                file.hardlink_to(self._stores.setdefault((name, _request(recipe)), file))
        return home


def _request(recipe: Recipe) -> str:
    """Digest a recipe as it was asked for, without what extraction fills in."""
    encoder = recipe.encoder and full_name(recipe.encoder)
    filled: Any = dict.fromkeys(["weights", "trained_on", "calibration", "channels", "keypoints"])
    return digest_of(replace(recipe, encoder=encoder, **filled))

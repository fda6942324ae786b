"""Small runs, trained once on the sample."""

import shutil
from pathlib import Path

import pytest

import kinesic

ROOT = Path(__file__).parents[3]
GRIDS = {
    "modalities": {
        "picture": {"view": "grey", "size": 32, "pooling": "grid", "grid": 4},
        "flow": {"view": "flow", "fps": 10, "size": 32, "pooling": "grid", "grid": 3},
    },
    "extract": {"decoders": 1},
    "head": {"channels": 16, "ufm_layers": 2, "mfm_layers": 3, "stages": 2, "layers": 3, "hidden": 16},
    "train": {"members": 1, "epochs": 8, "refit": 0.1, "learning_rate": 0.01},
}


@pytest.fixture(scope="module", autouse=True)
def one_core():
    """These models are too small to gain from more, and torch's threads spin on a busy machine."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOKY_MAX_CPU_COUNT", "1")
        yield


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A copy of three of the sample's subjects, with their features."""
    folder = tmp_path_factory.mktemp("data")
    shutil.copytree(ROOT / "sample", folder / "sample")
    lines = (ROOT / "data_manifest.csv").read_text().splitlines()[:7]
    (folder / "all.csv").write_text("\n".join(lines))
    kinesic.extract(folder / "all.csv", folder / "features", config=GRIDS)
    return folder


@pytest.fixture(scope="session")
def trained(data):
    """Returns a named run, which is trained with the given options on first request."""

    def train(name, *presets, **options):
        if not (data / name).exists():
            kinesic.train(
                data / "all.csv", data / "features", data / name, config=[GRIDS, *presets], **options
            )
        return data / name

    return train


@pytest.fixture
def run(trained):
    return trained("run")

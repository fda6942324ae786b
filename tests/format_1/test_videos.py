"""tests/format_1/videos.tar.xz was written by the first release, in a folder that is no longer there.

Its backbones have random weights. Each `<run>-predicted.csv` is what that release's `predict` gave.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest

import kinesic
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.store import store_paths
from tests.signals import read_csv

SMALL = {
    "head.channels": 4,
    "head.ufm_layers": 1,
    "head.mfm_layers": 1,
    "train.members": 1,
    "train.epochs": 5,
}
BACKBONE = "test_efficientnet.safetensors"
TORCH = {"extract.runtime": "torch", "device": "cpu"}
# The commands that wrote the folders of these names.
COMMANDS = {
    "run": lambda: kinesic.run("clips.csv", "run", set=SMALL),
    "frames": lambda: kinesic.finetune(
        "clips.csv", "frames", model=BACKBONE, epochs=2, set={"finetune.size": 32, "finetune.frozen": 5}
    ),
    "hands": lambda: kinesic.finetune(
        "pairs/pairs.csv",
        "hands",
        model="pix2pix",
        epochs=2,
        set={"finetune.size": 32, "finetune.filters": 2},
    ),
    "folds": lambda: kinesic.run(
        "clips.csv",
        "folds",
        folds=2,
        encoder=BACKBONE,
        set=SMALL
        | {
            "finetune.model": BACKBONE,
            "finetune.epochs": 2,
            "finetune.frozen": 5,
            "modalities.picture.size": 32,
        },
    ),
    "sweep": lambda: kinesic.sweep(
        "clips.csv",
        "sweep",
        vary={"head": ["tmmf", "mstcn"]},
        modalities="video_flow",
        set=SMALL | {"head.stages": 1, "head.layers": 1},
    ),
}


@pytest.fixture(autouse=True)
def saved(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("videos.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def models_and_stores(folder):
    """Return the identity of each such file on disk, which changes if it is written again."""
    paths = [path for pattern in ("fold-*/*.safetensors", "*.h5") for path in Path(folder).rglob(pattern)]
    return {(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths}


def test_the_video_stores_open_whole():
    for path in store_paths(Path("run/features")).values():
        with kinesic.open_store(path) as store:
            assert [len(store[id]) for id in store.ids] == [4] * 12
            assert all(map(store.intact, store.ids))


@pytest.mark.parametrize("run", ["run", "frames", "mktb", "folds"])
def test_a_run_predicts_what_it_did(run):
    then, now = read_csv(Path(f"{run}-predicted.csv")), kinesic.load(run).predict("clips.csv").probabilities
    assert list(now) == [row["id"] for row in then]
    for row in then:  # The margin is for processors that encode in bf16.
        assert now[row["id"]][row["label"]] == pytest.approx(float(row["confidence"]), abs=0.02)


@pytest.mark.parametrize("encoder", ["frames", "mktb", "hands"])
def test_a_fine_tuned_encoder_gives_the_features_that_it_did(encoder):
    kinesic.extract("clips.csv", "new", encoder=encoder, precision="fp32", set=TORCH)
    with (
        kinesic.open_store("new/video.h5") as now,
        kinesic.open_store(f"features-{encoder}/video.h5") as then,
    ):
        assert now.recipe.trained_on == then.recipe.trained_on
        for id in then.ids:
            np.testing.assert_allclose(now[id], then[id], rtol=0.01, atol=0.01)


@pytest.mark.parametrize("folder", COMMANDS)
def test_the_same_command_extracts_and_trains_nothing_again(folder):
    before = models_and_stores(folder)
    COMMANDS[folder]()
    assert models_and_stores(folder) == before
    assert not list(Path(folder).rglob("earlier-*"))


def test_a_folder_keeps_its_defaults_until_it_is_overwritten():
    def held():
        config = RunDir("run").read().config
        return config["head"]["centre"], config["modalities"]["picture"]["size"]

    Path("clips.csv").write_text(Path("clips.csv").read_text().replace("left", "west"))
    for _ in range(2):  # The first call trains again, and the second finds nothing to do.
        assert COMMANDS["run"]().training.classes == ("right", "west")
        assert held() == (0.8, None)
        assert [path.name for path in Path("run").glob("earlier-*")] == ["earlier-1"]
    with pytest.raises(kinesic.KinesicError, match=r'head\.centre 0\.8 → "auto"'):
        kinesic.run("clips.csv", "run", set=SMALL | {"defaults": 2})
    assert kinesic.run("clips.csv", "run", set=SMALL, overwrite=True).extraction.extracted == 0
    assert held() == ("auto", None)


def test_a_pixel_run_is_refused_where_a_head_is_needed():
    for call in (
        lambda: kinesic.export("frames"),
        lambda: kinesic.live("mktb", "clips/0.mp4"),
        lambda: kinesic.load("hands"),
    ):
        with pytest.raises(kinesic.KinesicError, match="has no head to apply"):
            call()


def test_a_sweep_never_ranks_the_first_releases_runs_against_new_ones():
    settings = SMALL | {"head.stages": 1, "head.layers": 1}
    result = kinesic.sweep(
        "clips.csv", "sweep", vary={"head": ["tmmf", "lstm"]}, modalities="video_flow", set=settings
    )
    runs = [RunDir(row.runs[0]).read() for row in result.variants]
    assert [(run.has_first_release_heads, run.config["train"]["excerpts"]) for run in runs] == [
        (False, 0)
    ] * 2
    assert len({path.stat().st_ino for path in Path("sweep").glob("features-*/*.h5")}) == 1


def test_the_encoders_of_a_replaced_run_do_not_decide_its_defaults():
    for overwrite in (True, False):
        kinesic.run("clips.csv", "folds", modalities="video_flow", set=SMALL, overwrite=overwrite)
        assert RunDir("folds").read().config["head"]["centre"] == "auto"

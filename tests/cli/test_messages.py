"""A wrong kind of file, a name that is nearly right, or settings without end: each is told as what it is."""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from kinesic.cli.main import cli
from kinesic.data.manifest.reader import read_manifest
from kinesic.errors import KinesicError
from kinesic.extract.weights import locate

FILES = {
    "m.csv": "hand\nc0_hand.npy\n",
    "imu.csv": "time,x\n0,1\n0.1,2\n",
    "labels.csv": "start,end,label\n0,1,wave\n",
    "a.mp4": "\0",
    "a.eaf": "<ANNOTATION_DOCUMENT/>",
    "take.c3d": "\2P\0",
    "deep.yaml": "a: " + "[" * 600 + "]" * 600,
    "loop.yaml": "train: &a\n  b: *a\n",
    "dots.yaml": "? " + "a." * 2000 + "a\n: 1",
    "deep/run.json": "[" * 100_000,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = shutil.copytree(
        Path(__file__).parents[1] / "format_1", tmp_path_factory.mktemp("kinds") / "here"
    )
    for name, text in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    (folder / "features").mkdir()
    shutil.copy(folder / "hand.h5", folder / "features")
    return folder


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("predict run hand.h5", "hand.h5 is a store of features, but a manifest or a recording is needed"),
        ("predict run features", "as --features"),
        ("predict run imu.csv", "It looks like a signal"),
        ("predict a.mp4 run", "a.mp4 is a video, but a run is needed"),
        ("predict nowhere m.csv", "there is no such folder"),
        ("predict deep m.csv", "run.json is damaged"),
        ("extract run -o out", "run is a run, but"),
        ("extract a.eaf -o out", "kinesic import elan"),
        ("extract labels.csv -o out", "It looks like labels"),
        ("extract take.c3d -o out", "Export it as CSV"),
        ("extract m.csv -o a.mp4", "a.mp4 is a file. Name a folder"),
        ("extract m.csv -o out -c a.mp4", "but a file of settings is needed"),
        ("extract m.csv -o out --set trian.epochs=1", "Did you mean 'train'?"),
        ("extract m.csv -o out -c deep.yaml", "nested too deeply"),
        ("extract m.csv -o out -c loop.yaml", "nested too deeply"),
        ("extract m.csv -o out -c dots.yaml", "nested too deeply"),
        pytest.param("extract m.csv -o out --set seed=" + "[" * 600, "nested too deeply", id="--set"),
        ("evaluate features", "features is a features folder, but a run is needed"),
        ("export features -o f.csv", "Features are written with -o FILE.parquet"),
        ("export run -o f.csv", "predictions.csv has its predictions"),
        ("export m.csv -o f.parquet", "m.csv is not a store"),
    ],
)
def test_the_real_cause_is_named(folder, monkeypatch, words, message):
    monkeypatch.chdir(folder)
    result = CliRunner().invoke(cli, words.split())
    assert (result.exit_code, message in result.output) == (2, True), result.output


@pytest.mark.parametrize(
    ("name", "part"), [("dinov2", "dinov2"), ("resnet5O", "resnet"), ("ConvNeXt-tiny", "convnext")]
)
def test_an_encoders_name_brings_only_those_like_it(name, part):
    with pytest.raises(KinesicError, match="Did you mean") as error:
        locate(name)
    offered = str(error.value).partition("Did you mean")[2].replace("? Also like it:", ",").split(",")
    assert len(offered) <= 8
    assert all(part in each for each in offered)


@pytest.mark.parametrize(
    "files",
    [
        {"m.csv": "video,label\na.mp4,wa\x01ve\n"},
        {"m.csv": "video,label,subject\na.mp4,wave,A\x1bnn\n"},
        {"m.csv": "video,annotations\na.mp4,a.csv\n", "a.csv": "start,end,label\n0,1,wa\x0bve\n"},
        {"m.csv": "video,annotations\na.mp4,a.csv\n", "a.csv": "start,end,label,tier\n0,1,wave,le\x7fft\n"},
        {"wa\x08ve/a.mp4": ""},
    ],
)
def test_a_control_character_in_a_name_is_refused_when_it_is_read(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    with pytest.raises(KinesicError, match="holds the control character"):
        read_manifest(tmp_path / "m.csv" if "m.csv" in files else tmp_path, sources=False)

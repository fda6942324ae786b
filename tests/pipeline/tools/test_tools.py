import cv2
import numpy as np
import pytest
from click.testing import CliRunner

import kinesic
from kinesic import KinesicError
from kinesic.cli.main import cli
from kinesic.data.recipe import Recipe
from kinesic.extract.runtimes.torch_runtime import load_encoder
from kinesic.extract.views import VIEWS
from kinesic.extract.weights import identified
from kinesic.pipeline.tools import doctor
from kinesic.pipeline.tools.fetch import encoders_of
from kinesic.pipeline.tools.preview import CAPTION, GAP, TILE
from tests.videos import number_in, numbered, write_frames, write_video

pytestmark = pytest.mark.usefixtures("own_cache")


def tile(sheet, row, column):
    top, left = GAP + CAPTION + row * (TILE + CAPTION + GAP), GAP + column * (TILE + GAP)
    return sheet[top : top + TILE, left : left + TILE]


def test_preview_draws_every_view_of_moments_spread_over_a_video(tmp_path):
    video = write_video(tmp_path / "a.mp4", numbered(100), rate=10)
    config = {"modalities": {name: {"view": name, "encoder": "never loaded"} for name in VIEWS}}
    result = kinesic.preview(video, tmp_path / "p.png", frames=2, config=config)
    sheet = cv2.imread(result.path)
    assert result.modalities == tuple(f"video_{name}" for name in VIEWS)
    assert [number_in(tile(sheet, row, column)) for row in (0, 1) for column in (0, 1)] == [25, 75] * 2
    assert not tile(sheet, 1 + list(VIEWS).index("glove"), 0).any()


def test_preview_names_a_bad_video_and_draws_the_rest(tmp_path):
    write_frames(tmp_path / "one", [np.full((9, 9), 700, np.uint16)])
    (tmp_path / "bad.mp4").write_text("words")
    (tmp_path / "m.csv").write_text("video\none\nbad.mp4\n")
    result = CliRunner().invoke(cli, ["preview", str(tmp_path / "m.csv"), "-o", str(tmp_path / "p.jpg")])
    assert (result.exit_code, result.stderr.count("no video track")) == (1, 1)
    assert cv2.imread(tmp_path / "p.jpg") is not None
    with pytest.raises(KinesicError, match=r"must end in \.png"):
        kinesic.preview(tmp_path / "m.csv", tmp_path / "bad.mp4")


def test_a_fetched_file_is_the_same_encoder(tmp_path):
    (file,) = kinesic.fetch(["resnet18"], tmp_path).files.values()
    by_file = identified(Recipe(encoder=str(file)))
    assert not by_file.differences(identified(Recipe(encoder="resnet18")))
    assert load_encoder(by_file).size == 224
    with pytest.raises(KinesicError, match="nothing to fetch"):
        kinesic.fetch(file, tmp_path / "again")


def test_fetch_knows_what_presets_and_defaults_need():
    assert encoders_of("lstm-paper") == ["vgg19.tv_in1k"]
    assert "resnet18.tv_in1k" in encoders_of("mktb-small")
    assert encoders_of(None) == encoders_of("causal") != []


def test_doctor_tries_codecs_and_says_what_to_fix(monkeypatch):
    healthy = kinesic.doctor()
    assert healthy.codecs == dict.fromkeys(("H.264", "HEVC", "VP9", "AV1", "MJPEG"), True)
    assert "fp32" in healthy.precisions["cpu"]
    monkeypatch.setitem(doctor.SAMPLES, "AV1", "AAAA")
    monkeypatch.setattr(doctor, "local_weights", lambda name: None)
    said = CliRunner().invoke(cli, ["doctor"]).output
    for words in ("no AV1", "PyAV lacks a codec", "run: kinesic fetch"):
        assert words in said

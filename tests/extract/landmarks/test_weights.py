import shutil
import zipfile

import pytest

import kinesic
from kinesic import KinesicError
from kinesic.extract.landmarks import weights
from tests.videos import textured, write_video


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A fetched copy of the networks, on a machine where pip has only `tmp_path / "index"` to look in."""
    fetched = kinesic.fetch("landmarks", tmp_path / "weights").folder
    (tmp_path / "index").mkdir()
    monkeypatch.setenv("KINESIC_WEIGHTS", str(fetched))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    return fetched


def write_wheel(path, networks):
    with zipfile.ZipFile(path / "mediapipe-0.10.21-py3-none-any.whl", "w") as wheel:
        about = "mediapipe-0.10.21.dist-info"
        wheel.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\nName: mediapipe\nVersion: 0.10.21\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        for name, content in networks.items():
            wheel.writestr(f"mediapipe/modules/{name}", content)


def test_a_fetched_folder_needs_no_index_and_doctor_names_what_is_damaged(folder):
    assert kinesic.fetch("landmarks").files == {name: folder / f"{name}.tflite" for name in weights.SHA256}
    assert "fetch landmarks" not in str(kinesic.doctor())
    (folder / "hand_recrop.tflite").write_bytes(b"cut short")
    report = kinesic.doctor()
    assert weights.SHA256.keys() - report.weights.keys() == {"hand_recrop"}
    assert "run: kinesic fetch landmarks" in str(report)


def test_only_the_published_network_replaces_a_damaged_one(folder, tmp_path):
    file = folder / "hand_recrop.tflite"
    published = file.read_bytes()
    file.write_bytes(b"cut short")
    write_wheel(tmp_path / "index", {file.name: b"another"})
    with pytest.raises(KinesicError, match="does not hold the published landmark networks"):
        kinesic.fetch("landmarks")
    write_wheel(tmp_path / "index", {file.name: published})
    kinesic.fetch("landmarks")
    assert file.read_bytes() == published


def test_with_no_networks_and_no_index_extract_says_how_to_bring_them(folder, tmp_path):
    shutil.rmtree(folder)
    with pytest.raises(KinesicError, match=r"`kinesic fetch landmarks -o DIR`.*KINESIC_WEIGHTS=DIR"):
        kinesic.extract(write_video(tmp_path / "a.mp4", textured(2)), tmp_path / "out", config="landmarks")

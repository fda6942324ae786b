import importlib.util
import json
import shutil

import numpy as np
import pytest

import kinesic
from kinesic.extract.weights import locate
from tests.extract.common import contents, run
from tests.videos import textured, write_video

needs_openvino = pytest.mark.skipif(not importlib.util.find_spec("openvino"), reason="needs the cpu extra")
SMALL = {"modalities": {"picture": {"encoder": "resnet50", "size": 96}}, "extract.decoders": 1}

# Raises before a name is looked up or a connection made, and remembers that, in case the error is swallowed.
NO_NETWORK = """
import sys
attempts = []
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto", "os.fork"):
        attempts.append(event)
        raise RuntimeError(event)
sys.addaudithook(refuse)
"""


@pytest.fixture
def clips(tmp_path):
    for seed in range(4):
        write_video(tmp_path / "clips" / f"{seed}.mp4", textured(6, seed=seed, shift=9), rate=2)
    return tmp_path / "clips"


@needs_openvino
def test_int8_is_close_and_one_calibration_serves_shards_and_later_recordings(clips, tmp_path):
    def extract(name, precision="int8", **options):
        return kinesic.extract(clips, tmp_path / name, config=SMALL, precision=precision, **options)

    extract("single")
    extract("exact", "fp32")
    single, exact = (contents(tmp_path / name)["video"] for name in ("single", "exact"))
    one, other = (np.array(each["features"]) for each in (single, exact))
    cosines = (one * other).sum(1) / np.linalg.norm(one, axis=1) / np.linalg.norm(other, axis=1)
    assert 0.99 < cosines.mean() < 0.99999
    assert len(json.loads(single["recipe"])["calibration"]) == 53

    for shard in ("0/2", "1/2", None):
        extract("shards", shard=shard)
    assert contents(tmp_path / "shards")["video"] == single

    # The same pictures in another file get the same rows, from the store's calibration alone.
    shutil.rmtree(tmp_path / "single/.parts")
    write_video(clips / "4.mkv", textured(6, seed=0, shift=9), rate=2)
    assert extract("single", "auto").extracted == 1
    later = contents(tmp_path / "single")["video"]
    assert (later["recipe"], later["features"][-6:]) == (single["recipe"], single["features"][:6])


@needs_openvino
def test_openvino_reports_nothing_and_its_cached_graph_needs_no_torch(clips, tmp_path):
    (home := tmp_path / "home").mkdir()
    env = {"CI": None, "GITHUB_ACTIONS": None, "HOME": str(home), "KINESIC_CACHE": str(tmp_path / "cache")}
    env["KINESIC_WEIGHTS"] = str(kinesic.fetch("resnet18", tmp_path / "weights").folder)
    code = f"""{NO_NETWORK}
import kinesic
config = {{"modalities.picture": {{"encoder": "resnet18", "size": 32}}, "extract.runtime": "openvino"}}
kinesic.extract(sys.argv[1], sys.argv[2], config=config, precision="int8")
assert not attempts
assert not [name for name, module in sys.modules.items() if module and name.startswith("openvino_telemetry")]
print(*(name for name in ("openvino", "torch") if name in sys.modules))
"""
    assert run(clips, tmp_path / "a", code=code, env=env) == (0, "openvino torch\n")
    assert run(clips, tmp_path / "b", code=code, env=env) == (0, "openvino\n")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    shutil.rmtree(tmp_path / "weights")
    assert run(clips, tmp_path / "b", code=code, env=env) == (0, "\n")  # With nothing to do, no model loads.
    assert not list(home.iterdir())


@needs_openvino
def test_telemetry_that_a_caller_had_loaded_is_taken_out():
    code = f"""{NO_NETWORK}
from unittest.mock import MagicMock
stand_in = sys.modules["openvino_telemetry"] = sys.modules["openvino_telemetry.backend"] = MagicMock()
import openvino
def holders():
    return [name for name, each in sys.modules.items() if "ovc" in name and vars(each).get("tm") is stand_in]
assert holders()
import kinesic.extract.runtimes._openvino
assert not holders()
"""
    assert run(code=code) == (0, "")


def test_the_main_job_runs_with_neither_openvino_nor_a_network(tmp_path):
    for number in range(8):
        write_video(tmp_path / "signs" / "ab"[number % 2] / f"{number}.mp4", textured(6, seed=number))
    (weights := tmp_path / "weights").mkdir()
    (weights / "resnet18.a1_in1k.safetensors").symlink_to(locate("resnet18").file)
    code = f"""{NO_NETWORK}
sys.modules["openvino"] = None
import kinesic
signs, out = sys.argv[1:]
small = {{"modalities.picture.size": 32}}
print("accuracy" in kinesic.run(signs, out, encoder="resnet18", epochs=1, set=small).metrics)
for encoder, precision in (("resnet18", "int8"), ("vgg19", None), ("resnet81", None)):
    try:
        kinesic.extract(signs, out + "2", encoder=encoder, precision=precision)
    except kinesic.KinesicError as error:
        print(error)
assert not attempts
"""
    env = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "none"), "KINESIC_WEIGHTS": str(weights)}
    status, said = run(tmp_path / "signs", tmp_path / "run", code=code, env=env)
    assert status == 0, said
    for words in (
        "True\n",
        "pip install '.[cpu]'",
        "`kinesic fetch vgg19.tv_in1k -o DIR`",
        "Did you mean 'resnet18'",
    ):
        assert words in said


@needs_openvino
def test_a_damaged_cached_graph_is_converted_again(clips, tmp_path, monkeypatch):
    monkeypatch.setenv("KINESIC_CACHE", str(tmp_path / "cache"))
    config = {"modalities.picture": {"encoder": "resnet18", "size": 32}, "extract.runtime": "openvino"}
    kinesic.extract(clips, tmp_path / "a", config=config)
    (weights,) = tmp_path.glob("cache/*/model.bin")
    with weights.open("r+b") as file:
        file.seek(weights.stat().st_size // 2)
        file.write(bytes(1 << 20))
    kinesic.extract(clips, tmp_path / "b", config=config)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_downloaded_weights_that_no_longer_match_their_name_are_refused(clips, tmp_path):
    blob = locate("resnet18").file.resolve()
    (copy := tmp_path / "blobs" / blob.name).parent.mkdir()
    copy.write_bytes(blob.read_bytes()[:-8] + b"spoilt!!")
    with pytest.raises(kinesic.KinesicError, match=r"are damaged\. Delete that file"):
        kinesic.extract(clips, tmp_path / "a", encoder=copy)

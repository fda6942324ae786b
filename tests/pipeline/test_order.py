import kinesic
from tests.scenes import dots


def test_the_lstm_tells_a_dot_from_its_reverse(tmp_path):
    manifest = dots(tmp_path, 80, tested=40, size=64)
    result = kinesic.run(manifest, tmp_path / "run", head="lstm", encoder="resnet18.a1_in1k")
    assert result.metrics["recordings"] == 40
    assert result.metrics["accuracy"] >= 90

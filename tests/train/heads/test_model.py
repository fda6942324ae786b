import numpy as np
import pytest
import torch

import kinesic
from kinesic.data.formats.annotations import gather_annotations
from kinesic.data.store import Features
from kinesic.data.types import Extent
from kinesic.extract.in_memory import MemoryStore
from kinesic.models.heads.registry import HEADS
from kinesic.models.heads.settings import HeadSettings
from kinesic.train.heads.alignment import Alignment
from kinesic.train.heads.model import Model, ModelConfig
from kinesic.train.seeding import seeded
from tests.signals import QUICK, gestures


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Stores of recordings of which the last has no annotations."""
    manifest = gestures(tmp_path_factory.mktemp("study"))
    manifest.write_text(manifest.read_text().replace("f1.csv", ""))
    kinesic.extract(manifest, manifest.parent / "features")
    return manifest


def trained(study, name, **changes):
    settings = QUICK | {"train.rate": 10} | changes
    kinesic.train(study, study.parent / "features", study.parent / name, epochs=20, set=settings)
    stores = {name: kinesic.open_store(study.parent / "features" / f"{name}.h5") for name in ("hand", "arm")}
    return kinesic.load(study.parent / name), stores


def test_a_recording_without_annotations_is_labelled_from_stores_as_from_its_files(study):
    predictor, stores = trained(study, "plain")
    segments, _ = predictor.heads.label_features({"f1": stores}, [0])["f1"]
    assert segments == predictor.predict(study).segments["f1"]
    truth = gather_annotations(study.parent / "f1.csv", []).segments
    assert [each.label for each in segments if each.label != "background"] == [each.label for each in truth]


class Centring(torch.nn.Module):
    """A user's head that knows nothing of padding."""

    def __init__(self, widths, classes, settings):
        super().__init__()

    def forward(self, inputs, context):
        return [inputs[0] - inputs[0].mean(dim=0)]


@pytest.mark.parametrize("head", [*HEADS, "centring"])
def test_scores_do_not_depend_on_the_other_recordings_of_a_batch(head, monkeypatch):
    monkeypatch.setitem(HEADS, "centring", Centring)
    alignment, rng = Alignment({"m": 2}, 1.0, False, ()), np.random.default_rng(0)
    with seeded(0):
        config = ModelConfig("segment", ("a", "b"), alignment, HeadSettings(head), 1, 64, "argmax")
        model = Model(config).eval()
    recordings = [
        ("", {"m": MemoryStore(Features(np.arange(n * 1.0), rng.random((n, 2))), Extent(0, n, 1))})
        for n in (12, 20, 7, 7)
    ]
    for recording, batched in zip(recordings, model.scores(recordings), strict=True):
        assert torch.allclose(batched.scores, next(model.scores([recording])).scores, atol=1e-5)


def test_absent_rows_are_missing_and_not_zero():
    values = np.arange(8, dtype=np.float32)[:, None].repeat(2, axis=1)
    values[[0, 1, 3, 6, 7]] = np.nan
    rows = MemoryStore(Features(np.arange(8) / 2, values), Extent(0, 4, 2))
    alignment = Alignment({"points": 2}, 1.0, False, ())
    window = alignment.window("", {"points": rows}, np.arange(5.0))
    assert window.present[:, 0].tolist() == [0, 1, 1, 0]
    assert window.values[0][1:3, 0].tolist() == [2, 4.5]
    assert window.values[0].isfinite().all()
    nothing = alignment.window("", {"points": rows}, np.arange(2.0))
    assert (nothing.present.sum(), nothing.values[0].isfinite().all()) == (0, True)

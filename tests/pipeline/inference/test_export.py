import json

import numpy as np
import pytest
from click.testing import CliRunner

import kinesic
from kinesic.cli.main import cli
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.runs.records import FINAL
from kinesic.data.runs.run_dir import RunDir
from kinesic.errors import KinesicError
from kinesic.models.heads.registry import HEADS
from kinesic.train.heads import onnx as portable
from tests.signals import gestures

onnx = pytest.importorskip("onnx")
reference = pytest.importorskip("onnx.reference")

RUNS = {
    **{head: {"head": head, "epochs": 1} for head in HEADS},
    "normed": {"epochs": 1, "set": {"head.batch_norm": True, "head.causal": True, "train.members": 2}},
    "even-folds": {"epochs": 1, "folds": 2, "set": {"train.rate": 5, "train.states": 3}},
}


@pytest.mark.parametrize("name", RUNS)
def test_the_graph_gives_the_models_probabilities_for_a_real_recording(data, trained, tmp_path, name):
    run = trained(name, **RUNS[name])
    file, card = kinesic.export(run, tmp_path / "head.onnx").files
    graph, card = onnx.load(file), json.loads(card.read_text())
    onnx.checker.check_model(graph, full_check=True)
    for port in (*graph.graph.input, *graph.graph.output):
        assert port.type.tensor_type.shape.dim[0].dim_param == "steps"

    models = kinesic.load(run).heads.models[0 if "folds" in RUNS[name] else FINAL :]
    layout = models[0].alignment
    stores = {name: kinesic.open_store(data / "features" / f"{name}.h5") for name in layout.widths}
    window = layout.window("a1", stores, layout.edges("a1", stores))
    feeds = dict(zip([*card["inputs"], "present"], [*window.values, window.present], strict=True))
    (found,) = reference.ReferenceEvaluator(graph).run(None, {key: x.numpy() for key, x in feeds.items()})
    expected = np.mean(
        [next(each.scores([("a1", stores)])).scores.softmax(1).numpy() for each in models], axis=0
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert card["classes"] == ["background", "circle", "push", "wave"]
    assert card["steps_per_second"] == layout.rate


def test_a_clip_gets_one_probability_for_each_class(data, tmp_path):
    rows = [f"{id},{data}/sample/{id}_wrist.npy,50,{id[1]},{id[0]}" for id in ("a1", "a2", "b1", "b2")]
    (manifest := tmp_path / "m.csv").write_text("\n".join(["id,wrist,wrist_rate,label,subject", *rows]))
    kinesic.train(manifest, data / "features", tmp_path / "run", modalities="wrist", epochs=1)
    graph = onnx.load(kinesic.export(tmp_path / "run").files[0]).graph
    assert [dim.dim_value for dim in graph.output[0].type.tensor_type.shape.dim] == [2]


def test_a_graph_that_fails_its_check_is_not_published(run, tmp_path, monkeypatch):
    monkeypatch.setattr(portable, "TOLERANCE", -1)
    with pytest.raises(KinesicError, match="differs from torch"):
        kinesic.export(run, tmp_path / "head.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("format", "name"), [("elan", "p.eaf"), ("boris", "p.boris")])
def test_test_predictions_come_back_through_import(run, tmp_path, format, name):
    folder = tmp_path / "out"
    files = kinesic.export(run, folder / name, format=format).files
    kinesic.import_(format, folder if format == "elan" else files[0], tmp_path / "back.csv")
    back = [[s.label for s in each.segments] for each in read_manifest(tmp_path / "back.csv").recordings]
    outcomes = RunDir(run).results()[0].outcomes
    assert back == [[s.label for s in each.predicted if s.label != "background"] for each in outcomes]
    kinesic.export(run, folder / name).files[0].write_text("corrected")
    with pytest.raises(KinesicError, match="have been changed since"):
        kinesic.export(run, folder / name)


def test_features_go_out_in_the_mstcn_layout(data, tmp_path):
    words = ["export", data / "features", "--format", "mstcn", "-o", tmp_path]
    assert "--manifest" in CliRunner().invoke(cli, list(map(str, words))).stderr
    assert CliRunner().invoke(cli, [*map(str, words), "--manifest", str(data / "all.csv")]).exit_code == 0
    labels = (tmp_path / "groundTruth/a1.txt").read_text().split()
    assert np.load(tmp_path / "features/a1.npy").shape[1] == len(labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "run.json"}, "names no format"),
        ({"output": "run.json", "format": "onnx"}, "ends in .onnx"),
        ({"fold": 3}, "Unknown fold"),
        ({"format": "elan", "fold": 0}, "--fold goes with"),
        ({"format": "onxx"}, "Did you mean 'onnx'"),
    ],
)
def test_wrong_requests_are_refused(run, options, message):
    with pytest.raises(KinesicError, match=message):
        kinesic.export(run, **options)


def test_one_store_is_exported_under_any_name(tmp_path):
    manifest = gestures(tmp_path, subjects="b")
    stores = kinesic.extract(manifest, tmp_path / "features").stores
    kinesic.export(
        stores["arm"].rename(tmp_path / "features/hand.hdf5"),
        tmp_path / "out",
        format="mstcn",
        manifest=manifest,
    )
    assert np.load(tmp_path / "out/features/b0.npy").shape[0] == 7

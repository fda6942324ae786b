import json

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

from kinesic.cli.tools import inspect as command
from kinesic.data.fingerprints import fingerprints
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.store import Store
from kinesic.data.types import Recording
from kinesic.errors import KinesicError
from kinesic.evaluate.inspect import probe, summary
from kinesic.pipeline.evaluate import write_evaluation
from kinesic.pipeline.tools.inspect import inspect
from tests.evaluate.outcomes import fold, make_run, outcome
from tests.stores import make_store


def noise(rows=40, width=6, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, width)).astype(np.float32)


@pytest.fixture
def study(tmp_path):
    """Six recordings of 4 s. `good` shows the class, upside down in the test one; `blind` is noise."""
    (tmp_path / "labels.csv").write_text("start_frame,end_frame,label\n0,10,wave\n10,20,?\n20,40,point\n")
    rows = [f"r{i},r{i}.npy,10,labels.csv,s{i},{'test' if i == 5 else 'train'}" for i in range(6)]
    (tmp_path / "m.csv").write_text("\n".join(["id,good,good_rate,annotations,subject,split", *rows]))
    arrays = {
        f"r{i}": noise(seed=i) + (np.arange(40) < 10)[:, None] * (-9 if i == 5 else 9) for i in range(6)
    }
    for id, values in arrays.items():
        np.save(tmp_path / f"{id}.npy", values)
    make_store(tmp_path / "features" / "blind.h5", {f"r{i}": noise(seed=i) for i in range(6)})
    with h5py.File(make_store(tmp_path / "features" / "good.h5", arrays), "r+") as file:
        streams = [each.streams["good"] for each in read_manifest(tmp_path / "m.csv").recordings]
        file["fingerprints"][:] = np.array(fingerprints(streams), "S")
    return tmp_path


def test_a_store_with_bad_values(tmp_path):
    first, second = noise(), noise(20)
    first[:, 2] = second[:, 2] = 7
    second[3, :2] = np.nan, np.inf
    path = make_store(tmp_path / "s.h5", {"a": first, "手": second})
    found = json.loads(CliRunner().invoke(command, [str(path), "--json"]).output)["stores"]["s"]
    assert (found["rows"], found["rows_checked"], found["rows_per_second"]) == (60, 60, 10)
    assert (found["non_finite"], found["dead_channels"]) == ({"手": 2}, [2])
    assert "non-finite values in 手" in str(inspect(path, html=tmp_path / "s.html"))


def test_rows_that_are_wholly_nan_are_absent_and_no_problem(tmp_path):
    first, second = noise(), noise(20)
    first[:5] = second[:3] = np.nan
    result = inspect(make_store(tmp_path / "s.h5", {"a": first, "b": second}))
    assert (result.facts["stores"]["s"]["absent_rows"], result.facts["problems"]) == (8, [])
    assert "found nothing: 8 in s" in str(result)
    second[3, 1:] = np.nan
    second[4] = np.inf
    found = inspect(make_store(tmp_path / "s.h5", {"a": first, "b": second})).facts["stores"]["s"]
    assert (found["absent_rows"], found["non_finite"]) == (8, {"b": 11})


@pytest.mark.filterwarnings("error")
def test_the_probe_leaves_out_absent_rows(study):
    arrays = {f"r{i}": np.load(study / f"r{i}.npy") for i in range(6)}
    arrays["r0"][:] = arrays["r1"][:5] = np.nan
    path = make_store(study / "good.h5", arrays)
    found = inspect(path, manifest=study / "m.csv", html=study / "v.html").facts["probes"]["good"]
    assert (found["accuracy"], found["points"]) == (100, 115)


@pytest.mark.filterwarnings("error")
def test_a_clip_is_the_mean_of_the_rows_that_it_has(tmp_path):
    arrays = {"some": np.array([[1, 2], [np.nan, np.nan], [3, 6]]), "none": np.full((3, 2), np.nan)}
    with Store(make_store(tmp_path / "s.h5", arrays)) as store:
        sample = probe.draw_sample(store, [Recording(id, {}, label=id) for id in arrays])
    assert (sample.values.tolist(), sample.labels) == ([[2, 4]], ["some"])


@pytest.mark.filterwarnings("error")
def test_a_store_of_only_absent_rows_has_a_page(tmp_path):
    result = inspect(make_store(tmp_path / "s.h5", {"a": noise() * np.nan}), html=tmp_path / "s.html")
    assert (result.facts["stores"]["s"]["dead_channels"], result.facts["probes"]) == ([], {"s": None})


def test_a_large_store_is_sampled_unless_verified(tmp_path, monkeypatch):
    monkeypatch.setattr(summary, "WHOLE_BYTES", 30_000)
    path = make_store(tmp_path / "s.h5", {id: noise(1500) for id in "abc"})
    with h5py.File(path, "r+") as file:
        file["features"][1600, 0] = 5
    sampled = inspect(path)
    assert sampled.facts["stores"]["s"]["rows_checked"] == pytest.approx(512, abs=2)
    assert "Only a sample" in str(sampled)
    verified = CliRunner().invoke(command, [str(path), "--verify"])
    assert verified.exit_code == 1
    assert "fails the checksum of b." in verified.output
    assert "Only a sample" not in verified.output


def test_stale_missing_and_unchecked_recordings(study):
    np.save(study / "r1.npy", noise(seed=99))
    (study / "r2.npy").unlink()
    (study / "m.csv").write_text((study / "m.csv").read_text().replace("r3,", "new,"))
    result = inspect(study / "m.csv", features=study / "features")
    states = {"stale": ["r1"], "missing": ["new"], "unchecked": ["r2"], "no_stream": [], "extra": ["r3"]}
    assert result.facts["coverage"]["good"] == {"current": 3, **states}
    assert result.facts["manifest"]["classes"]["point"] == {"recordings": 6, "segments": 6, "seconds": 12}
    assert "good is stale for r1" in str(result)


@pytest.mark.parametrize("block_bytes", [1, 1 << 20])
def test_the_probe_tells_stores_apart_and_leaves_the_test_split_alone(study, monkeypatch, block_bytes):
    monkeypatch.setattr(probe, "BLOCK_BYTES", block_bytes)
    probes = inspect(study / "features", manifest=study / "m.csv", html=study / "v.html").facts["probes"]
    assert (probes["good"]["accuracy"], probes["good"]["points"]) == (100, 150)
    assert probes["blind"]["accuracy"] < 75


def test_the_probe_holds_subjects_apart(tmp_path):
    """Each subject has a class of their own, which only a leak could teach."""
    rows = [f"{i},{i}.mp4,class{i % 3},s{i % 3}" for i in range(12)]
    (tmp_path / "m.csv").write_text("\n".join(["id,video,label,subject", *rows]))
    path = make_store(tmp_path / "video.h5", {str(i): noise(seed=i % 3) for i in range(12)})
    found = inspect(path, manifest=tmp_path / "m.csv", html=tmp_path / "v.html").facts["probes"]["video"]
    assert (found["accuracy"], found["held_apart"]) == (0, "subjects")


def test_the_projection_finds_the_principal_components():
    values = noise(200, 2) * [3, 1] @ noise(2, 50, seed=1) + noise(200, 50, seed=2)
    exact = np.linalg.svd(probe.standardise(values, values))[0]
    for axis in range(2):
        assert abs(np.corrcoef(probe.pca(values)[:, axis], exact[:, axis])[0, 1]) > 0.999


def test_a_store_of_one_value_has_a_page(tmp_path):
    result = inspect(make_store(tmp_path / "s.h5", {"a": noise(1, 1)}), html=tmp_path / "s.html")
    assert result.facts["probes"] == {"s": None}


def test_a_damaged_store_is_named_and_the_others_are_read(study):
    (study / "features" / "blind.h5").write_bytes(b"half")
    result = inspect(study / "features")
    assert result.failed
    assert list(result.facts["stores"]) == ["good"]
    assert "blind.h5 is damaged" in str(result)


def test_runs(study):
    make_store(study / "begun" / "features" / "video.h5", {"r0": noise()})
    assert "an unfinished run" in str(inspect(study / "begun"))
    result = fold(outcome("AB", "AA", id="r0"))
    write_evaluation(make_run(study, result), "segment", [result.outcomes])
    found = inspect(study, manifest=study / "m.csv", html=study / "v.html").facts
    assert (found["run"]["scores"]["accuracy"], found["probes"]["good"]["points"]) == (50, 120)
    (study / "fold-0" / "result.json").unlink()
    assert "an unfinished run" in str(inspect(study))


def test_class_folders(tmp_path):
    for name in ("help/1.mp4", "help/2.mp4", "pain/1.mp4"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert inspect(tmp_path).facts["manifest"]["classes"] == {
        "help": {"recordings": 2},
        "pain": {"recordings": 1},
    }


def test_class_balance_counts_background(tmp_path):
    (tmp_path / "a.csv").write_text("start,end,label\n1,2,wave\n")
    (tmp_path / "m.csv").write_text("id,video,annotations\na,a.mp4,a.csv\n")
    store = make_store(tmp_path / "video.h5", {"a": noise()})
    classes = inspect(store, manifest=tmp_path / "m.csv").facts["manifest"]["classes"]
    assert classes["background"] == {"recordings": 1, "segments": 2, "seconds": 3}


def test_mistaken_requests(study):
    with pytest.raises(KinesicError, match="There is no"):
        inspect(study / "nothing")
    with pytest.raises(KinesicError, match=r"must end in \.html"):
        inspect(study / "features", html=study / "m.csv")
    with pytest.raises(KinesicError, match="not a folder of stores"):
        inspect(study / "m.csv", features=study)

import itertools
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import kinesic
from kinesic import KinesicError
from kinesic.cli.main import cli
from kinesic.data.formats.annotations import read_predictions
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.recipe import Recipe
from kinesic.data.skeleton import MIRRORED
from kinesic.data.store_writer import StoreRecord, write_store
from kinesic.data.types import Extent
from kinesic.evaluate.search import matching, steps
from tests.signals import read_csv
from tests.stores import make_store

# Each recording's gestures: the class, the start and the seconds that it takes.
SCRIPT = {
    "A": [(0, 2, 2), (1, 7, 2), (2, 12, 2), (0, 17, 1), (1, 22, 3)],
    "b@1-2": [(2, 1, 3), (0, 6, 4), (1, 13, 1.5), (2, 18, 1.5), (0, 24, 2.5)],
}


def gesture(kind, seconds, rate):
    """Return (rows, 3): a path that starts and ends at 0."""
    phase = np.pi * (np.arange(round(seconds * rate)) + 0.5) / round(seconds * rate)
    path = np.column_stack([np.sin(phase), np.sin(2 * phase), np.sin(3 * phase)])
    return np.roll(path * [1, -1, 0.5], kind, axis=1)


def scripted(rate=10, script=SCRIPT):
    rng, arrays = np.random.default_rng(0), {}
    for id, own in script.items():
        arrays[id] = rng.normal(0, 0.005, (30 * rate, 3))
        for kind, start, seconds in own:
            arrays[id][start * rate :][: round(seconds * rate)] += gesture(kind, seconds, rate)
    return arrays


def write(path, recipe, recordings):
    """Write recordings that are each (times, rows, extent)."""
    records = [
        StoreRecord(
            id,
            "0",
            extent,
            rows.shape,
            np.dtype(np.float32),
            lambda times=times: (times, np.arange(len(times))),
            lambda rows=rows: [rows],
        )
        for id, (times, rows, extent) in recordings.items()
    ]
    with path.open("wb") as file:
        write_store(file, recipe, records)


def assert_finds(hits, wanted, slack=0.35):
    found = sorted(hit[:3] for hit in hits)
    assert [id for id, _, _ in found] == [id for id, _, _ in wanted]
    np.testing.assert_allclose([each[1:] for each in found], [each[1:] for each in wanted], atol=slack)


OTHERS = [("A", 17, 18), ("b@1-2", 6, 10), ("b@1-2", 24, 26.5)]


@pytest.fixture(scope="module")
def sensors(tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("sensors") / "arm.h5", scripted(50), rate=50).parent


def test_the_command_finds_the_others_at_any_speed_without_torch(sensors, tmp_path):
    words = ["search", sensors, "--like", "A@2-0:04", "--top", "3", "-o", tmp_path / "hits.csv"]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "kinesic", *words], capture_output=True, text=True
    )
    assert done.stdout.startswith("3 hits, by arm")
    assert "torch" not in {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    rows = read_csv(tmp_path / "hits.csv")
    assert list(rows[0]) == ["id", "start", "end", "score"]
    assert_finds([(row["id"], float(row["start"]), float(row["end"])) for row in rows], OTHERS)
    assert all(0.6 < float(row["score"]) <= 1 for row in rows)


def keypoints(path, size):
    """Return four points, of which one follows the path and is at times lost."""
    points = np.tile([[0.0, 0, 1], [1, 0, 1], [0, 1, 1], [1, 1, 1]], (len(path), 1, 1))
    points[:, 3, :2] += path[:, :2] + path[:, 2:]
    points[..., :2] = size * (points[..., :2] + 5)
    points[::17, 3] = 0
    return points.reshape(len(path), -1)


@pytest.mark.parametrize(
    ("recipe", "convert"),
    [
        (Recipe(view="signal", keypoints="xyc"), keypoints),
        (Recipe(view="flow", pooling="directions"), lambda path, size: np.c_[path, -path].clip(0)),
        (Recipe(encoder="resnet50"), lambda path, size: 3 + path @ np.random.default_rng(0).random((3, 600))),
    ],
    ids=["keypoints", "flow", "pictures"],
)
def test_every_kind_of_store_is_searched(tmp_path, recipe, convert):
    arrays = {id: convert(path, size) for (id, path), size in zip(scripted().items(), (1, 40), strict=True)}
    make_store(tmp_path / "x.h5", arrays, recipe=recipe)
    assert_finds(kinesic.search(tmp_path, like="A@2-4", top=3).hits, OTHERS)


def test_several_examples_each_find_their_own(sensors):
    hits = kinesic.search(sensors, like=["A@2-4", "b@1-2@1-4"], top=5).hits
    assert_finds(hits, sorted([*OTHERS, ("A", 12, 14), ("b@1-2", 18, 19.5)]))


@given(st.floats(0, 29), st.floats(0.01, 12), st.integers(1, 60))
def test_hits_are_in_order_and_overlap_nothing(sensors, start, seconds, top):
    start = round(start, 2)
    end = min(30, round(start + seconds, 2))
    hits = kinesic.search(sensors, like=f"A@{start}-{end}", top=top).hits
    assert 1 <= len(hits) <= top
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert all(0 <= hit.start < hit.end <= 30 and np.isfinite(hit.score) for hit in hits)
    for one, other in itertools.pairwise(sorted([("A", start, end), *(hit[:3] for hit in hits)])):
        assert one[0] != other[0] or one[2] <= other[1] + 1e-3


def test_the_size_of_a_pass_changes_nothing(sensors, monkeypatch):
    whole = kinesic.search(sensors, like="A@2.5-3.5", top=4).hits
    monkeypatch.setattr(matching, "SCANNED_STEPS", 37)
    monkeypatch.setattr(matching, "COMPARED_SPANS", 5)
    monkeypatch.setattr(steps, "BLOCK_BYTES", 500)
    assert kinesic.search(sensors, like="A@2.5-3.5", top=4).hits == whole


def test_times_are_the_sources_own_and_no_hit_is_in_a_hole(tmp_path):
    times, rows = 100 + np.arange(300) / 10, scripted()["A"]
    kept = (times < 106) | (times >= 115)
    write(tmp_path / "arm.h5", Recipe(view="signal"), {"A": (times[kept], rows[kept], Extent(100, 130, 10))})
    hits = kinesic.search(tmp_path, like="A@102-104", top=50).hits
    assert_finds(hits[:1], [("A", 117, 118)])
    assert all(hit.end < 107 or hit.start >= 115 for hit in hits)


def signer(fingers, seconds, *, size=0.2, centre=0.5, aspect=1.0, mirrored=False):
    """Return landmarks of someone who rests, shows some fingers beside the shoulder, and rests."""
    height = np.r_[
        np.zeros(5), (4 * np.sin(np.linspace(0, np.pi, round(10 * seconds)))).clip(0, 1), np.zeros(5)
    ]
    points, found = np.zeros((len(height), 75), complex), np.zeros((len(height), 75))
    points[:, [11, 12]], points[:, 16:22:2], found[:, :33] = [0.5, -0.5], -0.6 + 1.4j, 1
    wrist = (0.6 + 1.4j * (1 - height))[:, None]
    hand = [
        0,
        *(
            0.05 * (f - 2) - 0.2j - 0.05j * k * (1 if f in fingers else -0.5)
            for f in range(5)
            for k in range(4)
        ),
    ]
    points[:, 15:21:2], points[:, 33:54], found[height > 0.5, 33:54] = wrist, wrist + hand, 1
    found[::6, 33:54] = 0
    if mirrored:
        points, found = -points[:, MIRRORED].conj(), found[:, MIRRORED]
    rows = np.stack([centre + size * points.real / aspect, 0.4 + size * points.imag, found], axis=2)
    rows = (rows * found[..., None]).reshape(len(rows), -1)
    return np.arange(len(rows)) / 10, rows, Extent(0, len(rows) / 10, 10, aspect)


@pytest.fixture(scope="module")
def signs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("signs")
    clips = {
        "two": signer({1, 2}, 2),
        "fist": signer({}, 2),
        "one": signer({1}, 2),
        "five": signer(range(5), 2),
    }
    clips["elsewhere"] = signer({1, 2}, 2, size=0.1, centre=0.3, aspect=16 / 9)
    clips["left"], clips["slow"] = signer({1, 2}, 1.2, mirrored=True), signer({1, 2}, 9)
    joined = np.concatenate([signer(each, 2)[1] for each in ({}, {1, 2}, {1}, {0, 4})])
    clips["long"] = np.arange(120) / 10, joined, Extent(0, 12, 10)
    clips["nobody"] = np.arange(30) / 10, np.full((30, 225), np.nan), Extent(0, 3, 10)
    write(folder / "video_landmarks.h5", Recipe(view="landmarks", keypoints="xyc"), clips)
    flow = {id: np.random.default_rng(0).random((len(times), 4)) for id, (times, _, _) in clips.items()}
    make_store(folder / "video_flow.h5", flow, recipe=Recipe(view="flow"))
    return folder


def test_a_sign_is_found_across_cameras_hands_and_speeds(signs, caplog):
    result = kinesic.search(signs, like="two")
    assert result.modalities == ("video_landmarks",)
    hits = {hit.id: hit for hit in result.hits[:4]}
    assert set(hits) == {"elsewhere", "left", "slow", "long"}
    assert hits["elsewhere"].score == pytest.approx(1, abs=0.01)
    assert_finds([hits["long"]], [("long", 3.5, 5.5)])
    ids = [hit.id for hit in result.hits]
    assert [ids.count(id) for id in ("two", "nobody", "fist", "one")] == [0, 0, 1, 1]
    assert "has nothing of them: nobody" in caplog.text


def test_an_example_with_no_landmarks_is_searched_by_its_flow(signs):
    assert kinesic.search(signs, like="nobody").modalities == ("video_flow",)
    with pytest.raises(KinesicError, match=r"every one of the examples \(nobody@0-3\)"):
        kinesic.search(signs / "video_landmarks.h5", like="nobody")


def test_a_held_sign_is_one_proposal(signs):
    proposals = kinesic.search(signs).proposals
    assert [len(proposals[id]) for id in ("slow", "long", "nobody")] == [1, 4, 0]
    assert proposals["two"][0].label == proposals["elsewhere"][0].label != proposals["fist"][0].label


def test_proposals_are_grouped_and_serve_as_annotations(sensors, tmp_path):
    kinesic.search(sensors, tmp_path / "all.csv")
    found = [(id, each) for id, own in read_predictions(tmp_path / "all.csv").items() for each in own]
    truth = [(id, *each) for id, own in SCRIPT.items() for each in own]
    assert_finds([(id, s.start, s.end) for id, s in found], [(id, at, at + n) for id, _, at, n in truth])
    pairs = {(each.label, kind) for (_, each), (_, kind, _, _) in zip(found, truth, strict=True)}
    assert len(pairs) == len(dict(pairs)) == 3
    assert ("group01", 0) in pairs

    proposals = kinesic.search(sensors, tmp_path / "labels").proposals
    (tmp_path / "m.csv").write_text("id,arm,arm_rate,annotations\nA,a.npy,50,labels/A.csv\n")
    (recording,) = read_manifest(tmp_path / "m.csv", sources=False).recordings
    assert list(recording.segments) == proposals["A"]
    (longest,) = kinesic.search(sensors, top=1).proposals["b@1-2"]
    assert longest.start == pytest.approx(6, abs=0.35)


@pytest.mark.parametrize(
    "rows", [np.zeros((1, 2)), np.ones((99, 2)), np.random.default_rng(0).normal(size=(999, 6))]
)
def test_stillness_and_noise_give_no_proposals(tmp_path, rows):
    assert kinesic.search(make_store(tmp_path / "arm.h5", {"a": rows})).proposals == {"a": []}


def test_a_lone_recording_that_is_the_example_has_no_hits(tmp_path):
    make_store(tmp_path / "arm.h5", {"a": gesture(0, 2, 10)})
    assert kinesic.search(tmp_path, tmp_path / "hits.csv", like="a").hits == ()
    assert (tmp_path / "hits.csv").read_text() == "id,start,end,score\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--like AA", "Did you mean 'A'"),
        ("--like A@3", "as in A@1.5-3"),
        ("--like A@nan-4", "as in A@1.5-3"),
        ("--like A@4-2", "does not end after it starts"),
        ("--like A@20-400", "seconds from 0 to 30"),
        ("--like A --top 0", "a whole number from 1"),
        ("--like A -o hits.eaf", "ends in .csv"),
        ("-o hits.txt", "the suffix picks the format"),
    ],
)
def test_a_bad_request_is_refused_with_its_fix(sensors, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(cli, ["search", str(sensors), "-o", "hits.csv", *words.split()])
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert not list(tmp_path.iterdir())


def test_corrected_proposals_are_not_replaced(sensors, tmp_path):
    kinesic.search(sensors, tmp_path)
    (tmp_path / "A.csv").write_text("start,end,label\n2,4,wave\n")
    with pytest.raises(KinesicError, match="--overwrite"):
        kinesic.search(sensors, tmp_path)
    assert "wave" in (tmp_path / "A.csv").read_text()
    kinesic.search(sensors, tmp_path, overwrite=True)
    assert "wave" in (tmp_path / "A.csv.1.bak").read_text()

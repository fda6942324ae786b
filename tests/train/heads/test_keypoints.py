"""Training on keypoints: what is derived from them, and mirroring."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import kinesic
from kinesic.data.recipe import Recipe
from kinesic.data.skeleton import MIRRORED
from kinesic.data.store import Features
from kinesic.data.tables.table import column_name
from kinesic.data.types import Extent
from kinesic.extract.in_memory import MemoryStore
from kinesic.extract.views import Flow
from kinesic.models.heads.context import SequenceContext
from kinesic.models.heads.skeleton import Skeleton
from kinesic.train.heads import inputs
from kinesic.train.heads.alignment import Alignment
from kinesic.train.heads.ensemble import ensemble_labels
from kinesic.train.heads.mirroring import mirror_of
from kinesic.train.heads.model import load_model
from kinesic.train.heads.skeletons import fit_skeleton
from tests.scenes import write_rows
from tests.videos import textured

NAMES = "head", "left_shoulder", "right_shoulder", "left_wrist", "right_wrist", "hips"
REST = np.array([[0, -1], [1, 0], [-1, 0], [1.2, 2], [-1.2, 2], [0, 2.5]])
LEFT, RIGHT = 3, 4


def performed(gesture, wrist, rng, *, place=(5, 5), size=1.0):
    """Return (20, 6, 2): a body whose one wrist is lifted, is shaken, or sweeps outwards."""
    phase, points = np.linspace(0, 1, 20), np.tile(REST, (20, 1, 1))
    outwards = np.sign(REST[wrist, 0])
    points[:, wrist, 1] -= {"lift": 3 * np.sin(np.pi * phase), "shake": 0.6 * np.sin(8 * np.pi * phase)}.get(
        gesture, 0
    )
    points[:, wrist, 0] += 2 * outwards * np.sin(np.pi * phase) * gesture.startswith("point")
    return (points + rng.normal(0, 0.03, points.shape)) * size + place


def study(folder, name, clips):
    header = ",".join(["time", *(f"{point}_{axis}" for point in NAMES for axis in "xy")])
    for n, (_, points) in enumerate(clips):
        write_rows(folder / f"{name}{n}.csv", header, np.c_[np.arange(20) / 10, points.reshape(20, -1)])
    rows = [(f"{name}{n}", f"{name}{n}.csv", label) for n, (label, _) in enumerate(clips)]
    return write_rows(folder / f"{name}.csv", "id,pose,label", rows)


@pytest.fixture(scope="module")
def right_handers(tmp_path_factory):
    """A run on people who stand in one place, and use the right hand for all but pointing left."""
    folder, rng = tmp_path_factory.mktemp("keypoints"), np.random.default_rng(0)
    plan = [("lift", RIGHT), ("shake", RIGHT), ("point right", RIGHT), ("point left", LEFT)] * 8
    manifest = study(folder, "train", [(label, performed(label, wrist, rng)) for label, wrist in plan])
    kinesic.run(manifest, folder / "run", set={"train.members": 1, "train.epochs": 20})
    return folder / "run"


def labels_of(run, manifest):
    return [segments[0].label for segments in kinesic.predict(run, manifest).segments.values()]


@pytest.mark.parametrize(("place", "size"), [((5, 5), 1), ((-40, 90), 0.3), ((600, 300), 80)])
def test_gestures_are_known_anywhere_and_in_either_hand_but_sides_stay_distinct(
    right_handers, tmp_path, place, size
):
    plan = [(label, wrist) for label in ("lift", "shake") for wrist in (LEFT, RIGHT)]
    plan += [("point right", RIGHT), ("point left", LEFT)]
    rng = np.random.default_rng(1)
    clips = [(label, performed(label, wrist, rng, place=place, size=size)) for label, wrist in plan]
    assert labels_of(right_handers, study(tmp_path, "new", clips)) == [label for label, _ in plan]


def test_the_final_model_keeps_the_bones_that_its_weights_were_learnt_on(right_handers):
    scored, final = (load_model(right_handers / name).skeleton(0) for name in ("fold-0", "fold-final"))
    torch.testing.assert_close(final.state_dict(), scored.state_dict())


def test_a_clip_with_nobody_in_it_gets_no_class(right_handers):
    model = load_model(right_handers / "fold-0")
    nobody = {"pose": MemoryStore(Features(np.arange(20) / 10, np.full((20, 12), np.nan)), Extent(0, 2, 10))}
    assert ensemble_labels([model], {"": nobody})[""].segments[0].label == "background"


def test_circles_that_one_hand_makes_either_way_are_not_mirrored(tmp_path):
    rng = np.random.default_rng(0)

    def clip(label, wrist):
        points = performed(label, wrist, rng)
        way = {"clockwise": 1, "anticlockwise": -1}.get(label, 0)
        circle = np.exp(1j * (way * np.linspace(0, 4 * np.pi, 20) + rng.uniform(0, 7))) * abs(way)
        points[:, wrist] += np.c_[circle.real, circle.imag]
        return label, points

    labels = ["anticlockwise", "clockwise", "lift"]
    study(tmp_path, "train", [clip(label, RIGHT) for label in labels * 4])
    found, real = [], inputs.handed_classes
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inputs, "handed_classes", lambda *each: found.append(real(*each)) or found[-1])
        kinesic.run(tmp_path / "train.csv", tmp_path / "run", epochs=1, set={"train.members": 1})
    assert [labels[number] for number in found[0]] == ["anticlockwise", "clockwise"]


def test_two_points_keep_the_gap_between_them():
    skeleton, x = fitted(np.array([[[0, 0], [gap, 0]] for gap in (15, 50, 100)]), "xy")
    assert skeleton(x[None], None, SequenceContext())[0, :, 8].tolist() == pytest.approx([0.3, 1, 2])


def test_a_keypoint_model_is_exported(right_handers, tmp_path):
    pytest.importorskip("onnx")
    assert kinesic.export(right_handers, tmp_path / "model.onnx").difference < 1e-4


def test_where_an_animal_is_can_still_be_a_class(tmp_path):
    rng = np.random.default_rng(0)

    def clips(count):
        places = {"feeder": (5, 5), "nest": (5, 40)}
        return [
            (label, performed("shake", RIGHT, rng, place=at + rng.normal(0, 2, 2)))
            for label, at in [*places.items()] * count
        ]

    kinesic.run(study(tmp_path, "train", clips(10)), tmp_path / "run", set={"train.members": 1})
    assert labels_of(tmp_path / "run", study(tmp_path, "new", clips(4))) == ["feeder", "nest"] * 4


def fitted(points, layout):
    x = torch.from_numpy(points).float().flatten(1)
    skeleton = Skeleton(x.shape[1], layout)
    fit_skeleton(skeleton, [x])
    return skeleton, x


@given(st.integers(0, 99), st.floats(0.1, 50), st.floats(-100, 100))
def test_all_features_but_the_centre_ignore_place_size_and_missing_points(seed, size, shift):
    rng = np.random.default_rng(seed)
    found = rng.random((20, 6, 1)) > 0.1
    found[:, :3] = True
    skeleton, x = fitted(np.dstack([performed("lift", RIGHT, rng), found]), "xyc")
    points, flags = skeleton.split(x)
    other = skeleton.joined((points * size + shift).where(flags > 0, 999), flags)
    before, after = (skeleton(each[:, None], None, SequenceContext())[..., 2:] for each in (x, other))
    torch.testing.assert_close(after, before, atol=0.02, rtol=0.01)


def test_bones_are_found_without_names():
    angles = np.random.default_rng(0).normal(0, 0.8, (200, 4)).cumsum(axis=1)
    chain = np.c_[np.zeros(200), np.exp(1j * angles).cumsum(axis=1)][:, [2, 0, 4, 1, 3]]
    skeleton, _ = fitted(np.dstack([chain.real, chain.imag]), "xy")
    assert set(map(tuple, skeleton.pairs.T[:4].tolist())) == {(1, 3), (0, 3), (0, 4), (2, 4)}


def test_features_come_out_the_same_a_step_at_a_time():
    skeleton, x = fitted(performed("shake", LEFT, np.random.default_rng(0)), "xy")
    context = SequenceContext(memory={})
    stepped = torch.cat([skeleton(step[None, None], None, context) for step in x])
    torch.testing.assert_close(stepped, skeleton(x[:, None], None, SequenceContext()))


def test_unsure_points_are_missing_and_a_brief_loss_is_bridged():
    rows = np.tile([0.5, 0.25, 0.9, 0.1, 0.2, 0.8], (20, 1))
    rows[2, 3:] = 7, 7, 0.2
    rows[[4, 5, *range(10, 18)]] = np.nan
    source = MemoryStore(Features(np.arange(20) / 10, rows), Extent(0, 2, 10, aspect=2.0))
    alignment = Alignment({"a": 6}, 10, False, (), keypoints={"a": "xyc"}, min_confidence=0.3)
    window = alignment.window("", {"a": source}, np.arange(21) / 10)
    assert np.flatnonzero(window.present[:, 0] == 0).tolist() == [15, 16, 17]
    assert window.values[0][2].tolist() == pytest.approx([1, 0.25, 1, 0, 0, 0])
    assert window.values[0][5].tolist() == pytest.approx([1, 0.25, 1, 0.2, 0.2, 1])


def test_mirrored_flow_is_that_of_the_mirrored_video():
    recipe = Recipe(view="flow", pooling="directions", grid=4)
    still, *moving = textured(3, shift=3)
    frames = [np.where(np.arange(96)[:, None] < 40, each, still) for each in moving]
    own, other = ([*map(Flow(recipe, 64).row, side)][-1] for side in (frames, [x[:, ::-1] for x in frames]))
    assert np.corrcoef(mirror_of(recipe, 64)(torch.from_numpy(own)[None])[0], other)[0, 1] > 0.95
    assert np.corrcoef(own, other)[0, 1] < 0.3


@pytest.mark.parametrize(
    ("names", "order"),
    [
        (["Nose", "RWrist", "LWrist"], [0, 2, 1]),
        (["earL", "earR", "tail"], [1, 0, 2]),
        (["LHeel", "RHeel", "leg"], [1, 0, 2]),
        (["leftEar", "rightEar", "lip"], [1, 0, 2]),
        (["pawR", "rear", "pawL"], [2, 1, 0]),
        (["LEFT_HIP", "nose", "RIGHT_HIP"], [2, 1, 0]),
        (["pawL_front", "nose", "pawR_front"], [2, 1, 0]),
        (["hindLPaw", "hindRPaw", "tail"], [1, 0, 2]),
        (["left_paw", "nose", "tail"], None),
        (["snout", "collar", "tail"], None),
    ],
)
def test_sides_are_read_from_names(names, order):
    channels = tuple(f"{column_name(name)}_{axis}" for name in names for axis in "xy")
    mirror = mirror_of(Recipe(view="signal", keypoints="xy", channels=channels), 6)
    assert (mirror and (mirror.order[::2] // 2).tolist()) == order


def test_landmarks_swap_sides():
    assert [MIRRORED[point] for point in (0, 2, 7, 11, 16, 32, 33, 74)] == [0, 5, 8, 12, 15, 31, 54, 53]
    assert [MIRRORED[point] for point in MIRRORED] == list(range(75))

import numpy as np
import pytest

import kinesic
from kinesic.data import dataframe
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.recipe import Recipe
from kinesic.data.skeleton import MIRRORED, POINT_NAMES
from kinesic.errors import KinesicError
from tests.stores import make_store

pd = pytest.importorskip("pandas")
parquet = pytest.importorskip("pyarrow.parquet")

ROWS = {
    id: np.arange(n * 2, dtype=np.float16).reshape(n, 2) + n for id, n in (("a", 5), ("b", 2), ("other", 3))
}


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_store(
        tmp_path / "f" / "arm.h5", ROWS, recipe=Recipe(stream="arm", view="signal", channels=("x", "time"))
    )
    make_store(tmp_path / "f" / "video.h5", ROWS, recipe=Recipe(stream="video"))
    (tmp_path / "m.csv").write_text(
        "id,video,arm,annotations,subject,room\na,a.mp4,a.npy,a.csv,007,lab\nb,b.mp4,b.npy,,008,\n"
    )
    (tmp_path / "a.csv").write_text(
        "start,end,label,tier\n0.1,0.3,wave,left\n0.4,0.5,?,left\n0.2,0.5,hold,right\n"
    )
    return tmp_path


def test_rows_have_their_labels_subjects_and_channel_names(study):
    table = kinesic.to_dataframe("f/arm.h5", "m.csv").fillna("")
    assert table.drop(columns=["x", "arm_time"]).to_dict("list") == {
        "id": [*"aaaaabb"],
        "time": [0, 0.1, 0.2, 0.3, 0.4, 0, 0.1],
        "frame": [0, 1, 2, 3, 4, 0, 1],
        "subject": ["007"] * 5 + ["008"] * 2,
        "room": ["lab"] * 5 + [""] * 2,
        "label_left": ["background", "wave", "wave", "background", "", "", ""],
        "label_right": ["background", "background", "hold", "hold", "hold", "", ""],
    }
    assert np.array_equal(table[["x", "arm_time"]], np.r_[ROWS["a"], ROWS["b"]])
    with kinesic.open_store("f/video.h5") as store:
        assert list(kinesic.to_dataframe(store, ids=["other"]).iloc[2]) == ["other", 0.2, 2, 7, 8]
    with pytest.raises(KinesicError, match="Unknown recording"):
        kinesic.to_dataframe("f/arm.h5", ids=["z"])


def test_parquet_is_the_same_table_in_batches(study, monkeypatch):
    monkeypatch.setattr(dataframe, "BATCH_ROWS", 2)
    files = kinesic.export("f", "rows.parquet", manifest="m.csv").files
    assert [path.name for path in files] == ["rows.video.parquet", "rows.arm.parquet"]
    assert parquet.ParquetFile(files[1]).num_row_groups == 4
    written, whole = pd.read_parquet(files[1]), kinesic.to_dataframe("f/arm.h5", "m.csv")
    assert written.fillna("").to_dict("list") == whole.fillna("").to_dict("list")
    monkeypatch.setattr(dataframe, "MAX_COLUMNS", 1)
    kinesic.export("f/video.h5", "wide.parquet")
    assert np.array_equal(
        np.stack(pd.read_parquet("wide.parquet")["features"]), np.concatenate([*ROWS.values()])
    )


def test_landmarks_have_mediapipes_names(tmp_path):
    recipe = Recipe(stream="video", view="landmarks", keypoints="xyc")
    table = kinesic.to_dataframe(make_store(tmp_path / "s.h5", {"a": np.arange(225.0)[None]}, recipe=recipe))
    names = "nose.x", "left_wrist.y", "right_foot_index.confidence", "right_hand_index_finger_tip.x"
    assert [table[name][0] for name in names] == [0, 15 * 3 + 1, 32 * 3 + 2, (54 + 8) * 3]
    for name, other in zip(POINT_NAMES, MIRRORED, strict=True):
        assert POINT_NAMES[other].replace("left", "right") == name.replace("left", "right")


def test_class_folders_become_a_manifest_with_the_same_recordings(tmp_path):
    for name in "train/yes/1", "train/no/1", "val/no/2":
        (tmp_path / "signs" / name).parent.mkdir(parents=True)
        np.save(tmp_path / "signs" / name, np.ones((3, 2)))
    assert kinesic.import_("folders", tmp_path / "signs", tmp_path / "m.csv").classes == ("no", "yes")
    folder, table = (read_manifest(tmp_path / name).recordings for name in ("signs", "m.csv"))
    for name in "id", "streams", "label", "split":
        assert [getattr(each, name) for each in table] == [getattr(each, name) for each in folder]

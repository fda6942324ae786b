import os
import shutil

import h5py
import numpy as np
import pytest

import kinesic
from kinesic import KinesicError
from kinesic.data import fingerprints
from kinesic.data.manifest.reader import read_manifest
from kinesic.data.store import Store
from kinesic.extract.update import share_of
from tests.extract.common import contents, leftovers, run, settings
from tests.videos import PLAIN, numbered, numbers_in, write_clips, write_frames, write_sound, write_video


@pytest.fixture
def clips(tmp_path):
    return write_clips(tmp_path / "clips", 3)[0].parent


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def extract(inputs, out, **options):
    return kinesic.extract(inputs, out, config=[PLAIN, {"extract.decoders": 1}], **options)


def firsts(out):
    """Return the number drawn in each recording's first frame."""
    with kinesic.open_store(out / "video.h5") as store:
        assert all(map(store.intact, store.ids))
        return {id: numbers_in(store[id])[0] for id in store.ids}


def test_awkward_names_and_bad_files_under_a_locale_that_is_not_utf8(tmp_path, out):
    good = ["my clips/wave 01.mp4", "Öl/手势.mp4", "cat/000.mp4", "dog/000.mp4", "dog/000.avi", "a_#1%d.avi"]
    for number, name in enumerate(good):
        write_video(tmp_path / "a" / name, numbered(1 + number, first=number))
    (tmp_path / "a/empty.mp4").touch()
    (tmp_path / "a/text.mp4").write_text("words")
    write_sound(tmp_path / "a/sound.mp4")
    names = ["video", *good, "empty.mp4", "text.mp4", "sound.mp4"]
    (manifest := tmp_path / "a/m.csv").write_text("\n".join(names), "utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    status, said = run("extract", manifest, "-o", out, *settings(PLAIN, tmp_path), env=ascii_only)
    assert status == 1, said
    assert "6 extracted, 0 up to date, 3 failed" in said
    assert "empty.mp4: the file is empty" in said
    assert said.count("no video track") == 2
    assert firsts(out) == {name: number for number, name in enumerate(good)}


def test_a_moved_source_is_kept_and_a_changed_one_is_extracted(clips, out, tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "SETTLING_NS", 0)
    assert extract(clips, out).extracted == 3
    written = (out / "video.h5").stat().st_ino
    moved = shutil.copytree(clips, tmp_path / "other disk", copy_function=shutil.copyfile)
    assert (extract(moved, out).unchanged, (out / "video.h5").stat().st_ino) == (3, written)

    before = (moved / "1.mp4").stat()
    write_video(moved / "1.mp4", numbered(12, first=77))
    os.utime(moved / "1.mp4", ns=(before.st_atime_ns, before.st_mtime_ns))
    shutil.copy(moved / "2.mp4", moved / "3.mp4")
    assert extract(moved, out).extracted == 1
    assert firsts(out) == {"0.mp4": 0, "1.mp4": 77, "2.mp4": 20, "3.mp4": 20}
    assert not leftovers(out)


def test_renumbered_frames_are_extracted_again(tmp_path, out):
    folder = write_frames(tmp_path / "a", numbered(6))
    extract(folder, out)
    (folder / "6.png").rename(folder / "7.png")
    assert extract(folder, out).extracted == 1


def test_a_source_that_goes_bad_leaves_no_stale_rows_and_no_endless_rewrites(clips, out):
    extract(clips, out)
    (clips / "1.mp4").write_text("broken")
    assert [failure.id for failure in extract(clips, out).failures] == ["1.mp4"]
    assert list(firsts(out)) == ["0.mp4", "2.mp4"]
    written = (out / "video.h5").stat().st_ino
    assert extract(clips, out).failures
    assert (out / "video.h5").stat().st_ino == written


def test_a_changed_recipe_is_refused_by_name_unless_overwritten(clips, out):
    extract(clips, out)
    with pytest.raises(KinesicError, match=r"fps native → 10\.0.*--overwrite"):
        extract(clips, out, fps=10)
    assert extract(clips, out, fps=10, overwrite=True).extracted == 3
    assert contents(out)["video"]["offsets"] == [0, 4, 8, 12]


def test_parts_of_one_video_are_recordings_on_its_clock(clips, out):
    (clips / "m.csv").write_text("id,video,start,end\na,0.mp4,0,0.2\nb,0.mp4,0.2,0.4\n")
    extract(clips / "m.csv", out)
    with kinesic.open_store(out / "video.h5") as store:
        assert numbers_in(store["b"]) == store.frames("b").tolist() == list(range(6, 12))
        assert store.extent("b").start == pytest.approx(0.2)


@pytest.mark.parametrize(("array", "rows"), [("features", 10), ("features", 9000), ("times", 10)])
def test_damage_is_found_while_a_store_is_copied_to_add_to_it(tmp_path, out, array, rows, monkeypatch):
    values = np.random.default_rng(0).random((3, rows, 64)).astype(np.float16)
    paths = [tmp_path / f"{number}.npy" for number in range(3)]
    for path, each in zip(paths, values, strict=True):
        np.save(path, each)
    (store,) = extract(paths[:1], out).stores.values()
    with monkeypatch.context() as patch:
        patch.delattr(Store, "damaged")  # A sound store needs no pass but the copy.
        assert extract(paths[:2], out).extracted == 1
    with h5py.File(store, "r+") as file:
        file[array][rows + 3] += 1
    assert extract(paths, out).extracted == 2
    with h5py.File(store) as file:
        assert np.array_equal(file["features"], np.concatenate(values))
        assert np.array_equal(file["times"][:rows], file["times"][rows : 2 * rows])


def test_damage_is_found_though_the_only_new_source_fails(clips, out):
    extract(clips, out)
    clean = contents(out)
    with h5py.File(out / "video.h5", "r+") as file:
        file["features"][13, 0] += 1
    (clips / "3.mp4").write_text("broken")
    result = extract(clips, out)
    assert (result.extracted, [each.id for each in result.failures]) == (1, ["3.mp4"])
    assert contents(out) == clean


def test_only_damaged_recordings_are_extracted_again(clips, out, caplog):
    extract(clips, out)
    clean = contents(out)
    with h5py.File(out / "video.h5", "r+") as file:
        file["features"][13, 0] += 1
    assert extract(clips, out).extracted == 1
    assert "damaged in: 1.mp4." in caplog.text
    assert contents(out) == clean


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b"colour", b"\0" * 6),
        lambda data: data.replace(b'"fps"', b'"fpx"'),
    ],
)
def test_a_store_that_cannot_be_opened_says_how_to_rebuild_it(clips, out, damage):
    path = extract(clips / "0.mp4", out).stores["video"]
    clean = contents(out)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(KinesicError, match=r"video\.h5 is damaged.*--overwrite"):
        extract(clips / "0.mp4", out)
    extract(clips / "0.mp4", out, overwrite=True)
    assert contents(out) == clean


def test_shards_that_await_a_merge_are_named_when_it_would_not_use_them(clips, out, caplog):
    extract(clips, out, shard="0/2", fps=10)
    with pytest.raises(KinesicError, match=r"no store yet.*without --shard"):
        kinesic.inspect(out)
    extract(clips, out, shard="1/2", fps=10)
    assert "other options" not in caplog.text
    assert extract(clips, out).extracted == 3
    assert "other options" in caplog.text


def test_a_torn_part_is_never_published(clips, out):
    extract(clips, out, shard="0/1")
    torn = leftovers(out)[0]
    torn.write_bytes(torn.read_bytes()[:-40])
    assert extract(clips, out).extracted == 1
    assert firsts(out) == {"0.mp4": 0, "1.mp4": 10, "2.mp4": 20}


def test_a_reader_keeps_its_store_through_a_write(clips, out):
    extract(clips, out)
    with kinesic.open_store(out / "video.h5") as reader:
        write_video(clips / "0.mp4", numbered(40, first=99))
        extract(clips, out)
        assert [numbers_in(reader[id])[0] for id in reader.ids] == [0, 10, 20]
        assert firsts(out)["0.mp4"] == 99


def test_signals_keep_their_digits_and_others_of_another_width_evict_nothing(tmp_path, out):
    signals = {"a": np.float32([[1e6 + 1, 0.1]] * 9), "b": np.ones((9, 3)), "c": np.zeros((9, 3))}
    for name, values in signals.items():
        np.save(tmp_path / name, values)
    for manifest, names in {"1.csv": "a", "2.csv": "bc"}.items():
        (tmp_path / manifest).write_text("imu,imu_rate\n" + "".join(f"{name}.npy,50\n" for name in names))
    extract(tmp_path / "1.csv", out)
    failures = extract(tmp_path / "2.csv", out).failures
    assert [failure.reason[:17] for failure in failures] == ["it has 3 channels"] * 2
    assert contents(out)["imu"]["features"] == signals["a"].tolist()


def test_shares_are_disjoint_whole_and_balanced(tmp_path):
    for number in range(20):
        (tmp_path / f"{number}.mp4").write_bytes(bytes(100 * (1 + number) ** 2))
    recordings = read_manifest(tmp_path).recordings
    shares = [share_of(recordings, index, 3) for index in range(3)]
    assert sorted(each.id for share in shares for each in share) == sorted(each.id for each in recordings)
    loads = [sum(each.streams["video"].path.stat().st_size for each in share) for share in shares]
    assert max(loads) < 1.05 * min(loads)
    with pytest.raises(KinesicError, match="from 0 to N"):
        extract(tmp_path, tmp_path / "out", shard="3/3")

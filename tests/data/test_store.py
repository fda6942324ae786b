import errno
import pickle

import h5py
import numpy as np
import pytest

import kinesic
from kinesic.data import store_writer
from kinesic.data.files import atomic_write
from kinesic.data.store import DamagedStoreError
from tests.stores import make_store

ARRAYS = {"a/b": np.float16([[1, 2], [3, 4], [5, 6]]), "手势": np.float16([[7, 8]])}


@pytest.fixture
def path(tmp_path):
    return make_store(tmp_path / "s.h5", ARRAYS)


def test_plain_h5py_reads_a_store_while_kinesic_does(path):
    with h5py.File(path) as file, kinesic.open_store(path) as store, h5py.File(path):
        for index, id in enumerate(file["ids"].asstr()):
            first, stop = file["offsets"][index : index + 2]
            assert np.array_equal(file["features"][first:stop], ARRAYS[id])
            assert np.array_equal(store[id], ARRAYS[id])
            assert store.intact(id)


def test_rows_are_read_by_half_open_time(path):
    with pickle.loads(pickle.dumps(kinesic.open_store(path))) as store:
        assert store.read("a/b", start=0.1, end=0.2).values.tolist() == [[3, 4]]


def test_a_store_that_goes_to_the_disk_in_parts_is_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(store_writer, "WRITE_BACK_BYTES", 5000)
    arrays = {str(at): np.random.default_rng(at).random((90, 16), np.float32) for at in range(9)}
    with kinesic.open_store(make_store(tmp_path / "x.h5", arrays)) as store:
        assert not store.damaged(store.ids)
        assert all(np.array_equal(store[id], rows) for id, rows in arrays.items())


def test_a_file_system_without_locks_works(path, monkeypatch):
    real = h5py.File

    def no_locks(name, mode, locking=None):
        if locking is not False:
            raise OSError(errno.ENOLCK, "unable to lock file")
        return real(name, mode, locking=locking)

    monkeypatch.setattr(h5py, "File", no_locks)
    with kinesic.open_store(path) as store:
        assert store.ids == list(ARRAYS)


@pytest.mark.parametrize("name", ["offsets", "starts", "durations", "source_rates"])
def test_a_damaged_index_is_noticed(path, name):
    with h5py.File(path, "r+") as file:
        file[name][1] += 1
    with pytest.raises(DamagedStoreError, match="index fails its checksum"):
        kinesic.open_store(path)


def test_a_failed_write_leaves_the_old_file_and_no_draft(path):
    before = path.read_bytes()
    with pytest.raises(ZeroDivisionError), atomic_write(path) as temp:
        temp.write_bytes(bytes(temp.write_text("half") // 0))
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]

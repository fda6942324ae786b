import numpy as np
import pytest

from kinesic.data.signals.holes import holes_in
from kinesic.data.signals.reader import read_signal
from kinesic.data.types import DEFAULT_RATE, Extent, Stream
from kinesic.errors import KinesicError

VALUES = [[1.5, 2], [2.5, 4], [3.5, 6]]


def parts(stream, channels=None):
    signal = read_signal(stream, channels)
    return signal.times, signal.values, signal.extent


def signal_of(tmp_path, text, channels=None, **options):
    (tmp_path / "s.csv").write_text(text)
    return parts(Stream(tmp_path / "s.csv", **options), channels)


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2\n2.5,4\n3.5,6\n",
        "Glove 2,\n,\n1.5,2\n \n2.5,4\n3.5,6\n,\n",
        "x;y\n1,5;2\n2,5;4\n3,5;6\n",
        "1,5;2\n2,5;4\n3,5;6\n",
        "# x y\n  1.5   2\n  2.5   4 \n  3.5   6\n",
        "x,y\n1.5,2\n,\n3.5,6\n",
        "x,y\n1.5,2\nNaN,NA\n3.5,6\n",
        "sample,thumb,index\n1,1.5,2\n2,2.5,4\n3,3.5,6\n",
        ",0,1\n0,1.5,2\n1,2.5,4\n2,3.5,6\n",
        "frame,x,y,label,note\n0,1.5,2,1,ok\n1,2.5,4,1,\n2,3.5,6,2,late\n",
        "x,y\n1.5,2\n2.5,4\n3.5,6\n4.5,1e-",
        "x,y,label\n1.5,2,\n2.5,4,\n3.5,6",
        "hand,x,y\nleft,1.5,2\nleft,2.5,4\nleft,3.5,6\nEnd of data\nSaved by,Ann\n",
        "Time (ms),x,y\n5000,1.5,2\n5100,2,3\n5100,3,5\n5200,3.5,6\n",
        "x,time,y\n1.5,00:01.0,2\n2.5,00:01.1,4\n,,\n3.5,00:01.2,6\n",
        "timestamp,x,y\n2024-01-01T00:00:00,1.5,2\n2024-01-01T00:00:00.1,2.5,4\n2024-01-01T00:00:00.2,3.5,6\n",
    ],
)
def test_every_form_gives_the_clean_result(tmp_path, text):
    times, values, extent = signal_of(tmp_path, text, rate=10)
    assert values.tolist() == VALUES
    assert [*times, extent.end] == pytest.approx([0, 0.1, 0.2, 0.3], abs=1e-6)


@pytest.mark.parametrize("header", ["0,1,2", "1,2,3"])
def test_column_numbers_above_fractions_are_a_header(tmp_path, header):
    assert len(signal_of(tmp_path, header + "\n0.5,1.5,2.5\n0.25,1.25,2.25\n")[0]) == 2


def test_an_empty_channel_is_zero_with_a_warning(tmp_path):
    (tmp_path / "s.csv").write_text("x,y\n1,\n2,\n")
    signal = read_signal(Stream(tmp_path / "s.csv"))
    assert signal.values.tolist() == [[1, 0], [2, 0]]
    assert signal.remarks == ("these channels are empty, so they are 0: 2",)


def test_gaps_are_filled_over_time_not_over_rows(tmp_path):
    assert signal_of(tmp_path, "time,x\n0,0\n0.1,\n1,10\n")[1].ravel().tolist() == [0, 1, 10]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,inf\n2,3\n", "infinite"),
        ("x,y\n", "no row of numbers"),
        ("time,x\n0,\n1,\n", "only gaps"),
        ("time,x\n0,1\n1,2\n0.5,3\n", "line 4: the time goes backwards"),
        ("time,x\n0,1\n0.1,2\n0.2,2\n1700000000,3\n1700000000.1,3\n", "line 5: the time jumps by 1,700,0"),
        ("timestamp,x\n0,1\n33,2\n66,3\n", "time_ms"),
        ("time,x\n2,1\n2,2\n1,3\n1,4\n0,5\n0,6\n", "line 4: the time goes backwards"),
        ("x,y\n1,2\n3,4\n5,oops\n", "line 4: y 'oops'"),
        ("x,y\n1,2\n3,4\n5\n6\n", "line 4: 1 cells"),
        ("x\n1,5\n2,5\n", "decimal commas"),
        ("x\n1\n\n3\n", "line 3: an empty row"),
        ("x,y\n1,2\n3,oops\n4\n5,6\n", r"line 3: y 'oops'(.|\n)*line 4"),
    ],
)
def test_bad_tables_name_the_cause(tmp_path, text, message):
    with pytest.raises(KinesicError, match=message):
        signal_of(tmp_path, text)


@pytest.mark.parametrize(("shape", "width"), [((60,), 1), ((60, 21, 3), 63), ((60, 2000), 2000)])
def test_arrays_keep_their_clock_when_cut(tmp_path, shape, width):
    array = np.arange(np.prod(shape)).reshape(shape)
    np.save(tmp_path / "s.npy", array)
    times, values, extent = parts(Stream(tmp_path / "s.npy", 10, start=1, end=99))
    assert (times[0], values.shape, extent) == (1, (50, width), Extent(1, 6, 10))
    assert np.array_equal(values.ravel(), array[10:].ravel())
    assert read_signal(Stream(tmp_path / "s.npy")).extent.rate == DEFAULT_RATE
    with pytest.raises(KinesicError, match="before the start"):
        read_signal(Stream(tmp_path / "s.npy", 10, start=6))


def test_archives(tmp_path):
    path = tmp_path / "s.npz"
    np.savez(path, time_ns=1_700_000_000 * 10**9 + np.array([0, 10**8, 5 * 10**8]), joints=VALUES)
    times, values, _ = parts(Stream(path))
    assert (times.tolist(), values.tolist()) == ([0, 0.1, 0.5], VALUES)
    np.savez(path, time=[0.5, 0.1, 0], joints=VALUES[::-1])
    times, values, _ = parts(Stream(path))
    assert (times.tolist(), values.tolist()) == ([0, 0.1, 0.5], VALUES)
    np.savez(path, left=VALUES, right=VALUES)
    with pytest.raises(KinesicError, match="left, right"):
        read_signal(Stream(path))


def test_pickles_and_damaged_arrays_are_refused(tmp_path):
    np.save(tmp_path / "pickled.npy", np.array([{}], object))
    np.save(tmp_path / "cut.npy", np.zeros(100))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:400])
    for name in ("pickled.npy", "cut.npy"):
        with pytest.raises(KinesicError, match=f"{name} is damaged, or holds pickled"):
            read_signal(Stream(tmp_path / name))


@pytest.mark.parametrize(
    "text", ["Y,X\n2,1.5\n4,2.5\n6,3.5\n", "y,z,x\n2,0,1.5\n4,0,2.5\n6,0,3.5\n", "1.5,2\n2.5,4\n3.5,6\n"]
)
def test_channels_are_taken_by_name_if_they_have_names(tmp_path, text):
    assert signal_of(tmp_path, text, ("x", "y"))[1].tolist() == VALUES


@pytest.mark.parametrize("header", ["x,z", "x,x"])
def test_a_channel_that_is_lacking_or_doubled_is_named(tmp_path, header):
    with pytest.raises(
        KinesicError, match=f"has the channels {header.replace(',', ', ')}, but x, y are needed"
    ):
        signal_of(tmp_path, header + "\n1,2\n", ("x", "y"))


def test_long_gaps_in_all_channels_are_holes_and_short_ones_are_filled(tmp_path):
    values = np.arange(400.0).repeat(2).reshape(-1, 2)
    values[:40] = values[100:102] = values[200:300] = values[320:380, 0] = np.nan
    np.save(tmp_path / "s.npy", values)
    signal = read_signal(Stream(tmp_path / "s.npy", 20))
    assert signal.samples.tolist() == signal.values[:, 0].tolist() == [*range(40, 200), *range(300, 400)]
    assert signal.extent == Extent(0, 20, 20)
    assert holes_in(signal.times, signal.extent).tolist() == [[-np.inf, 2], [9.95, 15]]


def test_a_hole_does_not_slow_the_rate(tmp_path):
    np.savez(tmp_path / "s.npz", time=np.r_[0:100, 5000:5100] / 20, x=np.zeros(200))
    assert read_signal(Stream(tmp_path / "s.npz")).extent.rate == pytest.approx(20)
    with pytest.raises(KinesicError, match="no samples from 15 s to 20 s"):
        read_signal(Stream(tmp_path / "s.npz", start=15, end=20))


@pytest.mark.parametrize("intervals", [[0.001] * 19 + [0.5], [0.02] * 300 + [0.2], [5.0], [0.4, 1.0, 0.7]])
def test_bursts_a_dropped_packet_and_slow_or_uneven_clocks_are_no_holes(intervals):
    times = np.cumsum([0, *intervals * 10])
    assert not len(holes_in(times, Extent(0, times[-1] + intervals[0], 1)))

"""Tables laid out as devices write them. Each holds two seconds of the same two channels, at 50 Hz."""

import datetime
import random

import numpy as np
import pytest

from kinesic.data.signals.layout import usual_layout
from kinesic.data.signals.probe import clock_of, lacks_times
from kinesic.data.signals.reader import read_signal
from kinesic.data.types import Stream
from kinesic.errors import KinesicError

COUNT = 100
VALUES = np.random.default_rng(0).normal(size=(COUNT, 2)).round(3)
TIMES = np.arange(COUNT) / 50
UNIX = 1_700_000_000


def dated(pattern, start=datetime.datetime(2023, 11, 14, 23, 59, 59)):
    return lambda n: (start + datetime.timedelta(seconds=n / 50)).strftime(pattern)


def written(folder, header, cells, *, delimiter=",", name="s.csv", count=COUNT):
    """`cells` gives a row's cells before the channels, from its number."""
    rows = (delimiter.join(map(str, [*cells(n), *VALUES[n % COUNT]])) + "\n" for n in range(count))
    (folder / name).write_text(header + "\n" * bool(header) + "".join(rows), "utf-8")
    return folder / name


def read(path, rate=None):
    layout = usual_layout([Stream(path, rate)])
    return read_signal(Stream(path, rate), layout.channels, layout.keypoints), layout.channels


def assert_clean(signal):
    np.testing.assert_array_equal(signal.values, VALUES.astype(np.float32))
    np.testing.assert_allclose(signal.times, TIMES, rtol=0, atol=1e-9)
    assert (signal.extent.start, signal.extent.end) == (0, pytest.approx(2))


ACTIGRAPH = (
    "------------ Data File Created By ActiGraph GT3X+ ActiLife v6.13.3 date format M/d/yyyy at 50 Hz ---\n"
    "Start Time 23:59:59\nEpoch Period (hh:mm:ss) 00:00:00\nCurrent Memory Address: 0\n-----------"
)
QUALISYS = (
    "NO_OF_FRAMES,100\nFREQUENCY,50\nANALOG_FREQUENCY,0\nTIME_STAMP,2022-06-03 10:47:36.627,94247.454\n"
    "DATA_INCLUDED,3D"
)
DEVICES = {
    "unix s": ("timestamp,a,b", lambda n: [f"{UNIX + 0.013 + n / 50:.3f}"]),
    "unix ms": ("timestamp,a,b", lambda n: [UNIX * 1000 + 20 * n]),
    "unix µs": ("ts,a,b", lambda n: [UNIX * 10**6 + 20_000 * n]),
    "unix ns": ("#timestamp [ns],a,b", lambda n: [UNIX * 10**9 + 123 + 20_000_000 * n]),
    "unix under any name": ("wann,a,b", lambda n: [UNIX * 1000 + 20 * n]),
    "unix named like a measurement": ("x,a,b", lambda n: [UNIX + n / 50]),
    "dates with no name, as from pandas": (",a,b", lambda n: [dated("%F %T.%f")(n)]),
    "unix with no name": (",a,b", lambda n: [UNIX * 1000 + 20 * n]),
    "unix that stands still or falls": (
        "time,began,fix,came,a,b",
        lambda n: [n / 50, UNIX * 1000, UNIX + n // 60, UNIX * 1000 + 20 * n + n % 2 * 30],
    ),
    "milliseconds in Russian": ("Время (мс),a,b", lambda n: [20 * n]),
    "a clock's name a row higher": ("Frame#,Time,wrist,\n,,a,b", lambda n: [n + 1, n / 50]),
    "unix with no header": ("", lambda n: [UNIX * 1000 + 20 * n]),
    "a wrong unit": ("time_s,a,b", lambda n: [UNIX * 1000 + 20 * n]),
    "uptime in ns that looks like unix ms": ("timestamp,a,b", lambda n: [UNIX * 1000 + 20_000_000 * n]),
    "seconds with no header": ("", lambda n: [n / 50]),
    "seconds in German": ("Zeit,a,b", lambda n: [n / 50]),
    "iso": ("recorded,a,b", lambda n: [dated("%Y-%m-%dT%H:%M:%S.%f+02:00")(n)]),
    "a date and a time over midnight": ("Date,Time,a,b", lambda n: dated("%m/%d/%Y %H:%M:%S.%f")(n).split()),
    "a coarse and a fine clock": ("timestamp,uptime_ms,a,b", lambda n: [UNIX + n // 50, 900_000 + 20 * n]),
    "whole seconds": ("timestamp,a,b", lambda n: [UNIX + n // 25 / 2]),
    "packets": ("timestamp,a,b", lambda n: [UNIX * 1000 + n // 2 * 40]),
    "sixteen bits": ("time_ms,a,b", lambda n: [(65_000 + 20 * n) % 65_536]),
    "sensor logger": ("time,seconds_elapsed,a,b", lambda n: [UNIX * 10**9 + 20_000_000 * n, n / 50]),
    "phyphox": ('"Time (s)","a","b"', lambda n: [f"{0.007 + n / 50:.9E}"]),
    "metawear": (
        "epoch (ms),time (01:00),elapsed (s),a,b",
        lambda n: [UNIX * 1000 + 20 * n, dated("%Y-%m-%dT%H.%M.%S.%f")(n), n / 50],
    ),
    "movella dot": (
        "sep=,\nDeviceTag:,1\nOutputRate:,50Hz\n\nPacketCounter,SampleTimeFine,a,b",
        lambda n: [(65_500 + n) % 2**16, (2**32 - 10**6 + 20_000 * n) % 2**32],
    ),
    "xsens mti": ("// Device: MTi-630\nPacketCounter,SampleTimeFine,a,b", lambda n: [n, 9_000_000 + 200 * n]),
    "xsens mtw": ("// Update Rate: 50.0Hz\nPacketCounter,SampleTimeFine,a,b", lambda n: [27_626 + n, ""]),
    "shimmer": (
        '"sep=,"\nShimmer_40AC_Timestamp_Unix_CAL,Shimmer_40AC_a,Shimmer_40AC_b,\nms,m/(s^2),no_units,',
        lambda n: [f"{UNIX * 1000 + 20 * n:.12E}"],
    ),
    "a row of units": ("time,a,b\nms,g,deg/s", lambda n: [20 * n]),
    "actigraph": (f"{ACTIGRAPH}\na,b", lambda n: []),
    "actigraph with stamps": (f"{ACTIGRAPH}\nTimestamp,a,b", lambda n: [dated("%m/%d/%Y %I:%M:%S.%f %p")(n)]),
    "geneactiv": (
        "Key,value\n" * 99 + "Measurement Frequency,50 Hz\n",
        lambda n: [dated("%F %T:%f")(n)[:-3]],
    ),
    "empatica": (f"{UNIX}.00, {UNIX}.00\n50.00, 50.00", lambda n: []),
    "vicon": ("Devices,,,\n50,,,\n,,EMG,\nFrame,Sub Frame,a,b\n,,V,V", lambda n: [1 + n // 2, n % 2]),
    "optitrack": (
        "Format Version,1.23,Export Frame Rate,50.000000\n\n,Type,Marker,Marker\n,Name,1,1\n,ID,1,1\n"
        ",,Position,Position\nFrame,Time (Seconds),a,b",
        lambda n: [n, n / 50],
    ),
    "qualisys": (f"{QUALISYS}\nMARKER_NAMES,head\nFrame,Time,a,b", lambda n: [n + 1, n / 50]),
    "opensignals": ('# {"device": {"sampling rate": 50}}\n# EndOfHeader', lambda n: [n % 16]),
    "delsys": ("Label: EMG 1 Unit: V\n" * 120 + "X[s],a,b", lambda n: [n / 50]),
    "rostopic": (
        "%time,field.header.seq,field.header.stamp,field.header.frame_id,a,b",
        lambda n: [UNIX * 10**9 + 20_000_000 * n, 7 + n, UNIX * 10**9 + 20_000_000 * n - 5, "imu"],
    ),
    "ros 2": (
        "header.stamp.sec,header.stamp.nanosec,a,b",
        lambda n: divmod(UNIX * 10**9 + 700_000_000 + 20_000_000 * n, 10**9),
    ),
}


@pytest.mark.parametrize("device", DEVICES)
def test_each_device_gives_the_clean_signal(tmp_path, device):
    path = written(tmp_path, *DEVICES[device])
    signal, channels = read(path)
    assert_clean(signal)
    assert channels == (
        ("a", "b") if "_a," in DEVICES[device][0] or "b" in DEVICES[device][0][-20:] else None
    )
    assert not lacks_times(path)


ENDINGS = [
    "\nEnd of recording\n",
    "# stopped,by,the,user,at,noon,today\nTotal,100\n,\n",
    "Mean,0.5,0.5\n",
    "17",
]


@pytest.mark.parametrize("device", DEVICES)
def test_a_footer_and_a_last_row_that_is_cut_short_are_left_out(tmp_path, device):
    text = (path := written(tmp_path, *DEVICES[device])).read_text("utf-8")
    for ending in ENDINGS:
        path.write_text(text + ending, "utf-8")
        assert_clean(read(path)[0])


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("header", ["", "frame,a,b", "frame,nose_score,nose_x,nose_y"])
def test_what_ends_a_short_table_does_not_change_its_columns(tmp_path, header, ending):
    path = written(tmp_path, header, lambda n: [n, 1] if "nose" in header else [n], count=12)
    clean, channels = read(path, rate=50)
    path.write_text(path.read_text() + ending)
    signal, found = read(path, rate=50)
    assert (signal.values.tolist(), signal.extent, found) == (clean.values.tolist(), clean.extent, channels)


def test_a_column_of_text_that_may_look_like_numbers_is_no_footer(tmp_path):
    assert_clean(read(written(tmp_path, "subject,a,b", lambda n: [f"{n + 8:02x}"]), rate=50)[0])


@pytest.mark.parametrize(
    "device",
    ["unix ns", "unix with no header", "iso", "seconds in German", "sixteen bits", "metawear", "movella dot"],
)
def test_rows_may_come_newest_first(tmp_path, device):
    lines = (path := written(tmp_path, *DEVICES[device])).read_text("utf-8").splitlines()
    first = clock_of(Stream(path)).first
    path.write_text("\n".join([*lines[:-COUNT], *reversed(lines[-COUNT:]), "", "End"]), "utf-8")
    assert_clean(read(path)[0])
    assert clock_of(Stream(path)).first == first


def test_a_countdown_does_not_reverse_the_rows(tmp_path):
    path = written(tmp_path, "time_left,a,b", lambda n: [2 - n / 50])
    np.testing.assert_array_equal(read(path, rate=50)[0].values[:, 1:], VALUES.astype(np.float32))


@pytest.mark.parametrize("size", [2, 3, 5, 6, 12, 20, 64, 128, 256])
def test_packet_numbers_are_no_channel_however_often_each_repeats(tmp_path, size):
    rng = random.Random(size)
    for name, step in [("paket", 1), ("block", -1), ("first", size), ("", 1)]:
        start, phase = rng.randrange(2**16), rng.randrange(size)
        cells = {n: [(start + (n + phase) // size * step) % 2**16] for n in range(max(COUNT, 5 * size))}
        path = written(tmp_path, name and f"{name},a,b", cells.get, count=len(cells))
        np.testing.assert_array_equal(read(path, rate=50)[0].values[:COUNT], VALUES.astype(np.float32))


def test_nanoseconds_keep_every_digit(tmp_path):
    signal, _ = read(written(tmp_path, "time,a,b", lambda n: [UNIX * 10**9 + 1001 * n + 1]))
    assert (signal.times * 1e9).round().tolist() == [1001 * n for n in range(COUNT)]


@pytest.mark.parametrize(
    ("name", "step"), [("time", 1), ("time", 20), ("ticks", 655), ("device_clock", 20_000)]
)
def test_a_rate_settles_a_clock_without_a_unit(tmp_path, name, step):
    assert_clean(read(written(tmp_path, f"{name},a,b", lambda n: [10**8 + step * n]), rate=50)[0])


@pytest.mark.parametrize(("first", "step"), [(0, 0.5), (UNIX, 20)])
def test_a_rate_tells_milliseconds_from_seconds(tmp_path, first, step):
    path = written(tmp_path, "time,a,b", lambda n: [first + step * n])
    assert read(path, rate=1000 / step)[0].extent.end == pytest.approx(COUNT * step / 1000)


@pytest.mark.parametrize("day", [45_244.5, 739_204.5])
def test_dates_may_count_days(tmp_path, day):
    path = written(tmp_path, "time,a,b", lambda n: [day + n / 50 / 86_400])
    np.testing.assert_allclose(read(path)[0].times, TIMES, atol=1e-4)


def test_whole_steps_of_one_are_seconds_with_a_warning(tmp_path):
    signal, _ = read(written(tmp_path, "time,a,b", lambda n: [n]))
    assert (signal.extent.end, "taken for a second" in signal.remarks[0]) == (COUNT, True)


def test_no_counter_is_a_channel_whatever_its_name_and_place(tmp_path):
    rng = random.Random(0)
    for _ in range(40):
        name = rng.choice(
            ["seq", "Nr.", "pkt", "Zähler", "q", "Sample #", "n", "index", "foo_bar", "emg_counter"]
        )
        first, wrap, place = rng.randrange(70_000), rng.choice([16, 256, 2**16, 2**32]), rng.randrange(3)
        rows = [["a", "b"], *VALUES.tolist()]
        for n, row in enumerate(rows):
            row.insert(place, (first + n) % wrap if n else name)
        (tmp_path / "s.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows), "utf-8")
        assert_clean(read(tmp_path / "s.csv", rate=50)[0])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("index", lambda n: 500 + n // 3 % 7),
        ("step_count", lambda n: n // 30),
        ("distance", lambda n: n),
        ("knee (deg)", lambda n: 2 * n),
        ("button", lambda n: n // 20 % 2),
        ("dial", lambda n: abs(n // 5 % 20 - 10)),
        ("warmth", lambda n: 20 + int(n**0.5) // 4),
        ("slider", lambda n: min(n, 300)),
        ("charge", lambda n: round(0.37 * n, 2)),
        ("contact_time", lambda n: n // 100 % 2 * 0.25),
        ("EDA (uS)", lambda n: 2 + n / 1000),
        ("t", lambda n: 21 + n // 20 / 10),
        ("second", lambda n: n % 3 / 4),
        ("adc", lambda n: UNIX + n % 5),
    ],
)
def test_no_measurement_is_taken_for_a_counter(tmp_path, name, value):
    path = written(tmp_path, f"time,{name},a,b", lambda n: [n / 50, value(n)], count=500)
    np.testing.assert_allclose(read(path)[0].values[:, 0], [value(n) for n in range(500)], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("imu_packet", lambda n: n // 4),
        ("paket", lambda n: (250 + n // 4) % 256),
        ("Zähler (-)", lambda n: n),
        ("frame", lambda n: n if n < 30 else n - 30),
        ("wann", lambda n: n / 50 + n % 3 / 200),
        ("hmm", lambda n: 655 * n),
        ("remaining", lambda n: 5000 - n),
    ],
)
def test_a_counter_may_repeat_and_a_clock_may_jitter(tmp_path, name, value):
    assert_clean(read(written(tmp_path, f"{name},a,b", lambda n: [value(n)]), rate=50)[0])


def test_a_ramp_is_a_clock_only_if_it_keeps_time_with_the_rate(tmp_path):
    path = written(tmp_path, "q,wann,a,b", lambda n: [n / 10, n / 50])
    assert read(path, rate=50)[1] == ("q", "a", "b")


def test_the_only_channel_may_count(tmp_path):
    (tmp_path / "s.csv").write_text("time,q\n" + "".join(f"{n / 50},{n}\n" for n in range(COUNT)))
    assert read(tmp_path / "s.csv")[0].values.ravel().tolist() == list(range(COUNT))


def test_lost_packets_keep_the_later_samples_in_time(tmp_path):
    path = written(tmp_path, "PacketCounter,a,b", lambda n: [(65_500 + n + 25 * (n >= 60)) % 2**16])
    signal, _ = read(path, rate=50)
    assert (signal.times[59], signal.times[60], signal.extent.end) == (59 / 50, 85 / 50, 2.5)


def test_optitracks_repeated_axes_are_named_by_body_and_quantity_but_not_by_id(tmp_path):
    header = (
        "Take Name,one\n\n,Type,Bone,Bone\n,Name,Ann:hip,Ann:hip\n,ID,5063AA,5063AA\n,,Rotation,Position\n"
    )
    signal, channels = read(written(tmp_path, header + "Frame,Time (Seconds),X,X", lambda n: [n, n / 50]))
    assert_clean(signal)
    assert channels == ("bone_hip_rotation_x", "bone_hip_position_x")


def test_markers_are_told_apart_by_the_rows_above_in_any_order_and_for_any_subject(tmp_path):
    header = "Trajectories\n50\n,,{}:{},,{}:{},\nFrame,Sub Frame,X,Y,X,Y\n,,mm,mm,mm,mm"
    one = written(tmp_path, header.format("Ann", "hip", "Ann", "toe"), lambda n: [n + 1, 0, 7, 8])
    two = written(tmp_path, header.format("Bo", "toe", "Bo", "hip"), lambda n: [n + 1, 0, 7, 8], name="2.csv")
    _, channels = read(one)
    assert channels == ("hip_x", "hip_y", "toe_x", "toe_y")
    assert read_signal(Stream(two), channels, None).values[0].tolist() == pytest.approx([*VALUES[0], 7, 8])


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("X[s],ACC X,X[s],EMG", lambda n: [n / 10, n * 5, n / 50, -n] if n < 20 else ["", "", n / 50, -n]),
        (
            "Application:, Trigno Discover\nArm (81), , Leg (82),\nEMG Time Series (s), EMG (mV), "
            "EMG Time Series (s), EMG (mV)\n, 10 Hz, , 50 Hz",
            lambda n: [n / 10, n * 5, n / 50, -n] if n < 20 else ["", "", n / 50, -n],
        ),
        ("ACC (G),EMG (mV)\n10 Hz,50 Hz", lambda n: [n * 5 if n < 20 else "", -n]),
    ],
)
def test_channels_of_different_rates_are_put_on_the_fastest(tmp_path, header, cells):
    (tmp_path / "s.csv").write_text(
        "\n".join([header, *(",".join(map(str, cells(n))) for n in range(COUNT))])
    )
    signal, _ = read(tmp_path / "s.csv")
    np.testing.assert_allclose(signal.values, [[min(n, 95), -n] for n in range(COUNT)], atol=1e-4)
    np.testing.assert_allclose(signal.times, TIMES)


@pytest.mark.parametrize(("first", "start"), [(1.0, 1.0), (0.02, 0), (-1, 0), (30, 0), (UNIX, 0)])
@pytest.mark.parametrize("header", ["time,a,b", "time,nose_score,nose_x,nose_y"])
def test_a_clock_that_starts_a_little_late_keeps_its_times(tmp_path, first, start, header):
    path = written(tmp_path, header, lambda n: [f"{first + n / 50:.2f}", 1][: header.count(",") - 1])
    signal, _ = read(path)
    assert [signal.times[0], signal.extent.start, signal.extent.end] == pytest.approx(
        [start, start, start + 2]
    )
    assert read_signal(Stream(path, offset=0)).times[0] == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\nerror,error\n3,4\n5,6\n7,8\n", "line 3: x 'error'"),
        ("Devices\n50\nx,y\n1,2\n3,4\n5,6\n\nTrajectories\n50\n", "line 8: a second table, 'Trajectories'"),
        ("time,x,y\nsoon,1,1\n1,2,2\n2,3,3\n3,4,4\n", "line 2: time 'soon'"),
    ],
)
def test_no_samples_are_lost_in_silence(tmp_path, text, message):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(KinesicError, match=message):
        read(tmp_path / "s.csv")

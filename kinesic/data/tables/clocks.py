"""Reads the clocks of devices: their names, their units, their dates, and where they start."""

import datetime
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from kinesic.data.tables.numbers import Numbers
from kinesic.data.tables.table import column_name
from kinesic.errors import KinesicError
from kinesic.guesses import report_guess

SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds", "мс", "毫秒"), 1e-3),
    **dict.fromkeys(("us", "µs", "μs", "usec", "micros", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nanos", "nanoseconds"), 1e-9),
    **dict.fromkeys(("min", "minutes"), 60.0),
}
TICKS = (1.0, 1e-3, 1e-6, 1e-9)
# Unix time from 1998 to 2049.
EPOCH_SECONDS = (9e8, 2.5e9)
# Excel and MATLAB count dates in days, which reached this in 1982.
DAY, FIRST_SERIAL_DAY = 86_400.0, 30_000
# The values at which a clock may wrap to 0: a power of two, an hour or a day.
WRAPS = (3600, 1 << 16, 86_400, 1 << 24, 86_400_000, 1 << 31, 1 << 32)
# A clock that starts later than this, or than twice its signal's length, did not start with the recording.
MAX_LATE_SECONDS = 60.0
TIME_NAME = re.compile(
    rf"(?:t|times?|time_?stamps?|datetime|elapsed(?:_time)?)(?:_?(?:{'|'.join(SECONDS_PER_UNIT)}))?"
    r"|seconds|milliseconds|millis|ms"
)
DATE_TIME = re.compile(
    r"(?:(?P<date>\d{4}[-/.]\d\d?[-/.]\d\d?)|\d\d?[-/.]\w{1,3}[-/.]\d{2,4})[T_ ,]+"
    r"(?P<h>\d\d?)[-:.](?P<m>\d\d)[-:.](?P<s>\d\d)(?:[.,:](?P<fraction>\d+))? ?(?P<half>[AP]M)?"
    r" ?(?:Z|UTC|GMT)?(?P<zone>[-+]\d\d:?\d\d)?"
)
_UNIT = re.compile(rf"(?:^|_|^t|time|stamps?)({'|'.join(SECONDS_PER_UNIT)})(?=_|$)")


@dataclass(frozen=True)
class Clock:
    """Where a signal lies in time.

    Attributes:
        first: Its first stamp, in seconds.
        length: About how long it lasts.
        start: The second of the recording at which it starts, going by its own stamps alone.
    """

    first: float
    length: float
    start: float = 0.0

    @classmethod
    def of(cls, path: Path, first: float, period: float, length: float, elapsed: float | None = None) -> Self:
        """Place a signal by its first stamp, or by a second clock's `elapsed` seconds."""
        late, unless = first if elapsed is None else elapsed, "unless a column <stream>_offset says otherwise"
        if abs(late) < 1.5 * period or late > EPOCH_SECONDS[0]:
            return cls(first, length)
        if not 0 < late <= min(MAX_LATE_SECONDS, 2 * length):
            report_guess(
                path,
                f"its clock does not start near 0, so its first sample is moved to 0 s, {unless}",
            )
            return cls(first, length)
        report_guess(
            path, f"its clock starts after 0, so it is taken to start late in the recording, {unless}"
        )
        return cls(first, length, late)


def is_time_name(name: str) -> bool:
    """Tell whether a column or an array is a clock by its name alone."""
    return bool(TIME_NAME.fullmatch(column_name(name)))


def parse_time(cell: str, numbers: Numbers) -> float:
    """Parse a number, `hh:mm:ss.fff` or a date with its time, which gives Unix time.

    A date that does not start with its year may have its day first or its month, so only its time counts.
    """
    if cell[4:5] == "-" and cell[13:14] == ":" and cell[19:20] != ":":
        try:
            moment = datetime.datetime.fromisoformat(cell)
            return (moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)).timestamp()
        except ValueError:
            pass
    if not (match := DATE_TIME.fullmatch(cell)):
        return numbers.seconds(re.sub(r"^(\d+:\d\d:\d\d):(\d{3})$", r"\1.\2", cell))
    hours = int(match["h"]) % 12 + 12 * (match["half"] == "PM") if match["half"] else int(match["h"])
    seconds = 3600 * hours + 60 * int(match["m"]) + float(f"{match['s']}.{match['fraction'] or 0}")
    if not match["date"]:
        return seconds
    day = "{}-{:0>2}-{:0>2}".format(*re.split(r"\D", match["date"]))
    return datetime.datetime.fromisoformat(f"{day}T00:00{match['zone'] or 'Z'}").timestamp() + seconds


def usual_step(stamps: np.ndarray) -> float:
    """Return the median of the steps by which stamps rise, or 0 if they never do."""
    steps = np.diff(stamps)
    steps = np.sort(steps[steps > 0])
    return float(steps[len(steps) // 2]) if len(steps) else 0.0


def epoch_tick(stamps: np.ndarray) -> float | None:
    """Return the unit in seconds in which stamps are Unix time, if their size and their steps fit one."""
    low, high = EPOCH_SECONDS
    if not len(stamps) or (first := float(stamps[0])) < low:
        return None
    tick = next((tick for tick in TICKS if low < first * tick < high), None)
    return tick if tick and usual_step(stamps) * tick <= (60 if tick == 1 else 2) else None


def tick_at(rate: float | None, stamps: np.ndarray) -> float | None:
    """Return the unit in which stamps keep time with a rate, if there is one."""
    if not rate or len(stamps) < 2:
        return None
    mean = np.ptp(unwrapped(stamps)) / (len(stamps) - 1)
    return next((tick for tick in TICKS if 0.8 < mean * tick * rate < 1.25), None)


def tick_seconds(name: str, stamps: np.ndarray, rate: float | None) -> float | None:
    """Return a clock's unit in seconds: from its name, its size or the rate. Give None if it is in doubt."""
    named = [SECONDS_PER_UNIT[unit] for unit in _UNIT.findall(column_name(name))]
    step, epoch = usual_step(stamps), epoch_tick(stamps)
    if named and not (epoch and stamps[0] * named[-1] > EPOCH_SECONDS[1]):
        return named[-1]
    if column_name(name).replace("_", "") == "sampletimefine":  # Xsens: µs on a DOT, and 10 kHz on an MTi.
        return 1e-6 if step > 1000 else 1e-4
    if tick := tick_at(rate, stamps) or epoch:  # Two weeks of uptime in ms look like Unix time.
        return tick
    if step < 2 and (stamps % 1).any():
        return DAY if stamps[0] > FIRST_SERIAL_DAY and 0 < step < 2 / DAY else 1.0
    if rate:
        return None
    if step < 2:
        return 1.0 if is_time_name(name) else None
    return 1e-9 if 2e6 <= step < 2e9 else None  # In any other unit, samples would be seconds apart.


def doubtful_unit(path: Path, name: str, stamps: np.ndarray) -> KinesicError:
    """Make the error for a clock that has no `tick_seconds`."""
    return KinesicError(
        f"{path}: {name!r} rises by {usual_step(stamps):g} a sample, which may not be seconds. "
        "Put the unit in its name (time_s, time_ms, time_us or time_ns), or give a column <stream>_rate."
    )


def unwrapped(stamps: np.ndarray) -> np.ndarray:
    """Return stamps that go on rising where their clock wraps to 0."""
    steps = np.diff(stamps)
    if (back := steps < 0).any():
        for wrap in WRAPS:
            if (abs(steps[back] + wrap) <= min(100 * usual_step(stamps), wrap / 100)).all():
                return stamps + wrap * np.r_[0, back.cumsum()]
    return stamps


def elapsed_seconds(stamps: np.ndarray, tick: float) -> np.ndarray:
    """Return the seconds from the first stamp. Whole numbers keep every digit."""
    stamps = unwrapped(stamps)
    seconds = (stamps - stamps[:1]) / (1e9 if tick == 1e-9 else 1 / tick)  # 1 / 1e-9 is not exact.
    # A float holds Unix time to a quarter of a microsecond, and the rest is noise.
    return seconds.round(6) if stamps.dtype.kind == "f" and epoch_tick(stamps[:2]) == tick else seconds


def read_clock(
    path: Path, name: str, stamps: np.ndarray, rate: float | None
) -> tuple[np.ndarray, Clock] | tuple[None, None]:
    """Turn stamps into seconds from the first. Give None if their unit is unknown but there is a rate."""
    if not (tick := tick_seconds(name, stamps, rate)):
        if not rate:
            raise doubtful_unit(path, name, stamps)
        return None, None
    times = elapsed_seconds(stamps, tick)
    period = usual_step(times)
    return times, Clock.of(path, float(stamps[0]) * tick, period, float(times[-1]) + period)

"""Reads a table of samples, with or without a header, and on whichever clock it has."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from kinesic.data.signals.columns import (
    MIN_RAMP_VALUES,
    SignalColumn,
    columns_of,
    is_newest_first,
    sample_numbers,
)
from kinesic.data.signals.headers import read_header, take_rows
from kinesic.data.tables.clocks import (
    DAY,
    Clock,
    doubtful_unit,
    elapsed_seconds,
    epoch_tick,
    tick_seconds,
    unwrapped,
    usual_step,
)
from kinesic.data.tables.numbers import Numbers
from kinesic.data.tables.samples import Samples, open_signal_rows, parse_samples
from kinesic.data.tables.sheets import HEAD_ROWS, Row
from kinesic.errors import KinesicError, listing, raise_faults
from kinesic.guesses import report_guess

# Where a column's name does not tell its role, its values are checked over this many rows.
PROOF_ROWS, PROOF_CELLS = 1000, 200_000
UNIT_NAMES = {DAY: "days", 1.0: "s", 1e-3: "ms", 1e-6: "µs", 1e-9: "ns"}


class SignalTable:
    """A table whose first rows have been read. `open_table` makes one.

    Attributes:
        rate: The manifest's, or else the header's.
        ticks: The unit in seconds of each usable clock, by the index of its column.
        timer: The clock that times the samples, if there is one.
    """

    columns: list[SignalColumn]

    def __init__(self, path: Path, delimiter: str, rows: Iterator[Row], rate: float | None) -> None:
        self.path = path
        self.header, self._rows = read_header(path, rows, delimiter)
        self.rate = rate or self.header.rate
        self._read_head(delimiter)
        if is_newest_first(self.columns):
            report_guess(path, "its newest row comes first, so the rows are read from the last")
            self._rows = _reversed(itertools.chain(self._head, self._rows))
            self._read_head(delimiter)
        if any(each.is_doubtful for each in self.columns):
            self._head += itertools.islice(self._rows, min(PROOF_ROWS, PROOF_CELLS // len(self.columns)))
            known = {each.index for each in self.channels if not each.is_doubtful}
            more = [cells for _, cells in self._head]
            self.columns = columns_of(self.header, more, self._numbers, self.rate, known)
        clocks = [
            each
            for each in self.columns
            if each.role == "clock"
            and (usual_step(each.values) or (each.is_named_time and (len(each.values) or not self.rate)))
        ]
        if not clocks and not self.rate:
            clocks = [each for each in self.columns if each.role == "ramp" and (each.values % 1).any()]
        ticks = ((c.index, 1.0 if c.dated else tick_seconds(c.typed, c.values, self.rate)) for c in clocks)
        self.ticks = {index: tick for index, tick in ticks if tick}
        self.timer = max((self.columns[index] for index in self.ticks), key=self._rank, default=None)
        self._own_clocks = self._slower_clocks()
        self._report()

    def _read_head(self, delimiter: str) -> None:
        self._head = take_rows(self._rows, HEAD_ROWS)
        self._numbers = Numbers(self.path, [cells for _, cells in self._head], delimiter)
        self.columns = columns_of(self.header, self._numbers.rows, self._numbers, self.rate)

    @property
    def channels(self) -> list[SignalColumn]:
        return [each for each in self.columns if each.role == "channel"]

    @property
    def states_times(self) -> bool:
        """Whether it has a clock or a rate. An unusable clock counts, so that `read` can say why."""
        return bool(self.timer or self.header.rate or any(each.is_named_time for each in self.columns))

    def clock(self) -> Clock | None:
        """Return where the signal lies in time. Its length is estimated from the file's size."""
        sizes = [len(" ".join(cells)) + 1 for _, cells in self._head if any(cells)]
        count = self.path.stat().st_size * len(sizes) / max(1, sum(sizes))
        if not self.timer or not len(self.timer.values):
            return Clock(self.header.began, count / self.rate) if self.header.began and self.rate else None
        tick, stamps = self.ticks[self.timer.index], self.timer.values
        period = float(np.ptp(unwrapped(stamps))) * tick / max(1, len(stamps) - 1) or 0.01
        others = (self.columns[index] for index in self.ticks if "elapsed" in self.columns[index].name)
        elapsed = next((c.values[0] * self.ticks[c.index] for c in others if len(c.values)), None)
        fraction = self._nanoseconds_of(self.timer)
        first = float(stamps[0] * tick + (fraction.values[:1].sum() / 1e9 if fraction else 0))
        return Clock.of(self.path, first, period, period * count, elapsed)

    def read(self, names: Sequence[str] | None) -> Samples:
        """Read the rest. Under a header, the values are those of `names`, in that order."""
        path, taken = self.path, self._taken(names)
        # An older run may have the clock among its channels. Its samples were then timed by the rate.
        timer = None if self.timer in taken else self.timer
        unusable = [each for each in self.columns if each.is_named_time and each not in taken]
        if unusable and not (timer or self.rate):
            raise doubtful_unit(path, unusable[0].name, unusable[0].values)
        counters = [] if timer else [c for c in self.columns if c.role == "counter" and c.name]
        counter = next((each for each in counters if sample_numbers(each.values) is not None), None)
        fraction = timer and self._nanoseconds_of(timer)
        table, place, lines = self._parse(timer, [*taken, counter, fraction])
        values, times = table[:, [place[each] for each in taken]], None
        if timer:
            stamps = table[:, place[timer]]
            faults = [f"{path}, line {line}: there is no time" for line in lines[~np.isfinite(stamps)]]
            raise_faults(f"{path} cannot be used", faults)
            times = elapsed_seconds(stamps, self.ticks[timer.index])
            if fraction:
                times += (table[:, place[fraction]] - table[0, place[fraction]]) / 1e9
        for channel, column in zip(values.T, taken, strict=True):
            if timer and (own := self._own_clocks.get(column.index)):
                _resample(channel, table[:, place[own]], stamps)
            elif not timer and (rate := self.header.rates.get(column.index)) and rate != self.header.rate:
                numbers = np.arange(len(values))
                _resample(channel, numbers / rate, numbers / max(self.header.rates.values()))
        frames = sample_numbers(table[:, place[counter]]) if counter else None
        clock = self.clock() if timer is self.timer else None
        return Samples(values, times, clock, frames, self.rate, lines, tuple(self._remarks(names, taken)))

    def _parse(
        self, timer: SignalColumn | None, others: Sequence[SignalColumn | None]
    ) -> tuple[np.ndarray, dict[SignalColumn, int], np.ndarray]:
        """Return the numbers of the clocks and of `others`, each column's place in them, and their lines."""
        bases = {each.index: 0 for each in (timer, *self._own_clocks.values()) if each}
        if timer and timer.values[:1].sum() > 2**53:  # A float would lose its last digits.
            bases[timer.index] = int(timer.values[0])
        used = {*bases, *(each.index for each in others if each)}
        names = [(c.name or f"column {c.index + 1}") if c.index in used else "" for c in self.columns]
        rows = itertools.chain(self._head, self._rows)
        table, lines = parse_samples(self.path, rows, names, self._numbers, bases)
        if timer and not (filled := ~np.isnan(table).all(axis=1)).all():
            table, lines = table[filled], lines[filled]
        return table, {self.columns[index]: place for place, index in enumerate(sorted(used))}, lines

    def names_for(self, width: int) -> tuple[str, ...] | None:
        """Return the columns that kinesic 1.0 read, if `width` shows that it took counters or clocks too."""
        spare = [each for each in self.columns if each.role not in ("channel", "note") and not each.dated]
        # It took a row of units for the names, and then recognised no column at all.
        spare = [each for each in spare if self.header.units or not each.was_never_a_channel]
        if not 0 < (lacking := width - len(self.channels)) <= len(spare):
            return None
        taken = sorted([*self.channels, *spare[:lacking]], key=lambda each: each.index)
        return tuple(each.name for each in taken)

    def _rank(self, clock: SignalColumn) -> tuple[object, ...]:
        """Prefer a clock that never falls, then a fine one, and then Unix time, which other devices share."""
        steps = np.diff(unwrapped(clock.values))
        rises = len(steps) if self._nanoseconds_of(clock) else int((steps > 0).sum())
        return bool(rises) and (steps >= 0).all(), rises, bool(epoch_tick(clock.values)), clock.is_named_time

    def _nanoseconds_of(self, clock: SignalColumn) -> SignalColumn | None:
        """Return the column that holds the rest of a stamp in whole seconds, as in ROS."""
        stem = re.sub(r"secs?$", "", clock.name)
        names = f"{stem}nsecs", f"{stem}nsec", f"{stem}nanosec"
        return next((each for each in self.columns if each.name in names), None)

    def _slower_clocks(self) -> dict[int, SignalColumn]:
        """If each channel has its own clock, make the fastest the timer. Return the others, by channel."""
        owners, owner = {}, None
        for column in self.columns:
            if column.index in self.ticks:
                owner = column
            elif owner and column.role == "channel":
                owners[column.index] = owner
        clocks = {each.index: each for each in owners.values()}.values()
        if len(clocks) < 2 or len({self.ticks[each.index] for each in clocks}) > 1:
            return {}
        if any(epoch_tick(each.values) or not (np.diff(each.values) > 0).all() for each in clocks):
            return {}
        steps = {each.index: usual_step(each.values) for each in clocks}
        fastest = min(clocks, key=lambda each: steps[each.index])
        slower = {i: each for i, each in owners.items() if steps[each.index] > 1.02 * steps[fastest.index]}
        self.timer = fastest if slower else self.timer
        return slower

    def _taken(self, names: Sequence[str] | None) -> list[SignalColumn]:
        present = [each.name for each in self.channels]
        if not names or present == list(names) or (self.header.is_numbered and " " not in names[0]):
            return self.channels
        known = [each.name if each.role != "note" else None for each in self.columns]
        if len(names) == 1 == len(present) and names[0] not in known:
            return self.channels  # A lone channel has no order to get wrong.
        if any(known.count(name) != 1 or names.count(name) != 1 for name in names):
            raise KinesicError(
                f"{self.path} has the channels {listing(present)}, but {listing(names)} are needed. "
                "Head its columns with those names, each once, in any order."
            )
        return [self.columns[known.index(name)] for name in names]

    def _remarks(self, names: Sequence[str] | None, taken: list[SignalColumn]) -> Iterator[str]:
        if names and len(taken) == 1 and not self.header.is_numbered and taken[0].name != names[0]:
            yield f"its only channel, {taken[0].name}, is taken for {names[0]}"
        if (timer := self.timer) and timer.typed.lower() in ("t", "time", "timestamp") and not self.rate:
            counts = (np.diff(timer.values) == 1).sum() > MIN_RAMP_VALUES
            if counts and not timer.dated and not epoch_tick(timer.values):
                fix = "If not, name the unit, as in time_ms, or give a column <stream>_rate"
                yield f"{timer.name} rises by 1 a sample, which is taken for a second. {fix}"

    def _report(self) -> None:
        for column in self.columns:
            called = column.name if column.name and not self.header.is_numbered else column.index + 1
            if column is self.timer:
                unit = UNIT_NAMES.get(tick := self.ticks[column.index], f"units of {tick:g} s")
                report_guess(self.path, f"the column {called!r} is taken as the clock, in {unit}")
            elif column.role != "channel":
                report_guess(self.path, f"the column {called!r} is left out of the channels")
        if not self.timer and self.rate and self.rate == self.header.rate:
            report_guess(self.path, f"its header is taken to give the rate, {self.rate:g} samples a second")
        # Parsing one cell reports decimal commas now. The worker process that reads the rest cannot log.
        read = [each.role == "channel" or each is self.timer for each in self.columns]
        for cell in (
            cell for row in self._numbers.rows for cell in itertools.compress(row, read) if "," in cell
        ):
            with contextlib.suppress(ValueError):
                self._numbers.number(cell)
                break


@contextlib.contextmanager
def open_table(path: Path, rate: float | None = None) -> Iterator[SignalTable]:
    """Open a signal's table, given the manifest's rate for it."""
    with open_signal_rows(path) as (delimiter, rows):
        yield SignalTable(path, delimiter, rows, rate)


def _reversed(rows: Iterator[Row]) -> Iterator[Row]:
    """Yield rows from the last. Meanwhile each is one string, which takes far less memory than its cells."""
    packed = [(line, "\x1f".join(cells)) for line, cells in rows]
    return ((line, text.split("\x1f")) for line, text in reversed(packed))


def _resample(values: np.ndarray, own_times: np.ndarray, times: np.ndarray) -> None:
    """Move a slower channel onto `times`, in place. Below its last sample, its cells are empty or 0."""
    known = ~np.isnan(values) & (own_times > np.fmax.accumulate(np.r_[-np.inf, own_times[:-1]]))
    if known.any():
        values[:] = np.interp(times, own_times[known], values[known])

"""Lays all recordings end to end on one clock, and reads a store's rows at its steps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kinesic.data.signals.holes import longest_pause
from kinesic.data.store import BLOCK_BYTES, Store
from kinesic.data.types import SLACK_SECONDS, runs_of

# A step is the mean of this many rows at most.
MAX_SAMPLES = 4
# A point that is lost for no longer than this stays where it was seen.
MAX_LOST_SECONDS = 0.5
# Steps a second, unless an example would then have fewer or more steps than these.
USUAL_RATE, FEWEST_STEPS, MOST_STEPS = 10.0, 8, 80


class Description(NamedTuple):
    """What is compared of each step.

    Attributes:
        values: (steps, width) float32, near to each other where steps are alike.
        present: (steps,) whether there is anything to compare.
        active: (steps,) whether someone is moving, or holds a gesture.
        mirror: (width,) the order of the values in a mirror image, as far as that is known.
    """

    values: np.ndarray
    present: np.ndarray
    active: np.ndarray
    mirror: np.ndarray


def step_rate(stores: list[Store], durations: list[float]) -> float:
    """Return the steps a second that suit the examples' durations, and at most the slowest store's rate."""
    rate = USUAL_RATE
    if durations:
        rate = max(min(rate, MOST_STEPS / max(durations)), FEWEST_STEPS / min(durations))
    rows = [store.offsets[-1] / sum(store.extent(id).duration for id in store.ids) for store in stores]
    return float(f"{min(rate, *rows):.2g}")


class Steps:
    """Steps of `1 / rate` seconds. An empty step comes before each recording, and after the last.

    Attributes:
        owners: (steps,) the recording of each, as an index into `ids`, or -1.
        firsts: (recordings,) the first step of each; `stops` has the step after its last.
    """

    def __init__(self, stores: list[Store], rate: float) -> None:
        spans: dict[str, tuple[float, float]] = {}
        for store in stores:
            for id, extent in zip(store.ids, map(store.extent, store.ids), strict=True):
                start, end = spans.get(id, (np.inf, -np.inf))
                spans[id] = min(start, extent.start), max(end, extent.end)
        self.ids, self.rate, self._spans = list(spans), rate, np.array([*spans.values()])
        counts = np.maximum(1, np.round(np.diff(self._spans)[:, 0] * rate).astype(int))
        self.stops = np.cumsum(counts + 1)
        self.firsts = self.stops - counts
        self.owners = np.r_[np.repeat(np.arange(len(counts)), counts + 1), -1]
        self.owners[self.firsts - 1] = -1

    def between(self, id: str, start: float, end: float) -> tuple[int, int]:
        """Return the first of a recording's steps that touch `[start, end)`, and the one after the last."""
        owner = self.ids.index(id)
        first, stop = self.firsts[owner], self.stops[owner]
        low, high = first + (np.array([start, end]) - self._spans[owner, 0]) * self.rate
        low = int(np.clip(np.floor(low + SLACK_SECONDS), first, stop - 1))
        return low, int(np.clip(np.ceil(high - SLACK_SECONDS), low + 1, stop))

    def seconds(self, first: int, stop: int) -> tuple[str, float, float]:
        """Return the recording, the start and the end of a range of steps."""
        owner = self.owners[first]
        start, end = self._spans[owner, 0] + (np.array([first, stop]) - self.firsts[owner]) / self.rate
        end = self._spans[owner, 1] if stop == self.stops[owner] else end
        return self.ids[owner], round(float(start), 6), round(float(end), 6)

    def nearest(self, numbers: np.ndarray, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each step in `numbers`, return the index of the nearest that is `found`, and if it is close."""
        nearest, known, lost = np.arange(len(found)), np.flatnonzero(found), numbers[~found]
        if not len(known):
            return nearest, found
        nearest[~found] = known[np.searchsorted((numbers[known[1:]] + numbers[known[:-1]]) / 2, lost)]
        close = abs(numbers[nearest] - numbers) <= MAX_LOST_SECONDS * self.rate
        return nearest, close & (self.owners[numbers[nearest]] == self.owners[numbers])

    def bridged(self, flags: np.ndarray, seconds: float) -> np.ndarray:
        """Return (steps,) flags with their gaps of up to `seconds` filled, within each recording."""
        firsts, stops = runs_of(flags)
        within = self.owners[firsts - 1] == self.owners[stops % len(flags)]
        short = (stops - firsts <= seconds * self.rate) & within
        return np.repeat(flags[firsts] | short, stops - firsts) & (self.owners >= 0)

    def velocities(self, values: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Return central differences a second. Nothing changes towards a step that is not present."""
        changes = np.diff(values, axis=0)
        changes[~(present[1:] & present[:-1])] = 0
        velocities = np.zeros_like(values)
        np.add(changes[1:], changes[:-1], out=velocities[1:-1])
        velocities *= self.rate / 2
        return velocities

    def read(self, store: Store, columns: slice | np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield, a few megabytes at a time, steps' numbers and their (steps, columns) float32 values.

        Steps in a signal's holes, and those of absent rows, are left out.
        """
        places = {id: place for place, id in enumerate(self.ids)}
        owners = np.array([places[id] for id in store.ids])
        # Each recording's rows are put on one rising clock, with a step to spare at both ends.
        lengths = np.diff(self._spans[owners])[:, 0]
        origins = np.cumsum(lengths + 2 / self.rate) - lengths
        counts, sizes = np.diff(store.offsets), (self.stops - self.firsts)[owners]
        times = store.all_times() - np.repeat(self._spans[owners, 0], counts)
        times = times.clip(-0.5 / self.rate, np.repeat(lengths, counts) + 0.5 / self.rate)
        times += np.repeat(origins, counts)
        own = np.repeat(np.arange(len(owners)), sizes)
        ticks = np.arange(len(own)) - (np.cumsum(sizes) - sizes)[own]
        # A missing point is stored as zeros, which must not enter a mean.
        limit = 1 if "c" in (store.recipe.keypoints or "") else MAX_SAMPLES
        samples = int(np.clip(round(len(times) / len(own)), 1, limit))
        moments = origins[own] + (ticks + (np.arange(samples)[:, None] + 0.5) / samples) / self.rate
        rows = np.searchsorted(times, moments, "right") - 1
        rows = rows.clip(store.offsets[own], store.offsets[own + 1] - 1)
        numbers = self.firsts[owners][own] + ticks
        if store.recipe.is_signal:
            sampled = (abs(moments - times[rows]) <= longest_pause(times)).all(axis=0)
            numbers, rows = numbers[sampled], rows[:, sampled]
        blocks = rows[0] // max(1, BLOCK_BYTES // (4 * store.width))
        for first, stop in zip(*runs_of(blocks), strict=True):
            wanted = rows[:, first:stop]
            block = store.block(wanted[0, 0], wanted[-1, -1] + 1)[:, columns]
            values = block[wanted - wanted[0, 0]].astype(np.float32)
            values = values[0] if samples == 1 else values.mean(axis=0)
            present = ~np.isnan(values[:, 0])
            yield numbers[first:stop][present], values if present.all() else values[present]

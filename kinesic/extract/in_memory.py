"""Gathers features in memory, a recording at a time, for a model to read as it would a store."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from kinesic.data.signals.holes import NO_HOLES, holes_in
from kinesic.data.store import Features, rows_covering
from kinesic.data.types import Extent
from kinesic.errors import Failure
from kinesic.extract.engine import Engine
from kinesic.extract.jobs import Chunk, Failed, Job


@dataclass(frozen=True)
class MemoryStore:
    """One modality of one recording, with the reading methods of a store. They ignore the id."""

    features: Features
    span: Extent
    gaps: np.ndarray = field(default_factory=NO_HOLES.copy)

    @classmethod
    def of(cls, chunks: Sequence[Chunk], span: Extent, *, signal: bool = False) -> "MemoryStore":
        times = np.concatenate([chunk.times.repeat(chunk.repeats) for chunk in chunks])
        values = np.concatenate([chunk.values.repeat(chunk.repeats, axis=0) for chunk in chunks])
        return cls(Features(times, values), span, holes_in(times, span) if signal else NO_HOLES)

    def extent(self, id: str) -> Extent:
        return self.span

    def times(self, id: str) -> np.ndarray:
        return self.features.times

    def holes(self, id: str) -> np.ndarray:
        return self.gaps

    def covering(self, id: str, start: float, end: float) -> Features:
        part = rows_covering(self.features.times, start, end, 0, len(self.features.times))
        return Features(self.features.times[part], self.features.values[part])


@dataclass
class RecordingFeatures:
    """One recording's rows by modality, the streams that failed, and warnings about the others."""

    rows: dict[str, MemoryStore] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def gather(
    engine: Engine, jobs: Sequence[Job], widths: Mapping[str, int]
) -> Generator[tuple[str, RecordingFeatures]]:
    """Yield each recording as soon as its last job ends, and keep nothing of it."""
    left = Counter(job.id for job in jobs)
    recordings: dict[str, RecordingFeatures] = defaultdict(RecordingFeatures)
    with contextlib.closing(engine.collect(jobs, lambda *_: list[Chunk]())) as results:
        for job, chunks, end in results:
            recording, reasons = recordings[job.id], []
            if isinstance(end, Failed):
                reasons.append(end.reason)
            else:
                recording.remarks += [f"{job.stream.path}: {remark}." for remark in end.remarks]
                for name, recipe in job.recipes.items():
                    recording.rows[name] = MemoryStore.of(chunks[name], end.extent, signal=recipe.is_signal)
                    if (width := chunks[name][0].values.shape[1]) != widths[name]:
                        reasons.append(f"it has {width} channels, but the run's {name} has {widths[name]}")
            recording.failures += [Failure(job.id, job.stream.path, reason) for reason in reasons[:1]]
            left[job.id] -= 1
            if not left[job.id]:
                yield job.id, recordings.pop(job.id)

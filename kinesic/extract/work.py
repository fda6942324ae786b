"""Runs jobs into parts."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from kinesic.extract.engine import Engine
from kinesic.extract.jobs import Chunk, Failed, Finished, Job
from kinesic.extract.parts import PartWriter

NOT_FINITE = "its features are not finite. If the encoder overflows, use --precision bf16 or fp32"

# A job's fingerprint, and how it ended.
Ending = tuple[str, Finished | Failed]


def write_parts(engine: Engine, jobs: Sequence[Job], folders: dict[str, Path]) -> Iterator[Ending]:
    """Extract jobs into each modality's parts folder. Yields how each one ends."""
    writers: dict[tuple[int, str], PartWriter] = {}
    spoilt: set[int] = set()
    try:
        with contextlib.closing(engine.run(jobs, next(iter(folders.values())).parents[1])) as messages:
            for job, message in messages:
                if isinstance(message, Chunk):
                    if (key := (id(job), message.modality)) not in writers:
                        writers[key] = PartWriter(folders[message.modality] / job.fingerprint)
                    writers[key].add(message)
                    if message.values.dtype != np.float16 and not np.isfinite(message.values).all():
                        spoilt.add(id(job))
                    continue
                end = Failed(NOT_FINITE) if id(job) in spoilt else message
                for key in writers.keys() & {(id(job), name) for name in job.recipes}:
                    writers[key].finish(end.extent) if isinstance(end, Finished) else writers[key].discard()
                    del writers[key]
                yield job.fingerprint, end
    except OSError as error:
        error.filename = error.filename or str(next(iter(folders.values())).parents[1])
        raise
    finally:
        for writer in writers.values():
            writer.discard()

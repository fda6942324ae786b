"""Warns when scores rest on labels that began as a model's proposals, since those flatter the model."""

from collections.abc import Iterable, Sequence

from kinesic.data.types import Recording
from kinesic.errors import counted, listing


def proposed_ids(recordings: Iterable[Recording]) -> tuple[str, ...]:
    """Return the recordings whose labels began as proposals."""
    return tuple(each.id for each in recordings if each.proposed)


def proposal_notes(proposed: Sequence[str], scored: Iterable[str]) -> list[str]:
    """Return the sentence that goes with the scores of these recordings, if they need one."""
    if not (ids := sorted(set(proposed).intersection(scored))):
        return []
    return [
        f"The labels of {counted(len(ids), 'scored recording')} ({listing(ids, limit=3)}) began as a model's "
        "proposals, which flatters the scores. For a fair test, set `split` to test in rows that are "
        "labelled from scratch."
    ]

"""Matches the channels of signal tables by name, so that their order does not matter."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from kinesic.data.recordings import Stream
from kinesic.data.signals import signal_layout
from kinesic.errors import KinesicError

VOTING_FILES = 200


def usual_channels(streams: Sequence[Stream]) -> tuple[str, ...] | None:
    """Return the channel names that most of these signals' headers have, in the first one's order."""
    paths: list[Path] = list(dict.fromkeys(stream.path for stream in streams))
    votes: Counter[frozenset[str]] = Counter()
    orders: dict[frozenset[str], list[str]] = {}
    for path in paths[:: len(paths) // VOTING_FILES + 1]:
        with contextlib.suppress(KinesicError, OSError):  # It fails by name, and alone, when it is read.
            if names := signal_layout(path)[1]:
                votes[frozenset(names)] += 1
                orders.setdefault(frozenset(names), names)
    return tuple(orders[votes.most_common(1)[0][0]]) if votes else None

"""The message in which the learner sends its proposals to the server."""

from typing import NamedTuple

import numpy as np

from kinesic.data.types import Segment
from kinesic.pipeline.inference.ranking import Candidate


class Proposals(NamedTuple):
    """One model's proposals for one recording.

    Attributes:
        change: The model has learnt the labels as they were at this change.
        segments: They fill the recording in each tier that has a model, whatever is labelled there.
        doubts: By tier, (n, 3): a start, an end, and 1 minus the probability of the likeliest class.
        candidates: The unchecked stretches, or the clip, with how much each is worth labelling.
        serial: Counts the proposals that the server has received.
    """

    id: str
    change: int
    segments: tuple[Segment, ...]
    doubts: dict[str, np.ndarray]
    candidates: tuple[Candidate, ...]
    serial: int = 0

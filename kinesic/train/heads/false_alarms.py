"""Drops isolated gestures whose confidence is far below that of the correct ones in validation."""

from collections.abc import Iterable, Sequence

import numpy as np

from kinesic.data.runs.records import RecordingResult
from kinesic.data.types import BACKGROUND, Segment, segment_at

# The threshold is this share of the confidence that nine in ten true gestures have, up to a limit.
RATIO, QUANTILE, LIMIT = 0.55, 0.1, 0.4
MIN_GESTURES = 10


def least_confidence(validation: Iterable[RecordingResult]) -> float:
    """Return the confidence below which a gesture is dropped, or 0 if too few gestures were correct."""
    confidences = []
    for result in validation:
        gestures = [each for each in result.predicted if each.label != BACKGROUND]
        truths = segment_at(result.truth, np.array([(each.start + each.end) / 2 for each in gestures]))
        pairs = zip(gestures, truths, strict=True)
        confidences += [
            each.confidence or 0 for each, at in pairs if at >= 0 and result.truth[at].label == each.label
        ]
    if len(confidences) < MIN_GESTURES:
        return 0.0
    return min(LIMIT, RATIO * float(np.quantile(confidences, QUANTILE)))


def without_doubtful(segments: Sequence[Segment], least: float) -> list[Segment]:
    """Drop each gesture between two pauses whose confidence is under `least`, and join the pauses."""
    kept: list[Segment] = []
    for each in segments:
        kept.append(each)
        between_pauses = len(kept) > 2 and kept[-3].label == each.label == BACKGROUND
        if between_pauses and (kept[-2].confidence or 0) < least:
            pauses = kept[-3], each
            seconds = [pause.end - pause.start + 1e-9 for pause in pauses]
            confidence = float(np.average([pause.confidence or 0 for pause in pauses], weights=seconds))
            kept[-3:] = [Segment(kept[-3].start, each.end, BACKGROUND, confidence)]
    return kept

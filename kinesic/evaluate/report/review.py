"""Picks the moments most worth a second look, and hands them to ELAN."""

import heapq
import logging
from collections.abc import Sequence
from pathlib import Path

from kinesic.data.formats.elan_writer import write_eaf
from kinesic.data.names import safe_name
from kinesic.data.outputs import Outputs
from kinesic.data.runs.records import RecordingResult
from kinesic.data.types import BACKGROUND, Segment
from kinesic.errors import listing
from kinesic.evaluate.report.moments import PairedStretch, stretches

log = logging.getLogger(__name__)

MAX_OF_A_KIND = 25
CERTAIN = 0.9


def review_list(results: Sequence[RecordingResult], *, clips: bool) -> list[PairedStretch]:
    """Return the most disputed stretches, by seconds × confidence, then the least certain of the others."""
    disputed, uncertain = [], []
    for row, result in enumerate(results):
        for item in stretches(row, result, clip=clips):
            confidence = 1 if item.confidence is None else item.confidence
            if item.wrong:
                disputed.append((confidence * (1 if clips else item.end - item.start), item))
            elif confidence < CERTAIN:
                uncertain.append((-confidence, item))
    firsts = (heapq.nlargest(MAX_OF_A_KIND, kind, key=lambda pair: pair[0]) for kind in (disputed, uncertain))
    return [item for kind in firsts for _, item in kind]


def write_review(
    folder: Path, results: Sequence[RecordingResult], items: list[PairedStretch]
) -> dict[int, str]:
    """Write `review/<id>.eaf` for the items' recordings, sparing edited files. Return the names by row."""
    names = {item.row: f"{safe_name(results[item.row].id)}.eaf" for item in items}
    outputs, kept = Outputs("evaluate"), []
    for row, name in names.items():
        result, path = results[row], folder / "review" / name
        if path.exists() and not outputs.is_own(path):
            kept.append(name)
            continue
        tiers = {
            "gestures": result.truth,
            "predicted": [segment for segment in result.predicted if segment.label != BACKGROUND],
            "review": [Segment(one.start, one.end, one.reason) for one in sorted(items) if one.row == row],
        }
        write_eaf(path, tiers, result.video(folder))
    if kept:
        log.info("Kept %s in %s, which may hold your corrections.", listing(kept), folder / "review")
    return names

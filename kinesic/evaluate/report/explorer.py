"""Gathers what report.js lists: the worst recordings, their mistakes, and the review list."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kinesic.data.runs.records import RecordingResult
from kinesic.data.types import BACKGROUND, Segment
from kinesic.evaluate.colours import colours_of, swatches
from kinesic.evaluate.metrics import TITLES
from kinesic.evaluate.report.media import media_of
from kinesic.evaluate.report.moments import PairedStretch, missed_and_extra, stretches
from kinesic.evaluate.report.review import review_list, write_review
from kinesic.evaluate.report.thumbnails import round_robin

MAX_RECORDINGS = 5000
MAX_SEGMENTS = 400_000


def explorer_data(
    folder: Path,
    folds: Sequence[Sequence[RecordingResult]],
    metrics: dict[str, Any],
    earlier: Sequence[Path],
) -> dict[str, Any]:
    """Write the review files, and return the page's data. `earlier` reports supply absent frames."""
    results = [result for fold in folds for result in fold]
    fold_of = [number for number, fold in enumerate(folds) for _ in fold]
    scores, clips = metrics["per_recording"], metrics["task"] == "classify"
    tiers = list(metrics.get("per_tier", [""]))  # A recording's tiers follow each other.
    review = review_list(results, clips=clips)
    files = {} if clips else write_review(folder, results, review)
    listed = _worst(results, scores, {item.row for item in review})
    parts = {row: stretches(row, result, clip=clips) for row, result in listed.items()}
    lists = {"mistakes": [each for own in parts.values() for each in own if each.wrong]}
    if not clips:
        lists |= {"missed": [], "extra": []}
        for row, result in listed.items():
            missed, extra = missed_and_extra(result, parts[row], metrics["ignored"])
            lists["missed"] += missed
            lists["extra"] += extra
        for moments in lists.values():
            moments.sort(key=lambda each: each.start - each.end)
    right = (each for own in parts.values() for each in own if not each.wrong)
    media, absent = media_of(folder, listed, [*review, *round_robin(lists.values())], right, earlier)
    labels = {segment.label for result in listed.values() for segment in (*result.truth, *result.predicted)}
    colours = colours_of(labels if clips else labels | {BACKGROUND})
    codes = {label: code for code, label in enumerate(colours)}
    places = {row: place for place, row in enumerate(listed)}

    def packed(part: Segment | PairedStretch, *labels: str) -> list[float | None]:
        percent = [] if part.confidence is None else [round(100 * part.confidence)]
        return [*_span(part.start, part.end), *(codes[label] for label in labels), *percent]

    def recording(row: int, result: RecordingResult) -> dict[str, Any]:
        own = scores.get(result.id, {})
        return {
            "id": result.id,
            "subject": result.subject,
            "tier": tiers[row % len(tiers)],
            "fold": str(fold_of[row]),
            "span": _span(result.extent.start, result.extent.end),
            "rate": round(result.extent.rate, 3),
            "scores": {TITLES[k]: round(own[k], 1) for k in ("accuracy", "edit", "f1@50") if k in own},
            "truth": [packed(each, each.label) for each in result.truth],
            "predicted": [packed(each, each.label) for each in result.predicted],
            "next": [[name, round(100 * share)] for name, share in [*result.probabilities.items()][1:3]],
            "elan": files.get(row),
            **media.get(row, {"frames": []}),
        }

    return {
        "clips": clips,
        "total": len(results),
        "absent": absent,
        "classes": list(swatches(colours).items()),
        "recordings": [recording(*pair) for pair in listed.items()],
        "lists": {
            name: [[places[each.row], *packed(each, each.truth, each.predicted)] for each in moments]
            for name, moments in (lists | {"review": review}).items()
        },
    }


def _span(start: float, end: float) -> list[float | None]:
    """JSON has no infinity, so an unknown end is null."""
    return [round(start, 4), round(end, 4) if end < math.inf else None]


def _worst(
    results: Sequence[RecordingResult], scores: dict[str, Any], to_review: set[int]
) -> dict[int, RecordingResult]:
    """Return by row the worst recordings that there is room for, and those to review."""

    def sort_key(row: int) -> tuple[float, float]:
        """Among equals, confident mistakes and unconfident successes come first."""
        accuracy = scores.get(results[row].id, {}).get("accuracy", 101)
        confidence = min((segment.confidence or 0 for segment in results[row].predicted), default=0)
        return accuracy, confidence if accuracy else -confidence

    listed, room = dict[int, RecordingResult](), MAX_SEGMENTS
    for row in sorted(range(len(results)), key=sort_key):
        size = len(results[row].truth) + len(results[row].predicted)
        if row in to_review or (len(listed) < MAX_RECORDINGS and size <= room):
            listed[row] = results[row]
            room -= size
    return listed

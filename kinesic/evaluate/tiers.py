"""Scores several tiers. Each tier of a recording counts as a recording of its own."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kinesic.data.runs.records import RecordingResult
from kinesic.data.tiers import of_tier
from kinesic.errors import KinesicError, listing
from kinesic.evaluate.metrics import TITLES, all_metrics, headline

FoldOutcomes = Sequence[Sequence[RecordingResult]]
SHOWN = ("accuracy", "edit", "f1@50")


def check_tiers(
    source: object,
    predicted: Collection[str],
    annotated: Collection[str],
    *,
    fix: str = "Name them alike in the tier column",
) -> None:
    """Refuse predicted tiers that the annotations lack. With one tier on each side, names do not matter."""
    if max(len(predicted), len(annotated)) > 1 and not set(predicted or [""]) <= set(annotated):
        one, other = (
            listing(map(repr, sorted(each))) if any(each) else "none" for each in (predicted, annotated)
        )
        raise KinesicError(
            f"The tiers of {source} are {one}, but those of the annotations are {other}. {fix}."
        )


def _narrowed(result: RecordingResult, tier: str, id: str) -> RecordingResult:
    return replace(
        result, id=id, truth=of_tier(result.truth, tier), predicted=of_tier(result.predicted, tier)
    )


def pooled(folds: FoldOutcomes, tiers: Sequence[str]) -> FoldOutcomes:
    """Return a result for each tier of each recording."""
    return [
        [_narrowed(each, tier, f"{each.id} ({tier})") for each in fold for tier in tiers] for fold in folds
    ]


def tier_metrics(
    folds: FoldOutcomes, tiers: Sequence[str], ignore: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """Return each tier's own metrics."""
    apart = {tier: [[_narrowed(each, tier, each.id) for each in fold] for fold in folds] for tier in tiers}
    return {tier: all_metrics("segment", own, ignore=ignore) for tier, own in apart.items()}


def tier_notes(per_tier: Mapping[str, dict[str, Any]]) -> Iterator[str]:
    """Yield a sentence for each tier."""
    yield f"Each of a recording's {len(per_tier)} tiers counts as a recording."
    for tier, metrics in per_tier.items():
        scores = (f"{TITLES[name]} {value:.1f}" for name, value in headline(metrics).items() if name in SHOWN)
        yield f"Tier {tier}: {', '.join(scores) or 'no annotated time was tested'}."

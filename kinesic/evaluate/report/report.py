"""Lays out report.html. Whatever the size of the test set, the page stays within the limits below."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kinesic.data.runs.records import FoldResult, RecordingResult
from kinesic.data.types import BACKGROUND, Segment
from kinesic.errors import listing
from kinesic.evaluate import figures
from kinesic.evaluate.metrics import TITLES, headline
from kinesic.evaluate.pages import write_page
from kinesic.evaluate.report.review import ReviewItem, review_list, write_review
from kinesic.evaluate.report.thumbnails import thumbnails, video_link

MAX_RECORDINGS = 5000
MAX_SEGMENTS = 400_000
MAX_ROWS = 300
MAX_IN_MATRIX = 24


def write_report(path: Path, results: Sequence[FoldResult], metrics: dict[str, Any], *, title: str) -> None:
    """Write the report of `all_metrics`, and for segments the ELAN files of its review list beside it."""
    outcomes = [outcome for result in results for outcome in result.outcomes]
    clips = metrics["task"] == "classify"
    marks = review_list(outcomes, clips=clips)
    files = {} if clips else write_review(path.parent, outcomes, marks)
    names = list(metrics["fold_mean"])
    titles = [TITLES[name] for name in names]
    subjects = sorted(metrics["per_subject"].items(), key=lambda item: item[1].get("accuracy", 101))
    classes = sorted(metrics["per_class"].items(), key=lambda item: item[1]["f1"])
    folds = [
        [str(number), *map(fold.get, ["recordings", *names, "epoch"]), str(fold["seed"])]
        for number, fold in enumerate(metrics["per_fold"])
        if "rule" in fold
    ]
    trained = [result for result in results if result.history]
    write_page(
        path,
        "report.html",
        title=title,
        metrics=metrics,
        clips=clips,
        scores=[(name, TITLES.get(name, name), value) for name, value in headline(metrics).items()],
        titles=titles,
        subjects=[[name, *map(row.get, ["recordings", *names])] for name, row in subjects[:MAX_ROWS]],
        classes=[[name, *row.values()] for name, row in classes[:MAX_ROWS]],
        folds=folds[:MAX_ROWS],
        rules=listing(dict.fromkeys(result.rule for result in results)),
        curves={key: figures.learning_curve(trained[:30], key) for key in ("loss", "accuracy") if trained},
        reliability=metrics["calibration"] and figures.reliability(metrics["calibration"]["bins"]),
        **_confusion(metrics),
        data=_browser_data(path.parent, outcomes, metrics, marks, files),
    )


def _confusion(metrics: dict[str, Any]) -> dict[str, Any]:
    """Return the matrix, cut to the classes in the commonest mistakes, and the first of those mistakes."""
    confusion, classes = metrics["confusion"], metrics["per_class"]
    pairs = Counter({(true, guess): n for true, row in confusion.items() for guess, n in row.items()})
    mistakes = [(*pair, n) for pair, n in pairs.most_common() if pair[0] != pair[1]]
    by_trouble = dict.fromkeys([*(name for mistake in mistakes for name in mistake[:2]), *classes])
    shown = sorted(list(by_trouble)[:MAX_IN_MATRIX])

    def share(true: str, guess: str) -> float:
        return 100 * pairs[true, guess] / max(1, classes[true]["true"])

    return {
        "matrix": {
            true: [(guess, pairs[true, guess], share(true, guess)) for guess in shown] for true in shown
        },
        "mistakes": [(true, guess, n, share(true, guess)) for true, guess, n in mistakes[:10]],
    }


def _browser_data(
    folder: Path,
    outcomes: Sequence[RecordingResult],
    metrics: dict[str, Any],
    marks: Sequence[ReviewItem],
    files: dict[int, str],
) -> dict[str, Any]:
    """Return what report.js draws: the worst recordings first, and all those on the review list."""
    scores = metrics["per_recording"]

    def sort_key(row: int) -> tuple[float, float]:
        """Among equals, sure mistakes and unsure successes come first."""
        accuracy = scores.get(outcomes[row].id, {}).get("accuracy", 101)
        sure = min((segment.confidence or 0 for segment in outcomes[row].predicted), default=0)
        return accuracy, sure if accuracy else -sure

    marked, places, room = {mark.row for mark in marks}, dict[int, int](), MAX_SEGMENTS
    for row in sorted(range(len(outcomes)), key=sort_key):
        size = len(outcomes[row].truth) + len(outcomes[row].predicted)
        if row in marked or (len(places) < MAX_RECORDINGS and size <= room):
            places[row] = len(places)
            room -= size
    listed = [outcomes[row] for row in places]
    labels = {segment.label for outcome in listed for segment in (*outcome.truth, *outcome.predicted)}
    colours = figures.colours_of(labels | {BACKGROUND})
    codes = {label: code for code, label in enumerate(colours)}
    frames = thumbnails(folder, listed)

    def packed(segments: Sequence[Segment]) -> list[list[float]]:
        return [
            [round(each.start, 3), round(each.end, 3), codes[each.label]]
            + ([] if each.confidence is None else [round(100 * each.confidence)])
            for each in segments
        ]

    def recording(outcome: RecordingResult) -> dict[str, Any]:
        own = scores.get(outcome.id, {})
        return {
            "id": outcome.id,
            "subject": outcome.subject,
            "span": [round(outcome.extent.start, 3), round(outcome.extent.end, 3)],
            "scores": {
                TITLES[key]: round(own[key], 1) for key in ("accuracy", "edit", "f1@50") if key in own
            },
            "truth": packed(outcome.truth),
            "predicted": packed(outcome.predicted),
            "video": video_link(folder, outcome),
            "frames": frames.get(outcome.id, []),
        }

    return {
        "clips": metrics["task"] == "classify",
        "total": len(outcomes),
        "classes": list(colours.items()),
        "recordings": [recording(outcome) for outcome in listed],
        "review": [
            {
                **dataclasses.asdict(mark),
                "row": places[mark.row],
                "reason": mark.reason,
                "file": files.get(mark.row),
            }
            for mark in marks
        ],
    }

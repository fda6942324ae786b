"""Lays out report.html. Whatever the size of the test set, the page stays within the limits below."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kinesic.data.runs.records import FoldResult, RecordingResult
from kinesic.data.types import BACKGROUND, Segment
from kinesic.errors import listing
from kinesic.evaluate import figures
from kinesic.evaluate.agreement import by_title, class_table, overview
from kinesic.evaluate.metrics import TITLES, headline
from kinesic.evaluate.pages import write_page
from kinesic.evaluate.report.review import ReviewItem, review_list, write_review
from kinesic.evaluate.report.thumbnails import thumbnails, video_link

MAX_RECORDINGS = 5000
MAX_SEGMENTS = 400_000
MAX_ROWS = 300
MAX_IN_MATRIX = 24
MAX_CURVES = 30


def write_report(
    path: Path,
    folds: Sequence[Sequence[RecordingResult]],
    metrics: dict[str, Any],
    *,
    title: str,
    trained: Sequence[FoldResult] = (),
) -> None:
    """Write the report of `all_metrics`, and for segments the ELAN files of its review list beside it."""
    names = list(metrics["fold_mean"])
    subjects = sorted(metrics["per_subject"].items(), key=lambda item: item[1].get("accuracy", 101))
    classes = sorted(metrics["per_class"].items(), key=lambda item: item[1]["f1"])
    fold_rows = [
        [str(number), *map(fold.get, ["recordings", *names, "epoch"]), str(fold["seed"])]
        for number, fold in enumerate(metrics["per_fold"][:MAX_ROWS] if trained else ())
    ]
    plotted = [fold for fold in trained if fold.history][:MAX_CURVES]
    write_page(
        path,
        "report.html",
        title=title,
        metrics=metrics,
        scores=[(name, TITLES.get(name, name), value) for name, value in headline(metrics).items()],
        titles=[TITLES[name] for name in names],
        subjects=[[name, *map(row.get, ["recordings", *names])] for name, row in subjects[:MAX_ROWS]],
        classes=[[name, *row.values()] for name, row in classes[:MAX_ROWS]],
        agreements=[
            (tier + overview(own), own, *class_table(own, MAX_ROWS))
            for tier, own in by_title(metrics).items()
        ],
        folds=fold_rows,
        rules=listing(dict.fromkeys(fold.rule for fold in trained)),
        curves={key: figures.learning_curve(plotted, key) for key in ("loss", "accuracy") if plotted},
        reliability=metrics["calibration"] and figures.reliability(metrics["calibration"]["bins"]),
        **_confusion(metrics),
        data=_browser_data(path.parent, [result for fold in folds for result in fold], metrics),
    )


def _confusion(metrics: dict[str, Any]) -> dict[str, Any]:
    """Return the matrix, cut to the classes in the commonest mistakes, and the first of those mistakes."""
    confusion, classes = metrics["confusion"], metrics["per_class"]
    pairs = Counter({(true, guess): n for true, row in confusion.items() for guess, n in row.items()})

    def cell(true: str, guess: str) -> tuple[str, int, float]:
        return guess, pairs[true, guess], 100 * pairs[true, guess] / max(1, classes[true]["true"])

    mistakes = [(true, *cell(true, guess)) for (true, guess), _ in pairs.most_common() if true != guess]
    most_confused = dict.fromkeys([*(name for mistake in mistakes for name in mistake[:2]), *classes])
    shown = sorted(list(most_confused)[:MAX_IN_MATRIX])
    matrix = {true: [cell(true, guess) for guess in shown] for true in shown}
    return {"matrix": matrix, "mistakes": mistakes[:10]}


def _browser_data(folder: Path, results: list[RecordingResult], metrics: dict[str, Any]) -> dict[str, Any]:
    """Write the review files, and return what report.js draws: the worst recordings, and those to review."""
    scores, clips = metrics["per_recording"], metrics["task"] == "classify"
    items = review_list(results, clips=clips)
    files = {} if clips else write_review(folder, results, items)

    def sort_key(row: int) -> tuple[float, float]:
        """Among equals, confident mistakes and unconfident successes come first."""
        accuracy = scores.get(results[row].id, {}).get("accuracy", 101)
        confidence = min((segment.confidence or 0 for segment in results[row].predicted), default=0)
        return accuracy, confidence if accuracy else -confidence

    to_review, places, room = {item.row for item in items}, dict[int, int](), MAX_SEGMENTS
    for row in sorted(range(len(results)), key=sort_key):
        size = len(results[row].truth) + len(results[row].predicted)
        if row in to_review or (len(places) < MAX_RECORDINGS and size <= room):
            places[row] = len(places)
            room -= size
    listed = [results[row] for row in places]
    labels = {segment.label for result in listed for segment in (*result.truth, *result.predicted)}
    colours = figures.colours_of(labels | {BACKGROUND})
    codes = {label: code for code, label in enumerate(colours)}
    frames = thumbnails(folder, listed)

    def packed(segment: Segment) -> list[float]:
        percent = [] if segment.confidence is None else [round(100 * segment.confidence)]
        return [round(segment.start, 3), round(segment.end, 3), codes[segment.label], *percent]

    def recording(result: RecordingResult) -> dict[str, Any]:
        own = scores.get(result.id, {})
        return {
            "id": result.id,
            "subject": result.subject,
            "span": [round(result.extent.start, 3), round(result.extent.end, 3)],
            "scores": {TITLES[k]: round(own[k], 1) for k in ("accuracy", "edit", "f1@50") if k in own},
            "truth": list(map(packed, result.truth)),
            "predicted": list(map(packed, result.predicted)),
            "video": video_link(folder, result),
            "frames": frames.get(result.id, []),
        }

    def review(item: ReviewItem) -> dict[str, Any]:
        return item._asdict() | {"row": places[item.row], "reason": item.reason, "file": files.get(item.row)}

    return {
        "clips": clips,
        "total": len(results),
        "classes": list(colours.items()),
        "recordings": list(map(recording, listed)),
        "review": list(map(review, items)),
    }

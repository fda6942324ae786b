"""Lays out report.html. Whatever the size of the test set, the page stays within the limits below."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kinesic.data.runs.records import FoldResult, RecordingResult
from kinesic.errors import listing
from kinesic.evaluate import figures
from kinesic.evaluate.agreement import class_table, overview, tier_agreements
from kinesic.evaluate.metrics import TITLES, headline
from kinesic.evaluate.pages import write_page
from kinesic.evaluate.report.explorer import explorer_data

MAX_ROWS = 300
MAX_IN_MATRIX = 24
MAX_CONFUSIONS = 50
MAX_CURVES = 30


def write_report(
    path: Path,
    folds: Sequence[Sequence[RecordingResult]],
    metrics: dict[str, Any],
    *,
    title: str,
    trained: Sequence[FoldResult] = (),
    earlier: Sequence[Path] = (),
) -> None:
    """Write the report of `all_metrics`, and for segments the ELAN files of its review list beside it.

    Where a video is absent, its frames come from the report that is replaced, or from those in `earlier`.
    """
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
            (tier, overview(own, tier), own, *class_table(own, MAX_ROWS))
            for tier, own in tier_agreements(metrics).items()
        ],
        folds=fold_rows,
        rules=listing(dict.fromkeys(fold.rule for fold in trained)),
        curves={key: figures.learning_curve(plotted, key) for key in ("loss", "accuracy") if plotted},
        reliability=metrics["calibration"] and figures.reliability(metrics["calibration"]["bins"]),
        **_confusion(metrics),
        data=explorer_data(path.parent, folds, metrics, [path, *earlier]),
    )


def _confusion(metrics: dict[str, Any]) -> dict[str, Any]:
    """Return the commonest mistakes, and the confusion matrix of the classes that they involve."""
    confusion, classes = metrics["confusion"], metrics["per_class"]
    pairs = Counter({(true, guess): n for true, row in confusion.items() for guess, n in row.items()})

    def cell(true: str, guess: str) -> tuple[str, int, float]:
        return guess, pairs[true, guess], 100 * pairs[true, guess] / max(1, classes[true]["true"])

    mistakes = [(true, *cell(true, guess)) for (true, guess), _ in pairs.most_common() if true != guess]
    most_confused = dict.fromkeys([*(name for mistake in mistakes for name in mistake[:2]), *classes])
    shown = sorted(list(most_confused)[:MAX_IN_MATRIX])
    matrix = {true: [cell(true, guess) for guess in shown] for true in shown}
    return {"matrix": matrix, "mistakes": mistakes[:MAX_CONFUSIONS]}

"""Ranks a sweep's variants, and writes its table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from kinesic.data.tables.table import write_table
from kinesic.evaluate.pages import write_page
from kinesic.evaluate.text_table import text_table
from kinesic.pipeline.sweep.differences import Difference

# Variants are ranked by the mean of these on the validation recordings.
RANKED_BY = {"segment": ("accuracy", "edit", "f1@10"), "classify": ("accuracy",)}


@dataclass(frozen=True)
class Variant:
    """One row of a sweep's table.

    Attributes:
        name: The settings that set this variant apart.
        scores: The mean and the standard deviation over seeds of each test score, and of `validation`, by
            which variants are ranked.
        runs: The run folder of each seed.
        differences: Its difference from the first variant, in each kind of score that they are ranked by.
    """

    name: str
    scores: dict[str, tuple[float, float]]
    runs: tuple[Path, ...]
    differences: dict[str, Difference] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, runs: Mapping[Path, dict[str, float]]) -> "Variant":
        """Sum up the scores of a variant's run for each seed."""
        table = np.array([list(scores.values()) for scores in runs.values()])
        summary = zip(
            table.mean(axis=0).tolist(), table.std(axis=0, ddof=len(runs) > 1).tolist(), strict=True
        )
        return cls(name, dict(zip(next(iter(runs.values())), summary, strict=True)), tuple(runs))

    def cells(self, scores: Sequence[str], compared: Sequence[str]) -> list[str]:
        spelling = "{:.1f} ± {:.1f}" if len(self.runs) > 1 else "{:.1f}"
        differences = (str(self.differences.get(name, "")) for name in compared)
        return [self.name, *(spelling.format(*self.scores[name]) for name in scores), *differences]


@dataclass(frozen=True)
class Sweep:
    """What `sweep` found. Print it for the table.

    Attributes:
        variants: The variants, with the best on validation data first.
        csv: The path of `sweep.csv`.
        html: The path of `sweep.html`.
        failures: The variants and recordings that failed. Print each for its reason.
        notes: How to read the scores.
    """

    variants: tuple[Variant, ...]
    csv: Path
    html: Path
    failures: tuple[object, ...]
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        lines = text_table(
            *_table(self.variants, [*self.variants[0].scores][:4], _compared(self.variants)[:1])
        )
        return "\n".join([*lines, *self.notes, f"Table: {self.html}"])


def write_sweep(result: Sweep, ranked_by: Sequence[str]) -> None:
    """Write sweep.csv and sweep.html."""
    scores, compared, rows = list(result.variants[0].scores), _compared(result.variants), []
    for rank, row in enumerate(result.variants, 1):
        values = (round(value, 2) for pair in row.scores.values() for value in pair)
        bounds = [round(value, 2) for difference in row.differences.values() for value in difference]
        blanks = [""] * 3 * len(compared)
        rows.append([rank, row.name, len(row.runs), *values, row.runs[0].name, *(bounds or blanks)])
    names = [f"{name}{suffix}" for name in scores for suffix in ("", "_sd")]
    differences = [f"{name}_difference{suffix}" for name in compared for suffix in ("", "_low", "_high")]
    write_table(result.csv, ["rank", "variant", "seeds", *names, "run", *differences], rows)
    header, cells = _table(result.variants, scores, compared)
    note = (
        f"Ranked on the validation recordings, by {', '.join(ranked_by)}. The other columns are test scores, "
        "in percent, as a mean ± standard deviation over seeds."
    )
    note = " ".join([note, *result.notes])
    write_page(result.html, "table.html", title=result.html.parent.name, note=note, header=header, rows=cells)


def _compared(variants: Sequence[Variant]) -> list[str]:
    return [*max((row.differences for row in variants), key=len)]


def _table(
    variants: Sequence[Variant], scores: Sequence[str], compared: Sequence[str]
) -> tuple[list[str], list[list[str]]]:
    header = ["variant", *scores, *(f"{name} difference" for name in compared)]
    return header, [row.cells(scores, compared) for row in variants]

"""What `explain` finds, in words and as a page."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from kinesic.evaluate.metrics import TITLES
from kinesic.evaluate.pages import write_page
from kinesic.evaluate.text_table import text_table
from kinesic.pipeline.explain.saliency import SaliencyMap

# A smaller gain, in points of accuracy, is not worth doubling the labels for.
WORTHWHILE = 1.0
SHOWN = ("accuracy", "edit", "f1@10", "macro_f1")


@dataclass(frozen=True)
class Ablation:
    """The scores of networks that were trained on part of the data, one for each seed.

    Attributes:
        modalities: The modalities that they were given.
        recordings: The number of recordings that they were trained on.
        scores: The mean and the standard deviation over seeds of each test score, in percent.
    """

    modalities: tuple[str, ...]
    recordings: int
    scores: dict[str, tuple[float, float]]

    @property
    def accuracy(self) -> float:
        """The mean test accuracy, in percent."""
        return self.scores["accuracy"][0]


@dataclass(frozen=True)
class Explanation:
    """What `explain` found. Print it for a short summary.

    Attributes:
        curve: The learning curve, from the fewest training recordings to all of them.
        alone: For each modality, the scores with only that modality. Empty if the run has just one.
        without: For each modality, the scores with all the others.
        maps: Where the encoder looks, at some of the run's mistakes and at gestures that it got right.
        notes: Sentences that say what was scored, and what had to be left out.
        page: The path of the HTML page.
    """

    curve: tuple[Ablation, ...] = field(repr=False)
    alone: dict[str, Ablation] = field(repr=False)
    without: dict[str, Ablation] = field(repr=False)
    maps: tuple[SaliencyMap, ...] = field(repr=False)
    notes: tuple[str, ...]
    page: Path

    @property
    def adds(self) -> dict[str, float]:
        """For each modality, the points of accuracy that are lost without it."""
        return {name: self.curve[-1].accuracy - each.accuracy for name, each in self.without.items()}

    @property
    def verdict(self) -> str:
        """A sentence that says whether more labels would help, judged by the curve's last step."""
        if len(self.curve) < 2:
            return "There are too few training recordings for a learning curve, so label more."
        half, whole = self.curve[-2:]
        gain = whole.accuracy - half.accuracy
        spread = math.hypot(half.scores["accuracy"][1], whole.scores["accuracy"][1])
        step = f"From {half.recordings:,} to {whole.recordings:,} recordings, accuracy changed by {gain:+.1f}"
        if gain > max(WORTHWHILE, spread):
            return f"{step}, so more labels are likely to help."
        if abs(gain) + spread < 2 * WORTHWHILE:
            return f"{step}, so more labels of the same kind are unlikely to help much."
        return f"{step}, and seeds differ by {spread:.1f}, so it is unclear whether more labels would help."

    def tables(self) -> dict[str, tuple[list[str], list[list[object]]]]:
        """Return the header and the rows of the curve's table, and of any of the modalities."""
        whole = self.curve[-1]
        names = [name for name in SHOWN if name in whole.scores]

        def cells(each: Ablation) -> list[object]:
            return [f"{mean:.1f} ± {spread:.1f}" for mean, spread in map(each.scores.__getitem__, names)]

        titles = [TITLES[name] for name in names]
        tables = {
            "curve": (["recordings", *titles], [[each.recordings, *cells(each)] for each in self.curve])
        }
        if self.alone:
            rows = [
                [name, *cells(own), self.without[name].accuracy, self.adds[name]]
                for name, own in self.alone.items()
            ]
            header = ["modality alone", *titles, "accuracy without it", "it adds"]
            tables["modalities"] = header, rows
        return tables

    def __str__(self) -> str:
        tables = ("\n".join(f"  {line}" for line in text_table(*table)) for table in self.tables().values())
        return "\n".join([self.verdict, "\n\n".join(tables), *self.notes, f"Page: {self.page}"])

    def write(self, title: str) -> None:
        from kinesic.evaluate.figures import accuracy_by_size  # It imports matplotlib, which is slow.

        figure = accuracy_by_size({each.recordings: each.scores["accuracy"] for each in self.curve})
        write_page(self.page, "explain.html", title=title, result=self, tables=self.tables(), figure=figure)

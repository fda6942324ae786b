"""Counts the actions of a simulated annotator, who copies a manifest's labels into the labelling page.

    python benchmarks/annotator.py MANIFEST FEATURES [--tolerance 0.5]

It works the real page in Chromium, once from nothing and once with proposals. A key, a click, a drag and a
typed name are one action each. It knows the truth, and watching costs it nothing. It leaves a boundary that
is within the tolerance of the true one. The manifest has segments in seconds, and no tiers.
"""

import argparse
import dataclasses
import itertools
import sys
import tempfile
from pathlib import Path

import kinesic
from kinesic.data.manifest.reader import read_manifest, write_manifest
from kinesic.data.types import BACKGROUND, UNLABELLED, Segment

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.browser import Browser, start_chromium
from tests.labelling import LABELS, PROPOSALS, LabelPage

SAME_SECONDS = 1e-3


def annotated_runs(segments):
    """Return the stretches between `?`, each as segments that fill it."""
    runs = []
    for unknown, run in itertools.groupby(segments, key=lambda each: each.label == UNLABELLED):
        filled = []
        for each in [] if unknown else run:
            if filled and each.start > filled[-1].end + SAME_SECONDS:
                filled.append(Segment(filled[-1].end, each.start, BACKGROUND))
            filled.append(each)
        runs += [filled] * bool(filled)
    return runs


class Annotator:
    """Works a `LabelPage`, and counts its actions."""

    def __init__(self, page, tolerance):
        self.page, self.tolerance, self.actions, self.classes = page, tolerance, 0, []

    def press(self, *keys):
        self.actions += 1
        self.page.press(*keys)

    def drag(self, *times, **options):
        self.actions += 1
        self.page.drag(*times, **options)

    def select(self, start, end):
        """Drag along a lane that is empty where the stretch starts, so that no edge is in the way."""
        just_after = start + self.page.seconds_of(1)
        unchecked = any(s.label == UNLABELLED and s.start <= just_after < s.end for s in self.page.labels())
        self.drag(start, end, lane=LABELS if unchecked else PROPOSALS, nudge=1)

    def mark(self, start, end, label):
        self.select(start, end)
        if label == BACKGROUND:
            self.press("x")
        elif label in self.classes[:9]:
            self.press(str(self.classes.index(label) + 1))
        else:
            self.classes += [label] * (label not in self.classes)
            self.press("c")
            self.press(label, "ENTER")

    def from_nothing(self, truth):
        for true in (each for each in truth if each.label != BACKGROUND):
            self.mark(true.start, true.end, true.label)
        if any(each.label == BACKGROUND for each in truth):
            self.select(truth[0].start, truth[-1].end)
            self.press("0")

    def with_proposals(self, truth):
        """Accept all that is proposed for the annotated time, and then mend it from left to right."""
        self.select(truth[0].start, truth[-1].end)
        self.press("ENTER")
        checked = [
            each for each in self.page.labels() if each.label != UNLABELLED and each.end > truth[0].start
        ]
        reached, last = checked[0].start, max(each.end for each in checked if each.start < truth[-1].end)
        for true in truth:
            end = last if true is truth[-1] else true.end

            def overlap(each, true=true):
                return min(each.end, true.end) - max(each.start, true.start)

            ahead = (each for each in self.page.labels() if each.start > reached - SAME_SECONDS)
            best = max((each for each in ahead if each.label == true.label), key=overlap, default=None)
            if not best or overlap(best) <= 0:
                self.mark(reached, end, true.label)
            else:
                if best.start > reached + SAME_SECONDS:
                    self.drag(best.start, reached, nudge=0.2)
                if abs(best.end - end) > (SAME_SECONDS if true is truth[-1] else self.tolerance):
                    self.drag(best.end, end, nudge=-0.2)
            reached = max((each for each in self.page.labels() if each.label == true.label), key=overlap).end


def label_all(manifest, features, browser, tolerance, *, proposals):
    """Return the actions, and the scores of the labels against the truth."""
    rows = read_manifest(manifest).recordings
    with tempfile.TemporaryDirectory() as folder:
        blank = Path(folder, "blank.csv")
        write_manifest(blank, [dataclasses.replace(each, segments=None, annotations=None) for each in rows])
        with kinesic.label(blank, features=features) as server:
            annotator = Annotator(page := LabelPage(browser, server.url), tolerance)
            for number, row in enumerate(rows):
                if number:
                    annotator.press("PAGE_DOWN")
                page.wait_until_open(row.id)
                if proposals and number:
                    page.wait_for_proposals()
                    # A person would still be watching the video when the whole training ends.
                    page.wait_until_idle()
                for run in annotated_runs(row.segments):
                    (annotator.with_proposals if proposals and number else annotator.from_nothing)(run)
                print(f"{row.id}: {annotator.actions} actions so far", file=sys.stderr)
            browser.check()
            browser.clear()
        metrics = kinesic.evaluate(manifest, predictions=blank, output=Path(folder, "scores")).metrics
    return annotator.actions, metrics


def main():
    """Label a manifest both ways, and print the counts."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("features", type=Path)
    parser.add_argument("--tolerance", type=float, default=0.5, help="in seconds")
    arguments = parser.parse_args()
    with start_chromium() as driver:
        (browser := Browser(driver)).emulate(width=1920, height=1080)
        for proposals in False, True:
            actions, scores = label_all(browser=browser, proposals=proposals, **vars(arguments))
            agreement = ", ".join(f"{name} {scores[name]:.1f}" for name in ("accuracy", "edit", "f1@50"))
            print(f"{'With proposals' if proposals else 'From nothing'}: {actions} actions; {agreement}")


if __name__ == "__main__":
    main()

"""The `fuse` command: late fusion of runs that classify clips."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from kinesic.data.provenance import proposal_notes
from kinesic.data.runs.records import RecordingResult
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.types import RecordingLabels
from kinesic.errors import KinesicError, listing, raise_faults
from kinesic.pipeline.evaluate import Evaluation, refuse_run, write_evaluation


def fuse(runs: Sequence[str | Path], output: str | Path, *, overwrite: bool = False) -> Evaluation:
    """Average the class probabilities of several runs on their test clips, and score the result.

    This is late fusion. If one run lacks a clip, because the clip lacks that run's stream, the other runs
    decide it.

    Args:
        runs: Two or more run folders that classify clips, and that have the same split.
        output: The folder for the scores and the report.
        overwrite: Replace files that this function did not write, or that have been edited since.

    Returns:
        The scores of the averaged probabilities.

    Raises:
        KinesicError: If a run does not classify clips, or the runs differ in their splits or labels.
    """
    folder = Path(output)
    if isinstance(runs, str | Path) or len(runs) < 2:
        raise KinesicError("Give at least two runs to fuse.")
    refuse_run(folder)
    clips: dict[str, list[RecordingResult]] = defaultdict(list)
    folds: dict[str, set[int | None]] = defaultdict(set)
    proposed: list[str] = []
    for path in map(Path, runs):
        run = RunDir(path).read()
        proposed += run.proposed
        results = RunDir(path).results()
        if run.task != "classify" or not any(result.outcomes for result in results):
            raise KinesicError(f"{path} cannot be fused: it has no held-out clips with class probabilities.")
        places: dict[str, int | None] = {id: None for split in run.splits for id in split.train + split.val}
        for number, result in enumerate(results):
            for each in result.moved(path, folder).outcomes:
                clips[each.id].append(each)
                places[each.id] = number
        for id, place in places.items():
            folds[id].add(place)
    faults = []
    if ids := [id for id, places in folds.items() if len(places) > 1]:
        faults.append(f"Held out differently: {listing(ids)}.")
    if ids := [id for id, each in clips.items() if len({result.truth[0].label for result in each}) > 1]:
        faults.append(f"Labelled differently: {listing(ids)}.")
    heading = "The runs do not fit together. Train them on one manifest, with the same --folds and split_seed"
    raise_faults(heading, faults)
    fused: dict[int | None, list[RecordingResult]] = defaultdict(list)
    for id in clips:
        fused[folds[id].pop()].append(_averaged(clips[id]))
    notes = [f"Late fusion of {listing(runs)}.", *proposal_notes(proposed, clips)]
    return write_evaluation(
        folder, "classify", [*fused.values()], notes=notes, runs=runs, overwrite=overwrite
    )


def _averaged(outcomes: Sequence[RecordingResult]) -> RecordingResult:
    means: dict[str, float] = defaultdict(float)
    for outcome in outcomes:
        for name, probability in outcome.probabilities.items():
            means[name] += probability / len(outcomes)
    segments, ranked = RecordingLabels.of_clip(outcomes[0].extent, means.items())
    return dataclasses.replace(outcomes[0], predicted=segments, probabilities=ranked)

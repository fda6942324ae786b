"""The `fuse` command: late fusion of runs that classify clips."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from kinesic.data.runs.records import FoldResult, RecordingResult
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.types import RecordingLabels
from kinesic.errors import KinesicError, listing, raise_faults
from kinesic.pipeline.evaluate import Evaluation, refuse_run, write_evaluation


def fuse(runs: Sequence[str | Path], output: str | Path, *, overwrite: bool = False) -> Evaluation:
    """Average the runs' probabilities for each held-out clip, and score the result in `output`.

    The runs must share a split. A clip that one lacks, for want of its stream, is left to the others.

    Args:
        overwrite: Replace files that this command did not write, or that have been changed since.
    """
    folder = Path(output)
    if isinstance(runs, str | Path) or len(runs) < 2:
        raise KinesicError("Give at least two runs to fuse.")
    refuse_run(folder)
    opinions: dict[str, list[RecordingResult]] = defaultdict(list)
    folds: dict[str, set[int | None]] = defaultdict(set)
    for path in map(Path, runs):
        run = RunDir(path).read()
        results = RunDir(path).results()
        if run.task != "classify" or not any(result.outcomes for result in results):
            raise KinesicError(
                f"{path} has no held-out clips with class probabilities, so it cannot be fused."
            )
        places: dict[str, int | None] = {id: None for split in run.splits for id in split.train + split.val}
        for number, result in enumerate(results):
            for each in result.moved(path, folder).outcomes:
                opinions[each.id].append(each)
                places[each.id] = number
        for id, place in places.items():
            folds[id].add(place)
    faults = {
        "Held out differently": [id for id, each in folds.items() if len(each) > 1],
        "Labelled differently": [
            id for id, each in opinions.items() if len({o.truth[0].label for o in each}) > 1
        ],
    }
    raise_faults(
        "The runs do not fit together. Train them on one manifest, with the same --folds and split_seed",
        [f"{kind}: {listing(ids)}." for kind, ids in faults.items() if ids],
    )
    fused: dict[int | None, list[RecordingResult]] = defaultdict(list)
    for id in opinions:
        fused[folds[id].pop()].append(_averaged(opinions[id]))
    results = [FoldResult("", 0, 0, (), tuple(outcomes)) for outcomes in fused.values()]
    return write_evaluation(
        folder,
        "classify",
        results,
        ignore=(),
        notes=[f"Late fusion of {listing(runs)}."],
        overwrite=overwrite,
    )


def _averaged(outcomes: Sequence[RecordingResult]) -> RecordingResult:
    means: dict[str, float] = defaultdict(float)
    for outcome in outcomes:
        for name, probability in outcome.probabilities.items():
            means[name] += probability / len(outcomes)
    segments, ranked = RecordingLabels.of_clip(outcomes[0].extent, means.items())
    return dataclasses.replace(outcomes[0], predicted=segments, probabilities=ranked)

"""Trains a run's head again on parts of its data, and gathers what that shows."""

import math
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kinesic.data.manifest.reader import read_manifest
from kinesic.data.outputs import Outputs
from kinesic.data.provenance import proposal_notes, proposed_ids
from kinesic.data.recipe import Recipe
from kinesic.data.runs.records import Split
from kinesic.data.runs.run_dir import RunDir
from kinesic.data.store import Store
from kinesic.data.types import Manifest
from kinesic.errors import KinesicError, counted, listing, raise_faults
from kinesic.pipeline.config import Config, Seed, resolve
from kinesic.pipeline.explain.result import Ablation, Explanation
from kinesic.pipeline.explain.saliency import SaliencyMap, moments_of, saliency_maps
from kinesic.pipeline.inference.inputs import input_files
from kinesic.pipeline.inference.predictor import Predictor
from kinesic.pipeline.inference.stored import matching_stores, stores_home
from kinesic.pipeline.splits import plan_splits
from kinesic.pipeline.sweep.runner import Trial, train_trials
from kinesic.schema import build
from kinesic.train.examples import Example, examples_of

HALVINGS = 3

# The modalities, and the number of recordings, that a model is trained on.
Part = tuple[tuple[str, ...], int]


def explain(
    run: str | Path,
    manifest: str | Path,
    output: str | Path | None = None,
    *,
    features: str | Path | None = None,
    seeds: Sequence[int] = (),
    device: str | None = None,
    overwrite: bool = False,
) -> Explanation:
    """Find out whether more labels would help, what each modality adds, and where the encoder looks.

    It trains single networks with the run's settings on parts of the data, and scores them on the test
    recordings of the run's first split.

    Args:
        run: The run folder.
        manifest: The manifest that the run was trained on.
        output: The page to write. The default is `explain.html` in the run folder.
        features: The features folder. The default is `features` in the run folder.
        seeds: Two or more seeds, by default 0 and 1. Each gives other initial weights and another sample of
            the recordings.
        device: `cpu`, `cuda`, `cuda:N` or `mps`. The default is `auto`.
        overwrite: Replace a file that this function did not write, or that has been edited since.

    Returns:
        The learning curve, the scores of each modality, and the path of the page.

    Raises:
        KinesicError: If the run's stores are missing, or no labelled recording is left to test on.
    """
    predictor = Predictor(run, device=device)
    trained, run_dir = predictor.run, predictor.run_dir
    recipes = predictor.heads.recipes()
    page = Path(output or run_dir.path / "explain.html")
    if page.suffix.lower() != ".html":
        raise KinesicError(f"{page} must end in .html.")
    if len(seeds := build(tuple[Seed, ...], list(dict.fromkeys(seeds or (0, 1))), "seeds")) < 2:
        raise KinesicError("One seed cannot tell a gain from noise. Give two or more, as in --seeds 0,1.")
    folder = stores_home(Path(features or run_dir.path / "features"), trained).resolve()
    described, outputs = read_manifest(manifest, sources=False), Outputs("explain", page, overwrite=overwrite)
    outputs.check([page], input_files(described))
    described = replace(described, recordings=tuple(each for each in described.recordings if each.labelled))
    config = resolve({"config": [{"defaults": trained.revision}, trained.config], "device": device or "auto"})
    with matching_stores(folder, trained.recipes, trained.widths) as stores:
        if absent := [f"{name}.h5" for name in trained.recipes if name not in stores]:
            raise KinesicError(f"{folder} lacks {listing(absent)}. Name the run's stores with --features.")
        split = plan_splits(described, config, folder, run_dir)[0]
        examples = examples_of(described, stores, run_dir.path)
        if not (split := split.among(examples)).test:
            raise KinesicError(f"{manifest} leaves nothing to test on. Label another subject's recording.")
        maps, notes = _maps(predictor, recipes, described, stores)
    if split != trained.splits[0]:
        notes.append("The labelled recordings have changed since the run was trained, and so has the split.")
    notes += proposal_notes(proposed_ids(described.recordings), split.test)
    if config.train.select == "last":  # Nothing is chosen on the validation recordings, so they are learnt.
        split = Split(split.train + split.val, (), split.test)

    names = tuple(trained.recipes)
    if lacking := [id for id in split.test + split.train if len(examples[id].modalities) < len(names)]:
        notes.append(f"The modalities' rows leave out {listing(lacking, limit=3)} where they have no data.")
    curve, alone, without = _parts(names, described, examples, split)
    found, faults = _train(
        [*curve, *alone.values(), *without.values()], seeds, described, folder, config, split
    )
    if curve[-1] not in found:
        raise_faults("Nothing could be trained", faults)
    judged = [name for name in alone if alone[name] in found and without[name] in found]
    scored = f"Scores are over {counted(len(split.test), 'test recording')}"
    result = Explanation(
        tuple(found[part] for part in curve if part in found),
        {name: found[alone[name]] for name in judged},
        {name: found[without[name]] for name in judged},
        maps,
        (f"{scored}, as the mean ± standard deviation of {len(seeds)} single networks.", *notes, *faults),
        page,
    )
    with outputs.writing():
        result.write(run_dir.path.resolve().name)
    return result


def _parts(
    names: tuple[str, ...], manifest: Manifest, examples: Mapping[str, Example], split: Split
) -> tuple[list[Part], dict[str, Part], dict[str, Part]]:
    """Return what to train on for the learning curve, for each modality alone, and for all the others."""
    count, labels = len(split.train), {each.id: each.label for each in manifest.recordings}
    sizes = sorted({math.ceil(count / 2**n) for n in range(HALVINGS + 1)})
    curve = [(names, size) for size in sizes if size >= len({labels[id] for id in split.train})]
    tested = {name for id in split.test for name in examples[id].modalities}
    judged = [name for name in names if name in tested and len(tested) > 1]
    without = {name: (tuple(other for other in names if other != name), count) for name in judged}
    return curve, {name: ((name,), count) for name in judged}, without


def _train(
    parts: Sequence[Part],
    seeds: Sequence[int],
    manifest: Manifest,
    features: Path,
    config: Config,
    split: Split,
) -> tuple[dict[Part, Ablation], list[str]]:
    """Score the parts that every seed can train on, and say why any other is left out."""
    config = replace(config, train=replace(config.train, members=1, refit=0))
    named = {f"{'+'.join(own)} on {counted(size, 'recording')}": (own, size) for own, size in parts}
    trials, failures = list[Trial](), list[object]()
    with tempfile.TemporaryDirectory() as scratch:
        for seed in seeds:
            order, seeded = _stratified_order(split.train, manifest, seed), replace(config, seed=seed)
            for name, (modalities, size) in named.items():
                run_dir = RunDir(Path(scratch, str(len(trials))))
                own = replace(split, train=order[:size])
                trials.append(Trial(name, manifest, features, modalities, run_dir, seeded, (own,)))
        variants = train_trials(trials, config.device, None, failures)
    found = {
        named[each.name]: Ablation(*named[each.name], each.scores)
        for each in variants
        if len(each.runs) == len(seeds)
    }
    for each in found.values():
        del each.scores["validation"]
    return found, [f"Left out: {each}" for each in dict.fromkeys(failures)]


def _stratified_order(ids: Sequence[str], manifest: Manifest, seed: int) -> tuple[str, ...]:
    """Shuffle recordings so that every prefix is a sample stratified by the clips' classes."""
    labels, seen = {each.id: each.label for each in manifest.recordings}, Counter[str | None]()
    turns = {}
    for id in (ids[index] for index in np.random.default_rng(seed).permutation(len(ids))):
        turns[id] = seen[labels[id]]
        seen[labels[id]] += 1
    return tuple(sorted(turns, key=lambda id: turns[id] / seen[labels[id]]))


def _maps(
    predictor: Predictor, recipes: Mapping[str, Recipe], manifest: Manifest, stores: Mapping[str, Store]
) -> tuple[tuple[SaliencyMap, ...], list[str]]:
    """Return saliency maps of the run's test recordings, and a note for each modality that gets none."""
    recipes = {name: each for name, each in recipes.items() if each.pooling == "change"}
    maps: list[SaliencyMap] = []
    notes = [] if recipes else ["No modality has an encoder with `change` pooling, so none is pictured."]
    for name, recipe in recipes.items():
        having = (
            each for each in manifest.recordings if recipe.stream in each.streams and each.id in stores[name]
        )
        streams = {
            each.id: stream for each in having if (stream := each.streams[recipe.stream]).path.exists()
        }
        moments = moments_of([each for each in predictor.run_dir.results()[0].outcomes if each.id in streams])
        try:
            if not moments:
                raise KinesicError("the videos of the run's test recordings are not here")
            maps += saliency_maps(name, recipe, stores[name], streams, moments, predictor.engine)
        except KinesicError as error:
            notes.append(f"Where {name} looks is not drawn: {str(error).rstrip('.')}.")
    return tuple(maps), notes

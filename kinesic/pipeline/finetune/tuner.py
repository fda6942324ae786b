"""Trains each fold of a syllabus, and writes the folder that is both an encoder and a run."""

import dataclasses
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from kinesic.data.files import place_copy, write_bytes, write_text
from kinesic.data.outputs import Outputs
from kinesic.data.runs.records import (
    FORMAT_VERSION,
    RESULT_FILE,
    FoldResult,
    Split,
    fold_folder,
    unfinished_folds,
    write_record,
)
from kinesic.errors import Failure, KinesicError
from kinesic.evaluate.reid import rank_scores
from kinesic.extract.weights import checked_source
from kinesic.machine import describe
from kinesic.models.encoders.sources import ENCODER_CARD, ENCODER_WEIGHTS, SHOWN
from kinesic.pipeline.finetune.frame_cache import shade_of
from kinesic.pipeline.finetune.material import Material, prepare
from kinesic.pipeline.finetune.plan import Syllabus
from kinesic.train.distributed import ProcessGroup
from kinesic.train.leftovers import SHEETS
from kinesic.train.pixels.classifier import ClassifierLearner
from kinesic.train.pixels.course import Course
from kinesic.train.pixels.pix2pix import MaskLearner
from kinesic.train.trainer import FitResult, seeded, write_tensors

log = logging.getLogger(__name__)


def tune(
    syllabus: Syllabus, folder: Path, cache: Path, team: ProcessGroup, *, overwrite: bool
) -> tuple[Failure, ...]:
    """Train the folds that are not finished, and return the recordings that could not be read."""
    material, config = team.lead(lambda: prepare(syllabus, folder, cache, overwrite)), syllabus.config
    for number in team.lead(lambda: unfinished_folds(folder, material.run)):
        course = Course(fold_folder(folder, number), config.finetune, config.seed, team)
        if team.rank == 0:
            log.info("Fine-tuning %s on %s.", course.folder.name, describe(team.device))
        with seeded(config.seed, device=team.device):
            train = _train_masks if config.finetune.kind == "pix2pix" else _train_classifier
            train(syllabus, material, material.run.splits[number], course)
    team.lead(lambda: _publish(folder))
    return material.failures


def _publish(folder: Path) -> None:
    """Make the first fold's network the folder's own. The card comes last, since it marks an encoder."""
    first = fold_folder(folder, 0)
    with Outputs("finetune").writing():
        for name in (name for name in SHEETS if (first / name).exists() and not (folder / name).exists()):
            write_bytes(folder / name, (first / name).read_bytes())
    for name in (ENCODER_WEIGHTS, ENCODER_CARD):
        place_copy(first / name, folder / name)


def _train_classifier(syllabus: Syllabus, material: Material, split: Split, course: Course) -> None:
    train, val, test = ([material.takes[id] for id in side] for side in vars(split).values())
    source, clips = checked_source(syllabus.recipe), material.run.task == "classify"
    learner = ClassifierLearner(course, source, syllabus.recipe.size or 0, material.run.classes)
    fitted, network = learner.teach(train, val), learner.network

    def finish() -> None:
        outcomes, embeddings = learner.outcomes(test, clips=clips)
        if course.settings.kind == "mktb" and network.staged:
            learner.write_activations(course.folder / "activations.png", test or val or train)
        timm_card = network.trunk.body.pretrained_cfg
        design = {
            "backbone": ".".join(timm_card[key] for key in ("architecture", "tag") if timm_card.get(key)),
            "design": dataclasses.asdict(network.design),
        }
        _write_encoder(course, network, design, syllabus, material, split)
        _write_result(
            course,
            fitted,
            outcomes=() if syllabus.reid else outcomes,
            validation=learner.outcomes(val, clips=clips)[0],
            scores=_ranks(syllabus, split.test, embeddings) if clips and test else {},
        )

    course.team.lead(finish)


def _ranks(syllabus: Syllabus, ids: Sequence[str], embeddings: np.ndarray) -> dict[str, float]:
    """Rank all test clips for each query: those whose `role` is `query`, or else every one."""
    recordings = {each.id: each for each in syllabus.recordings}
    gallery = [recordings[id] for id in ids]
    if not syllabus.reid and not all(each.camera for each in gallery):
        return {}
    # A clip without a camera has one of its own, so that it never finds itself.
    cameras = np.array([each.camera or f"clip {each.id}" for each in gallery])
    identities = np.array([each.label for each in gallery])
    asked = np.array([each.notes.get("role") == "query" for each in gallery])
    asked |= not asked.any()
    try:
        return rank_scores(
            embeddings[asked],
            embeddings,
            query_identities=identities[asked].tolist(),
            gallery_identities=identities.tolist(),
            query_cameras=cameras[asked].tolist(),
            gallery_cameras=cameras.tolist(),
        )
    except KinesicError:
        if syllabus.reid:
            raise
        return {}


def _train_masks(syllabus: Syllabus, material: Material, split: Split, course: Course) -> None:
    train, val, test = ([item for id in side for item in material.pairs[id]] for side in vars(split).values())
    masks = [material.pairs[id][0].shots[1][0] for id in split.train]
    learner = MaskLearner(course, shade_of(masks, course.settings.hand))
    fitted = course.teach(learner, lambda _: train, val)

    def finish() -> None:
        learner.write_sheet(course.folder / "masks.png", test or val or train)
        design = {"filters": course.settings.filters}
        _write_encoder(course, learner.generator, design, syllabus, material, split)
        _write_result(course, fitted, outcomes=(), scores=learner.scores(test) if test else {})

    course.team.lead(finish)


def _write_encoder(
    course: Course,
    network: nn.Module,
    design: dict[str, Any],
    syllabus: Syllabus,
    material: Material,
    split: Split,
) -> None:
    """Save a network and its card. Recordings are listed by content, since ids differ and coincide."""
    seen, recipe = {*split.train, *split.val}, syllabus.recipe
    trained_on = {
        "subjects": [each.subject for each in syllabus.recordings if each.id in seen],
        "recordings": [digest for id in seen for digest in material.digests[id].values()],
    }
    card = {
        "format_version": FORMAT_VERSION,
        "kind": course.settings.kind,
        **design,
        "shown": {key: getattr(recipe, key) for key in SHOWN},
        "trained_on": {
            kind: sorted({*filter(None, names), *(recipe.trained_on or {}).get(kind, ())})
            for kind, names in trained_on.items()
        },
    }
    write_tensors(course.folder / ENCODER_WEIGHTS, network.state_dict(), None)
    write_text(course.folder / ENCODER_CARD, json.dumps(card, ensure_ascii=False) + "\n")


def _write_result(course: Course, fitted: FitResult, **findings: Any) -> None:
    write_record(
        course.folder / RESULT_FILE,
        FoldResult(fitted.rule, fitted.epoch, course.seed, fitted.history, **findings),
    )
    course.checkpoint.unlink(missing_ok=True)

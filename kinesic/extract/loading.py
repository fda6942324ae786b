"""Builds a recipe's encoder in torch."""

import torch

from kinesic.data.recipe import Recipe
from kinesic.errors import KinesicError
from kinesic.extract.weights import checked_source
from kinesic.models.backbones import load_backbone
from kinesic.models.encoder import Encoder


def load_encoder(recipe: Recipe) -> Encoder:
    """Load a recipe's encoder as a torch module, in fp32 on the CPU."""
    backbone = load_backbone(checked_source(recipe), stage=recipe.stage, size=recipe.size)
    cells = {"mean": 1, "grid": recipe.grid}.get(recipe.pooling)
    encoder = Encoder(backbone, cells, flat=recipe.pooling != "change")
    try:
        encoder(torch.zeros(1, encoder.size, encoder.size, 3, dtype=torch.uint8))
    except (RuntimeError, AssertionError) as error:
        raise KinesicError(
            f"{recipe.encoder} cannot take pictures of {encoder.size} pixels: {error!s:.200}"
        ) from error
    return encoder

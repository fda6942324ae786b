"""The table of temporal heads."""

from collections.abc import Callable, Sequence

from torch import nn

from kinesic.errors import unknown
from kinesic.models.heads.lstm import LSTM
from kinesic.models.heads.mstcn import MSTCN
from kinesic.models.heads.settings import HeadSettings
from kinesic.models.heads.tmmf import TMMF

HeadFactory = Callable[[Sequence[int], int, HeadSettings], nn.Module]

HEADS: dict[str, HeadFactory] = {"tmmf": TMMF, "mstcn": MSTCN, "lstm": LSTM}


def add_head(name: str, factory: HeadFactory) -> None:
    """Let `head=name` mean your own module, in this process.

    Args:
        factory: Called as `factory(widths, classes, settings)`. The module's `forward(inputs, context)`
            takes one (T, B, width) tensor per modality, and returns a list whose last item is
            (T, B, classes). Its `forward_features`, if it has one, returns (T, B, C) embeddings.
    """
    HEADS[name] = factory


def head_factory(name: str) -> HeadFactory:
    """Look a head up by name."""
    if name not in HEADS:
        raise unknown("head", name, HEADS)
    return HEADS[name]

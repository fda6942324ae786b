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
# Padding never changes these heads' scores. It may change those of a head from `add_head`.
BUILT_IN_HEADS = frozenset(HEADS)


def add_head(name: str, factory: HeadFactory) -> None:
    """Register your own PyTorch module as a head, so that `head=name` selects it.

    The name is known only in this Python process. The module's `forward(inputs, context)` takes one tensor of
    shape (time, batch, width) for each modality. It returns a list of class scores, whose last item is the
    answer, of shape (time, batch, classes).

    Args:
        name: The name to give as `head`.
        factory: Builds the module, and is usually its class. It is called as
            `factory(widths, classes, settings)`, with each modality's width, the number of outputs and the
            `head` settings.
    """
    HEADS[name] = factory


def head_factory(name: str) -> HeadFactory:
    """Look a head up by name."""
    if name not in HEADS:
        raise unknown("head", name, HEADS)
    return HEADS[name]

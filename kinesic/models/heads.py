"""The table of temporal heads, and the normalisation that stands in front of each."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from kinesic.errors import unknown
from kinesic.models.lstm import LSTM
from kinesic.models.mstcn import MSTCN
from kinesic.models.settings import HeadSettings
from kinesic.models.steps import Steps
from kinesic.models.tmmf import TMMF

# A channel that barely moved in training must not swamp the rest when it moves for someone new.
MOST_DEVIATIONS = 10.0

HeadFactory = Callable[[Sequence[int], int, HeadSettings], nn.Module]

HEADS: dict[str, HeadFactory] = {"tmmf": TMMF, "mstcn": MSTCN, "lstm": LSTM}


def add_head(name: str, factory: HeadFactory) -> None:
    """Let `head=name` mean your own module, in this process.

    Args:
        factory: Called as `factory(widths, classes, settings)`. The module's `forward(inputs, steps)` takes
            one (T, B, width) tensor per modality, and returns a list whose last item is (T, B, classes).
    """
    HEADS[name] = factory


def head_factory(name: str) -> HeadFactory:
    """Look a head up by name."""
    if name not in HEADS:
        raise unknown("head", name, HEADS)
    return HEADS[name]


class Scaler(nn.Module):
    """Standardises one modality, and takes away a share `centre` of each recording's own mean.

    A clip's mean is mostly who and where. The rest of it is kept, because a held pose shows in nothing else.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int, settings: HeadSettings, *, clips: bool) -> None:
        super().__init__()
        self.centre, self.clamps = settings.mean_share(clips=clips), settings.standardise
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def forward(self, x: Tensor, present: Tensor | None) -> Tensor:
        """Scale (T, B, width). Steps that are not `present` come out as zeros."""
        x = (x - self.mean) * self.scale
        if self.centre:
            own = (
                x.mean(dim=0)
                if present is None
                else (x * present).sum(dim=0) / present.sum(dim=0).clamp(min=1)
            )
            x = x - self.centre * own
        x = x.clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS) if self.clamps else x
        return x if present is None else x * present


def clip_scores(scores: Tensor, steps: Steps) -> Tensor:
    """Average (T, B, classes) over each recording's real steps, to (1, B, classes)."""
    if steps.valid is None:
        return scores.mean(dim=0, keepdim=True)
    return (scores * steps.valid).sum(dim=0, keepdim=True) / steps.valid.sum(dim=0)

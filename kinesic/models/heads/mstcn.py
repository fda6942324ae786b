"""MS-TCN: stages of dilated layers, each of which refines the probabilities of the one before.

Abu Farha and Gall, "MS-TCN: Multi-Stage Temporal Convolutional Network for Action Segmentation".
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from kinesic.models.heads.context import SequenceContext
from kinesic.models.heads.layers import DilatedStack
from kinesic.models.heads.settings import HeadSettings


class MSTCN(nn.Module):
    """Several modalities are concatenated."""

    def __init__(self, widths: Sequence[int], classes: int, settings: HeadSettings) -> None:
        super().__init__()
        entries = [sum(widths), *[classes] * (settings.stages - 1)]
        self.stages = nn.ModuleList(DilatedStack(width, settings.layers, settings) for width in entries)
        self.classifiers = nn.ModuleList(nn.Linear(settings.channels, classes) for _ in entries)

    def forward(self, inputs: list[Tensor], context: SequenceContext) -> list[Tensor]:
        x = torch.cat(inputs, dim=2) if len(inputs) > 1 else inputs[0]
        scores = [self.classifiers[0](self.stages[0](x, context))]  # (T, B, classes)
        for number in range(1, len(self.stages)):
            scores.append(self.classifiers[number](self.stages[number](scores[-1].softmax(dim=2), context)))
        return scores

"""The temporal half of the CNN-LSTM: an LSTM, and a dense layer at every step.

"Gesture Recognition From Video Sequences using Time Distributed 2DCNN-LSTM Architecture", Figure 2. The
paper takes the mean over time before its last layer; that layer is linear, so taking it after is the same.
"""

import contextlib
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from kinesic.models.heads.context import SequenceContext
from kinesic.models.heads.settings import HeadSettings


class LSTM(nn.Module):
    """It only looks back, so padding cannot reach a real step. Several modalities are concatenated."""

    def __init__(self, widths: Sequence[int], classes: int, settings: HeadSettings) -> None:
        super().__init__()
        self.dropout = settings.dropout
        # The input's part of the four gates is one matrix product for all steps. Inside nn.LSTM it would
        # also get a gradient for the features, which nothing needs; so that one's input weights are fixed
        # at the identity.
        self.gates = nn.Linear(sum(widths), 4 * settings.hidden, bias=False)
        self.lstm = nn.LSTM(4 * settings.hidden, settings.hidden)
        nn.init.eye_(self.lstm.get_parameter("weight_ih_l0")).requires_grad_(False)
        self.dense = nn.Linear(settings.hidden, settings.dense)
        self.classifier = nn.Linear(settings.dense, classes)

    def forward(self, inputs: list[Tensor], context: SequenceContext) -> list[Tensor]:
        x = torch.cat(inputs, dim=2) if len(inputs) > 1 else inputs[0]
        gates, state = self.gates(x), None if context.memory is None else context.memory.get(self)
        # cuDNN's autocast is always to fp16, in which small gradients would round to zero.
        with torch.autocast("cuda", enabled=False) if x.is_cuda else contextlib.nullcontext():
            hidden, state = self.lstm(gates.float() if x.is_cuda else gates, state)
        if context.memory is not None:
            context.memory[self] = state
        return [self.classifier(context.dropped(self.dense(hidden).relu(), self.dropout))]

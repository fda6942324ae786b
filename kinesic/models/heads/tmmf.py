"""TMMF: temporal multi-modal fusion.

Gammulle, Denman, Sridharan and Fookes, "TMMF: Temporal Multi-modal Fusion for Single-Stage Continuous
Gesture Recognition", section III.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from kinesic.models.heads.context import SequenceContext
from kinesic.models.heads.layers import DilatedStack
from kinesic.models.heads.settings import HeadSettings

# The paper does not give the width of the enhancer's gate.
GATE_REDUCTION = 4


class Fusion(nn.Module):
    """The fusion window (Algorithm 1, Eq. 1–2) and the Feature Enhancer (Eq. 3–4)."""

    def __init__(self, modalities: int, settings: HeadSettings) -> None:
        super().__init__()
        channels, narrow = settings.channels, max(1, settings.channels // GATE_REDUCTION)
        self.ahead = 0 if settings.causal else settings.attention // 2
        self.behind = settings.attention - 1 - self.ahead
        self.gate = None
        if settings.enhancer and modalities > 1:
            self.gate = nn.Sequential(
                nn.Linear(channels, narrow, bias=False),
                nn.ReLU(),
                nn.Linear(narrow, channels, bias=False),
                nn.Sigmoid(),
            )

    def forward(self, branches: list[Tensor], context: SequenceContext) -> Tensor:
        length, _, channels = branches[0].shape
        padded = context.padded(self, torch.cat(branches, dim=2), self.behind, self.ahead)
        window = torch.cat([padded[at : at + length] for at in range(self.behind + 1 + self.ahead)], dim=2)
        if self.gate is None:
            return window  # (T, B, A × M × d)
        units = window.unflatten(2, (-1, channels))  # (T, B, A × M, d)
        return (units * self.gate(units.mean(dim=2, keepdim=True))).flatten(2)


class TMMF(nn.Module):
    """A UFM block for each modality, the fusion block, and the MFM block."""

    def __init__(self, widths: Sequence[int], classes: int, settings: HeadSettings) -> None:
        super().__init__()
        channels = settings.channels
        self.ufms = nn.ModuleList(DilatedStack(width, settings.ufm_layers, settings) for width in widths)
        self.fusion = Fusion(len(widths), settings)
        self.mfm = DilatedStack(settings.attention * len(widths) * channels, settings.mfm_layers, settings)
        self.classifier = nn.Linear(channels, classes)
        # Auxiliary classifiers, which the paper lacks: without its own, a slow modality is ignored.
        voters = len(widths) if settings.branches and len(widths) > 1 else 0
        self.voters = nn.ModuleList(nn.Linear(channels, classes) for _ in range(voters))

    def forward(self, inputs: list[Tensor], context: SequenceContext) -> list[Tensor]:
        branches = [context.where_present(at, ufm(inputs[at], context)) for at, ufm in enumerate(self.ufms)]
        scores = self.classifier(self.mfm(self.fusion(branches, context), context))  # (T, B, classes)
        votes = [context.where_present(at, voter(branches[at])) for at, voter in enumerate(self.voters)]
        if self.training or not votes:
            return [*votes, scores]
        # The fused scores count as much as all the votes together.
        voting = scores.new_zeros(1) + sum(1 if present is None else present for present in context.present)
        return [(scores + sum(votes) / voting.clamp(min=1)) / 2]

"""The shape of a temporal head."""

from dataclasses import dataclass
from typing import Annotated, Literal

Width = Annotated[int, "a whole number from 1 to 4096", lambda value: 1 <= value <= 4096]
Depth = Annotated[int, "a whole number from 0 to 16", lambda value: 0 <= value <= 16]
DropoutRate = Annotated[float, "a number from 0 to below 1", lambda value: 0 <= value < 1]
Share = Annotated[float, "a number from 0 to 1", lambda value: 0 <= value <= 1]

CLIP_CENTRE = 0.8


@dataclass(frozen=True)
class HeadSettings:
    """The `head` section of the configuration.

    Attributes:
        name: `tmmf`, `mstcn`, `lstm`, or a name given to `add_head`.
        causal: Look at no later step, so that the head can run live.
        standardise: Scale each channel by its mean and standard deviation in the training recordings.
        centre: The share of each recording's own mean that is subtracted. `auto` is 0.8 for clips. For
            segments it subtracts part of a moving average instead, so that no label depends on the far ends
            of the recording. A causal head subtracts neither.
        channels: The width of TMMF and MS-TCN.
        dropout: Inside each layer.
        input_dropout: On the features. For segments, a modality of few channels gets less.
        ufm_layers: TMMF's dilated layers for each modality.
        mfm_layers: TMMF's dilated layers after fusion.
        attention: TMMF's attention level A: the steps in the fusion window.
        enhancer: Gate the fusion window with the Feature Enhancer.
        branches: Give each of TMMF's modalities a classifier and a loss of its own, and a vote.
        batch_norm: End each of TMMF's layers with BatchNorm and ReLU, as in the paper.
        stages: MS-TCN's stages.
        layers: MS-TCN's layers in each stage.
        hidden: The LSTM's units.
        dense: The width of the layer after the LSTM.
    """

    name: str = "tmmf"
    causal: bool = False
    standardise: bool = True
    centre: Share | Literal["auto"] = "auto"
    channels: Width = 64
    dropout: DropoutRate = 0.3
    input_dropout: DropoutRate = 0.3
    ufm_layers: Depth = 6
    mfm_layers: Depth = 2
    attention: Width = 2
    enhancer: bool = True
    branches: bool = True
    batch_norm: bool = False
    stages: Width = 4
    layers: Depth = 10
    hidden: Width = 60
    dense: Width = 120

    def mean_share(self, *, clips: bool) -> float:
        """Return the share of the whole recording's mean that `centre` stands for."""
        if self.causal:
            return 0.0
        return self.centre if self.centre != "auto" else CLIP_CENTRE if clips else 0.0

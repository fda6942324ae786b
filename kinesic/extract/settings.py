"""How extraction runs. What it computes is in each modality's `Recipe`."""

from dataclasses import dataclass
from typing import Literal

from kinesic.schema import Count, Positive, Whole


@dataclass(frozen=True)
class ExtractSettings:
    """The `extract` section of the configuration.

    Attributes:
        runtime: `auto` is OpenVINO on a CPU if it is installed, and otherwise torch.
        batch_size: Frames per call of the encoder. By default, what suits the runtime.
        decoders: Decoding processes. By default, one per core.
        timeout: Seconds without a frame after which a video counts as having hung the decoder.
        nvdec: How many of each GPU's decoding processes use its NVDEC for large videos. By default, what
            its memory has room for.
    """

    runtime: Literal["auto", "torch", "openvino"] = "auto"
    batch_size: Count | None = None
    decoders: Count | None = None
    timeout: Positive = 120.0
    nvdec: Whole | None = None

"""Where encoders come from. This file imports no torch, so that a cached encoder can run without it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import nn

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


SHORT_NAMES = {
    "inceptionv3": "inception_v3.tv_in1k",
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.tv_in1k",
    "resnet50v2": "resnetv2_50.a1h_in1k",
    "vgg16": "vgg16.tv_in1k",
    "vgg19": "vgg19.tv_in1k",
}
# By `model_type` in transformers.
VIDEO_MODELS = ("videomae", "vjepa2")
# VideoMAE learnt on such clips, and V-JEPA 2 is evaluated on as many frames.
VIDEO_WINDOW, VIDEO_SECONDS = 16, 2.0


@dataclass(frozen=True)
class WeightsSource:
    """An encoder's weights.

    Attributes:
        name: Its name. None for a bare file, whose architecture is yet to be recognised.
        file: None for a module given to `add_encoder`.
        card: For a `finetune` folder, its encoder.json.
        config: For a video model, its config.json with its preprocessor's settings.
    """

    name: str | None
    file: Path | None = None
    card: dict[str, Any] | None = None
    config: dict[str, Any] | None = None

    @property
    def window(self) -> tuple[int | None, float]:
        """The frames, if several, and the seconds that it sees at once, unless a recipe says otherwise."""
        if self.config:
            return self.config.get("num_frames") or VIDEO_WINDOW, VIDEO_SECONDS
        card = self.card or {}
        return card.get("window"), card.get("window_seconds", VIDEO_SECONDS)


@dataclass(frozen=True)
class Backbone:
    """A network from normalised (N × window, 3, size, size) RGB to maps (N, C, H, W) or rows (N, C)."""

    module: "nn.Module"
    size: int
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    window: int = 1


def input_shape(size: int, window: int) -> tuple[int, ...]:
    """Return the shape of the RGB pictures that give an encoder one row."""
    return (window, size, size, 3) if window > 1 else (size, size, 3)


CUSTOM_ENCODERS: dict[str, Backbone] = {}


def add_encoder(
    name: str,
    module: "nn.Module",
    *,
    size: int = 224,
    mean: tuple[float, ...] = IMAGENET_MEAN,
    std: tuple[float, ...] = IMAGENET_STD,
) -> None:
    """Register your own PyTorch module as an encoder, so that `encoder=name` selects it.

    The name is known only in this Python process. kinesic works on a copy of the module.

    Args:
        name: The name to give as `encoder`.
        module: A network that takes RGB images of shape (N, 3, size, size), and returns feature maps of shape
            (N, C, H, W) or vectors of shape (N, C).
        size: The side of the square images, in pixels.
        mean: Subtracted from each channel, once it is scaled to 0–1. The default is ImageNet's.
        std: Each channel is then divided by this. The default is ImageNet's.
    """
    CUSTOM_ENCODERS[name] = Backbone(module, size, mean, std)

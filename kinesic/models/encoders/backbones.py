"""Loads pretrained image networks through timm. There is no fallback to random weights."""

import copy
import dataclasses
import pickle
from pathlib import Path
from typing import Any

import safetensors
import timm
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from kinesic.errors import KinesicError
from kinesic.guesses import report_guess
from kinesic.models.encoders import pix2pix
from kinesic.models.encoders.mktb import TSN, ClipMap, TSNConfig
from kinesic.models.encoders.sources import CUSTOM_ENCODERS, SHORT_NAMES, Backbone, WeightsSource
from kinesic.models.encoders.video_models import load_video_model
from kinesic.schema import build

# Where a `TSN` keeps its timm model.
BODY = "trunk.body."
TORCH_LOAD_ERRORS = pickle.UnpicklingError, RuntimeError, EOFError, AttributeError, LookupError, ValueError

# Tried against a weights file that is not named after its architecture.
USUAL_ARCHITECTURES = (
    *SHORT_NAMES.values(),
    *(f"resnet{depth}.tv_in1k" for depth in (34, 101, 152)),
    *(f"vgg{depth}.tv_in1k" for depth in (11, 13)),
)


class LastMap(nn.Module):
    """A timm model's last feature map, as (N, C, H, W) whatever its own layout."""

    def __init__(self, body: Any) -> None:
        super().__init__()
        self.body = body

    def forward(self, pictures: Tensor) -> Tensor:
        whole = hasattr(self.body, "forward_features")
        maps = self.body.forward_features(pictures) if whole else self.body(pictures)[0]
        if maps.ndim == 3:  # A transformer's tokens: (N, prefix + H × W, C)
            patches = maps[:, getattr(self.body, "num_prefix_tokens", 0) :]
            side = round(int(patches.shape[1]) ** 0.5)
            return patches.transpose(1, 2).unflatten(2, (side, side))
        channels_last = getattr(self.body, "output_fmt", "") == "NHWC"
        return maps.permute(0, 3, 1, 2) if channels_last else maps


def load_backbone(
    source: WeightsSource, *, stage: int | None = None, size: int | None = None, window: int = 1
) -> Backbone:
    """Load an encoder up to its last feature map, or up to `stage`, to see `window` frames at once."""
    if source.config:
        if stage not in (None, -1):
            raise KinesicError(f"{source.name} is read only at its last layer. Set stage to null.")
        return load_video_model(source, window, size)
    if not source.file:
        backbone = CUSTOM_ENCODERS[source.name or ""]
        copied = copy.deepcopy(backbone.module)
        return dataclasses.replace(backbone, module=copied, size=size or backbone.size)
    kind = source.card["kind"] if source.card else None
    size = size or (source.card["shown"]["size"] if source.card else None)
    if kind == "pix2pix":
        if stage is not None:
            raise KinesicError(f"{source.name} is pix2pix, which has only its bottleneck. Set stage to null.")
        return Backbone(load_network(source).bottleneck(), size or pix2pix.SIZE, pix2pix.MEAN, pix2pix.STD)
    if kind == "mktb" and ((network := load_network(source, segments=window)).staged or window > 1):
        if stage not in (None, -1, *(range(-5, 5) if network.staged else ())):
            raise KinesicError(f"{source.name} has no stage {stage}. ResNets have 0 to 4; -1 is the last.")
        module: nn.Module
        stages = 5 if stage is None else stage % 5 + 1
        module = ClipMap(network, stages) if window > 1 else nn.Sequential(*network.layers(stages))
        card = network.trunk.body.pretrained_cfg
    else:
        body = load_timm(source, stage=stage, size=size)
        module, card = LastMap(body), body.pretrained_cfg
    return Backbone(module, size or card["input_size"][-1], card["mean"], card["std"], window)


def load_network(source: WeightsSource, **changes: Any) -> Any:
    """Load the whole network of a `finetune` folder, with any `changes` to its `TSNConfig`."""
    assert source.card
    assert source.file
    with torch.random.fork_rng(devices=[]):
        if source.card["kind"] == "pix2pix":
            network: nn.Module = pix2pix.Generator(source.card["filters"])
        else:
            trunk = LastMap(load_timm(source, size=source.card["shown"]["size"]))
            network = TSN(trunk, build(TSNConfig, source.card["design"] | changes))
    try:
        network.load_state_dict(read_weights(source.file))
    except RuntimeError as error:
        raise KinesicError(f"{source.file} does not fit its card. Fine-tune with --overwrite.") from error
    return network.eval()


def load_timm(source: WeightsSource, *, stage: int | None = None, size: int | None = None) -> Any:
    """Return a timm model with the source's weights and no classifier; with `stage`, cut off there."""
    assert source.file
    weights = read_weights(source.file)
    name = source.card["backbone"] if source.card else source.name or _recognise(source.file, weights)
    if source.card:
        weights = {key.removeprefix(BODY): value for key, value in weights.items() if key.startswith(BODY)}
    options: dict[str, Any] = {"num_classes": 0} if stage is None else {"features_only": True}
    if stage is not None:
        options["out_indices"] = (stage,)
    if size and timm.get_pretrained_cfg(name).fixed_input_size:  # type: ignore[union-attr]
        options["img_size"] = size
    overlay = {"state_dict": weights, "custom_load": False}
    try:
        with torch.random.fork_rng(devices=[]):
            return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    except (IndexError, AssertionError, KeyError) as error:
        raise KinesicError(f"{name} has no stage {stage}. ResNets have 0 to 4; -1 is the last.") from error
    except RuntimeError as error:
        raise KinesicError(f"{source.file} does not hold weights for {name}: {error!s:.300}") from error


def read_weights(path: Path) -> dict[str, Tensor]:
    """Read a safetensors file, or a torch state dict with the loader that runs no code."""
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        saved = torch.load(path, map_location="cpu", weights_only=True)
        return {key.removeprefix("module."): value for key, value in saved.get("state_dict", saved).items()}
    except (safetensors.SafetensorError, *TORCH_LOAD_ERRORS) as error:
        raise KinesicError(f"{path} is not a safetensors file or a plain torch state dict.") from error


def _recognise(path: Path, weights: dict[str, Tensor]) -> str:
    """Name a file's architecture: by the file's name if that is timm's, or else by its convolutions."""
    for name in (path.stem, path.stem.split("-")[0], path.parent.name):
        if timm.is_model_pretrained(name):
            return SHORT_NAMES.get(name, name)

    def convolutions(state: dict[str, Tensor]) -> dict[str, torch.Size]:
        kept = (key for key in state if not key.startswith(("pre_logits", "AuxLogits")))
        return {key: state[key].shape for key in kept if getattr(state[key], "ndim", 0) == 4}

    for name in USUAL_ARCHITECTURES:
        with torch.device("meta"):
            if convolutions(timm.create_model(name).state_dict()) == convolutions(weights):
                report_guess(path, f"the weights are taken for those of {name}, whose convolutions they have")
                return name
    raise KinesicError(
        f"The architecture of {path} is not one that kinesic recognises. "
        "Name the file after its timm model, as in convnext_tiny.safetensors."
    )

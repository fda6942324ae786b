"""Loads VideoMAE and V-JEPA 2 through transformers. There is no fallback to random weights."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from kinesic.errors import KinesicError, listing, require
from kinesic.models.encoders.sources import IMAGENET_MEAN, IMAGENET_STD, Backbone, WeightsSource


class TokenMap(nn.Module):
    """Maps (N × window, 3, size, size) frames to the (N, C, H, W) mean of their tokens over time."""

    def __init__(self, network: nn.Module, window: int, side: int) -> None:
        super().__init__()
        self.network, self.window, self.side = network, window, side

    def forward(self, frames: Tensor) -> Tensor:
        tokens = self.network(frames.unflatten(0, (-1, self.window))).last_hidden_state  # (N, T × H × W, C)
        return tokens.unflatten(1, (-1, self.side, self.side)).mean(dim=1).permute(0, 3, 1, 2)


def load_video_model(source: WeightsSource, window: int, size: int | None) -> Backbone:
    """Load a video model for windows of this many frames, with no decoder, predictor or classifier."""
    assert source.config
    assert source.file
    require("transformers", extra="video", purpose=f"The video model {source.name}")
    import transformers

    folder, is_jepa = source.file.parent, source.config["model_type"] == "vjepa2"
    size_key, frames_key = ("crop_size", "frames_per_clip") if is_jepa else ("image_size", "num_frames")
    try:
        with _quietly(transformers.logging), torch.random.fork_rng(devices=[]):
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            size = size or getattr(config, size_key)
            config.update({size_key: size, frames_key: window})
            model, report = transformers.AutoModel.from_pretrained(
                folder,
                config=config,
                dtype=torch.float32,
                trust_remote_code=False,
                output_loading_info=True,
                attn_implementation="sdpa",  # A checkpoint could name a kernel to download.
            )
    except Exception as error:  # Each reader of a file raises its own.
        raise KinesicError(f"{folder} cannot be loaded ({error!s:.200}). Download it again.") from error
    # Transformers would fill missing weights at random. The keys' bias alone has no effect.
    if missing := sorted(key for key in report["missing_keys"] if not key.endswith("key.bias")):
        raise KinesicError(f"{source.file} lacks {listing(missing, limit=3)}. Download it again.")
    if window % config.tubelet_size or size % config.patch_size:
        raise KinesicError(
            f"{source.name} needs a window that is a multiple of {config.tubelet_size}, and a size that is "
            f"a multiple of {config.patch_size}. They are {window} and {size}."
        )
    if not is_jepa and "position_embeddings" in vars(model.embeddings):
        # As a plain attribute, this table would stay on the CPU when the model moves to a GPU.
        table = vars(model.embeddings).pop("position_embeddings")
        model.embeddings.register_buffer("position_embeddings", table, persistent=False)
    module = TokenMap(model.encoder if is_jepa else model, window, size // config.patch_size)
    mean = source.config.get("image_mean") or IMAGENET_MEAN
    std = source.config.get("image_std") or IMAGENET_STD
    return Backbone(module, size, tuple(mean), tuple(std), window)


@contextlib.contextmanager
def _quietly(logging: Any) -> Iterator[None]:
    """Hide transformers' progress bar, and its table of the weights that an encoder does not use."""
    with contextlib.ExitStack() as stack:
        stack.callback(logging.set_verbosity, logging.get_verbosity())
        if logging.is_progress_bar_enabled():
            stack.callback(logging.enable_progress_bar)
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        yield

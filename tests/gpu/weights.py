"""Weights for a machine with no network."""

import numpy as np
import timm
import torch
from safetensors.torch import save_file

from kinesic.extract.weights import fetched_name, local_weights
from tests.videos import textured

RESNET = "resnet50.tv_in1k"
TINY = "test_resnet.r160_in1k"


def write_weights(folder):
    """Put both networks into a weights folder, and tell whether ResNet-50's are the trained ones."""
    folder.mkdir(parents=True, exist_ok=True)
    trained = local_weights(RESNET)
    for name in (RESNET, TINY):
        if (path := folder / fetched_name(name)).exists():
            continue
        if trained and name == RESNET:
            path.symlink_to(trained)
        else:
            save_file(_untrained(name).state_dict(), path)
    return bool(trained)


def _untrained(name):
    """Return a network whose activations have the sizes of a trained one's."""
    torch.manual_seed(0)
    network = timm.create_model(name).requires_grad_(False)
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1.0
            norm.weight.clamp_(min=0.1)
    pictures = np.stack([next(textured(1, size=(128, 128), seed=seed)) for seed in range(4)])
    network(torch.from_numpy(pictures).permute(0, 3, 1, 2) / 64 - 2)
    return network

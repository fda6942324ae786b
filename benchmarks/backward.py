"""A head's training step with the written-out gradient, with plain autograd, and with torch.compile.

The compiled function is the same stack of layers, given its dropout masks, for any length.
"""

from functools import partial
from unittest import mock

import numpy as np
import torch
from timing import compare, seconds
from torch.nn import functional as F

from kinesic.models.heads import layers
from kinesic.models.heads.context import DropoutMasks, SequenceContext
from kinesic.models.heads.registry import HEADS
from kinesic.models.heads.settings import HeadSettings

CLASSES, STEPS = 12, 10
# The head, the width of each modality and the steps. The first is the default on Knot Tying.
CASES = [
    ("tmmf", [2048, 144, 152], 300),
    ("tmmf", [2048], 1500),
    ("mstcn", [2048], 300),
    ("mstcn", [2048], 1500),
]


def autograd(stack, x, context):
    """Run the layers as evaluation does."""
    for layer in stack:
        x = layer(x, context)
    return x


@torch.compile(dynamic=True)
def masked_stack(stack, x, masks):
    """Run the layers with no call that the compiler would have to leave to Python."""
    for layer, mask in zip(stack, masks, strict=True):
        x = x + mask * layer.pointwise(layer.dilated(x, SequenceContext()).relu())
    return x


def compiled(stack, x, context):
    """Draw the masks, and run the compiled stack."""
    return masked_stack(stack, x, [context.dropout_masks.mask(x, layer.dropout).clone() for layer in stack])


def steps(name, widths, length, forward_stack):
    """Return a function that gives the frames per second of forward, backward and AdamW."""
    network = HEADS[name](widths, CLASSES, HeadSettings(name=name))
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    inputs, labels = [torch.randn(length, 1, width) for width in widths], torch.randint(CLASSES, (length,))
    context = SequenceContext(
        present=[None] * len(widths), dropout_masks=DropoutMasks(np.random.default_rng(0))
    )

    def train(count):
        with mock.patch.object(layers, "forward_stack", forward_stack):
            for _ in range(count):
                optimiser.zero_grad()
                sum(F.cross_entropy(scores[:, 0], labels) for scores in network(inputs, context)).backward()
                optimiser.step()

    if (warm_up := seconds(partial(train, 2))) > 2:
        print(f"The first steps of {forward_stack.__name__} took {warm_up:.0f} s.")
    return lambda: STEPS * length / seconds(partial(train, STEPS))


def main():
    """Time one thread, as a network has when members and folds train in parallel."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    ways = {"autograd": autograd, "torch.compile": compiled, "written out": layers.forward_stack}
    for case in CASES:
        compare("{}, widths {}, {} steps".format(*case), {way: steps(*case, ways[way]) for way in ways}, 5)


if __name__ == "__main__":
    main()

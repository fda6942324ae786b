import pytest
import torch

from kinesic.models.heads.context import SequenceContext
from kinesic.models.heads.layers import DilatedStack
from kinesic.models.heads.settings import HeadSettings


@pytest.mark.parametrize("causal", [False, True])
def test_a_wide_dilation_costs_a_short_clip_no_memory(causal):
    stack, x = DilatedStack(4, 41, HeadSettings(channels=4, causal=causal)), torch.randn(3, 2, 4)
    torch.testing.assert_close(
        stack.eval()(x, SequenceContext()), stack.train()(x, SequenceContext()), atol=1e-4, rtol=1e-4
    )

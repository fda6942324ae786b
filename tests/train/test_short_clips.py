import pytest
import torch

from kinesic.models.settings import HeadSettings
from kinesic.models.steps import Steps
from kinesic.models.temporal import DilatedStack


@pytest.mark.parametrize("causal", [False, True])
def test_a_wide_dilation_costs_a_short_clip_no_memory(causal):
    stack, x = DilatedStack(4, 41, HeadSettings(channels=4, causal=causal)), torch.randn(3, 2, 4)
    torch.testing.assert_close(stack.eval()(x, Steps()), stack.train()(x, Steps()), atol=1e-4, rtol=1e-4)

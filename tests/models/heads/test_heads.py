from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from kinesic.models.heads import backward as fused
from kinesic.models.heads.context import DropoutMasks, SequenceContext
from kinesic.models.heads.layers import DilatedConv, DilatedStack, StepNorm
from kinesic.models.heads.registry import HEADS
from kinesic.models.heads.scaler import Scaler, moving_average
from kinesic.models.heads.settings import HeadSettings
from kinesic.models.heads.tmmf import TMMF, Fusion

SMALL = {"channels": 8, "ufm_layers": 3, "mfm_layers": 3, "layers": 3, "stages": 2, "attention": 8}


@given(st.integers(1, 20), st.integers(1, 3), st.sampled_from([1, 2, 4, 16]), st.booleans())
def test_dilated_conv_equals_conv1d(length, batch, dilation, causal):
    torch.manual_seed(length)
    conv = DilatedConv(4, dilation, causal=causal).double()
    x = torch.randn(length, batch, 4, dtype=torch.float64)
    padding = (2 * dilation, 0) if causal else (dilation, dilation)
    plain = F.conv1d(
        F.pad(x.permute(1, 2, 0), padding), conv.weight.permute(2, 1, 0), conv.bias, dilation=dilation
    )
    torch.testing.assert_close(conv(x, SequenceContext()), plain.permute(2, 0, 1))


@pytest.mark.parametrize("convolution", [fused.SlicedConvolution, fused.StackedConvolution])
@given(st.lists(st.integers(1, 20), min_size=1, max_size=3), st.booleans(), st.booleans(), st.booleans())
def test_a_fused_stack_and_its_gradients_equal_its_layers(convolution, lengths, causal, batch_norm, dropout):
    torch.manual_seed(len(lengths))
    settings = HeadSettings(channels=4, causal=causal, batch_norm=batch_norm, dropout=0.3 * dropout)
    stack = DilatedStack(3, 5, settings).double()
    x = torch.randn(max(lengths), len(lengths), 3, dtype=torch.float64, requires_grad=True)
    valid = (torch.arange(len(x))[:, None] < torch.tensor(lengths)).double()[..., None]
    one, other = (
        SequenceContext(None if valid.all() else valid, [], DropoutMasks(np.random.default_rng(0)))
        for _ in "ab"
    )
    with mock.patch.object(fused, "convolution_for", return_value=convolution):
        fast, plain = stack(x, one), other.masked(stack.entry(x))
    for layer in stack.layers:
        plain = layer(plain, other)
    torch.testing.assert_close(fast, plain)
    leaves, upstream = [x, *stack.parameters()], torch.randn_like(plain)
    torch.testing.assert_close(
        torch.autograd.grad(fast, leaves, upstream), torch.autograd.grad(plain, leaves, upstream)
    )


@pytest.mark.parametrize("attention", [1, 2, 4, 5, 8])
def test_fusion_equals_the_papers_equations(attention):
    torch.manual_seed(0)
    fusion, branches = Fusion(3, HeadSettings(channels=8, attention=attention)), list(torch.randn(3, 6, 1, 8))
    inc, dec = (attention // 2, (attention - 2) // 2) if attention % 2 == 0 else [(attention - 1) // 2] * 2
    fast = fusion(branches, SequenceContext())
    for t in range(6):
        window = range(t - dec, t + inc + 1)
        eta = torch.stack([v[at, 0] if 0 <= at < 6 else torch.zeros(8) for at in window for v in branches])
        z = eta.sum(dim=0) / (attention * 3)
        beta = torch.sigmoid(fusion.gate[2].weight @ torch.relu(fusion.gate[0].weight @ z))
        torch.testing.assert_close(fast[t, 0], (eta * beta).flatten())


def test_the_lstm_equals_a_plain_one_on_the_features():
    head, plain, x = HEADS["lstm"]([7], 3, HeadSettings(hidden=4)), nn.LSTM(7, 4), torch.randn(9, 2, 7)
    plain.load_state_dict(head.lstm.state_dict() | {"weight_ih_l0": head.gates.weight})
    torch.testing.assert_close(
        head([x], SequenceContext())[0], head.classifier(head.dense(plain(x)[0]).relu())
    )


def test_one_modality_has_no_enhancer():
    assert TMMF([5], 3, HeadSettings()).fusion.gate is None


@pytest.mark.parametrize("name", HEADS)
@pytest.mark.parametrize("training", [False, True])
def test_padding_changes_no_real_step(name, training):
    torch.manual_seed(0)
    head = HEADS[name]([5, 3], 4, HeadSettings(**SMALL)).train(training)
    inputs, valid = [torch.randn(12, 2, 5), torch.randn(12, 2, 3)], torch.ones(12, 2, 1)
    valid[1:, 0] = valid[7:, 1] = 0
    together = head(inputs, SequenceContext(valid, [valid, valid]))[-1]
    for at, length in enumerate([1, 7]):
        alone = head([x[:length, [at]] for x in inputs], SequenceContext(None, [None, None]))[-1]
        torch.testing.assert_close(together[:length, [at]], alone)


@pytest.mark.parametrize("name", HEADS)
def test_a_causal_head_ignores_later_steps(name):
    torch.manual_seed(0)
    head, x = HEADS[name]([5, 5], 4, HeadSettings(**SMALL, causal=True)).eval(), torch.randn(20, 1, 5)
    steps = SequenceContext(None, [None, None])
    torch.testing.assert_close(head([x[:9]] * 2, steps)[-1], head([x] * 2, steps)[-1][:9])


def test_batch_norm_reads_only_real_steps_and_survives_a_lone_one():
    x, valid = torch.randn(5, 2, 3), torch.ones(5, 2, 1)
    valid[2:, 1] = 0
    real = valid[..., 0].bool()
    torch.testing.assert_close(StepNorm(3)(x, SequenceContext(valid))[real], nn.BatchNorm1d(3)(x[real]))
    assert StepNorm(3)(x[:1, :1], SequenceContext()).isfinite().all()


def test_centring_uses_only_the_steps_that_are_present():
    x, present = torch.tensor([1.0, 3.0, 100.0]).view(3, 1, 1), torch.tensor([1.0, 1.0, 0.0]).view(3, 1, 1)
    assert Scaler(1, centre=1, radius=0, clamps=True)(x, present).flatten().tolist() == [-1, 1, 0]


def test_dropout_keeps_the_mean_and_differs_from_call_to_call():
    steps, ones = SequenceContext(dropout_masks=DropoutMasks(np.random.default_rng(0))), torch.ones(500, 64)
    first, second = steps.dropped(ones, 0.3), steps.dropped(ones, 0.3)
    assert first.mean() == pytest.approx(1, abs=0.02)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.09, abs=0.01)


def test_the_moving_average_reads_only_the_present_steps_within_its_radius():
    x, present = torch.tensor([1.0, 3, 99, 5, 7])[:, None], torch.tensor([1.0, 1, 0, 1, 1])[:, None]
    assert moving_average(x, present, 1).flatten().tolist() == [2, 2, 4, 6, 6]

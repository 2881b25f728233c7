"""The fast kernels equal the plain layers, and the plain layers equal their definitions."""

from unittest import mock

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn
from torchvision.ops import deform_conv2d

from hdrbench.zoo import kernels
from hdrbench.zoo.ahdrnet import AHDRNet
from hdrbench.zoo.expandnet import ExpandNet
from hdrbench.zoo.hdrformer import HDRFormer, LASwinBlock
from hdrbench.zoo.hdt_hdr import HdtHdr
from hdrbench.zoo.kernels import conditions, excitation, operators, use_fast_kernels, winograd
from hdrbench.zoo.layers.blocks import DeformableConv, DenseBlock
from hdrbench.zoo.layers.window_attention import SwinBlock

seeds = st.integers(0, 99)


@pytest.fixture(autouse=True)
def enable_every_kernel(monkeypatch):
    """Make the tests independent of this machine's processor and thread count."""
    monkeypatch.setattr(winograd, "IS_FASTER_THAN_DIRECT", True)
    monkeypatch.setattr(winograd, "_MIN_PIXEL_COUNT", 0)
    monkeypatch.setattr(conditions, "_MAX_THREADS_FOR_COMPILED_LOOPS", torch.get_num_threads())
    torch.manual_seed(0)


def assert_kernels_equal_plain(module, *inputs, tolerance=1e-5):
    with torch.inference_mode():
        expected = module(*inputs)
        with use_fast_kernels(module):
            torch.testing.assert_close(module(*inputs), expected, atol=tolerance, rtol=tolerance)


@given(st.integers(1, 2), st.integers(1, 12), st.integers(1, 12), st.sampled_from([0.0, 0.2, 5.0]), seeds)
def test_deformable_conv_equals_torchvision(batch_size, height, width, offset_scale, seed):
    torch.manual_seed(seed)
    layer, x = DeformableConv(4, 5), torch.randn(batch_size, 4, height, width)
    nn.init.normal_(layer.offsets.weight).data *= offset_scale
    expected = deform_conv2d(x, layer.offsets(x), layer.kernel.weight, layer.kernel.bias, padding=1)
    torch.testing.assert_close(layer(x), expected, atol=1e-5, rtol=1e-5)
    assert_kernels_equal_plain(layer, x)


def test_deformable_conv_joins_its_strips():
    layer = DeformableConv(3, 2)
    nn.init.normal_(layer.offsets.weight, std=0.3)
    assert_kernels_equal_plain(layer, torch.randn(1, 3, 70, 40), tolerance=3e-5)


@given(st.integers(1, 3), st.integers(1, 45), st.integers(1, 45), st.integers(1, 3), st.integers(8, 21), seeds)
def test_winograd_equals_a_convolution_and_its_gradients(batch_size, height, width, dilation, channel_count, seed):
    torch.manual_seed(seed)
    x = torch.randn(batch_size, channel_count, height, width, requires_grad=True)
    weight = (torch.randn(29 - channel_count, channel_count, 3, 3) / 12).requires_grad_()
    bias = torch.randn(len(weight), requires_grad=True)
    expected = torch.conv2d(x.double(), weight.double(), bias.double(), 1, dilation, dilation).float()
    result = winograd.convolve(x, weight, bias, dilation)
    with torch.no_grad():
        torch.testing.assert_close(result, expected, atol=1e-5, rtol=0)
        torch.testing.assert_close(winograd.convolve(x, weight, bias, dilation), expected, atol=1e-5, rtol=0)
    output_gradient = torch.randn_like(expected) / (batch_size * height * width) ** 0.5
    gradients = [torch.autograd.grad(output, (x, weight, bias), output_gradient) for output in (result, expected)]
    torch.testing.assert_close(*gradients, atol=3e-5, rtol=0)


@given(st.integers(1, 90), st.integers(1, 21), st.integers(1, 2), st.integers(1, 4), st.booleans())
@example(330, 300, 2, 2, True)  # many more bands than the ring buffer holds
def test_dense_block_equals_its_definition(height, width, dilation, depth, bias):
    block, x = DenseBlock(32, depth, growth=33, dilation=dilation, bias=bias), torch.randn(2, 32, height, width)
    features = x
    for layer in block.dense_layers:
        features = torch.cat([features, layer.conv(features).relu()], 1)
    torch.testing.assert_close(block(x), torch.conv2d(features, *block.conv_1x1.parameters()))
    assert_kernels_equal_plain(block, x)


@given(
    st.integers(1, 2), st.integers(1, 3), st.integers(1, 3), st.booleans(), st.sampled_from([(60, 6), (72, 4), (8, 2)])
)
def test_swin_block_kernel_equals_the_plain_block(batch_size, row_count, column_count, shifted, width_and_heads):
    block = SwinBlock(*width_and_heads, shifted=shifted)
    nn.init.normal_(block.attn.relative_position_bias_table, std=20)  # logits far outside the range of exp
    assert_kernels_equal_plain(block, torch.randn(batch_size, 8 * row_count, 8 * column_count, width_and_heads[0]))


@given(st.integers(1, 70), st.floats(-100, 100), seeds)
def test_layer_norm_kernel_equals_the_plain_layer(width, mean, seed):
    torch.manual_seed(seed)
    layer = nn.LayerNorm(width)
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    assert_kernels_equal_plain(layer, 30 * torch.randn(3, 5, width) + mean, tolerance=1e-4)


def test_gelu_kernel_equals_the_closed_form():
    x = torch.cat([torch.linspace(-12, 12, 4096), torch.logspace(-30, 10, 32), -torch.logspace(-30, 10, 32)])
    expected = x.double() * torch.special.ndtr(x.double())
    with torch.inference_mode():
        torch.testing.assert_close(operators.apply_gelu(x.clone()).double(), expected, atol=4e-7, rtol=2e-7)


@given(st.integers(1, 6), st.integers(1, 6), st.integers(1, 200))
def test_excited_feed_forward_joins_its_strips(row_count, column_count, strip_pixel_count):
    block, x = LASwinBlock(32, shifted=True, relative=True), torch.randn(1, 32, 4 * row_count, 4 * column_count)
    with mock.patch.object(excitation, "_STRIP_PIXEL_COUNT", strip_pixel_count):
        assert_kernels_equal_plain(block, x)


@pytest.mark.parametrize("relative", [False, True])
def test_kernels_give_the_plain_gradients(relative):
    block = LASwinBlock(64, shifted=True, relative=relative)
    x = torch.randn(2, 64, 8, 12).contiguous(memory_format=torch.channels_last)
    expected = torch.autograd.grad(block(x).square().mean(), list(block.parameters()))
    with use_fast_kernels(block):
        gradients = torch.autograd.grad(block(x).square().mean(), list(block.parameters()))
    torch.testing.assert_close(gradients, expected, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize(
    ("network_type", "shape"),
    [
        (HDRFormer, (1, 1, 3, 64, 32)),
        (HDRFormer, (2, 1, 3, 32, 32)),
        (HdtHdr, (1, 3, 3, 136, 16)),
        (AHDRNet, (1, 3, 3, 16, 136)),
        (ExpandNet, (1, 1, 3, 250, 8)),
    ],
)
def test_network_is_unchanged_by_kernels_and_strips(monkeypatch, network_type, shape):
    monkeypatch.setattr(kernels, "CPU_STRIP_PIXEL_COUNT", 200)
    network = network_type().to(memory_format=torch.channels_last)
    frames, times = torch.rand(shape), 4.0 ** torch.arange(shape[1]).expand(shape[:2])
    assert_kernels_equal_plain(network, frames, times)
    # Only float64 shows that a strip lacks the outermost row of its halo.
    assert_kernels_equal_plain(network.double(), frames.double(), times.double(), tolerance=1e-12)


def test_kernels_without_cpu_fast_paths_equal_the_plain_layers():
    """float64 takes the branches that a GPU takes: torch's fused attention, and `index_copy_` for each chunk."""
    block, x = LASwinBlock(32, shifted=True, relative=True).double(), torch.randn(1, 32, 48, 60).double()
    assert_kernels_equal_plain(block, x, tolerance=1e-12)


def test_nan_reaches_the_result():
    block, x = SwinBlock(shifted=False), torch.randn(1, 8, 8, 60)
    x[0, 0, 0, 0] = torch.nan
    with torch.inference_mode(), use_fast_kernels(block):
        assert block(x).isnan().all()


def test_kernels_leave_overrides_alone_and_are_removed_on_exit():
    class Doubled(nn.Linear):
        def forward(self, input):
            return 2 * super().forward(input)

    network = nn.Sequential(nn.Linear(3, 3), Doubled(3, 3))
    assert_kernels_equal_plain(network, torch.randn(4, 3))
    with use_fast_kernels(network):
        with use_fast_kernels(network):
            pass
        assert ["forward" in vars(layer) for layer in network] == [True, False]
    assert "forward" not in vars(network[0])

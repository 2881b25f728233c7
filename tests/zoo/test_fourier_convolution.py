"""The overlap-save convolution against torch's direct one."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from hdrbench.zoo.kernels import fourier


@given(
    kernel_size=st.tuples(st.integers(1, 16), st.integers(1, 16)),
    size=st.tuples(st.integers(16, 70), st.integers(16, 70)),
)
def test_convolution_equals_conv2d(kernel_size, size):
    generator = torch.Generator().manual_seed(0)
    x, weight, bias = (torch.randn(shape, generator=generator) for shape in ((2, 3, *size), (4, 3, *kernel_size), (4,)))
    torch.testing.assert_close(fourier.convolve(x, weight, bias), F.conv2d(x, weight, bias), rtol=1e-5, atol=1e-4)

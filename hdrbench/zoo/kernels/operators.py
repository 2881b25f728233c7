"""CPU kernels for single operators: linear layers, convolutions, layer normalization and deformable convolutions."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.strips import split_rows
from hdrbench.zoo.kernels import fourier, winograd
from hdrbench.zoo.kernels.conditions import LANE_COUNT, is_compiled_inference, is_cpu_inference, to_array
from hdrbench.zoo.layers.blocks import DeformableConv, Mlp, to_nchw, to_nhwc

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_DEFORMABLE_STRIP_PIXEL_COUNT = 2048


def compute_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return `F.linear(x, weight, bias)`. At these narrow widths, oneDNN is twice as fast as the BLAS behind it."""
    if _HAS_ONEDNN and is_cpu_inference(x) and x.ndim > 1 and x.numel():
        # torch has no public call for oneDNN's linear layer on ordinary tensors.
        result: Tensor = torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight.contiguous(), bias, "none", [], "")
        return result
    return F.linear(x, weight, bias)


def apply_linear(layer: nn.Linear, input: Tensor) -> Tensor:
    """Implement `nn.Linear.forward`."""
    return compute_linear(input, layer.weight, layer.bias)


def apply_conv(layer: nn.Conv2d, input: Tensor) -> Tensor:
    """Implement `nn.Conv2d.forward`: a 1x1 as a linear layer, a wide 3x3 by Winograd's algorithm, larger by FFT."""
    is_channels_last = input.ndim == 4 and input.stride(1) == 1
    if is_channels_last and winograd.should_use_winograd(layer, input):
        return winograd.convolve(input, layer.weight, layer.bias, layer.dilation[0])
    if input.ndim == 4 and (layer.stride, layer.dilation, layer.groups) == ((1, 1), (1, 1), 1):
        if is_cpu_inference(input) and fourier.should_use_fourier(layer, input):
            return fourier.convolve(input, layer.weight, layer.bias)
        if (layer.kernel_size, layer.padding) == ((1, 1), (0, 0)) and is_channels_last:
            return to_nchw(compute_linear(to_nhwc(input), layer.weight.flatten(1), layer.bias))
    return nn.Conv2d.forward(layer, input)


def apply_layer_norm(layer: nn.LayerNorm, input: Tensor) -> Tensor:
    """Implement `nn.LayerNorm.forward`. For a few dozen channels, torch's overhead per row exceeds the work."""
    is_supported = layer.normalized_shape == input.shape[-1:] and input.shape[-1] >= LANE_COUNT
    if not (is_compiled_inference(input) and is_supported) or layer.bias is None:
        return nn.LayerNorm.forward(layer, input)
    from hdrbench.zoo.kernels.loops.transformer import normalize_rows

    rows = to_array(input).reshape(-1, *layer.normalized_shape)
    result = input.new_empty(rows.shape)
    normalize_rows(rows, to_array(layer.weight), to_array(layer.bias), layer.eps, result.numpy())
    return result.view(input.shape)


def apply_gelu(x: Tensor) -> Tensor:
    """Return `F.gelu(x)`. `x` may be overwritten."""
    if is_compiled_inference(x) and x.is_contiguous():
        from hdrbench.zoo.kernels.loops import transformer

        if x.numel() % transformer.GELU_LANE_COUNT == 0:
            transformer.apply_gelu(x.numpy().reshape(-1))
            return x
    return F.gelu(x)


def apply_mlp(mlp: Mlp, x: Tensor) -> Tensor:
    """Implement `Mlp.forward`."""
    result: Tensor = mlp.fc2(apply_gelu(mlp.fc1(x)))
    return result


def apply_deformable_conv(layer: DeformableConv, x: Tensor) -> Tensor:
    """Implement `DeformableConv.forward` in strips, so that the nine samples of each pixel stay in the cache."""
    if not is_compiled_inference(x):
        return DeformableConv.forward(layer, x)
    from hdrbench.zoo.kernels.loops.deformable import SAMPLING_BORDER, sample_taps

    batch_size, channel_count, height, width = x.shape
    images = to_array(F.pad(to_nhwc(x), (0, -channel_count % LANE_COUNT, *[SAMPLING_BORDER] * 4)))
    offsets = to_array(to_nhwc(layer.offsets(x)))
    weight = to_nhwc(layer.kernel.weight).flatten(1)
    result = x.new_empty(batch_size, height, width, len(weight))
    for index in range(batch_size):
        for rows, _, _ in split_rows(height, _DEFORMABLE_STRIP_PIXEL_COUNT // width):
            strip = result[index, rows].flatten(0, 1)
            samples = x.new_empty(len(strip) * weight.shape[1] + LANE_COUNT)
            sample_taps(images[index], offsets[index, rows], rows.start, channel_count, samples.numpy())
            torch.addmm(
                layer.kernel.get_parameter("bias"), samples[:-LANE_COUNT].view(len(strip), -1), weight.T, out=strip
            )
    return to_nchw(result)

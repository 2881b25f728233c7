"""3x3 convolutions with a quarter of the multiplications, by Winograd's algorithm.

Each 6x6 input tile is transformed to 36 coefficients, which are multiplied by the transformed kernels and transformed
back to a 4x4 output tile. The transforms are compiled loops, and the products are matrix products.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.zoo.kernels.conditions import can_use_compiled_loops, to_array
from hdrbench.zoo.kernels.winograd_tiles import (
    COEFFICIENT_COUNT,
    INPUT_TILE,
    KERNEL_TRANSFORM,
    OUTPUT_TILE,
    OUTPUT_TRANSFORM,
    count_tiles,
)
from hdrbench.zoo.layers.blocks import to_nhwc

# With AVX-512, oneDNN's direct kernels can be twice as fast as the matrix products that this algorithm needs.
IS_FASTER_THAN_DIRECT = torch.backends.cpu.get_cpu_capability() == "AVX2"
# With fewer channels or pixels, the transforms of the image or of the kernels cost more than they save.
_MIN_CHANNEL_COUNT, _MIN_PIXEL_COUNT = 32, 2048
_CHUNK_TILE_COUNT = 132  # the coefficients of this many tiles stay in the cache
_KERNEL_TRANSFORM_2D, _OUTPUT_TRANSFORM_2D = (
    torch.from_numpy(np.kron(matrix, matrix)) for matrix in (KERNEL_TRANSFORM, OUTPUT_TRANSFORM)
)


def supports_layer(layer: nn.Conv2d) -> bool:
    """Return whether `layer` is a wide 3x3 that keeps the image size, on a processor where this algorithm is faster."""
    dilation = layer.dilation[0]
    is_3x3 = (layer.kernel_size, layer.stride, layer.groups) == ((3, 3), (1, 1), 1)
    keeps_size = layer.padding == layer.dilation == (dilation, dilation) and layer.padding_mode == "zeros"
    is_wide = min(layer.in_channels, layer.out_channels) >= _MIN_CHANNEL_COUNT
    return IS_FASTER_THAN_DIRECT and is_3x3 and keeps_size and is_wide


def should_use_winograd(layer: nn.Conv2d, x: Tensor) -> bool:
    """Return whether this algorithm can convolve `x` (B, C, H, W) by `layer`, and is faster."""
    is_large = len(x) * x.shape[2] * x.shape[3] >= _MIN_PIXEL_COUNT
    return supports_layer(layer) and is_large and can_use_compiled_loops(x)


def to_channels_adjacent(x: Tensor) -> Tensor:
    """Convert (B, C, H, W) to (B, H, W, C), with a copy only if the channels are not adjacent in memory."""
    return to_nhwc(x) if x.stride(1) == 1 else to_nhwc(x).contiguous()


def _to_tile_array(coefficients: Tensor) -> NDArray[np.float32]:
    return coefficients.view(INPUT_TILE, INPUT_TILE, *coefficients.shape[1:]).numpy()


def transform_tiles(images: Tensor, height: int, dilation: int, first_tile: int, coefficients: Tensor) -> None:
    """Write the transforms of consecutive tiles of `images` (B, rows, W, C) to `coefficients` (36, tiles, C).

    With fewer than `height` rows, `images` is a ring buffer. Its channels are adjacent in memory.
    """
    from hdrbench.zoo.kernels.loops.winograd import transform_input_tiles

    transform_input_tiles(images.detach().numpy(), height, dilation, first_tile, _to_tile_array(coefficients))


class TiledConvolution:
    """A 3x3 convolution, prepared for tiles of images (B, H, W, C) whose channels are adjacent in memory.

    Args:
        weight: (out, in, 3, 3), with at least `LANE_COUNT` channels on both sides.
        bias: (out) or None.
        dilation: Also the width of the zero padding.
        minimum: The lower bound of the result. 0 applies a ReLU.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, dilation: int, minimum: float = -math.inf) -> None:
        out_channels, in_channels = weight.shape[:2]
        taps = weight.detach().permute(2, 3, 1, 0).reshape(9, -1)
        self._kernels = (_KERNEL_TRANSFORM_2D @ taps).view(COEFFICIENT_COUNT, in_channels, out_channels)
        self._bias = np.zeros(out_channels, np.float32) if bias is None else to_array(bias)
        self._dilation, self._minimum = dilation, minimum

    def write_tiles(self, coefficients: Tensor, result: Tensor, height: int, first_tile: int) -> None:
        """Convolve tiles from `transform_tiles` into `result`, which is a ring buffer if it has under `height` rows."""
        from hdrbench.zoo.kernels.loops.winograd import transform_output_tiles

        products = _to_tile_array(torch.bmm(coefficients, self._kernels))
        transform_output_tiles(products, self._bias, self._minimum, height, self._dilation, first_tile, result.numpy())

    def apply(self, x: Tensor, saved_chunks: list[Tensor] | None = None) -> Tensor:
        """Map (B, in, H, W) to a channels-last (B, out, H, W). Append the input's coefficients to `saved_chunks`."""
        batch_size, channel_count, height, width = x.shape
        if channel_count != self._kernels.shape[1]:  # the compiled loops do not check bounds
            raise RuntimeError(f"expected an input with {self._kernels.shape[1]} channels, got {channel_count}")
        images = to_channels_adjacent(x)
        shape = batch_size, self._kernels.shape[2], height, width
        result = torch.empty(shape, dtype=torch.float32, memory_format=torch.channels_last)
        tile_count = batch_size * count_tiles(height, self._dilation) * count_tiles(width, self._dilation)
        for first_tile in range(0, tile_count, _CHUNK_TILE_COUNT):
            coefficients = x.new_empty(
                COEFFICIENT_COUNT, min(_CHUNK_TILE_COUNT, tile_count - first_tile), channel_count
            )
            transform_tiles(images, height, self._dilation, first_tile, coefficients)
            self.write_tiles(coefficients, to_nhwc(result), height, first_tile)
            if saved_chunks is not None:
                saved_chunks.append(coefficients)
        return result


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
    """Return `conv2d(x, weight, bias, padding=dilation, dilation=dilation)`, with gradients if they are enabled."""
    if torch.is_grad_enabled():
        result: Tensor = _DifferentiableConvolution.apply(x, weight, bias, dilation)
        return result
    return TiledConvolution(weight, bias, dilation).apply(x)


def _split_output_tiles(x: Tensor, dilation: int) -> Tensor:
    """Rearrange (B, C, H, W) as (16, tiles, C), with zeros outside the image."""
    span = OUTPUT_TILE * dilation
    padded = F.pad(to_nhwc(x), (0, 0, 0, -x.shape[3] % span, 0, -x.shape[2] % span))
    grid = padded.unflatten(2, (-1, OUTPUT_TILE, dilation)).unflatten(1, (-1, OUTPUT_TILE, dilation))
    tiles: Tensor = grid.permute(2, 5, 0, 1, 3, 4, 6, 7)
    return tiles.reshape(OUTPUT_TILE**2, -1, x.shape[1])


class _DifferentiableConvolution(torch.autograd.Function):
    """`convolve` with a backward pass, which reuses the input's coefficients for the weight's gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
        chunks: list[Tensor] = []
        result = TiledConvolution(weight, bias, dilation).apply(x, chunks)
        ctx.save_for_backward(weight, *chunks)
        ctx.dilation, ctx.has_bias = dilation, bias is not None
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        weight, *chunks = ctx.saved_tensors
        out_channels, in_channels = weight.shape[:2]
        tile_chunks = _split_output_tiles(gradient, ctx.dilation).split(_CHUNK_TILE_COUNT, 1)
        kernel_gradient = weight.new_zeros(COEFFICIENT_COUNT, in_channels, out_channels)
        for coefficients, tiles in zip(chunks, tile_chunks, strict=True):
            product_gradient = _OUTPUT_TRANSFORM_2D.T @ tiles.flatten(1)
            kernel_gradient.baddbmm_(coefficients.mT, product_gradient.view(COEFFICIENT_COUNT, -1, out_channels))
        weight_gradient = (_KERNEL_TRANSFORM_2D.T @ kernel_gradient.flatten(1)).view(3, 3, in_channels, out_channels)
        input_gradient = TiledConvolution(weight.transpose(0, 1).flip(2, 3), None, ctx.dilation).apply(gradient)
        bias_gradient = to_nhwc(gradient).sum((0, 1, 2)) if ctx.has_bias else None
        return input_gradient, weight_gradient.permute(3, 2, 0, 1), bias_gradient, None

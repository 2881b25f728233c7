"""Convolutions with large kernels as products of the spectra of overlapping tiles (the overlap-save method)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_TILE_SIZE = 32
_MIN_KERNEL_SIZE = 5
# Below these sizes the transforms of the image, or of the kernel, cost more than they save.
_MIN_WEIGHT_COUNT, _MIN_PIXEL_COUNT = 50_000, 200_000


def should_use_fourier(layer: nn.Conv2d, x: Tensor) -> bool:
    """Return whether `convolve` supports `layer`, of stride 1 and without dilation or groups, and is faster for `x`."""
    has_large_kernel = min(layer.kernel_size) >= _MIN_KERNEL_SIZE and max(layer.kernel_size) <= _TILE_SIZE // 2
    is_large = layer.weight.numel() >= _MIN_WEIGHT_COUNT and x.shape[2] * x.shape[3] >= _MIN_PIXEL_COUNT
    return has_large_kernel and is_large and layer.padding == (0, 0)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return the unpadded `conv2d` of a channels-last `x` (B, C, H, W), without gradients."""
    batch_size, _, height, width = x.shape
    out_channels, _, kernel_height, kernel_width = weight.shape
    out_height, out_width = height - kernel_height + 1, width - kernel_width + 1
    row_step, column_step = _TILE_SIZE - kernel_height + 1, _TILE_SIZE - kernel_width + 1
    tile_count = math.ceil(out_width / column_step)
    right_padding = tile_count * column_step - out_width
    tile_shape = _TILE_SIZE, _TILE_SIZE
    kernels = torch.fft.rfft2(weight, tile_shape).conj().permute(2, 3, 1, 0).flatten(0, 1).resolve_conj().contiguous()
    result = x.new_empty(batch_size, out_height, out_width, out_channels)
    for image, output in zip(x.permute(0, 2, 3, 1), result, strict=True):
        for top in range(0, out_height, row_step):
            strip = image[top : top + _TILE_SIZE]
            tiles = F.pad(strip, (0, 0, 0, right_padding, 0, _TILE_SIZE - len(strip))).unfold(
                1, _TILE_SIZE, column_step
            )
            spectra = torch.fft.rfft2(tiles.permute(1, 2, 0, 3)).permute(2, 3, 0, 1).flatten(0, 1).contiguous()
            products = torch.bmm(spectra, kernels).view(_TILE_SIZE, -1, tile_count, out_channels)
            tiles = torch.fft.irfft2(products.permute(2, 3, 0, 1), tile_shape)[..., :row_step, :column_step]
            rows = output[top : top + row_step]
            rows.copy_(tiles.permute(2, 0, 3, 1).flatten(1, 2)[: len(rows), :out_width])
    return (result if bias is None else result.add_(bias)).permute(0, 3, 1, 2)

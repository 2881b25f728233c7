"""A CPU kernel for dense blocks, in which each channel is transformed once, however many layers read it."""

import math
from itertools import product

import torch
from torch import Tensor, nn

from hdrbench.zoo.kernels import winograd
from hdrbench.zoo.kernels.winograd_tiles import COEFFICIENT_COUNT, OUTPUT_TILE, count_tiles
from hdrbench.zoo.layers.blocks import DenseBlock, to_nchw, to_nhwc

_MIN_BAND_PIXEL_COUNT = 2048


def apply_dense_layers(block: DenseBlock, x: Tensor) -> Tensor:
    """Implement `DenseBlock.apply_dense_layers` by Winograd's algorithm.

    The layers advance down the image together, each one band of rows behind the layer before it. So the features and
    their coefficients are held only for a few bands, in ring buffers.
    """
    convs = [module for module in block.dense_layers.modules() if isinstance(module, nn.Conv2d)]
    if torch.is_grad_enabled() or not all(winograd.should_use_winograd(conv, x) for conv in convs):
        return DenseBlock.apply_dense_layers(block, x)
    layers = [winograd.TiledConvolution(conv.weight, conv.bias, block.dilation, minimum=0) for conv in convs]
    batch_size, _, height, width = x.shape
    span = OUTPUT_TILE * block.dilation
    band_height = math.ceil(_MIN_BAND_PIXEL_COUNT / (span * width)) * span
    band_count = math.ceil(height / band_height)
    band_tile_count, tile_count = (
        count_tiles(row_count, block.dilation) * count_tiles(width, block.dilation)
        for row_count in (band_height, height)
    )
    rings = [x.new_empty(1, (len(convs) + 1) * band_height, width, conv.out_channels) for conv in convs]
    coefficient_ring = x.new_empty(len(convs), COEFFICIENT_COUNT, band_tile_count, convs[-1].in_channels)
    result = x.new_empty(batch_size, height, width, block.conv_1x1.out_channels)

    for image, output in zip(winograd.to_channels_adjacent(x).split(1), result.split(1), strict=True):
        features = [image, *rings]
        for step, depth in product(range(band_count + len(convs) - 1), range(len(convs))):
            if not 0 <= (band_index := step - depth) < band_count:
                continue
            first_tile, newest = band_index * band_tile_count, features[depth]
            ring_index, remaining_tile_count = band_index % len(convs), tile_count - first_tile
            coefficients = coefficient_ring[ring_index, :, :remaining_tile_count, : convs[depth].in_channels]
            newest_coefficients = coefficients[..., -newest.shape[3] :]  # earlier layers transformed the other channels
            winograd.transform_tiles(newest, height, block.dilation, first_tile, newest_coefficients)
            layers[depth].write_tiles(coefficients, rings[depth], height, first_tile)
            if depth == len(convs) - 1:
                top = band_index * band_height
                band = output[:, top : top + band_height]
                joined = torch.cat([_get_ring_rows(part, top, band.shape[1]) for part in features], 3)
                band.copy_(to_nhwc(block.conv_1x1(to_nchw(joined))))
    return to_nchw(result)


def _get_ring_rows(ring: Tensor, top: int, row_count: int) -> Tensor:
    """Return `row_count` rows, from the image's row `top`, of a ring buffer (1, rows, W, C). A band never wraps."""
    return ring.narrow(1, top % ring.shape[1], row_count)
